"""Stand-ins for what only a GPU has: its description, and an end to its memory."""

from contextlib import contextmanager
from types import SimpleNamespace

import torch

from training_hub.trainer import capacity, device


def pretend_gpus(monkeypatch, count=1, *, name="NVIDIA H100", gib=80, bf16=True):
    """Enough to plan a run, not to load it."""
    answers = {
        "is_available": True,
        "device_count": count,
        "set_device": None,
        "is_bf16_supported": bf16,
        "get_device_properties": SimpleNamespace(name=name, total_memory=gib * 2**30),
    }
    cuda = SimpleNamespace(**{name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()})
    for module in (capacity, device):  # other libraries would load their GPU kernels, and remember it
        monkeypatch.setattr(module, "torch", SimpleNamespace(**vars(torch) | {"cuda": cuda}))


@contextmanager
def scarce_memory(tokens, *, in_backward=False):
    """A training pass over more tokens fails in an MLP. Going backwards, it leaves gradients behind."""

    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    def check(module, _inputs, output):
        if type(module).__name__.endswith("MLP") and output.requires_grad and output.shape[:2].numel() > tokens:
            output.register_hook(fail) if in_backward else fail()

    with torch.nn.modules.module.register_module_forward_hook(check):
        yield
