"""The five training calls, by name."""

import os
from collections.abc import Callable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

from training_hub.errors import ArgumentError
from training_hub.settings import peer
from training_hub.settings.adapter import adapter_arguments
from training_hub.settings.grpo import GrpoSettings, LoraGrpoSettings
from training_hub.settings.run import LoraSettings, RunSettings
from training_hub.settings.sft import LoraSftSettings, OsftSettings, SftSettings

CALLS: dict[str, type[RunSettings]] = {
    "sft": SftSettings,
    "lora_sft": LoraSftSettings,
    "osft": OsftSettings,
    "grpo": GrpoSettings,
    "lora_grpo": LoraGrpoSettings,
}

# For an argument of another call: the value that asks for what happens anyway, and what GRPO has instead.
ALREADY_SO = {"distributed_backend": "ddp", "train_dtype": "float32"}
ADVICE = {
    "distributed_backend": "Built-in GRPO keeps a whole model in each process; to shard one, use backend='verl'.",
    "effective_batch_size": "Use prompt_batch_size and group_size.",
    "max_seq_len": "Use max_prompt_length and max_tokens.",
    "max_steps": "Use num_iterations.",
}


def call_name(settings: RunSettings) -> str:
    return next(name for name, kind in CALLS.items() if type(settings) is kind)


def parse_call(call: str, arguments: Mapping[str, Any], warn: Callable[[str], None]) -> RunSettings:
    kind = CALLS[call]
    ours = peer.translate(arguments, kind, warn)
    for name in ours.keys() - kind.model_fields.keys():
        owners = [other for other, settings in CALLS.items() if name in settings.model_fields]
        if owners and ours[name] in (None, ALREADY_SO.get(name)):
            del ours[name]
        elif owners:
            advice = ADVICE.get(name, "") if "grpo" in call else ""
            raise ArgumentError(
                f"{name!r} belongs to {' and '.join(owners)}, and {call} can't apply it. {advice}".strip()
            )
    data_path = ours.get("data_path")
    if _are_swapped(data_path, ours.get("ckpt_output_dir")):
        raise ArgumentError(
            "ckpt_output_dir must be a folder, and looks like data. Is it swapped with data_path? "
            "sft and lora_sft take (model, data, output), but grpo and lora_grpo (model, output, data)."
        )
    # The default of Red Hat's package, which its examples pass along with local files.
    if ours.get("data_config") == "Qwen3" and isinstance(data_path, str | Path) and Path(data_path).exists():
        del ours["data_config"]
        warn("data_config has no effect on a local file.")
    settings = kind.parse(ours)
    if inherited := adapter_arguments(settings):
        settings = kind.parse(ours | inherited)
    for idle in _idle_arguments(settings):
        warn(idle)
    return settings


def _are_swapped(data: Any, output: Any) -> bool:
    def is_data(value: Any) -> bool:
        if isinstance(value, str | os.PathLike):
            return os.path.isfile(value)  # noqa: PTH113  Unlike Path's, it doesn't raise on too long a name.
        return isinstance(value, Sized)

    return isinstance(data, str | os.PathLike) and not is_data(data) and is_data(output)


def _idle_arguments(settings: RunSettings) -> Iterator[str]:
    """Programs often pass these whether or not the thing that they tune is on."""
    if settings.eval_steps and not settings.holds_out:
        yield "eval_steps has no effect without held-out data, such as eval_data_path."
    if isinstance(settings, LoraSettings) and not settings.load_in_4bit:
        for name in settings.given("bnb_4bit_quant_type", "bnb_4bit_compute_dtype", "bnb_4bit_use_double_quant"):
            yield f"{name} has no effect without load_in_4bit=True."
    if isinstance(settings, LoraSettings) and not settings.merge and settings.save_dtype != "float32":
        yield "save_dtype has no effect with merge=False: an adapter is saved in float32."
