"""The caller's side of a training call: check what can be checked at once, then supervise the engine."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from training_hub.backends import ENGINES
from training_hub.callbacks import CallbackTypeError, TrainingHubCallback, TrainingHubContext, TrainingHubControl
from training_hub.data.sources import check_source, local_files, named_sets
from training_hub.errors import ArgumentError, TrainingHubError, require_installed
from training_hub.rewards import tool_call_match
from training_hub.runs.folder import RunFolder, names_written
from training_hub.runs.report import write_report
from training_hub.runs.result import TrainingResult
from training_hub.settings.calls import parse_call
from training_hub.settings.export import ExportSettings
from training_hub.settings.grpo import GrpoSettings
from training_hub.settings.run import RunSettings
from training_hub.supervisor.job import Job, supervise
from training_hub.supervisor.launch import Launch
from training_hub.supervisor.logs import configure_logging, logger
from training_hub.trainer.spec import RunSpec
from training_hub.workers import Reward, Toolbox, identify, pack_rewards, pack_tools

LAUNCH_ARGUMENTS = {"nproc_per_node", "nnodes", "node_rank", "rdzv_id", "rdzv_endpoint", "master_addr", "master_port"}
STAY_IN_CALLER = ("callbacks", "iteration_callback", "reward_fn", "tools", "environment")


def run_call(call: str, arguments: Mapping[str, Any]) -> TrainingResult:
    configure_logging()
    spec, callbacks = make_spec(call, arguments)
    settings, folder = spec.settings, RunFolder(spec.folder)
    engine = ENGINES[call][settings.backend]
    job = Job(
        target=engine.target,
        payload=spec,
        output_dir=spec.folder,
        stall_timeout=settings.stall_timeout,
        max_restarts=settings.max_restarts,
        launch=Launch() if engine.launches_itself else Launch(**settings.model_dump(include=LAUNCH_ARGUMENTS)),
        on_request=callbacks,
    )
    try:
        result = located(supervise(job), spec)
    except TrainingHubError as error:
        with contextlib.suppress(OSError, TrainingHubError):
            if folder.record_error(spec.call_id, str(error)):  # a refused call leaves the folder as it was
                _report(folder)
        raise
    _report(folder)
    return result


def run_export(arguments: Mapping[str, Any]) -> str:
    asked = ExportSettings.parse(arguments)
    folder, destination = RunFolder(asked.run_folder), Path(asked.destination).absolute()
    if folder.description() is None:
        raise ArgumentError(f"{folder.path} has no readable run.json. Give the ckpt_output_dir of a run.")
    existing = next(path for path in (destination, *destination.parents) if os.path.lexists(path))
    if not existing.is_dir() or (existing == destination and any(existing.iterdir())):
        raise ArgumentError(f"{existing} is in the way of the export. Give a new or empty folder as destination.")
    if asked.save_dtype not in (None, "float32") and not asked.merge:
        raise ArgumentError("An adapter is saved in float32. Remove save_dtype, or merge=False.")
    asked = asked.model_copy(update={"destination": str(destination.resolve())})
    supervise(Job("training_hub.exporting:export_checkpoint", asked, destination.parent, asked.stall_timeout))
    return str(destination)


def make_spec(call: str, arguments: Mapping[str, Any], *, trains: bool = True) -> tuple[RunSpec[Any], "Callbacks"]:
    """Everything that can be refused without a training library is refused here."""
    settings = parse_call(call, arguments, logger.warning)
    if needs := ENGINES[call][settings.backend].needs:
        require_installed(f"backend={settings.backend!r}", *needs)
    if settings.optim == "adamw_8bit":
        require_installed("optim='adamw_8bit'", "bitsandbytes", "qlora")
    _check_model_path(settings.model_path)
    sources = {name: check_source(getattr(settings, name)) for name in settings.given("data_path")}
    inputs = dict.fromkeys(local_files(sources.get("data_path")), "data_path")
    if settings.eval_data_path is not None:
        sets = {name: check_source(each) for name, each in named_sets(settings.eval_data_path).items()}
        sources["eval_data_path"] = sets.get("", sets)
        inputs |= {path: "eval_data_path" for each in sets.values() for path in local_files(each)}
    folder = RunFolder(settings.ckpt_output_dir)
    inputs |= {Path(path): name for name in ("model_path", "chat_tmpl_path") if (path := getattr(settings, name))}
    if trains:
        folder.check_usable(names_written(settings), {path: name for path, name in inputs.items() if path.exists()})
    callbacks = Callbacks(settings, folder)
    toolbox, rewards = None, []
    if isinstance(settings, GrpoSettings):
        if settings.has_turns:
            toolbox = pack_tools(settings.tools, settings.environment, settings.max_result_chars)
        rewards = _rewards(settings, toolbox)
    sent = settings.model_copy(update=sources | dict.fromkeys(settings.given(*STAY_IN_CALLER)))
    return RunSpec(sent, folder.path, rewards, callbacks.fingerprint(), toolbox), callbacks


def _check_model_path(model_path: str) -> None:
    path = Path(model_path)
    if path.is_file():
        raise ArgumentError(f"model_path={model_path!r} is a file. Give the model's folder: {path.absolute().parent}")
    if not path.exists() and (model_path.startswith(".") or path.is_absolute() or len(path.parts) > 2):
        raise ArgumentError(
            f"model_path={model_path!r} does not exist. Give a model's folder, or a hub name such as "
            "'HuggingFaceTB/SmolLM2-135M-Instruct'."
        )


def _rewards(settings: GrpoSettings, toolbox: Toolbox | None) -> list[Reward]:
    if settings.sampler == "vllm":
        require_installed("sampler='vllm'", "vllm", "vllm")
    for hint in (*settings.idle_vllm_hints(), *settings.idle_verl_hints()):
        logger.warning(hint)
    if settings.rollout_fn is not None:
        return []
    if settings.data_path is None:
        raise ArgumentError("data_path is required: rows with a `question` and its `ground_truth`, say.")
    if toolbox and settings.reward_fn is None:
        if not toolbox.has_reward:
            raise ArgumentError("Nothing scores the episodes. Give reward_fn, or an environment with get_reward().")
        if settings.reward_weights:
            raise ArgumentError("reward_weights weighs reward_fn, and there is none. Remove it.")
        return []
    reward_fn = tool_call_match if settings.reward_fn is None else settings.reward_fn
    rewards = pack_rewards(reward_fn, settings.reward_weights)
    for reward in rewards:
        if (slot := reward.form.slot_of("environment")) and slot.required and settings.environment is None:
            raise ArgumentError(
                f"The reward `{reward.name}` takes `environments`. Give `environment`, or remove the parameter."
            )
        if toolbox and toolbox.has_reward and reward.name == toolbox.name:
            raise ArgumentError(f"The environment and a reward are both named `{reward.name}`. Rename one.")
    return rewards


def _report(folder: RunFolder) -> None:
    try:
        logger.info("Report: %s", write_report(folder.path))
    except (OSError, TrainingHubError) as problem:  # the run's own outcome matters more
        logger.warning("The report could not be written: %s", problem)


def located(stored: Mapping[str, Any], spec: RunSpec[Any]) -> TrainingResult:
    """The result as users get it, with absolute paths."""
    paths = {name: str(spec.folder / stored[name]) for name in stored if name.endswith("_path")}
    shown = {name: value for name, value in stored.items() if name not in ("run_id", "stopped_by")}
    return TrainingResult(shown | paths, spec.settings.trust_remote_code)


class Callbacks:
    """The user's callbacks. Each request from the trainer runs a hook, and is answered with the control's state."""

    def __init__(self, settings: RunSettings, folder: RunFolder) -> None:
        given = settings.callbacks
        self._callbacks = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        for each in self._callbacks:
            if not isinstance(each, TrainingHubCallback):
                raise CallbackTypeError(f"callbacks takes instances of TrainingHubCallback's subclasses, not {each!r}.")
            if getattr(each, "run_on_all_ranks", False):
                raise ArgumentError(
                    f"{type(each).__name__} sets run_on_all_ranks, but callbacks run once, in the caller. Remove it."
                )
        self._users = list(self._callbacks)
        if function := getattr(settings, "iteration_callback", None):
            self._callbacks.append(
                _EachStep(lambda step: function(step, settings.maths() | folder.history().summary()))
            )
        self._control = TrainingHubControl()

    def fingerprint(self) -> str | None:
        """Of their code and their state as it is now."""
        return identify(self._users, "the callbacks").fingerprint if self._callbacks else None

    def __call__(self, request: dict[str, Any]) -> dict[str, Any]:
        hook = request["hook"]
        for callback in self._callbacks:
            try:
                getattr(callback, hook)(TrainingHubContext(**request["context"], control=self._control))
            except Exception:
                logger.exception("%s.%s raised; training goes on.", type(callback).__name__, hook)
        answer = asdict(self._control)
        self._control.should_save = False  # the trainer has it now
        stopped = hook == "on_train_end" and self._control.should_training_stop
        return answer | {"fingerprint": self.fingerprint() if stopped else None}


class _EachStep(TrainingHubCallback):
    def __init__(self, function: Callable[[int], Any]) -> None:
        self._function = function

    def on_step_end(self, context: TrainingHubContext) -> None:
        self._function(context.step)
