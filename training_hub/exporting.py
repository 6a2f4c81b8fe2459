"""`export` in its supervised process: a model from any kept checkpoint, without the run's data, reward or engine."""

import dataclasses
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from peft import LoraConfig
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook

from training_hub.backends.verl.state import SHARDS, read_model
from training_hub.data.renderer import Renderer
from training_hub.data.tokenizer import load_tokenizer
from training_hub.errors import ArgumentError, ResumeError
from training_hub.models import export, osft
from training_hub.models.architectures import tower_weights
from training_hub.models.lora import add_adapter, lora_config
from training_hub.models.reload import Reload
from training_hub.models.source import SourceModel
from training_hub.runs import exports, files
from training_hub.runs.checkpoints import Checkpoint
from training_hub.runs.folder import RunFolder
from training_hub.settings.calls import CALLS
from training_hub.settings.data import DataSettings
from training_hub.settings.export import ExportSettings
from training_hub.settings.run import LoraSettings
from training_hub.supervisor.link import Link
from training_hub.trainer.optimizer import OPTIMISER_PREFIX, match_weights
from training_hub.trainer.order import Order
from training_hub.trainer.sharding import whole_state


def export_checkpoint(asked: ExportSettings, link: Link) -> dict[str, Any]:
    link.phase("reading the run")
    folder, destination = RunFolder(asked.run_folder, link.beat), Path(asked.destination).absolute()
    run: Any = folder.description()
    checkpoint = _choose(folder, run.get("run_id"), asked.step, link)
    history = checkpoint.history() or folder.history().until(checkpoint.step)
    recipe = run.get("exporting") or _released_recipe(folder, run, link)
    settings: Any = CALLS[run["identity"]["call"]].model_construct(**recipe["settings"])
    is_lora = isinstance(settings, LoraSettings)
    if not asked.merge and not is_lora:
        raise ArgumentError(f"{folder.path} trained all weights, so it has no adapter. Remove merge=False.")
    settings = settings.model_copy(update=asked.model_dump(include={"save_dtype", "merge"}, exclude_none=True))
    source = _source(asked, recipe, run["identity"]["model"], merges=not is_lora)
    tokenizer = load_tokenizer(
        recipe.get("tokenizer", source.start), DataSettings(), trust_remote_code=asked.trust_remote_code
    )
    tokenizer.chat_template = recipe.get("chat_template", tokenizer.chat_template)
    stop_ids = recipe.get("stop_ids") or source.stop_ids(
        Renderer(tokenizer, settings.chat_template_kwargs).stop_token_ids()
    )
    rows_seen = Order(**recipe["order"]).rows_seen(checkpoint.step) if "order" in recipe else None
    facts = {"run_id": run.get("run_id"), "steps": checkpoint.step, "rows_seen": rows_seen}

    @contextmanager
    def publishing(path: Path) -> Iterator[Path]:
        with files.building(path) as draft:
            yield draft
            export.complete(draft, tokenizer, source, settings, history, facts, link.beat)

    link.phase("loading the checkpoint")
    trained = _trained_model(checkpoint, source, settings, recipe.get("lora"))
    link.phase("exporting the model")
    reload = Reload(trained, source, [], lambda _: None, link.warn)
    with files.writing(destination):
        destination.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=files.PARTIAL, dir=destination.parent)
    with scratch, register_module_forward_hook(lambda *_: link.beat()):
        paths = {"checkpoint_path": destination}
        if is_lora:
            paths["adapter_path"] = Path(scratch.name, "adapter") if asked.merge else destination
        state = {} if is_lora else whole_state(trained, keep=True)
        export.write(reload, state, paths, publishing, stop_ids, settings.save_dtype)
    link.notice(f"Exported step {checkpoint.step} of {folder.path}.")
    return {"step": checkpoint.step}


def _choose(folder: RunFolder, run_id: str | None, step: int | str | None, link: Link) -> Checkpoint:
    checkpoints, kept = folder.checkpoints, sorted(folder.checkpoints.steps())
    exported = sorted(str(path.parent) for path in folder.path.glob(f"*/samples_*/{exports.RECORD_FILE}"))
    also = f" The run's own exports are: {', '.join(exported)}." if exported else ""
    if not kept:
        raise ResumeError(f"{folder.path} has no checkpoint in resume/, so there is nothing to export from.{also}")
    if isinstance(step, int):
        if step not in kept:
            raise ArgumentError(f"{folder.path} has no checkpoint of step {step}. Choose among: {kept}.{also}")
        if damage := checkpoints.damage(checkpoints.at(step), run_id):
            raise ResumeError(f"The checkpoint of step {step} is damaged ({damage}). Choose another of: {kept}.")
        return checkpoints.at(step)
    if step == "best":
        history = folder.history()
        if (best := checkpoints.best(history, run_id)) is None:
            raise ArgumentError(f"No whole checkpoint of {folder.path} has a held-out score. Choose among: {kept}.")
        if (first := history.best_steps()[0]) != best.step:
            why = "it is the starting model" if first == 0 else "its checkpoint is gone; keep_best=True keeps it"
            link.warn(f"Step {first} scored better than step {best.step}, but {why}.")
        return best
    newest, damaged = checkpoints.latest(run_id)
    for checkpoint, damage in damaged.items():
        link.warn(f"The checkpoint of step {checkpoint.step} is damaged ({damage}).")
    if newest is None:
        raise ResumeError(f"Every checkpoint of {folder.path} is damaged.{also}")
    return newest


def _released_recipe(folder: RunFolder, run: Mapping[str, Any], link: Link) -> dict[str, Any]:
    """An earlier release stored the maths, and the model's path as it was given. The rest is in its exports."""
    given = run["model_path"]
    beside = (parent / given for parent in (Path.cwd(), *folder.path.parents))
    recipe: dict[str, Any] = {"start": str(next((path for path in beside if path.is_dir()), given))}
    recipe["settings"] = {**run["identity"], "model_path": given, "ckpt_output_dir": str(folder.path)}
    for path in sorted(folder.path.glob(f"*/samples_*/{exports.RECORD_FILE}")):
        if record := files.read_json(path):
            recipe |= {"tokenizer": str(path.parent), "grown_to": record.get("added_embeddings_up_to")}
            return recipe | {"settings": recipe["settings"] | record["settings"]}
    link.warn(
        "This run's release didn't store chat_tmpl_path or chat_template_kwargs, so the export has the starting "
        "model's chat template. If the run used either, resume it with this release first."
    )
    return recipe


def _source(asked: ExportSettings, recipe: Mapping[str, Any], identity: str, merges: bool) -> SourceModel:
    path = asked.model_path or recipe["start"]
    fix = "Give the model that the run started from as model_path."
    if Path(path).is_absolute() and not Path(path).exists():
        raise ArgumentError(f"{path} does not exist. {fix}")
    source = SourceModel(path, asked.trust_remote_code, merges=merges)
    if source.identity != identity:
        raise ArgumentError(f"The weights or the config of {path} are not those that the run started from. {fix}")
    source.grown_to = recipe.get("grown_to")
    return source


def _trained_model(checkpoint: Checkpoint, source: SourceModel, settings: Any, described: Any) -> Any:
    """Under an adapter, the frozen weights stay on the meta device."""
    lora, experts = None, not settings.uses_vllm
    if described:
        known = {field.name for field in dataclasses.fields(LoraConfig)}
        lora = LoraConfig(**{name: value for name, value in described.items() if name in known})
    elif isinstance(settings, LoraSettings):
        lora = lora_config(source.outline, settings.target_modules, experts=experts, **settings.peft_options())
    if (checkpoint.path / SHARDS).is_dir():
        return read_model(checkpoint.path / SHARDS, SimpleNamespace(source=source, lora=lora))  # type: ignore[arg-type]
    stored = _stored_weights(checkpoint.path)
    model = source.skeleton() if lora else source.load(torch.float32, kept=False)
    if hasattr(model.config, "rescale_every") and not lora:
        model.config.rescale_every = 0  # RWKV would divide its own weights when it is checked
    for weight in tower_weights(model).values():
        weight.requires_grad_(False)
    if lora:
        with torch.device("meta"):
            model = add_adapter(model, lora)
    elif hasattr(settings, "unfreeze_rank_ratio"):
        osft.constrain(model, osft.find_targets(model, settings.target_patterns), settings.unfreeze_rank_ratio)
    found = match_weights(list(stored), model)
    if not found or any(stored[name].shape != weight.shape for name, weight in found.items()):
        raise ResumeError(
            f"{checkpoint.path} holds other weights than the installed transformers and peft give this model. Export "
            "it with the versions that trained it."
        )
    values = {weight: nn.Parameter(stored[name].float(), weight.requires_grad) for name, weight in found.items()}
    for layer in model.modules():
        for name, weight in layer._parameters.items():
            if weight is not None and weight.requires_grad and weight not in values:  # an earlier release left it out
                values[weight] = nn.Parameter(torch.zeros(weight.shape))
            layer._parameters[name] = values.get(weight, weight)
    with safe_open(next(checkpoint.path.glob("state*.safetensors")), framework="pt") as file:
        if not file.metadata():  # release 0.1 stored OSFT's changes unprojected
            osft.project(model)
    return model


def _stored_weights(folder: Path) -> dict[str, Tensor]:
    """Of a sharded run, each process saved its run of every tensor's rows."""
    paths = sorted(folder.glob("state*.safetensors"), key=lambda path: list(map(int, re.findall(r"\d+", path.name))))
    with ExitStack() as stack:
        parts = [stack.enter_context(safe_open(path, framework="pt")) for path in paths]
        names = [name for name in parts[0].keys() if not name.startswith(OPTIMISER_PREFIX)]  # noqa: SIM118
        if len(parts) == 1:
            return {name: parts[0].get_tensor(name) for name in names}
        return {name: torch.cat([part.get_tensor(name) for part in parts]) for name in names}
