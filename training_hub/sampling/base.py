"""What every sampler takes and returns, and drawing a token from logits."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor

LOWEST_LOGIT = -1e4


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int]
    seeds: Sequence[int]
    """One per completion. A completion depends on its seed alone, not on what shares its batch."""
    past: Any = None
    """That of a completion which `prompt` goes on from, sampled with the same weights."""


@dataclass(frozen=True)
class Decoding:
    max_tokens: int
    temperature: float
    """0 takes the likeliest token."""
    stop_ids: Collection[int]
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    ends_in_stop_text: Callable[[Sequence[int]], bool] | None = None
    keeps_past: bool = False
    """Another turn may follow."""

    def has_stopped(self, ids: Sequence[int]) -> bool:
        return ids[-1] in self.stop_ids or bool(self.ends_in_stop_text and self.ends_in_stop_text(ids))


@dataclass
class Completion:
    ids: list[int] = field(default_factory=list)
    """With the stop token, if it reached one."""
    logprobs: list[float] = field(default_factory=list)
    """Of each token, at the sampling temperature (at 1 when that is 0), before `top_p`, `top_k` and `min_p`."""
    entropy: float = 0.0
    """Summed over its tokens."""
    truncated: bool = True
    past: Any = field(default=None, compare=False, repr=False)
    """The sampler's cache of it and its prompt, if it keeps one."""


def cut_at_stop_text(completion: Completion, decoding: Decoding) -> Completion:
    """For an engine that has no tokenizer, and so samples on."""
    ends = range(1, len(completion.ids) + 1) if decoding.ends_in_stop_text else ()
    end = next((end for end in ends if decoding.has_stopped(completion.ids[:end])), None)
    if end is None:
        return completion
    ids, logprobs, share = completion.ids[:end], completion.logprobs[:end], end / len(completion.ids)
    return replace(completion, ids=ids, logprobs=logprobs, entropy=completion.entropy * share, truncated=False)


class Sampler(Protocol):
    def sample(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        """The completions of each request, from the trainer's current weights."""


class Draws:
    """The completions of a batch as they grow, a token at a time. Only `settle` waits for the device."""

    def __init__(self, seeds: Sequence[int], decoding: Decoding, device: torch.device) -> None:
        self._decoding = decoding
        uniforms = [torch.rand(decoding.max_tokens, generator=torch.Generator().manual_seed(seed)) for seed in seeds]
        self._uniforms = torch.stack(uniforms).to(device)  # [completions, max_tokens]
        self._drawn = torch.zeros(len(seeds), dtype=torch.long, device=device)
        self._rows, self._index = list[int](), self._drawn[:0]
        self._scratch: Tensor | None = None
        self._unsettled: list[tuple[list[int], Tensor]] = []
        self.completions = [Completion() for _ in seeds]

    def draw(self, logits: Tensor, rows: Sequence[int]) -> Tensor:
        """A token for each completion in `rows`, from logits [rows, vocabulary]."""
        temperature = self._decoding.temperature
        if list(rows) != self._rows:
            self._rows, self._index = list(rows), torch.tensor(rows, device=logits.device)
        # On a CPU, new memory for each token's [rows, vocabulary] costs several times the arithmetic on it.
        if self._scratch is None:
            self._scratch = logits.new_empty(3, len(self.completions), logits.shape[-1], dtype=torch.float32)
        shifted, weights, spare = self._scratch[:, : len(rows)]
        shifted.copy_(logits).sub_(shifted.amax(-1, keepdim=True)).div_(temperature or 1.0).clamp_(min=LOWEST_LOGIT)
        totals = torch.exp(shifted, out=weights).sum(-1)
        log_totals = totals.log()
        entropies = log_totals - torch.mul(weights, shifted, out=spare).sum(-1) / totals
        if temperature:
            cumulative = torch.cumsum(_filtered(weights, self._decoding), -1, out=spare)
            drawn = self._drawn[self._index]
            self._drawn[self._index] = drawn + 1
            points = self._uniforms[self._index, drawn, None] * cumulative[:, -1:]
            tokens = torch.searchsorted(cumulative, points, right=True).clamp_(max=logits.shape[-1] - 1)
        else:
            tokens = shifted.argmax(-1, keepdim=True)
        chosen = shifted.gather(-1, tokens).flatten() - log_totals
        self._unsettled.append((self._rows, torch.stack([tokens.flatten().float(), chosen, entropies], dim=1)))
        return tokens.flatten()

    def settle(self) -> None:
        """Add what was drawn to the completions, but for what came after their ends."""
        rows = [row for rows, _ in self._unsettled for row in rows]
        drawn = torch.cat([values for _, values in self._unsettled]).tolist() if rows else []
        self._unsettled.clear()
        for row, (token, logprob, entropy) in zip(rows, drawn, strict=True):
            if not self.is_open(row):
                continue
            if not math.isfinite(entropy):
                raise FloatingPointError("The model's logits are not finite")
            completion = self.completions[row]
            completion.ids.append(int(token))
            completion.logprobs.append(logprob)
            completion.entropy += entropy
            completion.truncated = not self._decoding.has_stopped(completion.ids)

    def is_open(self, row: int) -> bool:
        completion = self.completions[row]
        return completion.truncated and len(completion.ids) < self._decoding.max_tokens


def _filtered(weights: Tensor, decoding: Decoding) -> Tensor:
    """In place, and in transformers' order. The largest weight of a row is 1."""
    if 0 < decoding.top_k < weights.shape[-1]:
        weights.masked_fill_(weights < weights.topk(decoding.top_k).values[:, -1:], 0)
    if decoding.top_p < 1:
        rising = weights.sort().values
        sums = rising.cumsum(-1)
        dropped = (sums[:, :-1] <= (1 - decoding.top_p) * sums[:, -1:]).sum(-1, keepdim=True)
        weights.masked_fill_(weights < rising.gather(-1, dropped), 0)
    if decoding.min_p:
        weights.masked_fill_(weights < decoding.min_p, 0)
    return weights


def stop_text_finder(tokenizer: Any, texts: Sequence[str]) -> Callable[[Sequence[int]], bool]:
    """Whether some ids have one of `texts` near their end. A token has a byte or more."""
    reach = max(len(text.encode()) for text in texts) + 1

    def ends_in_stop_text(ids: Sequence[int]) -> bool:
        tail = tokenizer.decode(ids[-reach:])
        return any(text in tail for text in texts)

    return ends_in_stop_text
