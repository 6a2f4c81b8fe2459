"""Starting from a saved adapter: going on with it, or merging it into its base."""

import copy
import re
from collections.abc import Callable
from typing import Any

import torch
from peft import LoraConfig, get_peft_model_state_dict, load_peft_weights, set_peft_model_state_dict
from safetensors import SafetensorError

from training_hub.errors import ArgumentError
from training_hub.models.lora import add_adapter, lora_config
from training_hub.models.probe import EXACT, gaps, plain_logits, probe_rows
from training_hub.settings.adapter import Adapter
from training_hub.settings.run import LoraSettings

MARKS = {"target_modules": ".lora_", "modules_to_save": ".modules_to_save."}
"""How the weights that each argument adds are named."""
# PEFT saves the embeddings and the head whole if the vocabulary was resized.
WHOLE_LAYER = re.compile(r"\.(embed_tokens|lm_head)\.(base_layer\.)?(weight|bias)$")


def saved_config(adapter: Adapter) -> Any:
    config = LoraConfig.from_pretrained(str(adapter.folder))
    config.inference_mode, config.init_lora_weights = False, True
    return config


def continued_config(adapter: Adapter, settings: LoraSettings, skeleton: Callable[[], Any]) -> Any:
    """The adapter's own. An argument that names layers must name the same ones, in whatever words."""
    config = saved_config(adapter)
    config.lora_dropout = getattr(settings, "lora_dropout", config.lora_dropout)

    def layers(config: Any, mark: str) -> set[str]:
        model = skeleton()
        with torch.device("meta"):
            weights = add_adapter(model, copy.deepcopy(config)).named_parameters(remove_duplicate=False)
        return {name.split(mark)[0] for name, _ in weights if mark in name}

    for name in settings.given(*MARKS):
        asked = lora_config(
            skeleton(), settings.target_modules, experts=bool(config.target_parameters), **settings.peft_options()
        )
        if layers(asked, MARKS[name]) != layers(config, MARKS[name]):
            raise adapter.conflict(name, getattr(settings, name), adapter.config.get(name))
    return config


def with_adapter(model: Any, adapter: Adapter, config: Any = None) -> Any:
    """Trainable. PEFT's own loading would leave a layer at its start if the file has no weights by that name."""
    adapted = add_adapter(model, config or saved_config(adapter))
    problem = f"The adapter in {adapter.folder} doesn't fit {adapter.base}"
    fix = "Check base_model_name_or_path in its adapter_config.json, or merge it with PEFT and give the whole model."
    try:
        weights = load_peft_weights(str(adapter.folder), device="cpu")
        own = get_peft_model_state_dict(adapted, save_embedding_layers=False)
        if whole := [name for name in weights if name not in own and WHOLE_LAYER.search(name)]:
            raise ArgumentError(f"{problem}: it replaces the base's own {whole[0]}. {fix}")
        report = set_peft_model_state_dict(adapted, weights)
    except (KeyError, RuntimeError, SafetensorError) as error:
        raise ArgumentError(f"{problem}: {' '.join(str(error).split())[:300]}. {fix}") from None
    if missing := [name for name in report.missing_keys if ".lora_" in name]:
        raise ArgumentError(f"{problem}: it lacks {missing[0]}. {fix}")
    if report.unexpected_keys:
        raise ArgumentError(f"{problem}, which has no {report.unexpected_keys[0]}. {fix}")
    return adapted


def merged(model: Any, adapter: Adapter) -> Any:
    """`model` is in float32."""
    adapted, rows = with_adapter(model, adapter), probe_rows(model, 2)
    expected = plain_logits(adapted, rows)
    plain = adapted.merge_and_unload()
    if gaps(plain_logits(plain, rows), expected).median() > 5 * EXACT:
        raise ArgumentError(
            f"The adapter in {adapter.folder} gives other logits once it is merged, as one on tied embeddings does. "
            "Start from one that adapts linear layers only."
        )
    vars(plain).pop("peft_config", None)
    return plain.requires_grad_()
