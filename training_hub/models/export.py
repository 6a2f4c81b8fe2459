"""Writing what users load: a plain model, and for LoRA the adapter too."""

import copy
import json
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from transformers import GenerationConfig

from training_hub.errors import DivergedError
from training_hub.models.architectures import head_of
from training_hub.models.blockwise import Blockwise, join_files
from training_hub.models.osft import merge_state
from training_hub.models.reload import Reload
from training_hub.models.source import SourceModel, untie
from training_hub.runs import exports
from training_hub.runs.logs import History
from training_hub.settings.run import RunSettings


def write(
    reload: Reload,
    state: dict[str, Tensor],
    paths: Mapping[str, Path],
    publishing: Callable[[Path], AbstractContextManager[Path]],
    stop_ids: list[int],
    dtype: str,
    base: Any = None,
) -> None:
    """Save and check `reload.trained`: an adapter on `base`, or else `state`, which this empties."""
    whole, adapter, source = paths["checkpoint_path"], paths.get("adapter_path"), reload.source
    if adapter:
        with publishing(adapter) as draft:
            save_adapter(reload.trained, draft, source)
            reload.check_adapter(draft, base)
        if whole == adapter:
            return
        reload.expect_merge(adapter)
    plain = merge_adapter(adapter, source) if adapter else plain_model(state, source)
    if adapter and dtype != "float32":  # before rounding hides a fault
        reload.check_merge(plain)
    with publishing(whole) as draft:
        save_model(plain, draft, source, stop_ids, dtype)
        del plain
        state.clear()
        reload.check_model(draft, dtype)


def complete(
    folder: Path,
    tokenizer: Any,
    source: SourceModel,
    settings: RunSettings,
    history: History,
    facts: Mapping[str, Any],
    on_progress: Callable[[], None],
) -> None:
    """Add all that lies beside the weights."""
    variables, template = settings.chat_template_kwargs, tokenizer.chat_template
    try:
        tokenizer.chat_template = with_defaults(template, variables) if variables else template
        save_tokenizer(tokenizer, folder)
    finally:
        tokenizer.chat_template = template
    adds_template = source.adapter is not None and any(source.adapter.folder.glob("tokenizer*"))
    save_processor(source, folder, own_template=not (settings.chat_tmpl_path or variables or adds_template))
    about = {"auto_class": source.auto_class.__name__, "added_embeddings_up_to": source.grown_to}
    exports.describe(folder, settings, history, {**facts, **about, "base_model": source.path}, on_progress)


def with_defaults(template: Any, variables: Mapping[str, Any]) -> Any:
    """The chat template, with these values for whoever gives none. Any server that renders it then has them."""
    if isinstance(template, dict):
        return {name: with_defaults(text, variables) for name, text in template.items()}
    # A template is rendered with trim_blocks, so the line's end after each of these is not printed.
    default = "{{% if {0} is not defined %}}{{% set {0} = {1} %}}{{% endif %}}\n"
    named = {name: value for name, value in variables.items() if name.isidentifier()}
    return "".join(default.format(name, _literal(value)) for name, value in named.items()) + template


def _literal(value: Any) -> str:
    """In Jinja, which reads JSON but for its null."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return "none" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def plain_model(state: dict[str, Tensor], source: SourceModel) -> Any:
    """With these weights, and OSFT's factors merged into them."""
    merge_state(state)
    plain = source.skeleton()
    plain.load_state_dict(state, assign=True)
    plain.tie_weights()
    return plain


def merge_adapter(adapter: Path, source: SourceModel) -> Blockwise:
    """Merged into a fresh float32 base: in 16 bits, much of a small change would be rounded away."""
    base = Blockwise(source, adapter.parent)
    base.merge(PeftModel.from_pretrained(base.model, adapter, torch_device="cpu"))
    return base


def save_model(model: Any, folder: Path, source: SourceModel, stop_ids: list[int], dtype: str) -> None:
    """Of a `plain_model`, or of what `merge_adapter` gives."""
    plain, kind = model.model if isinstance(model, Blockwise) else model, getattr(torch, dtype)
    if head_of(plain).weight is not plain.get_input_embeddings().weight:  # peft 0.18 trains a tied pair apart
        untie(plain.config)
    # save_pretrained rejects some generation configs that from_pretrained accepts, so the model's is written apart.
    plain.generation_config = GenerationConfig()
    if isinstance(model, Blockwise) and model.blocks:
        _save_in_parts(model, folder, kind)
        source.require_unchanged()  # its files were read until now
    else:
        _require_finite(plain.to(kind).parameters())
        plain.save_pretrained(folder)
    generation = copy.deepcopy(source.generation_config)
    generation.eos_token_id = stop_ids or None
    generation._from_model_config = False  # or loading would rebuild it from config.json
    generation.to_json_file(folder / "generation_config.json")


def _save_in_parts(model: Blockwise, folder: Path, dtype: torch.dtype) -> None:
    parts: list[Path] = []
    for state in model.states():
        cast = {tensor.data_ptr(): tensor for tensor in state.values() if tensor.is_floating_point() and tensor.numel()}
        cast = {place: tensor.to(dtype) for place, tensor in cast.items()}  # tied weights stay one tensor
        _require_finite(cast.values())
        state.update({name: cast.get(tensor.data_ptr(), tensor) for name, tensor in state.items()})
        model.model.save_pretrained(folder, state_dict=state)
        parts.append((folder / "model.safetensors").rename(folder / f"part_{len(parts)}"))
        del cast, state
    join_files(parts, folder)
    model.model.config.dtype = dtype
    model.model.config.save_pretrained(folder)


def _require_finite(weights: Iterable[Tensor]) -> None:
    if not all(weight.isfinite().all() for weight in weights if weight.dtype == torch.float16):
        raise DivergedError("Some weights are too large for float16. Call again with save_dtype='bfloat16'.")


def save_adapter(model: Any, folder: Path, source: SourceModel) -> None:
    model.peft_config["default"].base_model_name_or_path = source.path
    model.save_pretrained(folder, save_embedding_layers=False)


def save_processor(source: SourceModel, folder: Path, *, own_template: bool) -> None:
    for path in source.processor_files():
        # A processor prefers the template in this file to the tokenizer's.
        if own_template or path.name != "chat_template.json":
            shutil.copyfile(path, folder / path.name)


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    config = json.loads(path.read_bytes())
    # Servers that still run transformers 4 fail on a list under this key. Both versions read the old one.
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
        path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
