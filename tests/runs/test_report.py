import json
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import training_hub as th
from tests.support.reports import LONG, MARKUP, stored_run
from tests.support.runs import CHATS, QUESTIONS, small, train_here
from tests.support.tiny import chat
from training_hub.cli import main
from training_hub.errors import DivergedError
from training_hub.runs.charts import Chart, Series, value_axis
from training_hub.runs.folder import RunFolder
from training_hub.runs.report import write_report
from training_hub.runs.verdict import judge


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_report_shows_the_run_and_keeps_users_text_as_text(tiny_llama, tmp_path):
    rows = [{"question": MARKUP, "ground_truth": "1"}, {"question": "long " * 200, "ground_truth": "2"}]
    settings = {"data_path": [*rows, rows[0]], "eval_data_path": QUESTIONS, "max_prompt_length": 100}
    result = train_here("lora_grpo", tiny_llama, tmp_path, **settings)
    error = "TypeError: SFTTrainer.__init__() got an unexpected keyword argument 'tokenizer'"
    folder = RunFolder(tmp_path)
    folder.record_error(folder.description()["call_id"], error)
    page = Page(write_report(tmp_path))
    assert not page.tags & {"script", "img"}
    assert "polyline" in page.tags
    for expected in (
        MARKUP,
        "before and after",
        "Worst completions",
        "cut off at the",
        "1 dropped",
        "processing_class",
        "Entropy",
    ):
        assert expected in page.text

    for export in (result["checkpoint_path"], result["adapter_path"]):
        record = Path(export, "training_record.json").read_text()
        assert MARKUP not in record
        assert json.loads(record)["settings"]["group_size"] == 4
        assert {"torch", "trl", "training-hub"} <= json.loads(record)["versions"].keys()
        assert "Held-out reward" in Path(export, "README.md").read_text()


@pytest.mark.parametrize(
    ("figure", "training", "held_out", "word"),
    [
        ("loss", [3, 2.9, 2, 2, 1, 1.1], [], "Yes"),
        ("reward", [3, 2.9, 2, 2, 1, 1.1], [], "No"),
        ("reward", [0, 1, 0, 1, 0.2, 1], [], "Unclear"),
        ("reward", [1] * 9, [], "No"),
        ("loss", [3, 2.9, 2, 2, 1, 1.1], [2.0, 2.5], "No"),
        ("reward", [0.1], [0.0, 0.5], "Yes"),
        ("loss", [3, 2], [], "Too early to say"),
    ],
)
def test_the_verdict(figure, training, held_out, word):
    assert judge(figure, training, held_out).word == word


@pytest.mark.parametrize(
    ("right", "prompts", "word", "is_remarked"),
    [
        ((6, 12), 20, "Yes", False),
        ((6, 7), 20, "Unclear", False),
        ((0, 1), 1, "Unclear", False),
        ((6, 13, 12), 20, "Yes", False),
        ((0, 19, 9), 20, "Yes", True),
    ],
)
def test_a_held_out_change_must_exceed_its_noise(right, prompts, word, is_remarked):
    by_prompt = [[1.0] * count + [0.0] * (prompts - count) for count in right]
    verdict = judge("reward", [], [count / prompts for count in right], by_prompt)
    assert (verdict.word, "shorter run" in verdict.reason) == (word, is_remarked)


@pytest.mark.parametrize(
    ("figure", "held_out", "is_remarked"),
    [
        ("loss", [3, 1, 2], True),
        ("reward", [0.1, 0.9, 0.1], True),
        ("loss", [3, 1, 1.01], False),
        ("loss", [3, 4, 5], False),
        ("reward", [0.1, 0.5, 0.9], False),
    ],
)
def test_a_run_that_went_past_its_best_is_told_so(figure, held_out, is_remarked):
    assert ("shorter run" in judge(figure, [], held_out).reason) == is_remarked


def test_the_report_explains_a_run_whose_reward_cannot_read_some_rows(tiny_llama, tmp_path):
    rows = [{"Q": f"Half of {truth}?", "Answer": truth} for truth in ("987654", "9,5")]
    settings = {"data_path": rows, "eval_data_path": rows, "data_columns": {"prompt": "Q"}}
    result = train_here("lora_grpo", tiny_llama, tmp_path, reward_fn=["number_match", "exact_match"], **settings)
    with (tmp_path / "reward_failures.jsonl").open("a") as file:
        file.write('{"reward": "cut sh')
    text = Page(write_report(tmp_path)).text
    for expected in (
        "number_match: ValueError: The ground truth '9,5' is not one number",
        "held-out prompts that were unscored: 1.",
        "Reward: exact_match",
        "Ground truth: 987654",
        "Q as prompt, Answer as ground_truth.",
        Path(result["checkpoint_path"]).relative_to(tmp_path).as_posix(),
    ):
        assert expected in text
    assert "Worst completions" not in text


def test_a_failed_runs_error_stays_in_its_report(tiny_llama, tmp_path):
    with pytest.raises(DivergedError):
        th.sft(**small("sft", tiny_llama, tmp_path, learning_rate=1e9))
    (tmp_path / "report.html").unlink()
    assert main(["report", str(tmp_path)]) == 0
    assert "Training diverged" in Page(tmp_path / "report.html").text


@pytest.mark.parametrize(
    ("call", "first", "second"),
    [
        ("sft", {"eval_data_path": [chat("a", "zq jx " * 9)]}, {"eval_data_path": CHATS}),
        ("grpo", {"reward_weights": [1.0]}, {"reward_weights": [100.0], "force_resume": True}),
    ],
)
def test_the_verdict_compares_only_like_scores(tiny_llama, tmp_path, call, first, second):
    taught = train_here("sft", tiny_llama, tmp_path / "taught", learning_rate=1e-2)["checkpoint_path"]
    shared = {"learning_rate": 1e-9, "lr_scheduler": "constant", "eval_data_path": QUESTIONS}
    before = train_here(call, taught, tmp_path, steps=1, **shared | first)["eval_history"]
    after = train_here(call, taught, tmp_path, steps=2, **shared | second)["eval_history"]
    figure = "eval_reward" if call == "grpo" else "eval_loss"
    assert abs(after[-1][figure] - before[0][figure]) > 0.01 * before[0][figure]
    text = Page(write_report(tmp_path)).text
    assert "Held-out scores count from step 1" in text
    assert "Yes" not in text


def test_an_old_held_out_score_does_not_outweigh_a_collapse():
    collapsed = [0.1] * 4 + [0.9] * 16 + [0.0] * 20
    assert judge("reward", collapsed, [0.1, 0.9]).word == "Yes"
    verdict = judge("reward", collapsed, [0.1, 0.9], stale_since=12)
    assert (verdict.word, "only up to step 12" in verdict.reason) == ("No", True)


def test_a_killed_runs_last_held_out_score_is_known_to_be_old(tiny_llama, tmp_path):
    train_here("sft", tiny_llama, tmp_path, steps=8, eval_data_path=CHATS, eval_steps=2)
    scores = tmp_path / "eval_metrics.jsonl"
    scores.write_text("".join(scores.read_text().splitlines(keepends=True)[:2]))
    assert "only up to step 2" in Page(write_report(tmp_path)).text


def test_a_long_curve_is_thinned_to_fill_the_chart():
    chart = Chart("x", [Series("", [(step, step) for step in range(1, 10_001)])])
    (line,) = chart.series
    assert (len(line.points) <= 300, line.points[-1][0], chart.place(5_000, 10_000)) == (True, 10_000, (50, 0))


@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1, max_size=4))
def test_an_axis_holds_its_values_and_its_labels_are_true(values):
    axis = value_axis(values)
    labelled = {float(label.replace(",", "")): share for share, label in axis.ticks}
    assert 2 <= len(labelled) == len(axis.ticks) <= 6
    assert all(0 <= axis.share(value) <= 100 for value in values)
    assert all(axis.share(value) == pytest.approx(share, abs=0.1) for value, share in labelled.items())


def test_a_long_completion_keeps_its_end_and_only_a_cut_one_is_marked(tmp_path):
    text = Page(write_report(stored_run(tmp_path))).text
    assert LONG[:300] in text and LONG[-1000:] in text and f"{len(LONG) - 2000:,} characters left out" in text
    assert "731 cut off at the token limit" in text and "7311 cut off" not in text
    assert "add({'a': 1})" in text and "Ended by max_turns" in text


def test_named_sets_and_the_best_step_are_shown(tiny_llama, tmp_path):
    sets = {"task": CHATS[:4], "general": [chat("a", "zq jx " * 9)]}
    result = train_here("sft", tiny_llama, tmp_path, eval_data_path=sets, keep_best=True, learning_rate=1e-2)
    text = " ".join(Page(write_report(tmp_path)).text.split())
    first, last = result["eval_history"][0], result["eval_history"][-1]
    for name in sets:
        assert f"{name}{first[f'eval_{name}_loss']:.3g}{last[f'eval_{name}_loss']:.3g}" in text
        assert f"held out: {name}" in text
    best = Path(result["best_checkpoint_path"]).relative_to(tmp_path)
    assert f"The best one, of step {result['best_step']}: {best}" in text


def test_runs_are_compared_where_their_held_out_data_agrees(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored_run(tmp_path / "a/run", right=6)
    stored_run(tmp_path / "b/run", right=16, learning_rate=3e-4)
    stored_run(tmp_path / "c", right=7)
    stored_run(tmp_path / "d", right=20, held_out="others")
    assert main(["report", "a/run", "b/run", "c", "d"]) == 0
    page = Page(tmp_path / "comparison.html")
    # Ten of twenty prompts gained 1: the standard error is sqrt(0.25 / 19).
    assert "b/run ends with a held-out reward 0.5 higher than a/run's, which is beyond the noise of ±0.23" in page.text
    assert "c ends with a held-out reward 0.05 higher than a/run's, which is within" in page.text
    assert "d can't be ranked" in page.text
    assert "learning_rate0.0003" in page.text and "group_size" not in page.text
    assert MARKUP in page.text and not page.tags & {"script", "img"}
    assert main(["report", "a/run", "c"]) == 0


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["a", "nowhere"], "has no run.json"),
        (["a", "b/../a"], "given twice"),
        (["a", "b", "--output", "a/run.json"], "not an earlier report"),
        (["a", "--output", "no/page.html"], "is not a folder"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused(tmp_path, monkeypatch, capsys, words, problem):
    monkeypatch.chdir(tmp_path)
    stored_run(tmp_path / "a"), stored_run(tmp_path / "b")
    assert main(["report", *words]) == 2
    assert problem in capsys.readouterr().err
