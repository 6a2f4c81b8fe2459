"""Checks what a user passes as `tools` and `environment`, and gives each episode a worker of its own to run them."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from training_hub.data.tools import ToolsByEnvironment
from training_hub.errors import ArgumentError
from training_hub.workers.calls import Call, Failure, Reply
from training_hub.workers.failures import FailureLog
from training_hub.workers.fingerprint import Identity, identify
from training_hub.workers.forms import name_of
from training_hub.workers.host import Host, Step
from training_hub.workers.limits import Limits
from training_hub.workers.scheduler import LoopThread, Scheduler, load
from training_hub.workers.schemas import tool_schema
from training_hub.workers.transport import Named, PackedFunction, resolve

NOT_TOOLS = ("reset", "get_reward", "respond")
TRIAL_S = 300.0
"""For a function to make its first environment."""


@dataclass(frozen=True)
class Toolbox:
    """A run's tools and environment, as the trainer knows them without running their code."""

    name: str
    schemas: list[dict[str, Any]]
    has_environment: bool
    responds: bool
    has_reward: bool
    packed: PackedFunction
    identity: Identity


def pack_tools(tools: Any, environment: Any, longest_result: int) -> Toolbox:
    listed = [] if tools is None else list(tools) if isinstance(tools, list | tuple) else [tools]
    functions = [resolve(tool, "tool") if isinstance(tool, str) else tool for tool in listed]
    for function in functions:
        if not callable(function) or isinstance(function, type):
            raise ArgumentError(
                f"tools takes functions, not {function!r:.80}. Give a class as `environment`, and a schema with no "
                "code as the rows' `tools` column."
            )
    given = _by_name(environment)
    factories = {key: resolve(each, "tool") if isinstance(each, str) else each for key, each in given.items()}
    sent = {key: _sent(given[key], factory) for key, factory in factories.items()}
    shapes = {key: _shape_made_by(factory, sent[key]) for key, factory in factories.items()}
    schemas = [tool_schema(function, name_of(function)) for function in functions]
    shown = {key: [*schemas, *shape.schemas] for key, shape in shapes.items()} or {None: schemas}
    for together in shown.values():
        names = [schema["function"]["name"] for schema in together]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ArgumentError(f"Two tools are named `{twice[0]}`, so the model could not choose. Rename one.")
    is_single = None in shown
    name = "tools" if not shapes else shapes[None].name if is_single else "environment"
    by_name = {name_of(function): _sent(tool, function) for tool, function in zip(listed, functions, strict=True)}
    code = [functions, factories.get(None), shown[None]] if is_single else [functions, factories, shown]
    return Toolbox(
        name,
        shown[None] if is_single else ToolsByEnvironment(shown),
        has_environment=bool(shapes),
        responds=any(shape.responds for shape in shapes.values()),
        has_reward=any(shape.has_reward for shape in shapes.values()),
        packed=PackedFunction.pack(Host(by_name, sent, longest_result), name, "tool"),
        identity=identify(code, "the tools and the environment"),
    )


def _by_name(environment: Any) -> dict[Any, Any]:
    """A single environment has the name None."""
    if not isinstance(environment, Mapping):
        return {} if environment is None else {None: environment}
    if not environment or not all(isinstance(name, str) for name in environment):
        raise ArgumentError(
            f"environment={environment!r:.80} won't do. A dict maps each text of the rows' `environment` column to a "
            "class or a function."
        )
    return dict(environment)


@dataclass(frozen=True)
class Shape:
    """What an environment's class offers."""

    name: str
    schemas: list[dict[str, Any]]
    responds: bool
    has_reward: bool

    @classmethod
    def of(cls, kind: type) -> Self:
        schemas = [
            tool_schema(method, name, is_method=not isinstance(inspect.getattr_static(kind, name), staticmethod))
            for name, method in inspect.getmembers(kind, inspect.isfunction)
            if name not in NOT_TOOLS and not name.startswith("_")
        ]
        return cls(kind.__name__, schemas, hasattr(kind, "respond"), hasattr(kind, "get_reward"))


def _shape_made_by(factory: Any, sent: Any) -> Shape:
    """Only calling a function shows what it makes. That is the user's code, so a worker does it."""
    kind = factory.func if isinstance(factory, functools.partial) else factory
    if isinstance(kind, type):
        return Shape.of(kind)
    if not callable(factory):
        raise ArgumentError(
            f"environment takes a class, a function that returns an instance, or a dict of those, not {factory!r:.80}. "
            "Each episode needs an instance of its own."
        )
    packed = PackedFunction.pack(functools.partial(_make_one, sent), "environment", "tool")
    scheduler = Scheduler(packed, Limits(TRIAL_S, TRIAL_S, workers=1), "tool")

    async def try_out() -> Reply:
        await load(scheduler, "environment")
        return await scheduler.submit(Call(raw=True))

    with closing(LoopThread([scheduler])) as thread:
        reply = thread.run(try_out())
    if reply.failure:
        raise ArgumentError(f"Calling the environment's function, with no arguments, failed. {reply.failure.message}")
    return reply.result


def _make_one(factory: Callable[[], Any]) -> Shape:
    made = factory()
    if type(made).__module__ == "builtins":  # None, a class, a coroutine
        raise TypeError(f"It returned {made!r:.80}. Have it return an instance of the environment's class.")
    return Shape.of(type(made))


def _sent(given: Any, found: Any) -> Any:
    return Named(given) if isinstance(given, str) and not given.startswith(("__main__.", "__main__:")) else found


class Seat:
    """One worker, which plays one episode at a time. Killing it therefore costs no other."""

    def __init__(self, scheduler: Scheduler, thread: LoopThread) -> None:
        self._scheduler, self._thread = scheduler, thread
        self.steps: list[Step] = []
        """Those of its episode so far."""
        self.seconds = 0.0
        """What they took."""

    def ask(self, *step: Any) -> Future[Reply]:
        if step[0] == "reset":
            self.steps, self.seconds = [], 0.0
        self.steps.append(step)
        return self._thread.submit(self._run(step))

    async def _run(self, step: Step) -> Reply:
        reply = await self._scheduler.submit(Call((step,), raw=True))
        self.seconds += reply.seconds
        return reply


class ToolPool:
    """The user's code is loaded once, in a worker that runs none of it. The seats' workers are forks of that one."""

    def __init__(
        self, toolbox: Toolbox, limits: Limits, seats: int, failures_path: Path | None, on_progress: Callable[[], None]
    ) -> None:
        self.toolbox, self._on_progress = toolbox, on_progress
        limits = replace(limits, workers=1)
        self._template = Scheduler(toolbox.packed, limits, "tool")
        self._schedulers = [Scheduler(toolbox.packed, limits, "tool", self._template) for _ in range(seats)]
        for scheduler in self._schedulers:
            scheduler.allowance.first_call_s = 0.0  # every call is held to the timeout
        self._log = FailureLog(failures_path, toolbox.name, self._template)

    def __enter__(self) -> Self:
        self._thread = LoopThread([*self._schedulers, self._template])

        async def load_all() -> None:
            await load(self._template, self.toolbox.name)
            await asyncio.gather(*(load(scheduler, self.toolbox.name) for scheduler in self._schedulers))

        try:
            self._thread.run(load_all(), self._on_progress)
        except BaseException:
            self._thread.close()
            raise
        self.seats = [Seat(scheduler, self._thread) for scheduler in self._schedulers]
        return self

    def __exit__(self, *exception: object) -> None:
        self._thread.close()

    def report_progress(self) -> None:
        """Waiting counts as progress only while the deadlines are being kept."""
        if self._thread.is_watching():
            self._on_progress()

    def record(self, seat: Seat, failure: Failure, **context: Any) -> None:
        """Keeps all the steps of a lost episode, since the last may fail only in the state that the others left."""
        self._log.record(failure, Call(tuple(seat.steps), {"replaying": True}), first_call_s=seat.seconds, **context)
