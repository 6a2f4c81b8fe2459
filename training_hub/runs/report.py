"""`report.html`: one self-contained page per run that answers "is it learning?"."""

import contextlib
import heapq
import json
from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from training_hub.knowledge.diagnose import diagnose_text
from training_hub.runs.charts import Chart, Series
from training_hub.runs.folder import RunFolder
from training_hub.runs.overview import Overview
from training_hub.runs.pages import write_page

SAMPLES_SHOWN = 4
CAUSES_SHOWN = 5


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


def _charts(run: Overview) -> list[Chart]:
    main = [Series("training", run.curves.get(run.main_title, ()))]
    for at, (name, points) in enumerate(run.held_out.items(), 1):
        best = run.best_step if at == 1 and len(points) > 1 else None
        main.append(Series(f"held out: {name}" if name else "held out", points, at, True, best))
    series = {run.main_title: main}
    series |= {title: [Series("", points)] for title, points in run.curves.items() if title != run.main_title}
    return [Chart(title, some) for title, some in series.items() if any(each.points for each in some)]


def write_report(ckpt_output_dir: str | Path, output: Path | None = None) -> Path:
    """Write `report.html` into a run's folder, finished or not; or write that page to `output`."""
    run = Overview(ckpt_output_dir)
    folder, evaluations, data = run.folder, run.evaluations, run.description.get("data", {})
    warnings = list(dict.fromkeys(str(row.get("warning")) for row in folder.warnings.rows()))
    before_and_after = [evaluations[at].get("examples", ()) for at in (0, -1)] if evaluations[1:] else []
    return write_page(
        output or folder.report_file,
        "report",
        run=run,
        charts=_charts(run),
        examples=list(zip(*before_and_after, strict=False)),
        unscored=evaluations[-1].get("eval_unscored") if evaluations else None,
        failures=_reward_failures(folder) if run.is_grpo else [],
        samples=_extremes(folder) if run.is_grpo else {},
        data=data,
        dropped=Counter(row["reason"] for row in data.get("dropped", ())).most_common(),
        warnings=warnings,
        incidents=diagnose_text("\n".join([*warnings, run.error or ""])),
    )
