import random

import pytest
import torch
from peft import LoraConfig, get_peft_model

from tests.support.families import tiny_family
from tests.support.oracles import SHARING, VARIANTS, WINDOW, assert_close, gradient, lively_model, logprobs_alone
from tests.support.tiny import tiny_model
from training_hub.models import logprobs
from training_hub.models.batching import Budget
from training_hub.models.logprobs import Example, Scorer
from training_hub.models.probe import packing_limit, sharing_limit


def groups():
    rng = random.Random(0)

    def tokens(count):
        return [rng.randrange(3, 320) for _ in range(count)]

    system = tokens(5)
    examples = []
    for prompt in (system + tokens(9), system + tokens(4), tokens(1)):
        first = tokens(7)
        completions = (first, first, first[:3], [*first[:2], *tokens(3)], tokens(1), tokens(11))
        examples += [Example.of(prompt, completion) for completion in completions]
    return [*examples, Example(tokens(12), trained=[3, 4, 9])]


def compare_with_oracle(model, max_tokens=4096):
    examples = groups()
    scorer = Scorer(model, temperature=0.7)
    batches = scorer.plan(examples, Budget(max_tokens, 32))
    actual = torch.cat([scorer.logprobs(model, examples, batch) for batch in batches])
    order = [index for batch in batches for index in batch.members]
    assert sorted(order) == list(range(len(examples)))
    expected = torch.cat([logprobs_alone(model, examples[index], 0.7) for index in order])
    assert (actual - expected).abs().max() < 1e-4
    mix = torch.randn(len(expected), generator=torch.Generator().manual_seed(0))
    assert_close(gradient(model, actual @ mix), gradient(model, expected @ mix))
    return batches


@pytest.mark.parametrize("model_type", SHARING)
def test_a_shared_prompt_gives_the_plain_logprobs_and_gradient(model_type):
    batches = compare_with_oracle(lively_model(model_type))
    assert all(batch.shared for batch in batches)
    assert max(len(batch.members) for batch in batches) > 6


@pytest.mark.parametrize(
    ("model_type", "overrides"),
    [
        ("mistral", {"sliding_window": WINDOW}),
        ("gemma3_text", {"sliding_window": WINDOW}),
        ("qwen2", {"sliding_window": WINDOW, "use_sliding_window": True, "max_window_layers": 1}),
        ("gemma2", {"sliding_window": WINDOW}),
        ("mixtral", {}),
    ],
)
def test_windows_and_experts_share_prompts_too(model_type, overrides):
    assert all(batch.shared for batch in compare_with_oracle(lively_model(model_type, **overrides)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("model_type", ["lfm2", "mamba", "llama"])
def test_a_leak_is_found_however_small_the_weights_and_coarse_their_type(model_type, dtype):
    model = tiny_model(model_type, **VARIANTS.get(model_type, {})).to(dtype)
    assert bool(sharing_limit(model)) == bool(packing_limit(model)) == (model_type == "llama")


@pytest.mark.parametrize("model_type", ["lfm2", "mamba"])
def test_convolutions_and_recurrences_take_the_plain_form(model_type):
    assert not any(batch.shared for batch in compare_with_oracle(lively_model(model_type)))


def test_16_bits_do_not_hide_a_model_that_counts_its_own_positions():
    model = tiny_model().bfloat16()
    model.model.register_forward_pre_hook(lambda _, args, kw: (args, kw | {"position_ids": None}), with_kwargs=True)
    assert sharing_limit(model) == 0


def test_a_row_stays_below_a_length_that_the_model_measures_along_it():
    model = tiny_family("llama4_text", floor_scale=30, attn_scale=1.0)
    assert all(batch.shared for batch in compare_with_oracle(model))


def test_a_small_budget_splits_groups():
    assert len(compare_with_oracle(lively_model("llama"), max_tokens=30)) > 3


@pytest.mark.parametrize("lora", [False, True])
def test_the_head_in_chunks(monkeypatch, lora):
    monkeypatch.setattr(logprobs, "_chunks", lambda tokens, _: (slice(at, at + 7) for at in range(0, tokens, 7)))
    model = lively_model("granite", tie_word_embeddings=True)
    compare_with_oracle(get_peft_model(model, LoraConfig(target_modules="all-linear")) if lora else model)


@pytest.mark.parametrize(("model_type", "scale"), [("llama", 1), ("granite", pytest.approx(1 / 3)), ("gemma2", None)])
def test_what_follows_the_head_is_measured(model_type, scale):
    assert logprobs.measure_logit_scale(lively_model(model_type)) == scale


def test_entropies_do_not_round_the_logits_to_16_bits():
    generator, targets = torch.Generator().manual_seed(0), torch.arange(8)
    hidden, weight = (torch.randn(rows, 64, generator=generator).bfloat16() for rows in (8, 50))
    ours = logprobs._chunked_with_entropies(hidden.requires_grad_(), weight, targets, 1.3, True)[:, 0]
    exact = (1.3 * hidden.double() @ weight.double().T).log_softmax(-1)[targets, targets]
    assert ours.tolist() == pytest.approx(exact.tolist(), abs=1e-4)
    actual, expected = (torch.autograd.grad(each.sum(), hidden)[0] for each in (ours, exact))
    assert (actual - expected).norm() < 0.02 * expected.norm()
