from dataclasses import replace
from functools import partial

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from tests.support.families import tiny_family
from tests.support.oracles import SHARING, lively_model, logprobs_alone
from training_hub.models.batching import Budget
from training_hub.models.logprobs import Example
from training_hub.sampling import builtin
from training_hub.sampling.base import Decoding, Draws, Request
from training_hub.sampling.builtin import BuiltinSampler
from training_hub.sampling.kv_cache import SharedPromptCache

REQUESTS = [
    Request([5, 6, 7, 8, 9, 10, 11, 12], range(5)),
    Request([5, 6, 7, 30], range(10, 13)),
    Request([5, 6, 7, 30], range(20, 22)),
    Request([40], range(30, 34)),
]
# Many stop tokens, so that rows finish at different times.
DECODING = Decoding(max_tokens=12, temperature=0.8, stop_ids=range(40))


def sample_and_check(model, *, way, requests=REQUESTS, max_tokens=4096, decoding=DECODING, **options):
    sampler = BuiltinSampler(model, Budget(max_tokens, 32), **options)
    assert sampler.way(requests, decoding) == way
    groups = sampler.sample(requests, decoding)
    for request, group in zip(requests, groups, strict=True):
        assert len(group) == len(request.seeds)
        for completion in group:
            *body, last = completion.ids
            assert not set(body) & set(decoding.stop_ids)
            assert completion.truncated == (last not in decoding.stop_ids)
            assert len(completion.ids) == decoding.max_tokens or not completion.truncated
            expected = logprobs_alone(model, Example.of(request.prompt, completion.ids), decoding.temperature or 1)
            assert (torch.tensor(completion.logprobs) - expected).abs().max() < 1e-4
    return [[completion.ids for completion in group] for group in groups]


@pytest.mark.parametrize("model_type", SHARING)
def test_shared_prompts_sample_from_the_models_own_distribution(model_type):
    groups = sample_and_check(lively_model(model_type), way="shared")
    assert len({len(ids) for group in groups for ids in group}) > 2


@pytest.mark.parametrize("model_type", ["mistral", "llama4_text", "gpt_oss", "deepseek_v3", "gemma3_text"])
def test_so_do_windows_chunks_sinks_and_latent_attention(model_type):
    sample_and_check(tiny_family(model_type), way="shared")


@pytest.mark.parametrize(
    ("model_type", "way"), [("gemma2", "padded"), ("lfm2", "padded"), ("marian", "staggered"), ("rwkv", "uncached")]
)
def test_other_models_sample_in_one_batch_whatever_their_generation_config(model_type, way, monkeypatch):
    model, batches = tiny_family(model_type, **{"rescale_every": 0} if model_type == "rwkv" else {}), []
    monkeypatch.setattr(builtin, "Draws", lambda seeds, *rest: batches.append(len(seeds)) or Draws(seeds, *rest))
    model.generation_config.update(do_sample=True, top_k=3, repetition_penalty=5.0, suppress_tokens=list(range(50, 99)))
    sample_and_check(model, way=way, requests=REQUESTS[:3])
    assert batches == [10]
    sample_and_check(model, way=way)
    assert model.generation_config.top_k == 3


def test_samples_depend_on_their_seed_alone():
    model = lively_model("llama")
    assert sample_and_check(model, way="shared", max_tokens=6, room=0) == sample_and_check(model, way="shared")


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_an_adapter_is_used_and_its_base_left_untouched(model_type):
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False, fan_in_fan_out=model_type == "gpt2")
    model = get_peft_model(lively_model(model_type), config).eval()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    sample_and_check(model, way="shared")
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_temperature_zero_is_greedy_search():
    model = lively_model("llama")
    groups = sample_and_check(model, way="shared", decoding=Decoding(5, 0, stop_ids=[2]))
    assert groups[0][0] == model.generate(torch.tensor([REQUESTS[0].prompt]), max_new_tokens=5)[0, 8:].tolist()


def test_draws_follow_the_tempered_distribution():
    probabilities = torch.tensor([0.5, 0.0, 0.3, 0.2])
    draws = Draws(range(4000), Decoding(1, 2.0, ()), torch.device("cpu"))
    ids = draws.draw(2 * probabilities.log().expand(4000, 4), range(4000)).tolist()
    draws.settle()
    torch.testing.assert_close(torch.tensor(ids).bincount() / 4000, probabilities, atol=0.025, rtol=0)
    assert 1 not in ids
    assert draws.completions[0].entropy == pytest.approx(torch.special.entr(probabilities).sum().item())


@pytest.mark.parametrize("model_type", ["llama", "mistral", "gpt_oss", "deepseek_v3", "lfm2"])
@pytest.mark.parametrize("budget", [4096, 7])
def test_a_later_turn_computes_only_what_was_added(model_type, budget):
    model, decoding = tiny_family(model_type), replace(DECODING, max_tokens=5, keeps_past=True)
    sampler, requests, read = BuiltinSampler(model, Budget(budget, 32)), REQUESTS[:2], []
    way = sampler.way(requests, decoding)
    for turn in range(3):
        hook = model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
        read.clear()
        groups = sampler.sample(requests, decoding)
        hook.remove()
        pairs = [(request, each) for request, group in zip(requests, groups, strict=True) for each in group]
        for request, each in pairs:
            expected = logprobs_alone(model, Example.of(request.prompt, each.ids), decoding.temperature)
            assert (torch.tensor(each.logprobs) - expected).abs().max() < 1e-4
        if turn and way == "shared":
            newcomer = len(requests[-1].prompt) - 1
            assert sum(read) == sum(len(each.ids) for _, each in pairs) + sum(range(len(requests) - 1)) + newcomer
        requests = [Request([*r.prompt, *c.ids, *range(50, 50 + n)], [n], c.past) for n, (r, c) in enumerate(pairs)]
        requests.append(Request([9, 8, 7, 6, turn], [turn]))


@pytest.mark.parametrize(
    "filters", [{"top_k": 5}, {"top_p": 0.6}, {"min_p": 0.3}, {"top_k": 9, "top_p": 0.8, "min_p": 0.1}]
)
def test_filters_are_those_of_transformers_and_leave_the_logprobs_whole(filters):
    logits = torch.randn(1, 30, generator=torch.Generator().manual_seed(0))
    kept = logits / 0.8
    for name, value in filters.items():
        kept = {"top_k": TopKLogitsWarper, "top_p": TopPLogitsWarper, "min_p": MinPLogitsWarper}[name](value)(
            None, kept
        )
    draws = Draws(range(3000), Decoding(1, 0.8, (), **filters), torch.device("cpu"))
    ids = draws.draw(logits.expand(3000, 30), range(3000)).tolist()
    draws.settle()
    assert set(ids) == set(kept[0].isfinite().nonzero().flatten().tolist())
    torch.testing.assert_close(torch.tensor(ids).bincount(minlength=30) / 3000, kept[0].softmax(-1), atol=0.03, rtol=0)
    assert draws.completions[0].logprobs == pytest.approx([(logits / 0.8).log_softmax(-1)[0, ids[0]].item()])


@pytest.mark.parametrize("model_type", ["llama", "deepseek_v3"])
def test_the_cache_fits_the_room_whatever_a_micro_batch_may_hold(model_type, monkeypatch):
    model, sizes, drop = tiny_family(model_type), [], SharedPromptCache.drop_finished

    def spy(cache, is_open):
        sizes.append(sum(t.nbytes for part in (cache._prompts, cache._own) for pair in part.values() for t in pair))
        return drop(cache, is_open)

    monkeypatch.setattr(SharedPromptCache, "drop_finished", spy)
    requests = [Request(range(3, 60), range(n * 8, n * 8 + 8)) for n in range(4)]
    work = {"way": "shared", "requests": requests, "decoding": replace(DECODING, max_tokens=60), "max_tokens": 10**6}
    whole = sample_and_check(model, **work)
    room = max(sizes) // 3
    sizes.clear()
    assert sample_and_check(model, **work, room=room) == whole
    assert room // 4 < max(sizes) <= room


def test_pasts_that_would_not_fit_are_not_kept():
    model, decoding = lively_model("llama"), replace(DECODING, keeps_past=True)
    for room, kept in ((2**30, True), (2**15, False)):
        groups = BuiltinSampler(model, Budget(64, 32), room=room).sample(REQUESTS, decoding)
        assert {each.past is not None for group in groups for each in group} == {kept}


def test_in_bfloat16_large_biases_of_keys_leave_the_logprobs_those_of_training():
    model = lively_model("qwen2", rope_parameters={"rope_type": "default", "rope_theta": 1e12})
    with torch.no_grad():  # as in Qwen2.5, where they are in the slowly turning dimensions
        for layer in model.model.layers:
            for part in (layer.self_attn.q_proj, layer.self_attn.k_proj):
                part.weight.view(-1, layer.self_attn.head_dim, 32)[:, -1] = 0
                part.bias.view(-1, layer.self_attn.head_dim)[:, -1] = 64
    autocast = partial(torch.autocast, "cpu", torch.bfloat16)
    sampler, decoding = BuiltinSampler(model, Budget(64, 32), autocast), replace(DECODING, stop_ids=())
    assert sampler.way(REQUESTS, decoding) == "shared"
    (group,) = sampler.sample(REQUESTS[:1], decoding)
    with autocast():
        trained = torch.stack([logprobs_alone(model, Example.of(REQUESTS[0].prompt, c.ids), 0.8) for c in group])
    assert (trained - torch.tensor([each.logprobs for each in group])).abs().mean() < 0.05
