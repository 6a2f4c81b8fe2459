"""The GPU check and the GPU tests, in a Python that has only torch, transformers, peft and pytest."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def with_requirements(names):
    found, waiting = {}, list(names)
    while waiting:
        # Some releases of transformers bring pydantic, and others don't.
        if (each := distribution(waiting.pop())).name not in (*found, "pydantic"):
            found[each.name] = each
            needs = map(Requirement, each.requires or ())
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found.values()


def test_it_names_what_to_carry_and_then_passes(tmp_path, pytestconfig):
    venv.create(tmp_path / "bare", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "bare"}))
    for package in with_requirements(["torch", "transformers", "peft", "pytest"]):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__", *os.listdir(site)}:  # noqa: PTH208
            (site / top).symlink_to(package.locate_file(top))
    checkout = tmp_path / "checkout"
    shutil.copytree(pytestconfig.rootpath, checkout, ignore=shutil.ignore_patterns(".*", "wheels"))

    def run(python, *arguments, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
        return subprocess.run([python, "-m", *arguments], cwd=checkout, env=environment, text=True, capture_output=True)

    bare = tmp_path / "bare/bin/python"
    refused = run(bare, "benchmarks.gpu")
    assert refused.returncode == 2
    assert "pydantic" in refused.stderr
    fetched = run(sys.executable, *refused.stderr.splitlines()[-1].split()[2:])
    assert fetched.returncode == 0, fetched.stderr

    checked = run(bare, "benchmarks.gpu")
    print(checked.stdout)
    assert checked.returncode == 0, checked.stderr
    assert all(f"| {call} |" in checked.stdout for call in ("sft", "lora_sft", "osft", "grpo", "lora_grpo"))
    assert "trl is not installed" in checked.stdout
    tested = run(bare, "pytest", "-m", "gpu", PYTHONPATH=".:compat")
    assert tested.returncode == 0, tested.stdout + tested.stderr
