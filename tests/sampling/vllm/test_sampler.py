"""What needs no engine."""

import math
import sys

import pytest

from training_hub.errors import TrainingError
from training_hub.sampling.base import Decoding, Request
from training_hub.sampling.vllm import server
from training_hub.sampling.vllm.engine import EngineOptions
from training_hub.sampling.vllm.sampler import VllmSampler, as_completion

DECODING = Decoding(4, 1.0, {2})
ON_GPU = EngineOptions("model", "bfloat16", 64, on_gpu=True, sleeps=True, eager=False)


class GpuEngine:
    """Stands in for sleep mode, which a CPU's vLLM ignores."""

    def __init__(self):
        self.calls = []

    def __getattr__(self, name):
        return lambda *_: self.calls.append(name) or True

    def generate(self, draws, decoding):
        self.calls.append("generate")
        return [([seed], [-1.0]) for _, seed in draws]


def test_an_engine_that_shares_a_gpu_is_awake_only_to_sync_and_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(VllmSampler, "_save", lambda _: None)
    engine = GpuEngine()
    sampler = VllmSampler(engine, ON_GPU, None, tmp_path, lambda: 0)

    groups = sampler.sample([Request([1], [5, 6]), Request([1], [7])], DECODING)
    with sampler.awake():
        for _turn in range(2):
            sampler.sample([Request([1], [5])], DECODING)

    assert [[completion.ids for completion in group] for group in groups] == [[[5], [6]], [[7]]]
    first = ["wake", "load_weights", "reset_prefix_cache", "generate", "sleep"]
    assert engine.calls == ["sleep", *first, "wake", "generate", "generate", "sleep"]


def test_a_completion_is_cut_off_unless_it_ends_in_a_stop_token():
    assert as_completion(([5, 6], [-1.0, -0.5]), DECODING).truncated
    ended = as_completion(([5, 2], [-1.0, -0.5]), DECODING)
    assert (ended.truncated, ended.entropy) == (False, 1.5)
    with pytest.raises(FloatingPointError):
        as_completion(([5], [math.nan]), DECODING)


def test_the_server_is_private_and_no_rank_of_the_trainers(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("MASTER_PORT", "29500")
    command, environment = server.server_command(ON_GPU, "name", 1234), server.server_environment(ON_GPU, ["2", "3"])

    assert {"--host=127.0.0.1", "--enable-sleep-mode"} <= set(command)
    assert not any("eager" in word for word in command)
    assert not {"RANK", "MASTER_PORT"} & environment.keys()
    assert (environment["CUDA_VISIBLE_DEVICES"], environment["VLLM_NO_USAGE_STATS"]) == ("2,3", "1")


def test_a_server_that_dies_as_it_starts_is_reported_with_its_error(tmp_path, monkeypatch):
    dying = [sys.executable, "-c", "raise ValueError('No available memory for the cache blocks.')"]
    monkeypatch.setattr(server, "server_command", lambda *_: dying)
    monkeypatch.setattr(server, "POLL_S", 0.05)

    with pytest.raises(TrainingError, match=r"(?s)exited with status 1.*ValueError: No available memory"):
        server.Server(ON_GPU, lambda: None, tmp_path / "log")
