"""Starting vLLM beside a GRPO run."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch

from training_hub.errors import ArgumentError
from training_hub.models.memory import kv_bytes_per_token
from training_hub.rl.plan import GrpoPlan
from training_hub.sampling.vllm.engine import CPU_BLOCK_TOKENS, Engine, EngineOptions
from training_hub.sampling.vllm.in_process import InProcess
from training_hub.sampling.vllm.sampler import VllmSampler
from training_hub.sampling.vllm.server import Server
from training_hub.supervisor.link import Link

CPU_CACHE_SEQUENCES = 64


@contextmanager
def starting(link: Link, what: str, seconds: float) -> Iterator[None]:
    """An engine may compile for minutes without a sign of life. For so long, its start counts as progress."""
    link.phase(f"starting {what}")
    deadline, started = time.monotonic() + seconds, threading.Event()

    def vouch() -> None:
        while not started.wait(0.5) and time.monotonic() < deadline:
            link.beat()

    threading.Thread(target=vouch, daemon=True).start()
    try:
        yield
    finally:
        started.set()


def longest_sequence(plan: GrpoPlan) -> int:
    length = plan.longest_episode if plan.settings.has_turns else plan.longest_prompt + plan.settings.max_tokens
    limit = getattr(plan.model.source.config.get_text_config(), "max_position_embeddings", length)
    if length > limit:
        raise ArgumentError(
            f"Sequences reach {length} tokens, and vLLM serves this model up to {limit}. "
            "Lower max_tokens or max_prompt_length."
        )
    return length


def cpu_cache_bytes(plan: GrpoPlan, length: int) -> int:
    """On a CPU, vLLM would fill its whole share of the machine's memory, however small the model."""
    per_token = kv_bytes_per_token(plan.model.source.config.get_text_config(), torch.float32.itemsize)
    share = plan.settings.gpu_memory_utilization * psutil.virtual_memory().total / plan.run.ranks.size
    return int(min(per_token * (length + CPU_BLOCK_TOKENS) * CPU_CACHE_SEQUENCES, share))


def server_gpus(visible: list[str], local_rank: int, local_size: int, count: int) -> list[str]:
    """`count` GPUs for this rank's server: spare ones if every rank can have some, or else the rank's own."""
    spare = visible[local_size:]
    if len(spare) >= local_size * count:
        return spare[local_rank * count : (local_rank + 1) * count]
    if count > 1:
        raise ArgumentError(
            f"tensor_parallel_size={count} needs {local_size * count} GPUs beside the {local_size} that train, and "
            f"there are {len(spare)}. Lower it or nproc_per_node, or use backend='verl', which shares them all."
        )
    return [visible[local_rank]]


class VllmPlan:
    """Making one checks the settings against the machine, before the weights load."""

    def __init__(self, plan: GrpoPlan) -> None:
        self._plan = plan
        settings, model, ranks = plan.settings, plan.model, plan.run.ranks
        self._served = settings.vllm_mode == "server" or settings.tensor_parallel_size > 1
        self._gpus: list[str] = []
        shares_gpu = ranks.on_gpu
        if ranks.on_gpu and self._served:
            listed = os.environ.get("CUDA_VISIBLE_DEVICES")
            visible = listed.split(",") if listed else list(map(str, range(torch.cuda.device_count())))
            local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            self._gpus = server_gpus(visible, ranks.device.index, local_size, settings.tensor_parallel_size)
            shares_gpu = visible[ranks.device.index] in self._gpus
        elif settings.tensor_parallel_size > 1:
            raise ArgumentError("tensor_parallel_size above 1 needs GPUs, and there are none. Leave it unset.")
        length = longest_sequence(plan)
        self.options = EngineOptions(
            model=settings.model_path,
            dtype=sampling_dtype(model.bf16, ranks.on_gpu, bool(model.lora)),
            max_length=length,
            on_gpu=ranks.on_gpu,
            memory_share=settings.gpu_memory_utilization,
            cache_bytes=None if ranks.on_gpu else cpu_cache_bytes(plan, length),
            lora_rank=(settings.max_lora_rank or model.lora.r) if model.lora else None,
            tensor_parallel_size=settings.tensor_parallel_size,
            eager=not ranks.on_gpu if settings.enforce_eager is None else settings.enforce_eager,
            sleeps=shares_gpu,
            trust_remote_code=settings.trust_remote_code,
        )

    @contextmanager
    def sampler(self) -> Iterator[VllmSampler]:
        run = self._plan.run
        # In the output folder, where a killed run's copy of the weights is found and replaced by the next.
        folder = run.folder.path / f".vllm_weights_{run.ranks.rank}"
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            with starting(run.link, "vLLM", self._plan.settings.engine_start_timeout):
                engine = self._start()
                stack.callback(engine.close)
                sampler = VllmSampler(engine, self.options, self._plan.model.module, folder, lambda: run.step)
            yield sampler

    def _start(self) -> Engine:
        run = self._plan.run
        if not self._served:
            return InProcess(self.options, run.link.beat)
        log = run.folder.path / f"vllm_server_{run.ranks.rank}.log"
        return Server(self.options, run.link.beat, log, self._gpus)


def sampling_dtype(bf16: bool, on_gpu: bool, lora: bool) -> str:
    if bf16:
        return "bfloat16"
    return "float16" if on_gpu and lora else "float32"  # vLLM's adapter kernels for GPUs take 16 bits only
