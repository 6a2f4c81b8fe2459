"""float16 with loss scaling, as on a T4. A CPU's autocast overflows and underflows at the same values."""

import pytest
import torch

from tests.support.runs import After, largest_difference, train_here
from tests.support.tiny import read_jsonl, save_tiny
from training_hub.errors import DivergedError, TrainingError
from training_hub.trainer import loop, loss_scale


def column(folder, name):
    return [row[name] for row in read_jsonl(folder / "training_metrics.jsonl")]


def test_small_gradients_survive(tiny_llama, tmp_path, monkeypatch):
    def faint(solution_str):
        return 1e-5 * len(solution_str)

    def norm(name, **changes):
        train_here("lora_grpo", tiny_llama, tmp_path / name, 1, reward_fn=faint, **changes)
        return column(tmp_path / name, "grad_norm")[0]

    exact = norm("exact")
    assert norm("scaled", fp16=True) == pytest.approx(exact, rel=0.02)
    monkeypatch.setattr(loop, "LossScale", lambda: loss_scale.LossScale(1.0))
    assert norm("unscaled", fp16=True) != pytest.approx(exact, rel=0.2)


def test_a_step_that_overflows_is_done_again_and_the_scale_is_resumed(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "LossScale", lambda: loss_scale.LossScale(2.0**24))
    monkeypatch.setattr(loss_scale, "DOUBLES_EVERY", 3)
    exact, whole = (train_here("sft", tiny_llama, tmp_path / str(fp16), 5, fp16=fp16) for fp16 in (False, True))
    scales = column(tmp_path / "True", "loss_scale")
    assert 1 < scales[0] < 2**24
    assert whole["loss_history"] == pytest.approx(exact["loss_history"], abs=2e-3)
    assert column(tmp_path / "True", "grad_norm") == pytest.approx(column(tmp_path / "False", "grad_norm"), rel=0.01)

    train_here("sft", tiny_llama, tmp_path / "resumed", 5, fp16=True, callbacks=After(2, stop=True))
    monkeypatch.setattr(loop, "LossScale", lambda: loss_scale.LossScale(4.0))
    resumed = train_here("sft", tiny_llama, tmp_path / "resumed", 5, fp16=True)
    assert column(tmp_path / "resumed", "loss_scale") == scales
    assert largest_difference(resumed["checkpoint_path"], whole["checkpoint_path"]) == 0


@pytest.mark.parametrize("call", ["sft", "lora_grpo"])
def test_a_model_too_large_for_float16_has_not_diverged(tmp_path, call):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(start := save_tiny(tmp_path / "start"))
    with torch.no_grad():
        for layer in (model.model.layers[0].mlp.up_proj, model.model.layers[0].mlp.gate_proj):
            layer.weight *= 1e4
    model.save_pretrained(start)
    with pytest.raises(TrainingError, match="fp16=False") as caught:
        train_here(call, start, tmp_path / "out", 1, fp16=True)
    assert not isinstance(caught.value, DivergedError)
    assert train_here(call, start, tmp_path / "out", 1, fp16=False)["steps"] == 1
