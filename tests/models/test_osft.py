import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode
from transformers.pytorch_utils import Conv1D

from tests.support.runs import largest_difference, train_here
from tests.support.tiny import tiny_model
from training_hub.errors import ArgumentError
from training_hub.models import osft


@given(st.integers(2, 9), st.integers(2, 9), st.floats(0.05, 0.5), st.booleans())
def test_the_change_avoids_the_frozen_directions_and_reaches_all_others(inputs, outputs, ratio, transposed):
    torch.manual_seed(0)
    plain = Conv1D(outputs, inputs) if transposed else torch.nn.Linear(inputs, outputs)
    torch.nn.init.normal_(plain.bias)
    frozen = osft.frozen_count(plain.weight.shape, ratio)
    layer = osft.OsftLinear(plain, frozen)
    osft.find_bases(layer)
    u, _, vh = torch.linalg.svd(plain.weight.double())
    changes = []
    with torch.no_grad():
        for _ in range(inputs * outputs + 10):
            layer.change.normal_()
            osft.project(layer)
            changes.append((layer.weight - layer.base).double())
        stacked = torch.stack(changes)
        assert (u[:, :frozen].T @ stacked).abs().max() < 1e-5
        assert (stacked @ vh[:frozen].T).abs().max() < 1e-5
        assert torch.linalg.matrix_rank(stacked.flatten(1), atol=1e-3) == (inputs - frozen) * (outputs - frozen)

        batch = torch.randn(2, 3, inputs)
        actual = layer(batch)
        plain.weight = torch.nn.Parameter(layer.weight)
        torch.testing.assert_close(actual, plain(batch), atol=1e-4, rtol=0)


@pytest.mark.parametrize("optim", ["adamw", "sgd"])
def test_projecting_once_an_update_is_projecting_in_every_pass(tiny_llama, tmp_path, monkeypatch, optim):
    settings = {"weight_decay": 0.5, "max_tokens_per_gpu": 1, "learning_rate": 0.01, "max_grad_norm": 0.1}
    settings |= {"optim": optim, **({"eps": 1e-4} if optim == "adamw" else {})}
    once = train_here("osft", tiny_llama, tmp_path / "once", 4, **settings)

    def by_the_definition(layer, inputs):
        delta = (torch.eye(len(layer.u_high)) - layer.u_high @ layer.u_high.T) @ layer.change @ layer.v_low.T
        return inputs @ (layer.base + (delta if len(layer.base) >= layer.base.shape[1] else delta.T)).T

    monkeypatch.setattr(osft.OsftLinear, "forward", by_the_definition)
    monkeypatch.setattr(osft, "project", lambda *_, **__: None)
    always = train_here("osft", tiny_llama, tmp_path / "always", 4, **settings)
    assert largest_difference(once["checkpoint_path"], always["checkpoint_path"]) < 1e-6
    assert largest_difference(once["checkpoint_path"], tiny_llama) > 1e-5


def test_a_pass_costs_less_than_a_dense_one_however_few_its_tokens():
    def operations(layer):
        with FlopCounterMode(display=False) as counter:
            layer(torch.empty(16, 4096, device="meta", requires_grad=True)).sum().backward()
        return counter.get_total_flops()

    dense, plain = (torch.nn.Linear(4096, 14336, device="meta") for _ in range(2))
    assert operations(osft.OsftLinear(plain, frozen=3072)) < operations(dense)


@pytest.mark.parametrize(("ratio", "frozen"), [(1.0, 0), (0.9, 1), (0.25, 7), (1e-12, 9)])
def test_frozen_count(ratio, frozen):
    assert osft.frozen_count((10, 40), ratio) == frozen


def test_patterns_choose_layers():
    assert osft.find_targets(tiny_model(), ["layers.1.self_attn.q"]) == ["model.layers.1.self_attn.q_proj"]
    assert len(osft.find_targets(tiny_model(), None)) == 14


@pytest.mark.parametrize("pattern", ["q_prj", "embed_tokens", "lm_head"])
def test_a_pattern_that_cannot_be_applied_is_refused(pattern):
    with pytest.raises(ArgumentError, match=f"{pattern}.*q_proj"):
        osft.find_targets(tiny_model(), ["v_proj", pattern])
