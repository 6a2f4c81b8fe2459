"""An adapter's folder as `model_path`: what its config says, and the arguments that must agree with it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from training_hub.errors import ArgumentError
from training_hub.settings.run import LoraSettings, RunSettings

CONFIG, WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
# Our argument -> PEFT's key. An adapter's weights mean something only with these as they were.
FIXED = {
    "lora_r": "r",
    **{name: name for name in ("lora_alpha", "use_rslora", "use_dora", "rank_pattern", "alpha_pattern")},
}
BEYOND_VLLM = (
    "use_dora",
    "modules_to_save",
    "trainable_token_indices",
    "target_parameters",
    "rank_pattern",
    "alpha_pattern",
)
# The others, such as PiSSA, change the base's weights as they start.
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
MERGE_IT = "Give the merged model instead: a run's checkpoint_path, or what `training-hub export` writes."


@dataclass(frozen=True)
class Adapter:
    folder: Path
    config: dict[str, Any]
    weights: Path

    @property
    def base(self) -> str:
        return str(self.config["base_model_name_or_path"])

    def conflict(self, name: str, given: Any, own: Any) -> ArgumentError:
        return ArgumentError(
            f"{name}={given!r} conflicts with the adapter in {self.folder}, which has {own!r} and goes on training as "
            f"it is. Remove {name}. Or, for a new adapter on top of that one: {MERGE_IT}"
        )


def find_adapter(model_path: str) -> Adapter | None:
    """None for a whole model."""
    folder = Path(model_path).absolute()
    if not os.path.isfile(folder / CONFIG) or (folder / "config.json").exists():  # noqa: PTH113
        return None
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise ArgumentError(f"Can't read {folder / CONFIG}: {error}. Save the adapter again.") from None
    weights = next(filter(Path.is_file, map(folder.joinpath, WEIGHTS)), None)
    if weights is None:
        raise ArgumentError(f"The adapter in {folder} has no weights ({WEIGHTS[0]}). Save it again.")
    for key, usable in (("peft_type", ("LORA",)), ("init_lora_weights", PLAIN_STARTS), ("revision", (None, "main"))):
        if config.get(key, usable[0]) not in usable:
            raise ArgumentError(
                f"The adapter in {folder} has {key}={config[key]!r}, and a run starts only from plain LoRA on its "
                "base as that is now. Merge it with PEFT, and give the whole model."
            )
    base = config.get("base_model_name_or_path")
    is_path = isinstance(base, str) and (base.startswith(".") or Path(base).is_absolute() or len(Path(base).parts) > 2)
    if not (base and isinstance(base, str)) or (is_path and not Path(base, "config.json").is_file()):
        raise ArgumentError(
            f"The adapter in {folder} was trained on {base!r}, which is no whole model here. Set "
            f"base_model_name_or_path in its {CONFIG} to the model's folder or hub name."
        )
    return Adapter(folder, config, weights)


def adapter_arguments(settings: RunSettings) -> dict[str, Any]:
    """What a call takes over from the adapter that it starts from. Refuses one that can't start from it."""
    adapter = find_adapter(settings.model_path)
    if adapter is None:
        return {}
    if settings.backend == "verl" or getattr(settings, "may_use_unsloth", False):
        raise ArgumentError(f"verl and ART's Unsloth service can't start from an adapter's folder. {MERGE_IT}")
    if not isinstance(settings, LoraSettings):
        return {}
    if settings.uses_vllm and (beyond := [key for key in BEYOND_VLLM if adapter.config.get(key)]):
        raise ArgumentError(
            f"The adapter in {adapter.folder} has {beyond[0]}, which vLLM can't follow. Use the built-in sampler. "
            f"Or: {MERGE_IT}"
        )
    if settings.given("init_lora_weights"):
        raise ArgumentError(f"init_lora_weights can't apply to {adapter.folder}, which is trained already. Remove it.")
    fields = type(settings).model_fields
    own = {name: adapter.config[key] for name, key in FIXED.items() if name in fields and key in adapter.config}
    for name in settings.given(*FIXED):
        if (getattr(settings, name) or None) != (own.get(name) or None):
            raise adapter.conflict(name, getattr(settings, name), own.get(name))
    if "lora_dropout" in fields and not settings.given("lora_dropout"):
        own["lora_dropout"] = adapter.config.get("lora_dropout")
    return own
