from types import SimpleNamespace

import pytest
import torch

from tests.compat.support import shims as shims


class OnCuda(torch.Tensor):
    is_cuda = True


@pytest.mark.parametrize(
    ("capability", "dtype", "has_flash"),
    [((7, 5), torch.float16, False), ((9, 0), torch.float32, False), ((9, 0), torch.bfloat16, True)],
)
def test_key_heads_are_repeated_only_without_flash_attention(monkeypatch, capability, dtype, has_flash):
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    heads = []

    def attend(query, key, value, **_):
        heads.append(key.shape[1])
        return query

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attend)
    query, key = torch.ones(1, 4, 6, 8, dtype=dtype), torch.ones(1, 2, 6, 8, dtype=dtype).as_subclass(OnCuda)
    sdpa_attention_forward(SimpleNamespace(num_key_value_groups=2, is_causal=True), query, key, key, None)
    assert heads == [2 if has_flash else 4], "only the math kernel takes this call"
