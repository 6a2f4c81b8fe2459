"""`make examples`. The calls on ART and verl are with those backends' tests."""

from pathlib import Path

import pytest

from tests.support.peer_calls import run_peer_call
from tests.support.tiny import save_tiny

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "steps"), [("sft", 6), ("osft", 1), ("lora_sft", 24), ("grpo", 1)])
def test_a_call_from_the_peers_readme_runs(name, steps, tmp_path):
    result = run_peer_call(name, save_tiny(tmp_path / "model"), tmp_path)
    assert result["steps"] == steps
    assert Path(result["checkpoint_path"], "model.safetensors").exists()
