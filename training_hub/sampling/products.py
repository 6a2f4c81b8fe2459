"""Ways to multiply a few rows by a weight on a CPU, and measuring which is quickest. That differs by processor."""

import hashlib
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from training_hub.errors import TrainingError
from training_hub.models.probe import holds
from training_hub.runs import files

Product = Callable[[Tensor], Tensor]
PLAIN, SLABS, PACKED = "plain", "slabs", "packed"
SLAB = 32
FEW_ROWS, VERY_FEW_ROWS = 64, 4
MEASURED_ROWS = (2, 8, 16, 32)
# More than a processor's cache holds. A model that is smaller gains too little to be measured.
MEASURED_BYTES = 2**26
WORTHWHILE = 0.9


def _plain(weight: Tensor, bias: Tensor | None) -> Product:
    return partial(nn.functional.linear, weight=weight, bias=bias)


def _in_slabs(weight: Tensor, bias: Tensor | None) -> Product:
    """With few rows, a product is bound by reading the weights. As a batch of slabs, each stays in a core's cache."""
    if len(weight) % SLAB:
        return _plain(weight, bias)
    slabs = weight.unflatten(0, (-1, SLAB))

    def product(inputs: Tensor) -> Tensor:
        rows = inputs.numel() // inputs.shape[-1]
        if not 0 < rows <= FEW_ROWS:
            return nn.functional.linear(inputs, weight, bias)
        repeated = inputs.reshape(rows, -1).expand(slabs.shape[0], -1, -1)
        if rows > VERY_FEW_ROWS:
            outputs = torch.bmm(repeated, slabs.mT).transpose(0, 1)
        else:
            outputs = torch.bmm(slabs, repeated.mT).permute(2, 0, 1)
        outputs = outputs.contiguous().view(*inputs.shape[:-1], -1)
        return outputs if bias is None else outputs.add_(bias)

    return product


def _packed(weight: Tensor, bias: Tensor | None) -> Product:
    """A copy in oneDNN's own layout, through the operators that torch's compiler uses for frozen weights."""
    packed, width = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 16), len(weight)
    linear = torch.ops.mkldnn._linear_pointwise.default

    def product(inputs: Tensor) -> Tensor:
        if not inputs.numel():
            return inputs.new_empty(*inputs.shape[:-1], width)
        return linear(inputs, packed, bias, "none", [], "")

    return product


PRODUCTS = {PLAIN: _plain, SLABS: _in_slabs, PACKED: _packed}


def works(name: object) -> bool:
    def is_right() -> bool:
        weight, inputs = torch.arange(8.0 * SLAB).view(SLAB, 8), torch.ones(2, 8)
        return PRODUCTS[str(name)](weight, None)(inputs).equal(inputs @ weight.T)

    return holds(is_right)


def choose_product(model: Any, of_run: Path, cache: Path) -> str:
    """For a float32 model. Products round differently, so a run keeps its choice, and so does a machine."""
    weights, size = [], 0
    for layer in model.modules():
        if type(layer) is nn.Linear and min(layer.weight.shape) > 128 and size < MEASURED_BYTES:
            weights.append(layer.weight.detach())
            size += layer.weight.nbytes
    if size < MEASURED_BYTES or not weights[0].is_cpu:
        return PLAIN
    machine = (platform.node(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads(), torch.__version__)
    key = hashlib.sha256(repr((machine, [weight.shape for weight in weights])).encode()).hexdigest()[:32]
    places = [of_run, cache / f"{key}.json"]
    stored = [(files.read_json(path) or {}).get("product") for path in places]
    choice = next(filter(works, stored), None) or _quickest(weights)
    for path, name in zip(places, stored, strict=True):
        if name is None:
            with suppress(OSError, TrainingError):  # a cache may be read-only
                path.parent.mkdir(parents=True, exist_ok=True)
                files.write_json(path, {"product": choice})
    return choice


@torch.no_grad()
def _quickest(weights: list[Tensor]) -> str:
    products = {name: [PRODUCTS[name](weight, None) for weight in weights] for name in filter(works, PRODUCTS)}
    seconds = dict.fromkeys(products, 0.0)
    for rows in MEASURED_ROWS:
        inputs = [weight.new_ones(rows, weight.shape[1]) for weight in weights]
        # In turns, so that a busy moment doesn't count against one alone.
        rounds = [{name: _seconds(each, inputs) for name, each in products.items()} for _ in range(3)]
        for name in seconds:
            seconds[name] += min(each[name] for each in rounds) / min(each[PLAIN] for each in rounds)
    seconds[PLAIN] *= WORTHWHILE
    return min(seconds, key=seconds.__getitem__)


def _seconds(products: list[Product], inputs: list[Tensor]) -> float:
    began = time.perf_counter()
    for product, rows in zip(products, inputs, strict=True):
        product(rows)
    return time.perf_counter() - began
