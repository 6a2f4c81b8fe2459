"""Loading an export as its users will, to see that it is the model that was trained."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor, nn

from training_hub.errors import ArgumentError, TrainingError
from training_hub.models.blockwise import Blockwise
from training_hub.models.probe import EXACT, ROUNDED, gaps, plain_logits, probe_rows, tolerance
from training_hub.models.source import SourceModel

ROWS = 4
# Rounding may send a token to another expert, and so change one row by much. A fault changes them all.
SHARE_OF_TOKENS = 0.7


def twin(module: nn.Module) -> Any:
    """A copy whose layers can be replaced. It holds the same weights, so it takes no memory."""
    other = copy.copy(module)
    other._parameters, other._buffers = dict(module._parameters), dict(module._buffers)
    other._modules = {name: None if child is None else twin(child) for name, child in module._modules.items()}
    other._forward_hooks = module._forward_hooks.copy()
    return other


@dataclass
class Reload:
    """Every rank of a sharded model makes one. Whole models run on the CPU, where the export is assembled."""

    trained: Any
    source: SourceModel
    tokens: list[int]
    """Added tokens, which the rows must have."""
    watch: Callable[[Any], None]
    """Lets a model report its progress."""
    warn: Callable[[str], None]

    def __post_init__(self) -> None:
        self._rows = [[*self.tokens[:ROWS], *row] for row in probe_rows(self.source.outline, ROWS)]
        # verl and Unsloth train in processes of their own, and only the weights come here.
        runs = not any(tensor.is_meta for tensor in (*self.trained.parameters(), *self.trained.buffers()))
        self._expected = plain_logits(self.trained, self._rows) if runs else None
        self._limit = tolerance(self.trained)

    def check_adapter(self, folder: Path, base: Any) -> None:
        """`base` is a `twin` of what it was trained on."""
        if self._expected is None:
            return
        loaded = PeftModel.from_pretrained(twin(base), folder, torch_device="cpu")
        weights = dict(loaded.named_parameters())
        for name, trained in self.trained.named_parameters():
            if trained.requires_grad and not (name in weights and weights[name].equal(trained.to(weights[name]))):
                raise _wrong("adapter", f"it lacks the trained {name}")
        self._compare("adapter", plain_logits(loaded, self._rows), self._limit)

    def expect_merge(self, adapter: Path) -> None:
        """An adapter is merged into the float32 base. The noise of a rounded or quantised one would hide its loss."""
        if self._expected is None or self._limit > EXACT:
            base = Blockwise(self.source, adapter.parent)
            exact = PeftModel.from_pretrained(base.model, adapter, torch_device="cpu")
            self._expected, self._limit = self._logits(exact), EXACT

    def check_merge(self, merged: Blockwise) -> None:
        self._compare("model", self._logits(merged.model), self._limit)

    def check_model(self, folder: Path, dtype: str) -> None:
        try:
            loaded = Blockwise(SourceModel(str(folder), self.source.trust_remote_code), folder.parent)
        except ArgumentError as error:
            raise _wrong("model", f"it doesn't load ({error})") from None
        if type(loaded.model).__name__ != type(self.source.outline).__name__:
            raise _wrong("model", f"it loads as {type(loaded.model).__name__}")
        if self._expected is not None:
            self._compare("model", self._logits(loaded.model), self._limit if dtype == "float32" else ROUNDED)

    def _logits(self, model: Any) -> Tensor | None:
        self.watch(model)
        try:
            return plain_logits(model, self._rows)
        except (RuntimeError, ValueError) as error:
            if not torch.cuda.is_available():
                raise
            self.warn(f"The export's logits went unchecked, since this model's kernels don't run on a CPU: {error}")
            return None

    def _compare(self, what: str, logits: Tensor | None, limit: float) -> None:
        if logits is not None and self._expected is not None:
            gap = gaps(logits, self._expected).quantile(SHARE_OF_TOKENS).item()
            # A run must not fail for the rounding of another device, or of OSFT's factors once merged.
            if not gap <= max(limit, 5 * EXACT):
                raise _wrong(what, f"its logits are off by {gap:.2%} of their spread")


def _wrong(what: str, how: str) -> TrainingError:
    return TrainingError(
        f"The saved {what} is not the one that was trained: {how}. It was not exported, and the checkpoints are kept. "
        "transformers or peft doesn't save this architecture as it runs it: call again with other versions of them."
    )
