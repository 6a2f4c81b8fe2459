"""Our arguments as verl's Hydra overrides, and which of verl's own settings may be passed through."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from training_hub.errors import ArgumentError
from training_hub.settings.grpo import GrpoSettings
from training_hub.settings.verl import SCHEDULES

ACTOR, MODEL, ROLLOUT, REF = (f"actor_rollout_ref.{part}" for part in ("actor", "model", "rollout", "ref"))
AGENT = "training_hub_tokens"
AGGREGATIONS = {"grpo": "seq-mean-token-mean", "dapo": "token-mean", "dr_grpo": "seq-mean-token-sum-norm"}
NO_CLIPPING = 1e30

# Settings of verl that a run here would not apply -> what to do instead.
NOT_APPLIED = {
    "data": "The data is read by data_path and the data arguments.",
    "reward": "The reward is reward_fn.",
    "custom_reward_function": "The reward is reward_fn.",
    "reward_model": "The reward is reward_fn, which may call a model.",
    "trainer": "Steps, checkpoints, evaluation and trackers follow the arguments of this call.",
    "critic": "GRPO has no critic.",
    "ray_kwargs": "Start Ray as you need it, and give ray_address.",
    **dict.fromkeys(("distillation", "global_profiler", "skip", "model_engine"), "Run verl itself for that."),
    "algorithm.filter_groups": "Use max_resamples.",
    f"{ACTOR}.checkpoint": "Checkpoints follow save_steps, and the model is always exported.",
    f"{ACTOR}.grad_clip": "Use max_grad_norm.",
    f"{MODEL}.custom_chat_template": "Use chat_template.",
    f"{MODEL}.lora": "Use lora_grpo.",
    f"{MODEL}.lora_adapter_path": "Merge the adapter, and give the result as model_path.",
    f"{ROLLOUT}.ignore_eos": "A completion ends where the chat template ends a turn.",
    f"{ROLLOUT}.multi_turn": "For rollouts of several turns, use tools or environment on the built-in backend.",
    f"{ROLLOUT}.val_kwargs": "Held-out prompts get their likeliest completion.",
}
STILL_APPLIED = ("trainer.device",)


@dataclass(frozen=True)
class Facts:
    """What the overrides take from the data, the model and the machines."""

    folder: Path
    steps: int
    prompts_per_step: int
    longest_prompt: int
    gpus_per_node: int = 1
    on_gpu: bool = True
    dtype: str = "bfloat16"
    lora_targets: list[str] = field(default_factory=list)
    dropouts: list[str] = field(default_factory=list)
    has_flash_attention: bool = False
    cache_bytes: int | None = None
    tokens_that_fit: int = 0


def applied(settings: GrpoSettings, facts: Facts) -> dict[str, dict[str, Any]]:
    """Argument -> the settings of verl that carry it."""
    s, length = settings, facts.longest_prompt + settings.max_tokens
    rank, alpha = (s.lora_r, s.peft_options()["lora_alpha"]) if hasattr(s, "peft_options") else (0, 0)  # type: ignore[attr-defined]
    precision = {"param_dtype": "bf16" if facts.dtype == "bfloat16" else "fp32"}
    budget = s.max_tokens_per_gpu or facts.tokens_that_fit
    return {
        "model_path": {f"{MODEL}.path": s.model_path},
        "trust_remote_code": {f"{MODEL}.trust_remote_code": s.trust_remote_code},
        "num_iterations": {"trainer.total_training_steps": facts.steps},
        "prompt_batch_size": {
            "data.train_batch_size": facts.prompts_per_step,
            f"{ACTOR}.ppo_mini_batch_size": facts.prompts_per_step,
        },
        "group_size": {f"{ROLLOUT}.n": s.group_size},
        "max_prompt_length": {f"{ROLLOUT}.prompt_length": facts.longest_prompt},
        "max_tokens": {
            f"{ROLLOUT}.response_length": s.max_tokens,
            f"{ROLLOUT}.max_model_len": length,
            f"{ACTOR}.loss_scale_factor": s.max_tokens,
        },
        "temperature": {f"{ROLLOUT}.temperature": s.temperature},
        "seed": {f"{ROLLOUT}.seed": s.seed, f"{ACTOR}.data_loader_seed": s.seed},
        "learning_rate": {f"{ACTOR}.optim.lr": s.learning_rate},
        "lr_scheduler": {f"{ACTOR}.optim.lr_scheduler_type": SCHEDULES[s.lr_scheduler]},
        "warmup_steps": {f"{ACTOR}.optim.lr_warmup_steps": s.warmup_for(facts.steps)},
        "beta1 and beta2": {f"{ACTOR}.optim.betas": [s.beta1, s.beta2]},
        "eps": {f"++{ACTOR}.optim.override_optimizer_config": {"eps": s.eps}},
        "weight_decay": {f"{ACTOR}.optim.weight_decay": s.weight_decay},
        "max_grad_norm": {f"{ACTOR}.optim.clip_grad": s.max_grad_norm or NO_CLIPPING},
        "loss_type": {f"{ACTOR}.loss_agg_mode": AGGREGATIONS[s.loss_type]},
        "scale_rewards": {"algorithm.norm_adv_by_std_in_grpo": s.scales_rewards},
        "beta": {f"{ACTOR}.use_kl_loss": s.beta > 0, f"{ACTOR}.kl_loss_coef": s.beta},
        "num_passes": {f"{ACTOR}.ppo_epochs": s.num_passes},
        "epsilon": {f"{ACTOR}.clip_ratio": s.epsilon, f"{ACTOR}.clip_ratio_low": s.epsilon},
        "epsilon_high": {f"{ACTOR}.clip_ratio_high": s.epsilon_high or s.epsilon},
        "lora_r": {f"{MODEL}.lora_rank": rank},
        "lora_alpha": {f"{MODEL}.lora_alpha": alpha},
        "target_modules": {f"{MODEL}.target_modules": facts.lora_targets or "all-linear"},
        "bf16": {
            f"++{ACTOR}.fsdp_config.mixed_precision": precision,
            f"++{REF}.fsdp_config.mixed_precision": precision,
            f"{ROLLOUT}.dtype": facts.dtype,
        },
        "gradient_checkpointing": {f"{MODEL}.enable_gradient_checkpointing": s.gradient_checkpointing},
        # verl can't split a sequence, so a micro-batch holds at least the longest.
        "max_tokens_per_gpu": {f"{ACTOR}.ppo_max_token_len_per_gpu": max(budget, length)},
        "nproc_per_node": {"trainer.n_gpus_per_node": facts.gpus_per_node},
        "nnodes": {"trainer.nnodes": s.nnodes or 1},
        "gpu_memory_utilization": {f"{ROLLOUT}.gpu_memory_utilization": s.gpu_memory_utilization},
        "tensor_parallel_size": {f"{ROLLOUT}.tensor_model_parallel_size": s.tensor_parallel_size},
        "enforce_eager": {f"{ROLLOUT}.enforce_eager": not facts.on_gpu if s.enforce_eager is None else s.enforce_eager},
        "param_offload": {f"{ACTOR}.fsdp_config.param_offload": s.param_offload},
        "optimizer_offload": {f"{ACTOR}.fsdp_config.optimizer_offload": s.optimizer_offload},
        "load_format": {f"{ROLLOUT}.load_format": s.load_format},
        "layered_summon": {f"{ROLLOUT}.layered_summon": s.layered_summon},
        "language_model_only": {f"++{ROLLOUT}.engine_kwargs.vllm.language_model_only": s.language_model_only or None},
    }


def fixed(facts: Facts) -> dict[str, Any]:
    """What the rest of this backend relies on."""
    return {
        "data.train_files": str(facts.folder / "train.parquet"),
        "data.val_files": str(facts.folder / "held_out.parquet"),
        "++data.cache_dir": str(facts.folder),
        "data.dataloader_num_workers": 0,
        "reward.num_workers": 0,
        "critic.enable": False,
        "trainer.default_local_dir": str(facts.folder),
        "trainer.resume_mode": "disable",
        "trainer.logger": [],
        "transfer_queue.enable": True,
        f"{ACTOR}.strategy": "fsdp2",
        f"{ROLLOUT}.name": "vllm",
        f"{ROLLOUT}.calculate_log_probs": True,
        f"{ROLLOUT}.logprobs_mode": "processed_logprobs",
        f"{ROLLOUT}.agent.agent_loop_config_path": str(facts.folder / "agents.yaml"),
        f"{ROLLOUT}.agent.default_agent_loop": AGENT,
        f"++{ROLLOUT}.engine_kwargs.vllm.generation_config": "vllm",
    }


def defaults(facts: Facts, gpus: int) -> dict[str, Any]:
    """Choices of ours that `verl_overrides` may replace."""
    chosen: dict[str, Any] = {
        "algorithm.adv_estimator": "grpo",
        "algorithm.rollout_correction.rollout_is": "token",
        f"{ACTOR}.use_dynamic_bsz": True,
        f"{ACTOR}.kl_loss_type": "low_var_kl",
        f"{ROLLOUT}.agent.num_workers": min(gpus, 8),
        "transfer_queue.backend.SimpleStorage.num_data_storage_units": min(gpus, 8) if facts.on_gpu else 1,
        # With dropout, the loss would score another policy than the one that sampled.
        **{f"++{MODEL}.override_config.{name}": 0.0 for name in facts.dropouts},
    }
    if not (facts.on_gpu and facts.has_flash_attention):  # verl asks for it, and its `vllm` extra leaves it out
        chosen |= {f"++{MODEL}.override_config.attn_implementation": "sdpa", f"{MODEL}.use_remove_padding": False}
    if not facts.on_gpu:
        chosen |= {
            "trainer.device": "cpu",
            f"{ACTOR}.use_torch_compile": False,
            f"{ACTOR}.fsdp_config.use_torch_compile": False,
            f"{REF}.fsdp_config.use_torch_compile": False,
            f"{ROLLOUT}.agent.num_workers": 1,
            f"{ROLLOUT}.free_cache_engine": False,
            f"{ROLLOUT}.max_num_batched_tokens": 4096,
            f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes": 256,
            f"++{ROLLOUT}.enable_sleep_mode": False,
            f"++{ROLLOUT}.engine_kwargs.vllm.kv_cache_memory_bytes": facts.cache_bytes,
            f"++{ROLLOUT}.engine_kwargs.vllm.distributed_executor_backend": "uni",
        }
    return chosen


def hydra_value(value: Any) -> str:
    if isinstance(value, str | Path):
        return quoted(str(value))
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{hydra_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(hydra_value, value))}]"
    return json.dumps(value)


def quoted(text: str) -> str:
    """Bare, a comma would be a sweep and `=` an error. Backslashes count only before what they can escape."""
    literal = re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + "\\${", text)
    return (
        '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + ("\\" + found[2] if found[2] else ""), literal) + '"'
    )


def as_overrides(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={hydra_value(value)}" for key, value in settings.items()]


def passed_through(settings: GrpoSettings) -> list[str]:
    given = settings.verl_overrides
    return as_overrides(given) if isinstance(given, dict) else list(given)


def key_of(override: str) -> str:
    return override.partition("=")[0].strip().lstrip("+~")


def _overlap(first: str, second: str) -> bool:
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")


def build_overrides(settings: GrpoSettings, facts: Facts) -> list[str]:
    by_argument, theirs = applied(settings, facts), passed_through(settings)
    taken = {key_of(key): f"Use {name}." for name, keys in by_argument.items() for key in keys}
    taken |= NOT_APPLIED | {key_of(key): "This backend relies on it." for key in fixed(facts) if "actor" in key}
    for key in map(key_of, theirs):
        for owned, advice in taken.items():
            if _overlap(key, owned) and key not in STILL_APPLIED:
                raise ArgumentError(f"verl_overrides can't set {key}. {advice}")
    ours = defaults(facts, facts.gpus_per_node * (settings.nnodes or 1)) | fixed(facts)
    ours |= {key: value for keys in by_argument.values() for key, value in keys.items()}
    return [*as_overrides(ours), *theirs]
