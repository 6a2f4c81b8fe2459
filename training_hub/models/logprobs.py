"""Log-probabilities of chosen tokens: shared prefixes are computed once, and the logits never exist whole."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from training_hub.models.architectures import head_of
from training_hub.models.batching import Budget, plan_padded, plan_trees
from training_hub.models.gates import recomputing_gates
from training_hub.models.matmul import quick_linear
from training_hub.models.prefix_tree import build_tree, tree_inputs
from training_hub.models.probe import probing, sharing_limit

CHUNK_LOGITS = 2**24
MIN_CHUNK_TOKENS = 256


def _chunks(tokens: int, vocabulary: int) -> Iterator[slice]:
    size = max(CHUNK_LOGITS // vocabulary, MIN_CHUNK_TOKENS)
    return (slice(start, start + size) for start in range(0, tokens, size))


def float32_product(left: Tensor, right: Tensor) -> Tensor:
    """Of matrices or batches of them, not rounded back to 16 bits: in bfloat16, a logit of 20 has steps of 0.125."""
    if left.dtype == torch.float32 and not torch.is_autocast_enabled(left.device.type):
        return torch.bmm(left, right) if left.ndim == 3 else quick_linear(left, right.T)
    with torch.autocast(left.device.type, enabled=False):
        if left.is_cuda:
            multiply: Any = torch.bmm if left.ndim == 3 else torch.mm
            return multiply(left, right, out_dtype=torch.float32)
        return float32_product(left.float(), right.float())


def _logprobs_and_slope(hidden: Tensor, weight: Tensor, targets: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The targets' logprobs [n], and their derivative by the scaled logits [n, vocabulary], in one buffer."""
    logits = float32_product(hidden.to(weight.dtype), weight.T)
    logits.sub_(logits.amax(-1, keepdim=True)).mul_(scale)
    chosen = logits.gather(-1, targets[:, None])
    total = logits.exp_().sum(-1, keepdim=True)
    slope = logits.div_(-total).scatter_add_(-1, targets[:, None], torch.ones_like(total))
    return (chosen - total.log()).squeeze(-1), slope.to(weight.dtype)


class _ChunkedLogprobs(torch.autograd.Function):
    """hidden [tokens, width], weight [vocabulary, width], targets [tokens] -> logprobs [tokens]"""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, scale: float, tracked: bool) -> Tensor:
        # With a frozen head, each token's derivative by its hidden state is one vector: keeping that saves a recompute.
        keep_derivative = tracked and not weight.requires_grad
        chunks = list(_chunks(len(hidden), len(weight)))
        logprobs, derivatives, slope = [], [], None
        for chunk in chunks:
            values, slope = _logprobs_and_slope(hidden[chunk], weight, targets[chunk], scale)
            logprobs.append(values)
            if keep_derivative:
                derivatives.append(quick_linear(slope, weight.T))
        ctx.scale, ctx.frozen = scale, keep_derivative
        if keep_derivative:
            ctx.save_for_backward(torch.cat(derivatives).to(hidden.dtype))
        else:
            ctx.save_for_backward(hidden, weight, targets, slope)
        return torch.cat(logprobs)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None, None, None, None]:
        factor = (upstream * ctx.scale)[:, None]
        if ctx.frozen:
            (derivatives,) = ctx.saved_tensors
            return (factor * derivatives).to(derivatives.dtype), None, None, None, None
        hidden, weight, targets, slope = ctx.saved_tensors
        by_hidden, by_weight = torch.empty_like(hidden), torch.zeros_like(weight)
        for done, chunk in enumerate(reversed(list(_chunks(len(hidden), len(weight))))):
            if done:  # the last chunk's slope was kept
                _, slope = _logprobs_and_slope(hidden[chunk], weight, targets[chunk], ctx.scale)
            by_hidden[chunk] = factor[chunk] * quick_linear(slope, weight.T)
            by_weight.addmm_(slope.T, (factor[chunk] * hidden[chunk]).to(weight.dtype))
        return by_hidden, by_weight, None, None, None


def _with_entropies(logits: Tensor, targets: Tensor) -> Tensor:
    """[n, 2]: each target's logprob, and the entropy of its distribution."""
    logprobs = logits.float().log_softmax(-1)
    entropies = -(logprobs.exp() * logprobs.clamp(min=-1e4)).sum(-1, keepdim=True)
    return torch.cat([logprobs.gather(-1, targets[:, None]), entropies], dim=-1)


def _chunked_with_entropies(hidden: Tensor, weight: Tensor, targets: Tensor, scale: float, _: bool) -> Tensor:
    def of_chunk(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        hidden = hidden.to(weight.dtype)
        logits = hidden @ weight.T
        if logits.dtype != torch.float32:  # the gradient goes through the rounded product, since the other has none
            logits = float32_product(hidden.detach(), weight.detach().T) + (logits - logits.detach())
        return _with_entropies(logits * scale, targets)

    chunks = _chunks(len(hidden), len(weight))
    return torch.cat([checkpoint(of_chunk, hidden[at], weight, targets[at], use_reentrant=False) for at in chunks])


@contextmanager
def _replaced_forward(module: nn.Module, forward: Callable[[Tensor], Tensor]) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


def measure_logit_scale(model: Any) -> float | None:
    """The factor by which `model` multiplies its head's output, or None if it does anything else (caps it, say)."""
    head = head_of(model)
    layer = getattr(head, "original_module", head)  # PEFT's wrapper of a trained head has its current `weight`
    if type(layer).forward is not nn.Linear.forward or layer.bias is not None or "forward" in vars(head):
        return None
    device = next(model.parameters()).device
    probe = torch.tensor([[[1.0, -64.0, 4096.0]]], device=device)
    ones = torch.ones(1, 2, dtype=torch.long, device=device)
    with probing(model), _replaced_forward(head, lambda hidden: probe.clone()):
        try:
            logits = model(input_ids=ones, attention_mask=ones, use_cache=False).logits
        except (IndexError, RuntimeError):  # it treats some part of the vocabulary specially
            return None
    if logits.shape != probe.shape or not torch.allclose(logits, probe * logits[0, 0, 0]):
        return None
    return float(logits[0, 0, 0])


class Head:
    """Runs a model with its head only where there is loss. The call goes through the model's wrappers, such as DDP."""

    def __init__(self, model: Any, entropies: bool = False) -> None:
        """With `entropies`, logprobs come as [tokens, 2], each beside its distribution's entropy."""
        self._head, self._entropies = head_of(model), entropies
        self.scale = measure_logit_scale(model)
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._keeps_logits = "logits_to_keep" in inspect.signature(type(inner).forward).parameters

    def logprobs(
        self, model: Any, inputs: Mapping[str, Any], rows: Tensor, columns: Tensor, targets: Tensor, temperature: float
    ) -> tuple[Tensor, Any]:
        """The logprob of each target as the token after (row, column), and the model's whole output."""
        scale = self.scale
        if scale is None:
            extra = {}
            if self._keeps_logits:
                extra["logits_to_keep"], columns = columns.unique(return_inverse=True)
            output = model(**inputs, **extra, use_cache=False)
            logits = output.logits[rows, columns].float() / temperature
            if self._entropies:
                return _with_entropies(logits, targets), output
            return -nn.functional.cross_entropy(logits, targets, reduction="none"), output

        def chunked(hidden: Tensor) -> Tensor:
            weight, device = self._head.weight, hidden.device.type
            if torch.is_autocast_enabled(device):
                weight = weight.to(torch.get_autocast_dtype(device))
            with torch.autocast(device, enabled=False):
                logprobs = (_chunked_with_entropies if self._entropies else _ChunkedLogprobs.apply)(
                    hidden[rows, columns], weight, targets, scale / temperature, torch.is_grad_enabled()
                )
            # The model takes this for logits and scales it.
            return (logprobs / scale).view(1, len(targets), -1)

        with _replaced_forward(self._head, chunked):
            output = model(**inputs, use_cache=False)
        return output.logits[0].squeeze(-1), output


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
    def __init__(self, model: Any, temperature: float, entropies: bool = False) -> None:
        self._model, self._temperature = model, temperature
        self._head, self._sharing_limit = Head(model, entropies), sharing_limit(model)

    def plan(self, examples: Sequence[Example], budget: Budget) -> list[MicroBatch]:
        inputs = [example.inputs for example in examples]
        if max(map(len, inputs), default=0) < self._sharing_limit:
            trees = plan_trees(inputs, budget.within(self._sharing_limit))
            return [MicroBatch(members, shared=True) for members in trees]
        return [MicroBatch(members, shared=False) for members in plan_padded(list(map(len, inputs)), budget)]

    def logprobs(self, model: Any, examples: Sequence[Example], batch: MicroBatch) -> Tensor:
        """[tokens]: the trained tokens of the batch's members, one member after another."""
        members = [examples[index] for index in batch.members]
        device = self._model.device

        def tensor(values: Sequence[Any]) -> Tensor:
            return torch.tensor(values, device=device)

        if batch.shared:
            tree = build_tree([member.inputs for member in members])
            inputs = tree_inputs(tree, self._model)
            places = [
                (0, path[at - 1]) for member, path in zip(members, tree.paths, strict=True) for at in member.trained
            ]
        else:
            # Padding on the right is never seen by a causal model, so it needs no mask.
            inputs = {"input_ids": pad_sequence([tensor(member.inputs) for member in members], batch_first=True)}
            places = [(row, at - 1) for row, member in enumerate(members) for at in member.trained]
        rows, columns = tensor(places).T
        targets = tensor([member.ids[at] for member in members for at in member.trained])
        with recomputing_gates():
            return self._head.logprobs(model, inputs, rows, columns, targets, self._temperature)[0]
