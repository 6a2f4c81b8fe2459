"""The supervised loss of a step's rows, as micro-batches: packed where that is exact, and padded otherwise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from training_hub.data.forms import IGNORE
from training_hub.errors import DataError
from training_hub.models.batching import Budget, plan_packs, plan_padded
from training_hub.models.logprobs import Head
from training_hub.models.probe import packed_inputs, packing_limit
from training_hub.trainer.loop import Figures, MicroLoss
from training_hub.trainer.plan import Plan

Row = Mapping[str, Sequence[int]]


def trained_tokens(rows: Sequence[Row]) -> int:
    return sum(label != IGNORE for row in rows for label in row["labels"][1:])


class NextTokenLoss:
    """Collates a micro-batch, and computes its loss. `backend="trl"` replaces both."""

    def __init__(self, plan: Plan[Any]) -> None:
        module = plan.model.module
        self.packing_limit = packing_limit(module)
        self.packs = self.packing_limit > 0
        self._ranks, self._pad_id = plan.run.ranks, plan.tokenizer.pad_token_id or 0
        self._config = module.config.get_text_config()
        self._vocabulary = len(module.get_input_embeddings().weight)
        self._head = Head(module)
        plan.model.reshard()  # the probes have run the model, and the optimizer must get the shards

    def of(self, rows: list[Row]) -> "StepLoss":
        if (largest := max((max(row["input_ids"]) for row in rows), default=0)) >= self._vocabulary:
            raise DataError(
                f"The data has token id {largest}, and the model has {self._vocabulary} embeddings. "
                "Use the model's own tokenizer, or resize its embeddings and save it again."
            )
        return StepLoss(self, rows, sum(self._ranks.gather(trained_tokens(rows))))

    def collate(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        ids, labels = ([torch.tensor(row[name]) for row in rows] for name in ("input_ids", "labels"))
        if not self.packs:
            return {
                "input_ids": pad_sequence(ids, batch_first=True, padding_value=self._pad_id),
                "attention_mask": pad_sequence(list(map(torch.ones_like, ids)), batch_first=True),
                "labels": pad_sequence(labels, batch_first=True, padding_value=IGNORE),
            }
        inputs = packed_inputs(ids)
        return inputs | {"labels": torch.cat(labels)[None].masked_fill(inputs["position_ids"] == 0, IGNORE)}

    def compute(self, model: Any, inputs: dict[str, Tensor], tokens: int) -> Tensor:
        """The micro-batch's share of the mean over `tokens`."""
        losses = self.token_losses(model, inputs)
        return losses.sum() / tokens

    def token_losses(self, model: Any, inputs: dict[str, Tensor]) -> Tensor:
        """Of the trained tokens, row after row."""
        targets = inputs.pop("labels")[:, 1:]
        rows, columns = (targets != IGNORE).nonzero(as_tuple=True)
        logprobs, output = self._head.logprobs(model, inputs, rows, columns, targets[rows, columns], temperature=1.0)
        # A mixture of experts returns its balancing loss if its config has output_router_logits.
        if isinstance(balance := getattr(output, "aux_loss", None), Tensor):
            return getattr(self._config, "router_aux_loss_coef", 0.0) * balance - logprobs
        return -logprobs

    def inputs(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        return {name: tensor.to(self._ranks.device) for name, tensor in self.collate(rows).items()}

    def __call__(self, rows: Sequence[Row], tokens: int, model: Any) -> Tensor:
        return self.compute(model, self.inputs(rows), tokens)


@dataclass(frozen=True)
class StepLoss:
    loss: NextTokenLoss
    rows: Sequence[Row]
    tokens: int
    """The trained tokens of all ranks."""

    def batches(self, budget: Budget) -> list[list[int]]:
        lengths, limit = [len(row["input_ids"]) for row in self.rows], self.loss.packing_limit
        return plan_packs(lengths, budget.within(limit)) if self.loss.packs else plan_padded(lengths, budget)

    def micro_losses(self, budget: Budget) -> list[MicroLoss]:
        batches = self.batches(budget)
        return [partial(self.loss, [self.rows[index] for index in batch], self.tokens) for batch in batches]

    def idle(self, model: Any) -> Tensor:
        return 0 * self.loss([{"input_ids": [0, 0], "labels": [IGNORE, 0]}], 1, model)

    def figures(self) -> Figures:
        return {"trained_tokens": self.tokens}
