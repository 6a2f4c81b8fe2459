"""An adapter's folder as `model_path`, and `evaluate`, against real vLLM."""

import pytest

import training_hub as th
from tests.support.isolated import isolated, needs
from tests.support.rewards import letters
from tests.support.runs import QUESTIONS, supervise_here, train_here
from tests.support.tiny import read_jsonl
from tests.support.vllm_bench import save_servable
from training_hub.evaluation import call

pytestmark = [pytest.mark.slow, needs("vllm"), pytest.mark.timeout(1800)]


def go_on_and_score(folder):
    call.supervise, base = supervise_here, save_servable(folder / "base")
    adapter = train_here("lora_sft", base, folder / "sft", learning_rate=0.05, merge=False)["adapter_path"]
    served = {"sampler": "vllm", "vllm_mode": "server"}
    train_here("lora_grpo", adapter, folder / "grpo", 1, **served)
    scores = [
        th.evaluate(model, QUESTIONS, reward_fn=letters, max_tokens=6, **options)["rows"]
        for model, options in ((adapter, {"sampler": "vllm"}), (adapter, {}), (base, {}))
    ]
    return read_jsonl(folder / "grpo/training_metrics.jsonl")[0]["sampler_gap"], scores


def test_vllm_samples_from_the_adapter(tmp_path):
    gap, (by_vllm, built_in, bare) = isolated(go_on_and_score, tmp_path)
    assert gap < 1e-4
    assert by_vllm == built_in != bare
