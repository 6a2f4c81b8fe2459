"""The model under training: all weights, a LoRA adapter or OSFT; whole or sharded."""

import copy
import gc
import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from hub_compat.versions import enable_activation_checkpointing
from training_hub.errors import ArgumentError, DataError, require_installed
from training_hub.models import export, osft
from training_hub.models.adapters import continued_config, with_adapter
from training_hub.models.added_tokens import untrained_tokens
from training_hub.models.architectures import fused_experts, text_modules, tower_weights, wrappers
from training_hub.models.batching import Budget
from training_hub.models.lora import (
    add_adapter,
    fuse_lora,
    leave_out,
    lora_config,
    lost_on_loading,
    saved_linear_layers,
    with_tokens,
)
from training_hub.models.memory import footprint
from training_hub.models.probe import is_finite, why_unsound
from training_hub.models.quantised import keep_trainable, quantisation
from training_hub.models.reload import Reload, twin
from training_hub.models.source import SourceModel
from training_hub.settings.run import LoraSettings, RunSettings
from training_hub.settings.sft import OsftSettings, SftSettings
from training_hub.trainer import capacity, sharding
from training_hub.trainer.device import choose_precision, unused_gpu
from training_hub.trainer.loss_scale import overflowed
from training_hub.trainer.ranks import Ranks

# Nothing trained comes near the largest float16, so a weight beyond it has diverged, finite or not.
WEIGHT_LIMIT = 65504.0


class TrainableModel:
    """Making one checks the settings against the architecture. `load` then reads the weights."""

    def __init__(
        self, settings: RunSettings, ranks: Ranks, warn: Callable[[str], None], *, trains: bool = True
    ) -> None:
        self.settings, self.ranks, self._warn, self._trains = settings, ranks, warn, trains
        merges = not isinstance(settings, LoraSettings)
        self.source = SourceModel(settings.model_path, settings.trust_remote_code, merges=merges)
        outline = self.source.outline
        self.lora = None
        if isinstance(settings, LoraSettings) and self.source.adapter:
            self.lora = continued_config(self.source.adapter, settings, self.source.skeleton)
        elif isinstance(settings, LoraSettings):
            experts = not settings.uses_vllm  # which expects another layout of their adapters
            self.lora = lora_config(outline, settings.target_modules, experts=experts, **settings.peft_options())
        self._osft = osft.find_targets(outline, settings.target_patterns) if isinstance(settings, OsftSettings) else []
        self.sharded = isinstance(settings, SftSettings) and settings.distributed_backend == "fsdp" and ranks.size > 1
        self.precision = choose_precision(settings, ranks.device, self.source.config.model_type)
        self.bf16 = self.precision == torch.bfloat16
        self.dtype = self.precision if self.lora or not trains else torch.float32
        if isinstance(settings, SftSettings) and settings.train_dtype == "bfloat16":
            self.dtype = torch.bfloat16
            warn(
                "With train_dtype='bfloat16', most updates are rounded away, and OSFT's constraint holds only to "
                "about 1e-3. bf16=True is as fast, and has neither fault."
            )
        self._base_bits = self._choose_bits()
        if self._base_bits and (whole := saved_linear_layers(self.lora, outline)):
            raise ArgumentError(f"modules_to_save: {whole[0]} is quantised, and can't be trained whole. Leave it out.")
        adapted = self._adapted_outline()
        if self.lora and (lost := lost_on_loading(adapted)):
            warn(f"{len(lost)} layers, such as {lost[0]}, get no adapter: this version of peft couldn't load it again.")
            leave_out(self.lora, lost)
        if trains and not (self.lora and self.source.adapter):
            self._warn_of_experts(adapted)
        self.footprint = footprint(
            adapted if trains else adapted.requires_grad_(False),
            half=self.precision != torch.float32,
            on_cpu=ranks.device.type == "cpu",
            checkpointing=settings.gradient_checkpointing,
            processes=ranks.size,
            sharded=self.sharded,
            base_bits=self._base_bits,
            reference_copy=getattr(settings, "beta", 0) > 0 and not self.lora,
        )
        memory, device = ranks.device_memory(), ranks.device.type
        width = outline.get_input_embeddings().weight.shape[1]
        tokens = settings.max_tokens_per_gpu or self.footprint.tokens_that_fit(memory, device)
        self.budget = Budget(tokens, width, device != "cpu")
        self.sampling_bytes = self.footprint.room_to_sample(memory, device)
        """For the sampler's cache, its logits and any copy of the weights, autocast's included. It may be 0."""
        self.module: Any = None
        self._base: Any = None
        self._find_tokens: Callable[[Any], list[int]] = lambda _: []
        self._tokens: list[int] = []
        self._on_progress: Callable[[], None] = lambda: None

    def require_runnable(self, *, here: bool = True) -> None:
        """What making one doesn't check, so that a config is enough for an estimate. `here`: on this rank's device."""
        self.source.require_trainable_weights()
        if self.lora and self.lora.exclude_modules and not self.lora.target_parameters:
            layers = osft.find_targets(self.source.outline, None)
            if all(re.fullmatch(self.lora.exclude_modules, layer) for layer in layers):
                raise ArgumentError("This version of peft can't load any adapter of this model. Train all its weights.")
        if self._base_bits or (self.source.stored and self.source.stored.bits):
            require_installed("A quantised base model", "bitsandbytes", "qlora")
        if here:
            if warning := unused_gpu(self.ranks.device):
                self._warn(warning)
            capacity.require_room(self.footprint, self.settings, self.ranks)

    def expect_tokens(self, tokenizer: Any, used: Collection[int]) -> None:
        """`used`: the ids in the data. Added tokens among them get an embedding, and an adapter trains that."""
        known, size = len(self.source.outline.get_input_embeddings().weight), len(tokenizer)
        if any(known <= token < size for token in used):
            problem = f"The tokenizer has {size} tokens, and the model {known} embeddings"
            if self.settings.uses_vllm:
                raise DataError(f"{problem}. Call model.resize_token_embeddings({size}), and save the model again.")
            self.source.grown_to = size
            then = f" Before you load the adapter, call resize_token_embeddings({size}) on its base."
            self._warn(f"{problem}, so the missing ones are added.{then if self.lora else ''}")
        new = range(known, self.source.grown_to or 0)
        self._find_tokens = lambda model: sorted({*new, *untrained_tokens(model, tokenizer, used)})

    def _choose_bits(self) -> int | None:
        """The width of the frozen linear layers, where they are quantised."""
        settings, stored = self.settings, self.source.stored
        asked = settings.base_bits if isinstance(settings, LoraSettings) else None
        if stored is None:
            return asked
        how = f"{self.source.path} is stored quantised with {stored.method}"
        options = ("bnb_4bit_quant_type", "bnb_4bit_compute_dtype", "bnb_4bit_use_double_quant")
        if asked and (asked != stored.bits or settings.given(*options)):
            raise ArgumentError(f"{how}, and can't be quantised anew. Remove load_in_{asked}bit and its options.")
        if settings.uses_vllm:
            raise ArgumentError(f"{how}, which only the built-in sampler can follow. Use that, or the original model.")
        if not (self.lora and stored.bits):
            self._warn(f"{how}. It is expanded to plain weights, and is trained and exported so.")
        return stored.bits if self.lora else None

    def autocast(self, *, cached: bool = True) -> torch.autocast:
        """`cached`: each float32 weight is cast once, and its copy is kept until the block ends."""
        half = self.precision != torch.float32
        return torch.autocast(self.ranks.device.type, self.precision if half else None, half, cached)

    def load(self, on_progress: Callable[[], None], *, resuming: bool) -> None:
        """When `resuming`, OSFT's bases come from the checkpoint: a second decomposition may flip their signs."""
        model = self.source.skeleton(self.dtype) if self.sharded else self._load_plain()
        # Packed rows have no padding and so no mask, but GPT-2 takes their last end-of-text token for padding.
        model.base_model.warn_if_padding_and_no_attention_mask = lambda *_: None
        if hasattr(model.config, "rescale_every"):
            model.config.rescale_every = 0  # RWKV would divide its own weights whenever it is evaluated
        _freeze_towers(model)
        for wrapper in wrappers(model):  # while training, some refuse a call that doesn't say where its images are
            wrapper.register_forward_pre_hook(lambda module, _: setattr(module, "training", False))
        if isinstance(self.settings, OsftSettings):
            osft.constrain(model, self._osft, self.settings.unfreeze_rank_ratio)
        if self.sharded:
            sharding.shard(model, self.ranks, self.precision)
            sharding.fill(model, lambda: self.source.load("auto", kept=False), self.ranks, on_progress)
            if not resuming:
                sharding.find_sharded_bases(model, self.ranks, on_progress)
        elif not resuming:
            osft.find_bases(model, on_progress)
        keep_trainable(model)
        if reason := why_unsound(model):
            raise self.source.unfit(reason)
        if self.precision == torch.float16 and not is_finite(model, self.autocast()):
            raise overflowed("before any training")
        if self.lora:
            self._base, self.lora, start = twin(model), self._lora_with_tokens(model), self.source.adapter
            torch.manual_seed(self.settings.seed)
            model = with_adapter(model, start, self.lora) if start else add_adapter(model, self.lora)
            fuse_lora(model)
        if self.settings.gradient_checkpointing:
            enable_activation_checkpointing(model)
        _report_progress(model, on_progress)
        self.module, self._on_progress = model, on_progress
        self.reshard()

    def _lora_with_tokens(self, model: Any) -> Any:
        self._tokens = self._find_tokens(model) if self._trains else []
        which = f"The added tokens with ids {reprlib.repr(self._tokens)} look untrained"
        if self.lora and self.source.adapter:
            if self._tokens and not (self.lora.trainable_token_indices or self.lora.modules_to_save):
                self._warn(f"{which}, and this adapter has no embeddings to train. Start from the merged model.")
        elif self._tokens and self.settings.uses_vllm:
            self._warn(f"{which}, and vLLM can't load their embeddings with an adapter. Train them with sft first.")
        elif self._tokens:
            self._warn(f"{which}, so the adapter trains their embeddings too. For vLLM, use the merged model.")
            return with_tokens(self.lora, model, self._tokens)
        return self.lora

    def wrapped(self) -> Any:
        """What a training pass calls, so that the ranks' gradients are averaged."""
        if self.ranks.size == 1 or self.sharded:
            return self.module
        return DistributedDataParallel(
            self.module,
            device_ids=[self.ranks.device] if self.ranks.on_gpu else None,
            broadcast_buffers=False,
            find_unused_parameters=True,  # an expert, or a layer that attends to images, may sit a step out
        )

    def frozen_copy(self) -> Any:
        """Of the starting model. That of an adapter shares this one's base."""
        start = self.source.adapter if self.lora else None
        model = (with_adapter(twin(self._base), start) if start else self._load_plain()).requires_grad_(False).eval()
        _report_progress(model, self._on_progress)
        return model

    def reshard(self) -> None:
        """After a forward pass with no backward, FSDP leaves the outermost weights gathered."""
        if self.sharded:
            self.module.reshard()

    @torch.no_grad()
    def diverged_weight(self) -> str | None:
        for name, parameter in self.module.named_parameters():
            values = sharding.local(parameter)
            if parameter.requires_grad and values.numel():
                low, high = torch.aminmax(values)
                if not (low >= -WEIGHT_LIMIT and high <= WEIGHT_LIMIT):  # NaN fails both
                    return f"{name} is NaN or beyond {WEIGHT_LIMIT:g}"
        return None

    def export(
        self, paths: Mapping[str, Path], publishing: Callable[[Path], AbstractContextManager[Path]], stop_ids: list[int]
    ) -> None:
        """Every rank calls this, and rank 0 writes. `publishing` a path yields the folder to fill."""
        state = {} if self.lora else sharding.whole_state(self.module, keep=self.ranks.leads)
        if not (self.ranks.leads or self.sharded):
            return
        watch = partial(_report_progress, on_progress=self._on_progress)
        reload = Reload(self.module, self.source, self._tokens, watch, self._warn)
        self.reshard()
        if not self.ranks.leads:
            return
        export.write(reload, state, paths, publishing, stop_ids, self.settings.save_dtype, self._base)

    def unload(self) -> None:
        self.module = self._base = None
        gc.collect()  # hooks and PEFT's layers form cycles

    def _load_plain(self) -> Any:
        """The starting model, on this rank's device."""
        options: dict[str, Any] = {} if self.ranks.device.type == "cpu" else {"device_map": {"": self.ranks.device}}
        if isinstance(self.settings, LoraSettings) and self._base_bits and not self.source.stored:
            config = quantisation(self.settings, self.dtype, self.source.outline)
            options = {"device_map": {"": self.ranks.device}, "quantization_config": config}
        return self.source.load(self.dtype, expanded=not self._base_bits, **options)

    def _adapted_outline(self) -> Any:
        outline = self.source.skeleton(self.dtype)
        _freeze_towers(outline)
        if isinstance(self.settings, OsftSettings):
            osft.constrain(outline, self._osft, self.settings.unfreeze_rank_ratio)
        if self.lora:
            with torch.device("meta"):
                outline = add_adapter(outline, copy.deepcopy(self.lora))
        return outline

    def _warn_of_experts(self, adapted: Any) -> None:
        fused = fused_experts(self.source.outline)
        if fused and self._osft:
            self._warn(f"Fused experts such as {fused[0]} train without OSFT's constraint.")
        elif self.lora and (left := [name for name in fused if name not in adapted.targeted_parameter_names]):
            self._warn(
                f"Fused experts such as {left[0]} get no adapter. They get one unless target_modules leaves them out, "
                "lora_dropout or use_dora is set, or vLLM samples."
            )


def _freeze_towers(model: Any) -> None:
    for weight in tower_weights(model).values():
        weight.requires_grad_(False)


def _report_progress(model: Any, on_progress: Callable[[], None]) -> None:
    """Each block reports as it runs, forwards and backwards, so that a long step is not taken for a stall."""

    def after_forward(_module: Any, _inputs: Any, output: Any) -> None:
        if not torch.compiler.is_compiling():
            on_progress()
        hidden = output[0] if isinstance(output, tuple) else output
        if isinstance(hidden, torch.Tensor) and hidden.requires_grad:
            hidden.register_hook(lambda _gradient: on_progress())

    stacks = [module for module in text_modules(model).values() if isinstance(module, torch.nn.ModuleList)]
    for block in max(stacks, key=len, default=[model]):
        block.register_forward_hook(after_forward)
