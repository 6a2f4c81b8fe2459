import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from training_hub.models.memory import kv_bytes_per_token


@pytest.mark.parametrize(
    ("kind", "shape"), [("llama", {"num_key_value_heads": 2}), ("qwen3", {"num_key_value_heads": 1}), ("gpt2", {})]
)
def test_kv_bytes_are_those_of_a_real_cache(kind, shape):
    config = AutoConfig.for_model(
        kind, hidden_size=32, intermediate_size=8, num_attention_heads=4, num_hidden_layers=3, vocab_size=9, **shape
    )
    cache = AutoModelForCausalLM.from_config(config)(torch.ones(1, 5, dtype=torch.long), use_cache=True).past_key_values
    assert 5 * kv_bytes_per_token(config, 4) == sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
