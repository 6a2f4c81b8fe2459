import importlib.util
import logging
import time

import pytest

from tests.support.runs import small
from training_hub import dispatch
from training_hub.errors import ArgumentError, TrainingError
from training_hub.rl.loss import require_small_gap
from training_hub.rl.vllm import server_gpus, starting
from training_hub.settings.grpo import LoraGrpoSettings
from training_hub.supervisor.link import Link


def settings(**changes):
    return LoraGrpoSettings.parse(small("lora_grpo", "model", "out", **changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vllm_mode": "server"}, "vllm_mode needs sampler='vllm'"),
        ({"engine_start_timeout": 1}, "engine_start_timeout needs sampler='vllm'"),
        ({"sampler": "vllm", "backend": "art"}, "backend='art'"),
        ({"sampler": "builtin", "backend": "verl"}, "brings its own"),
        ({"sampler": "vllm", "vllm_mode": "in_process", "tensor_parallel_size": 2}, "needs vllm_mode='server'"),
        ({"sampler": "vllm", "lora_r": 32, "max_lora_rank": 16}, "max_lora_rank=16 is below lora_r=32"),
        ({"sampler": "vllm", "lora_r": 1024}, "up to rank 512"),
        ({"ray_address": "auto"}, "ray_address needs backend='verl'"),
        ({"verl_overrides": "a=1"}, "verl_overrides needs backend='verl'"),
        ({"backend": "verl", "node_rank": 0}, "node_rank can't be used"),
        ({"backend": "verl", "lr_scheduler": "linear"}, "no lr_scheduler='linear'"),
        ({"reward_type": "math"}, "alternatives"),
    ],
)
def test_an_argument_that_would_not_be_applied_is_refused_by_name(changes, message):
    with pytest.raises(ArgumentError, match=message):
        settings(**changes)


@pytest.mark.parametrize("hint", [{"gpu_memory_utilization": 0.3}, {"max_lora_rank": 64}, {"param_offload": True}])
def test_a_hint_for_another_engine_gets_one_warning(hint, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(logging.getLogger("training_hub"), "warning", warnings.append)
    dispatch.make_spec("lora_grpo", small("lora_grpo", "model", tmp_path, **hint))
    assert [text.split()[0] for text in warnings] == list(hint)


@pytest.mark.parametrize(("choice", "extra"), [({"sampler": "vllm"}, "vllm"), ({"backend": "verl"}, "grpo-verl")])
def test_without_the_engine_the_error_gives_the_install_command(choice, extra, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(ArgumentError, match=rf"pip install .*\[{extra}\]"):
        dispatch.make_spec("grpo", small("grpo", "model", tmp_path, **choice))


def test_servers_take_spare_gpus_or_share_their_trainers():
    gpus = list("456789")
    assert [server_gpus(gpus, rank, 2, 2) for rank in range(2)] == [["6", "7"], ["8", "9"]]
    assert server_gpus(gpus, 3, 4, 1) == ["7"]
    with pytest.raises(ArgumentError, match="needs 8 GPUs beside the 4 that train"):
        server_gpus(gpus, 0, 4, 2)


def test_the_gap_allows_for_the_rounding_of_its_type():
    figures = {"sampler_gap": 0.05}
    require_small_gap(figures, settings(sampler="vllm"), 3, exact=False)
    require_small_gap(figures, settings(sampler="vllm", max_sampler_gap=0.1), 3, exact=True)
    with pytest.raises(TrainingError, match="at step 3"):
        require_small_gap(figures, settings(sampler="vllm"), 3, exact=True)


@pytest.mark.parametrize(("allowed", "vouched"), [(600, True), (0.01, False)])
def test_a_slow_start_counts_as_progress_until_its_time_is_up(allowed, vouched):
    link, beats = Link(), []
    with starting(link, "vLLM", allowed):
        link.beat = lambda: beats.append(1)
        deadline = time.monotonic() + (60 if vouched else 0.8)
        while not beats and time.monotonic() < deadline:
            time.sleep(0.05)
    assert bool(beats) == vouched
