import errno
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from tests.support.runs import CHATS, After, contents, largest_difference, train_here
from tests.support.tiny import read_jsonl, save_tiny
from training_hub import TrainingHubCallback
from training_hub.errors import DivergedError, ResumeError, TrainingError
from training_hub.runs.folder import RunFolder
from training_hub.trainer import optimizer


class StopAt(TrainingHubCallback):
    def __init__(self, step):
        self.step, self.seen = step, []

    def on_step_end(self, context):
        self.seen.append(context.step)
        context.control.should_training_stop = context.step == self.step


def steps_logged(folder):
    return [row["step"] for row in read_jsonl(folder / "training_metrics.jsonl")]


@pytest.fixture(scope="module")
def with_dropout(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("gpt2"), "gpt2")


@pytest.mark.parametrize(
    ("call", "changes"),
    [
        ("sft", {"warmup_steps": 2}),
        ("osft", {}),
        ("lora_sft", {"lora_dropout": 0.2}),
        ("grpo", {"beta": 0.1}),
        ("lora_grpo", {"num_passes": 2, "lr_scheduler": "cosine"}),
    ],
)
def test_a_resumed_run_is_bit_identical(with_dropout, tmp_path, call, changes):
    whole = train_here(call, with_dropout, tmp_path / "whole", steps=6, **changes)
    part = train_here(call, with_dropout, tmp_path / "part", steps=6, callbacks=StopAt(4), **changes)
    assert (part["steps"], part["stopped_early"]) == (4, True)
    moved = (tmp_path / "part").rename(tmp_path / "moved")
    watcher = StopAt(None)
    rest = train_here(call, with_dropout, moved, steps=6, callbacks=watcher, save_steps=1, stall_timeout=9, **changes)
    assert watcher.seen == [5, 6]
    assert largest_difference(whole["checkpoint_path"], rest["checkpoint_path"]) == 0
    assert rest["loss_history"] == whole["loss_history"]
    assert steps_logged(moved) == [1, 2, 3, 4, 5, 6]
    assert {path.suffix for path in (moved / "resume").rglob("*.*")} == {".json", ".safetensors"}


def test_a_finished_folder_trains_nothing_and_more_steps_continue_it(tiny_llama, tmp_path, caplog):
    caplog.set_level("INFO", "training_hub")
    first, watcher = train_here("grpo", tiny_llama, tmp_path / "a", steps=2), StopAt(None)
    assert train_here("grpo", tiny_llama, tmp_path / "a", steps=2, callbacks=watcher) == first
    assert "trained nothing" in caplog.text
    longer = train_here("grpo", tiny_llama, tmp_path / "a", steps=4, callbacks=watcher)
    assert watcher.seen == [3, 4]
    unbroken = train_here("grpo", tiny_llama, tmp_path / "b", steps=4)
    assert largest_difference(longer["checkpoint_path"], unbroken["checkpoint_path"]) == 0
    with pytest.raises(ResumeError, match="has trained 4 steps, and this call asks for 3"):
        train_here("grpo", tiny_llama, tmp_path / "a", steps=3)


def test_a_finished_run_without_its_checkpoints_is_not_started_again(tiny_llama, tmp_path):
    first = train_here("sft", tiny_llama, tmp_path)
    shutil.rmtree(tmp_path / "resume")
    with pytest.raises(ResumeError, match="samples_10 as model_path"):
        train_here("sft", tiny_llama, tmp_path, steps=4)
    assert train_here("sft", tiny_llama, tmp_path) == first


def test_a_lost_export_is_made_again(tiny_llama, tmp_path):
    first = train_here("osft", tiny_llama, tmp_path / "run")
    shutil.move(first["checkpoint_path"], tmp_path / "kept")
    assert (
        largest_difference(train_here("osft", tiny_llama, tmp_path / "run")["checkpoint_path"], tmp_path / "kept") == 0
    )


@pytest.mark.parametrize(
    ("call", "changes", "named"),
    [
        ("sft", {"learning_rate": 0.5}, r"learning_rate \(was 0.001, now 0.5\)"),
        ("sft", {"data_path": CHATS[1:]}, "data"),
        ("grpo", {"reward_fn": lambda solution_str: len(solution_str)}, "reward"),
    ],
)
def test_another_run_is_refused_unless_forced(tiny_llama, tmp_path, call, changes, named):
    train_here(call, tiny_llama, tmp_path, steps=1)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.json*")}
    with pytest.raises(ResumeError, match=f"{named}.*force_resume=True"):
        train_here(call, tiny_llama, tmp_path, steps=2, **changes)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.json*")}
    assert train_here(call, tiny_llama, tmp_path, steps=2, force_resume=True, **changes)["steps"] == 2


def test_the_model_is_known_by_its_content(tiny_llama, tmp_path):
    train_here("sft", tiny_llama, tmp_path / "run", steps=1)
    assert train_here("sft", shutil.copytree(tiny_llama, tmp_path / "copy"), tmp_path / "run", steps=2)["steps"] == 2
    with pytest.raises(ResumeError, match="the model's weights"):
        train_here("sft", save_tiny(tmp_path / "copy", seed=1), tmp_path / "run")


def flip_a_byte(folder):
    content = bytearray((folder / "state.safetensors").read_bytes())
    content[-100] ^= 1
    (folder / "state.safetensors").write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_byte,
        lambda folder: (folder / "state.safetensors").write_bytes(b""),
        lambda folder: (folder / "state.safetensors").unlink(),
        lambda folder: (folder / "complete.json").write_text("{"),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tiny_llama, tmp_path, damage):
    whole = train_here("sft", tiny_llama, tmp_path / "whole", steps=5)
    train_here("sft", tiny_llama, tmp_path / "run", steps=5, save_steps=1, callbacks=StopAt(3))
    assert sorted(path.name for path in (tmp_path / "run/resume").iterdir()) == ["step_2", "step_3"]
    damage(tmp_path / "run/resume/step_3")
    with (tmp_path / "run/training_metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "lo')
    rest = train_here("sft", tiny_llama, tmp_path / "run", steps=5)
    assert "step 3 is damaged" in rest["warnings"][0]
    assert largest_difference(whole["checkpoint_path"], rest["checkpoint_path"]) == 0
    assert steps_logged(tmp_path / "run") == [1, 2, 3, 4, 5]


def test_a_full_disk_leaves_the_last_checkpoint_whole(tiny_llama, tmp_path, monkeypatch):
    def fill_the_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    train_here("sft", tiny_llama, tmp_path, callbacks=StopAt(1), save_total_limit=1)
    monkeypatch.setattr(optimizer, "save_file", fill_the_disk)
    with pytest.raises(TrainingError, match="disk is full"):
        train_here("sft", tiny_llama, tmp_path, save_total_limit=1)
    assert [path.name for path in (tmp_path / "resume").iterdir()] == ["step_1"]
    assert RunFolder(tmp_path).checkpoints.latest()[0].step == 1


@pytest.mark.parametrize("steps", [2, 5])
@pytest.mark.parametrize("call", ["sft", "lora_sft", "grpo"])
def test_divergence_is_an_error_and_keeps_the_last_good_checkpoint(tiny_llama, tmp_path, call, steps):
    train_here(call, tiny_llama, tmp_path, steps=1)
    with pytest.raises(DivergedError, match=r"last good checkpoint is .*step_1\. Lower learning_rate"):
        train_here(call, tiny_llama, tmp_path, steps=steps, learning_rate=1e9, force_resume=True)
    assert RunFolder(tmp_path).checkpoints.steps() == [1]
    assert len(list((tmp_path / "hf_format").iterdir())) == 1
    assert not (tmp_path / "training_results.json").exists()
    assert torch.tensor([row["loss"] for row in read_jsonl(tmp_path / "training_metrics.jsonl")]).isfinite().all()


def test_a_folder_in_use_is_refused(tiny_llama, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(ResumeError, match="in use"):
        train_here("sft", tiny_llama, tmp_path)


@pytest.mark.parametrize("name", ["run.json", "resume/step_1/complete.json", "training_results.json"])
def test_a_newer_format_is_refused(tiny_llama, tmp_path, name):
    train_here("sft", tiny_llama, tmp_path, steps=1)
    (tmp_path / name).write_text(json.dumps(json.loads((tmp_path / name).read_text()) | {"format": 99}))
    with pytest.raises(ResumeError, match="format 99"):
        train_here("sft", tiny_llama, tmp_path, steps=2)


def test_a_refused_forced_call_changes_nothing(tiny_llama, tmp_path):
    first = train_here("lora_sft", tiny_llama, tmp_path, lora_r=2)
    before = contents(tmp_path)
    with pytest.raises(ResumeError, match="trained other weights"):
        train_here("lora_sft", tiny_llama, tmp_path, steps=5, lora_r=4, force_resume=True)
    assert contents(tmp_path) == before
    assert train_here("lora_sft", tiny_llama, tmp_path, lora_r=2) == first


def test_a_run_that_a_callback_stopped_stays_stopped(tiny_llama, tmp_path):
    used = StopAt(2)
    first = train_here("sft", tiny_llama, tmp_path, steps=6, callbacks=used)
    before = contents(tmp_path)
    for callback in (StopAt(2), used):
        assert train_here("sft", tiny_llama, tmp_path, steps=6, callbacks=callback) == first
    assert contents(tmp_path) == before
    assert train_here("sft", tiny_llama, tmp_path, steps=6)["steps"] == 6


def test_an_edited_helper_that_the_reward_imports_is_another_reward(tiny_llama, tmp_path, monkeypatch):
    def reward(solution_str):
        from edited_helper import score

        return score(solution_str)

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_helper.py").write_text("def score(text):\n    return len(text)\n")
    train_here("grpo", tiny_llama, tmp_path / "run", steps=1, reward_fn=reward)
    (tmp_path / "edited_helper.py").write_text("def score(text):\n    return -len(text)\n")
    monkeypatch.delitem(sys.modules, "edited_helper", raising=False)
    with pytest.raises(ResumeError, match="the reward's code"):
        train_here("grpo", tiny_llama, tmp_path / "run", steps=2, reward_fn=reward)


@pytest.mark.parametrize("is_in_place", [True, False])
def test_an_adapter_is_never_merged_into_another_base(tmp_path, is_in_place):
    base, other = (Path(save_tiny(tmp_path / str(seed), seed=seed), "model.safetensors") for seed in (0, 1))
    whole, original = train_here("lora_sft", base.parent, tmp_path / "whole"), base.read_bytes()
    swap = After(1, lambda: (shutil.copyfile if is_in_place else os.replace)(other, base))
    with pytest.raises(TrainingError, match="changed while this run was using them"):
        train_here("lora_sft", base.parent, tmp_path / "run", callbacks=swap)
    base.write_bytes(original)
    result = train_here("lora_sft", base.parent, tmp_path / "run")
    assert largest_difference(result["checkpoint_path"], whole["checkpoint_path"]) == 0
