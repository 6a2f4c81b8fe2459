import torch

from tests.support.families import tiny_family
from training_hub.models.memory import kv_bytes_per_token


def test_the_cache_of_gemma_4_is_sized_by_layer():
    model = tiny_family("gemma4_text", num_kv_shared_layers=0)
    cache = model(torch.ones(1, 3, dtype=torch.long), use_cache=True).past_key_values
    cached = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    assert 3 * kv_bytes_per_token(model.config, 4) == cached
