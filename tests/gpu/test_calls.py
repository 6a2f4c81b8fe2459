"""What only a GPU can show. Random weights, no download: `make test-gpu`."""

import gc
from contextlib import contextmanager

import pytest
import torch

import training_hub as th
from benchmarks.gpu.checks import CHECKS, Bench
from tests.support.runs import largest_difference, small, train_here
from training_hub.trainer.ranks import Ranks

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
CALLS = ["sft", "lora_sft", "osft", "grpo", "lora_grpo"]


@pytest.mark.parametrize("call", CALLS)
def test_each_call_trains_in_16_bits_on_the_gpu_and_resumes(tiny_llama, tmp_path, call):
    torch.cuda.reset_peak_memory_stats()
    first = train_here(call, tiny_llama, tmp_path, steps=2, lr_scheduler="constant")
    assert torch.cuda.max_memory_allocated() > 0
    later = train_here(call, tiny_llama, tmp_path, steps=4, lr_scheduler="constant")
    assert later["loss_history"][:2] == first["loss_history"]
    assert 0 < largest_difference(later["checkpoint_path"], first["checkpoint_path"]) < 0.1


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("bench"))


@pytest.mark.parametrize("name", [name for name in CHECKS if name != "speed"])
def test_the_gap_the_decode_graph_memory_precision_and_resuming(bench, name):
    assert [str(row) for row in CHECKS[name](bench) if row.passed is False] == []


@contextmanager
def memory_limit(size):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.get_device_properties(0).total_memory)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_step_that_really_runs_out_of_memory_is_done_again(bench):
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(3, 300, (64, 256)).tolist()]
    settings = {"data_path": rows, "effective_batch_size": 64, "max_tokens_per_gpu": 16384, "merge": False}
    ample = bench.train("lora_sft", 2, **settings)[0]
    with memory_limit(bench.size * 2 + 2**29):
        scarce = bench.train("lora_sft", 2, **settings)[0]
    assert any("Memory ran out" in warning for warning in scarce["warnings"])
    assert scarce["loss_history"] == pytest.approx(ample["loss_history"], rel=0.01)


def test_sampling_keeps_to_the_memory_that_there_is(bench, monkeypatch):
    """All 512 rows at once would take 4 GiB of cache."""
    monkeypatch.setattr(Ranks, "device_memory", lambda _: 3 * 2**30)
    settings = {"group_size": 64, "max_tokens": 512, "gradient_checkpointing": True, "max_tokens_per_gpu": None}
    with memory_limit(3 * 2**30):
        assert bench.train("lora_grpo", 1, merge=False, **settings)[0]["steps"] == 1


def test_no_attention_runs_on_cudnn(bench):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        bench.train("lora_sft", 1, merge=False)
    attention = {event.key for event in profile.key_averages() if "_scaled_dot_product" in event.key}
    assert attention
    assert not any("cudnn" in name for name in attention)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_each_ranks_reward_runs_on_that_ranks_gpu(tiny_llama, tmp_path):
    def reward(solution_str):
        import torch

        (tmp_path / f"gpu {torch.cuda.get_device_properties('cuda').uuid}").touch()
        return len(solution_str)

    th.lora_grpo(**small("lora_grpo", tiny_llama, tmp_path / "out", 1, reward_fn=reward, nproc_per_node=2))
    assert len(list(tmp_path.glob("gpu *"))) == 2


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
@pytest.mark.parametrize(("call", "how"), [("sft", "ddp"), ("sft", "fsdp"), ("osft", "fsdp"), ("lora_grpo", "ddp")])
def test_two_gpus_reach_the_weights_of_one(tiny_llama, tmp_path, call, how):
    settings = {"bf16": False, "eps": 1e-4, **({"distributed_backend": how} if how == "fsdp" else {})}
    one = train_here(call, tiny_llama, tmp_path / "one", **settings)
    two = getattr(th, call)(**small(call, tiny_llama, tmp_path / "two", nproc_per_node=2, **settings))
    assert largest_difference(one["checkpoint_path"], two["checkpoint_path"]) < 1e-4
