"""The arguments of `sampler="vllm"`. verl samples with vLLM too, and takes some of them."""

import importlib.util
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from training_hub.settings.base import MAY_CHANGE, Settings

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The adapter sizes for which vLLM can reserve room."""


class VllmSettings(Settings):
    sampler: Literal["builtin", "vllm"] | None = None
    """What samples the completions: the model under training (`builtin`, the default), or `vllm`."""

    vllm_mode: Annotated[Literal["in_process", "server"] | None, MAY_CHANGE] = None
    """Run vLLM inside each training process, or as a server on loopback, which takes spare GPUs if there are any. By
    default in process, unless `tensor_parallel_size` is above 1."""

    max_sampler_gap: Annotated[float | None, MAY_CHANGE] = Field(default=None, gt=0)
    """Stop when the sampler's logprobs differ from the trainer's by more than this per token. By default 0.01 in
    float32, and 0.2 in 16 bits or fewer."""

    gpu_memory_utilization: Annotated[float, MAY_CHANGE] = Field(default=0.45, gt=0, le=1)
    """The share of its device's memory that vLLM may take."""

    tensor_parallel_size: Annotated[int, MAY_CHANGE] = Field(default=1, ge=1)
    """The GPUs over which each copy of vLLM spreads the model."""

    enforce_eager: Annotated[bool | None, MAY_CHANGE] = None
    """Start vLLM without compiling the model: a quicker start, slower sampling. By default only on a CPU."""

    max_lora_rank: Annotated[int | None, MAY_CHANGE] = Field(default=None, ge=1)
    """The adapter rank for which vLLM reserves room. By default `lora_r`."""

    engine_start_timeout: Annotated[float, MAY_CHANGE] = Field(default=900, gt=0)
    """Seconds that vLLM, verl or ART's Unsloth service may take to start, before `stall_timeout` begins to count."""

    @model_validator(mode="after")
    def _vllm_applies(self: Any) -> Any:
        if self.sampler and self.sampler != {"art": "builtin", "verl": "vllm"}.get(self.backend, self.sampler):
            raise ValueError(
                f"sampler={self.sampler!r} can't be used with backend={self.backend!r}, which brings its own sampler. "
                "Remove it."
            )
        if self.given("vllm_mode") and (self.sampler != "vllm" or self.backend == "verl"):
            raise ValueError("vllm_mode needs sampler='vllm' on the built-in backend. Use that, or remove it.")
        if not self.samples_with_vllm:
            if self.given("engine_start_timeout") and not self.may_use_unsloth:
                raise ValueError("engine_start_timeout needs sampler='vllm' or backend='verl'. Add one, or remove it.")
            return self
        if self.vllm_mode == "in_process" and self.tensor_parallel_size > 1:
            raise ValueError("tensor_parallel_size above 1 needs vllm_mode='server'.")
        rank = getattr(self, "lora_r", 0)
        if rank > (self.max_lora_rank or rank):
            raise ValueError(f"max_lora_rank={self.max_lora_rank} is below lora_r={rank}. Leave it unset.")
        if max(rank, self.max_lora_rank or 0) > LORA_RANKS[-1]:
            raise ValueError(f"vLLM serves adapters up to rank {LORA_RANKS[-1]}. Lower lora_r or max_lora_rank.")
        return self

    @property
    def samples_with_vllm(self: Any) -> bool:
        return bool(self.sampler == "vllm" or self.backend == "verl")

    @property
    def may_use_unsloth(self: Any) -> bool:
        return bool(self.backend == "art" and self.art_service != "builtin" and importlib.util.find_spec("unsloth"))

    def idle_vllm_hints(self: Any) -> list[str]:
        """A warning for each hint that was given and that nothing here can use."""
        if self.may_use_unsloth:
            # ART's Unsloth service passes them to its own vLLM.
            return []
        if not self.samples_with_vllm:
            hints = self.given("gpu_memory_utilization", "tensor_parallel_size", "enforce_eager", "max_lora_rank")
            return [f"{name} has no effect here: it needs sampler='vllm' or backend='verl'." for name in hints]
        if self.max_lora_rank and (self.backend == "verl" or not hasattr(self, "lora_r")):
            return ["max_lora_rank has no effect here: it needs lora_grpo with sampler='vllm' on the built-in backend."]
        return []
