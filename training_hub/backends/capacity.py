"""Fitting a run to the device: the micro-batch budget, and refusing what clearly won't fit."""

import os
from pathlib import Path

import psutil
import torch

from training_hub.algorithms.memory import Footprint
from training_hub.backends.ranks import Ranks
from training_hub.errors import ArgumentError

# Beyond these, a larger micro-batch is no faster. On a CPU, only a long shared prompt is given a row of this size.
AMPLE_TOKENS = {"cpu": 4096, "cuda": 16384}
FEWEST_TOKENS = 256
GIB = 2**30


def device_memory(ranks: Ranks) -> int:
    """All that this process could have, not what is free now, so that a resumed run cuts its batches the same way."""
    if ranks.on_gpu:
        return torch.cuda.get_device_properties(ranks.device).total_memory
    memory = psutil.virtual_memory().total + psutil.swap_memory().total
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdecimal():
        memory = min(memory, int(limit))
    return memory // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def tokens_that_fit(parts: Footprint, ranks: Ranks) -> int:
    fit = int(0.7 * (device_memory(ranks) - parts.peak(0)) / parts.per_token)
    return max(FEWEST_TOKENS, min(fit, AMPLE_TOKENS[ranks.device.type]))


def require_fit(parts: Footprint, ranks: Ranks, advice: str) -> None:
    """Only on what is certain: the weights and the optimiser's state."""
    needed, memory = parts.weights + parts.optimiser, device_memory(ranks)
    if needed > memory:
        raise ArgumentError(
            f"This run won't fit in memory: its weights, gradients and optimiser alone take {needed / GIB:.1f} GiB per "
            f"process, and the {'GPU' if ranks.on_gpu else 'machine'} has {memory / GIB:.1f} GiB for each. {advice}"
        )
