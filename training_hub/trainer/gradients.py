"""A step's gradients, summed over micro-batches and ranks. If memory runs out, it starts again with smaller ones."""

import gc
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from training_hub.errors import TrainingError
from training_hub.supervisor.failures import is_out_of_memory
from training_hub.trainer import capacity
from training_hub.trainer.model import TrainableModel

if TYPE_CHECKING:
    from training_hub.trainer.loop import BatchLoss, MicroLoss


class Gradients:
    def __init__(self, model: TrainableModel, warn: Callable[[str], None]) -> None:
        self._model, self._ranks, self._warn = model, model.ranks, warn
        self._wrapped = model.wrapped()

    def accumulate(self, loss: "BatchLoss", seed: int, scale: float) -> float:
        """Returns the loss over all ranks. The backward pass runs on `scale` times it, and is divided again."""
        model, before = self._model, self._model.budget.max_tokens
        while (total := self._attempt(loss, seed, scale)) is None:
            if model.budget.max_tokens == 1:
                raise TrainingError(
                    f"Training ran out of memory, even on one sequence at a time. {self._beyond_halving()}"
                )
            model.budget = model.budget.within(model.budget.max_tokens // 2)
            model.module.zero_grad()
            if self._wrapped is not model.module:  # DDP still waits for the abandoned pass, so a new one takes over
                self._wrapped = None
                gc.collect()
                self._wrapped = model.wrapped()
        if (tokens := model.budget.max_tokens) < before:
            self._warn(
                f"Memory ran out, so the step was done again in micro-batches of {tokens} tokens instead of {before}. "
                f"They give the same gradient. To start there, pass max_tokens_per_gpu={tokens}."
            )
        for weight in model.module.parameters() if scale != 1 else ():
            if weight.grad is not None:
                weight.grad.div_(scale)
        return sum(self._ranks.gather(total))

    def _attempt(self, loss: "BatchLoss", seed: int, scale: float) -> float | None:
        """This rank's share of the loss. None, on every rank, if one ran out of memory while it could tell the rest."""
        ranks, wrapped = self._ranks, self._wrapped.train()
        torch.manual_seed(seed)
        factor, total = ranks.size * scale, torch.zeros((), device=ranks.device)  # DDP and FSDP take the ranks' mean
        value = None
        try:
            micro_losses = loss.micro_losses(self._model.budget)
        except Exception as error:
            self._require_recoverable(error, alone=True)
            ranks.padded([], loss.idle)
        else:
            *earlier, last = ranks.padded(micro_losses, loss.idle)
            try:
                for micro_loss in earlier:
                    with nullcontext() if wrapped is self._model.module else wrapped.no_sync():
                        total += _backward(self._forward(micro_loss), factor)
                value = self._forward(last)
            except Exception as error:
                self._require_recoverable(error, alone=not self._model.sharded)
        # DDP's ranks first meet in the last backward pass, so up to here any of them can call the step off.
        if any(ranks.gather(value is None)) or value is None:
            return None
        try:
            return (total + _backward(value, factor)).item()
        except Exception as error:
            self._require_recoverable(error, alone=ranks.size == 1)
            return None

    def _forward(self, micro_loss: "MicroLoss") -> Tensor:
        # The cache would hold a 16-bit copy of every block, which checkpointing is there to drop.
        with self._model.autocast(cached=False):
            return micro_loss(self._wrapped)

    def _require_recoverable(self, error: Exception, *, alone: bool) -> None:
        """`alone`: no other rank is waiting for this one inside a collective."""
        if not is_out_of_memory(error):
            raise error
        if not alone:
            raise TrainingError(
                "Training ran out of memory while the processes were exchanging tensors, so the step can't be done "
                f"again. Call again with max_tokens_per_gpu={max(self._model.budget.max_tokens // 2, 1)} or less: it "
                f"goes on from the last checkpoint. If one sequence is longer than that: {self._beyond_halving()}"
            ) from error

    def _beyond_halving(self) -> str:
        settings = self._model.settings
        return f"{capacity.smaller_sequences(settings)} If that is not enough: {capacity.smaller_state(settings)}"


def _backward(value: Tensor, factor: float) -> Tensor:
    (value * factor).backward()
    return value.detach()
