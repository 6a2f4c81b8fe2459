import gc

import pytest
import torch
from peft import LoraConfig, get_peft_model

from hub_compat.versions import enable_activation_checkpointing
from tests.support.oracles import gradient, lively_model
from training_hub.models.gates import recomputing_gates
from training_hub.models.lora import fuse_lora

IDS = torch.arange(3, 27).view(2, 12)


@pytest.mark.parametrize("model_type", ["llama", "gemma", "gpt2"])
@pytest.mark.parametrize("form", ["whole", "adapter", "checkpointed"])
def test_the_gradient_is_the_same_to_the_bit(model_type, form):
    model = lively_model(model_type, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0).train()
    if form == "checkpointed":
        enable_activation_checkpointing(model)
    if form == "adapter":
        config = LoraConfig(target_modules="all-linear", init_lora_weights=False, fan_in_fan_out=model_type == "gpt2")
        fuse_lora(model := get_peft_model(model, config))
    with recomputing_gates():
        loss = model(IDS, labels=IDS, use_cache=False).loss
    assert gradient(model, loss).equal(gradient(model, model(IDS, labels=IDS, use_cache=False).loss))


def test_the_gate_and_the_product_are_freed_after_the_forward_pass():
    model, kept = lively_model("llama"), []
    mlp = model.model.layers[0].mlp

    def watch(tensor):
        kept.append(torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage()))

    mlp.act_fn.register_forward_hook(lambda _, inputs, output: watch(inputs[0]) or watch(output))
    mlp.down_proj.register_forward_pre_hook(lambda _, inputs: watch(inputs[0]))
    with recomputing_gates():
        loss = model(IDS, labels=IDS).loss
    gc.collect()
    assert [each.expired() for each in kept] == [False, True, True]
    loss.backward()


def test_a_tensor_changed_in_place_is_still_refused():
    with recomputing_gates():
        values = torch.ones(2, requires_grad=True).exp()
    with pytest.raises(RuntimeError, match="inplace"):
        values.add_(1).sum().backward()
