"""Linear layers made for sampling: LoRA merged in, in the type that they compute in, and with the quickest product."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn

from training_hub.models.architectures import head_of
from training_hub.models.logprobs import float32_product
from training_hub.sampling.products import PACKED, PLAIN, PRODUCTS, Product


class _DecodeLinear(nn.Module):
    def __init__(self, product: Product, usual: nn.Module) -> None:
        super().__init__()
        self.forward = product
        self.weight, self.bias = usual.weight, usual.bias  # models ask these for their type and shape


def _under_autocast(product: Product, usual: nn.Module, inputs: Tensor) -> Tensor:
    """A model may turn autocast off for a layer, such as its router."""
    return product(inputs) if torch.is_autocast_enabled(inputs.device.type) else usual(inputs)


def _logits_in_float32(weight: Tensor, bias: Tensor | None) -> Product:
    """As the loss takes them."""
    dtype, columns = weight.dtype, weight.T if weight.is_cuda else weight.T.float()

    def product(inputs: Tensor) -> Tensor:
        logits = float32_product(inputs.flatten(0, -2).to(dtype), columns).unflatten(0, inputs.shape[:-1])
        return logits if bias is None else logits + bias

    return product


def compute_dtype(model: Any) -> torch.dtype:
    device = model.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else model.dtype


def _can_merge(layer: Any) -> bool:
    # A variant such as DoRA is not a plain sum, and a quantised layer has a class of its own.
    return type(layer) is LoraLinear and not layer.lora_variant and not any(layer.lora_bias.values())


def _layers(module: nn.Module) -> Iterator[tuple[nn.Module, str, Any]]:
    for name, child in module.named_children():
        if _can_merge(child) or type(child) is nn.Linear:
            yield module, name, child
        elif not hasattr(child, "base_layer"):
            yield from _layers(child)


def round_without_bias(values: Tensor, dtype: torch.dtype, uniforms: Tensor) -> Tensor:
    """To either neighbour, by chance. Rounding to the nearer would undo every change of under half a step."""
    exponent_only = (values.view(torch.int32) & 0x7F800000).view(torch.float32)
    return values.addcmul_(exponent_only, uniforms.view_as(values) - 0.5, value=torch.finfo(dtype).eps).to(dtype)


def _merged(layer: Any) -> Tensor:
    (adapter,) = layer.active_adapters
    base = layer.weight.T if layer.fan_in_fan_out else layer.weight
    up, down = layer.lora_B[adapter].weight, layer.lora_A[adapter].weight
    with torch.autocast(base.device.type, enabled=False):
        return torch.addmm(base.float(), up.float(), down.float(), alpha=layer.scaling[adapter])


@contextmanager
def decode_weights(model: Any, room: int, product: str = PLAIN) -> Iterator[int]:
    """Swaps in copies, of as many layers as fit in `room` bytes, and yields what they take.

    Merging in place and undoing it would round the base weights a little more each step.
    """
    dtype, taken, usual = compute_dtype(model), 0, list(_layers(model))
    head = set()
    if dtype != torch.float32:
        head = set(head_of(model).modules())
        largest = max((layer.weight.numel() for _, _, layer in usual if _can_merge(layer)), default=0)
        uniforms = torch.rand(largest, device=model.device, generator=torch.Generator(model.device).manual_seed(0))
    try:
        for parent, name, layer in usual:
            merges = _can_merge(layer)
            casts = layer.weight.dtype != dtype
            make = _logits_in_float32 if layer in head else PRODUCTS[product]
            size = layer.weight.numel() * dtype.itemsize if merges or casts or product == PACKED else 0
            if layer in head and not layer.weight.is_cuda:
                size = layer.weight.numel() * torch.float32.itemsize
            if (make is PRODUCTS[PLAIN] and not size) or taken + size > room:
                continue
            weight = _merged(layer) if merges else layer.weight.detach()
            if merges and dtype != torch.float32:
                weight = round_without_bias(weight.contiguous(), dtype, uniforms[: weight.numel()])
            bias = None if layer.bias is None else layer.bias.detach().to(dtype)
            quick = make(weight.to(dtype), bias)
            setattr(parent, name, _DecodeLinear(partial(_under_autocast, quick, layer) if casts else quick, layer))
            taken += size
        yield taken
    finally:
        for parent, name, layer in usual:
            setattr(parent, name, layer)
