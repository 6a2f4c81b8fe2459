"""A small repository with one guard, its record and its test."""

import shutil
import subprocess
import textwrap
from pathlib import Path

import yaml

import hub_compat
from training_hub.knowledge.ledger import Ledger, Result
from training_hub.knowledge.repository import Repository

SLUG = "negative-width"
RECORD = f"incidents/{SLUG}.md"
TEST = "tests/incidents/test_negative_width.py"
SOURCE = "src/toy/width.py"
BODY = "## Symptom\n\nIt breaks.\n\n## Cause\n\nA bug.\n\n## Fix\n\nClamp the\nwidth.\n\nMore detail.\n"
MARKUP = "<img src=x onerror=alert(1)> **bold** [link](https://example.org) `<b>` | &amp;"
GUARD = {
    "fix": f"{SOURCE}::clamp",
    "test": TEST,
    "fails_with": "width is negative",
    "mutation": {"file": SOURCE, "old": "max(width, 0)", "new": "width"},
}


class Toy:
    def __init__(self, root: Path):
        self.root = root
        (root / "incidents").mkdir(parents=True)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def edit(self, name, old, new):
        assert old in self.read(name)
        (self.root / name).write_text(self.read(name).replace(old, new), encoding="utf-8")

    def record(self, slug=SLUG, body=BODY, **fields):
        front = yaml.safe_dump({"schema": 1, "title": f"About {slug}", "kind": "crash", **fields}, sort_keys=False)
        return self.write(f"incidents/{slug}.md", f"---\n{front}---\n{body}")

    def add_guard(self, **fields):
        self.write("src/toy/__init__.py", "")
        self.write(SOURCE, "def clamp(width):\n    return max(width, 0)\n\n\ndef other():\n    return 1\n")
        self.write_test('assert clamp(-1) == 0, "width is negative"')
        self.record(**GUARD | fields)

    def add_for_a_site(self):
        """A proven record, the one that it superseded, and one full of markup."""
        self.add_guard(affects={"trl": ">=0.16"}, supersedes=["earlier"], sources=["https://example.org/1"])
        self.record("earlier")
        body = BODY.replace("Clamp the", "<img src=x onerror=alert(1)>")
        body += "\n<script>alert(1)</script>\n\n![a](https://example.org/a.png) [b](javascript:alert(1))\n"
        self.record("marked-up", title=MARKUP, signatures=[MARKUP], body=body)
        self.vouch(versions={"trl": "1.20.0"})
        self.vouch("oldest", versions={"trl": "0.20.0"})

    def write_test(self, body, decorator=""):
        imports = "import os, subprocess, sys, time\nimport pytest\nfrom toy.width import clamp\n\n"
        self.write(TEST, f"{imports}{decorator}\ndef test_it():\n{textwrap.indent(textwrap.dedent(body), '    ')}\n")

    def add_compat(self):
        """The real registry with no shims, which makes this a checkout of training-hub."""
        package = Path(hub_compat.__file__).parent
        shutil.copytree(package, self.root / "compat/hub_compat", ignore=shutil.ignore_patterns("shims", "__pycache__"))
        self.write("compat/hub_compat/shims/__init__.py", "")
        shutil.copy(package.parents[1] / "docs/variables.md", self.write("docs/variables.md", ""))
        rows = [line.split("`")[1] for line in self.read("docs/variables.md").splitlines() if line.startswith("| `")]
        self.write("training_hub/settings.py", f"VARIABLES = {rows}\n")

    def git(self, *words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *identity, *words], cwd=self.root, check=True, capture_output=True)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "A change")

    def vouch(self, environment="default", versions=None):
        """Write the ledger as a successful `prove` would, without its two pytest runs."""
        ledger = Ledger(Repository(self.root))
        for record in ledger.repository.records.values():
            if record.provable:
                hashes = ledger.sources.fingerprint(record)._asdict()
                ledger.write(record.slug, environment, Result(outcome="proven", versions=versions or {}, **hashes))
