"""The arguments of `evaluate`: a few of its own, and those of training that decide a score."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, create_model

from training_hub.errors import ArgumentError
from training_hub.settings.adapter import find_adapter
from training_hub.settings.base import PathText, Settings
from training_hub.settings.data import DataSettings, PromptDataSettings, SftDataSettings
from training_hub.settings.episodes import EpisodeSettings
from training_hub.settings.grpo import FILTERS, LoraGrpoSettings
from training_hub.settings.sft import LoraSftSettings

MODEL = ("model_path", "bf16", "fp16", "load_in_4bit", "load_in_8bit", "trust_remote_code")
SHARED = (*MODEL, *DataSettings.model_fields, "seed", "max_tokens_per_gpu", "nproc_per_node", "stall_timeout")
FOR_LOSS = tuple(name for name in SftDataSettings.model_fields if name not in SHARED)
FOR_REWARD = (
    *(name for name in PromptDataSettings.model_fields if name not in (*SHARED, "n_train")),
    *(name for name in LoraGrpoSettings.model_fields if name.startswith("reward_")),
    *EpisodeSettings.model_fields,
    *FILTERS,
    *("conversational_rewards", "concurrency", "max_tokens", "stop"),
    *(
        "sampler",
        "vllm_mode",
        "gpu_memory_utilization",
        "tensor_parallel_size",
        "enforce_eager",
        "engine_start_timeout",
    ),
)


class EvaluateBase(Settings):
    samples: int = Field(default=1, ge=1)
    """Completions per prompt."""

    temperature: float | None = Field(default=None, ge=0)
    """0 takes the likeliest completion, as a run's held-out score does. By default 0 for one sample, and GRPO's 0.7
    for more."""

    baseline: PathText | None = Field(default=None, min_length=1)
    """A second model, to compare with row by row."""

    output_dir: PathText | None = Field(default=None, min_length=1)
    """The folder for `scores.json` and `completions.jsonl`. By default a new one among the temporary files."""

    @property
    def has_reward(self) -> bool:
        """As in training, the built-in rule for tool calls is the reward if no other is given."""
        return bool(self.given(*FOR_REWARD, "samples", "temperature"))

    @property
    def sampling_temperature(self) -> float:
        usual = LoraGrpoSettings.model_fields["temperature"].default if self.samples > 1 else 0.0
        return usual if self.temperature is None else self.temperature

    def as_training(self, model_path: str, folder: str) -> tuple[str, dict[str, Any]]:
        """The call, and its arguments, that would read the data and load that model in the same way."""
        if self.has_reward and (idle := self.given(*FOR_LOSS)):
            other = self.given(*FOR_REWARD, "samples", "temperature")[0]
            raise ArgumentError(f"{idle[0]} is for the loss, and {other} for a reward. Give one of them.")
        if not self.sampling_temperature and (idle := self.changed(*FILTERS)):
            raise ArgumentError(f"{idle[0]} does nothing to the likeliest completion. Give a temperature above 0.")
        arguments = {name: getattr(self, name) for name in self.given(*SHARED, *FOR_LOSS, *FOR_REWARD)}
        arguments |= {"model_path": model_path, "ckpt_output_dir": folder}
        if self.has_reward:
            arguments |= {"group_size": max(self.samples, 2), "temperature": self.sampling_temperature or None}
        call = "grpo" if self.has_reward else "sft"
        if find_adapter(model_path) or self.changed("load_in_4bit", "load_in_8bit"):
            return f"lora_{call}", arguments  # a new adapter changes nothing
        return call, {name: value for name, value in arguments.items() if not name.startswith("load_in_")}


def _borrowed(kind: type[Settings], names: tuple[str, ...]) -> Mapping[str, Any]:
    return {name: (field.annotation, field) for name, field in kind.model_fields.items() if name in names}


EvaluateSettings: type[EvaluateBase] = create_model(
    "EvaluateSettings",
    __base__=EvaluateBase,
    **_borrowed(LoraSftSettings, FOR_LOSS),
    **_borrowed(LoraGrpoSettings, (*SHARED, *FOR_REWARD)),
)
