"""FSDP2. Ranks start from the meta device, and rank 0 hands out the weights a tensor at a time."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from training_hub.errors import ArgumentError
from training_hub.models.architectures import head_of
from training_hub.models.osft import OsftLinear, singular_bases
from training_hub.trainer.ranks import Ranks


def is_sharded(model: Any) -> bool:
    return any(isinstance(parameter, DTensor) for parameter in model.parameters())


def local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """For a sharded tensor, every rank must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def whole_state(model: Any, keep: bool) -> dict[str, Tensor]:
    """The weights on the CPU, in float32. All ranks call this, and those that `keep` get the values."""
    state: dict[str, Tensor] = {}
    gathered: dict[int, Tensor] = {}  # tied weights are gathered once, and stay one tensor
    for name, tensor in model.state_dict(keep_vars=True).items():
        if id(tensor) not in gathered:
            full = whole(tensor.detach())
            kept = full.cpu() if keep else torch.empty(0)
            gathered[id(tensor)] = kept.float() if kept.is_floating_point() else kept
        state[name] = gathered[id(tensor)]
    return state


def shard(skeleton: Any, ranks: Ranks, precision: torch.dtype) -> None:
    """Shard a meta model block by block, and give it (empty) memory. The embeddings and head stay in one group."""
    mesh = init_device_mesh(ranks.device.type, (ranks.size,))
    policy = MixedPrecisionPolicy()
    if precision != torch.float32:
        # FSDP frees what it has gathered, but not a copy that autocast makes of it: so gather in 16 bits.
        policy = MixedPrecisionPolicy(precision, reduce_dtype=torch.float32, cast_forward_inputs=False)
        skeleton.gathered_dtype = precision  # for the probes
    for module in reversed(list(skeleton.modules())):
        if type(module).__name__ in (skeleton._no_split_modules or ()):
            fully_shard(module, mesh=mesh, mp_policy=policy)
    fully_shard(skeleton, mesh=mesh, mp_policy=policy)
    skeleton.to_empty(device=ranks.device)


@torch.no_grad()
def fill(model: Any, load: Callable[[], Any], ranks: Ranks, on_progress: Callable[[], None]) -> None:
    """Copy in the weights of `load()`, which only rank 0 calls."""
    plain = dict(_tensors(load())) if ranks.leads else {}
    head, embeddings = head_of(model).weight, model.get_input_embeddings().weight
    if head is embeddings and len({id(plain.get(name)) for name, tensor in _tensors(model) if tensor is head}) > 1:
        raise ArgumentError("The model's head and embeddings differ. Set tie_word_embeddings to false in its config.")
    constrained = {name for name, module in model.named_modules() if isinstance(module, OsftLinear)}
    for name, target in _tensors(model):
        layer, _, part = name.rpartition(".")
        if layer in constrained and part not in ("base", "bias"):
            target.zero_()
            continue
        stored = plain.get(f"{layer}.weight" if layer in constrained and part == "base" else name)
        _copy_from(0, stored, target, ranks)
        on_progress()


@torch.no_grad()
def find_sharded_bases(model: Any, ranks: Ranks, on_progress: Callable[[], None]) -> None:
    """OSFT's bases. The ranks take one matrix each at a time."""
    layers = [module for module in model.modules() if isinstance(module, OsftLinear)]
    for start in range(0, len(layers), ranks.size):
        turn = layers[start : start + ranks.size]
        weights = [whole(layer.base) for layer in turn]
        mine = ranks.rank < len(turn)
        bases = singular_bases(weights[ranks.rank], turn[ranks.rank].u_high.shape[1]) if mine else (None, None)
        for owner, layer in enumerate(turn):
            for basis, target in zip(bases, (layer.u_high, layer.v_low), strict=True):
                _copy_from(owner, basis, target, ranks)
        on_progress()


def _tensors(model: Any) -> Iterable[tuple[str, Tensor]]:
    return chain(model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False))


def _copy_from(owner: int, value: Tensor | None, target: Tensor, ranks: Ranks) -> None:
    full = torch.empty(target.shape, dtype=target.dtype, device=ranks.device)
    if ranks.rank == owner:
        assert value is not None
        full.copy_(value)
    if isinstance(target, DTensor):
        target.copy_(distribute_tensor(full, target.device_mesh, target.placements, src_data_rank=owner))
    else:
        dist.broadcast(full, src=owner)
        target.copy_(full)
