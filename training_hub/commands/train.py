"""`training-hub sft`, `lora-sft`, `osft`, `grpo` and `lora-grpo`: the flags are the functions' arguments."""

import argparse
import glob
import importlib
import json
import sys
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn

from pydantic.fields import FieldInfo

from training_hub.commands.config_file import read_config
from training_hub.data.sources import SET_NAME
from training_hub.errors import ArgumentError
from training_hub.settings import peer
from training_hub.settings.base import Settings
from training_hub.settings.calls import CALLS
from training_hub.settings.reference import (
    MAIN_TOPIC,
    TOPICS,
    alternatives,
    default_text,
    meaning,
    placeholder,
    topic_of,
)

SEVERAL = ("data_path", "eval_data_path", "reward_fn", "callbacks", "tools")
# Given as `module.name`. The reward is too, but only its workers import it.
IMPORTED = ("iteration_callback", "callbacks", "rollout_fn", "tasks")
SHORT_FLAGS = {"model_path": ("--model",)}  # as `training-hub data` has it


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _kinds(field: FieldInfo) -> set[Any]:
    return {typing.get_origin(member) or member for member in alternatives(field.annotation)}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    settings = CALLS[parser.get_default("command").replace("-", "_")]
    parser.usage = "%(prog)s [--config FILE.yaml] --model-path MODEL --data-path FILE --ckpt-output-dir DIR [...]"
    add_flags(parser, settings)
    for name in peer.NAMES - settings.model_fields.keys():
        parser.add_argument(_flag(name), nargs="?", const=True, type=_json_or_text, help=argparse.SUPPRESS)


def add_flags(parser: argparse.ArgumentParser, settings: type[Settings], only: Collection[str] = ()) -> None:
    """One for each field, or `only` for those."""
    parser.add_argument("--config", type=Path, metavar="FILE.yaml", help="arguments as YAML; flags override them")
    groups = {topic: parser.add_argument_group(topic) for topic in (MAIN_TOPIC, *TOPICS) if settings in CALLS.values()}
    for name, field in sorted(settings.model_fields.items()):
        if only and name not in only:
            continue
        default = default_text(field)
        text = meaning(field) + ("" if default == "None" else f" [{default}]")
        options: dict[str, Any] = {"metavar": placeholder(field)}
        if _kinds(field) == {bool}:
            options = {"nargs": "?", "const": True, "metavar": "true|false"}
            parser.add_argument(
                _flag(f"no_{name}"), dest=name, action="store_const", const=False, help=argparse.SUPPRESS
            )
        elif list in _kinds(field) or name in SEVERAL:
            options |= {"nargs": "+", "action": "extend"}
        elif _kinds(field) & {dict, typing.Literal}:
            options["type"] = _json_or_text
        flags = [_flag(name), *SHORT_FLAGS.get(name, ())]
        groups.get(topic_of(name), parser).add_argument(*flags, help=text.replace("%", "%%"), **options)

    def refuse_unknown(extra: list[str]) -> NoReturn:
        name = extra[0].split("=")[0].lstrip("-").replace("-", "_")
        hint = "" if name in settings.model_fields else settings.explain_unknown(name)
        raise ArgumentError(f"{extra[0]} is no flag of this command. {hint}".strip())

    parser.set_defaults(refuse_unknown=refuse_unknown)


def _imported(name: str, value: Any) -> Any:
    if isinstance(value, list) and name == "callbacks":
        return [_imported(name, each) for each in value]
    if not isinstance(value, str):
        return value
    module, _, attribute = value.replace(":", ".").rpartition(".")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise ArgumentError(f"{name}: can't import {value!r} ({error}). Give it as module.name.") from None
    return found() if name == "callbacks" and isinstance(found, type) else found


def _by_name(words: list[str]) -> dict[str, str]:
    """Of words like `NAME=PATH`. A folder's own name may have an equals sign, as in `split=test/0.parquet`."""
    pairs = [word.partition("=")[::2] for word in words if not any(glob.iglob(word))]  # noqa: PTH207
    named = {name: path for name, path in pairs if path and SET_NAME.fullmatch(name)}
    if named and len(named) < len(words):
        raise ArgumentError("--eval-data-path: give every held-out set a name of its own, as NAME=PATH, or none.")
    return named


def given_flags(args: argparse.Namespace, positional: Mapping[str, str] = {}) -> dict[str, Any]:
    """The function's arguments, from the config file and the flags. `positional`: the argument that each stands for."""
    flags = {name: value for name, value in vars(args).items() if value is not None}
    for own in ("command", "handler", "config", "refuse_unknown"):
        flags.pop(own, None)
    for word, name in positional.items():
        if word in flags and name in flags:
            raise ArgumentError(f"{flags[word]!r} and {_flag(name)} both give {name}. Keep one.")
    for name in SEVERAL:
        if len(flags.get(name, ())) == 1:
            (flags[name],) = flags[name]
    if "eval_data_path" in flags:
        flags["eval_data_path"] = _by_name(args.eval_data_path) or flags["eval_data_path"]
    flags = {positional.get(name, name): value for name, value in flags.items()}
    arguments = (read_config(args.config) if args.config else {}) | flags
    sys.path.insert(0, str(Path.cwd()))  # as `python -m` does, so that `module.name` may be beside the user
    return arguments | {name: _imported(name, arguments[name]) for name in IMPORTED if name in arguments}


def run(args: argparse.Namespace) -> int:
    from training_hub import api

    result = getattr(api, args.command.replace("-", "_"))(**given_flags(args))
    if "adapter_path" in result:
        print(f"Adapter: {result['adapter_path']}")
    if "best_checkpoint_path" in result:
        print(f"Best, at step {result['best_step']}: {result['best_checkpoint_path']}")
    print(f"Model: {result['checkpoint_path']}")
    return 0
