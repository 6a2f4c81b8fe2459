"""A run's memory against its device: what to say at the start, and what to change when it doesn't fit."""

import os
from typing import Any

import torch

from training_hub.errors import ArgumentError
from training_hub.models.memory import GIB, PROCESS_BYTES, Footprint
from training_hub.settings.run import LoraSettings, RunSettings
from training_hub.settings.sft import SftSettings
from training_hub.trainer.device import device_name
from training_hub.trainer.ranks import Ranks


def describe(parts: Footprint, tokens: int, precision: torch.dtype, settings: RunSettings, ranks: Ranks) -> str:
    where, memory = device_name(ranks.device), ranks.device_memory()
    if ranks.size > 1:
        where += f", in {ranks.size} processes"
    elif ranks.on_gpu and (count := torch.cuda.device_count()) > 1:
        where += f" (one of {count}; nproc_per_node='gpu' uses them all)"
    how = str(precision).removeprefix("torch.") + (" with loss scaling" if precision == torch.float16 else "")
    held = parts.weights + parts.optimiser
    text = (
        f"Training on {where}, in {how}. Of {_gib(memory)} for each process, weights take {_gib(parts.weights)}, "
        f"gradients and optimiser {_gib(parts.optimiser)}, and a micro-batch of up to {tokens} tokens about "
        f"{_gib(parts.peak(tokens) - held - PROCESS_BYTES)}."
    )
    share = _vllm_share(settings, ranks)
    return f"{text} vLLM takes {_gib(share * memory)} while it samples." if share else text


def require_room(parts: Footprint, settings: RunSettings, ranks: Ranks) -> None:
    """Only what is certain counts."""
    memory = ranks.device_memory()
    if (needed := parts.weights + parts.optimiser) > memory:
        raise ArgumentError(
            f"This run won't fit in memory: its weights, gradients and optimiser alone take {_gib(needed)} per "
            f"process, and the {'machine' if ranks.device.type == 'cpu' else 'GPU'} has {_gib(memory)} for each. "
            f"{smaller_state(settings)}"
        )
    if share := _vllm_share(settings, ranks):
        _require_room_for_vllm(parts, share, memory)


def _require_room_for_vllm(parts: Footprint, share: float, memory: int) -> None:
    """It sleeps during an update. While it samples, the trainer's weights and optimiser stay beside it."""
    least, most = 2 * parts.parameters / memory, 1 - (PROCESS_BYTES + parts.between_steps) / memory
    if least < share <= most:
        return
    advice = "Use the built-in sampler, or give vLLM a spare GPU with vllm_mode='server'."
    if most - least > 0.05:
        advice = f"Set gpu_memory_utilization between {least + 0.02:.2f} and {most - 0.02:.2f}."
    raise ArgumentError(
        f"This run won't fit in memory: of the GPU's {_gib(memory)}, the trainer keeps {_gib((1 - most) * memory)} "
        f"while vLLM samples. gpu_memory_utilization={share:g} gives vLLM {_gib(share * memory)}, and its weights "
        f"take {_gib(least * memory)}. {advice}"
    )


def _vllm_share(settings: Any, ranks: Ranks) -> float:
    """Of this rank's GPU. A server takes spare ones if every rank can have some."""
    if not ranks.on_gpu or getattr(settings, "sampler", None) != "vllm" or settings.tensor_parallel_size > 1:
        return 0
    has_spares = torch.cuda.device_count() >= 2 * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if settings.vllm_mode == "server" and has_spares else settings.gpu_memory_utilization


def smaller_state(settings: RunSettings) -> str:
    """How to make the weights and the optimiser take less."""
    if isinstance(settings, LoraSettings):
        quantise = "" if settings.load_in_4bit else "; load_in_4bit=True also quantises the base"
        return f"Use a smaller model or a larger device{quantise}."
    if getattr(settings, "distributed_backend", None) == "fsdp":
        return "Train a LoRA adapter instead, or shard over more GPUs."
    how = "distributed_backend='fsdp'" if isinstance(settings, SftSettings) else "backend='verl'"
    return f"Train a LoRA adapter instead, or shard over more GPUs with {how}."


def smaller_sequences(settings: RunSettings) -> str:
    """How to make one sequence take less."""
    limits = "max_prompt_length or max_tokens" if hasattr(settings, "max_tokens") else "max_seq_len"
    return (
        f"Lower {limits}."
        if settings.gradient_checkpointing
        else f"Set gradient_checkpointing=True, or lower {limits}."
    )


def _gib(size: float) -> str:
    return f"{size / GIB:.1f} GiB"
