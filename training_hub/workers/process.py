"""The owner's handle on one worker process. Everything here runs on the `LoopThread`."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from training_hub.supervisor.gpus import worker_variables
from training_hub.supervisor.processes import descendants, kill_tree, signal_name
from training_hub.workers import worker
from training_hub.workers.limits import MemoryWatch

BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); numbers = map(int, sys.argv[2:]); del sys.argv[1:]; "
    "from training_hub.workers.worker import main; main(*numbers)"
)
STACK_WAIT_S = 2.0
STACK_POLL_S = 0.01
ANSWER_WAIT_S = 30.0


class WorkerProcess:
    def __init__(
        self,
        memory_limit_mb: int | None,
        on_message: Callable[..., None],
        on_end: Callable[[], None],
        template: "WorkerProcess | None" = None,
    ) -> None:
        """`template` is an idle worker with the same code loaded. A fork of it starts in milliseconds."""
        self.loop = asyncio.get_running_loop()
        self.on_message, self.on_end = on_message, on_end
        self.received, self.unsent = bytearray(), bytearray()
        with contextlib.ExitStack() as on_error:
            self.channel, theirs = socket.socketpair()
            on_error.enter_context(self.channel)
            with theirs:
                self.stacks, their_stacks = socket.socketpair()
                on_error.enter_context(self.stacks)
                with their_stacks:
                    descriptors = theirs.fileno(), their_stacks.fileno()
                    self.popen: _Fork | subprocess.Popen[bytes] = _fork(template, descriptors) or _launch(*descriptors)
            on_error.pop_all()
        self.memory = MemoryWatch(self.popen.pid, memory_limit_mb)
        self.channel.setblocking(False)
        self.stacks.setblocking(False)
        self.loop.add_reader(self.channel, self._read)

    def send(self, *message: Any) -> None:
        self.unsent += worker.frame(*message)
        self._write()

    def ask(self, *message: Any, descriptors: Sequence[int] = ()) -> Any:
        """Waits for the answer of a worker that runs no calls. Raises OSError if it has ended."""
        self.channel.settimeout(ANSWER_WAIT_S)
        try:
            socket.send_fds(self.channel, [worker.frame(*message)], descriptors)
            while chunk := self.channel.recv(1 << 16):
                self.received += chunk
                for (answer,) in worker.take_messages(self.received):
                    return answer
            raise ConnectionResetError
        except TimeoutError:  # a late answer would be taken for the next one
            self.popen.send_signal(signal.SIGKILL)
            raise
        finally:
            self.channel.setblocking(False)

    def _write(self) -> None:
        try:
            del self.unsent[: self.channel.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:  # the worker has ended, which `_read` reports
            self.unsent.clear()
        if self.unsent:
            self.loop.add_writer(self.channel, self._write)
        else:
            self.loop.remove_writer(self.channel.fileno())

    def _read(self) -> None:
        try:
            chunk = self.channel.recv(1 << 16)
            self.received += chunk
            messages = worker.take_messages(self.received)
        except BlockingIOError:
            return
        except Exception:  # a reset, or a reply that can't be unpickled: the worker is of no more use
            chunk, messages = b"", []
        for message in messages:
            self.on_message(*message)
        if not chunk:
            self.loop.remove_reader(self.channel)
            self.on_end()

    def has_ended(self) -> bool:
        """Also where a process that the reward forked keeps the channel open."""
        return self.popen.poll() is not None

    def _written_stacks(self) -> str:
        try:
            return self.stacks.recv(1 << 18).decode(errors="replace")
        except OSError:
            return ""

    async def stack(self) -> str:
        """Where the worker's threads are, or were when it crashed."""
        self.popen.send_signal(worker.STACK_SIGNAL)
        text = ""
        for _ in range(round(STACK_WAIT_S / STACK_POLL_S)):
            ended = self.has_ended()
            text += (more := self._written_stacks())
            if ended or (not more and "in <module>" in text and text.endswith("\n")):
                break
            await asyncio.sleep(STACK_POLL_S)
        ours = (f'  File "{Path(__file__).parent}', '  File "<string>", line 1 in <module>', "Extension modules:")
        return "\n".join(line for line in text.splitlines() if not line.startswith(ours)).strip()

    async def how_it_ended(self) -> str:
        for _ in range(round(STACK_WAIT_S / STACK_POLL_S)):
            if self.has_ended():
                break
            await asyncio.sleep(STACK_POLL_S)
        code = self.popen.returncode
        if code is None:
            return "stopped answering"
        if code >= 0:
            return f"exited with code {code}"
        name = signal_name(-code)
        return f"was killed by {name}" + (", most likely for lack of memory" if name == "SIGKILL" else "")

    def ask_to_exit(self) -> None:
        """An idle worker then exits as a program does, flushing the files that the reward keeps open."""
        self.memory.children = descendants(self.popen.pid)
        with contextlib.suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)

    def kill(self, grace_s: float = 0.0) -> None:
        if self.channel.fileno() < 0:
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(grace_s)
        self.loop.remove_reader(self.channel)
        self.loop.remove_writer(self.channel)
        if not self.has_ended():
            kill_tree(self.popen.pid)
        for child in self.memory.children:  # those of a crashed worker are no longer in its tree
            with contextlib.suppress(psutil.Error):
                child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a driver: not ours to wait for
            self.popen.wait(STACK_WAIT_S)
        self.channel.close()
        self.stacks.close()


class _Fork:
    """As much of `Popen` as is needed, for a process whose parent is the template."""

    def __init__(self, template: WorkerProcess, pid: int) -> None:
        self.template, self.pid = template, pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None:
            try:
                self.returncode = self.template.ask("poll", self.pid)
            except OSError:  # it dies with its parent
                self.returncode = -signal.SIGKILL
        return self.returncode

    def wait(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self.poll() is None and time.monotonic() < deadline:
            time.sleep(STACK_POLL_S / 4)

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


def _fork(template: WorkerProcess | None, descriptors: Sequence[int]) -> _Fork | None:
    with contextlib.suppress(OSError):
        if template and (pid := template.ask("fork", descriptors=descriptors)):
            return _Fork(template, pid)
    return None


def _launch(*descriptors: int) -> subprocess.Popen[bytes]:
    """A new interpreter, never a fork of the trainer: a copy would hold its locks, its GPU and its memory."""
    import_path = json.dumps([str(entry) for entry in sys.path])
    command = [sys.executable, "-P", "-u", "-c", BOOT, import_path, str(os.getpid()), *map(str, descriptors)]
    # The mask is inherited, so a Ctrl-C can't end the worker before it has set its handlers.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, worker.STOP_SIGNALS)
    try:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=descriptors, env=os.environ | worker_variables
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
