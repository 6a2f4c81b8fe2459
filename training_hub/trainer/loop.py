"""The training loop of every call, and the update that it makes at each step."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from training_hub.errors import TrainingError
from training_hub.models import osft
from training_hub.models.batching import Budget
from training_hub.supervisor.failures import is_out_of_memory
from training_hub.trainer import capacity
from training_hub.trainer.gradients import Gradients
from training_hub.trainer.loss_scale import LossScale, overflowed
from training_hub.trainer.optimizer import build_optimizer, load_state, save_state
from training_hub.trainer.order import derive_seed
from training_hub.trainer.plan import Plan
from training_hub.trainer.run import Run
from training_hub.trainer.sharding import whole

Item = TypeVar("Item")
Figures = dict[str, Any]
MicroLoss = Callable[[Any], Tensor]
"""Takes the (wrapped) model, and returns one micro-batch's share of the step's loss."""


def train(run: Run, task: "Task[Item]", update: Callable[[list[Item]], Figures]) -> dict[str, Any]:
    """`update` is a learner's: the built-in one below, ART's or verl's."""
    if run.begin():
        run.record_evaluation(task.evaluate)
    for step in run.steps_left():
        batch = task.batch(step)  # SFT: rows. GRPO: a scored group of samples for each prompt
        figures = update(batch.items)  # the loss in micro-batches, backward, clip, optimizer, schedule
        run.record(batch.figures | figures, batch.samples)  # the metrics row, trackers, callbacks
        if run.evaluates():
            run.record_evaluation(task.evaluate)
        if run.saves():
            run.save()
    return run.finish()


@dataclass(frozen=True)
class Batch(Generic[Item]):
    items: list[Item]
    """This rank's share of the step: rows for SFT, groups for GRPO."""
    figures: Figures
    samples: list[dict[str, Any]] = field(default_factory=list)
    """Rows for completions.jsonl."""


class Task(Protocol[Item]):
    """Every rank calls both methods."""

    def batch(self, step: int) -> Batch[Item]: ...

    def evaluate(self) -> Figures: ...


class BatchLoss(Protocol):
    def micro_losses(self, budget: Budget) -> Sequence[MicroLoss]:
        """One pass over this rank's items. Over all ranks, their losses sum to the step's.

        A pass may be abandoned and asked for again, with the same budget or a smaller one.
        """

    def idle(self, model: Any) -> Tensor:
        """A loss of 0 that touches every weight, for a rank with less to do than the others."""

    def figures(self) -> Figures:
        """What the metrics row has beside the loss. Every rank calls this, after the last pass."""


class Learner(Generic[Item]):
    """Trains the model that this process holds. `loss_of` a step's items is what SFT and GRPO differ in."""

    def __init__(self, plan: Plan[Any], loss_of: Callable[[list[Item]], BatchLoss]) -> None:
        self._plan, self._run, self._model, self._loss_of = plan, plan.run, plan.model, loss_of
        model, tokens = plan.model, plan.model.budget.max_tokens
        plan.run.notice(capacity.describe(model.footprint, tokens, model.precision, plan.settings, model.ranks))
        self._gradients = Gradients(model, plan.run.warn)
        self._scale = LossScale() if model.precision == torch.float16 else None
        self._optimizer = build_optimizer(plan.model.module, plan.settings)

    def update(self, items: list[Item]) -> Figures:
        self._run.link.phase("training: updating the weights")
        loss, passes = self._loss_of(items), self._plan.passes
        updates = [self._one_pass(loss, self._run.step * passes + index) for index in range(passes)]
        return {name: statistics.fmean(each[name] for each in updates) for name in updates[0]} | loss.figures()

    def _one_pass(self, loss: BatchLoss, number: int) -> Figures:
        module, scale = self._model.module, self._scale
        figures = self._clipped_gradients(loss, number)
        while scale and not math.isfinite(figures["loss"] + figures["grad_norm"]):  # the ranks agree on both
            if not (math.isfinite(figures["loss"]) and scale.lower()):
                raise overflowed(f"at step {self._run.step + 1}")
            module.zero_grad()
            figures = self._clipped_gradients(loss, number)
        self._run.require_finite(figures)
        figures["learning_rate"] = self._plan.schedule(number)
        self._step(figures["learning_rate"])
        if scale:
            figures["loss_scale"] = scale.value
            scale.count_update()
        return figures

    def _clipped_gradients(self, loss: BatchLoss, number: int) -> Figures:
        settings, module = self._plan.settings, self._model.module
        seed = derive_seed(settings.seed, "dropout", number, self._run.ranks.rank)
        total = self._gradients.accumulate(loss, seed, self._scale.value if self._scale else 1)
        osft.project(module, gradients=True)
        # With no limit, the norm is still measured.
        norm = torch.nn.utils.clip_grad_norm_(module.parameters(), settings.max_grad_norm or torch.inf)
        return {"loss": total, "grad_norm": whole(norm).item()}

    def _step(self, learning_rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        try:
            self._optimizer.step()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise TrainingError(
                "The optimiser's state ran out of memory, so a smaller micro-batch won't help. "
                f"{capacity.smaller_state(self._plan.settings)}"
            ) from error
        self._model.module.zero_grad()
        osft.project(self._model.module)

    def load(self, checkpoint: Path) -> None:
        stored = load_state(checkpoint, self._model.module, self._optimizer, self._run.ranks)
        self._scale = self._scale and (stored or self._scale)

    def gather_weights(self) -> None:
        """They are in `plan.model` already."""

    def save(self, folder: Path) -> None:
        save_state(folder, self._model.module, self._optimizer, self._run.ranks, self._scale)
