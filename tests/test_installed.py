"""`make installed`: the package as users get it, in a new environment outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]
ROOT = Path(__file__).parents[1]
SLUG = "sft-trainer-tokenizer-argument-removed"


def run(*words, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def install_and_use(requirement, model, folder):
    run(sys.executable, "-m", "venv", folder / "env")
    run(folder / "env/bin/pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)
    command = folder / "env/bin/training-hub"
    log = "TypeError: SFTTrainer.__init__() got an unexpected keyword argument 'tokenizer'"
    assert json.loads(run(command, "diagnose", "-", "--json", input=log, cwd=folder))["matches"][0]["slug"] == SLUG
    assert "proven" in run(command, "explain", SLUG, cwd=folder)
    assert "Model: " in run(command, "demo", "--model", os.environ.get("MODEL", model), "--steps", 1, cwd=folder)
    assert (folder / "runs/demo-1/report.html").exists()


def test_wheel(tiny_llama, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    records = {path.relative_to(ROOT / "incidents").as_posix() for path in (ROOT / "incidents").rglob("*-*.*")}
    assert {f"training_hub/knowledge/shipped/{name}" for name in records} <= names
    assert {f"{SLUG}.md", f"ledger/{SLUG}.json"} <= records
    assert {"training_hub/py.typed", "hub_compat/py.typed"} <= names
    install_and_use(wheel, tiny_llama, tmp_path)


def test_git_url(tiny_llama, tmp_path):
    # With a host, since the pip that comes with Python 3.11 refuses a named requirement whose URL has none.
    install_and_use(f"training-hub @ git+file://localhost{ROOT.as_posix()}", tiny_llama, tmp_path)
