import pytest
from transformers import LlamaConfig

import training_hub as th
from tests.support.runs import train_here
from tests.support.tiny import tiny_tokenizer

GIB = 2**30
EIGHT_BILLION = {"vocab_size": 128256, "intermediate_size": 14336, "num_key_value_heads": 8}  # 8.03e9 weights


@pytest.fixture(scope="module")
def estimate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("config-only")
    LlamaConfig(**EIGHT_BILLION).save_pretrained(folder)
    defaults = {"model_path": folder, "num_gpus": 1, "max_tokens_per_gpu": 16, "verbose": 0}
    return lambda method, **changes: th.estimate(method, **defaults | changes)


@pytest.mark.parametrize(("method", "bytes_per_weight"), [("SFT", 18), ("lora", 2), ("lora_sft", 2), ("qlora", 0.75)])
def test_with_few_tokens_the_weights_and_optimiser_dominate(estimate, method, bytes_per_weight):
    low, expected, high = estimate(method)
    assert 0 < low < expected < high
    assert 0 < expected - bytes_per_weight * 8.03e9 < 4 * GIB


def test_what_lowers_and_raises_it(estimate, capsys):
    dense, long = estimate("sft")[1], estimate("sft", max_tokens_per_gpu=8192)[1]
    assert estimate("sft", num_gpus=8)[1] < dense / 3 < estimate("osft")[1] < dense < long
    assert estimate("sft", max_tokens_per_gpu=None, batch_size=4, max_seq_len=2048, verbose=2)[1] == long
    assert "will not fit in 80 GiB" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("method", "changes"), [("dpo", {}), ("sft", {"max_tokens_per_gpu": None}), ("sft", {"num_gpus": 0})]
)
def test_bad_arguments(estimate, method, changes):
    with pytest.raises(th.TrainingHubError, match=next(iter(changes), "dpo")):
        estimate(method, **changes)


def test_grpo_is_the_larger_of_sampling_and_the_update(estimate):
    def grpo(method="lora_grpo", rows=64, **changes):
        return estimate(method, batch_size=rows, max_seq_len=1024, **changes)[1]

    cache = 1024 * 32 * 2 * 8 * 128 * 2  # tokens, layers, keys and values, heads, their size, bytes
    assert grpo(rows=128) - grpo() == pytest.approx(64 * cache, rel=0.05)
    assert grpo(rows=4096) == grpo(rows=8192) < 80 * GIB  # in several batches
    assert grpo(sampler="vllm", gpu_memory_utilization=0.5) == pytest.approx(estimate("lora")[1] + 40 * GIB, rel=0.03)
    assert grpo("grpo", rows=1) == estimate("sft")[1] == pytest.approx(grpo("grpo", 1, beta=0.1) - 4 * 8.03e9, rel=1e-3)
    for method, changes in (("grpo", {}), ("sft", {"sampler": "vllm"})):
        with pytest.raises(th.TrainingHubError, match=next(iter(changes), "batch_size")):
            estimate(method, **changes)


def test_the_manual_shards_70b_as_estimated(estimate, tmp_path, pytestconfig):
    shape = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64}
    LlamaConfig(**EIGHT_BILLION | shape).save_pretrained(tmp_path)
    sizes = {"num_gpus": 32, "max_tokens_per_gpu": 4096, "gradient_checkpointing": True}
    _, expected, high = estimate("sft", model_path=tmp_path, **sizes)
    assert 16 * 70.5e9 / 32 < expected < high < 80 * GIB
    row = f"| 70B | sft | 32 | 4096 | True | {expected / GIB:.0f} GiB |"
    assert row in (pytestconfig.rootpath / "docs/scaling.md").read_text()


def test_a_run_that_cannot_fit_says_so_before_it_loads(tmp_path):
    LlamaConfig(hidden_size=2**17, intermediate_size=2**19, num_hidden_layers=2).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_text("never read")
    with pytest.raises(th.TrainingHubError, match=r"won't fit in memory.*LoRA"):
        train_here("sft", tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_red_hats_classes_take_their_arguments_in_its_order(estimate, tmp_path):
    LlamaConfig(**EIGHT_BILLION).save_pretrained(tmp_path)
    first = (1, 80 * GIB, tmp_path, 2, 8)
    assert th.BasicEstimator(*first, 16, None, 0).estimate() == estimate("sft")
    for kind in (th.OSFTEstimator, th.OSFTEstimatorExperimental):
        assert kind(*first, None, None, 0, False, 0.5).estimate() == estimate("osft", unfreeze_rank_ratio=0.5)
    assert th.LoRAEstimator(*first, None, 0, False, 4).estimate() == estimate("lora", lora_r=4)
    assert th.QLoRAEstimator(*first, verbose=0).estimate() == estimate("qlora")
