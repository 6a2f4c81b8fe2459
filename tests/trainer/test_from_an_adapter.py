"""An adapter's folder as `model_path`."""

import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.support.runs import CHATS, largest_difference, slow, small, train_here
from tests.support.saved import edit_json
from tests.support.tiny import read_jsonl, tiny_tokenizer
from training_hub.errors import ArgumentError, ResumeError
from training_hub.settings.calls import parse_call


@pytest.fixture(scope="module")
def start(tiny_llama, tmp_path_factory):
    """An adapter as PEFT alone saves it, with no tokenizer, and the same model merged."""
    folder = tmp_path_factory.mktemp("start")
    torch.manual_seed(0)
    config = LoraConfig(r=3, lora_alpha=7, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_llama), config).save_pretrained(folder / "adapter")
    base = AutoModelForCausalLM.from_pretrained(tiny_llama)
    PeftModel.from_pretrained(base, folder / "adapter").merge_and_unload().save_pretrained(folder / "merged")
    tiny_tokenizer().save_pretrained(folder / "merged")
    return folder / "adapter", folder / "merged"


def test_a_lora_call_goes_on_training_it(start, tiny_llama, tmp_path):
    adapter, merged = start
    agreeing = {"lora_r": 3, "target_modules": ["mlp.up_proj", "q_proj"]}
    result = train_here("lora_sft", adapter, tmp_path, 1, learning_rate=1e-4, **agreeing)
    old, new = (load_file(Path(path, "adapter_model.safetensors")) for path in (adapter, result["adapter_path"]))
    assert old.keys() == new.keys()
    assert all(0 < (new[name] - old[name]).abs().max() < 2e-4 for name in old)
    assert largest_difference(result["checkpoint_path"], merged) < 1e-3 < largest_difference(tiny_llama, merged)
    with pytest.raises(ResumeError, match="the model's weights"):
        train_here("lora_sft", tiny_llama, tmp_path, 2, learning_rate=1e-4, lora_alpha=7, **agreeing)


@pytest.mark.parametrize("call", ["osft", *slow("grpo")])
def test_a_full_call_starts_from_it_merged(start, tmp_path, call):
    settings = {"beta": 0.1} if call == "grpo" else {"eval_data_path": CHATS[:2]}
    results = [train_here(call, model, tmp_path / model.name, 2, **settings) for model in start]
    assert results[0]["loss_history"] == pytest.approx(results[1]["loss_history"], abs=1e-6)
    assert largest_difference(*(result["checkpoint_path"] for result in results)) < 1e-6


@pytest.mark.slow
def test_the_kl_reference_is_the_adapter_as_it_was_also_after_a_resume(start, tmp_path):
    def kl(name, steps):
        train_here("lora_grpo", start[0], tmp_path / name, steps, beta=0.1, learning_rate=0.02)
        return [row["kl"] for row in read_jsonl(tmp_path / name / "training_metrics.jsonl")]

    unbroken = kl("unbroken", 2)
    assert unbroken[0] < 1e-9 < 1e-5 < unbroken[1]
    kl("resumed", 1)
    assert kl("resumed", 2) == unbroken


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lora_r": 16}, "lora_r=16 conflicts with the adapter in .* which has 3"),
        ({"use_dora": True}, "use_dora=True conflicts"),
        ({"init_lora_weights": "gaussian"}, "trained already"),
        ({"target_modules": "all-linear"}, "target_modules=.* conflicts"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save=.* conflicts"),
    ],
)
def test_conflicting_arguments_are_refused(start, tmp_path, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        train_here("lora_sft", start[0], tmp_path, **arguments)


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        ({"base_model_name_or_path": "/moved/away"}, {}, "Set base_model_name_or_path"),
        ({"peft_type": "IA3"}, {}, "only from plain LoRA"),
        ({"init_lora_weights": "pissa"}, {}, "only from plain LoRA"),
        ({}, {"backend": "verl"}, "can't start from an adapter's folder"),
        ({"use_dora": True}, {"sampler": "vllm"}, "which vLLM can't follow"),
        ({}, {"sampler": "vllm", "max_lora_rank": 2}, "max_lora_rank=2 is below"),
    ],
)
def test_an_adapter_that_cannot_be_applied_is_refused_at_once(start, tmp_path, config, arguments, message):
    adapter = shutil.copytree(start[0], tmp_path / "adapter")
    edit_json(adapter / "adapter_config.json", **config)
    with pytest.raises(ArgumentError, match=message):
        parse_call("lora_grpo", small("lora_grpo", adapter, tmp_path / "run", **arguments), print)


@pytest.mark.parametrize("call", ["sft", "lora_sft"])
def test_weights_under_other_names_are_not_passed_over(start, tmp_path, call):
    file = shutil.copytree(start[0], tmp_path / "adapter") / "adapter_model.safetensors"
    save_file({name.replace("layers.1", "layers.9"): value.clone() for name, value in load_file(file).items()}, file)
    with pytest.raises(ArgumentError, match="it lacks"):
        train_here(call, file.parent, tmp_path / "run")
