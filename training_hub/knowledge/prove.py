"""A proof runs a record's test twice: it must pass with the fix, and fail in the expected way without it."""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from hub_compat.registry import DISABLE_VARIABLE
from training_hub.errors import ArgumentError
from training_hub.knowledge.environments import interpreter
from training_hub.knowledge.installed import STACK, Installed
from training_hub.knowledge.ledger import Ledger, Outcome, Result
from training_hub.knowledge.records import Mutation, Record
from training_hub.knowledge.repository import Repository
from training_hub.knowledge.testrun import PytestRun, import_folders, run_pytest
from training_hub.knowledge.text import read_text

TIMEOUT = 900.0


class Proof(NamedTuple):
    slug: str
    environment: str
    outcome: Outcome
    ok: bool
    """False for `failed`, and for `not-needed` where an active record claims that its fix is needed."""
    reason: str = ""
    output: str = ""
    """What pytest printed in the run that went wrong."""


def prove(repository: Repository, record: Record, environment: str | None = None, timeout: float = TIMEOUT) -> Proof:
    """Prove `record` in its own environment, or try it in another, and write the result to the ledger."""
    if not record.provable:
        lacks = "`test`, `fails_with`, and `fix: shim` or a `mutation`" if record.live else f"not to be {record.status}"
        raise ArgumentError(f"{record.slug} can't be proved: it needs {lacks}")
    environment = environment or record.environment
    ledger = Ledger(repository)
    ledger.read(record.slug)  # A newer or damaged file is refused before the minutes of testing.
    fingerprint = ledger.sources.fingerprint(record)
    python = interpreter(repository.root, environment)

    outcome, reason, output = _judge(repository, record, python, timeout)

    installed = Installed(python)
    libraries = [name for name in (*STACK, *record.affects) if name != "python"]
    # Without the local part, CPU and CUDA builds of one release give the same ledger.
    versions = {name: version.partition("+")[0] for name in libraries if (version := installed.version(name))}
    ledger.write(record.slug, environment, Result(outcome=outcome, versions=versions, **fingerprint._asdict()))
    return Proof(record.slug, environment, outcome, acceptable(record, environment, outcome), reason, output)


def acceptable(record: Record, environment: str, outcome: Outcome) -> bool:
    if outcome == "not-needed":
        return record.status != "active" or environment != record.environment
    return outcome != "failed"


def run_regressions(repository: Repository, environment: str, timeout: float) -> PytestRun | None:
    """Every test of the environment's records, in one pytest process; None if it has none."""
    records = [record for record in repository.records.values() if record.live and record.environment == environment]
    tests = sorted({record.test for record in records if record.test})
    if not tests:
        return None
    root = repository.root
    return run_pytest(interpreter(root, environment), root, tests, folders=import_folders(root), timeout=timeout)


def _judge(repository: Repository, record: Record, python: Path, timeout: float) -> tuple[Outcome, str, str]:
    root, tests, folders = repository.root, [str(record.test)], import_folders(repository.root)
    if record.mutation:
        folders += _package_parent(root, Path(record.mutation.file))
    fixed = run_pytest(python, root, tests, folders=folders, timeout=timeout)
    if complaint := fixed.complaint():
        return "failed", f"with the fix, the test does not pass: {complaint}", fixed.output

    if record.mutation:
        with tempfile.TemporaryDirectory(prefix="mutated-") as scratch:
            copy = _mutated_copy(repository, record.mutation, Path(scratch).resolve() / root.name)
            broken = run_pytest(python, copy, tests, folders=folders, timeout=timeout)
    else:
        switch = {DISABLE_VARIABLE: record.slug}
        broken = run_pytest(python, root, tests, folders=folders, timeout=timeout, variables=switch)

    expected = " ".join(str(record.fails_with).split())
    if not broken.aborted and any(expected in " ".join(failure.split()) for failure in broken.failures):
        return "simulated" if record.simulated else "proven", "", ""
    if not (complaint := broken.complaint()):
        return "not-needed", "the test passes without the fix", ""
    if broken.failures:
        complaint = f"it fails for another reason; no exception or assertion says {expected!r}"
    return "failed", f"without the fix, {complaint}", broken.output


def _package_parent(root: Path, file: Path) -> list[Path]:
    """The folder from which the package that holds `file` is imported."""
    packages = [folder for folder in file.parents if (root / folder / "__init__.py").exists()]
    return [packages[-1].parent] if packages else []


def _mutated_copy(repository: Repository, mutation: Mutation, copy: Path) -> Path:
    for name in {*repository.files, *repository.built_modules(), mutation.file}:
        if (repository.root / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(repository.root / name, copy / name)
    target = copy / mutation.file
    target.write_text(read_text(target).replace(mutation.old, mutation.new), encoding="utf-8")
    return copy
