"""Loading a model from a folder, and saving one."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file, save_model
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BitsAndBytesConfig,
    Gemma3Config,
    T5Config,
    TrainingArguments,
)
from transformers.quantizers import AutoQuantizationConfig

from tests.support.saved import edit_json
from tests.support.tiny import VOCAB_SIZE, tiny_model

load = AutoModelForCausalLM.from_pretrained


def same_weights(one, other):
    return all(torch.equal(value, other.state_dict()[name]) for name, value in one.state_dict().items())


def test_auto_class_does_not_fit_model(shows):
    config = T5Config(vocab_size=32, d_model=8, d_ff=8, d_kv=4, num_layers=1, num_heads=2)
    with shows("auto-class-does-not-fit-model"):
        AutoModelForCausalLM.from_config(config)
    assert AutoModelForSeq2SeqLM.from_config(config).can_generate()


def test_folder_has_no_model_config(shows, folder, model):
    (folder / "config.json").unlink()
    with shows("folder-has-no-model-config"):
        load(folder)
    model.config.save_pretrained(folder)
    assert same_weights(load(folder), model)


def test_folder_has_no_weights(shows, folder, model):
    (folder / "model.safetensors").unlink()
    with shows("folder-has-no-weights"):
        load(folder)
    model.save_pretrained(folder)
    assert same_weights(load(folder), model)


def test_weight_shard_missing(shows, model):
    model.save_pretrained("whole", max_shard_size="50KB")
    shutil.copytree("whole", "part", ignore=shutil.ignore_patterns("model-00002-*"))
    with shows("weight-shard-missing"):
        load("part")
    shutil.copytree("whole", "part", dirs_exist_ok=True)
    assert same_weights(load("part"), model)


def test_missing_folder_read_as_repo_id(shows, folder, model):
    with shows("missing-folder-read-as-repo-id"):
        load(str(folder / "runs" / "typo"))
    assert same_weights(load(str(folder.resolve())), model)


def test_weights_file_is_lfs_pointer(shows, folder, model, tiny_llama):
    (folder / "model.safetensors").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\n")
    with shows("weights-file-is-lfs-pointer"):
        load(folder)
    shutil.copy(Path(tiny_llama, "model.safetensors"), folder)
    assert same_weights(load(folder), model)


@pytest.mark.parametrize("kept", [0, 100, -100])
def test_safetensors_file_cut_short(shows, folder, model, kept):
    weights = folder / "model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:kept])
    with shows("safetensors-file-cut-short"):
        load(folder)
    weights.write_bytes(whole)
    assert same_weights(load(folder), model)


def test_torch_checkpoint_cut_short(shows, ids):
    torch.save(ids, "whole.pt")
    Path("part.pt").write_bytes(Path("whole.pt").read_bytes()[:-100])
    with shows("torch-checkpoint-cut-short"):
        torch.load("part.pt")
    assert not zipfile.is_zipfile("part.pt")
    assert torch.equal(torch.load("whole.pt"), ids)


def test_config_is_not_valid_json(shows, folder):
    config = folder / "config.json"
    config.write_text(config.read_text().rstrip("}\n") + ",}")
    with shows("config-is-not-valid-json"):
        AutoConfig.from_pretrained(folder)
    config.write_text(config.read_text().replace(",}", "}"))
    assert AutoConfig.from_pretrained(folder).vocab_size == VOCAB_SIZE


def test_tokenizer_json_is_not_json(shows, folder, tokenizer):
    (folder / "tokenizer.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    with shows("tokenizer-json-is-not-json"):
        AutoTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    assert AutoTokenizer.from_pretrained(folder).encode("abc") == tokenizer.encode("abc")


def test_torch_load_weights_only(shows, quick):
    torch.save(TrainingArguments(**quick), "training_args.bin")
    with shows("torch-load-weights-only"):
        torch.load("training_args.bin")
    assert torch.load("training_args.bin", weights_only=False).max_steps == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="the fault is that there is no GPU")
def test_cuda_checkpoint_on_cpu(shows, ids, monkeypatch):
    with monkeypatch.context() as patch:
        # The device is only a tag in the file, so this writes what a GPU run would.
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(ids, "from-gpu.pt")
    with shows("cuda-checkpoint-on-cpu"):
        torch.load("from-gpu.pt")
    assert torch.equal(torch.load("from-gpu.pt", map_location="cpu"), ids)


def test_checkpoint_shape_differs_from_config(shows, classifier):
    classifier(num_labels=2).save_pretrained("two")
    with shows("checkpoint-shape-differs-from-config"):
        AutoModelForSequenceClassification.from_pretrained("two", num_labels=3)
    loaded = AutoModelForSequenceClassification.from_pretrained("two", num_labels=3, ignore_mismatched_sizes=True)
    assert loaded.score.out_features == 3


def test_weights_newly_initialized(shows, folder, model):
    weights = folder / "model.safetensors"
    save_file({f"_orig_mod.{name}": value for name, value in model.state_dict().items()}, weights)
    with shows("weights-newly-initialized"):
        assert not same_weights(load(folder), model)
    save_file({name.removeprefix("_orig_mod."): value.clone() for name, value in load_file(weights).items()}, weights)
    assert same_weights(load(folder), model)


def test_state_dict_keys_have_wrapper_prefix(shows, model):
    state = torch.nn.DataParallel(model).state_dict()
    with shows("state-dict-keys-have-wrapper-prefix"):
        model.load_state_dict(state)
    assert not model.load_state_dict(
        {name.removeprefix("module."): value for name, value in state.items()}
    ).missing_keys


def test_safetensors_refuses_shared_tensors(shows):
    model = tiny_model(tie_word_embeddings=True)
    with shows("safetensors-refuses-shared-tensors"):
        save_file(model.state_dict(), "tied.safetensors")
    save_model(model, "tied.safetensors")
    assert len(load_file("tied.safetensors")) == len(model.state_dict()) - 1


def test_safetensors_refuses_non_contiguous(shows, model):
    model.lm_head.weight.data = model.lm_head.weight.data.T.contiguous().T
    with shows("safetensors-refuses-non-contiguous"):
        save_file(model.state_dict(), "weights.safetensors")
    for parameter in model.parameters():
        parameter.data = parameter.data.contiguous()
    save_file(model.state_dict(), "weights.safetensors")
    assert torch.equal(load_file("weights.safetensors")["lm_head.weight"], model.lm_head.weight)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's device that is always full")
def test_disk_full_on_checkpoint(shows, model):
    Path("optimizer.pt").symlink_to("/dev/full")
    with shows("disk-full-on-checkpoint"):
        torch.save(model.state_dict(), "optimizer.pt")
    torch.save(model.state_dict(), "elsewhere.pt")
    assert torch.load("elsewhere.pt").keys() == model.state_dict().keys()


def test_config_holds_non_json_value(shows, model):
    model.config.class_weights = torch.ones(2)
    with shows("config-holds-non-json-value"):
        model.save_pretrained("saved")
    model.config.class_weights = model.config.class_weights.tolist()
    model.save_pretrained("saved")
    assert json.loads(Path("saved/config.json").read_text())["class_weights"] == [1, 1]


def test_device_map_offloads_to_disk(shows, model, folder, ids):
    from accelerate import dispatch_model

    with shows("device-map-offloads-to-disk"):
        dispatch_model(model, {"": "disk"})
    with shows("device-map-offloads-to-disk"):
        dispatch_model(model, {"model": "cpu", "lm_head": "disk"})
    offloaded = load(folder, device_map={"model": "cpu", "lm_head": "disk"}, offload_folder="offload")
    assert torch.allclose(offloaded(ids).logits, model(ids).logits)


def test_meta_in_a_device_map(shows, folder):
    with shows("meta-device-map-fails-to-kernelize"):
        load(folder, device_map="meta")
    assert load(folder, device_map="meta", use_kernels=False).lm_head.weight.is_meta


def test_offloaded_model_cannot_move(shows, folder, trainer):
    offloaded = load(folder, device_map={"model": "cpu", "lm_head": "disk"}, offload_folder="offload")
    with shows("offloaded-model-cannot-move"):
        offloaded.to("cpu")
    assert trainer(load(folder).to("cpu")).train().training_loss > 0


def test_meta_tensor_has_no_data(shows, model):
    with torch.device("meta"):
        empty = AutoModelForCausalLM.from_config(model.config)
    with shows("meta-tensor-has-no-data"):
        empty.to("cpu")
    empty.to_empty(device="cpu").load_state_dict(model.state_dict())
    assert same_weights(empty, model)


@pytest.mark.parametrize("name", ["vocab_size", "hidden_size", "num_hidden_layers"])
def test_multimodal_config_nests_text_settings(shows, name):
    config = Gemma3Config(text_config={name: 24})
    with shows("multimodal-config-nests-text-settings"):
        getattr(config, name)
    assert getattr(config.get_text_config(), name) == 24


def test_rope_settings_moved(shows, folder):
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    edit_json(folder / "config.json", rope_parameters=None, rope_theta=5000.0)
    config = AutoConfig.from_pretrained(folder)
    with shows("rope-settings-moved"):
        _ = config.rope_theta
    assert "default" not in ROPE_INIT_FUNCTIONS
    assert config.rope_parameters["rope_theta"] == 5000


def test_purely_quantized_model(shows, folder, trainer):
    from peft import LoraConfig, get_peft_model
    from transformers import BitsAndBytesConfig

    model = load(folder, quantization_config=BitsAndBytesConfig(load_in_4bit=True), device_map="cpu")
    with shows("quantized-model-without-adapters"):
        trainer(model)
    assert trainer(get_peft_model(model, LoraConfig(task_type="CAUSAL_LM"))).train().training_loss > 0


def test_quantized_model_cannot_be_cast(shows, folder):
    from transformers import BitsAndBytesConfig

    settings = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True), "device_map": "cpu"}
    with shows("quantized-model-cannot-be-cast"):
        load(folder, **settings).to(torch.bfloat16)
    assert load(folder, dtype=torch.bfloat16, **settings).lm_head.weight.dtype == torch.bfloat16


def test_quantization_method_unknown(shows, folder):
    plain = shutil.copytree(folder, "plain")
    edit_json(folder / "config.json", quantization_config={"quant_method": "later"})
    with shows("quantization-method-unknown"):
        AutoQuantizationConfig.from_pretrained(folder)
    assert load(plain).dtype == torch.float32


def test_checkpoint_is_quantized_another_way(shows, folder):
    plain = shutil.copytree(folder, "plain")
    edit_json(folder / "config.json", quantization_config={"quant_method": "fp8"})
    four_bits = BitsAndBytesConfig(load_in_4bit=True)
    with shows("checkpoint-is-quantized-another-way"):
        load(folder, quantization_config=four_bits)
    assert load(plain, quantization_config=four_bits).is_loaded_in_4bit
