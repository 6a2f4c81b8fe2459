"""Each refusal names cause and fix, loads no weights, and leaves the output folder alone."""

import shutil

import pytest

from tests.support.runs import CHATS, train_here
from tests.support.tiny import save_tiny
from training_hub import TrainingHubError
from training_hub.models.source import SourceModel


@pytest.fixture
def refused(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setattr(SourceModel, "load", lambda *_, **__: pytest.fail("the weights were loaded"))

    def check(call, message, **changes):
        with pytest.raises(TrainingHubError, match=message) as caught:
            train_here(call, tiny_llama, tmp_path / "out", **changes)
        assert isinstance(caught.value, ValueError)
        assert not (tmp_path / "out").exists()

    return check


@pytest.mark.parametrize(
    ("call", "changes", "message"),
    [
        ("sft", {"data_path": "nowhere.jsonl"}, "nowhere.jsonl"),
        ("sft", {"data_path": None}, "data_path is required"),
        ("sft", {"data_path": [{"colour": "red"}]}, "colour"),
        ("sft", {"model_path": "/no/such/model"}, "does not exist"),
        ("sft", {"model_path": None}, "model_path is required"),
        ("sft", {"learning_rat": 1e-3}, "Did you mean 'learning_rate'"),
        ("sft", {"lora_r": 8}, "'lora_r' belongs to lora_sft"),
        ("sft", {"learning_rate": float("nan")}, "learning_rate=nan"),
        ("sft", {"max_steps": True}, "max_steps=True"),
        ("sft", {"fp16": True, "bf16": True}, "bf16=True"),
        ("sft", {"seed": 1, "random_seed": 2}, "another name for seed"),
        ("sft", {"lr_scheduler_kwargs": {"cycles": 2}}, "cycles"),
        ("sft", {"max_steps": 1, "warmup_steps": 5}, "would learn nothing"),
        ("sft", {"data_path": CHATS[:1], "validation_split": 0.5}, "leaves none"),
        ("sft", {"callbacks": [print]}, "TrainingHubCallback"),
        ("sft", {"mlflow_run_name": "x"}, "without mlflow_tracking_uri"),
        ("osft", {"unfreeze_rank_ratio": 0}, "unfreeze_rank_ratio=0 .* above 0 and at most 1"),
        ("osft", {"unfreeze_rank_ratio": 1.5}, "unfreeze_rank_ratio=1.5"),
        ("osft", {"unfreeze_rank_ratio": None}, "unfreeze_rank_ratio is required"),
        ("osft", {"target_patterns": ["qproj"]}, "q_proj"),
        ("lora_sft", {"target_modules": ["q_proj", "vproj"]}, "'vproj'.*v_proj"),
        ("lora_sft", {"rank_pattern": {"qproj": 2}}, "rank_pattern: 'qproj'"),
        ("lora_sft", {"modules_to_save": ["lm_head", "embed"]}, "'embed'.*embed_tokens"),
        ("lora_sft", {"modules_to_save": ["mlp"], "load_in_4bit": True}, "gate_proj is quantised"),
        ("lora_grpo", {"load_in_4bit": True, "sampler": "vllm"}, "load_in_4bit can't be used where vLLM samples"),
        ("grpo", {"group_size": 1}, "group_size=1 can't learn.*at least 2"),
        ("grpo", {"num_epochs": 2}, "num_iterations and num_epochs"),
        ("grpo", {"use_dr_grpo": True, "loss_type": "dapo"}, "contradicts"),
        ("grpo", {"reward_fn": None}, "reward_fn"),
        ("grpo", {"reward_weights": [1, 2]}, "weights"),
        ("grpo", {"distributed_backend": "fsdp"}, "backend='verl'"),
    ],
)
def test_a_bad_argument(refused, call, changes, message):
    refused(call, message, **changes)


def test_a_folder_without_weights(refused, tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    refused("sft", "has no weights", model_path=folder)


def test_more_positions_than_the_model_has(refused, tmp_path):
    refused("grpo", "made for 512. Lower max_tokens", model_path=save_tiny(tmp_path / "gpt2", "gpt2"), max_tokens=510)


def test_another_programs_folder(refused, tmp_path):
    (tmp_path / "theirs/hf_format").mkdir(parents=True)
    refused("sft", "another program", ckpt_output_dir=tmp_path / "theirs")
    assert [path.name for path in (tmp_path / "theirs").iterdir()] == ["hf_format"]


def test_a_file_for_a_folder(refused, tmp_path):
    (tmp_path / "file").touch()
    refused("sft", "is a file", ckpt_output_dir=tmp_path / "file/run")


def test_missing_weights_are_not_made_up(tiny_llama, tmp_path):
    from safetensors.torch import load_file, save_file

    path = shutil.copytree(tiny_llama, tmp_path / "model") / "model.safetensors"
    save_file({name: value.clone() for name, value in load_file(path).items() if "lm_head" not in name}, path)
    with pytest.raises(TrainingHubError, match=r"lacks 1 .* lm_head\.weight"):
        train_here("sft", path.parent, tmp_path / "out")
