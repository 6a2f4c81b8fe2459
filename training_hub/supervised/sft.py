"""`sft`, `lora_sft` and `osft`. A step is some rows, and their loss on the assistant's tokens."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from training_hub.data.sft import SftData, prepare_sft
from training_hub.settings.sft import SupervisedSettings, rows_per_step
from training_hub.supervised.loss import NextTokenLoss, Row
from training_hub.supervisor.link import Link
from training_hub.trainer.loop import Batch, Figures, Learner, train
from training_hub.trainer.optimizer import build_schedule
from training_hub.trainer.order import Order
from training_hub.trainer.plan import Plan, Split
from training_hub.trainer.run import Run
from training_hub.trainer.spec import RunSpec

EVAL_ROWS_AT_ONCE = 256


def train_sft(
    spec: RunSpec[SupervisedSettings], link: Link, loss_class: type[NextTokenLoss] = NextTokenLoss
) -> dict[str, Any]:
    run = Run(spec, link)
    plan = SftPlan(run)
    with run.opened(plan) as finished:
        if finished:
            return finished
        plan.load_model()
        loss = loss_class(plan)
        learner = Learner(plan, loss.of)
        run.start(learner)
        return train(run, SftTask(plan, loss), learner.update)


class SftPlan(Plan[SftData]):
    settings: SupervisedSettings

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        settings, source, data = self.settings, self.model.source, self.split.data
        source.require_room(int(data.lengths.max()), "max_seq_len", run.warn)
        self.stop_ids = source.stop_ids(list(data.stop_token_ids))
        size = self.identity["effective_batch_size"] = rows_per_step(settings, run.ranks.size, run.warn)
        order = self.order = Order(len(self.split.rows), size, settings.seed, full_batches=False)
        steps = self.steps = settings.max_steps or order.steps_for(settings.num_epochs)
        if len(settings.given("max_steps", "num_epochs")) == 2 and steps != order.steps_for(settings.num_epochs):
            run.warn(f"max_steps={steps} overrules num_epochs: this run is {order.epochs(steps):.3g} epochs.")
        self.schedule = build_schedule(settings, steps)

    def prepare(self, settings: SupervisedSettings) -> SftData:
        link = self.run.link
        return prepare_sft(settings, self.tokenizer, on_progress=link.beat, notice=link.notice)


class SftTask:
    def __init__(self, plan: SftPlan, loss: NextTokenLoss) -> None:
        self._plan, self._loss, self._ranks = plan, loss, plan.run.ranks

    def batch(self, step: int) -> Batch[Row]:
        order = self._plan.order
        return Batch(self._my_rows(self._plan.split, order.batch(step)), {"samples_seen": order.rows_seen(step)})

    def evaluate(self) -> Figures:
        return self._plan.score_held_out(self._evaluate)

    @torch.no_grad()
    def _evaluate(self, split: Split[SftData]) -> Figures:
        model, ranks = self._plan.model, self._ranks
        places, total, tokens = range(len(split.rows)), 0.0, 0
        for start in places[::EVAL_ROWS_AT_ONCE]:
            loss = self._loss.of(self._my_rows(split, places[start : start + EVAL_ROWS_AT_ONCE]))
            with model.autocast():
                summed = ranks.padded(replace(loss, tokens=1).micro_losses(model.budget), loss.idle)
                total += sum(micro_loss(model.module.eval()).item() for micro_loss in summed)
            tokens += loss.tokens
        model.reshard()
        return {"eval_loss": sum(ranks.gather(total)) / tokens}

    def _my_rows(self, split: Split[SftData], places: Sequence[int]) -> list[Row]:
        """This rank's share. Dealt by length, so that the ranks have about as much to do."""
        rows = sorted((split.rows[place] for place in places), key=lambda row: -split.data.lengths[row])
        return [split.data[row] for row in rows[self._ranks.rank :: self._ranks.size]]
