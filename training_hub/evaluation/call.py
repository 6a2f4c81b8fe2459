"""The caller's side of `evaluate`: check what can be checked at once, then supervise the scoring."""

import contextlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from training_hub.data.sources import check_source, local_files
from training_hub.dispatch import make_spec
from training_hub.errors import ArgumentError
from training_hub.runs import files
from training_hub.settings.evaluate import EvaluateSettings
from training_hub.supervisor.job import Job, supervise
from training_hub.supervisor.launch import Launch
from training_hub.supervisor.logs import configure_logging, logger
from training_hub.trainer.spec import RunSpec

SCORES = "scores.json"
COMPLETIONS = ("completions.jsonl", "baseline_completions.jsonl")
WRITTEN = (SCORES, *COMPLETIONS, "reward_failures.jsonl")


@dataclass(frozen=True)
class Evaluation:
    """What the caller sends to each rank."""

    specs: list[RunSpec[Any]]
    """The model's, and perhaps the baseline's."""
    samples: int
    temperature: float


def run_evaluation(arguments: Mapping[str, Any]) -> dict[str, Any]:
    configure_logging()
    settings: Any = EvaluateSettings.parse(arguments)
    if settings.data_path is None:
        raise ArgumentError("data_path is required: the rows to score, in any form that training reads.")
    settings = settings.model_copy(update={"data_path": check_source(settings.data_path)})  # it may be an iterator
    if settings.samples > 1 and not settings.sampling_temperature:
        logger.warning("At temperature=0, all %d samples of a prompt are its likeliest completion.", settings.samples)
    folder = Path(settings.output_dir or tempfile.mkdtemp(prefix="training-hub-evaluation-")).absolute()
    try:
        _check_folder(folder, local_files(settings.data_path))
        models = filter(None, (settings.model_path, settings.baseline))
        specs = [make_spec(*settings.as_training(model, str(folder)), trains=False)[0] for model in models]
        evaluation = Evaluation(specs, settings.samples, settings.sampling_temperature)
        launch = Launch(nproc_per_node=settings.nproc_per_node)
        target = "training_hub.evaluation.scoring:score_models"
        return supervise(Job(target, evaluation, folder, settings.stall_timeout, launch=launch))
    finally:
        if not settings.output_dir:
            with contextlib.suppress(OSError):
                folder.rmdir()  # if the call was refused


def _check_folder(folder: Path, inputs: list[Path]) -> None:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise ArgumentError(f"output_dir can't be {folder}: {existing} is a file. Name a folder.")
    is_ours = (files.read_json(folder / SCORES) or {}).get("call") == "evaluate"
    read = {path.resolve() for path in inputs}
    for path in map(folder.joinpath, (*WRITTEN, "run.json")):
        if path.exists() and (not is_ours or path.name not in WRITTEN or path.resolve() in read):
            raise ArgumentError(
                f"{folder} holds {path.name}, and isn't free for an evaluation. Choose another output_dir."
            )
