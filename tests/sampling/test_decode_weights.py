import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch import nn

from tests.support.oracles import assert_close, lively_model
from training_hub.sampling import products
from training_hub.sampling.decode_weights import decode_weights, round_without_bias
from training_hub.sampling.products import PRODUCTS, choose_product, works

IDS = torch.arange(3, 27).view(2, 12)


@pytest.mark.parametrize("name", [*filter(works, PRODUCTS)])
@pytest.mark.parametrize("shape", [(0,), (1, 1), (4, 1), (5, 1), (2, 7), (64, 1), (65, 1)])
def test_any_number_of_rows_gives_the_layers_own_result(name, shape):
    torch.manual_seed(0)
    for outputs, bias in ((96, torch.randn(96)), (64, None), (33, torch.randn(33))):
        weight, inputs = torch.randn(outputs, 24), torch.randn(*shape, 48)[..., ::2]
        actual = PRODUCTS[name](weight, bias)(inputs)
        torch.testing.assert_close(actual, nn.functional.linear(inputs, weight, bias), atol=1e-4, rtol=0)


def test_the_quickest_product_is_measured_once_and_a_run_keeps_its_own(tmp_path, monkeypatch):
    model, cache = nn.Sequential(nn.Linear(256, 256)), tmp_path / "cache"
    assert choose_product(model, tmp_path / "small.json", cache) == "plain"
    monkeypatch.setattr(products, "MEASURED_BYTES", 1000)

    def choose(run, cache, quick):
        made = {name: lambda *_, name=name: name for name in PRODUCTS}
        monkeypatch.setattr(products, "works", lambda name: name in ("plain", "slabs"))
        monkeypatch.setattr(products, "PRODUCTS", made)
        monkeypatch.setattr(products, "_seconds", lambda each, _: 1.0 if each[0] == quick else 2.0)
        return choose_product(model, tmp_path / f"{run}.json", cache)

    assert choose("first", cache, quick="slabs") == "slabs"
    assert choose("second", cache, quick="plain") == "slabs"
    assert choose("first", tmp_path / "another machine", quick="plain") == "slabs"
    assert choose("third", tmp_path / "a Xeon", quick="plain") == "plain"
    (tmp_path / "moved.json").write_text(json.dumps({"format": 1, "product": "packed"}))
    assert choose("moved", tmp_path / "no oneDNN", quick="plain") == "plain"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_change_below_the_types_step_survives_rounding_on_average(dtype):
    generator = torch.Generator().manual_seed(0)
    base = (0.02 * torch.randn(200_000, generator=generator)).to(dtype).float()
    change = base * torch.finfo(dtype).eps / 16
    assert (base + change).to(dtype).float().equal(base)
    rounded = round_without_bias(base + change, dtype, torch.rand(len(base), generator=generator)).float()
    assert ((rounded - base) @ change / (change @ change)).item() == pytest.approx(1, abs=0.05)


@torch.no_grad()
def test_in_bfloat16_an_adapter_is_merged_as_far_as_there_is_room():
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=2)
    model = get_peft_model(lively_model("qwen2").bfloat16(), config).get_base_model()
    layers = list(model.modules())

    def adapters():
        return sum(hasattr(module, "lora_A") for module in model.modules())

    with torch.autocast("cpu", torch.bfloat16):
        expected = model(IDS).logits
        with decode_weights(model, 2**30) as whole:
            assert not adapters()
            assert_close(model(IDS).logits, expected, 0.05)
        with decode_weights(model, whole // 8) as taken:
            assert 0 < adapters() < 14 and taken <= whole // 8
            assert_close(model(IDS).logits, expected, 0.05)
    assert list(model.modules()) == layers


@torch.no_grad()
def test_float32_weights_are_cast_once_but_not_where_the_model_turns_autocast_off():
    model = lively_model("llama")
    with torch.autocast("cpu", torch.bfloat16):
        expected = model(IDS).logits
        with decode_weights(model, 2**30) as taken:
            logits = model(IDS).logits
            assert taken and logits.dtype == torch.float32
            assert_close(logits, expected, 2**-8)
            with torch.autocast("cpu", enabled=False):
                assert model(IDS).logits.equal(lively_model("llama")(IDS).logits)
