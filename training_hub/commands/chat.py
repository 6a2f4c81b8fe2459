"""`training-hub chat MODEL`: a prompt to try a model at."""

import argparse
import contextlib
import json
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from training_hub.commands.train import add_flags, given_flags
from training_hub.errors import ArgumentError, DataError
from training_hub.settings.evaluate import MODEL, EvaluateSettings
from training_hub.settings.grpo import FILTERS

if TYPE_CHECKING:
    from training_hub.rl.episodes import Rollout

FLAGS = (
    *MODEL,
    *FILTERS,
    *("chat_template_kwargs", "chat_tmpl_path", "system_prompt", "temperature", "max_tokens", "stop", "seed"),
    *("tools", "max_turns", "tool_timeout", "max_result_chars"),
)
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--tools FILE.py:NAME ...] [...]"
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a model's or an adapter's folder, or a hub name")
    add_flags(parser, EvaluateSettings, FLAGS)


def plain(text: str) -> str:
    """What a model or a tool wrote must not steer the terminal."""
    return CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], text)


def transcript(rollout: "Rollout") -> Iterator[str]:
    for message in rollout.messages:
        if message.get("reasoning_content"):
            yield f"[thinking] {message['reasoning_content']}"
        if message["role"] == "tool":
            yield f"[result] {message['content']}"
        elif message["content"]:
            yield message["content"]
        for call in (each["function"] for each in message.get("tool_calls", ())):
            yield f"[call] {call['name']}({json.dumps(call['arguments'], ensure_ascii=False)})"
    if rollout.lost:
        yield f"[a tool failed, so this exchange is forgotten] {rollout.lost.message}"
    elif rollout.limit:
        yield f"[stopped at the limit of {rollout.limit}, so this exchange is forgotten]"
    elif rollout.truncated:
        yield "[cut off: raise --max-tokens]"


def _typed() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from sys.stdin
        return
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  It gives `input` editing and a history.
    print("Type a message. /clear starts afresh, and Ctrl-D ends.")
    with contextlib.suppress(EOFError):
        while True:
            yield input("> ")


def run(args: argparse.Namespace) -> int:
    arguments = given_flags(args, {"model": "model_path"})
    if unused := [name for name in arguments if name not in FLAGS]:
        raise ArgumentError(f"chat can't apply {unused[0]}. Remove it from {args.config}.")

    from training_hub.evaluation.chat import conversation

    with conversation(arguments) as chat:
        for text in filter(None, map(str.strip, _typed())):
            if text == "/clear":
                chat.clear()
                continue
            try:
                print(plain("\n".join(transcript(chat.say(text)))), flush=True)
            except DataError as error:
                if not sys.stdin.isatty():
                    raise
                print(f"error: {error}", file=sys.stderr)
    return 0
