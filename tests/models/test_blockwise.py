"""Merging an adapter a block at a time gives what PEFT's merge of the whole float32 model does, in little memory."""

from pathlib import Path

import pytest
import torch
from peft import PeftModel

from tests.support.families import save_family
from tests.support.merging import merge_in_blocks, peak_of_an_export
from tests.support.runs import slow, train_here
from tests.support.tiny import save_tiny
from training_hub.errors import TrainingError
from training_hub.models import blockwise
from training_hub.models.source import SourceModel


@pytest.fixture(autouse=True)
def every_model_is_large(monkeypatch):
    monkeypatch.setattr(blockwise, "WHOLE_BYTES", 0)


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        *slow(("gemma3", {"use_dora": True, "modules_to_save": ["embed_tokens", "input_layernorm"]})),
        ("qwen3_moe", {"save_dtype": "bfloat16", "bf16": True}),
    ],
)
def test_the_export_is_pefts_merge(tmp_path, monkeypatch, model_type, options):
    monkeypatch.setattr(blockwise, "FILE_BYTES", 10_000 if "bf16" in options else 10**9)
    start = save_family(tmp_path / "start", model_type)
    source = SourceModel(start)
    source.load(torch.bfloat16).save_pretrained(start)
    result = train_here("lora_sft", start, tmp_path / "run", 2, learning_rate=0.05, **options)
    export, dtype = Path(result["checkpoint_path"]), getattr(torch, options.get("save_dtype", "float32"))
    base = source.auto_class.from_pretrained(start, dtype=torch.float32)
    expected = PeftModel.from_pretrained(base, result["adapter_path"]).merge_and_unload().to(dtype)
    torch.testing.assert_close(result["model"].state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert (export / "model.safetensors").exists() == ("bf16" not in options)
    assert not list(tmp_path.rglob(".partial*"))


def test_the_check_notices_blocks_that_were_not_merged(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setattr(blockwise.Blockwise, "merge", lambda self, adapted: adapted.unload())
    with pytest.raises(TrainingError, match="not the one that was trained"):
        train_here("lora_sft", tiny_llama, tmp_path, 2, learning_rate=0.05)


@pytest.mark.slow
def test_a_model_that_rescales_its_own_weights(tmp_path):
    assert train_here("lora_sft", save_family(tmp_path / "start", "rwkv"), tmp_path / "run", 1)["status"] == "success"


def test_one_block_is_filled_at_a_time(tmp_path):
    loaded = blockwise.Blockwise(SourceModel(save_tiny(tmp_path, num_hidden_layers=3)), tmp_path)

    def filled():
        return [block.mlp.up_proj.weight.untyped_storage().nbytes() > 4 for block in loaded.blocks.values()]

    seen = [filled() for _ in loaded.states()]
    for block in loaded.blocks.values():
        block.mlp.register_forward_hook(lambda *_: seen.append(filled()))
    loaded.model(torch.tensor([[3, 4]]))
    assert [*seen, filled()] == [[False] * 3, *torch.eye(3).bool().tolist() * 2, [False] * 3]


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's count of a process's own memory")
@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe"])
def test_an_export_and_its_checks_take_a_fraction_of_the_float32_model(tmp_path, model_type):
    assert peak_of_an_export(tmp_path, model_type) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_type", ["falcon_h1", "gemma3n_text", "gpt2", "gpt_oss", "llama4", "mamba", "qwen3_5", "zamba2"]
)
def test_families(tmp_path, model_type):
    assert merge_in_blocks(save_family(tmp_path / "start", model_type), tmp_path) == 0
