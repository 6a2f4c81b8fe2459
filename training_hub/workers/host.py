"""What runs inside a tool worker: the tools, and the environment of the one episode that the worker is playing."""

import asyncio
import contextlib
import inspect
import pickle
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from training_hub.workers.calls import Outcome, read_value
from training_hub.workers.transport import dumps

Step = tuple[Any, ...]
"""The name of one of `Host`'s steps, and its arguments."""


@dataclass(frozen=True)
class Snapshot:
    """A finished environment. It stays bytes in the trainer, and turns into the object in a reward's worker."""

    pickled: bytes

    def __reduce__(self) -> Any:
        return pickle.loads, (self.pickled,)


class Host:
    def __init__(
        self, tools: Mapping[str, Callable[..., Any]], factories: Mapping[Any, Callable[[], Any]], longest_result: int
    ) -> None:
        """`factories` by the row's `environment`, or one for all rows under None."""
        self._tools, self._factories, self._longest = tools, factories, longest_result
        self._environment: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def __call__(self, *steps: Step, replaying: bool = False) -> Any:
        """One step at a time in a run; a replay has all those of the episode."""
        for name, *arguments in steps:
            if name != "reset" and self._factories and self._environment is None:
                raise RuntimeError("The environment's process ended between two calls, and its state was lost.")
            result = getattr(self, name)(*arguments)
        return None if replaying else result

    def reset(self, row: Mapping[str, Any], group_seed: int, own_seed: int) -> str:
        """A group shares its random start, or its rewards could not be compared."""
        _seed(group_seed)
        text = None
        if self._factories:
            row = dict(row)
            self._environment = self._factories[None if None in self._factories else row.pop("environment")]()
            if reset := getattr(self._environment, "reset", None):
                takes = inspect.signature(reset).parameters
                takes_all = any(each.kind is each.VAR_KEYWORD for each in takes.values())
                text = self._settled(reset(**{key: value for key, value in row.items() if takes_all or key in takes}))
        _seed(own_seed)
        return "" if text is None else _as_text(text)

    def call(self, name: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        """The result for the model, and whether it is an error."""
        if name not in self._tools and not hasattr(type(self._environment), name):  # it is another environment's
            return f"Error: there is no tool {name!r}.", True
        tool = self._tools[name] if name in self._tools else getattr(self._environment, name)
        try:
            return self._cut(self._settled(tool(**arguments))), False
        except MemoryError:
            raise
        except Exception as error:
            return self._cut(f"Error: {type(error).__name__}: {error}"), True

    def respond(self, text: str) -> str | None:
        turn = self._settled(self._environment.respond(text)) if hasattr(self._environment, "respond") else None
        return None if turn is None else self._cut(turn)

    def finish(self, snapshot: bool) -> tuple[Outcome, bytes | None]:
        """The environment's own reward, and a copy of it for the rewards that read `environments`."""
        environment, self._environment = self._environment, None
        outcome = (
            read_value(self._settled(environment.get_reward())) if hasattr(environment, "get_reward") else Outcome()
        )
        if outcome.failure:
            raise ValueError(f"get_reward: {outcome.failure.message}")
        return outcome, _pickled(environment) if snapshot else None

    def _settled(self, result: Any) -> Any:
        if not inspect.isawaitable(result):
            return result
        self._loop = self._loop or asyncio.new_event_loop()  # it lasts, so a client may be kept between calls
        return self._loop.run_until_complete(result)

    def _cut(self, result: Any) -> str:
        return _as_text(result, self._longest)


def _as_text(result: Any, longest: int = sys.maxsize) -> str:
    if isinstance(result, list) and result and all(isinstance(part, dict) and "type" in part for part in result):
        if any(part["type"] == "image" for part in result):
            raise SystemExit(
                "The result holds an image, and only text is trained on. Return text."
            )  # not the model's fault
        if all(part["type"] == "text" and "text" in part for part in result):
            result = "".join(part["text"] for part in result)
    text = str(result)
    if len(text) > longest:
        text = f"{text[:longest]}\n[{len(text) - longest} more characters were cut]"
    return text.encode(errors="replace").decode()


def _seed(seed: int) -> None:
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _pickled(environment: Any) -> bytes:
    """Without the attributes that can't leave this process, such as a client."""
    with contextlib.suppress(Exception):
        return dumps(environment)
    bare = object.__new__(type(environment))
    for name, value in vars(environment).items():
        with contextlib.suppress(Exception):
            dumps(value)
            vars(bare)[name] = value
    return dumps(bare)
