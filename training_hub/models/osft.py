"""Orthogonal subspace fine-tuning: a matrix changes only outside its largest singular directions.

For a tall W (a wide one is transposed) the change is `D = P A V_low^T`, with `P = I - U_high U_high^T`. Whatever the
optimiser does to A, `U_high^T D = 0` and `D V_high = 0`, and every such D can be reached.

P is dear, so no pass applies it. A is stored as P A, and each update projects the summed gradient and then the new A.
That is the same maths: P is linear, and an optimiser reads A only to decay it.
"""

import math
from collections.abc import Callable, MutableMapping, Sequence

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from training_hub.errors import ArgumentError
from training_hub.models.architectures import head_of, text_modules

BASES = ("u_high", "v_low")


def frozen_count(shape: Sequence[int], unfreeze_rank_ratio: float) -> int:
    rank = min(shape)
    # Rounded first, since (1 - 0.9) * 10 is 0.9999999999999998.
    return min(math.floor(round((1 - unfreeze_rank_ratio) * rank, 9)), rank - 1)


def singular_bases(weight: Tensor, frozen: int) -> tuple[Tensor, Tensor]:
    """U_high [long, frozen] and V_low [short, short - frozen] of the tall form of `weight`."""
    tall = _tall(weight.cpu() if weight.is_mps else weight).double()  # MPS has no float64
    # In float64, the small Gram matrix is quicker than a float32 SVD and separates close singular values better.
    v_rising = torch.linalg.eigh(tall.T @ tall).eigenvectors
    free = tall.shape[1] - frozen
    u_high = torch.linalg.qr(tall @ v_rising[:, free:].flip(1)).Q
    return u_high.float().contiguous(), v_rising[:, :free].float().contiguous()


def _tall(weight: Tensor) -> Tensor:
    return weight if weight.shape[0] >= weight.shape[1] else weight.T


def _outside(u_high: Tensor, change: Tensor, *, sharded: bool = False) -> Tensor:
    """`sharded`: each rank has some rows of both, so only their small product need cross between ranks."""
    with torch.autocast(change.device.type, enabled=False):  # in bf16 the projection itself would leak
        inside = u_high.T @ change
        if sharded:
            torch.distributed.all_reduce(inside)
        return torch.addmm(change, u_high, inside, alpha=-1)


def _merged(base: Tensor, v_low: Tensor, change: Tensor) -> Tensor:
    delta = change @ v_low.T
    return base + (delta if base.shape[0] >= base.shape[1] else delta.T)


class OsftLinear(nn.Module):
    """For `nn.Linear` or GPT-2's transposed `Conv1D`. The bases are frozen parameters, so that FSDP shards them."""

    def __init__(self, layer: nn.Module, frozen: int) -> None:
        super().__init__()
        assert isinstance(layer.weight, nn.Parameter)
        self.stored_transposed = not isinstance(layer, nn.Linear)
        self.base = layer.weight.requires_grad_(False)
        self.bias = layer.bias
        long, short = _tall(self.base).shape
        self.u_high = nn.Parameter(self.base.new_zeros(long, frozen), requires_grad=False)
        self.v_low = nn.Parameter(self.base.new_zeros(short, short - frozen), requires_grad=False)
        self.change = nn.Parameter(self.base.new_zeros(long, short - frozen))

    @property
    def weight(self) -> Tensor:
        """For models that read a layer's weight instead of calling it."""
        return _merged(self.base, self.v_low, self.change)

    def forward(self, inputs: Tensor) -> Tensor:
        base = self.base.T if self.stored_transposed else self.base
        widens = (self.base.shape[0] >= self.base.shape[1]) != self.stored_transposed
        down, up = (self.v_low, self.change) if widens else (self.change, self.v_low)
        flat = inputs.reshape(-1, inputs.shape[-1])
        outputs = nn.functional.linear(flat, base, self.bias)  # type: ignore[arg-type]
        return torch.addmm(outputs, flat @ down, up.T).view(*inputs.shape[:-1], -1)


def is_linear(module: nn.Module) -> bool:
    # A subclass with a forward of its own, such as a router, may do more than multiply.
    return type(module).forward is nn.Linear.forward or type(module).__name__ in ("Conv1D", "FalconLinear")


def find_targets(model: nn.Module, patterns: Sequence[str] | None) -> list[str]:
    """The layers whose weight's name holds one of `patterns`; by default, all the text model's but the head."""
    head = head_of(model)
    text = text_modules(model)
    layers = [name for name, module in text.items() if is_linear(module) and module is not head]
    if not layers:
        raise ArgumentError(
            "This model has no plain linear layers to adapt or constrain. Train all its weights instead."
        )
    if patterns is None:
        return layers
    weights = model.named_parameters(remove_duplicate=False)
    matrices = [name for name, value in weights if value.ndim == 2 and name.rpartition(".")[0] in text]
    kinds = ", ".join(sorted({name.rsplit(".", 1)[-1] for name in layers}))
    for pattern in patterns:
        matched = [name for name in matrices if pattern in name]
        if not matched:
            raise ArgumentError(f"target_patterns: {pattern!r} matches no matrix. This model's layers are: {kinds}.")
        if other := [name for name in matched if name.removesuffix(".weight") not in layers]:
            raise ArgumentError(
                f"target_patterns: {pattern!r} matches {other[0]}, and OSFT constrains only linear layers other than "
                f"the head. Choose among: {kinds}."
            )
    return [name for name in layers if any(pattern in f"{name}.weight" for pattern in patterns)]


def constrain(model: nn.Module, targets: Sequence[str], unfreeze_rank_ratio: float) -> None:
    """Swap the layers in. Their bases are zero until `find_bases`, or a checkpoint, fills them."""
    for name in targets:
        layer = model.get_submodule(name)
        frozen = frozen_count(layer.weight.shape, unfreeze_rank_ratio)  # type: ignore[arg-type]
        if frozen:
            model.set_submodule(name, OsftLinear(layer, frozen))


@torch.no_grad()
def find_bases(model: nn.Module, on_progress: Callable[[], None] = lambda: None) -> None:
    for layer in model.modules():
        if isinstance(layer, OsftLinear):
            u_high, v_low = singular_bases(layer.base, layer.u_high.shape[1])
            layer.u_high.copy_(u_high)
            layer.v_low.copy_(v_low)
            on_progress()


@torch.no_grad()
def project(model: nn.Module, *, gradients: bool = False) -> None:
    """Apply P to each layer's A, or to its gradient. Every rank of a sharded model must call this."""
    for layer in model.modules():
        if isinstance(layer, OsftLinear) and (values := layer.change.grad if gradients else layer.change) is not None:
            u_high, rows = (part.to_local() if isinstance(part, DTensor) else part for part in (layer.u_high, values))
            rows.copy_(_outside(u_high, rows, sharded=isinstance(values, DTensor)))


def merge_state(state: MutableMapping[str, Tensor]) -> None:
    """Turn a constrained model's state into the plain model's, in place."""
    for prefix in [name.removesuffix("u_high") for name in state if name.endswith(".u_high")]:
        base, u_high, v_low, change = (state.pop(prefix + part) for part in ("base", *BASES, "change"))
        state[prefix + "weight"] = _merged(base, v_low, _outside(u_high, change))
