"""The decode step as a GPU runs it, with a traced graph in the place of a CUDA graph."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from tests.support.families import tiny_family
from tests.support.oracles import lively_model, logprobs_alone
from training_hub.models.batching import Budget
from training_hub.models.logprobs import Example, float32_product
from training_hub.sampling.base import Decoding, Draws, Request
from training_hub.sampling.builtin import BuiltinSampler
from training_hub.sampling.step import SELDOM, Pace
from training_hub.trainer.model import _report_progress

REQUESTS = [Request(range(5, 13), range(5)), Request([5, 6, 7, 30], range(10, 13))]
DECODING = Decoding(max_tokens=14, temperature=0.8, stop_ids=range(30), keeps_past=True)


def recording(model, record, pace=Pace(4, 0.5, 8), **options):  # noqa: B008
    warnings = []
    sampler = BuiltinSampler(model, Budget(4096, 32), warn=warnings.append, **options)
    sampler._pace, sampler._recorder._record = pace, record
    return sampler, warnings


def ids_of(groups):
    return [[completion.ids for completion in group] for group in groups]


def traced(forward):
    """Like a CUDA graph, it keeps the operations and their tensors, and runs none of the Python again."""
    return make_fx(forward)()


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
def test_a_replayed_step_samples_what_the_eager_one_does_in_every_turn(model_type):
    model, requests = tiny_family(model_type), REQUESTS
    sampler, warnings = recording(model, traced)
    for _ in range(2):
        groups = sampler.sample(requests, DECODING)
        plain = [replace(request, past=None) for request in requests]
        assert ids_of(groups) == ids_of(BuiltinSampler(model, Budget(4096, 32)).sample(plain, DECODING))
        pairs = [(request, each) for request, group in zip(requests, groups, strict=True) for each in group]
        assert len({len(each.ids) for _, each in pairs}) > 2
        for request, each in pairs:
            expected = logprobs_alone(model, Example.of(request.prompt, each.ids), DECODING.temperature)
            assert (torch.tensor(each.logprobs) - expected).abs().max() < 1e-4
        requests = [Request([*r.prompt, *c.ids, 50], [n], c.past) for n, (r, c) in enumerate(pairs)]
    assert not warnings


@pytest.mark.parametrize("bf16", [False, True])
def test_the_step_compiles_as_one_graph(bf16):
    graphs, config = [], LoraConfig(target_modules="all-linear", init_lora_weights=False)
    model = get_peft_model(lively_model("qwen2").to(torch.bfloat16 if bf16 else torch.float32), config)
    with Path(__file__).open() as file:
        _report_progress(model, file.tell)  # a call that no graph can hold
        record = partial(torch.compile, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
        autocast = partial(torch.autocast, "cpu", torch.bfloat16, bf16)
        sampler, warnings = recording(model, record, SELDOM, autocast=autocast)
        sampler.sample(REQUESTS, replace(DECODING, stop_ids=()))
    assert not warnings
    assert len(graphs) == 1


def test_tokens_between_two_checks_never_wait_for_the_device(monkeypatch):
    calls, waits, draw = Counter(), [], Draws.draw
    waiting = ("item", "tolist", "nonzero", "tensor", "cpu", "unique", "__bool__", "__int__", "__float__", "__index__")

    class Counting(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            index = args[1] if func.__name__ in ("__getitem__", "__setitem__") else ()
            parts = index if isinstance(index, tuple) else (index,)
            from_host = any(isinstance(part, list) or getattr(part, "dtype", None) == torch.bool for part in parts)
            calls["waits"] += func.__name__ in waiting or from_host
            return func(*args, **kwargs or {})

    sampler, _ = recording(lively_model("llama"), None, SELDOM)
    decoding = Decoding(40, 1.0, (), top_p=0.9, top_k=50, min_p=0.01)
    sampler.way(REQUESTS, decoding)
    monkeypatch.setattr(Draws, "draw", lambda *args: waits.append(calls.pop("waits", 0)) or draw(*args))
    with Counting():
        sampler.sample(REQUESTS, decoding)
    assert {token: count for token, count in enumerate(waits) if count and token > 1} == {16: 1, 32: 1}


def frozen(forward):
    logits = forward()
    return lambda: logits


@pytest.mark.parametrize(
    ("record", "reason"), [(frozen, "other logits"), (lambda _: torch.ones(2).item(), "2 elements")]
)
def test_a_recording_that_fails_or_differs_gives_way_to_the_eager_step(record, reason):
    model = lively_model("llama")
    sampler, warnings = recording(model, record)
    expected = BuiltinSampler(model, Budget(4096, 32)).sample(REQUESTS, DECODING)
    assert ids_of(sampler.sample(REQUESTS, DECODING)) == ids_of(expected)
    (warning,) = warnings
    assert reason in warning


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_gpu_multiplies_16_bit_values_into_float32(batch):
    with FakeTensorMode():
        left, right = (torch.empty(*batch, *shape, dtype=torch.bfloat16, device="cuda") for shape in ((3, 8), (8, 5)))
        assert float32_product(left, right).dtype == torch.float32
