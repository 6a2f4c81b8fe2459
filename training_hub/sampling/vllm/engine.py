"""What the sampler needs from vLLM, wherever that runs, and the options that both forms start it with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from training_hub.sampling.base import Decoding
from training_hub.settings.vllm import LORA_RANKS

Draw = tuple[Sequence[int], int]
"""A prompt's token ids, and the seed of one completion."""
Tokens = tuple[list[int], list[float]]
"""A completion's token ids and their logprobs."""

NO_USAGE_REPORTS = {"VLLM_NO_USAGE_STATS": "1"}
ON_CPU = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
CPU_BLOCK_TOKENS = 32
"""A group shares its prompt in whole blocks, and this is the smallest that a CPU takes."""


class Engine(Protocol):
    def generate(self, draws: Sequence[Draw], decoding: Decoding) -> list[Tokens]: ...

    def load_adapter(self, folder: Path) -> None:
        """Sample with this adapter from now on."""

    def load_weights(self, folder: Path) -> None: ...

    def reset_prefix_cache(self) -> bool: ...

    def sleep(self) -> None:
        """Hand the GPU's memory back, and keep the weights in main memory."""

    def wake(self) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class EngineOptions:
    model: str
    dtype: str
    max_length: int
    on_gpu: bool
    memory_share: float = 0.45
    cache_bytes: int | None = None
    """Without it, the cache takes all that is left of the share."""
    lora_rank: int | None = None
    tensor_parallel_size: int = 1
    eager: bool = True
    sleeps: bool = False
    trust_remote_code: bool = False

    def arguments(self) -> dict[str, Any]:
        """Keywords for `vllm.LLM`, which are the server's flags too."""
        arguments: dict[str, Any] = {
            "model": self.model,
            "dtype": self.dtype,
            "max_model_len": self.max_length,
            "gpu_memory_utilization": self.memory_share,
            "tensor_parallel_size": self.tensor_parallel_size,
            "enforce_eager": self.eager,
            "enable_sleep_mode": self.sleeps,
            "trust_remote_code": self.trust_remote_code,
            "skip_tokenizer_init": True,
            "language_model_only": True,  # or a model with a tower would need its processor, and that a tokenizer
            "enable_prefix_caching": True,
            "logprobs_mode": "processed_logprobs",  # the raw ones ignore the temperature
            "generation_config": "vllm",  # or the model's own top_k and penalties would apply
        }
        if self.lora_rank:
            room = next(rank for rank in LORA_RANKS if rank >= self.lora_rank)
            arguments |= {"enable_lora": True, "max_lora_rank": room}
        if self.cache_bytes:
            arguments["kv_cache_memory_bytes"] = self.cache_bytes
        if not self.on_gpu:
            arguments |= {"max_num_batched_tokens": 4096, "max_num_seqs": 256, "block_size": CPU_BLOCK_TOKENS}
        return arguments

    def environment(self) -> dict[str, str]:
        # Unless it is told its address, vLLM learns it by opening a socket towards a public one.
        return {**NO_USAGE_REPORTS, "VLLM_HOST_IP": "127.0.0.1", **({} if self.on_gpu else ON_CPU)}


def sampling_parameters(decoding: Decoding, seed: int) -> dict[str, Any]:
    return {
        "max_tokens": decoding.max_tokens,
        "temperature": decoding.temperature,
        "stop_token_ids": sorted(decoding.stop_ids),
        "ignore_eos": True,  # `stop_ids` alone decides
        "logprobs": 0,
        "seed": seed,
    }
