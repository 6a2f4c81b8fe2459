"""A run's progress: its metrics, callbacks, checkpoints, exports and result. Every backend records through one."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import hub_compat
from training_hub.callbacks import TrainingHubControl
from training_hub.errors import DivergedError, RewardError, StoppedError, TrainingError, TrainingHubError
from training_hub.models.export import complete
from training_hub.runs import exports, files
from training_hub.runs.checkpoints import Checkpoint
from training_hub.runs.folder import RunFolder, names_written
from training_hub.runs.logs import History
from training_hub.runs.resume import Start, find_start
from training_hub.settings.run import RunSettings
from training_hub.supervisor.link import Link
from training_hub.trainer.ranks import Ranks
from training_hub.trainer.spec import RunSpec
from training_hub.trainer.trackers import Trackers

if TYPE_CHECKING:
    from training_hub.trainer.plan import Plan

SAVE_INTERVAL_S = 600
SCORES_TO_CHOOSE_FROM = 10


class State(Protocol):
    """A learner, as far as checkpoints go. Every rank calls every method."""

    def load(self, checkpoint: Path) -> None:
        """Raises a `ResumeError` if it holds other weights than this call trains."""

    def gather_weights(self) -> None:
        """Bring `plan.model` up to date, if another process trains it. Comes before each save and export."""

    def save(self, folder: Path) -> None: ...


class Run:
    """Every rank calls every method, in the same order; rank 0 writes."""

    trains = True

    def __init__(self, spec: RunSpec[RunSettings], link: Link, ranks: Ranks | None = None) -> None:
        self.spec, self.settings, self.link, self.ranks = spec, spec.settings, link, ranks or Ranks.join()
        self.folder = RunFolder(spec.folder, link.beat)
        self.warnings: list[str] = []
        self.step = 0
        """Steps done."""
        self.checkpoint: Checkpoint | None = None
        """The newest whole one."""
        self.divergence_advice: str | None = None
        """What to do about a divergence at this step, where that is not to lower the learning rate."""
        self._trackers = Trackers(spec.settings)
        self._control = TrainingHubControl()  # what the callbacks ask for; only rank 0 knows
        self._last_row: dict[str, Any] = {}
        self._is_claimed = self._is_signalled = False
        self._exported_at: int | None = None

    def notice(self, text: str) -> None:
        if self.ranks.leads:
            self.link.notice(text)

    def phase(self, name: str) -> None:
        """Of a step. A signal waits for the end of one that trains, so that it can be saved."""
        self.link.phase(f"training: {name}" if self.trains else name)

    def warn(self, text: str) -> None:
        if self.ranks.leads and text not in self.warnings:
            self.warnings.append(text)
            self.link.warn(text)
            if self._is_claimed and not self.folder.loss_of_claim():
                self.folder.warnings.append({"step": self.step, "warning": text})

    @contextmanager
    def opened(self, plan: "Plan[Any]") -> Iterator[dict[str, Any] | None]:
        """Lock the folder and read it. Yields its result if it has finished. Nothing changes there until `start`."""
        self.link.phase("opening the output folder")
        self._plan = plan
        with ExitStack() as self._open:
            start: Start | None = None
            if self.ranks.leads:
                self._open.enter_context(self.folder.locked())
                self.folder.check_usable(names_written(self.settings))
                start = find_start(self.folder, plan.call(), self.warn)
            self._start: Start = self.ranks.from_leader(start)  # type: ignore[assignment]
            self.history, self.checkpoint = self._start.history, self._start.checkpoint
            self.step, self.last_step = len(self.history.metrics), self._start.last_step
            if result := self._start.result:
                self.notice(f"{self.folder.path} finished at step {result['steps']}, so this call trained nothing.")
            try:
                yield result
            except Exception as error:
                loss = self._is_claimed and not isinstance(error, TrainingHubError) and self.folder.loss_of_claim()
                if loss:
                    raise TrainingError(f"{self.folder.path} {loss} while this run was writing to it.") from error
                raise

    def start(self, state: State) -> None:
        """Load the checkpoint, which is the last thing that can refuse the call, and only then take the folder."""
        self._state, start = state, self._start
        if self.checkpoint:
            self.link.phase("loading the checkpoint")
            state.load(self.checkpoint.path)
            self.notice(f"Resuming from step {self.step} of {self._plan.steps}.")
            for warning in self._plan.resume_warnings:
                self.warn(warning)
        self.ranks.wait()
        if self.ranks.leads:
            ids = {"run_id": start.run_id, "call_id": self.spec.call_id, "changed_after": start.changed_after}
            self.folder.claim(ids | self._plan.description(), self.history)
            self.folder.warnings.append(*({"step": self.step, "warning": text} for text in self.warnings))
            self._is_claimed = True
            for checkpoint, damage in start.damaged.items():
                aside, then = files.set_aside(checkpoint.path, "damaged"), f"step {self.step}"
                self.warn(
                    f"The checkpoint of step {checkpoint.step} is damaged ({damage}). It is now {aside}; "
                    f"going back to {then if self.step else 'the start'}."
                )
            self._open.enter_context(self._trackers.running(self._plan.steps))
        self.ranks.wait()

    def begin(self) -> bool:
        """Returns `lacks_first_score`."""
        self._saved_at = time.monotonic()
        self._tell("on_train_begin")
        return self.lacks_first_score()

    def lacks_first_score(self) -> bool:
        """Whether the held-out data needs a score now: for later ones to be compared with, or since none will come."""
        stamp, history = self._plan.held_out_stamp, self.history
        if not stamp:
            return False
        return not history.has_scored(stamp) or history.evaluations[-1]["step"] < self.step == self.last_step

    def steps_left(self) -> Iterator[int]:
        while self.step < self.last_step:
            if self._is_signalled:
                raise StoppedError(
                    f"Stopped after step {self.step} of {self._plan.steps}, and saved. Call again to resume."
                )
            if not self._last_row or self._plan.order.ends_epoch(self.step):
                self._tell("on_epoch_begin")
            self._tell("on_step_begin")
            self._step_began = time.perf_counter()
            yield self.step + 1

    def record(self, figures: Mapping[str, Any], samples: Sequence[Mapping[str, Any]] = ()) -> None:
        self.require_finite(figures)
        self.step += 1
        row = {"step": self.step, "max_steps": self._plan.steps, "epoch": self._plan.order.epochs(self.step), **figures}
        self._last_row = row = row | {"wall_time_s": time.perf_counter() - self._step_began}
        self.history.metrics.append(row)
        self.require_folder()
        if self.ranks.leads:
            self.folder.completions.append(*samples)
            self.folder.metrics.append(row)
            self.link.step(row)
            self._trackers.log(self.step, row)
        self._tell("on_log", row)
        self._tell("on_step_end", row)
        if self._plan.order.ends_epoch(self.step) or self.step == self._plan.steps:
            self._tell("on_epoch_end", row)
        self._heed_callbacks()

    def evaluates(self) -> bool:
        every = self.settings.eval_steps
        if self.settings.keep_best:
            every = every or self._plan.save_steps or math.ceil(self._plan.steps / SCORES_TO_CHOOSE_FROM)
        is_due = self.step == self.last_step or bool(every and self.step % every == 0)
        return is_due and bool(self._plan.held_out_sets)

    def record_evaluation(self, evaluate: Callable[[], Mapping[str, Any]]) -> None:
        self.link.phase("scoring held-out data")
        try:
            figures = evaluate()
        except RewardError as error:
            if self.step == 0:
                raise
            # Ending here would lose the steps since the last checkpoint.
            return self.warn(f"The held-out data has no score at step {self.step}. {error}")
        self.history.evaluations.append({"step": self.step, **figures, **self._plan.held_out_stamp})
        self.require_folder()
        if self.ranks.leads:
            self.folder.evaluations.append(self.history.evaluations[-1])
            self._trackers.log(self.step, figures)
        shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items() if isinstance(value, float))
        self.notice(f"Held-out data at step {self.step}: {shown}")
        self._tell("on_evaluate", figures)
        if self._last_row:
            self._heed_callbacks()

    def saves(self) -> bool:
        every = self._plan.save_steps
        timely = self.step % every == 0 if every else time.monotonic() - self._saved_at > SAVE_INTERVAL_S
        is_best = self.ranks.leads and self._best_step() == self.step
        wishes = self.ranks.gather((self._control.should_save or timely or is_best, self.link.stop_requested))
        wanted, self._is_signalled = map(any, zip(*wishes, strict=True))
        return wanted or self._is_signalled or self.step == self.last_step or self._plan.exports_after(self.step)

    def save(self) -> None:
        # The export comes first: a run resumed from this step's checkpoint would not make it again.
        if self._plan.exports_after(self.step):
            self._export()
        self.require_folder()
        self._save_checkpoint()
        self._tell("on_save", {"checkpoint_path": str(self.folder.checkpoints.at(self.step).path)})
        self._control.should_save = False
        self._heed_callbacks()

    def finish(self) -> dict[str, Any]:
        """Export, then store and return the result. Its paths are relative, so that the folder can be moved."""
        self._export()
        best = self._export_best() if self.settings.keep_best else {}
        self.require_folder()
        result = {
            "status": "success",
            **self._plan.export_paths(self.step),
            **best,
            "backend": self.settings.backend,
            "steps": self.step,
            "stopped_early": self.step < self._plan.steps,
            "export": self._plan.export_options,
            "warnings": self.warnings,
            "active_shims": hub_compat.active(),
            **self.history.summary(),
            **self._stamp(),
        }
        if self.ranks.leads:
            self.folder.write_history(self.history)  # in case something has edited the files
            files.write_json(self.folder.result_file, result)
        # A program may call again with these very callbacks, in the state that this run left them in.
        if (callbacks := self._tell("on_train_end")) and result["stopped_early"] and not self.folder.loss_of_claim():
            result["stopped_by"].append(callbacks)
            files.write_json(self.folder.result_file, result)
        return self.ranks.from_leader(result)

    def require_finite(self, figures: Mapping[str, Any]) -> None:
        for name in ("loss", "grad_norm"):
            if not math.isfinite(figures.get(name) or 0):
                raise self.diverged(f"{name} is {figures[name]} at step {self.step + 1}")

    def diverged(self, what: str) -> DivergedError:
        kept = f"The last good checkpoint is {self.checkpoint.path}" if self.checkpoint else "Nothing was saved"
        advice = self.divergence_advice or f"Lower learning_rate (now {self.settings.learning_rate:g})"
        how = " and pass force_resume=True" if self.checkpoint else ""
        return DivergedError(f"Training diverged to non-finite values: {what}. {kept}. {advice}{how}.")

    def require_folder(self) -> None:
        """If the folder is no longer this call's, save the run somewhere else, and end it."""
        loss = self.ranks.from_leader(self.folder.loss_of_claim() if self.ranks.leads else None)
        if not loss:
            return
        problem = f"{self.folder.path} {loss} while this run was using it"
        if self.step == 0:
            raise TrainingError(f"{problem}, before its first step. Call again.")
        rescued = self.folder.rescue(self.history) if self.ranks.leads else self.folder
        path = self.ranks.from_leader(rescued.path)
        self.folder = rescued if self.ranks.leads else RunFolder(path)
        self._save_checkpoint()
        raise TrainingError(
            f"{problem}. Its {self.step} steps are saved: to go on, call again with "
            f"ckpt_output_dir={str(self.folder.path)!r}."
        )

    def _tell(self, hook: str, metrics: Mapping[str, Any] | None = None) -> str | None:
        """Run a hook of the caller's callbacks, and note what they ask for. After the last, their fingerprint."""
        if not (self.spec.callbacks and self.ranks.leads):
            return None
        context = {
            "step": self.step,
            "epoch": int(self._plan.order.epochs(self.step if hook.endswith("_begin") else max(self.step - 1, 0))),
            "loss": self._last_row.get("loss"),
            "learning_rate": self._last_row.get("learning_rate"),
            "output_dir": str(self.folder.path),
            "metrics": dict(metrics or {}),
        }
        answer = self.link.ask({"hook": hook, "context": context}) or {}  # None once a callback has called sys.exit
        self._control.should_save |= answer.get("should_save", False)
        self._control.should_training_stop = answer.get("should_training_stop", False)
        return answer.get("fingerprint")

    def _heed_callbacks(self) -> None:
        if self.ranks.from_leader(self._control.should_training_stop):
            self.last_step = self.step

    def _stamp(self) -> dict[str, Any]:
        stopped = self.step == self.last_step < self._plan.steps
        return {"run_id": self._start.run_id, **({"stopped_by": [self.spec.callbacks]} if stopped else {})}

    def _require_sound_weights(self) -> None:
        self._state.gather_weights()
        if fault := next(filter(None, self.ranks.gather(self._plan.model.diverged_weight())), None):
            raise self.diverged(f"{fault} at step {self.step}")

    def _save_checkpoint(self) -> None:
        self.link.phase("saving a checkpoint")
        self._require_sound_weights()
        checkpoints, keep = self.folder.checkpoints, self.settings.save_total_limit
        checkpoint = checkpoints.at(self.step)
        with ExitStack() as stack:
            if self.ranks.leads:
                stack.enter_context(
                    checkpoints.writing(self.step, self.history, self._stamp(), keep, self._best_step())
                )
            self.ranks.wait()
            with files.writing(checkpoint.path):
                self._state.save(files.draft_of(checkpoint.path))
            self.ranks.wait()
        self.checkpoint, self._saved_at = checkpoint, time.monotonic()

    def _best_step(self) -> int | None:
        """Among this step and the checkpoints. It follows from the history, so a resumed run has nothing to restore."""
        if not self.settings.keep_best:
            return None
        kept = {self.step, *self.folder.checkpoints.steps()}
        return next((step for step in self.history.best_steps() if step in kept), None)

    def _export(self) -> None:
        if self._exported_at != self.step:
            self.require_folder()
            self._write_export()
            self._exported_at = self.step

    def _write_export(self) -> None:
        self._require_sound_weights()
        self.link.phase("exporting the model")
        paths = {key: self.folder.path / path for key, path in self._plan.export_paths(self.step).items()}
        self._plan.model.export(paths, self._publishing, self._plan.stop_ids)

    def _export_best(self) -> dict[str, Any]:
        """Returns its part of the result."""
        self.require_folder()
        last, history, checkpoints = self.checkpoint, self.history, self.folder.checkpoints
        assert last is not None
        best = self.ranks.from_leader(checkpoints.best(history, self._start.run_id) if self.ranks.leads else None)
        best, ranked = best or last, history.best_steps()
        if best.step not in ranked:
            self.warn("No checkpoint has a held-out score, so the last one stands for the best.")
        elif lost := [step for step in ranked[: ranked.index(best.step)] if step]:
            self.warn(f"Step {lost[0]} scored better than step {best.step}, but its checkpoint is gone or damaged.")
        if ranked[:1] == [0]:
            self.warn("No step scored better on the held-out data than the model that the run started from.")
        if best != last:
            self._go_to(best, history.until(best.step))
            self._write_export()
            self._go_to(last, history)
        paths = self._plan.export_paths(best.step)
        return {"best_step": best.step} | {f"best_{key}": path for key, path in paths.items()}

    def _go_to(self, checkpoint: Checkpoint, history: History) -> None:
        self.link.phase("loading the checkpoint")
        self.step, self.checkpoint, self.history = checkpoint.step, checkpoint, history
        self._state.load(checkpoint.path)

    @contextmanager
    def _publishing(self, export: Path) -> Iterator[Path]:
        """Yields a draft of `export`. Only rank 0 comes here."""
        run_id, beat, source = self._start.run_id, self.link.beat, self._plan.model.source
        facts = {
            "run_id": run_id,
            "steps": self.step,
            "rows_seen": self._plan.order.rows_seen(self.step),
            "processes": self.ranks.size,
            "device": self.ranks.device.type,
        }
        with files.building(export) as draft:
            yield draft
            complete(draft, self._plan.tokenizer, source, self.settings, self.history, facts, beat)
            if export.exists() and not exports.is_untouched(export, run_id, beat):
                self.warn(f"{export} is not as this run wrote it. It is now {files.set_aside(export, 'earlier')}.")
