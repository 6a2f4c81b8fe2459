"""Each kind of file in a run's folder and in the cache is damaged in turn. A call then ends right, or says why not."""

import random
import re
import shutil
from pathlib import Path

import pytest

from tests.support.runs import CHATS, After, largest_difference, slow, train_here
from tests.support.tiny import read_jsonl
from training_hub import TrainingHubError
from training_hub.runs.report import write_report

STEPS = 3
CALLS = {"lora_sft": {"eval_data_path": CHATS[:2], "save_steps": 1}, "grpo": {"save_steps": 1}}


def truncate(path, other, rng):
    path.write_bytes(path.read_bytes()[: rng.randrange(max(path.stat().st_size - 2, 1))])


def zero(path, other, rng):
    content = bytearray(path.read_bytes())
    start = rng.randrange(max(len(content) - 2, 1))
    content[start : start + 2048] = bytes(len(content[start : start + 2048]))
    path.write_bytes(content)


def remove(path, other, rng):
    path.unlink()


def replace(path, other, rng):
    shutil.copyfile(other, path)


def kinds(root):
    """One file of each kind: of the newest checkpoint, and of any one entry of the cache."""
    paths = sorted(path.relative_to(root) for path in root.rglob("*") if path.is_file() and path.stat().st_size)
    return {re.sub(r"[0-9a-f]{16,}|\d+", "N", path.as_posix()): path for path in paths}


@pytest.mark.parametrize(("call", "stops_at"), [("lora_sft", STEPS), *slow(("lora_sft", 2), ("grpo", 2))])
def test_damage_ends_in_the_right_weights_or_a_clear_error(tiny_llama, tmp_path, monkeypatch, call, stops_at):
    def train(root, **changes):
        monkeypatch.setenv("TRAINING_HUB_CACHE", str(root / "cache"))
        return train_here(call, tiny_llama, root / "run", STEPS, **CALLS[call] | changes)

    whole, stop = train(tmp_path / "whole"), After(stops_at, stop=True)
    train(tmp_path / "ours", callbacks=stop)
    train(tmp_path / "theirs", callbacks=stop, seed=1, **({"data_path": CHATS[::-1]} if call != "grpo" else {}))
    ours, theirs, rng = kinds(tmp_path / "ours"), kinds(tmp_path / "theirs"), random.Random(0)
    assert {"run/run.json", "run/resume/step_N/state.safetensors"} < ours.keys()
    assert any(kind.startswith("cache/") for kind in ours)

    refused = set()
    for kind, path in ours.items():
        is_exported = "samples_N" in kind  # they are many, and one check covers them all
        for damage in rng.sample([truncate, zero, remove, replace], 1 if is_exported else 4):
            shutil.rmtree(root := tmp_path / "damaged", ignore_errors=True)
            shutil.copytree(tmp_path / "ours", root)
            damage(root / path, tmp_path / "theirs" / theirs[kind], rng)
            case = f"{damage.__name__} {path}"
            try:
                result = train(root)
            except TrainingHubError as error:
                assert "force_resume" in str(error), case
                refused.add(kind)
                continue
            assert largest_difference(result["checkpoint_path"], whole["checkpoint_path"]) == 0, case
            logged = [row["loss"] for row in read_jsonl(root / "run/training_metrics.jsonl")]
            assert result["loss_history"] == logged == whole["loss_history"], case
            assert result["eval_history"][-1:] == whole["eval_history"][-1:], case
            for name in ("config.json", "tokenizer.json"):
                assert len({Path(each["checkpoint_path"], name).read_bytes() for each in (result, whole)}) == 1, case
            write_report(root / "run")
    assert refused == {"run/run.json"}
