"""The optimiser, its schedule, and a checkpoint's tensors: what training changes, OSFT's bases and its state."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers import get_scheduler

from training_hub.errors import ArgumentError, ResumeError
from training_hub.models.architectures import text_modules
from training_hub.models.osft import BASES, project
from training_hub.settings.run import OptimiserSettings
from training_hub.trainer.loss_scale import LossScale
from training_hub.trainer.ranks import Ranks
from training_hub.trainer.sharding import is_sharded, local

OPTIMISER_PREFIX = "optimiser/"
# In the file's metadata. From 2, OSFT's changes are stored projected, and a float16 run keeps its loss scale there.
STATE_VERSION = 2
# Biases and norms, as transformers' Trainer tells them.
UNDECAYED = re.compile(r"bias|layernorm|rmsnorm|(^|[._])norm($|\.)", re.IGNORECASE)
ADAPTED_SINCE = re.compile(r"(experts|put_linear)(\.base_layer)*\.lora_|trainable_tokens_delta")


def build_optimizer(model: Any, settings: OptimiserSettings) -> torch.optim.Optimizer:
    decayed: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in model.named_parameters():
        is_norm = isinstance(model.get_submodule(name.rpartition(".")[0]), torch.nn.LayerNorm)
        if parameter.requires_grad:
            (others if is_norm or UNDECAYED.search(name) else decayed).append(parameter)
    groups = [{"params": decayed, "weight_decay": settings.weight_decay}, {"params": others, "weight_decay": 0.0}]
    adam = (settings.learning_rate, (settings.beta1, settings.beta2), settings.eps)
    if settings.optim == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, momentum=settings.beta1)
    if settings.optim == "adamw_8bit":
        from bitsandbytes.optim import AdamW8bit

        return AdamW8bit(groups, *adam)
    return torch.optim.AdamW(groups, *adam, fused=True)


def build_schedule(settings: OptimiserSettings, steps: int, passes: int = 1) -> Callable[[int], float]:
    """The learning rate of each update, from 0. It has no state, so a resumed run has none to restore."""
    warmup, options = settings.warmup_for(steps) * passes, settings.lr_scheduler_kwargs
    # transformers' "constant" passes over a warm-up without a word.
    name = "constant_with_warmup" if settings.lr_scheduler == "constant" and warmup else settings.lr_scheduler
    if options and name in ("constant", "constant_with_warmup", "linear"):
        raise ArgumentError(f"lr_scheduler={settings.lr_scheduler!r} takes no lr_scheduler_kwargs. Remove them.")
    if warmup and steps * passes == 1:
        raise ArgumentError("A warm-up starts at rate 0, so a run of one step would learn nothing. Use warmup_steps=0.")
    try:
        idle = torch.optim.SGD([torch.zeros(1)], lr=settings.learning_rate)
        (factor,) = get_scheduler(name, idle, warmup, steps * passes, dict(options)).lr_lambdas
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"lr_scheduler={name!r} can't use lr_scheduler_kwargs={options}: {error}") from None
    return lambda update: settings.learning_rate * factor(update)


def _file_name(model: Any, ranks: Ranks) -> str:
    return f"state-{ranks.rank}-of-{ranks.size}.safetensors" if is_sharded(model) else "state.safetensors"


def _kept(model: Any) -> dict[str, Tensor]:
    return {name: p for name, p in model.named_parameters() if p.requires_grad or name.endswith(BASES)}


def save_state(folder: Path, model: Any, optimizer: Any, ranks: Ranks, scale: LossScale | None = None) -> None:
    """Rank 0 writes a whole model; of a sharded one, each rank writes its part."""
    if not ranks.leads and not is_sharded(model):
        return
    tensors = _kept(model)
    for name, parameter in list(tensors.items()):
        for key, value in optimizer.state.get(parameter, {}).items():
            # bitsandbytes counts steps in an int, and shares its tables between weights, which safetensors refuses.
            own = value.clone() if key.startswith("qmap") else torch.tensor(value) if isinstance(value, int) else value
            tensors[f"{OPTIMISER_PREFIX}{name}/{key}"] = own
    # Under one key, since safetensors writes several in a random order.
    facts = {"training_hub": json.dumps({"version": STATE_VERSION, "loss_scale": scale and asdict(scale)})}
    tensors = {name: local(tensor.detach()).contiguous() for name, tensor in tensors.items()}
    save_file(tensors, folder / _file_name(model, ranks), facts)


@torch.no_grad()
def load_state(folder: Path, model: Any, optimizer: Any, ranks: Ranks) -> LossScale | None:
    """Returns the loss scale, if the run had one."""
    path = folder / _file_name(model, ranks)
    if not path.exists():
        stored = sorted(file.name for file in folder.glob("state*"))
        raise ResumeError(
            f"{path} is missing; the checkpoint has {stored}. A sharded run resumes with the number of processes that "
            "saved it, and every machine must see the same output folder."
        )
    with safe_open(path, framework="pt") as file:
        names = list(file.keys())
        found = match_weights([name for name in names if not name.startswith(OPTIMISER_PREFIX)], model)
        if not found or any(file.get_slice(name).get_shape() != list(local(p).shape) for name, p in found.items()):
            raise ResumeError(f"{folder} trained other weights than this call would. Choose another ckpt_output_dir.")
        for name in names:
            owner, _, key = name.removeprefix(OPTIMISER_PREFIX).partition("/")
            if owner in found and key:
                optimizer.state[found[owner]][key] = _placed_like(found[owner], file.get_tensor(name))
            elif owner in found:
                local(found[owner]).copy_(file.get_tensor(name))
        facts = json.loads((file.metadata() or {}).get("training_hub", '{"version": 1}'))
    if facts["version"] == 1:
        project(model)
    return LossScale(**facts["loss_scale"]) if facts.get("loss_scale") else None


def match_weights(stored: list[str], model: Any) -> dict[str, Tensor] | None:
    """The weight for each stored name, or None if they are another run's.

    Release 0.1 took some text models out of their wrappers, kept the towers of the others though they never changed,
    and adapted neither fused experts nor added tokens. Those adapters start as they would in a new run.
    """
    kept = {name.replace("language_model.", ""): weight for name, weight in _kept(model).items()}
    text = set(text_modules(model).values())
    towers = tuple(f"{name}." for name, part in model.named_modules() if text.isdisjoint(part.modules()))
    plain = {name: name.replace("language_model.", "") for name in stored if not name.startswith(towers)}
    if set(plain.values()) - kept.keys() or not all(map(ADAPTED_SINCE.search, kept.keys() - set(plain.values()))):
        return None
    return {name: kept[key] for name, key in plain.items()}


def _placed_like(parameter: Tensor, stored: Tensor) -> Tensor | int:
    if stored.dtype == torch.int64:
        return int(stored)
    # The step count, which fused AdamW keeps on the parameter's device, or 8-bit state and its scales.
    if stored.ndim == 0 or stored.dtype == torch.uint8 or stored.shape != local(parameter).shape:
        return stored.to(parameter.device, copy=True)
    placed = torch.empty_like(parameter)
    local(placed).copy_(stored)
    return placed
