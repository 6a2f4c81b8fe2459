"""Turning the way that a process ended into an error that names the cause and the fix."""

import contextlib
import pkgutil
import re
import signal
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from training_hub.errors import ArgumentError, StoppedError, TrainingError, TrainingHubError
from training_hub.supervisor.ipc import Message
from training_hub.supervisor.logs import logger
from training_hub.supervisor.processes import signal_name

MAX_INCIDENTS = 3
OUTPUT_LINES = 40
LOWER_MEMORY = (
    "Lower max_tokens_per_gpu; if that is not enough, shorten the sequences, use LoRA or take a smaller model."
)
LOWER_SAMPLING = (
    "Sampling counts on having the device to itself. Move other models off it, such as a reward's judge, or lower "
    "prompt_batch_size, group_size or max_tokens; with vLLM, lower gpu_memory_utilization."
)

_OUT_OF_MEMORY = re.compile(
    r"MemoryError\b|out of memory|can't allocate memory|Cannot allocate memory|bad_alloc|_ALLOC_FAILED"
)
# The last is how torch.save reports a write that was cut short.
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|inline_container\.cc.*unexpected pos")


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has an exception of its own: a CPU's, MPS's and cuBLAS raise a plain RuntimeError."""
    is_torchs = isinstance(error, RuntimeError | MemoryError) and not isinstance(error, TrainingHubError)
    return is_torchs and bool(_OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"))


def known_incidents(text: str, taken: Sequence[str] = ()) -> str:
    """Paragraphs to append to an error: the incidents that match `text`, each with its fix.

    `taken` holds the commands that the user ran already. A fix is cut where it starts to advise one of them.
    """
    try:
        from training_hub.knowledge.diagnose import diagnose_text

        matches = diagnose_text(text)[:MAX_INCIDENTS]
    except Exception as error:
        # A damaged record must not take the place of the failure that is being reported.
        logger.warning("Could not look for matching incidents: %s", error)
        return ""
    fixes = ((it, _up_to(it.fix, taken)) for it in matches)
    return "".join(f"\n\nKnown incident {it.slug}: {it.title}\nFix: {fix}" for it, fix in fixes if fix)


def _up_to(fix: str, commands: Sequence[str]) -> str:
    sentences = re.split(r"(?<=\.)(?=\s+[A-Z`])", fix)
    return "".join(takewhile(lambda it: not any(c in " ".join(it.split()) for c in commands), sentences)).strip()


def raised_error(report: Message, who: str, output: str, *, name_it: bool) -> TrainingHubError:
    """The caller's version of an exception in a rank."""
    kind = _error_class(report["classes"])
    child_traceback = f"Traceback of {who}:\n{report['traceback'].rstrip()}"
    if kind is not None and issubclass(kind, ArgumentError | StoppedError):
        incidents = "" if issubclass(kind, StoppedError) else known_incidents(report["traceback"])
        error = kind.__new__(kind, report["message"] + incidents)  # a subclass may take other arguments
        error.add_note(child_traceback)
        return error
    if kind is None:
        headline = _resource_advice(report["traceback"], who) or f"{_sentence(who)} failed:"
        headline += f" {report['message']}" if headline.endswith(":") else f"\n{report['message']}"
    else:
        headline = report["message"] + (f" (in {who})" if name_it else "")
    incidents = known_incidents(f"{output}\n{report['traceback']}")
    return TrainingHubError.__new__(kind or TrainingError, f"{headline}{incidents}\n\n{child_traceback}")


def _error_class(names: list[list[str]]) -> type[TrainingHubError] | None:
    """The first of the error's classes that exists in this process too."""
    for module, name in names:
        with contextlib.suppress(ValueError, AttributeError, ImportError):
            known = module in sys.modules or module.startswith("training_hub.")
            kind = known and pkgutil.resolve_name(f"{module}:{name}")
            if isinstance(kind, type) and issubclass(kind, TrainingHubError):
                return kind
    return None


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _resource_advice(traceback: str, who: str) -> str | None:
    # Indented lines are source code, which may well mention these words.
    errors = "\n".join(line for line in traceback.splitlines() if not line.startswith(" "))
    if _DISK_FULL.search(errors):
        return (
            f"The disk is full: {who} could not write. Free some space, or choose another ckpt_output_dir, "
            "and call again; the run resumes from its last complete checkpoint."
        )
    if not _OUT_OF_MEMORY.search(errors):
        return None
    samples = "training_hub/sampling/" in traceback
    return f"{_sentence(who)} ran out of memory. {LOWER_SAMPLING if samples else LOWER_MEMORY}"


def describe_exit(code: int, *, kernel_killed: bool) -> str:
    """`kernel_killed`: the kernel has killed some process for lack of memory since this one started."""
    if code >= 0:
        return f"exited with code {code}"
    if code != -signal.SIGKILL:
        return f"was killed by {signal_name(-code)} ({signal.strsignal(-code)})"
    if kernel_killed:
        return "ran out of memory, and the kernel killed it (SIGKILL)"
    return "was killed by SIGKILL. Unless a person or a scheduler did that, it ran out of memory"


def death_error(code: int, who: str, where: str, output: str, *, kernel_killed: bool) -> TrainingError:
    """For a rank that ended with neither a result nor an exception."""
    text = f"{_sentence(who)}, {where}, {describe_exit(code, kernel_killed=kernel_killed)}"
    text += " before it had a result." if code >= 0 else "."
    if code == -signal.SIGKILL:
        text += f" {LOWER_MEMORY}"
    elif advice := _resource_advice(output, "it"):
        text += f" {advice}"
    text += known_incidents(output)
    if last_lines := "\n".join(output.splitlines()[-OUTPUT_LINES:]).strip():
        text += f"\n\nIts last output:\n{last_lines}"
    return TrainingError(text)


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for lack of memory, in any container, since it booted."""
    with contextlib.suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)$", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(match[1])
    return 0
