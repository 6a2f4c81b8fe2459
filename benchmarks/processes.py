"""Finding and measuring the processes that a benchmark started, wherever in the tree they have gone."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

MARK = "BENCHMARK_MARK"
"""A variable that a benchmark gives to a process, and that its descendants inherit."""


def marked(mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == mark and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def wait_until(condition: Callable[[], object], seconds: float, pause: float = 0.05) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def survivors(mark: str, seconds: float = 15) -> list[int]:
    """The marked processes that don't end by themselves. They are killed."""
    wait_until(lambda: not marked(mark), seconds)
    left = marked(mark)
    for process in left:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return [process.pid for process in left]


def tree_memory(pid: int) -> int:
    """Resident bytes of a process and its descendants. They map the same libraries, which count once."""
    private = mapped = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                memory = process.memory_info()
                shared = getattr(memory, "shared", 0)
                private, mapped = private + memory.rss - shared, max(mapped, shared)
    return private + mapped


def peak_memory(command: list[str]) -> int:
    """Run a command to its end, and return its tree's peak in bytes."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, tree_memory(process.pid))
            time.sleep(0.25)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak
