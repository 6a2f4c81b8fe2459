"""Folders of resume state. One counts only if it has its marker, and every file matches the marker's checksum."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from training_hub.runs import files
from training_hub.runs.logs import History

MARKER = "complete.json"
HISTORY = "history.json"


@dataclass(frozen=True)
class Checkpoint:
    step: int
    path: Path

    def marker(self) -> dict[str, Any]:
        return files.read_json(self.path / MARKER) or {}

    def history(self) -> History | None:
        """The metrics up to its step, as the run wrote them. None in a checkpoint of release 0.1."""
        stored = files.read_json(self.path / HISTORY)
        return None if stored is None else History(stored["metrics"], stored["evaluations"])


class Checkpoints:
    def __init__(self, folder: Path, on_progress: Callable[[], None] = lambda: None) -> None:
        self.folder = folder
        self._on_progress = on_progress

    def at(self, step: int) -> Checkpoint:
        return Checkpoint(step, self.folder / f"step_{step}")

    def steps(self) -> list[int]:
        """Newest first, whole or not."""
        names = (re.fullmatch(r"step_([1-9]\d*)", path.name) for path in self.folder.glob("step_*"))
        return sorted((int(name[1]) for name in names if name), reverse=True)

    @contextmanager
    def writing(
        self, step: int, history: History, facts: Mapping[str, Any], keep: int, best: int | None = None
    ) -> Iterator[Path]:
        """Yields a folder to fill. Older checkpoints, but for the `best` step's, go once this one is complete."""
        with files.building(self.at(step).path) as draft:
            yield draft
            files.write_json(draft / HISTORY, vars(history))
            checksums = files.checksums(draft, self._on_progress)
            files.write_json(draft / MARKER, {"step": step, **facts, "files": checksums})
        for old in [other for other in self.steps() if other < step][keep - 1 :]:
            if old != best:
                files.remove(self.at(old).path)

    def latest(self, run_id: str | None = None) -> tuple[Checkpoint | None, dict[Checkpoint, str]]:
        """The newest whole checkpoint, and what is wrong with each newer one."""
        damaged: dict[Checkpoint, str] = {}
        for checkpoint in map(self.at, self.steps()):
            damage = self.damage(checkpoint, run_id)
            if damage is None:
                return checkpoint, damaged
            damaged[checkpoint] = damage
        return None, damaged

    def best(self, history: History, run_id: str | None) -> Checkpoint | None:
        """The whole one with the best held-out score."""
        kept = set(self.steps())
        ranked = (self.at(step) for step in history.best_steps() if step in kept)
        return next((checkpoint for checkpoint in ranked if not self.damage(checkpoint, run_id)), None)

    def damage(self, checkpoint: Checkpoint, run_id: str | None) -> str | None:
        marker = checkpoint.marker()
        if marker.get("step") != checkpoint.step or not isinstance(marker.get("files"), dict):
            return f"{MARKER} is missing or unreadable"
        if run_id and marker.get("run_id", run_id) != run_id:
            return "another run wrote it"
        return files.damage(checkpoint.path, marker["files"], self._on_progress)
