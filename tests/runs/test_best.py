"""Held-out sets, and keeping the checkpoint that scored best on them."""

import shutil
from pathlib import Path

import pytest

from tests.support.runs import CHATS, QUESTIONS, After, contents, largest_difference, slow, train_here
from tests.support.tiny import chat, read_jsonl, write_jsonl
from training_hub import api
from training_hub.cli import main
from training_hub.data.sources import named_sets
from training_hub.errors import ArgumentError, DataError
from training_hub.runs.logs import History
from training_hub.trainer.run import Run

OTHER = [chat("what is it", "zq jx vw"), chat("and that", "kk qq")]
STEADY = {"lr_scheduler": "constant", "warmup_steps": 0, "save_total_limit": 1}
BEST = {**STEADY, "keep_best": True, "eval_steps": 1}


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.fixture
def best_at_two(monkeypatch):
    """The held-out data is really scored, and the figure then replaced by one that peaks at step 2."""
    record = Run.record_evaluation

    def peaked(run, evaluate):
        figures, cost = evaluate(), abs(run.step - 2)
        record(run, lambda: figures | ({"eval_loss": cost} if "eval_loss" in figures else {"eval_reward": -cost}))

    monkeypatch.setattr(Run, "record_evaluation", peaked)


def kept(folder):
    return sorted(path.name for path in Path(folder, "resume").iterdir())


@pytest.mark.usefixtures("best_at_two")
@pytest.mark.parametrize("call", ["sft", *slow("lora_sft", "osft", "grpo", "lora_grpo")])
def test_the_best_step_outlives_pruning_and_a_kill(tiny_llama, tmp_path, call):
    settings = BEST | {"eval_data_path": QUESTIONS[:1] if "grpo" in call else OTHER, "save_steps": 1}
    with pytest.raises(Killed):
        train_here(call, tiny_llama, tmp_path / "run", 4, callbacks=After(4, kill), **settings)
    assert kept(tmp_path / "run") == ["step_2", "step_3"]
    result = train_here(call, tiny_llama, tmp_path / "run", 4, **settings)
    assert (result["best_step"], result["steps"], kept(tmp_path / "run")) == (2, 4, ["step_2", "step_4"])
    assert len(result["loss_history"]) == 4
    assert ("best_adapter_path" in result) == ("lora" in call)
    short = train_here(call, tiny_llama, tmp_path / "short", 2, **STEADY)
    assert largest_difference(result["best_checkpoint_path"], short["checkpoint_path"]) == 0
    assert largest_difference(result["best_checkpoint_path"], result["checkpoint_path"]) > 0


@pytest.mark.slow
@pytest.mark.usefixtures("best_at_two")
def test_a_lost_best_export_is_made_again_or_replaced_by_the_next_best(tiny_llama, tmp_path):
    def call():
        return train_here("sft", tiny_llama, tmp_path, 4, eval_data_path=OTHER, **BEST)

    best = call()["best_checkpoint_path"]
    before = contents(tmp_path)
    assert call()["best_checkpoint_path"] == best
    assert contents(tmp_path) == before
    shutil.rmtree(best)
    assert (
        Path(call()["best_checkpoint_path"], "model.safetensors").read_bytes()
        == before[Path(best, "model.safetensors")]
    )
    shutil.rmtree(best)
    (tmp_path / "resume/step_2/state.safetensors").write_bytes(b"")
    result = call()
    assert result["best_step"] == 4
    assert any("Step 2 scored better" in warning for warning in result["warnings"])


def test_a_run_that_only_got_worse_says_so(tiny_llama, tmp_path):
    result = train_here("sft", tiny_llama, tmp_path, eval_data_path=OTHER, keep_best=True, learning_rate=0.2)
    losses = {row["step"]: row["eval_loss"] for row in result["eval_history"]}
    assert losses.pop(0) < min(losses.values())
    assert list(losses) == [1, 2, 3]
    assert result["best_step"] == min(losses, key=losses.get)
    assert any("No step scored better" in warning for warning in result["warnings"])


def test_steps_are_ranked_among_comparable_scores():
    rewards = [(0, 9, "old"), (1, 0.5, "new"), (2, None, "new"), (3, 0.7, "new"), (4, 0.7, "new")]
    rows = [{"step": step, "eval_reward": reward, "held_out": data} for step, reward, data in rewards]
    assert History([], rows).best_steps() == [3, 4, 1]


def test_keep_best_needs_held_out_data(tiny_llama, tmp_path):
    with pytest.raises(ArgumentError, match="Add eval_data_path"):
        train_here("sft", tiny_llama, tmp_path, keep_best=True)


def test_a_run_finished_by_asking_for_fewer_steps_is_scored_at_its_end(tiny_llama, tmp_path):
    with pytest.raises(Killed):
        train_here("sft", tiny_llama, tmp_path, 9, eval_data_path=OTHER, save_steps=2, callbacks=After(3, kill))
    result = train_here("sft", tiny_llama, tmp_path, 2, eval_data_path=OTHER)
    assert [row["step"] for row in result["eval_history"]] == [0, 2]


@pytest.mark.parametrize(("call", "figure", "rows"), [("sft", "loss", CHATS), *slow(("grpo", "reward", QUESTIONS))])
def test_named_sets_score_as_each_would_alone(tiny_llama, tmp_path, call, figure, rows):
    def run(name, held_out):
        return train_here(call, tiny_llama, tmp_path / name, 1, data_path=rows[:3], eval_data_path=held_out)

    sets = {"new": rows[4:6], "seen": rows[2:4]}
    both, alone = run("both", sets), run("alone", sets["seen"])
    assert [text[:36] for text in both["warnings"] if "training data" in text] == [
        "1 of the 2 held-out rows of 'seen' a"
    ]
    for row, single in zip(both["eval_history"], alone["eval_history"], strict=True):
        assert row[f"eval_{figure}"] == row[f"eval_new_{figure}"]
        assert row[f"eval_seen_{figure}"] == single[f"eval_{figure}"]
    stored, single = (read_jsonl(tmp_path / name / "eval_metrics.jsonl")[-1] for name in ("both", "alone"))
    assert stored["sets"] == {"new": stored["held_out"], "seen": single["held_out"]}
    assert f"eval_added_{figure}" in run("alone", {"seen": sets["seen"], "added": rows[5:]})["eval_history"][-1]


def test_a_mapping_of_columns_or_splits_is_still_one_set():
    for source in ({"question": ["a"], "answer": [{"b": 1}]}, {"messages": [CHATS[0]["messages"]]}, {"train": CHATS}):
        assert named_sets(source) == {"": source}
    with pytest.raises(DataError, match="can't name a held-out set"):
        named_sets({"a b": CHATS})


def test_the_flag_takes_named_sets(tmp_path, monkeypatch):
    seen = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "sft", lambda **given: seen.append(given["eval_data_path"]) or {"checkpoint_path": ""})
    write_jsonl("split=test.jsonl", CHATS)
    codes = [
        main(["sft", "--eval-data-path", *words]) for words in (["a=x", "b=y"], ["split=test.jsonl"], ["a=x", "y"])
    ]
    assert (codes, seen) == ([0, 0, 2], [{"a": "x", "b": "y"}, "split=test.jsonl"])
