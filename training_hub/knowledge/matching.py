"""Matching a log against what is known. The site runs this in the browser, where only `packaging` can be imported."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, NamedTuple

from training_hub.knowledge import missing_names
from training_hub.knowledge.logs import chunks, plain, squeeze
from training_hub.knowledge.ranges import contains
from training_hub.knowledge.signatures import NEAR, Pattern, Scanner

# Versions are printed as a run starts or in the report below its error, so only a long log's ends are read for them.
_END_BYTES = 1 << 20
# A warning, or the timeout that follows another rank's crash, explains less than the crash.
_WEAKER_KINDS = {"hang": 1, "silent": 2}
_WARNING = re.compile("warn")
_PYTHON_WARNING = re.compile(r"(?<=\w)warning: ")
_FAILURE = re.compile(r"\w(?:error|exception): |core dumped")


class Known(NamedTuple):
    """What matching needs of a record. It can be stored as JSON."""

    slug: str
    title: str
    advice: str
    kind: str
    secondary: bool
    ranges: Mapping[str, Sequence[str]]
    """By library. Any one of them is affected."""
    signatures: Sequence[Sequence[str]]
    spellings: Mapping[str, str]
    """The error of each old spelling that its shim translates, with what to write instead."""

    def covers(self, library: str, version: str) -> bool:
        return any(contains(wanted, version) for wanted in self.ranges[library])


class Match(NamedTuple):
    slug: str
    title: str
    fix: str


class Diagnosis(NamedTuple):
    matches: list[Match]
    """Best first."""
    tail: bytes
    """The end of the log, as UTF-8."""


class Matcher:
    def __init__(self, records: Sequence[Known]) -> None:
        self._owners = {Pattern(entry): record for record in records for entry in record.signatures}
        self._spellings: dict[Pattern, str] = {}
        for record in records:
            for error, advice in record.spellings.items():
                pattern = Pattern([error])
                self._owners[pattern], self._spellings[pattern] = record, advice
        self._scanner = Scanner(self._owners)

    def diagnose(self, stream: IO[bytes]) -> Diagnosis:
        seen: set[Pattern] = set()
        head = tail = overlap = b""
        for chunk in chunks(stream):
            text = overlap + squeeze(plain(chunk))
            seen.update(self._scanner.scan(text, skip=seen))
            overlap = text[-3 * NEAR :]
            head, tail = head or chunk, (tail + chunk)[-_END_BYTES:]

        found = {pattern: self._owners[pattern] for pattern in seen}
        ends = plain(tail if tail.startswith(head) else head + b"\n" + tail).decode(errors="replace")
        lowered = ends.lower()
        ranked = _ranked(found, lowered) if found else []

        # A record that names the missing name replaces the index's answer, unless the log's release predates the name.
        answers = missing_names.answers(ends, lambda library: versions_in(lowered, library.replace("_", "-")))
        owning = {
            answer: {found[each].slug for each in found if squeeze(answer.name.encode()) in b" ".join(each.pieces)}
            for answer in answers
            if not answer.too_old
        }
        named = set().union(*owning.values())
        matches = [Match(record.slug, record.title, self._fix(record, found)) for record in ranked]
        indexed = [Match(missing_names.SLUG, answer.title, answer.fix) for answer in answers if not owning.get(answer)]
        first = [match for match in matches if match.slug in named]
        return Diagnosis(first + indexed + [match for match in matches if match not in first], tail)

    def _fix(self, record: Known, found: Mapping[Pattern, Known]) -> str:
        """A record's advice covers the names in its signatures. For another name, its row in the table has it."""
        rows = [self._spellings.get(pattern) for pattern, owner in found.items() if owner is record]
        return "\n".join([*sorted(set(filter(None, rows)) if all(rows) else ()), record.advice])


def _ranked(found: dict[Pattern, Known], text: str) -> list[Known]:
    libraries = {library for record in found.values() for library in record.ranges}
    versions = {library: versions_in(text, library) for library in libraries}
    warned = _only_on(_WARNING, text, found)
    # Beside an exception, Python's warning of a failure that has not happened explains nothing.
    foretold = _only_on(_PYTHON_WARNING, text, warned) if warned and _FAILURE.search(text) else set()

    def rank(pattern: Pattern) -> tuple[bool, bool, int, bool, int, str]:
        record = found[pattern]
        verdicts = [any(record.covers(name, v) for v in versions[name]) for name in record.ranges if versions[name]]
        weakness = _WEAKER_KINDS.get(record.kind, record.secondary)
        return pattern in warned, not all(verdicts), weakness, not verdicts, -pattern.length, record.slug

    kept = [pattern for pattern, record in found.items() if pattern not in foretold or record.kind in _WEAKER_KINDS]
    return list({found[pattern].slug: found[pattern] for pattern in sorted(kept, key=rank)}.values())


def _only_on(warning: re.Pattern[str], text: str, patterns: Iterable[Pattern]) -> set[Pattern]:
    """The patterns that `text` holds on lines with such a warning, and on no others."""
    lines = text.split("\n")
    warnings = dict.fromkeys(line for line in lines if warning.search(line) and "error" not in line)
    squeezed = squeeze("\n".join(warnings).encode())
    suspects = [pattern for pattern in patterns if pattern.occurs_in(squeezed)]
    rest = squeeze("\n".join(line for line in lines if line not in warnings).encode()) if suspects else b""
    return {pattern for pattern in suspects if not pattern.occurs_in(rest)}


def versions_in(text: str, library: str) -> set[str]:
    """From `trl==0.20.0`, `trl 0.20.0`, `trl version: 0.20.0`, `trl-0.20.0.dist-info` and the like, in lower case."""
    name = "[-_.]".join(map(re.escape, library.split("-")))
    pattern = rf"{name}[`*]*(?:[ _.]+version_*)?['\"]?[ \t:=(|@*-]{{1,60}}['\"]?v?(\d{{1,9}}(?:\.\d{{1,9}}){{1,5}})"
    found = re.finditer(pattern, text)
    return {each[1] for each in found if not re.match(r"[\w-]", text[max(0, each.start() - 1) : each.start()])}
