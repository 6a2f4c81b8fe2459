"""A LoRA layer whose small products add into the large one's result, instead of making three more of its size."""

from types import MethodType
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn


class _FusedLora(torch.autograd.Function):
    """inputs [tokens, in], frozen weight [out, in] and bias, down [rank, in], up [out, rank] -> [tokens, out]"""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: float
    ) -> Tensor:
        narrow = (inputs @ down.T).mul_(scale)
        ctx.save_for_backward(inputs, weight, down, up, narrow)
        ctx.scale = scale
        return nn.functional.linear(inputs, weight, bias).addmm_(narrow, up.T)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, None, None, Tensor, Tensor, None]:
        inputs, weight, down, up, narrow = ctx.saved_tensors
        by_narrow = (upstream @ up).mul_(ctx.scale)
        by_inputs = (upstream @ weight).addmm_(by_narrow, down) if ctx.needs_input_grad[0] else None
        return by_inputs, None, None, by_narrow.T @ inputs, upstream.T @ narrow, None


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    if layer.disable_adapters or layer.merged or torch.is_autocast_enabled(inputs.device.type):
        return LoraLinear.forward(layer, inputs)
    (adapter,) = layer.active_adapters
    down, up = layer.lora_A[adapter].weight, layer.lora_B[adapter].weight
    flat = inputs.reshape(-1, inputs.shape[-1])
    outputs = _FusedLora.apply(flat, layer.weight, layer.bias, down, up, layer.scaling[adapter])
    return outputs.view(*inputs.shape[:-1], len(up))


def _is_plain(layer: Any) -> bool:
    return (
        type(layer) is LoraLinear
        and type(layer.base_layer) is nn.Linear
        and not layer.lora_variant
        and all(p.dtype == torch.float32 and not p.requires_grad for p in layer.base_layer.parameters())
        and all(isinstance(dropout, nn.Identity) for dropout in layer.lora_dropout.values())
        and all(up.bias is None for up in layer.lora_B.values())
    )


def fuse_lora(model: nn.Module) -> None:
    """Only float32 layers with no dropout and no variant. The others keep PEFT's forward pass."""
    for layer in filter(_is_plain, model.modules()):
        layer.forward = MethodType(_forward, layer)
