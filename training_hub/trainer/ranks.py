"""The training processes of one run: this one's device, and agreeing with the others."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist

from training_hub.trainer.device import set_up_device, total_memory

T = TypeVar("T")

# The supervisor tells a stall from a long wait (rank 0 exporting, say), so torch need not.
COLLECTIVE_TIMEOUT = timedelta(days=7)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009

    @classmethod
    def join(cls) -> Self:
        rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        device = set_up_device(size)
        if size > 1 and not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=COLLECTIVE_TIMEOUT)
        return cls(rank, size, device)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def on_gpu(self) -> bool:
        """One that CUDA or ROCm drives, and so NCCL and vLLM too. Apple's is not."""
        return self.device.type == "cuda"

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank. All must call it, so it is a barrier too."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def from_leader(self, value: T) -> T:
        return self.gather(value)[0]

    def wait(self) -> None:
        self.gather(None)

    def padded(self, passes: Sequence[T], idle: T) -> list[T]:
        """As many passes on every rank, and at least one: a rank that skipped one would leave the others waiting."""
        return [*passes, *[idle] * (max(1, *self.gather(len(passes))) - len(passes))]

    def device_memory(self) -> int:
        return total_memory(self.device)
