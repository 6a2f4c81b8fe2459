"""What a run's folder says of how the run went: its curves, its held-out scores and the verdict."""

import html
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from training_hub.errors import ArgumentError
from training_hub.runs import files
from training_hub.runs.charts import Points
from training_hub.runs.folder import RunFolder
from training_hub.runs.verdict import Verdict, judge

CURVES = {
    "mean_reward": "Reward",
    "loss": "Loss",
    "equal_reward_share": "Share of groups with equal rewards",
    "truncated_share": "Share cut off at max_tokens",
    "turns": "Turns per episode",
    "tool_calls": "Tool calls per episode",
    "tool_errors": "Tool errors per episode",
    "max_turns_share": "Share ended by max_turns",
    "context_share": "Share ended by the context limit",
    "entropy": "Entropy",
    "response_length_mean": "Tokens per completion",
    "kl": "KL from the starting model",
    "sampler_gap": "Gap between the sampler's and the trainer's logprobs",
    "unscored": "Unscored samples",
    "grad_norm": "Gradient norm",
    "learning_rate": "Learning rate",
    "wall_time_s": "Seconds per step",
}


class Overview:
    def __init__(self, ckpt_output_dir: str | Path) -> None:
        self.folder = folder = RunFolder(ckpt_output_dir)
        if (run := folder.description()) is None:
            raise ArgumentError(f"{folder.path} has no {folder.run_file.name}. Give the ckpt_output_dir of a run.")
        self.name, self.description, self.error = folder.path.name, run, _error(folder, run)
        self.result, history = files.read_json(folder.result_file) or {}, folder.history()
        self.evaluations = history.comparable_evaluations()
        self.is_grpo = "grpo" in run["identity"].get("call", "")
        self.figure, self.main_title = ("reward", "Reward") if self.is_grpo else ("loss", "Loss")
        self.last = next((row for row in reversed(history.metrics) if "max_steps" in row), None)
        self.seconds: float = sum(value for _, value in _points(history.metrics, "wall_time_s"))

        titles = _titles(history.metrics) | ({"loss": "Policy loss"} if self.is_grpo else {})
        unused = () if "tools" in run["identity"] else ("turns", "tool_calls", "tool_errors")
        curves = ((title, _points(history.metrics, name)) for name, title in titles.items() if name not in unused)
        self.curves = {title: points for title, points in curves if points}
        self.held_out = _held_out(history.evaluations, self.evaluations, self.figure)
        """The scores of each set by its name, which is empty for a lone set. The first one decides."""
        self.best_step: int | None = self.result.get("best_step", next(iter(history.best_steps()), None))
        self.verdict = _verdict(self.figure, run, self.curves.get(self.main_title, ()), self.evaluations)

    @property
    def state(self) -> str:
        return "ended by an error" if self.error else "finished" if self.result else "not finished"

    @property
    def deciding(self) -> Points:
        return next(iter(self.held_out.values()), ())

    @property
    def fingerprints(self) -> dict[str, str | None]:
        """Of each held-out set. Release 0.1 stored none."""
        last = self.evaluations[-1] if self.evaluations else {}
        return last.get("sets") or {"": last.get("held_out")}


def _held_out(
    every: Sequence[Mapping[str, Any]], comparable: Sequence[Mapping[str, Any]], figure: str
) -> dict[str, Points]:
    scores = {"": _points(comparable, f"eval_{figure}")}
    if sets := every[-1].get("sets") if every else None:
        first, *others = sets
        scores = {first: scores[""]}
        for name in others:
            alike = (row for row in every if row.get("sets", {}).get(name) == sets[name])
            scores[name] = _points(alike, f"eval_{name}_{figure}")
    return {name: points for name, points in scores.items() if points}


def _points(rows: Iterable[Mapping[str, Any]], key: str) -> Points:
    pairs = ((row["step"], row.get(key)) for row in rows)
    return [(step, value) for step, value in pairs if isinstance(value, int | float) and math.isfinite(value)]


def _titles(rows: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """The main figure, then each of several rewards, then the rest."""
    parts = {key: f"Reward: {key.partition('/')[2]}" for row in rows for key in row if key.startswith("reward/")}
    return {"mean_reward": CURVES["mean_reward"], **parts, **CURVES}


def _error(folder: RunFolder, run: Mapping[str, Any]) -> str | None:
    """What ended the last call. Format 1 of run.json left that to the page alone."""
    if run["format"] > 1 or not folder.report_file.is_file() or folder.result_file.exists():
        return run.get("error")
    page = folder.report_file.read_text(encoding="utf-8", errors="replace")
    shown = re.search(r"<h2>What ended the run</h2>\s*<pre>(.*?)</pre>", page, re.DOTALL)
    return html.unescape(shown[1]) if shown else None


def _verdict(
    figure: str, run: Mapping[str, Any], training: Points, evaluations: Sequence[Mapping[str, Any]]
) -> Verdict:
    """From figures that measure one thing: none from before a change of the data, the reward or the settings."""
    changed_after, last_step = run.get("changed_after", 0), training[-1][0] if training else 0
    scored = [row for row in evaluations if _points([row], f"eval_{figure}")]
    verdict = judge(
        figure,
        [value for step, value in training if step > changed_after],
        [row[f"eval_{figure}"] for row in scored],
        [row.get("rewards", ()) for row in scored],
        scored[-1]["step"] if scored and scored[-1]["step"] < last_step else None,
    )
    remarks = [f"The run changed after step {changed_after}, so its curves jump there."] if changed_after else []
    if scored and scored[0]["step"]:
        remarks.append(
            f"Held-out scores count from step {scored[0]['step']}, when this data was first scored this way."
        )
    return Verdict(verdict.word, " ".join([verdict.reason, *remarks]))
