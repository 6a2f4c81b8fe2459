"""`make examples`. They run on a tiny random model, or with MODEL set, on that one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.data.templates import save_tiny_for
from tests.support.tiny import read_jsonl

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def model(tiny_llama):
    return os.environ.get("MODEL", tiny_llama)


@pytest.mark.parametrize("name", ["sft", "lora_sft", "osft", "grpo", "lora_grpo"])
def test_script(name, model, tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLES / f"{name}.py", model], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.split("Model: ")[1].strip(), "model.safetensors").exists()


@pytest.mark.parametrize("name", ["minesweeper", "tool_agent", "reasoning_tasks"])
def test_a_step_of_a_longer_example(name, tmp_path):
    if name == "reasoning_tasks":
        pytest.importorskip("reasoning_gym")
    tiny = save_tiny_for("qwen3", tmp_path / "model")
    command = [sys.executable, EXAMPLES / f"{name}.py", os.environ.get("MODEL", tiny), "run", "1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [row["eval_unscored"] for row in read_jsonl(tmp_path / "run/eval_metrics.jsonl")] == [0, 0]


def test_sft_then_grpo(model, tmp_path):
    command = [sys.executable, EXAMPLES / "sft_then_grpo.py", model, "run", "4"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.split("Model: ")[1].strip(), "model.safetensors").exists()
    assert len(read_jsonl(tmp_path / "run/test/baseline_completions.jsonl")) == 64


def test_notebook(model, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("MODEL", model)
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=500)
    assert notebook.cells[2].outputs[-1].data["text/plain"].count(",") == 2  # the callback saw three steps
    assert "Name a bird." in "".join(output.get("text", "") for output in notebook.cells[-1].outputs)
