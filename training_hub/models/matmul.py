"""The update's large matrix products, outside autograd."""

import torch
from torch import Tensor, nn

# Below this many multiplications, making oneDNN's kernel for a new shape takes longer than the product.
LARGE = 2**24
# torch multiplies float32 with MKL, which on AMD's processors with AVX-512 reaches half of oneDNN's rate.
ONEDNN_IS_QUICKER = (
    hasattr(torch.cpu, "get_capabilities")
    and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def quick_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `nn.functional.linear`. The choice follows from the machine and the shapes, so a resumed run rounds alike."""
    if (
        ONEDNN_IS_QUICKER
        and inputs.is_cpu
        and inputs.dtype == weight.dtype == torch.float32
        and len(inputs) * weight.numel() >= LARGE
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    ):
        return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")
    return nn.functional.linear(inputs, weight, bias)
