"""`training-hub diagnose`: which incidents explain a log."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from training_hub.errors import ArgumentError
from training_hub.knowledge.diagnose import as_match, describe, diagnose_stream
from training_hub.knowledge.logs import UNREADABLE, unpacked
from training_hub.knowledge.repository import merged_records, visible_repositories, warn_of_broken_records
from training_hub.knowledge.search import search
from training_hub.knowledge.text import printable
from training_hub.knowledge.unexplained import last_error, suggested_command

MOST_RELATED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "log", nargs="?", metavar="LOG", help="a file, plain or as gz, xz or bz2; - or nothing reads stdin"
    )
    parser.add_argument("--json", action="store_true", help="print the matches as JSON, best first")


def run(args: argparse.Namespace) -> int:
    repositories = visible_repositories()
    warn_of_broken_records(repositories)
    records = [record for _, record in merged_records(repositories)]
    with _open_log(args.log) as stream:
        matches, tail = diagnose_stream(stream, records)
    words = "" if matches else last_error(tail) or tail[-500:].decode(errors="replace")
    related = list(map(as_match, search(records, words, MOST_RELATED)))
    if args.json:
        found = {"matches": matches, "related": related}
        print(json.dumps({name: [match._asdict() for match in some] for name, some in found.items()}, indent=2))
    elif matches:
        print(printable("\n\n".join(map(describe, matches))))
    elif not tail.strip():
        print("no match: the log is empty. Errors go to stderr, so pipe them too: COMMAND 2>&1 | training-hub diagnose")
    else:
        print(f"no match: no incident on record explains this log. To record one:\n  {suggested_command(tail)}")
        if related:
            print("Guesses, from shared words alone:")
            print(printable("\n".join(f"  {match.slug}: {match.title}" for match in related)))
    return 0


@contextlib.contextmanager
def _open_log(name: str | None) -> Iterator[IO[bytes]]:
    if name is None and sys.stdin.isatty():
        raise ArgumentError("name a log file, or pipe one in: training-hub diagnose train.log")
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if name in (None, "-") else Path(str(name)).open("rb") as file:
            yield unpacked(file)
    except UNREADABLE as error:
        reason = getattr(error, "strerror", None) or error
        raise ArgumentError(f"can't read the log {name or '-'}: {reason}. Give a text file, or pipe one in") from error
