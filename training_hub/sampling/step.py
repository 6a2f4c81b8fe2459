"""The decode step. It has one shape and never waits for the device, so a GPU can record it once and replay it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from training_hub.models.probe import gaps
from training_hub.models.windows import layer_windows
from training_hub.sampling.kv_cache import Attention, NextTokens, SharedPromptCache

Forward = Callable[[], Tensor]
# A recording may have kept a value that changes from token to token, and only its second use would show that.
CHECKED_USES = 2


@dataclass(frozen=True)
class Pace:
    """How often the step takes a new shape."""

    check_every: int
    """Tokens between two looks for finished rows."""
    open_share: float
    """Finished rows leave once no more than this share of the rows is open."""
    room: int
    """Tokens by which the part of the cache that attention reads grows at a time."""


EVERY_TOKEN = Pace(check_every=1, open_share=1.0, room=16)
# On a GPU a look stalls the queue, a new shape costs a recording, and an idle row costs little.
SELDOM = Pace(check_every=16, open_share=0.5, room=256)


class Recorder:
    """Records steps for as long as that works, and gives the eager step's logits."""

    def __init__(
        self, record: Callable[[Forward], Forward] | None, tolerance: float, warn: Callable[[str], None]
    ) -> None:
        self._record, self._tolerance, self._warn = record, tolerance, warn
        self._is_trusted = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        record, self._record = self._record, None
        try:
            yield
        finally:
            self._record = record

    def replaying(self, forward: Forward) -> Iterator[Tensor]:
        """Each item is one more call of `forward`, or of its recording."""
        if self._record:
            try:
                replay = self._record(forward)
                for _ in range(0 if self._is_trusted else CHECKED_USES):
                    replayed, eager = replay().float(), forward()
                    if not gaps(replayed, eager.float()).mean() <= self._tolerance and eager.isfinite().all():
                        raise ValueError("the replay gives other logits")
                    yield eager
                self._is_trusted = True
            except Exception as error:  # a model may refuse in any way
                reason = next(iter(str(error).splitlines()), type(error).__name__)
                self._warn(f"The decode step can't be replayed as a graph ({reason}), so sampling is slower.")
                self._record = None
            else:
                forward = replay
        while True:
            yield forward()


class DecodeStep:
    """The logits after one more token of each of the cache's rows, until the rows change or it `is_full`."""

    def __init__(self, model: Any, cache: SharedPromptCache, room: int, recorder: Recorder) -> None:
        config = model.config.get_text_config()
        self._next = NextTokens(cache, layer_windows(config).values(), room)
        self._attention = attention = Attention(config, self._next.attend)
        positions = self._next.positions
        self._tokens = tokens = torch.zeros_like(positions)

        def forward() -> Tensor:  # not a method, which would make a cycle that keeps the cache alive
            attention.calls = 0
            return model(input_ids=tokens, position_ids=positions, use_cache=False).logits[:, 0]

        self._logits = recorder.replaying(forward)

    @property
    def is_full(self) -> bool:
        return self._next.is_full

    def __call__(self, tokens: Tensor) -> Tensor:
        self._tokens.copy_(tokens[:, None])
        self._next.advance()
        with self._attention:
            return next(self._logits)


def cuda_graph(forward: Forward) -> Forward:
    usual, stream, graph = torch.cuda.current_stream(), _recording_stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(usual)
    try:
        with torch.cuda.stream(stream):
            # Libraries set themselves up in this pass. A wait inside the recording would spoil more than the recording.
            with _refusing_waits():
                forward()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                logits = forward()
    finally:
        usual.wait_stream(stream)

    def replay() -> Tensor:
        graph.replay()
        return logits

    return replay


@cache
def _recording_stream() -> Any:
    """One for all, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream()


@contextmanager
def _refusing_waits() -> Iterator[None]:
    usual = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(usual)
