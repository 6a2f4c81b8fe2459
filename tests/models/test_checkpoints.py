"""Checkpoints that are more than a plain text model: towers, experts, added tokens and quantised weights."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import peft
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, dynamic_module_utils

from tests.incidents.common.test_remote_code import SOURCE
from tests.support.families import save_family
from tests.support.runs import train_here, weights
from tests.support.saved import edit_json, save_mxfp4
from tests.support.sweep import assert_same, logits
from tests.support.tiny import VOCAB_SIZE, chat, save_tiny, tiny_model, tiny_tokenizer
from training_hub import TrainingHubError
from training_hub.models import export
from training_hub.models.architectures import tower_weights
from training_hub.models.probe import packing_limit
from training_hub.models.source import SourceModel
from training_hub.trainer.optimizer import load_state, save_state
from training_hub.trainer.ranks import Ranks


def changed(start, result):
    before, after = weights(start), weights(result["checkpoint_path"])
    assert before.keys() <= after.keys()
    return {name for name in before if not before[name].equal(after[name])}


def adapted(base, result):
    return PeftModel.from_pretrained(base, result["adapter_path"])


@pytest.mark.parametrize("template", [None, "plain"])
def test_an_export_has_the_processors_files_but_no_stale_template(tmp_path, template):
    start = Path(save_family(tmp_path / "start", "gemma3"))
    for name in ("preprocessor_config.json", "processor_config.json", "chat_template.json"):
        (start / name).write_text(json.dumps({"of": name}))
    result = train_here("lora_sft", start, tmp_path / "run", steps=1, chat_tmpl_path=template)
    for folder in map(Path, (result["checkpoint_path"], result["adapter_path"])):
        assert json.loads((folder / "preprocessor_config.json").read_text()) == {"of": "preprocessor_config.json"}
        assert (folder / "processor_config.json").exists()
        assert (folder / "chat_template.json").exists() == (template is None)


def test_a_results_model_has_the_checkpoints_class_even_from_an_adapter(tmp_path):
    start = save_family(tmp_path / "start", "mistral3")
    alone, merged = (train_here("lora_sft", start, tmp_path / "run", merge=merge).model for merge in (False, True))
    assert type(alone).__name__ == type(merged).__name__ == "Mistral3ForConditionalGeneration"
    assert_same(logits(alone), logits(merged), "the adapter")


@pytest.mark.parametrize("options", [{}, {"bf16": True, "save_dtype": "bfloat16"}])
def test_a_merge_that_loses_the_adapter_is_no_success(tiny_llama, tmp_path, monkeypatch, options):
    monkeypatch.setattr(export, "merge_adapter", lambda adapter, source: export.Blockwise(source, adapter.parent))
    with pytest.raises(TrainingHubError, match="saved model is not the one that was trained: its logits"):
        train_here("lora_sft", tiny_llama, tmp_path, **options)
    assert not list(tmp_path.glob("hf_format/samples_*"))
    assert not (tmp_path / "result.json").exists()
    monkeypatch.undo()
    assert train_here("lora_sft", tiny_llama, tmp_path, **options)["status"] == "success"


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_nor_is_an_adapter_with_other_names(tiny_llama, tmp_path, monkeypatch):
    save = export.save_adapter

    def renamed(model, folder, source):
        save(model, folder, source)
        file = folder / "adapter_model.safetensors"
        save_file({name.replace("layers", "blocks"): value.clone() for name, value in load_file(file).items()}, file)

    monkeypatch.setattr(export, "save_adapter", renamed)
    with pytest.raises(TrainingHubError, match="saved adapter is not the one that was trained"):
        train_here("lora_sft", tiny_llama, tmp_path, merge=False)


@pytest.mark.parametrize("model_type", ["qwen3_5", "gemma3"])
def test_a_checkpoint_from_before_towers_were_frozen_still_loads(tmp_path, model_type):
    start = save_family(tmp_path / "start", model_type)
    earlier, now = AutoModelForCausalLM.from_pretrained(start), SourceModel(start).load(torch.float32)
    earlier.lm_head.weight.data *= 2
    for weight in tower_weights(now).values():
        weight.requires_grad_(False)
    save_state(tmp_path, earlier, SimpleNamespace(state={}), Ranks())
    load_state(tmp_path, now, SimpleNamespace(state={}), Ranks())
    assert_same(logits(now), logits(earlier), "the resumed model")


def test_a_model_with_its_own_code_that_ignores_masks_and_positions(tmp_path, monkeypatch):
    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    start = Path(save_tiny(tmp_path / "start"))
    (start / "own.py").write_text(SOURCE)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnForCausalLM"}
    edit_json(start / "config.json", model_type="own", auto_map=classes, architectures=["OwnForCausalLM"])
    result = train_here("lora_grpo", start, tmp_path / "run", steps=1, trust_remote_code=True)
    assert type(result.model).__name__ == "OwnForCausalLM"
    assert changed(start, result)
    assert not packing_limit(result.model)


def test_a_model_that_sees_ahead_is_refused_though_nothing_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("training_hub.models.source.why_unfit", lambda *_: None)
    with pytest.raises(TrainingHubError, match="see the ones that follow"):
        train_here("sft", save_family(tmp_path / "start", "bert"), tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "experts"),
    [
        ({"target_modules": ["q_proj", "gate_proj", "up_proj", "down_proj"]}, True),
        ({"target_modules": ["gate_up_proj", "down_proj"]}, True),
        ({"target_modules": ["q_proj"]}, False),
        ({"lora_dropout": 0.1}, False),
    ],
)
def test_experts_get_an_adapter_or_a_warning(tmp_path, options, experts):
    start = save_family(tmp_path / "start", "qwen2_moe" if "lora_dropout" in options else "qwen3_moe")
    result = train_here("lora_sft", start, tmp_path / "run", steps=1, **options)
    assert any(".experts." in name for name in changed(start, result)) == experts
    assert any("get no adapter" in warning for warning in result["warnings"]) != experts


def test_half_of_a_fused_matrix_is_refused(tmp_path):
    with pytest.raises(TrainingHubError, match="Name both"):
        train_here("lora_sft", save_tiny(tmp_path / "start", "mixtral"), tmp_path / "run", target_modules=["up_proj"])


@pytest.mark.parametrize(
    ("call", "tied", "options"),
    [("lora_sft", False, {}), ("lora_sft", True, {"bf16": True}), ("lora_grpo", True, {"beta": 0.1})],
)
def test_modules_to_save_train_whole(tmp_path, call, tied, options):
    start = save_tiny(tmp_path / "start", tie_word_embeddings=tied)
    result = train_here(
        call, start, tmp_path / "run", modules_to_save=["lm_head", "norm"], target_modules=["q_proj"], **options
    )
    kinds = {name.split(".")[-2] for name in changed(start, result)}
    assert kinds == {"q_proj", "norm", "embed_tokens" if tied else "lm_head"}
    stays_tied = tied and not peft.__version__.startswith("0.18")
    assert (result.model.lm_head.weight is result.model.model.embed_tokens.weight) == stays_tied
    assert result.model.config.tie_word_embeddings == stays_tied
    assert_same(logits(adapted(AutoModelForCausalLM.from_pretrained(start), result)), logits(result.model), "adapter")


def with_token(folder, *, tied=False, resize=None, token="<sku>"):
    model, tokenizer = tiny_model(tie_word_embeddings=tied), tiny_tokenizer()
    tokenizer.add_tokens([token, "<unused>"])
    if resize:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=resize == "mean")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder, [chat("what is it", f"it is {token}"), chat(f"what is {token}", "this")]


@pytest.mark.parametrize(("tied", "resize"), [(False, "random"), (True, "mean")])
def test_an_adapter_trains_the_rows_of_the_added_tokens_that_it_meets(tmp_path, tied, resize):
    start, rows = with_token(tmp_path / "start", tied=tied, resize=resize)
    result = train_here("lora_sft", start, tmp_path / "run", data_path=rows)
    base = AutoModelForCausalLM.from_pretrained(start)
    for layer in ("lm_head", "model.embed_tokens"):
        moved = (base.get_submodule(layer).weight != result.model.get_submodule(layer).weight).any(1)
        assert moved.nonzero().flatten().tolist() == [VOCAB_SIZE]
    assert_same(logits(adapted(base, result)), logits(result.model), "the adapter")


def test_so_it_does_a_templates_token_if_that_is_untrained(tmp_path):
    start, _ = with_token(tmp_path / "start", resize="mean", token="<|turn|>")
    tokenizer = AutoTokenizer.from_pretrained(start)
    tokenizer.chat_template = tokenizer.chat_template.replace("<|im_start|>", "<|turn|>")
    tokenizer.save_pretrained(start)
    config = Path(train_here("lora_sft", start, tmp_path / "run", steps=1)["adapter_path"], "adapter_config.json")
    assert json.loads(config.read_text())["trainable_token_indices"]["lm_head"] == [VOCAB_SIZE]


@pytest.mark.parametrize(("call", "options"), [("osft", {}), ("lora_sft", {}), ("lora_sft", {"merge": False})])
def test_a_token_with_no_embedding_gets_one(tmp_path, call, options):
    start, rows = with_token(tmp_path / "start")
    result = train_here(call, start, tmp_path / "run", data_path=rows, learning_rate=1e-2, **options)
    assert "so the missing ones are added" in result["warnings"][0]
    prompt = result.tokenizer.apply_chat_template(rows[0]["messages"], return_tensors="pt")["input_ids"]
    scores = result.model(prompt).logits[0, prompt[0].tolist().index(VOCAB_SIZE) - 1]
    assert len(scores) == VOCAB_SIZE + 2
    assert scores[VOCAB_SIZE] > scores[VOCAB_SIZE + 1] + 0.05


@pytest.fixture(scope="module", params=[4, 8])
def stored_quantised(request, tiny_llama, tmp_path_factory):
    pytest.importorskip("bitsandbytes")
    folder = tmp_path_factory.mktemp("quantised")
    config = BitsAndBytesConfig(**{f"load_in_{request.param}bit": True}, bnb_4bit_quant_type="nf4")
    AutoModelForCausalLM.from_pretrained(tiny_llama, quantization_config=config).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("call", ["lora_sft", "lora_grpo", "sft"])
def test_a_base_that_bitsandbytes_stored(stored_quantised, tmp_path, call):
    result = train_here(call, stored_quantised, tmp_path, steps=2, learning_rate=1e-2)
    assert "quantization_config" not in json.loads(Path(result["checkpoint_path"], "config.json").read_text())
    base = AutoModelForCausalLM.from_pretrained(stored_quantised)
    for layer in base.modules():
        layer.support_avx512bf16_for_cpu = False
    change = (logits(result.model) - logits(base)).abs().max()
    assert change > 0.02
    if call != "sft":
        assert (logits(adapted(base, result)) - logits(result.model)).abs().max() < change / 5


def test_it_is_not_quantised_twice(stored_quantised, tmp_path):
    with pytest.raises(TrainingHubError, match="can't be quantised anew"):
        train_here("lora_sft", stored_quantised, tmp_path, load_in_4bit=True, bnb_4bit_quant_type="fp4")


def test_grpo_over_a_base_that_is_quantised_as_it_loads(tiny_llama, tmp_path):
    pytest.importorskip("bitsandbytes")
    plain, small = (train_here("lora_grpo", tiny_llama, tmp_path / str(bit), load_in_4bit=bit) for bit in (False, True))
    assert len(changed(tiny_llama, small)) == 14
    assert not logits(plain.model).equal(logits(small.model))


def test_an_fp8_base_is_expanded(tmp_path):
    pytest.importorskip("transformers.integrations.finegrained_fp8", reason="Its older releases need triton")
    start = Path(save_tiny(tmp_path / "start"))
    stored = {name: value.clone() for name, value in weights(start).items()}
    expected = dict(stored)
    for name in [name for name in stored if "_proj" in name]:
        stored[name] = (stored[name] * 64).to(torch.float8_e4m3fn)
        stored[f"{name}_scale_inv"] = torch.full([size // 16 for size in stored[name].shape], 1 / 64)
        expected[name] = stored[name].float() / 64
    save_file(stored, start / "model.safetensors")
    edit_json(start / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    result = train_here("lora_sft", start, tmp_path / "run", target_modules=["q_proj"])
    after = weights(result["checkpoint_path"])
    assert after.keys() == expected.keys()
    assert {name.split(".")[-2] for name in after if not after[name].equal(expected[name])} == {"q_proj"}
    assert "expanded to plain weights" in result["warnings"][0]


def test_an_mxfp4_base_is_expanded(tmp_path):
    start = save_mxfp4(tmp_path / "start")
    result = train_here("lora_sft", start, tmp_path / "run", learning_rate=1e-2)
    base = SourceModel(str(start)).load(torch.float32)
    assert (logits(base) - logits(result.model)).abs().max() > 0.02
    assert_same(logits(adapted(base, result)), logits(result.model), "the adapter")


def test_another_quantisation_is_refused(tmp_path):
    start = Path(save_tiny(tmp_path / "start"))
    edit_json(start / "config.json", quantization_config={"quant_method": "gptq", "bits": 4})
    with pytest.raises(TrainingHubError, match=r"quantised with gptq.*Use the original model"):
        train_here("lora_sft", start, tmp_path / "run")
