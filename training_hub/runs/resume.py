"""Where a call starts in a folder: afresh, from a checkpoint, or at its stored result. Nothing here writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from training_hub.errors import ResumeError
from training_hub.runs import exports, files
from training_hub.runs.checkpoints import Checkpoint
from training_hub.runs.folder import RunFolder
from training_hub.runs.logs import History

# Parts of an identity that are hashes, so that showing their values would tell nothing.
HASHED = {
    "model": "the model's weights or config",
    "data": "the tokenised data",
    "reward": "the reward's code",
    "rollout_fn": "rollout_fn's code",
    "tools": "the code of the tools or the environment",
}
# These compute one loss, and share their checkpoints.
SAME_BACKEND = ("builtin", "transformers", "trl")


@dataclass(frozen=True)
class Call:
    """What a call asks of the folder."""

    id: str
    steps: int
    identity: Mapping[str, Any]
    """What makes two calls the same run: the model, the data's content, the reward and the maths."""
    released_identity: Mapping[str, Any]
    """The parts of that which format 1 of run.json computed in another way."""
    defaults: Mapping[str, Any]
    """Of the settings, for a run that was stored before one of them existed."""
    export_options: Mapping[str, Any]
    export_paths: Callable[[int], Mapping[str, str]]
    held_out: Mapping[str, Any]
    """Fingerprints of the held-out rows and of how they are scored, as an evaluation's row holds them."""
    keep_best: bool
    callbacks: str | None
    force: bool


@dataclass(frozen=True)
class Start:
    run_id: str
    last_step: int
    history: History = field(default_factory=History)
    checkpoint: Checkpoint | None = None
    damaged: Mapping[Checkpoint, str] = field(default_factory=dict)
    changed_after: int = 0
    """The last step from which the run was forced to go on as a different one."""
    result: dict[str, Any] | None = None
    """Set if nothing is left to do."""


def find_start(folder: RunFolder, call: Call, warn: Callable[[str], None]) -> Start:
    if not folder.checkpoints.steps() and not folder.result_file.exists():
        return Start(call.id, call.steps)  # nothing was saved, so there is nothing to mix up or lose
    stored = folder.description() or {}
    changed = _require_same_run(folder, stored, call, warn)
    run_id = None if call.force else stored.get("run_id")
    result = _stored_result(folder, run_id)
    finished = bool(result) and _last_step(result, call) == result["steps"]
    if finished and not any(flaws := _flaws(folder, result, call)):
        return Start(call.id, call.steps, result=result)

    checkpoint, damaged = folder.checkpoints.latest(run_id)
    done = max(checkpoint.step if checkpoint else 0, result.get("steps", 0))
    if done > call.steps:
        raise ResumeError(
            f"{folder.path} has trained {done} steps, and this call asks for {call.steps}. Ask for {done} to get its "
            "result, for more to go on, or choose another ckpt_output_dir."
        )
    if checkpoint is None and finished and not flaws[0]:
        warn(f"{flaws[1]}, and no whole checkpoint is left to mend that from. The stored result is unchanged.")
        return Start(call.id, call.steps, result=result)
    if checkpoint is None and result:
        export = folder.path / result["checkpoint_path"]
        advice = f"{flaws[0]}. Train again" if finished else f"To train further, use {export} as model_path"
        raise ResumeError(
            f"{folder.path} has finished {done} steps, but no whole checkpoint is left to go on from. {advice}, "
            "with another ckpt_output_dir."
        )
    if checkpoint is None:
        return Start(call.id, call.steps, damaged=damaged)
    if finished and (flaw := flaws[0] or flaws[1]) and result["export"] == call.export_options:
        warn(f"{flaw}. Going on from the checkpoint of step {checkpoint.step}.")
    marker, changed_after = checkpoint.marker(), min(stored.get("changed_after", 0), checkpoint.step)
    return Start(
        marker.get("run_id") or stored.get("run_id") or call.id,
        _last_step(result or {**marker, "steps": checkpoint.step}, call),
        _history(folder, checkpoint, warn),
        checkpoint,
        damaged,
        checkpoint.step if changed else changed_after,
    )


def _last_step(ended: Mapping[str, Any], call: Call) -> int:
    """The callbacks that stopped a run would stop it there again."""
    return min(ended["steps"], call.steps) if call.callbacks in ended.get("stopped_by", ()) else call.steps


def _require_same_run(folder: RunFolder, stored: Mapping[str, Any], call: Call, warn: Callable[[str], None]) -> bool:
    """Returns whether a different run is being forced to go on."""
    changed = differences(stored, call) if stored else [f"{folder.run_file.name} is missing or unreadable"]
    if changed and not call.force:
        raise ResumeError(
            f"{folder.path} holds a different run. What differs: {'; '.join(changed)}. Choose another "
            "ckpt_output_dir to start afresh, or pass force_resume=True to go on from its checkpoint anyway."
        )
    if changed:
        warn(f"Going on from a run that differs in: {'; '.join(changed)}.")
    return bool(changed)


def differences(stored: Mapping[str, Any], call: Call) -> list[str]:
    was = {**call.defaults, **stored["identity"]}
    now = {**call.identity, **(call.released_identity if stored["format"] == 1 else {})}
    if was.get("backend") in SAME_BACKEND and now["backend"] in SAME_BACKEND:
        del now["backend"]
    return [
        HASHED.get(name) or f"{name} (was {was.get(name)!r}, now {value!r})"
        for name, value in now.items()
        if was.get(name) != value
    ]


def _stored_result(folder: RunFolder, run_id: str | None) -> dict[str, Any]:
    """Empty if it is missing, damaged or another run's."""
    result = files.read_json(folder.result_file) or {}
    result.pop("format", None)
    kinds = {"steps": int, "checkpoint_path": str, "export": dict, "loss_history": list}
    is_whole = all(isinstance(result.get(name), kind) for name, kind in kinds.items())
    is_ours = not run_id or result.get("run_id", run_id) == run_id
    return result if is_whole and is_ours and result.get("status") == "success" else {}


def _flaws(folder: RunFolder, result: Mapping[str, Any], call: Call) -> tuple[str | None, str | None]:
    """Why a finished run's result can't be returned as it is: a fault of its model, and one of its figures."""
    paths = call.export_paths(result["steps"])
    if result["export"] != call.export_options or any(result.get(key) != path for key, path in paths.items()):
        return "It was exported with other options", None
    best = {path for key, path in result.items() if call.keep_best and key.startswith("best_") and key != "best_step"}
    for path in sorted({*paths.values(), *best}):
        if damage := exports.damage(folder.path / path, result.get("run_id"), folder.on_progress):
            return f"The export in {folder.path / path} is damaged ({damage})", None
    history = folder.history()
    if any(result.get(name) != values for name, values in history.summary().items()):
        return None, f"The metrics in {folder.path} are not those of its result"
    # An evaluation of release 0.1 doesn't say what it scored.
    is_released = any("held_out" not in row for row in history.evaluations[-1:]) and "sets" not in call.held_out
    if call.held_out and not is_released and not history.has_scored(call.held_out):
        return None, "This held-out data has not been scored"
    if call.keep_best and not best:
        return None, "Its best checkpoint has not been exported"
    return None, None


def _history(folder: RunFolder, checkpoint: Checkpoint, warn: Callable[[str], None]) -> History:
    history = checkpoint.history() or folder.history().until(checkpoint.step)
    if lost := sum("loss" not in row for row in history.metrics):
        warn(f"{folder.metrics.path} has lost {lost} of its {checkpoint.step} rows. The histories hold None for those.")
    return history
