"""One page that sets several runs side by side."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from training_hub.errors import ArgumentError
from training_hub.runs.charts import Chart, Series
from training_hub.runs.overview import Overview
from training_hub.runs.pages import write_page
from training_hub.runs.resume import HASHED
from training_hub.runs.verdict import change_between


def write_comparison(folders: Sequence[Path], output: Path) -> Path:
    runs = [Overview(os.path.normpath(folder.absolute())) for folder in folders]
    paths = [run.folder.path for run in runs]
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise ArgumentError(f"{twice[0]} is given twice. Name each run once.")
    if len({run.name for run in runs}) < len(runs):
        for run in runs:
            run.name = str(run.folder.path.relative_to(os.path.commonpath([path.parent for path in paths])))
    return write_page(
        output,
        "comparison",
        runs=runs,
        findings=[_against_an_earlier(run, runs[:at]) for at, run in enumerate(runs)],
        settings=_differing_settings(runs),
        charts=_charts(runs),
        examples=_examples(runs),
    )


def _deciding_set(run: Overview) -> str | None:
    return next(iter(run.fingerprints.values())) if run.deciding else None


def _against_an_earlier(run: Overview, earlier: Sequence[Overview]) -> str:
    """Its last held-out score beside that of the first run which scored the same rows in the same way."""
    if not earlier:
        return ""
    if not run.deciding:
        return f"{run.name} has no held-out score."
    other = next((each for each in earlier if _deciding_set(run) and _deciding_set(each) == _deciding_set(run)), None)
    if other is None:
        return f"{run.name} can't be ranked: no earlier run is known to have scored these held-out rows this way."
    rewards = [each.evaluations[-1].get("rewards", ()) for each in (other, run)]
    difference, noise = change_between(1, other.deciding[-1][1], run.deciding[-1][1], *rewards)
    if not difference:
        return f"{run.name} ends with the same held-out {run.figure} as {other.name}."
    side = "higher" if difference > 0 else "lower"
    finding = f"{run.name} ends with a held-out {run.figure} {abs(difference):.3g} {side} than {other.name}'s"
    if not all(rewards):
        return f"{finding}."
    if math.isinf(noise):
        return f"{finding}, on too few prompts to tell."
    side = "within" if abs(difference) <= noise else "beyond"
    return f"{finding}, which is {side} the noise of ±{noise:.2g} (two standard errors, paired by prompt)."


def _differing_settings(runs: Sequence[Overview]) -> dict[str, list[str]]:
    """Of those that change a run's maths. A hash is shown as a letter, the same for equal ones."""
    identities = [run.description["identity"] for run in runs]
    rows = {}
    for name in dict.fromkeys(name for identity in identities for name in identity):
        values = [str(identity[name]) if name in identity else "" for identity in identities]
        distinct = list(dict.fromkeys(filter(None, values)))
        if len(distinct) > 1:
            letters = [value and chr(ord("A") + distinct.index(value) % 26) for value in values]
            rows[HASHED.get(name, name)] = letters if name in HASHED else values
    return rows


def _charts(runs: Sequence[Overview]) -> list[Chart]:
    """Held-out scores share a chart only if they are of the same rows, scored in the same way."""
    held_out: dict[tuple[str, str], list[Series]] = defaultdict(list)
    titles: dict[tuple[str, str], str] = {}
    training: dict[str, list[Series]] = {run.main_title: [] for run in runs}
    for colour, run in enumerate(runs):
        for at, (name, points) in enumerate(run.held_out.items()):
            key = run.figure, run.fingerprints.get(name) or run.name
            titles.setdefault(key, f"Held-out {run.figure}" + (f": {name}" if name else ""))
            best = run.best_step if at == 0 and len(points) > 1 else None
            held_out[key].append(Series(run.name, points, colour, True, best))
        for title, points in run.curves.items():
            training.setdefault(title, []).append(Series(run.name, points, colour))
    charts = [Chart(titles[key], series) for key, series in held_out.items()]
    return charts + [Chart(title, series) for title, series in training.items() if series]


def _examples(runs: Sequence[Overview]) -> list[list[tuple[str, dict[str, Any]]]]:
    """For each held-out prompt that several runs kept a completion of: the runs' names and last completions."""
    by_prompt: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for run in runs:
        for example in run.evaluations[-1].get("examples", ()) if run.evaluations else ():
            by_prompt[repr([example.get("prompt"), example.get("ground_truth")])].setdefault(run.name, example)
    return [list(answers.items()) for answers in by_prompt.values() if len(answers) > 1]
