"""JSONL files whose rows belong to steps, and a run's history of metrics and evaluations."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from training_hub.runs import files

Row = dict[str, Any]


class StepLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, *rows: Mapping[str, Any]) -> None:
        if rows:
            with files.writing(self.path), self.path.open("a", encoding="utf-8") as file:
                file.write(_lines(rows))

    def rows(self) -> Iterator[Row]:
        """Every whole row. A kill may have cut the last one short."""
        if not self.path.is_file():
            return
        with self.path.open("rb") as file:
            for line in file:
                try:
                    row = json.loads(line)
                except ValueError:
                    continue
                if isinstance(row, dict) and isinstance(row.get("step"), int):
                    files.require_known_format(row.pop("format", 1), self.path)
                    yield row

    def replace(self, rows: Iterable[Mapping[str, Any]]) -> None:
        if (text := _lines(rows)) or self.path.exists():
            files.write_text(self.path, text)

    def rewind(self, step: int) -> None:
        """Drop what came after `step`, since a resumed run does those steps again."""
        self.replace(row for row in self.rows() if row["step"] <= step)


def _lines(rows: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps({**row, "format": 1}, default=str) + "\n" for row in rows)


@dataclass
class History:
    metrics: list[Row] = field(default_factory=list)
    evaluations: list[Row] = field(default_factory=list)

    def until(self, step: int) -> "History":
        """With a row for each step, if only an empty one."""
        found = {row["step"]: row for row in self.metrics}
        metrics = [found.get(number, {"step": number}) for number in range(1, step + 1)]
        return History(metrics, [row for row in self.evaluations if row["step"] <= step])

    def comparable_evaluations(self) -> list[Row]:
        """Those that scored the same rows, in the same way, as the last."""
        return [row for row in self.evaluations if row.get("held_out") == self.evaluations[-1].get("held_out")]

    def has_scored(self, stamp: Mapping[str, Any]) -> bool:
        """Whether the last evaluation is of these held-out sets."""
        return any(all(row.get(key) == value for key, value in stamp.items()) for row in self.evaluations[-1:])

    def best_steps(self) -> list[int]:
        """Those with a comparable held-out score, best first; of equals, the earlier. Step 0 is the starting model."""
        rows = self.comparable_evaluations()
        costs = {row["step"]: row["eval_loss"] for row in rows if row.get("eval_loss") is not None}
        costs |= {row["step"]: -row["eval_reward"] for row in rows if row.get("eval_reward") is not None}
        return sorted((step for step in costs if math.isfinite(costs[step])), key=lambda step: (costs[step], step))

    def summary(self) -> dict[str, Any]:
        """As a result holds it."""

        def column(name: str) -> list[Any]:
            return [row.get(name) for row in self.metrics]

        summary = {
            "loss_history": column("loss"),
            "timing_history": column("wall_time_s"),
            "total_time_seconds": sum(filter(None, column("wall_time_s"))),
            "eval_history": [
                {name: value for name, value in row.items() if name == "step" or name.startswith("eval_")}
                for row in self.evaluations
            ],
        }
        if any("mean_reward" in row for row in self.metrics):
            summary["reward_history"] = column("mean_reward")
            summary["full_match_history"] = column("full_match_rate")
            summary["final_mean_reward"] = column("mean_reward")[-1]
            summary["total_rollouts"] = sum(filter(None, column("rollouts")))
        return summary
