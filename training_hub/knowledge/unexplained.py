"""For a log that no incident explains: its telling error, and the command that starts a record of it."""

import re
import shlex

from training_hub.knowledge.logs import plain
from training_hub.knowledge.text import printable

_ERROR_LINE = re.compile(r"\b\w*(?:Error|Exception)\b: .*|\b(?:ERROR|FATAL|error):? .*")
# A launcher's report that its child failed comes last, and says nothing of why.
_AFTERMATH = re.compile(
    r"ChildFailedError|CalledProcessError|EngineDeadError|DatasetGenerationError|Engine core initialization failed"
    r"|exits with return code|failed \(exitcode|error: \S+ task \d"
)
# Paths and numbers differ in the next person's log.
_PARTICULARS = re.compile(r"(?:[A-Za-z]:)?[\w.~-]*[/\\][\w./\\~-]+|\b0x[0-9a-fA-F]+|\b\d+(?:\.\d+)*\b")


def last_error(log_tail: bytes) -> str:
    """The log's last error that is not a launcher's; empty if it has none."""
    errors = _ERROR_LINE.findall(printable(plain(log_tail[-50_000:]).decode(errors="replace")))
    causes = [error for error in errors if not _AFTERMATH.search(error)]
    return " ".join((causes or errors or [""])[-1].split())[:200]


def suggested_command(log_tail: bytes) -> str:
    """An `incidents new` command, filled in from the log's last telling error and quoted for a shell."""
    if not (line := last_error(log_tail)):
        return "training-hub incidents new my-fault"
    signature = _PARTICULARS.sub("...", line).strip(". ")
    slug = "-".join(re.findall(r"[a-z0-9]+", signature.lower())[:6])[:60].strip("-") or "my-fault"
    return shlex.join(["training-hub", "incidents", "new", slug, "--title", line, "--signature", signature])
