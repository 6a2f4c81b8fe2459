"""ART's Unsloth service, scoring at the run's temperature. Its own loss always scores at 1. Runs in ART's process."""

import importlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from art.unsloth.service import UnslothService
from torch import Tensor


@dataclass
class TemperedService(UnslothService):
    temperature: float = 1.0

    async def train(self, *arguments: Any, **options: Any) -> AsyncIterator[dict[str, float]]:
        with scoring_at(self.temperature) as figures:
            async for result in super().train(*arguments, **options):
                yield result | figures


@contextmanager
def scoring_at(temperature: float) -> Iterator[dict[str, float]]:
    """Yields figures that gain `sampler_gap`. ART updates after each sequence, so only the first can show it."""
    module = vars(importlib.import_module("art.unsloth.train"))
    logprobs_of, loss_of = module["_calculate_logprobs"], module["loss_fn"]
    figures: dict[str, float] = {}

    def tempered(head: Tensor, hidden: Tensor, *rest: Any) -> Any:
        return logprobs_of(head, hidden / temperature, *rest)

    def compared(inputs: Any, logprobs: Tensor, *rest: Any) -> Any:
        sampled = inputs["logprobs"][:, 1:]
        drawn = inputs["assistant_mask"][:, 1:] & ~sampled.isnan()
        if not figures and drawn.any():
            figures["sampler_gap"] = (logprobs.detach()[:, :-1] - sampled)[drawn].abs().mean().item()
        return loss_of(inputs, logprobs, *rest)

    module.update(_calculate_logprobs=tempered, loss_fn=compared)
    try:
        yield figures
    finally:
        module.update(_calculate_logprobs=logprobs_of, loss_fn=loss_of)
