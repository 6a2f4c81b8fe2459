import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model

from tests.support.oracles import assert_close, gradient, lively_model
from training_hub.models import matmul
from training_hub.models.lora import _FusedLora, fuse_lora

IDS = torch.arange(3, 27).view(2, 12)


def plain_and_fused(model_type, **options):
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=5, **options)
    plain = get_peft_model(lively_model(model_type), config).train()
    for name, value in plain.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(value, std=0.2)
    fused = copy.deepcopy(plain)
    fuse_lora(fused)
    return plain, fused


@pytest.mark.parametrize(
    ("model_type", "options", "fuses"),
    [
        ("llama", {}, True),
        ("qwen2", {"use_rslora": True, "rank_pattern": {"q_proj": 3}}, True),
        ("llama", {"lora_dropout": 0.3}, False),
        ("llama", {"use_dora": True}, False),
        ("gpt2", {"fan_in_fan_out": True}, False),
    ],
)
def test_the_loss_and_gradient_are_pefts(model_type, options, fuses):
    results = []
    for model in plain_and_fused(model_type, **options):
        torch.manual_seed(0)
        loss = model(IDS, labels=IDS).loss
        results.append((loss.detach(), gradient(model, loss)))
    assert any("forward" in vars(module) for module in model.modules()) == fuses
    for expected, actual in zip(*results, strict=True):
        assert_close(actual, expected)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_onednns_products_give_the_same_gradient(monkeypatch):
    monkeypatch.setattr(matmul, "ONEDNN_IS_QUICKER", True)
    monkeypatch.setattr(matmul, "LARGE", 1)
    with torch.profiler.profile() as profile:
        test_the_loss_and_gradient_are_pefts("qwen2", {}, True)
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.events()}


def test_the_adapter_can_still_be_switched_off():
    _, fused = plain_and_fused("llama")
    with fused.disable_adapter():
        assert torch.equal(fused(IDS).logits, lively_model("llama")(IDS).logits)


def test_in_bfloat16_it_is_as_close_to_float32_as_peft_is(monkeypatch):
    exact, _ = plain_and_fused("qwen2")
    expected, errors, calls, apply = gradient(exact, exact(IDS, labels=IDS).loss), [], [], _FusedLora.apply
    monkeypatch.setattr(_FusedLora, "apply", lambda *args: calls.append(1) or apply(*args))
    for model in plain_and_fused("qwen2"):
        for weight in model.parameters():
            weight.data = weight.data if weight.requires_grad else weight.data.bfloat16()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(IDS, labels=IDS).loss
        errors.append((gradient(model, loss) - expected).norm() / expected.norm())
    assert len(calls) == 14
    assert errors[1] < 1.5 * errors[0] < 0.5
