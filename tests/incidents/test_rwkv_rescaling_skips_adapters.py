import torch
from peft import LoraConfig, get_peft_model

from tests.support.families import tiny_family
from tests.support.sweep import IDS, assert_same, logits
from training_hub.models.lora import leave_out, lost_on_loading


def test_an_adapter_gives_in_evaluation_what_it_gave_in_training():
    def adapted(without=()):
        config = LoraConfig(r=4, target_modules=["key", "value", "output"], init_lora_weights=False)
        if without:
            leave_out(config, without)
        return get_peft_model(tiny_family("rwkv"), config)

    model = adapted(lost_on_loading(adapted()))
    with torch.no_grad():
        trained = model.train()(input_ids=IDS, use_cache=False).logits
    assert_same(logits(model), trained, "the loaded adapter")
