"""A gated MLP keeps four wide tensors for the backward pass. Two of them cost almost nothing to compute again."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, silu

Recipe = Callable[[], Tensor]
# A node's backward pass runs after those of all that used its result, so what it saved is still there for them.
ACTIVATIONS: dict[str, Callable[[Any], Tensor]] = {
    "SiluBackward0": lambda node: silu(node._saved_self),
    "GeluBackward0": lambda node: gelu(node._saved_self, approximate=node._saved_approximate),
}


def recomputing_gates() -> AbstractContextManager[None]:
    """Keeps neither an activation's result nor its product with another tensor."""
    return torch.autograd.graph.saved_tensors_hooks(_pack, lambda recipe: recipe())


def _recipe(node: Any) -> Recipe | None:
    kind = type(node).__name__
    if kind in ACTIVATIONS:
        return lambda: ACTIVATIONS[kind](node)
    if kind == "MulBackward0":
        factors = [type(factor).__name__ if factor else None for factor, _ in node.next_functions]
        if all(factors) and any(factor in ACTIVATIONS for factor in factors):
            return lambda: node._saved_self * node._saved_other
    return None


def _pack(tensor: Tensor) -> Recipe:
    node: Any = tensor.grad_fn
    if type(node).__name__ == "ViewBackward0":  # a linear layer flattens its input
        node = node.next_functions[0][0]
    if recipe := _recipe(node):
        shape = tensor.shape
        return lambda: recipe().reshape(shape)
    return partial(_unchanged, tensor.detach(), tensor._version)


def _unchanged(tensor: Tensor, version: int) -> Tensor:
    """Under hooks, autograd leaves out this check of its own."""
    if tensor._version != version:
        raise RuntimeError("A tensor that the backward pass needs has been modified by an inplace operation")
    return tensor
