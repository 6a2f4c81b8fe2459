"""`training-hub incidents init`: sets up records, regression tests and learning in anyone's repository."""

import json
import re
import sys
from datetime import UTC, datetime
from importlib import metadata, resources
from pathlib import Path
from string import Template

from training_hub.knowledge.render import AGENTS_FILE
from training_hub.knowledge.text import read_text
from training_hub.learn.checkouts import write_files
from training_hub.learn.config import CONFIG_PATH
from training_hub.learn.git import ask, origin

WORKFLOWS = ("learn.yml", "learn-publish.yml")

_OTHER_AGENTS_FILES = ("CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md")
_README = """\
# Incidents

Each file here is one fault: what it looks like, its cause, its fix, and a test that fails without that fix.
`ledger/` is generated.

| Command | Does |
|---|---|
| `training-hub diagnose LOG` | finds the incidents that explain a log |
| `training-hub incidents new SLUG` | starts a record, and its test under `tests/incidents/` |
| `training-hub incidents prove SLUG` | runs the test with and without the fix |
| `training-hub incidents lint` | checks the records against the code; run it in CI |
| `training-hub incidents site` | builds a site of the records, with a box for pasting a log |
| `training-hub learn` | drafts records from merged pull requests, as `.github/learn.toml` says |
"""
_POINTER = """\
Known faults are recorded in `incidents/`. When something fails, run `training-hub diagnose LOG` first.

## Rules from incidents

<!-- generated: rules -->
<!-- end generated -->
"""


class _Template(Template):
    delimiter = "%"  # workflows are full of dollar signs


def init_repository(root: Path) -> list[Path]:
    """Writes the files that are missing, never over one that exists, and points AGENTS.md at the records."""
    server, name = origin(root) or ("", "")
    source = _install_source()
    values = {
        "repo": name if server == "https://github.com" else ".",
        "since": datetime.now(UTC).date().isoformat(),
        "branch": _default_branch(root),
        "source": source,
        "prose": json.dumps([AGENTS_FILE, *(name for name in _OTHER_AGENTS_FILES if (root / name).is_file())]),
    }
    wanted = {
        "incidents/README.md": _README,
        "tests/incidents/.gitkeep": "",
        AGENTS_FILE: f"# Working in this repository\n\n{_POINTER}",
        CONFIG_PATH: template("learn.toml", **values),
        **{f".github/workflows/{workflow}": template(workflow, **values) for workflow in WORKFLOWS},
    }
    missing = {path: text for path, text in wanted.items() if not (root / path).exists()}
    write_files(root, missing)
    if not source and any(path.endswith(WORKFLOWS) for path in missing):
        advice = "before the workflows can run on GitHub, set the repository variable TRAINING_HUB_SOURCE"
        print(f"{advice} to git+URL of training-hub", file=sys.stderr)
    return [root / path for path in missing] + _add_pointer(root)


def _add_pointer(root: Path) -> list[Path]:
    """Appends to their AGENTS.md, in its own line endings."""
    path = root / AGENTS_FILE
    if not path.resolve().is_relative_to(root.resolve()) or "training-hub diagnose" in (text := read_text(path)):
        return []
    pointer = _POINTER.partition("\n\n")[0] + "\n" if "<!-- generated: rules -->" in text else _POINTER
    newline = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
    path.write_text(f"{text.rstrip()}\n\n## Incidents\n\n{pointer}", encoding="utf-8", newline=newline)
    return [path]


def template(name: str, **values: str) -> str:
    return _Template(resources.files(__package__).joinpath("templates", name).read_text()).substitute(values)


def _default_branch(root: Path) -> str:
    remote = (ask(root, "symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD") or "").removeprefix("origin/")
    usual = [name for name in ("main", "master") if ask(root, "rev-parse", "--verify", "--quiet", f"refs/heads/{name}")]
    current = ask(root, "symbolic-ref", "--quiet", "--short", "HEAD") or ""
    return next(name for name in (remote, *usual, current, "main") if re.fullmatch(r"[\w./-]+", name))


def _install_source() -> str:
    """Where this copy came from, if a workflow can install it from there. The name on PyPI is another project's."""
    try:
        direct = json.loads(metadata.distribution("training-hub").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return ""
    if "vcs_info" in direct and re.fullmatch(r"https://[\w./-]+", direct["url"]):
        return f"git+{direct['url']}@{direct['vcs_info']['commit_id']}"
    return ""
