"""A float32 model of which one block is in memory at a time, so that a large one can be merged, run and saved."""

import ctypes
import json
import logging
import platform
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.hooks import remove_hook_from_module
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn

from training_hub.models.source import SourceModel
from training_hub.runs.files import PARTIAL

WHOLE_BYTES = 2**28
"""A model up to this size is loaded whole."""
FILE_BYTES = 5 * 10**9
COPIED_AT_ONCE = 2**24


class Blockwise:
    """While this lives, `model` runs as any other: a block reads its weights when it is called, and then drops them.

    The embeddings and the head stay in memory. So does all of a model that is stored quantised.
    """

    def __init__(self, source: SourceModel, scratch: Path) -> None:
        """Weights that transformers rearranges as they load, such as fused experts, wait in a folder in `scratch`."""
        names = _block_names(source)
        options: dict[str, Any] = {}
        if names:
            folder = tempfile.mkdtemp(prefix=f"{PARTIAL}blocks_0", dir=scratch)
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            options = {"device_map": dict(_device_map(source.outline, names)), "offload_folder": folder}
        with _quietly():
            self.model = source.load(torch.float32, kept=False, **options)
        self.blocks: dict[str, nn.Module] = {name: self.model.get_submodule(name) for name in names}
        self._readers: dict[Tensor, Callable[[], Tensor]] = {}
        self._unmerged: dict[nn.Module, list[Any]] = {block: [] for block in self.blocks.values()}
        if names:
            self._take_over()

    def _take_over(self) -> None:
        """From accelerate, whose hooks PEFT can't work with. An absent weight has its shape, and one shared value."""
        stored: list[tuple[nn.Module, str, Any]] = [
            (layer, name, layer._hf_hook.weights_map)  # type: ignore[union-attr]
            for block in self.blocks.values()
            for layer in block.modules()
            for name, _ in layer.named_parameters(recurse=False)
        ]
        remove_hook_from_module(self.model, recurse=True)
        del self.model.hf_device_map
        for layer, name, weights in stored:
            absent = getattr(layer, name)
            stand_in = nn.Parameter(torch.zeros((), dtype=absent.dtype).expand(absent.shape), requires_grad=False)
            setattr(layer, name, stand_in)
            self._readers[stand_in] = partial(weights.__getitem__, name)
        owner = weakref.proxy(self)  # a cycle would keep the memory and the folder until it is collected
        for block in self.blocks.values():
            block.register_forward_pre_hook(lambda block, _: owner._fill(block))
            block.register_forward_hook(lambda block, *_: owner._empty(block), always_call=True)

    def merge(self, adapted: Any) -> None:
        """Make `model` the plain form of `adapted`, which is PEFT's wrapper around it."""

        def tuned(module: nn.Module) -> list[Any]:
            return [layer for layer in module.modules() if isinstance(layer, BaseTunerLayer)]

        self._unmerged = {block: tuned(block) for block in self._unmerged}
        later = [layer for layers in self._unmerged.values() for layer in layers]
        for layer in later:  # each is merged whenever its block is filled
            layer.merge = lambda *_, **__: None
        self.model = adapted.merge_and_unload()
        for layer in later:
            del layer.merge

    def states(self) -> Iterator[dict[str, Tensor]]:
        """The state in parts. Each is there until the next is asked for."""
        inside = tuple(f"{name}." for name in self.blocks)
        yield {name: tensor for name, tensor in self.model.state_dict().items() if not name.startswith(inside)}
        for name, block in self.blocks.items():
            self._fill(block)
            yield block.state_dict(prefix=f"{name}.")
            self._empty(block)

    @torch.no_grad()
    def _fill(self, block: nn.Module) -> None:
        for weight in filter(self._readers.__contains__, block.parameters()):
            weight.data = self._readers[weight]().to(weight.dtype, copy=True)
        for layer in self._unmerged[block]:
            layer.merge()
            layer.merged_adapters.clear()

    def _empty(self, block: nn.Module) -> None:
        for weight in filter(self._readers.__contains__, block.parameters()):
            weight.data = weight.new_zeros(()).expand(weight.shape)
        # glibc seldom reuses the room of a freed tensor under 32 MB, and keeps it, so all the blocks would add up.
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def _quietly() -> Iterator[None]:
    """accelerate warns that weights were offloaded, and of each entry in a device map that is a lone weight."""
    logger = logging.getLogger("accelerate.big_modeling")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The following device_map keys")
            yield
    finally:
        logger.disabled = was_disabled


def _block_names(source: SourceModel) -> list[str]:
    """The layers of the model's stacks that share no weight with another part."""
    outline = source.outline
    rewrites_itself = getattr(source.config, "rescale_every", 0)  # RWKV divides all its weights before it runs
    if source.stored or rewrites_itself or outline.num_parameters() * torch.float32.itemsize <= WHOLE_BYTES:
        return []
    homes: dict[Tensor, list[str]] = {}
    for name, weight in outline.named_parameters(remove_duplicate=False):
        homes.setdefault(weight, []).append(name)
    names: list[str] = []
    for name, module in outline.named_modules():
        is_block = type(module).__name__ in (outline._no_split_modules or ()) and name.rpartition(".")[2].isdecimal()
        is_outermost = not (names and name.startswith(f"{names[-1]}."))
        if is_block and is_outermost and all(len(homes[weight]) == 1 for weight in module.parameters()):
            names.append(name)
    return names


def _device_map(module: nn.Module, blocks: Sequence[str], prefix: str = "") -> Iterator[tuple[str, str]]:
    """No entry may lie inside another."""
    for name, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
        yield prefix + name, "cpu"
    for name, child in module._modules.items():
        if child is not None and any(block.startswith(f"{prefix}{name}.") for block in blocks):
            yield from _device_map(child, blocks, f"{prefix}{name}.")
        elif child is not None:
            yield prefix + name, "disk" if prefix + name in blocks else "cpu"


def join_files(parts: Sequence[Path], folder: Path) -> None:
    """Turn many small safetensors files into the few that a model is published in, without loading them."""
    groups: list[list[Path]] = [[]]
    for part in parts:
        if groups[-1] and sum(path.stat().st_size for path in (*groups[-1], part)) > FILE_BYTES:
            groups.append([])
        groups[-1].append(part)
    if len(groups) == 1:
        _join(groups[0], folder / "model.safetensors")
        return
    homes, size = dict[str, str](), 0
    for number, group in enumerate(groups, 1):
        file = f"model-{number:05d}-of-{len(groups):05d}.safetensors"
        sizes = _join(group, folder / file)
        homes, size = homes | dict.fromkeys(sizes, file), size + sum(sizes.values())
    index = {"metadata": {"total_size": size}, "weight_map": homes}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2, sort_keys=True) + "\n")


def _join(parts: Sequence[Path], target: Path) -> dict[str, int]:
    """Returns each tensor's bytes. A file is the length of its JSON header, that header, and then the values."""
    tensors = []
    for part in parts:
        with part.open("rb") as file:
            entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            entries.pop("__metadata__", None)
            for name, entry in entries.items():
                start, end = entry["data_offsets"]
                tensors.append((name, entry, part, file.tell() + start, end - start))
    tensors.sort(key=lambda tensor: -min(tensor[-1] & -tensor[-1], 8))  # so that each starts where its type may
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, entry, _, _, size in tensors:
        header[name], offset = entry | {"data_offsets": [offset, offset + size]}, offset + size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with target.open("wb") as joined:
        joined.write(len(text).to_bytes(8, "little") + text)
        for _, _, part, start, size in tensors:
            with part.open("rb") as file:
                file.seek(start)
                for done in range(0, size, COPIED_AT_ONCE):
                    joined.write(file.read(min(COPIED_AT_ONCE, size - done)))
    for part in parts:
        part.unlink()
    return {name: size for name, *_, size in tensors}
