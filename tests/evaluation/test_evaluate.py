"""`evaluate` gives a run's own held-out score, and compares two models row by row."""

import json
import statistics
import time
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import training_hub as th
from tests.support.agents import Chatter
from tests.support.rewards import letters
from tests.support.runs import CHATS, QUESTIONS, contents, slow, train_here
from tests.support.tiny import read_jsonl, tiny_tokenizer, write_jsonl
from training_hub.cli import main
from training_hub.data.sft import prepare_sft
from training_hub.errors import ArgumentError, RewardError
from training_hub.evaluation import scoring
from training_hub.settings.data import SftDataSettings

here = pytest.mark.usefixtures("unsupervised")
SAMPLING = {"reward_fn": letters, "max_tokens": 6, "reward_workers": 1}


@here
def test_the_loss_is_a_runs_own_and_each_rows_is_transformers(tiny_llama, tmp_path):
    result = train_here("lora_sft", tiny_llama, tmp_path, 2, eval_data_path=CHATS, learning_rate=0.02)
    before, after = (row["eval_loss"] for row in result["eval_history"])
    scores = th.evaluate(result["adapter_path"], iter(CHATS), baseline=tiny_llama, max_tokens_per_gpu=100)
    assert (scores["loss"], scores["baseline"]["loss"]) == pytest.approx((after, before), abs=1e-6)
    assert scores["difference"] == pytest.approx(after - before, abs=1e-6)
    assert scores["difference_interval"][0] < scores["difference"] < scores["difference_interval"][1]
    model = AutoModelForCausalLM.from_pretrained(result["checkpoint_path"])
    rows = prepare_sft(SftDataSettings(data_path=CHATS), tiny_tokenizer())
    plain = [model(**{name: torch.tensor([ids]) for name, ids in row.items()}).loss.item() for row in rows]
    assert [row["loss"] for row in scores["rows"]] == pytest.approx(plain, abs=1e-5)


@here
@pytest.mark.parametrize(
    "scored_by", [SAMPLING, *slow({"environment": Chatter, "reward_fn": None, "max_tokens": 6, "concurrency": 2})]
)
def test_the_reward_is_a_runs_own(tiny_llama, tmp_path, scored_by):
    rows = QUESTIONS[:4]
    result = train_here("grpo", tiny_llama, tmp_path, 1, eval_data_path=rows, learning_rate=0.05, **scored_by)
    before, after = read_jsonl(tmp_path / "eval_metrics.jsonl")
    scores = th.evaluate(result["checkpoint_path"], rows, baseline=tiny_llama, **scored_by)
    assert before["rewards"] != after["rewards"]
    for found, own in ((scores, after), (scores["baseline"], before)):
        assert [reward for row in found["rows"] for reward in row["rewards"]] == own["rewards"]
        assert found["mean_reward"] == pytest.approx(own["eval_reward"])
    changes = [new - old for new, old in zip(after["rewards"], before["rewards"], strict=True)]
    assert scores["difference_error"] == pytest.approx(statistics.stdev(changes) / 2)


@here
def test_samples_are_written_and_do_not_depend_on_the_batches(tiny_llama, tmp_path, monkeypatch):
    def call():
        return th.evaluate(tiny_llama, QUESTIONS, samples=4, temperature=1.0, output_dir=tmp_path / "out", **SAMPLING)

    scores = call()
    monkeypatch.setattr(scoring, "COMPLETIONS_AT_ONCE", 8)
    assert call()["rows"] == scores["rows"]
    lines = read_jsonl(scores["completions_path"])
    assert [line["row"] for line in lines] == [row for row in range(6) for _ in range(4)]
    assert [letters("", line["completion"], "") for line in lines] == [
        r for row in scores["rows"] for r in row["rewards"]
    ]
    assert scores["signal_share"] == statistics.fmean(len(set(row["rewards"])) > 1 for row in scores["rows"]) > 0
    assert json.loads(Path(scores["scores_path"]).read_bytes())["pass@4"] == scores["pass@4"]


@here
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learning_rate": 1}, "Unknown argument 'learning_rate'"),
        ({"samples": 0}, "samples=0 is not valid"),
        ({"reward_fn": letters, "max_seq_len": 9}, "max_seq_len is for the loss, and reward_fn for a reward"),
        ({"reward_fn": letters, "top_k": 3}, "top_k does nothing"),
        ({"max_turns": 2}, "needs tools or an environment"),
        ({"baseline": "./nowhere"}, "does not exist"),
        ({"output_dir": "."}, "holds completions.jsonl"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(tiny_llama, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_jsonl("completions.jsonl", CHATS)
    before = contents(tmp_path)
    with pytest.raises(ArgumentError, match=message):
        th.evaluate(tiny_llama, CHATS, **arguments)
    assert contents(tmp_path) == before


@here
def test_a_reward_that_scores_nothing_is_an_error(tiny_llama):
    with pytest.raises(RewardError, match="None for every completion"):
        th.evaluate(
            tiny_llama, QUESTIONS, **SAMPLING | {"reward_fn": lambda completions, **_: [None] * len(completions)}
        )


@here
def test_the_command(tiny_llama, tmp_path, capsys):
    data = write_jsonl(tmp_path / "chats.jsonl", CHATS)
    assert main(["evaluate", tiny_llama, data, "--baseline", tiny_llama]) == 0
    assert "95% interval: +0 to +0, which includes 0" in capsys.readouterr().out
    assert main(["evaluate", "--model", tiny_llama, "--data-path", data, "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["rows"]) == len(CHATS)
    assert main(["evaluate", tiny_llama, data, "--model", tiny_llama]) == 2


@pytest.mark.slow
def test_under_the_supervisor_on_two_processes_a_reward_that_hangs_costs_its_samples(tiny_llama, tmp_path):
    def reward(data_source, solution_str, ground_truth):
        time.sleep(600 if ground_truth == "3" else 0)
        return len(solution_str)

    settings = {"reward_timeout": 1, "reward_load_timeout": 30, "nproc_per_node": 2, "output_dir": tmp_path}
    scores = th.evaluate(tiny_llama, QUESTIONS[:5], **SAMPLING | settings | {"reward_fn": reward})
    assert [row["rewards"][0] is None for row in scores["rows"]] == [False, False, False, True, False]
    assert [line["ground_truth"] for line in read_jsonl(scores["completions_path"])] == list("01234")
    assert "training-hub replay" in scores["warnings"][0]
