"""`estimate`: the memory that a run needs, from the model's config alone."""

import os
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, ClassVar, Literal

from training_hub.errors import ArgumentError
from training_hub.settings.calls import CALLS

if TYPE_CHECKING:
    from training_hub.models.memory import Footprint
    from training_hub.trainer.model import TrainableModel

METHODS = {name: name for name in ("sft", "osft", "lora", "qlora", "grpo", "lora_grpo")}
METHODS |= {"osft-e": "osft", "lora_sft": "lora"}
# Drawing a token holds a few float32 copies of its row's logits.
DRAW_BYTES_PER_LOGIT = 16
LOW, HIGH = 0.85, 1.25
GIB = 2**30
MODEL = "ibm-granite/granite-3.3-8b-instruct"


def estimate(
    training_method: str = "sft",
    num_gpus: int = 8,
    gpu_memory: int = 80 * GIB,
    model_path: str | os.PathLike[str] = MODEL,
    batch_size: int | None = None,
    max_seq_len: int | None = None,
    max_tokens_per_gpu: int | None = None,
    use_liger: bool | None = None,
    verbose: int = 1,
    trust_remote_code: bool = False,
    unfreeze_rank_ratio: float = 0.25,
    lora_r: int = 32,
    *,
    bf16: bool = True,
    gradient_checkpointing: bool = False,
    beta: float | None = None,
    sampler: Literal["builtin", "vllm"] | None = None,
    gpu_memory_utilization: float | None = None,
) -> tuple[int, int, int]:
    """(low, expected, high) bytes per GPU, for `sft`, `osft`, `lora`, `qlora`, `grpo` or `lora_grpo`. It needs no
    GPU and no weights.

    Tokens per GPU are `max_tokens_per_gpu`, or `batch_size * max_seq_len / num_gpus`, or the smaller of the two. On
    several GPUs, `sft` and `osft` are taken to run with `distributed_backend="fsdp"`. For a CPU, pass `bf16=False`.
    `verbose`: 0 prints nothing, 1 whether it fits in `gpu_memory`, and 2 the parts too.

    For GRPO, `batch_size` is a step's completions and `max_seq_len` a prompt with its completion. The figure is the
    larger of sampling's and the update's. `beta`, `sampler` and `gpu_memory_utilization` are those of the calls.
    """
    method = METHODS.get(str(training_method).lower())
    if method is None:
        raise ArgumentError(f"training_method={training_method!r} is unknown. Choose among: {', '.join(METHODS)}.")
    counts = {"num_gpus": num_gpus, "gpu_memory": gpu_memory, "batch_size": batch_size, "max_seq_len": max_seq_len}
    for name, count in (counts | {"max_tokens_per_gpu": max_tokens_per_gpu}).items():
        if count is not None and not (isinstance(count, int | float) and count >= 1):
            raise ArgumentError(f"{name}={count!r} is not valid: it must be a number, at least 1.")
    by_batch = -(-batch_size * max_seq_len // num_gpus) if batch_size and max_seq_len else None
    tokens = min(filter(None, (max_tokens_per_gpu, by_batch)), default=None)
    samples = method.endswith("grpo")
    rl = {"beta": beta, "sampler": sampler, "gpu_memory_utilization": gpu_memory_utilization}
    if not samples and (given := [name for name, value in rl.items() if value is not None]):
        raise ArgumentError(f"{given[0]} is for grpo and lora_grpo. Remove it.")
    if gpu_memory_utilization is not None and sampler != "vllm":
        raise ArgumentError("gpu_memory_utilization needs sampler='vllm'. Add that, or remove it.")
    if samples and by_batch is None:
        raise ArgumentError(
            "Sampling's memory depends on batch_size (a step's completions) and max_seq_len. Give both."
        )
    if tokens is None:
        raise ArgumentError("The memory depends on the tokens: give max_tokens_per_gpu, or batch_size and max_seq_len.")
    if use_liger is not None and verbose:
        print("use_liger has no effect here: the loss is computed in chunks already.")

    calls: dict[str, tuple[str, dict[str, object]]] = {
        "sft": ("sft", {"distributed_backend": "fsdp"}),
        "osft": ("osft", {"distributed_backend": "fsdp", "unfreeze_rank_ratio": unfreeze_rank_ratio}),
        "lora": ("lora_sft", {"lora_r": lora_r}),
        "qlora": ("lora_sft", {"lora_r": lora_r, "load_in_4bit": True}),
        "grpo": ("grpo", {**rl}),
        "lora_grpo": ("lora_grpo", {"lora_r": lora_r, **rl}),
    }
    call, options = calls[method]
    shared = {"bf16": bf16, "gradient_checkpointing": gradient_checkpointing, "trust_remote_code": trust_remote_code}
    unused = {"data_path": [], "ckpt_output_dir": "."}
    settings = CALLS[call].parse({"model_path": model_path, **options, **shared, **unused})

    import torch

    from training_hub.trainer.model import TrainableModel
    from training_hub.trainer.ranks import Ranks

    ranks = Ranks(size=num_gpus, device=torch.device("meta" if bf16 else "cpu"))  # meta stands for any GPU
    model, sampling = TrainableModel(settings, ranks, warn=lambda _: None), 0
    parts = model.footprint
    if samples and batch_size and max_seq_len:
        tokens = (
            tokens if max_tokens_per_gpu else min(tokens, parts.tokens_that_fit(gpu_memory, "cuda" if bf16 else "cpu"))
        )
        sampling = _sampling_bytes(model, -(-batch_size // num_gpus), max_seq_len, gpu_memory)
    expected = int(parts.peak(tokens, sampling))
    if verbose:
        print(_verdict(parts, tokens, sampling, gpu_memory, with_parts=verbose > 1))
    return int(expected * LOW), expected, int(expected * HIGH)


def _sampling_bytes(model: "TrainableModel", rows: int, length: int, memory: int) -> int:
    from training_hub.models.memory import kv_bytes_per_token
    from training_hub.settings.grpo import GrpoSettings

    assert isinstance(model.settings, GrpoSettings)
    parts, size = model.footprint, model.precision.itemsize
    if model.settings.sampler == "vllm":
        return int(max(model.settings.gpu_memory_utilization * memory, size * parts.parameters))
    vocabulary = len(model.source.outline.get_input_embeddings().weight)
    row = length * kv_bytes_per_token(model.source.config.get_text_config(), size) + DRAW_BYTES_PER_LOGIT * vocabulary
    copy = size * parts.parameters if model.lora or model.bf16 else 0  # merged with the adapter, or cast
    # What doesn't fit at once is sampled in several batches.
    return int(max(row, min(copy + rows * row, parts.room_to_sample(memory, "cuda" if model.bf16 else "cpu"))))


def _verdict(parts: "Footprint", tokens: int, sampling: int, memory: int, *, with_parts: bool) -> str:
    expected = parts.peak(tokens, sampling)
    verdict = "fits" if expected * HIGH <= memory else "may fit" if expected * LOW <= memory else "will not fit"
    lines = [f"About {expected / GIB:.1f} GiB per GPU, at {tokens} tokens: it {verdict} in {memory / GIB:.0f} GiB."]
    sizes = {
        "weights": parts.weights,
        "gradients and optimiser": parts.optimiser,
        "working copies": parts.copies,
        "activations": tokens * parts.per_token,
        "logits": parts.logits,
        **({"sampling, in place of the gradients and the last three": sampling} if sampling else {}),
    }
    return "\n".join(lines + [f"  {name}: {size / GIB:.1f} GiB" for name, size in sizes.items() if with_parts])


@dataclass
class BasicEstimator:
    """`estimate` as Red Hat's classes have it. Each takes its arguments in the order of its namesake there."""

    method: ClassVar[str] = "sft"
    num_gpus: int = 8
    gpu_memory: int = 80 * GIB
    model_path: str | os.PathLike[str] = MODEL
    batch_size: int | None = None
    max_seq_len: int | None = None
    max_tokens_per_gpu: int | None = None
    use_liger: bool | None = None
    verbose: int = 1
    trust_remote_code: bool = False

    def estimate(self) -> tuple[int, int, int]:
        return estimate(self.method, **{each.name: getattr(self, each.name) for each in fields(self)})


@dataclass
class OSFTEstimator(BasicEstimator):
    method = "osft"
    unfreeze_rank_ratio: float = 0.25


class OSFTEstimatorExperimental(OSFTEstimator):
    """The same figures: OSFT has one estimate here."""


@dataclass
class LoRAEstimator(BasicEstimator):
    method = "lora"
    max_tokens_per_gpu: int | None = field(default=None, kw_only=True)
    lora_r: int = 32


class QLoRAEstimator(LoRAEstimator):
    method = "qlora"
