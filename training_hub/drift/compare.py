"""The differences between two stacks, in the parts that training scripts use."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from training_hub.drift import classes
from training_hub.drift.stack import Stack, Symbol, defined_in

NAMESPACES = ("trl", "trl.core", "trl.trainer", "trl.trainer.utils", "peft", "transformers")
# Of transformers and peft, signatures are compared for these; of trl, for everything.
WATCHED = (
    "Trainer", "Seq2SeqTrainer", "TrainingArguments", "Seq2SeqTrainingArguments", "TrainerCallback", "TrainerState",
    "HfArgumentParser", "PreTrainedTokenizerBase", "PreTrainedTokenizerFast", "PreTrainedModel", "BitsAndBytesConfig",
    "LoraConfig", "PeftModel", "get_peft_model", "prepare_model_for_kbit_training",
)  # fmt: skip
# Private by name, and overridden by scripts all the same.
HOOKS = ("_get_train_sampler", "_get_eval_sampler", "_save_checkpoint", "_maybe_log_save_evaluate", "_save")
OVERRIDDEN = ("compute_loss", "training_step", "prediction_step", "log", "create_optimizer", "create_scheduler", *HOOKS)

Kind = Literal["name", "argument", "attribute", "default", "override"]


@dataclass(frozen=True)
class Difference:
    kind: Kind
    """A name, an argument or an attribute is gone; a default changed; an overridable method gained a parameter."""
    owner: str
    """A module for a name, and otherwise a class, function or method: `SFTConfig`, `Trainer.train`."""
    name: str
    library: str
    old: str = ""
    new: str = ""
    """The new default, the added parameter, or the likeliest successor of what is gone."""

    def __str__(self) -> str:
        successor = f" (now `{self.new}`?)" if self.new else ""
        match self.kind:
            case "default":
                return f"{self.owner}: the default of `{self.name}` changed from {self.old} to {self.new}"
            case "override":
                return f"{self.owner}.{self.name} gained the parameter `{self.new}`"
            case "argument":
                return f"{self.owner} no longer takes `{self.name}`{successor}"
        return f"{self.owner}.{self.name} is gone{successor}"


def compare(old: Stack, new: Stack) -> list[Difference]:
    """What a script written for `old` may trip over on `new`. An inherited change is listed for the base alone."""
    shared = old.versions().keys() & new.versions().keys()
    found: list[Difference] = []
    for namespace in NAMESPACES:
        library = namespace.partition(".")[0]
        for name, before in _exports(old, namespace) if library in shared else ():
            after = new.resolve(f"{namespace}.{name}")
            if after is None:
                place, after = _new_home(new, library, name)
                found.append(Difference("name", namespace, name, library, new=place))
            watched = library == "trl" or name in WATCHED or name.startswith("DataCollator")
            if after and after.node and before.node and watched and namespace == library:
                found += _changes(old, new, before, after, library)
    return found


def _exports(stack: Stack, namespace: str) -> Iterator[tuple[str, Symbol]]:
    module = stack.module(namespace)
    for name, target in module.names.items() if module else ():
        of_one_model = isinstance(target, str) and ".models." in target and namespace == "transformers"
        if name.startswith(("_", "TF", "Flax")) or (of_one_model and not name.startswith("Auto")):
            continue
        symbol = stack.resolve(f"{namespace}.{name}")
        ours = symbol and symbol.node and symbol.module.partition(".")[0] == namespace.partition(".")[0]
        if symbol and ours and (symbol.module == namespace or "." not in namespace):
            yield name, symbol


def _new_home(stack: Stack, library: str, name: str) -> tuple[str, Symbol | None]:
    """Where a class or function of this name is defined now, outside the models."""
    root = stack.file(library)
    assert root is not None
    for file in _sources(root.parent):
        if name in defined_in(file):
            module = ".".join(file.relative_to(root.parent.parent).with_suffix("").parts).removesuffix(".__init__")
            return f"{module}.{name}", stack.lookup(module, name)
    return "", None


@cache
def _sources(package: Path) -> list[Path]:
    return sorted(package.rglob("*.py") if package.name == "trl" else package.glob("*.py"))


def _changes(old: Stack, new: Stack, before: Symbol, after: Symbol, library: str) -> list[Difference]:
    inherited = {
        _without_class(change)
        for base in classes.lineage(old, before)[1:]
        if base.name in WATCHED and (now := new.resolve(f"{base.module.partition('.')[0]}.{base.name}"))
        for change in _own_changes(old, new, base, now, library)
    }
    # A trainer spells out its constructor, so there the same change is a break of its own.
    spelt_out = before.name.endswith("Trainer")
    return [
        change
        for change in _own_changes(old, new, before, after, library)
        if _without_class(change) not in inherited
        or (spelt_out and change.kind == "argument" and change.owner == before.name)
    ]


def _without_class(change: Difference) -> tuple[str, ...]:
    return change.kind, change.owner.partition(".")[2], change.name, change.old, change.new


def _own_changes(old: Stack, new: Stack, before: Symbol, after: Symbol, library: str) -> Iterator[Difference]:
    owner = before.name
    then, now = classes.signature(old, before), classes.signature(new, after)
    yield from _signature_changes(owner, library, then, now)
    if not isinstance(before.node, ast.ClassDef):
        return
    methods_then, methods_now = classes.methods(old, before), classes.methods(new, after)
    attributes_now = classes.attributes(new, after)
    for name, node in methods_then.items():
        if name.startswith("_") and name not in (*HOOKS, "__call__"):
            continue
        if name not in attributes_now:
            yield Difference("attribute", owner, name, library)
        elif name in methods_now:
            then, now = classes.function_signature(node), classes.function_signature(methods_now[name])
            yield from _signature_changes(f"{owner}.{name}", library, then, now)
            added = [parameter for parameter in now.defaults if parameter not in then.defaults]
            if added and name in OVERRIDDEN:
                yield Difference("override", owner, name, library, new=added[0])


def _signature_changes(
    owner: str, library: str, then: classes.Signature, now: classes.Signature
) -> Iterator[Difference]:
    for name, default in then.defaults.items():
        if name not in now.defaults:
            if not name.startswith("_"):
                yield Difference("argument", owner, name, library, default, _successor(name, then, now))
        elif default != classes.REQUIRED and not _same(default, now.defaults[name]):
            yield Difference("default", owner, name, library, default, now.defaults[name])


def _successor(name: str, then: classes.Signature, now: classes.Signature) -> str:
    """The new parameter that follows the same neighbour as the old one did."""
    before, after = list(then.defaults), list(now.defaults)
    neighbour = before[before.index(name) - 1] if before.index(name) else None
    candidates = after[after.index(neighbour) + 1 :] if neighbour in after else []
    return candidates[0] if candidates and candidates[0] not in before else ""


def _same(first: str, second: str) -> bool:
    try:
        return ast.literal_eval(first) == ast.literal_eval(second)
    except (ValueError, SyntaxError):
        return first == second
