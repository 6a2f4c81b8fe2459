"""`backend="verl"`. This process is Ray's driver: it checks everything, then takes verl through each step."""

import importlib.util
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from training_hub.backends.verl.cluster import PACKAGE, Cluster
from training_hub.backends.verl.overrides import AGENT, Facts, build_overrides, passed_through
from training_hub.backends.verl.parquet import write_parquet
from training_hub.backends.verl.state import SHARDS, VerlState
from training_hub.errors import ArgumentError
from training_hub.rl.grpo import Group, GrpoTask
from training_hub.rl.loss import require_small_gap
from training_hub.rl.plan import GrpoPlan
from training_hub.rl.vllm import cpu_cache_bytes, longest_sequence, sampling_dtype, starting
from training_hub.settings.grpo import GrpoSettings
from training_hub.supervisor.link import Link
from training_hub.trainer.loop import Figures, train
from training_hub.trainer.model import TrainableModel
from training_hub.trainer.ranks import Ranks
from training_hub.trainer.run import Run
from training_hub.trainer.spec import RunSpec

ON_CPU = "verl is running on a CPU, which serves to try a run out. The built-in backend is much faster there."
ON_GPU = "backend='verl' has been tested on a CPU only. On GPUs, watch sampler_gap and the reward over the first steps."
LOGIT_COPIES = 4
"""verl keeps a whole micro-batch's logits: as they come, at the temperature, as logprobs, and their gradient."""


def train_on_verl(spec: RunSpec[GrpoSettings], link: Link) -> dict[str, Any]:
    settings = spec.settings
    cluster = choose_cluster(settings)
    os.environ.update(cluster.variables())
    run = Run(spec, link, Ranks())
    plan = GrpoPlan(run)
    facts = gather_facts(plan, cluster)
    # A cluster's workers have another working directory.
    overrides = build_overrides(settings.model_copy(update={"model_path": plan.model.source.path}), facts)
    with starting(link, "verl", settings.engine_start_timeout):
        from training_hub.backends.verl.config import checked_config

        config = checked_config(overrides)
        from training_hub.backends.verl.driver import Driver

    with plan.reward_pool() as pool, run.opened(plan) as finished, ExitStack() as stack:
        if finished:
            return finished
        run.warn(ON_GPU if cluster.on_gpu else ON_CPU)
        driver = Driver(config, link)
        needs_verl = run.step < run.last_step or run.lacks_first_score()  # or only the export is missing
        size = cluster.nodes * cluster.gpus_per_node if needs_verl else None
        run.start(VerlState(plan, facts.folder / "checkpoint", driver.save, size))
        stack.enter_context(_workspace(plan, facts.folder, overrides))
        if needs_verl:
            with starting(link, "Ray and verl", settings.engine_start_timeout):
                stack.enter_context(cluster.connected(config))
                driver.start(run.step, run.checkpoint.path / SHARDS if run.checkpoint else None)

        def update(groups: list[Group]) -> Figures:
            figures = driver.update(groups)
            require_small_gap(figures, settings, run.step + 1, exact=facts.dtype == "float32")
            return figures

        return train(run, GrpoTask(plan, driver, pool), update)


def choose_cluster(settings: GrpoSettings) -> Cluster:
    address, nodes = settings.ray_address or os.environ.get("RAY_ADDRESS") or None, settings.nnodes or 1
    if address == "local":
        address = None
    if address and address.startswith(("ray://", "http://", "https://")):
        raise ArgumentError(f"verl must run on a node of its cluster, so {address} won't do. There, use 'auto'.")
    if nodes > 1 and not address:
        raise ArgumentError(f"nnodes={nodes} needs a Ray cluster: run `ray start` on each node, and give ray_address.")
    here = torch.cuda.device_count()
    # A cluster's head may have no GPU of its own.
    asks_for_cpu = any(text.replace('"', "") == "trainer.device=cpu" for text in passed_through(settings))
    on_gpu = bool(address or here) and not asks_for_cpu
    gpus = settings.nproc_per_node or 1
    if isinstance(gpus, str):
        if address and on_gpu and not here:
            raise ArgumentError(f"nproc_per_node={gpus!r} counts this machine's GPUs, and it has none. Give a number.")
        gpus = here or 1
    if on_gpu and not address and gpus > here:
        raise ArgumentError(f"nproc_per_node={gpus}, and this machine has {here} GPUs. Lower it.")
    return Cluster(address, nodes, gpus, on_gpu, settings.seed)


def gather_facts(plan: GrpoPlan, cluster: Cluster) -> Facts:
    settings, model, length = plan.settings, plan.model, longest_sequence(plan)
    bf16 = cluster.on_gpu if settings.bf16 is None else settings.bf16
    described = model.source.config.to_dict()
    return Facts(
        folder=plan.run.folder.path / "verl",
        steps=plan.steps,
        prompts_per_step=plan.order.batch_size,
        longest_prompt=length - settings.max_tokens,
        gpus_per_node=cluster.gpus_per_node,
        on_gpu=cluster.on_gpu,
        dtype=sampling_dtype(bf16, cluster.on_gpu, bool(model.lora)),
        lora_targets=sorted(model.lora.target_modules) if model.lora else [],
        dropouts=[
            name
            for name, value in described.items()
            if name.endswith(("dropout", "pdrop")) and isinstance(value, float) and value
        ],
        has_flash_attention=importlib.util.find_spec("flash_attn") is not None,
        cache_bytes=None if cluster.on_gpu else cpu_cache_bytes(plan, length),
        tokens_that_fit=tokens_that_fit(model, cluster, worker_memory(cluster, plan.run.ranks)),
    )


def worker_memory(cluster: Cluster, ranks: Ranks) -> int:
    """A head without a GPU can't see its workers' memory. With none, a micro-batch is as small as it can be."""
    if not cluster.on_gpu:
        return ranks.device_memory() // cluster.gpus_per_node
    return min((torch.cuda.get_device_properties(n).total_memory for n in range(torch.cuda.device_count())), default=0)


def tokens_that_fit(model: TrainableModel, cluster: Cluster, memory: int) -> int:
    """verl shards float32 weights, frozen ones too, and gathers the embeddings and the head whole."""
    outline, gpus, size = model.source.outline, cluster.nodes * cluster.gpus_per_node, torch.float32.itemsize
    table = outline.get_input_embeddings().weight
    models = 2 if getattr(model.settings, "beta", 0) > 0 and not model.lora else 1
    on_verl = replace(
        model.footprint,
        weights=models * model.footprint.parameters * size // gpus,
        optimiser=model.footprint.optimiser // gpus,
        between_steps=0,  # its vLLM sleeps during the update
        copies=2 * table.numel() * size,
        per_token=model.footprint.per_token + LOGIT_COPIES * len(table) * size,
    )
    return on_verl.tokens_that_fit(memory, "cuda" if cluster.on_gpu else "cpu")


@contextmanager
def _workspace(plan: GrpoPlan, folder: Path, overrides: list[str]) -> Iterator[None]:
    """What verl reads. It stays for inspection, but for a checkpoint that was not completed."""
    folder.mkdir(exist_ok=True)
    # verl insists on a validation file.
    for name, split in (("train", plan.split), ("held_out", plan.held_out)):
        prompts = [split.data[row] for row in split.rows] if split else plan.split.data[:1]
        write_parquet(prompts, folder / f"{name}.parquet")
    (folder / "agents.yaml").write_text(json.dumps([{"name": AGENT, "_target_": f"{PACKAGE}.agent.TokenLoop"}]))
    (folder / "overrides.txt").write_text("\n".join(overrides) + "\n", encoding="utf-8")
    try:
        yield
    finally:
        shutil.rmtree(folder / "checkpoint", ignore_errors=True)
