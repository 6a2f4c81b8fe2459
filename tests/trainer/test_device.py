"""Choosing a device and a precision, and planning its memory. The GPUs are stand-ins, and the models only configs."""

import os

import pytest
import torch
from transformers import AutoConfig

import training_hub as th
from tests.support.devices import pretend_gpus
from tests.support.runs import small, train_here
from training_hub.errors import ArgumentError
from training_hub.settings.calls import CALLS
from training_hub.supervisor import gpus
from training_hub.supervisor.launch import Launch
from training_hub.supervisor.link import Link
from training_hub.trainer import device
from training_hub.trainer.model import TrainableModel
from training_hub.trainer.ranks import Ranks

GIB = 2**30
# 8.03e9 weights in two wide layers, which are quicker to outline than 32.
EIGHT_BILLION = {"vocab_size": 32064, "hidden_size": 16384, "intermediate_size": 57344, "num_hidden_layers": 2}
EIGHT_BILLION |= {"num_attention_heads": 128, "num_key_value_heads": 32}


@pytest.fixture(autouse=True)
def own_state(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield
    gpus.worker_variables.clear()
    torch.backends.cuda.enable_cudnn_sdp(True)


@pytest.fixture
def planned(tmp_path):
    def plan(call, **changes):
        AutoConfig.for_model("llama", **EIGHT_BILLION).save_pretrained(tmp_path)
        (tmp_path / "model.safetensors").write_text("never read")
        model = TrainableModel(CALLS[call].parse(small(call, tmp_path, "-", **changes)), Ranks.join(), print)
        model.require_runnable()
        return model

    return plan


@pytest.mark.parametrize(
    ("has_bf16", "kind", "changes", "expected"),
    [
        (True, "llama", {}, torch.bfloat16),
        (True, "llama", {"fp16": True}, torch.float16),
        (True, "llama", {"fp16": False}, torch.bfloat16),
        (False, "llama", {}, torch.float16),
        (False, "llama", {"fp16": False}, torch.float32),
        (False, "llama", {"bf16": False}, torch.float32),
        (False, "gemma3_text", {}, torch.float32),
    ],
)
def test_precision(monkeypatch, has_bf16, kind, changes, expected):
    pretend_gpus(monkeypatch, bf16=has_bf16)
    settings = CALLS["sft"].parse(small("sft", "-", "-", **changes))
    assert device.choose_precision(settings, torch.device("cuda"), kind) == expected


def test_a_t4_is_told_what_works_and_holds_a_float16_base(monkeypatch, planned):
    pretend_gpus(monkeypatch, name="Tesla T4", gib=16, bf16=False)
    with pytest.raises(ArgumentError, match=r"Leave bf16 unset.*float16 with loss scaling"):
        planned("lora_sft", bf16=True)
    assert planned("lora_sft").footprint.weights == pytest.approx(2 * 8.03e9, rel=0.02)


def test_vllms_share_counts(monkeypatch, planned):
    pretend_gpus(monkeypatch, gib=40)
    assert 15 * GIB < planned("lora_grpo").sampling_bytes < 40 * GIB - 2 * 8.03e9
    for share in (0.3, 0.7):  # too little for its weights, and too much beside the trainer's
        with pytest.raises(ArgumentError, match=r"Set gpu_memory_utilization between 0\.\d\d and 0\.5"):
            planned("lora_grpo", sampler="vllm", gpu_memory_utilization=share)
    pretend_gpus(monkeypatch, gib=24)
    with pytest.raises(ArgumentError, match="built-in sampler, or give vLLM a spare GPU"):
        planned("lora_grpo", sampler="vllm", vllm_mode="server")
    pretend_gpus(monkeypatch, count=2, gib=24)
    planned("lora_grpo", sampler="vllm", vllm_mode="server", gpu_memory_utilization=0.9)


def test_a_run_says_where_it_trains_and_warns_of_an_unused_gpu(tiny_llama, tmp_path, monkeypatch):
    notices = []
    monkeypatch.setattr(Link, "notice", lambda _, text: notices.append(text))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(device, "DRIVERS", {tmp_path: "CUDA"})
    result = train_here("sft", tiny_llama, tmp_path / "out", 1, max_tokens_per_gpu=77)
    assert any("on the CPU, in float32" in text and "77 tokens" in text for text in notices)
    assert any("Install a CUDA build of torch" in text for text in result["warnings"])
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert "driver supports CUDA 13.0" in device.unused_gpu(torch.device("cpu"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device.unused_gpu(torch.device("cpu")) is None


def test_one_process_takes_apples_gpu(monkeypatch, planned):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 24 * GIB)
    assert planned("lora_sft", bf16=True).ranks.device.type == "mps"
    with pytest.raises(ArgumentError, match=r"the GPU has 24\.0 GiB"):
        planned("lora_sft")
    assert device.set_up_device(processes=2).type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device.set_up_device(processes=1).type == "cpu"


def test_attention_never_runs_on_cudnn(monkeypatch):
    pretend_gpus(monkeypatch)
    assert torch.backends.cuda.cudnn_sdp_enabled()
    Ranks.join()
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_srun_may_show_each_task_only_its_own_gpu(monkeypatch):
    pretend_gpus(monkeypatch)
    for name, value in {"STEP_NUM_TASKS": "4", "PROCID": "3", "LOCALID": "3", "STEP_NODELIST": "localhost"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    (variables,) = Launch().resolve().environments()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert device.set_up_device(4) == torch.device("cuda", 0)
    monkeypatch.delenv("SLURM_STEP_NUM_TASKS")
    with pytest.raises(ArgumentError, match="more processes than GPUs"):
        device.set_up_device(4)


@pytest.mark.parametrize(("listed", "expected"), [(None, "2,1,0,3"), ("4,5,6,7", "6,5,4,7")])
def test_a_ranks_workers_take_its_gpu(monkeypatch, listed, expected):
    def reward(solution_str):
        return float((os.environ["CUDA_VISIBLE_DEVICES"], os.environ["LOCAL_RANK"]) == (expected, "0"))

    pretend_gpus(monkeypatch, count=4)
    monkeypatch.setenv("LOCAL_RANK", "2")
    if listed:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert device.set_up_device(3) == torch.device("cuda", 2)
    with th.guard(reward, workers=1) as guarded:
        assert guarded(solution_str="") == 1
