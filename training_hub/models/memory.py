"""How much memory training takes, from a model's shapes. `benchmarks/memory.py` checks this against measured peaks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from training_hub.models.architectures import head_of
from training_hub.models.logprobs import CHUNK_LOGITS, MIN_CHUNK_TOKENS
from training_hub.models.osft import is_linear

# The interpreter and libraries on a CPU, or the CUDA context and kernels on a GPU.
PROCESS_BYTES = 750 * 2**20
# What the allocator holds beyond the live activations.
SLACK = 1.15
# With checkpointing, the share of each block's freed activations that a CPU's heap can't reuse.
HOLES = 0.2
# Beyond these, a larger micro-batch is no faster. On a CPU, only a long shared prompt is given a row of this size.
AMPLE_TOKENS, AMPLE_TOKENS_ON_GPU = 4096, 16384
FEWEST_TOKENS = 256
# Of the memory that is left, what sampling may take. Main memory is shared with every other program.
SAMPLING_SHARE, SAMPLING_SHARE_ON_GPU = 0.5, 0.8
GIB = 2**30


@dataclass(frozen=True)
class Footprint:
    """Bytes per process."""

    weights: int
    optimiser: int
    """Gradients and AdamW's two moments."""
    copies: int
    """Of weights and gradients, while a pass runs."""
    per_token: int
    logits: int
    between_steps: int
    """What stays while a GRPO run samples: weights, the optimiser's state and DDP's buckets."""
    parameters: int
    """Of the whole model, as a count."""

    def peak(self, tokens: int, sampling: int = 0) -> int:
        update = self.weights + self.optimiser + self.copies + self.logits + tokens * self.per_token
        return PROCESS_BYTES + max(update, self.between_steps + sampling)

    def tokens_that_fit(self, memory: int, device: str) -> int:
        ample = AMPLE_TOKENS_ON_GPU if device == "cuda" else AMPLE_TOKENS
        return max(FEWEST_TOKENS, min(int(0.7 * (memory - self.peak(0)) / self.per_token), ample))

    def room_to_sample(self, memory: int, device: str) -> int:
        share = SAMPLING_SHARE_ON_GPU if device == "cuda" else SAMPLING_SHARE
        return max(0, int(share * (memory - PROCESS_BYTES - self.between_steps)))


def _layer_configs(text_config: Any) -> list[Any]:
    """A config whose layers differ refuses to give one value for them all."""
    if getattr(text_config, "is_heterogeneous", False):
        return list(text_config.per_layer_config)
    return [text_config] * getattr(text_config, "num_hidden_layers", 32)


def kv_bytes_per_token(text_config: Any, itemsize: int) -> int:
    """Keys and values in all layers. A layer with a window, a recurrent state or a shared cache takes less."""
    return itemsize * sum(map(_cached_per_layer, _layer_configs(text_config)))


def _cached_per_layer(config: Any) -> int:
    heads = int(np.max(getattr(config, "num_attention_heads", None) or 1))  # some list them by layer
    kept = int(np.max(getattr(config, "num_key_value_heads", None) or heads))
    size = int(np.max(getattr(config, "head_dim", None) or getattr(config, "hidden_size", 4096) // heads))
    return kept * sum(getattr(config, name, None) or size for name in ("qk_head_dim", "v_head_dim"))


def footprint(
    outline: Any,
    *,
    half: bool,
    on_cpu: bool,
    checkpointing: bool,
    processes: int,
    sharded: bool,
    base_bits: int | None,
    reference_copy: bool,
) -> Footprint:
    """`outline` is the model as it will train (adapter or OSFT in place), on the meta device.

    `half`: it computes in 16 bits. `base_bits` is the width of frozen linear layers where they are quantised.
    """
    head = head_of(outline)
    layers = [module for module in outline.modules() if is_linear(module) and module is not head]
    quantised = {id(layer.weight) for layer in layers if base_bits and not layer.weight.requires_grad}
    weights = sum(
        p.numel() * ((base_bits or 0) + 0.5) / 8 if id(p) in quantised else p.nbytes for p in outline.parameters()
    )
    trained = sum(p.nbytes for p in outline.parameters() if p.requires_grad)
    vocabulary, width = outline.get_input_embeddings().weight.shape
    blocks = [_kept_per_block(config, width) for config in _layer_configs(outline.config.get_text_config())]
    depth, block = len(blocks), max(blocks) * (3 if half else 4)
    embeddings = outline.get_input_embeddings().weight
    between_blocks = width * (2 if half and sharded else embeddings.element_size())
    holes = HOLES * block if on_cpu else 0
    per_token = depth * (between_blocks + holes) + 2 * block if checkpointing else depth * block
    logits = max(CHUNK_LOGITS, MIN_CHUNK_TOKENS * vocabulary) * 4
    if head.weight.requires_grad and not sharded:  # one pass's gradient of the head, beside the accumulated one
        logits += head.weight.nbytes
    parameters = sum(p.numel() for p in outline.parameters())
    if sharded:
        outer, size = sum(p.numel() for p in {embeddings, head.weight}), 2 if half else 4
        inner = (parameters - outer) / depth
        # The embeddings, the head and two blocks are gathered. A whole gradient is copied to float32 to be reduced.
        copies = (outer + 2 * inner) * size + max(outer, head.weight.numel() + inner) * (size + 4)
    else:
        # Autocast's copy of each float32 matrix, and the copy of fused experts that PEFT adds an adapter to, are kept
        # for the backward pass.
        cast = [p for name, p in outline.named_parameters() if p.element_size() == 4 and not name.endswith("u_high")]
        copies = sum(p.nbytes for p in cast) / 2 if half else 0
        copies += sum(module.get_param().nbytes for module in outline.modules() if hasattr(module, "get_param"))
        if checkpointing:
            copies = copies / depth + (head.weight.nbytes / 2 if half and head.weight.element_size() == 4 else 0)
    buckets = trained if processes > 1 and not sharded else 0  # DDP's
    shards = processes if sharded else 1
    weights *= 2 if reference_copy else 1
    return Footprint(
        weights=int(weights / shards),
        optimiser=3 * trained // shards,
        copies=int(copies + buckets),
        per_token=int(per_token * SLACK),
        logits=logits,
        between_steps=int((weights + 2 * trained) / shards + buckets),
        parameters=parameters,
    )


def _kept_per_block(config: Any, width: int) -> int:
    """The numbers that one block keeps of each token for the backward pass."""
    inner = getattr(config, "intermediate_size", None) or 4 * width
    experts = getattr(config, "num_experts_per_tok", None) or 1
    return 10 * width + 4 * int(np.max(inner) * np.max(experts))  # either may be a list, by layer
