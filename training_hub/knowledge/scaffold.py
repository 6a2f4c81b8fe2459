"""Starting a new incident: its record and its test."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from training_hub.errors import ArgumentError
from training_hub.knowledge.records import SCHEMA, SLUG, RecordError, load_record

PLACEHOLDER = "TODO"

_RECORD = """\
---
{fields}\
# Once the fault is handled, fill these in and run `training-hub incidents prove {slug}`.
# fails_with: "text in the test's failure when the fix is out"
# fix: path/to/file.py::function
# mutation: {{file: path/to/file.py, old: "the fix", new: "what stood there before"}}
---
## Symptom

{todo}: what someone sees.

## Cause

{todo}: why it happens, and since which release.

## Fix

{todo}: what to do. `diagnose` prints this paragraph alone.
"""

_TEST = """\
import pytest


def test_{name}():
    pytest.fail("{todo}: reproduce the fault on the real library, and assert what the fix gives")
"""


def new_incident(
    root: Path,
    slug: str,
    *,
    title: str | None = None,
    kind: str = "crash",
    affects: Mapping[str, str] | None = None,
    signatures: Sequence[str] = (),
    sources: Sequence[str] = (),
) -> list[Path]:
    """Write the record and a test that fails until it is written, and return their paths."""
    if not SLUG.fullmatch(slug) or len(slug) > 100:
        raise ArgumentError(f"{slug!r} is not a slug; use up to 100 lower-case letters, digits and hyphens")
    name = slug.replace("-", "_")
    record, test = root / "incidents" / f"{slug}.md", root / "tests" / "incidents" / f"test_{name}.py"
    for path in (record, test):
        if path.exists():
            raise ArgumentError(f"{path} exists already; edit it, or choose another slug")
    fields = {
        "schema": SCHEMA,
        "title": title or f"{PLACEHOLDER} say in one line what goes wrong",
        "kind": kind,
        "status": "active",
        "affects": dict(affects or {}),
        "signatures": list(signatures),
        "sources": list(sources),
        "test": test.relative_to(root).as_posix(),
    }
    front = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=1000)
    text = _RECORD.format(fields=front, slug=slug, todo=PLACEHOLDER)
    _check(text)
    for path, content in ((record, text), (test, _TEST.format(name=name, todo=PLACEHOLDER))):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    return [record, test]


def _check(text: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "draft.md")
        draft.write_text(text, encoding="utf-8")
        try:
            load_record(draft)
        except RecordError as error:
            raise ArgumentError("; ".join(problem.message for problem in error.problems)) from error
