"""Adding a LoRA adapter to a text model through PEFT, over a plain or a quantised base."""

import copy
import re
import warnings
from collections.abc import Iterable, Sequence
from types import MethodType
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn

from training_hub.errors import ArgumentError
from training_hub.models.architectures import MAMBA, fused_experts, head_of, text_modules
from training_hub.models.matmul import quick_linear
from training_hub.models.osft import find_targets


def lora_config(outline: Any, target_modules: Sequence[str] | None, *, experts: bool = True, **options: Any) -> Any:
    """Checks the targets on a model without weights. PEFT passes over a misspelt one if another matches."""
    linear, fused = find_targets(outline, None), fused_experts(outline)
    layers = [*linear, *fused, *(part for name in fused for part in _parts(name))]
    kinds = _kinds(layers)
    targets = list(target_modules or ["all-linear"])
    if targets == ["all-linear"]:
        is_mamba = MAMBA.search(outline.config.get_text_config().model_type)
        targets = [kind for kind in _kinds(linear) if not (is_mamba and kind == "out_proj")]
    else:
        fused = _named_experts(fused, targets)
    for target in targets:
        if not any(name == target or name.endswith(f".{target}") for name in layers):
            raise ArgumentError(
                f"target_modules: {target!r} is none of this model's linear layers ({', '.join(kinds)}). To train the "
                "embeddings or the head, name them in modules_to_save, or train all weights instead of an adapter."
            )
    for option in ("rank_pattern", "alpha_pattern"):
        for pattern in options.get(option, ()):
            if not any(_matches(pattern, name) for name in [*linear, *fused]):
                raise ArgumentError(f"{option}: {pattern!r} matches none of the layers ({', '.join(kinds)}).")
    targets = [target for target in targets if _named(linear, [target])]
    if fused and (options.get("lora_dropout") or options.get("use_dora")):
        # PEFT's adapter of fused experts has neither. It would take a bare `down_proj` for theirs too.
        fused, targets = (
            [],
            sorted({t if "." in t else _last_two(name) for t in targets for name in _named(linear, [t])}),
        )
    strays = set(_named(dict(outline.named_modules()), targets)) - set(linear)
    return LoraConfig(
        task_type="CAUSAL_LM",
        target_modules=targets,
        target_parameters=sorted(set(map(_last_two, fused))) if fused and experts else None,
        exclude_modules=_pattern(strays) or None,  # a tower names its layers as the text model does
        fan_in_fan_out=type(outline.get_submodule(linear[0])).__name__ == "Conv1D",
        **options | _saved_whole(outline, options.get("modules_to_save")),
    )


def _kinds(names: Iterable[str]) -> list[str]:
    return sorted({name.rsplit(".", 1)[-1] for name in names})


def _last_two(name: str) -> str:
    return ".".join(name.split(".")[-2:])


def _named(names: Iterable[str], targets: Sequence[str]) -> list[str]:
    return [name for name in names if any(f".{name}".endswith(f".{target}") for target in targets)]


def _pattern(names: Iterable[str]) -> str:
    """For these names, in a layer of any number."""
    return "|".join(sorted({r"\.".join(r"\d+" if p.isdecimal() else p for p in name.split(".")) for name in names}))


def _parts(fused: str) -> list[str]:
    """What the checkpoints and most recipes call the halves of `gate_up_proj`."""
    return [fused.replace("gate_up", half) for half in ("gate", "up")] if fused.endswith("gate_up_proj") else [fused]


def _named_experts(fused: Sequence[str], targets: Sequence[str]) -> list[str]:
    for name in fused:
        if len(_named(_parts(name), targets)) * 2 == len(_parts(name)):
            raise ArgumentError(
                f"target_modules: gate_proj and up_proj are one matrix in {name}. Name both of them, or neither."
            )
    return [name for name in fused if _named([name, *_parts(name)], targets)]


def _saved_whole(outline: Any, targets: Sequence[str] | None) -> dict[str, Any]:
    """PEFT's options for `modules_to_save`. It would pass over a misspelt name here too."""
    if not targets:
        return {}
    text = text_modules(outline)
    modules = [name for name, part in text.items() if name and any(True for _ in part.parameters())]
    for target in targets:
        if not _named(modules, [target]):
            kinds = ", ".join(kind for kind in _kinds(modules) if not kind.isdecimal())
            raise ArgumentError(f"modules_to_save: {target!r} is none of this model's modules ({kinds}).")
    names, ends = _named(modules, targets), _embeddings_and_head(outline)
    # Of a tied pair, PEFT would train a copy for one use, and merging would then change the other.
    tied = len({id(text[name].weight) for name in ends}) == 1 and bool({*names} & {*ends})
    return {"modules_to_save": sorted({*names, *ends}) if tied else names, "ensure_weight_tying": tied}


def saved_linear_layers(config: Any, outline: Any) -> list[str]:
    """Those in `modules_to_save`, but for the head."""
    saved = tuple(f"{name}." for name in config.modules_to_save or ())
    return [name for name in find_targets(outline, None) if f"{name}.".startswith(saved)]


def _embeddings_and_head(model: Any) -> list[str]:
    names = {module: name for name, module in model.named_modules()}
    return [names[model.get_input_embeddings()], names[head_of(model)]]


def with_tokens(config: Any, model: Any, tokens: list[int]) -> Any:
    """The config, also training these tokens' rows of the embeddings and the head."""
    layers = _embeddings_and_head(model)
    if model.get_input_embeddings().weight is head_of(model).weight:
        del layers[1]  # PEFT ties it
    config = copy.deepcopy(config)
    config.trainable_token_indices = {name: tokens for name in layers if name not in (config.modules_to_save or ())}
    config.trainable_token_indices = config.trainable_token_indices or None
    return config


def _matches(pattern: str, layer: str) -> bool:
    try:
        return re.match(rf"(.*\.)?({pattern})$", layer) is not None  # PEFT's rule
    except re.error:
        return False


def add_adapter(model: Any, config: Any) -> Any:
    try:
        model = get_peft_model(model, config, autocast_adapter_dtype=True)
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"PEFT can't adapt these layers: {error} Name others in target_modules or modules_to_save."
        ) from None
    for weight in model.parameters():
        if weight.requires_grad:  # float32 whatever the base is, which PEFT sees to only for LoRA's own
            weight.data = weight.data.float()
    return model


def lost_on_loading(adapted: Any) -> list[str]:
    """The layers whose adapter PEFT would save, and then not find: it renames them as it would a checkpoint's."""
    with warnings.catch_warnings(action="ignore"):  # that a model without weights takes none
        saved = get_peft_model_state_dict(adapted, save_embedding_layers=False)
        missing = set_peft_model_state_dict(adapted, saved).missing_keys
    if getattr(adapted.config, "rescale_every", 0):  # for inference, RWKV scales these layers but not their adapters
        missing += [name for name in saved if re.search(r"\.(attention\.output|feed_forward\.value)\.", name)]
    return sorted({name.split(".lora_")[0].removeprefix("base_model.model.") for name in missing if ".lora_" in name})


def leave_out(config: Any, layers: Sequence[str]) -> None:
    experts = [name for name in config.target_parameters or () if not _named(layers, [name.split(".")[0]])]
    config.target_parameters = experts or None
    config.exclude_modules = "|".join(filter(None, (config.exclude_modules, _pattern(layers))))


class _FusedLora(torch.autograd.Function):
    """The small products add into the large one's result, instead of making three more tensors of its size.

    inputs [..., in], frozen weight [out, in] and bias, down [rank, in], up [out, rank] -> [tokens, out]
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: float
    ) -> Tensor:
        flat = inputs.reshape(-1, inputs.shape[-1]).to(weight.dtype)
        down, up = down.to(weight.dtype), up.to(weight.dtype)
        narrow = (flat @ down.T).mul_(scale)
        ctx.save_for_backward(inputs, weight, down, up, narrow)
        ctx.scale = scale
        return quick_linear(flat, weight, bias).addmm_(narrow, up.T)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, None, None, Tensor, Tensor, None]:
        inputs, weight, down, up, narrow = ctx.saved_tensors
        by_narrow, by_inputs = (upstream @ up).mul_(ctx.scale), None
        if ctx.needs_input_grad[0]:
            by_inputs = quick_linear(upstream, weight.T).addmm_(by_narrow, down).view(inputs.shape)
        flat = inputs.reshape(-1, inputs.shape[-1]).to(weight.dtype)
        return by_inputs, None, None, by_narrow.T @ flat, upstream.T @ narrow, None


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    base, device = layer.base_layer, inputs.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    if layer.disable_adapters or layer.merged or base.weight.dtype != dtype:
        return LoraLinear.forward(layer, inputs)
    (adapter,) = layer.active_adapters
    down, up = layer.lora_A[adapter].weight, layer.lora_B[adapter].weight
    outputs = _FusedLora.apply(inputs, base.weight, base.bias, down, up, layer.scaling[adapter])
    return outputs.view(*inputs.shape[:-1], len(up))


def _is_plain(layer: Any) -> bool:
    return (
        type(layer) is LoraLinear
        and type(layer.base_layer) is nn.Linear
        and not layer.lora_variant
        and not any(p.requires_grad for p in layer.base_layer.parameters())
        and all(isinstance(dropout, nn.Identity) for dropout in layer.lora_dropout.values())
        and all(up.bias is None for up in layer.lora_B.values())
    )


def fuse_lora(model: nn.Module) -> None:
    """Only layers with no dropout and no variant. The others keep PEFT's forward pass."""
    for layer in filter(_is_plain, model.modules()):
        layer.forward = MethodType(_forward, layer)
