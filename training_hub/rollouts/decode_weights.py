"""Linear layers made for sampling: LoRA merged in, and on a CPU a product that suits a few rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn

FEW_ROWS = range(5, 65)


class _DecodeLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight.detach(), bias
        self._streams = _can_stream(weight)

    def forward(self, inputs: Tensor) -> Tensor:
        flat = inputs.reshape(-1, inputs.shape[-1])
        if not self._streams or len(flat) not in FEW_ROWS:
            return nn.functional.linear(inputs, self.weight, self.bias)
        # A product repacks its second operand. With the two swapped that is the rows, and the weights are read once.
        outputs = torch.ops.mkldnn._linear_pointwise(self.weight, flat, None, "none", [], "").T.contiguous()
        return (outputs if self.bias is None else outputs.add_(self.bias)).view(*inputs.shape[:-1], -1)


def _can_stream(weight: Tensor) -> bool:
    return (
        weight.is_cpu
        and weight.dtype == torch.float32
        and weight.is_contiguous()
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def _can_merge(layer: Any) -> bool:
    # In 16 bits most of a small change would be rounded away. A variant such as DoRA is not a plain sum.
    return type(layer) is LoraLinear and layer.weight.dtype == torch.float32 and not layer.lora_variant


def _for_decoding(layer: Any) -> _DecodeLinear:
    if type(layer) is nn.Linear:
        return _DecodeLinear(layer.weight, layer.bias)
    (adapter,) = layer.active_adapters
    base = layer.weight.T if layer.fan_in_fan_out else layer.weight
    up, down = layer.lora_B[adapter].weight, layer.lora_A[adapter].weight
    with torch.autocast(base.device.type, enabled=False):
        return _DecodeLinear(torch.addmm(base, up, down, alpha=layer.scaling[adapter]), layer.bias)


def _replaceable(module: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Module]]:
    for name, child in module.named_children():
        if _can_merge(child) or (type(child) is nn.Linear and _can_stream(child.weight)):
            yield module, name, child
        elif not hasattr(child, "base_layer"):
            yield from _replaceable(child)


@contextmanager
def decode_weights(model: nn.Module) -> Iterator[None]:
    """Swaps in copies. Merging in place and undoing it would round the base weights a little more each step."""
    usual = list(_replaceable(model))
    try:
        for parent, name, layer in usual:
            setattr(parent, name, _for_decoding(layer))
        yield
    finally:
        for parent, name, layer in usual:
            setattr(parent, name, layer)
