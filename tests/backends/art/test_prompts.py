"""A data file and a reward. The built-in backend is the oracle."""

import json
from dataclasses import replace

import pytest

from tests.support.peer_calls import run_peer_call
from tests.support.runs import largest_difference, train_here
from tests.support.tiny import read_jsonl, save_tiny
from training_hub import TrainingHubCallback
from training_hub.errors import ResumeError, TrainingError

pytestmark = pytest.mark.usefixtures("art")


class Hooks(TrainingHubCallback):
    def __init__(self):
        self.seen = []
        for hook in ("on_train_begin", "on_step_begin", "on_step_end", "on_evaluate", "on_save", "on_train_end"):
            setattr(self, hook, lambda context, hook=hook: self.seen.append((hook, context.step)))


def flat_or_unscored(completions, trainer_state, **_):
    by_step = [[float(len(text)) for text in map(str, completions)], [1.0] * len(completions)]
    return [*by_step, [None] * len(completions)][trainer_state.global_step]


@pytest.mark.parametrize(
    ("call", "settings"),
    [
        ("lora_grpo", {"n_val": 2, "max_resamples": 1, "gradient_checkpointing": True}),
        ("grpo", {"use_dr_grpo": False, "num_passes": 2, "lr_scheduler": "cosine", "weight_decay": 0.1}),
        ("grpo", {"reward_fn": flat_or_unscored, "lr_scheduler": "linear"}),
    ],
)
def test_it_trains_as_the_builtin_backend_does(tiny_llama, tmp_path, call, settings):
    results, rows, hooks = [], [], [Hooks(), Hooks()]
    for backend, callback in zip(("transformers", "art"), hooks, strict=True):
        results.append(
            train_here(call, tiny_llama, tmp_path / backend, backend=backend, callbacks=callback, **settings)
        )
        rows.append(read_jsonl(tmp_path / backend / "training_metrics.jsonl"))
    assert set(results[0]) == set(results[1])
    assert results[0]["eval_history"] == results[1]["eval_history"]
    assert hooks[0].seen == hooks[1].seen
    for expected, row in zip(*rows, strict=True):
        assert row.keys() == expected.keys()
        for name in (name for name in row if not name.endswith("time_s")):
            assert row[name] == expected[name] or row[name] == pytest.approx(expected[name], rel=1e-4, abs=1e-6), name
    assert largest_difference(*(result["checkpoint_path"] for result in results)) < 1e-5
    assert largest_difference(tiny_llama, results[1]["checkpoint_path"]) > 1e-4


def test_a_sampler_that_reports_other_logprobs_stops_the_run(tiny_llama, tmp_path, monkeypatch):
    from training_hub.backends.art import run

    as_choice = run.as_choice

    def shifted(prompt, completion, text):
        return as_choice(prompt, replace(completion, logprobs=[value - 0.05 for value in completion.logprobs]), text)

    monkeypatch.setattr(run, "as_choice", shifted)
    with pytest.raises(TrainingError, match=r"at step 1 their logprobs differ by 0\.05"):
        train_here("grpo", tiny_llama, tmp_path, backend="art")


def test_a_resumed_run_ends_where_an_unbroken_one_does(tiny_llama, tmp_path):
    class Stop(TrainingHubCallback):
        def on_step_end(self, context):
            context.control.should_training_stop = True

    settings = {"backend": "art", "lr_scheduler": "linear"}
    whole = train_here("lora_grpo", tiny_llama, tmp_path / "whole", **settings)
    assert train_here("lora_grpo", tiny_llama, tmp_path / "parts", callbacks=Stop(), **settings)["stopped_early"]
    folder = tmp_path / "parts/.art/training-hub/models/policy"
    (folder / "checkpoints/0002").mkdir()  # as a kill after the next step would leave it
    with (folder / "history.jsonl").open("a") as history:
        history.write(json.dumps({"step": 2}) + "\n")
    parts = train_here("lora_grpo", tiny_llama, tmp_path / "parts", **settings)
    assert largest_difference(whole["checkpoint_path"], parts["checkpoint_path"]) == 0
    assert [row["step"] for row in read_jsonl(folder / "history.jsonl")] == [1, 2, 3]


def test_another_runs_art_folder_is_left_alone(tiny_llama, tmp_path):
    theirs = tmp_path / "art/mine/models/agent/checkpoints/0007"
    theirs.mkdir(parents=True)
    names = {"art_path": tmp_path / "art", "art_project": "mine", "art_model_name": "agent"}
    with pytest.raises(ResumeError, match="another run's model"):
        train_here("grpo", tiny_llama, tmp_path / "out", backend="art", **names)
    assert theirs.is_dir()


def test_the_call_from_the_peers_readme_runs(tmp_path):
    result = run_peer_call("art", save_tiny(tmp_path / "model"), tmp_path)
    assert (result["steps"], result["backend"], result["reward_history"]) == (1, "art", [0])
