"""Attention for sampling that stores and reads each prompt once, however many completions follow it.

It plugs into transformers' attention interface and keeps its own keys and values, so the model runs with no cache.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from training_hub.models.logprobs import float32_product
from training_hub.models.prefix_tree import Tree, tree_mask
from training_hub.models.windows import Window, layer_windows

NAME = "training_hub_shared_prompt"


@dataclass(frozen=True)
class Layer:
    number: int
    """Among the calls of one pass, since some models run a layer several times."""
    scale: float
    window: Window | None
    sinks: Tensor | None
    """[heads]: the score of a key that has no value."""


# (layer, query [batch, heads, tokens, dim], key and value [batch, kv heads, tokens, dim]) -> like query
Attend = Callable[[Layer, Tensor, Tensor, Tensor], Tensor]


class Attention:
    """While this is entered, the text model that has this config attends through `attend`."""

    def __init__(self, config: Any, attend: Attend) -> None:
        self._config, self._attend = config, attend
        self._windows, self._kinds = layer_windows(config), getattr(config, "layer_types", None)
        self.calls = 0
        """Of this pass."""

    def __enter__(self) -> None:
        AttentionInterface.register(NAME, self._layer)
        self._usual, self._config._attn_implementation = self._config._attn_implementation, NAME

    def __exit__(self, *_: object) -> None:
        self._config._attn_implementation = self._usual
        AttentionInterface.register(NAME, None)  # or it would keep the cache alive

    def _layer(
        self, module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
    ) -> tuple[Tensor, None]:
        # A cap shows only in large scores, which a probe may not meet.
        if attention_mask is not None or options.get("softcap") or options.get("position_bias") is not None:
            raise NotImplementedError("This attention does more than the shared cache can")
        windows, kinds = self._windows, self._kinds
        window = windows[kinds[module.layer_idx]] if len(windows) > 1 and kinds else next(iter(windows.values()))
        layer = Layer(self.calls, options.get("scaling") or query.shape[-1] ** -0.5, window, options.get("s_aux"))
        self.calls += 1
        if not query.dtype == key.dtype == value.dtype:  # under autocast, rotary embeddings leave them in float32
            query, key = query.to(value.dtype), key.to(value.dtype)
        return self._attend(layer, query, key, value).transpose(1, 2).contiguous(), None


States = dict[int, list[Tensor]]
"""By layer: keys and values, each [kv heads, tokens, dim]."""


@dataclass(frozen=True, eq=False)
class Stem:
    """The first prompt of an episode, which its group shares."""

    length: int
    states: States


@dataclass(frozen=True, eq=False)
class Past:
    """What an episode's next turn need not compute again: its stem, and the `length` tokens after that."""

    stem: Stem
    length: int
    states: States


class SharedPromptCache:
    """Keys and values of some prompts, and of the completions that are still open. Those advance in step."""

    def __init__(
        self,
        prompt_lengths: Sequence[int],
        group_sizes: Sequence[int],
        max_tokens: int,
        device: torch.device,
        histories: Sequence[int],
    ) -> None:
        """`histories`: for each completion, the tokens of earlier turns that lie between its prompt and it."""
        self._length = self._turn_start = max(histories)  # they are padded on the left, so that all end here
        self._starts = [self._length - history for history in histories]
        self._width, self._device = self._length + max_tokens, device
        self._owners = [prompt for prompt, size in enumerate(group_sizes) for _ in range(size)]
        self._lengths, self._longest = list(prompt_lengths), max(prompt_lengths)
        self._prompts: dict[int, list[Tensor]] = {}  # layer -> keys and values [prompts, kv heads, longest, dim]
        self._own: dict[int, list[Tensor]] = {}  # layer -> keys and values [completions, kv heads, width, dim]

    @property
    def values_per_token(self) -> int:
        return sum(own.shape[1] * own.shape[3] for own in chain(*self._own.values()))

    def prefill(self, tree: Tree, prompts: Sequence[int]) -> Attend:
        """Attention over one tree of prompts, which also stores them."""
        paths = [torch.tensor(path, device=self._device) for path in tree.paths]
        masks: dict[tuple[Window | None, int], Tensor] = {}
        depth = max(tree.positions)

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            heads = key.shape[1]
            self._allocate(layer.number, key[0], value[0])
            for stored, states in zip(self._prompts[layer.number], (key, value), strict=True):
                for prompt, path in zip(prompts, paths, strict=True):
                    stored[prompt, :, : len(path)] = states[0, :, path]
            window = layer.window if layer.window and layer.window.size <= depth else None
            if (tree.branches or window or layer.sinks is not None) and (window, heads) not in masks:
                masks[window, heads] = tree_mask(tree, query.device, query.dtype, heads, window)
            return _attention(layer, query, key, value, masks.get((window, heads)))

        return attend

    def _allocate(self, layer: int, *like: Tensor) -> None:
        if layer not in self._prompts:
            self._prompts[layer] = [t.new_zeros(len(self._lengths), len(t), self._longest, t.shape[2]) for t in like]
            self._own[layer] = [t.new_empty(len(self._owners), len(t), self._width, t.shape[2]) for t in like]
            for own in self._own[layer]:
                own[:, :, : self._length] = 0  # a mask doesn't hide a NaN

    def restore_stem(self, prompt: int, stem: Stem) -> None:
        for layer, pair in stem.states.items():
            self._allocate(layer, *pair)
            for stored, states in zip(self._prompts[layer], pair, strict=True):
                stored[prompt, :, : stem.length] = states

    def restore(self, row: int, past: Past) -> None:
        start = self._starts[row]
        for layer, pair in past.states.items():
            for own, states in zip(self._own[layer], pair, strict=True):
                own[row, :, start : start + past.length] = states

    def stem(self, prompt: int) -> Stem:
        length = self._lengths[prompt]
        return Stem(length, {n: [t[prompt, :, :length].clone() for t in pair] for n, pair in self._prompts.items()})

    def past(self, row: int, stem: Stem, read: int) -> Past:
        """Of a row whose completion ended after the model had `read` so many of its tokens."""
        start, end = self._starts[row], self._turn_start + read
        return Past(
            stem, end - start, {n: [t[row, :, start:end].clone() for t in pair] for n, pair in self._own.items()}
        )

    def extend(self, rows: Sequence[int], counts: Sequence[int]) -> Attend:
        """Attention over the last so many tokens of these rows' histories, laid end to end. It also stores them."""
        prompts, starts, end = [self._owners[row] for row in rows], [self._starts[row] for row in rows], self._length
        lengths = [self._lengths[prompt] for prompt in prompts]
        masks: dict[tuple[Window | None, int, int], Tensor] = {}

        def mask_of(window: Window | None, new: int, total: int, like: Tensor) -> Tensor:
            if (window, new, total) not in masks:
                keys = torch.arange(total, device=like.device)
                queries = keys[-new:, None]
                hidden = (keys > queries) | (keys < (window.first_seen(queries) if window else 0))
                masks[window, new, total] = like.new_zeros(1, 1, new, total).masked_fill_(hidden, -torch.inf)
            return masks[window, new, total]

        def attend(layer: Layer, *tensors: Tensor) -> Tensor:
            outputs = []
            parts = (tensor.split(list(counts), dim=2) for tensor in tensors)
            for row, prompt, length, start, query, *fresh in zip(rows, prompts, lengths, starts, *parts, strict=True):
                seen, new = [], query.shape[2]
                for shared, own, states in zip(
                    self._prompts[layer.number], self._own[layer.number], fresh, strict=True
                ):
                    own[row, :, end - new : end] = states[0]
                    seen.append(torch.cat([shared[prompt, :, :length], own[row, :, start:end]], dim=1)[None])
                mask = mask_of(layer.window, new, length + end - start, query)
                outputs.append(_attention(layer, query, seen[0], seen[1], mask))
            return torch.cat(outputs, dim=2)

        return attend

    def drop_finished(self, is_open: Sequence[bool]) -> list[int]:
        """Fill the places of finished rows from the end, so that little is copied. Returns each row's old place."""
        left = sum(is_open)
        holes = [row for row in range(left) if not is_open[row]]
        movers = [row for row in range(left, len(is_open)) if is_open[row]]
        places = list(range(left))
        for hole, mover in zip(holes, movers, strict=True):
            places[hole] = mover
        if holes:
            for own in chain(*self._own.values()):
                own[holes, :, : self._length] = own[movers, :, : self._length]
        self._owners, self._starts = ([each[place] for place in places] for each in (self._owners, self._starts))
        return places


class NextTokens:
    """Attention for one more token of every row, up to `room` times, with no change of shape or address."""

    def __init__(self, cache: SharedPromptCache, windows: Iterable[Window | None], room: int) -> None:
        self._cache, device = cache, cache._device
        self._span = span = min(cache._length + room, cache._width)
        rows, longest = len(cache._owners), cache._longest
        lengths, starts = (
            torch.tensor(values, device=device)[:, None]
            for values in ([cache._lengths[owner] for owner in cache._owners], cache._starts)
        )
        in_prompt, own = torch.arange(longest, device=device), torch.arange(span, device=device) - starts
        self._key_positions = torch.cat(
            [in_prompt.where(in_prompt < lengths, -1), (lengths + own).where(own >= 0, -1)], dim=-1
        )
        self._place = torch.full((1,), cache._length - 1, device=device)
        self.positions = lengths + self._place - starts
        """[rows, 1]"""
        self._masks = {window: torch.empty(rows, 1, 1, longest + span, device=device) for window in windows}
        seats = {heads: _seats(cache._owners, len(cache._lengths), heads, device) for heads in self._head_counts()}
        self._layers = []
        for number, own_pair in sorted(cache._own.items()):
            keys, values = (states[:rows, :, :span] for states in own_pair)
            keys[:, :, cache._length :] = values[:, :, cache._length :] = 0  # a mask doesn't hide a NaN
            flat = [states.flatten(0, 1) for states in (*cache._prompts[number], keys, values)]
            self._layers.append((keys, values, flat[0].mT, flat[1], flat[2].mT, flat[3], *seats[keys.shape[1]]))

    def _head_counts(self) -> set[int]:
        return {keys.shape[1] for keys, _ in self._cache._own.values()}

    @property
    def is_full(self) -> bool:
        return self._cache._length == self._span

    def advance(self) -> None:
        self._cache._length += 1
        self._place += 1
        self.positions += 1
        for window, mask in self._masks.items():
            first = window.first_seen(self.positions).clamp(min=0) if window else 0
            hidden = (self._key_positions < first) | (self._key_positions > self.positions)
            mask.zero_().masked_fill_(hidden[:, None, None], -torch.inf)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values, prompt_keys, prompt_values, own_keys, own_values, seated, unseated = self._layers[layer.number]
        keys.index_copy_(2, self._place, key)
        values.index_copy_(2, self._place, value)
        rows, heads, _, dim = key.shape
        repeats, groups, longest = query.shape[1] // heads, prompt_keys.shape[0], prompt_keys.shape[2]
        queries = query.reshape(rows * heads, repeats, dim)  # the query heads of one kv head act as its tokens
        # In float32, as the fused kernels of training keep them. With biased keys, scores reach thousands.
        on_prompt = float32_product(queries.index_select(0, seated).view(groups, -1, dim), prompt_keys)
        parts = [on_prompt.view(-1, repeats, longest).index_select(0, unseated), float32_product(queries, own_keys)]
        scores = torch.cat(parts, dim=-1).view(rows, heads, repeats, -1)
        scores = torch.add(self._masks[layer.window], scores, alpha=layer.scale)
        if layer.sinks is not None:
            scores = torch.cat([scores, layer.sinks.view(heads, -1, 1).expand(rows, -1, -1, -1)], dim=-1)
        weights = scores.softmax(-1).view(rows * heads, repeats, -1).to(value.dtype)
        for_prompt = weights.narrow(2, 0, longest).index_select(0, seated).view(groups, -1, longest)
        from_prompt = torch.bmm(for_prompt, prompt_values).view(-1, repeats, value.shape[-1]).index_select(0, unseated)
        outputs = torch.baddbmm(from_prompt, weights.narrow(2, longest, self._span), own_values)
        return outputs.view(rows, heads * repeats, 1, -1)


def _seats(owners: Sequence[int], prompts: int, heads: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The indices that turn [rows x heads] into [prompts x heads x seats], to read a prompt once for all, and back."""
    taken, seats = [0] * prompts, []
    for owner in owners:
        seats.append(taken[owner])
        taken[owner] += 1
    places = (torch.tensor(owners)[:, None] * heads + torch.arange(heads)) * max(taken) + torch.tensor(seats)[:, None]
    seated = torch.zeros(prompts * heads * max(taken), dtype=torch.long)  # an empty seat repeats the first row
    seated[places.flatten()] = torch.arange(places.numel())
    return seated.to(device), places.flatten().to(device)


def _attention(layer: Layer, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """Causal where there is no mask."""
    key, value = (states.repeat_interleave(query.shape[1] // states.shape[1], dim=1) for states in (key, value))
    if mask is not None and layer.sinks is not None:  # one more key and value, both 0
        key, value = (pad(states, (0, 0, 0, 1)) for states in (key, value))
        mask = pad(mask, (0, 1)).repeat(1, query.shape[1], 1, 1)
        mask[..., -1] = layer.sinks[:, None]
    return scaled_dot_product_attention(query, key, value, attn_mask=mask, is_causal=mask is None, scale=layer.scale)
