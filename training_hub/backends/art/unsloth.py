"""ART's own model service: Unsloth trains an adapter, and vLLM samples. Each runs in a process of ART's."""

import asyncio
import importlib.util
import os
import secrets
import shutil
import socket
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from art.local.backend import LocalBackend
from art.utils.output_dirs import get_model_dir
from art.vllm_runtime import get_vllm_runtime_cache_root
from mp_actors import move_to_child_process
from peft import set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file

from training_hub.backends.art.engines import Engine
from training_hub.backends.art.server import LOOPBACK
from training_hub.backends.art.store import Store
from training_hub.backends.art.turns import TOKEN
from training_hub.errors import ArgumentError, TrainingError
from training_hub.models import export
from training_hub.models.lora import add_adapter
from training_hub.rl.loss import require_small_gap
from training_hub.rl.plan import GrpoPlan
from training_hub.rl.vllm import starting
from training_hub.sampling.base import Completion, Decoding, Request
from training_hub.settings.grpo import CONTROLS, GrpoSettings, LoraGrpoSettings
from training_hub.settings.vllm import LORA_RANKS
from training_hub.trainer.optimizer import load_state, save_state

# ART has a loss of its own, makes an update for each sequence, and fixes the weight decay at 0.1.
UNAPPLIED = ("loss_type", "use_dr_grpo", "num_passes", "weight_decay", "max_tokens_per_gpu", "bf16")
VLLM_OPTIONS = ("tensor_parallel_size", "enforce_eager", "max_lora_rank")
FIGURES = {
    "loss": "loss/train",
    "grad_norm": "loss/grad_norm",
    "kl": "loss/kl_policy_ref",
    "sampler_gap": "sampler_gap",
}


def wants_unsloth(settings: GrpoSettings) -> bool:
    """Raises if the settings ask for what the chosen service can't do."""
    if settings.art_service == "builtin" or not isinstance(settings, LoraGrpoSettings):
        return False
    if not (importlib.util.find_spec("unsloth") and torch.cuda.is_available()):
        if settings.art_service == "auto":
            return False
        raise ArgumentError(
            "art_service='unsloth' needs a GPU and Unsloth. In training-hub's checkout, run: "
            "pip install \".[grpo-unsloth]\". Or use art_service='builtin'."
        )
    unapplied = settings.given(*UNAPPLIED, *(["max_prompt_length"] if settings.rollout_fn else []))
    if unapplied := unapplied + settings.changed(*CONTROLS):
        raise ArgumentError(f"ART's Unsloth service can't apply {', '.join(unapplied)}. Use art_service='builtin'.")
    require_uv()
    return True


def require_uv() -> None:
    """ART installs a vLLM of its own at its first start, with the `uv` on the path."""
    scripts = sysconfig.get_path("scripts")
    if not shutil.which("uv") and shutil.which("uv", path=scripts):  # the environment was not activated
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), scripts])
    has_runtime = os.environ.get("ART_VLLM_RUNTIME_BIN") or any(get_vllm_runtime_cache_root().glob("*/install.json"))
    if not (has_runtime or shutil.which("uv")):
        raise ArgumentError(
            "ART's Unsloth service needs uv, to download its own vLLM at the first start. Run: pip install uv. "
            "Or use art_service='builtin'."
        )


def temperature_of(settings: GrpoSettings) -> float:
    """Rollouts talk to vLLM directly, and those written for ART ask for 1."""
    return 1.0 if settings.rollout_fn and not settings.given("temperature") else settings.temperature


def internal_config(plan: GrpoPlan) -> dict[str, Any]:
    settings, lora = plan.settings, plan.model.lora
    assert lora is not None
    engine = {
        "max_lora_rank": next((rank for rank in LORA_RANKS if rank >= lora.r), lora.r),
        "override_generation_config": {"temperature": temperature_of(settings), "max_new_tokens": settings.max_tokens},
        "logprobs_mode": "processed_logprobs",  # the raw ones ignore the temperature
        "gpu_memory_utilization": settings.gpu_memory_utilization,  # vLLM's own default leaves the trainer no room
        "trust_remote_code": settings.trust_remote_code,
        "seed": settings.seed,
    }
    trainer = {
        "adam_beta1": settings.beta1,
        "adam_beta2": settings.beta2,
        "adam_epsilon": settings.eps,
        "max_grad_norm": settings.max_grad_norm or float("inf"),
        "seed": settings.seed,
        **settings.model_dump(include=set(settings.given("gradient_checkpointing"))),
    }
    config = {
        # ART's default is 4 bits, and the adapter is merged into the unquantised model.
        "init_args": {"load_in_4bit": False, "trust_remote_code": settings.trust_remote_code},
        "peft_args": {"r": lora.r, "lora_alpha": lora.lora_alpha, "target_modules": sorted(lora.target_modules)},
        "engine_args": engine | settings.model_dump(include=set(settings.given(*VLLM_OPTIONS))),
        "trainer_args": trainer,
        "chat_template": plan.tokenizer.chat_template if settings.chat_tmpl_path else None,
        "chat_template_kwargs": settings.chat_template_kwargs,
    }
    return {name: value for name, value in config.items() if value is not None}


class UnslothBackend(LocalBackend):
    def __init__(self, path: str, temperature: float) -> None:
        super().__init__(path=path)
        self._temperature = temperature

    async def _get_service(self, model: Any) -> Any:
        if model.name not in self._services:
            from art.dev.get_model_config import get_model_config

            from training_hub.backends.art.unsloth_service import TemperedService

            folder = get_model_dir(model=model, art_path=self._path)
            config = get_model_config(model.base_model, folder, model._internal_config)
            service = TemperedService(model.name, model.base_model, config, folder, temperature=self._temperature)
            os.environ["IMPORT_UNSLOTH"] = "1"  # the service's process must import it before transformers
            self._services[model.name] = move_to_child_process(service, process_name="model-service")
        return self._services[model.name]


class UnslothEngine(Engine):
    """The model here is the adapter alone, on a base without weights. It is what checkpoints and exports read."""

    def __init__(self, plan: GrpoPlan, store: Store) -> None:
        super().__init__(plan, store)
        torch.manual_seed(plan.settings.seed)
        plan.model.module = add_adapter(plan.model.source.skeleton(), plan.model.lora)
        for layer in plan.model.module.modules():
            if isinstance(layer, LoraLayer):
                layer.lora_A.to_empty(device="cpu")
                layer.lora_B.to_empty(device="cpu")
                layer.reset_lora_parameters("default", init_lora_weights=True)
        self.sampler = self.state = self
        self.backend = UnslothBackend(str(store.root), temperature_of(plan.settings))

    def load(self, checkpoint: Path) -> None:
        load_state(checkpoint, self.plan.model.module, SimpleNamespace(state={}), self.plan.run.ranks)

    def gather_weights(self) -> None:
        """Each step has brought the adapter here."""

    def save(self, folder: Path) -> None:
        save_state(folder, self.plan.model.module, SimpleNamespace(state={}), self.plan.run.ranks)

    def start(self) -> None:
        plan, step = self.plan, self.plan.run.step
        if step:
            plan.run.warn("ART's Unsloth service stores no optimiser state, so Adam starts afresh.")
        export.save_adapter(plan.model.module, self.store.checkpoint(step), plan.model.source)
        plan.tokenizer.save_pretrained(self.store.checkpoint(step))
        with socket.create_server((LOOPBACK, 0)) as probe:
            port = probe.getsockname()[1]
        with starting(plan.run.link, "ART's vLLM, which it downloads once", plan.settings.engine_start_timeout):
            self._register(port, secrets.token_hex(32), internal_config(plan))

    def sample(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        slots = asyncio.Semaphore(self.plan.settings.concurrency)

        async def draw(request: Request) -> list[Completion]:
            async with slots:
                answer = await self.model.openai_client().completions.create(
                    model=self.model.get_inference_name(),
                    prompt=list(request.prompt),
                    n=len(request.seeds),
                    seed=request.seeds[0] >> 1,  # vLLM adds each completion's number to it
                    max_tokens=decoding.max_tokens,
                    temperature=decoding.temperature,
                    logprobs=0,
                    extra_body={"stop_token_ids": sorted(decoding.stop_ids)},
                )
            self.plan.run.link.beat()
            return [_completion(choice) for choice in answer.choices]

        async def draw_all() -> list[list[Completion]]:
            return await asyncio.gather(*map(draw, requests))

        return self.run(draw_all())

    def _train(self, groups: list[Any]) -> dict[str, float]:
        settings, run = self.plan.settings, self.plan.run
        rate = self.plan.schedule(run.step)
        clipping = {name: getattr(settings, name) for name in settings.given("epsilon", "epsilon_high")}
        options = {"scale_rewards": settings.scales_rewards, "kl_penalty_coef": settings.beta, **clipping}
        result = self.run(self.backend.train(self.model, groups, learning_rate=rate, loss_fn="ppo", **options))
        weights = load_file(self.store.checkpoint(result.step) / "adapter_model.safetensors")
        set_peft_model_state_dict(self.plan.model.module, weights)
        reported = {ours: result.metrics[theirs] for ours, theirs in FIGURES.items() if theirs in result.metrics}
        try:
            require_small_gap(reported, settings, run.step + 1, exact=False)
        except TrainingError as error:
            hint = f" Or rollout_fn asks for another temperature than the run's, {temperature_of(settings):g}."
            raise TrainingError(f"{error}{hint if settings.rollout_fn else ''}") from None
        return {"loss": 0.0, "grad_norm": 0.0, "learning_rate": rate} | reported  # ART skips a step of equal rewards


def _completion(choice: Any) -> Completion:
    logprobs = choice.logprobs.token_logprobs
    ids = [int(token.removeprefix(TOKEN)) for token in choice.logprobs.tokens]
    return Completion(ids, logprobs, -sum(logprobs), truncated=choice.finish_reason == "length")
