"""Log-probabilities of completions: with shared prefixes computed once, or in the plain form, a padded row each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from training_hub.algorithms.architectures import can_share
from training_hub.algorithms.head import Head
from training_hub.algorithms.layout import Budget, build_tree, plan_padded, plan_trees
from training_hub.algorithms.tree_attention import tree_mask


@dataclass(frozen=True)
class Example:
    ids: Sequence[int]
    trained: Sequence[int]
    """The positions in `ids` of the tokens with loss: rising, at least one, and never 0."""

    @classmethod
    def of(cls, prompt: Sequence[int], completion: Sequence[int]) -> Self:
        return cls([*prompt, *completion], range(len(prompt), len(prompt) + len(completion)))

    @property
    def inputs(self) -> Sequence[int]:
        """What the model must read. The last trained token is only predicted."""
        return self.ids[: self.trained[-1]]


@dataclass(frozen=True)
class MicroBatch:
    members: list[int]
    shared: bool


class Scorer:
    def __init__(self, model: Any, budget: Budget, temperature: float) -> None:
        self._config = model.config
        # GPT-2 has no grouped heads, whatever its config says.
        grouped = any(hasattr(module, "num_key_value_groups") for module in model.modules())
        self._kv_heads = getattr(model.config, "num_key_value_heads", None) if grouped else None
        self._embedding = model.get_input_embeddings()
        self._head = Head(model)
        self._budget = budget
        self._temperature = temperature

    def plan(self, examples: Sequence[Example]) -> list[MicroBatch]:
        inputs = [example.inputs for example in examples]
        if can_share(self._config, max(map(len, inputs), default=0)):
            return [MicroBatch(members, shared=True) for members in plan_trees(inputs, self._budget)]
        return [MicroBatch(members, shared=False) for members in plan_padded(list(map(len, inputs)), self._budget)]

    def logprobs(self, model: Any, examples: Sequence[Example], batch: MicroBatch) -> Tensor:
        """[tokens]: the trained tokens of the batch's members, one member after another."""
        members = [examples[index] for index in batch.members]
        device = self._embedding.weight.device

        def tensor(values: Sequence[Any]) -> Tensor:
            return torch.tensor(values, device=device)

        if batch.shared:
            tree = build_tree([member.inputs for member in members])
            inputs = {"input_ids": tensor([tree.tokens]), "position_ids": tensor([tree.positions])}
            if tree.branches:
                inputs["attention_mask"] = tree_mask(tree, device, self._embedding.weight.dtype, self._kv_heads)
            places = [
                (0, path[at - 1]) for member, path in zip(members, tree.paths, strict=True) for at in member.trained
            ]
        else:
            # Padding on the right is never seen by a causal model, so it needs no mask.
            inputs = {"input_ids": pad_sequence([tensor(member.inputs) for member in members], batch_first=True)}
            places = [(row, at - 1) for row, member in enumerate(members) for at in member.trained]
        rows, columns = tensor(places).T
        targets = tensor([member.ids[at] for member in members for at in member.trained])
        return self._head.logprobs(model, inputs, rows, columns, targets, self._temperature)[0]
