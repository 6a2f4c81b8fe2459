"""Arguments of Red Hat's `training_hub` that have no field of ours: other spellings, hints, and refusals."""

from collections.abc import Callable, Mapping
from typing import Any

from training_hub.errors import ArgumentError
from training_hub.settings.base import Settings

# Their name -> ours.
ALIASES = {
    "max_batch_len": "max_tokens_per_gpu",
    "min_samples_per_checkpoint": "save_samples",
    "n_gpus": "nproc_per_node",
    "random_seed": "seed",
    "save_best_val_loss": "keep_best",
    "validation_data_path": "eval_data_path",
    "validation_frequency": "eval_steps",
}

# Their switch -> what it sets here when it is True.
SWITCHES: dict[str, dict[str, Any]] = {
    "keep_last_checkpoint_only": {"save_total_limit": 1, "checkpoint_at_epoch": False, "save_samples": 0},
}

# These can't change the result, so they get a warning. Name -> why it does nothing here.
HINTS = {
    "accelerate_full_state_at_epoch": "checkpoints follow save_steps and checkpoint_at_epoch",
    "deepspeed_options": "sharding is by FSDP2, with distributed_backend='fsdp'",
    "disable_flash_attn": "attention runs on torch's own kernels",
    "enable_jit_checkpoint": "SIGTERM always saves and stops",
    "flash_attention": "attention runs on torch's own kernels, which include flash attention",
    "fsdp_options": "FSDP2 shards fully, block by block",
    "logging_steps": "every step is logged",
    "on_demand_checkpointing": "SIGTERM always saves and stops",
    "osft_memory_efficient_init": "it only tuned the memory of that engine's start",
    "per_device_eval_batch_size": "evaluation is batched by max_tokens_per_gpu",
    "sample_packing": "rows are packed wherever that is exact, and batch sizes count rows",
    "tf32": "use bf16",
    "use_liger": "the loss is computed in chunks already",
    "val_loss_improvement_threshold": "it saves writes there, and keep_best exports only once, the very best step",
}

# Name -> (the values that ask for what happens anyway, what to do instead of the others).
REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "checkpoint_storage": (("pvc",), "Checkpoints stay in ckpt_output_dir; copy them from a callback's on_save."),
    "enable_model_splitting": (
        (False,),
        "To fit an adapter's base model on one GPU, pass load_in_4bit=True. To spread a model over N GPUs, call sft or "
        "osft with distributed_backend='fsdp' and nproc_per_node=N.",
    ),
    "finetune_language_layers": ((True,), "Only language models are trained."),
    "finetune_vision_layers": ((False,), "Only language models are trained."),
    "loftq_config": ((), "LoftQ changes the base weights, so the adapter would not load on the plain model."),
    "save_final_checkpoint": ((True,), "A run always ends with an export."),
    "save_model": ((True,), "A run always ends with an export; merge=False keeps it to the adapter."),
    "training_mode": (("epoch", "step"), "Set the length with num_epochs or max_steps."),
}

NAMES = ALIASES.keys() | SWITCHES.keys() | HINTS.keys() | REFUSED.keys()


def translate(arguments: Mapping[str, Any], settings: type[Settings], warn: Callable[[str], None]) -> dict[str, Any]:
    """`arguments` under our names, without the hints."""
    ours = {}
    for name, value in arguments.items():
        if name in settings.model_fields or name not in NAMES:
            ours[name] = value
        elif value is not None and name in HINTS:
            warn(f"{name} has no effect here: {HINTS[name]}.")
        elif value is not None and name in REFUSED and value not in REFUSED[name][0]:
            raise ArgumentError(f"{name}={value!r} is not supported. {REFUSED[name][1]}")
    for theirs, name in ALIASES.items():
        if (value := arguments.get(theirs)) is not None:
            if ours.get(name) not in (None, value):
                raise ArgumentError(f"{theirs} is another name for {name}, and their values differ. Give one of them.")
            ours[name] = value
    for theirs, implied in SWITCHES.items():
        if arguments.get(theirs) not in (None, True, False):
            raise ArgumentError(f"{theirs}={arguments[theirs]!r} is not valid: it must be True or False.")
        for name, value in implied.items() if arguments.get(theirs) else ():
            if ours.get(name) not in (None, value):
                warn(f"{theirs} overrules {name}={ours[name]!r}: one checkpoint stays, and one export, at the end.")
            ours[name] = value
    return ours
