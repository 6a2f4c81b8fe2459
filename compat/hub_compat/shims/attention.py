"""transformers asks for grouped-query attention where no fused kernel of CUDA has it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from hub_compat.registry import shim


@shim("grouped-attention-falls-to-math-kernel", "transformers.integrations.sdpa_attention")
def repeat_keys_without_flash(module: ModuleType) -> bool:
    import torch

    usual = getattr(module, "use_gqa_in_sdpa", None)
    if usual is None:
        return False

    def use_gqa_in_sdpa(attention_mask: Any, key: Any, *args: Any, **kwargs: Any) -> bool:
        if key.is_cuda and not torch.version.hip:
            half = torch.is_autocast_enabled("cuda") or key.dtype != torch.float32
            if not half or torch.cuda.get_device_capability(key.device) < (8, 0):
                return False
        return bool(usual(attention_mask, key, *args, **kwargs))

    vars(module)["use_gqa_in_sdpa"] = use_gqa_in_sdpa
    return torch.version.cuda is not None
