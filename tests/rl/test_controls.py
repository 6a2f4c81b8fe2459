"""The controls through whole runs. test_loss.py compares their maths with TRL's."""

import pytest
import torch
from safetensors.torch import load_file

from tests.support.runs import largest_difference, small, train_here
from tests.support.tiny import read_jsonl, tiny_tokenizer
from training_hub.errors import ArgumentError, TrainingError
from training_hub.sampling.base import Completion, Decoding, cut_at_stop_text, stop_text_finder
from training_hub.settings.grpo import GrpoSettings


def test_a_stop_text_ends_a_completion_and_stays_in_it(tiny_llama, tmp_path):
    train_here("grpo", tiny_llama, tmp_path, stop=["a", "e"], max_tokens=200, temperature=1.0, entropy_coef=0.1)
    texts = [row["completion"] for row in read_jsonl(tmp_path / "completions.jsonl") if not row["truncated"]]
    found = [
        min(at for stop in "ae" if (at := text.find(stop)) >= 0) - len(text) for text in texts if {*"ae"} & {*text}
    ]
    assert len(found) > 6 and min(found) >= -max(map(len, tiny_tokenizer().get_vocab()))


def test_another_engines_tokens_are_cut_at_a_stop_text_of_several_tokens():
    tokenizer = tiny_tokenizer()
    ids, decoding = (
        tokenizer.encode("1<é>23<é>"),
        Decoding(20, 1, (), ends_in_stop_text=stop_text_finder(tokenizer, ["<é>"])),
    )
    completion = cut_at_stop_text(Completion(ids, [0.0] * len(ids)), decoding)
    assert (tokenizer.decode(completion.ids), completion.truncated) == ("1<é>", False)


def test_top_k_reaches_the_sampler(tiny_llama, tmp_path):
    train_here("grpo", tiny_llama, tmp_path, steps=1, top_k=1)
    assert len({row["completion"] for row in read_jsonl(tmp_path / "completions.jsonl")}) == 1


def test_masking_every_completion_is_no_success(tiny_llama, tmp_path):
    with pytest.raises(TrainingError, match="Nothing was learnt: every completion was cut off"):
        train_here("grpo", tiny_llama, tmp_path, steps=2, max_tokens=1, mask_truncated_completions=True)


def test_warmup_ratio_rounds_up_as_in_transformers(tiny_llama, tmp_path):
    train_here("grpo", tiny_llama, tmp_path, steps=4, warmup_ratio=0.3)
    assert [row["learning_rate"] for row in read_jsonl(tmp_path / "training_metrics.jsonl")] == [0, 5e-4, 1e-3, 1e-3]


@pytest.mark.parametrize("optim", ["adamw_8bit", "sgd"])
def test_other_optimisers_resume_to_the_same_weights(tiny_llama, tmp_path, optim):
    if optim == "adamw_8bit":
        pytest.importorskip("bitsandbytes")
    whole = train_here("grpo", tiny_llama, tmp_path / "whole", optim=optim)["checkpoint_path"]
    train_here("grpo", tiny_llama, tmp_path / "parts", steps=1, optim=optim)
    resumed = train_here("grpo", tiny_llama, tmp_path / "parts", optim=optim)["checkpoint_path"]
    assert largest_difference(whole, resumed) == 0 < largest_difference(whole, tiny_llama)
    state = load_file(tmp_path / "whole/resume/step_3/state.safetensors")
    assert any(tensor.dtype == torch.uint8 for tensor in state.values()) == (optim == "adamw_8bit")


ROLLOUT = {"rollout_fn": print, "reward_fn": None, "reward_workers": None}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backend": "verl", "entropy_coef": 0.1}, "entropy_coef can't be used with backend='verl'"),
        ({"backend": "verl", "loss_type": "cispo"}, "CISPO"),
        ({"backend": "art", "mask_truncated_completions": True}, "backend='art'"),
        ({"sampler": "vllm", "top_p": 0.9}, "top_p can't be used with sampler='vllm'"),
        ({**ROLLOUT, "stop": "x"}, "stop can't be used with a rollout_fn"),
        ({"loss_type": "cispo", "epsilon_high": 0.28}, "largest ratio"),
        ({"warmup_ratio": 0.1, "warmup_steps": 1}, "alternatives"),
        ({"optim": "sgd", "beta2": 0.9}, "has no beta2"),
        ({"stop": [""]}, "empty text"),
    ],
)
def test_a_control_that_would_not_be_applied_is_refused(changes, message):
    with pytest.raises(ArgumentError, match=message):
        GrpoSettings.parse(small("grpo", "model", "out", **changes))


def test_a_rollout_fn_goes_to_art():
    assert GrpoSettings.parse(small("grpo", "model", "out", **ROLLOUT)).backend == "art"
