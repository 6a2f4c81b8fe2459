"""Which incidents explain a log."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from typing import IO

from training_hub.knowledge.matching import Diagnosis, Known, Match, Matcher
from training_hub.knowledge.records import SHIM, Record
from training_hub.knowledge.repository import merged_records, visible_repositories
from training_hub.knowledge.spellings import old_spellings

__all__ = ["Diagnosis", "Match", "as_match", "describe", "diagnose_stream", "diagnose_text", "known"]


def as_match(record: Record) -> Match:
    return Match(record.slug, record.title, record.advice)


def describe(match: Match) -> str:
    return f"{match.slug}: {match.title}\n{textwrap.indent(match.fix, '  ')}\n  More: training-hub explain {match.slug}"


def diagnose_text(text: str) -> list[Match]:
    """The incidents that explain `text`, best first. Records that can't be read are passed over."""
    if not text.strip():  # as in the report of every healthy run, which then reads no record
        return []
    records = [record for _, record in merged_records(visible_repositories())]
    return diagnose_stream(io.BytesIO(text.encode(errors="replace")), records).matches


def diagnose_stream(stream: IO[bytes], records: Iterable[Record]) -> Diagnosis:
    return Matcher(known(records)).diagnose(stream)


def known(records: Iterable[Record]) -> list[Known]:
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for each in old_spellings():
        spellings[each.slug][each.error] = each.advice
    return [
        Known(
            slug=record.slug,
            title=record.title,
            advice=record.advice,
            kind=record.kind,
            secondary=record.secondary,
            ranges=record.ranges,
            signatures=record.signatures,
            spellings=spellings[record.slug] if record.fix == SHIM else {},
        )
        for record in records
        if record.live
    ]
