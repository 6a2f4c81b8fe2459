"""The rows of the table. tests/gpu runs them too."""

import gc
import importlib.metadata
import os
import platform
import random
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import training_hub as th
from benchmarks.gpu.wheels import missing
from benchmarks.speed.cells import Cells
from benchmarks.speed.work import ALL_WORK, BF16, Work, prompts, random_model, varied_reward
from tests.support.runs import After, small, train_here, weights
from tests.support.tiny import read_jsonl, save_tiny, tiny_model, tiny_tokenizer
from training_hub.models.memory import GIB, PROCESS_BYTES
from training_hub.sampling import builtin
from training_hub.trainer.device import device_name, set_up_device, unused_gpu

CALLS = ("sft", "lora_sft", "osft", "grpo", "lora_grpo")
# About 190 million weights: enough for memory to show, and few enough to save and export in seconds.
GPU_SHAPE = {"vocab_size": 32000, "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 8}
GPU_SHAPE |= {"num_attention_heads": 16, "num_key_value_heads": 8, "max_position_embeddings": 4096}
LARGEST_GAP = 0.05


@dataclass(frozen=True)
class Row:
    check: str
    found: str
    limit: str = ""
    passed: bool | None = None
    """None: it is only reported."""

    def __str__(self) -> str:
        result = "" if self.passed is None else "ok" if self.passed else "FAILED"
        return "| " + " | ".join(cell.replace("|", "/") for cell in (self.check, self.found, self.limit, result)) + " |"


class Bench:
    """A random model that suits the device, and runs of it."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.device = scratch, set_up_device(1)
        self.on_gpu = self.device.type == "cuda"
        self.bf16 = not self.on_gpu or torch.cuda.is_bf16_supported(including_emulation=False)
        self.tokens = 2048 if self.on_gpu else 64
        self.work = Work("", "grpo", 0, self.tokens // 8, self.tokens // 16, prompts=8 if self.on_gpu else 2)
        rope = {"rope_type": "default", "rope_theta": 1e12}
        model = tiny_model("qwen2", rope_parameters=rope, **GPU_SHAPE if self.on_gpu else {})
        # Qwen 2 has such biases in its slowly turning dimensions. They make attention's scores too large to round.
        for attention in (layer.self_attn for layer in model.model.layers):
            for part in (attention.q_proj, attention.k_proj):
                part.weight.data.view(-1, attention.head_dim, part.in_features)[:, -1] = 0
                part.bias.data.view(-1, attention.head_dim)[:, -1] = 64
        self.model, self.size = str(scratch / "model"), model.num_parameters()
        model.save_pretrained(self.model)
        tiny_tokenizer().save_pretrained(self.model)

    def describe(self) -> str:
        stack = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("torch", "transformers", "peft"))
        return (
            f"On {device_name(self.device)}, in {'bfloat16' if self.bf16 else 'float16'}, with a random model of "
            f"{self.size:,} weights. Python {platform.python_version()}, {stack}."
        )

    def arguments(self, call: str, **changes: Any) -> dict[str, Any]:
        shared = {"bf16": self.bf16 or None, "max_tokens_per_gpu": self.tokens, "learning_rate": 1e-4}
        if "grpo" in call:
            work = self.work
            shared |= {"data_path": prompts(tiny_tokenizer(), work, 2), "reward_fn": varied_reward}
            shared |= {"prompt_batch_size": work.prompts, "group_size": work.group, "max_tokens": work.new_tokens}
        else:
            rows = [random.Random(seed).choices(range(3, 300), k=self.tokens) for seed in range(2)]
            shared |= {"data_path": [{"input_ids": ids, "labels": ids} for ids in rows], "effective_batch_size": 2}
        return shared | changes

    def free_memory(self) -> None:
        gc.collect()
        if self.on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def train(self, call: str, steps: int, **changes: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The result and the metrics. It runs in this process, whose peak memory can be read."""
        folder = self.folder()
        result = train_here(call, self.model, folder, steps, **self.arguments(call, **changes))
        return result, read_jsonl(folder / "training_metrics.jsonl")


def distance(first: str, second: str) -> float:
    ours, theirs = weights(first), weights(second)
    return sum((ours[name] - theirs[name]).square().sum().item() for name in ours) ** 0.5


def device(bench: Bench) -> Iterator[Row]:
    warning = unused_gpu(bench.device)
    yield Row("device", warning or device_name(bench.device), "no GPU left unused", warning is None)


def one_call(call: str, bench: Bench) -> Iterator[Row]:
    bench.free_memory()
    with mock.patch.object(builtin, "cuda_graph", wraps=builtin.cuda_graph) as record:
        result, rows = bench.train(call, 3)
    moved, work = distance(result["checkpoint_path"], bench.model), bench.work
    if "grpo" in call:
        yield Row(call, f"the weights moved by {moved:.2g}", "above 0", moved > 0)
        gap = max(row["sampler_gap"] for row in rows)
        yield Row(f"{call}, sampler_gap", f"{gap:.2g}", f"under {LARGEST_GAP}", gap < LARGEST_GAP)
        fallbacks = [warning for warning in result["warnings"] if "slow" in warning]
        found = " ".join(fallbacks) or f"{record.call_count} CUDA graphs"
        fast = not fallbacks and (record.called or not bench.on_gpu)
        yield Row(f"{call}, fast sampling", found, "no fallback, and on CUDA a graph", fast)
    else:
        first, *_, last = result["loss_history"]
        yield Row(call, f"loss {first:.3f} to {last:.3f}", "falling", last < first and moved > 0)

    sizes = {"batch_size": work.prompts * work.group, "max_seq_len": work.prompt_tokens + work.new_tokens}
    sizes = {"max_tokens_per_gpu": bench.tokens, "lora_r": 16, **(sizes if "grpo" in call else {})}
    _, expected, high = th.estimate(call, 1, model_path=bench.model, verbose=0, **sizes)
    peak = torch.cuda.max_memory_reserved() + PROCESS_BYTES if bench.on_gpu else None
    found = f"{f'{peak / GIB:.2f} GiB' if peak else 'needs CUDA'}; estimated {expected / GIB:.2f} GiB"
    yield Row(f"{call}, peak memory", found, f"at most {high / GIB:.2f} GiB", peak and peak <= high)


def precision(bench: Bench) -> Iterator[Row]:
    exact = bench.train("lora_sft", 2, bf16=False, merge=False)[1]
    for name, changes in {"bfloat16": {"bf16": True}, "float16": {"bf16": None, "fp16": True}}.items():
        if bench.bf16 or name == "float16":
            rounded = bench.train("lora_sft", 2, merge=False, **changes)[1]
            pairs = zip(rounded, exact, strict=True)
            error = max(abs(ours[key] / true[key] - 1) for ours, true in pairs for key in ("loss", "grad_norm"))
            yield Row(f"{name} against float32", f"loss and gradient off by {error:.2%}", "under 10%", 0 < error < 0.1)


def resume(bench: Bench) -> Iterator[Row]:
    """The second half is the public call: a supervisor, and a new process."""
    unbroken, folder = bench.train("osft", 4)[0]["checkpoint_path"], bench.folder()
    train_here("osft", bench.model, folder, 4, **bench.arguments("osft", callbacks=After(2, stop=True)))
    resumed = th.osft(**small("osft", bench.model, folder, 4, **bench.arguments("osft")))["checkpoint_path"]
    share = distance(resumed, unbroken) / distance(unbroken, bench.model)
    limit = 0 if bench.device.type == "cpu" else 0.1  # a GPU sums in no fixed order
    found = f"off by {share:.2%} of the change" if share else "bit-identical"
    yield Row("osft, stopped and resumed", found, f"at most {limit:.0%}", share <= limit)


def speed(bench: Bench) -> Iterator[Row]:
    os.environ[BF16] = "1" if bench.on_gpu and bench.bf16 else ""  # most CPUs only emulate it
    bench.free_memory()
    work, folder = ALL_WORK["wide"], bench.folder()
    cells = Cells((random_model if bench.on_gpu else save_tiny)(folder / "model"), folder, warm_up=int(bench.on_gpu))
    title = f"{work.title}, {'1.2B weights' if bench.on_gpu else 'a tiny model'}"
    title += "" if os.environ[BF16] else ", in float32"
    ours = cells.measure("ours", "wide", "", work.steps)
    yield Row(title, f"a step takes {ours}; {ours.median('sampling_time_s') / ours.median():.0%} is sampling")
    if absent := missing(("trl", "datasets")):
        yield Row("The same in TRL", f"not run: {absent[0]} is not installed")
        return
    peer = cells.measure("peer", "wide", "generate-16", work.steps)
    ratio = peer.median() / ours.median()
    yield Row("The same in TRL, sampling with generate", f"a step takes {peer}: {ratio:.2f} times ours")


CHECKS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "device": device,
    **{call: partial(one_call, call) for call in CALLS},
    "precision": precision,
    "resume": resume,
    "speed": speed,
}
