"""Gathering a run's folder into its report."""

import contextlib
import heapq
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2

from training_hub.errors import ArgumentError
from training_hub.knowledge.diagnose import diagnose_text
from training_hub.report.curves import Points, curve
from training_hub.report.verdict import judge
from training_hub.runtime import durable
from training_hub.runtime.folder import RunFolder

SAMPLES_SHOWN = 4
CAUSES_SHOWN = 5
CURVES = {
    "mean_reward": "Reward",
    "loss": "Loss",
    "equal_reward_share": "Share of groups with equal rewards",
    "truncated_share": "Share cut off at max_tokens",
    "entropy": "Entropy",
    "response_length_mean": "Tokens per completion",
    "kl": "KL from the starting model",
    "unscored": "Unscored samples",
    "grad_norm": "Gradient norm",
    "learning_rate": "Learning rate",
    "wall_time_s": "Seconds per step",
}


def _points(rows: Iterable[Mapping[str, Any]], key: str) -> Points:
    pairs = ((row["step"], row.get(key)) for row in rows)
    return [(step, value) for step, value in pairs if isinstance(value, int | float) and math.isfinite(value)]


def _prompt_text(prompt: Any) -> str:
    return str(prompt[-1].get("content")) if isinstance(prompt, list) and prompt else str(prompt)


def _extremes(folder: RunFolder) -> dict[str, list[dict[str, Any]]]:
    """One of each step. Among equal rewards the latest come first, since they show the model as it is now."""

    def top(sign: int) -> list[dict[str, Any]]:
        def rank(row: Mapping[str, Any]) -> tuple[float, int]:
            return sign * row["reward"], row["step"]

        scored = (row for row in folder.completions.rows() if row.get("reward") is not None)
        per_step = (max(rows, key=rank) for _, rows in groupby(scored, key=lambda row: row["step"]))
        return heapq.nlargest(SAMPLES_SHOWN, per_step, key=rank)

    best, worst = top(1), top(-1)
    if best and best[0]["reward"] == worst[0]["reward"]:
        return {"Latest": best}
    return {"Best": best, "Worst": worst}


def _reward_failures(folder: RunFolder) -> list[tuple[tuple[str, str], int]]:
    """The commonest (reward, last line of its error), with their counts. Nothing stored in the file is run."""
    causes: Counter[tuple[str, str]] = Counter()
    with contextlib.suppress(OSError), folder.reward_failures.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, LookupError, TypeError):  # a kill may have cut the line short
                row = json.loads(line)
                causes[str(row["reward"]), str(row["error"]).strip().splitlines()[-1]] += 1
    return causes.most_common(CAUSES_SHOWN)


def _titles(rows: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """The main figure, then each of several rewards, then the rest."""
    parts = {key: f"Reward: {key.partition('/')[2]}" for row in rows for key in row if key.startswith("reward/")}
    return {"mean_reward": CURVES["mean_reward"], **parts, **CURVES}


def write_report(ckpt_output_dir: str | Path, error: str | None = None) -> Path:
    """Write `report.html` into a run's folder, finished or not. `error` is what ended the run, if anything did."""
    folder = RunFolder(ckpt_output_dir)
    run = durable.read_json(folder.run_file)
    if run is None:
        raise ArgumentError(f"{folder.path} has no {folder.run_file.name}. Give the ckpt_output_dir of a run.")
    result = durable.read_json(folder.result_file) or {}
    rows, evaluations = list(folder.metrics.rows()), list(folder.evaluations.rows())
    figure, key = ("reward", "mean_reward") if "grpo" in run["identity"]["call"] else ("loss", "loss")
    held_out = _points(evaluations, f"eval_{figure}")
    by_step = {row["step"]: row.get("rewards", ()) for row in evaluations}
    by_prompt = [by_step[step] for step, _ in held_out]
    titles = _titles(rows)
    series = {name: points for name in titles if (points := _points(rows, name))}
    warnings = list(dict.fromkeys(row["warning"] for row in folder.warnings.rows()))
    data = run.get("data", {})
    template = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["prompt_text"] = _prompt_text
    page = environment.from_string(template).render(
        name=folder.path.name,
        run=run,
        result=result,
        error=error,
        last=rows[-1] if rows else None,
        verdict=judge(figure, [value for _, value in series.get(key, ())], [value for _, value in held_out], by_prompt),
        curves=[curve(titles[name], points, held_out if name == key else ()) for name, points in series.items()],
        examples=list(zip(*(evaluations[at].get("examples", ()) for at in (0, -1)), strict=False))
        if evaluations[1:]
        else [],
        unscored=evaluations[-1].get("eval_unscored") if evaluations else None,
        failures=_reward_failures(folder),
        samples=_extremes(folder),
        data=data,
        dropped=Counter(row["reason"] for row in data.get("dropped", ())).most_common(),
        warnings=warnings,
        incidents=diagnose_text("\n".join([*warnings, error or ""])),
    )
    path = folder.path / "report.html"
    durable.write_text(path, page.encode(errors="replace").decode())
    return path
