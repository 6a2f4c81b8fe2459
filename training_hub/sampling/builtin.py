"""Sampling with the model that is being trained, in the trainer's own process."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from training_hub.models import probe
from training_hub.models.batching import Budget, plan_padded, plan_trees
from training_hub.models.memory import GIB, kv_bytes_per_token
from training_hub.models.prefix_tree import build_tree
from training_hub.models.windows import longest_plain_row
from training_hub.sampling.base import Completion, Decoding, Draws, Request
from training_hub.sampling.decode_weights import PLAIN, compute_dtype, decode_weights
from training_hub.sampling.kv_cache import Attention, SharedPromptCache, Stem
from training_hub.sampling.step import EVERY_TOKEN, SELDOM, DecodeStep, Recorder, cuda_graph
from training_hub.supervisor.failures import is_out_of_memory

Decode = Callable[[Sequence[Request], Decoding, Draws], None]

# Beyond so many rows, a larger batch is no faster.
AMPLE_ROWS = {"cpu": 256, "cuda": 2048}
# Drawing a token holds the row's logits several times, and `top_p` sorts them.
BYTES_PER_LOGIT, BYTES_PER_SORTED_LOGIT = 32, 64
# Below this, it is not the cache that fills the device.
LEAST_ROOM = 2**28
# `generate` reads a wave's prompts in one pass. With no backward pass, it may have more tokens than a micro-batch.
READ_PER_TRAINED_TOKEN = 16
# After a prompt shorter than a convolution's kernel, some releases of transformers cache a wrong state.
SHORTEST_CACHED_PROMPT = 4


class BuiltinSampler:
    """Decodes in the fastest of four ways that a probe finds exact for the model."""

    def __init__(
        self,
        model: Any,
        budget: Budget,
        autocast: Callable[[], AbstractContextManager[Any]] = nullcontext,
        warn: Callable[[str], None] = lambda _: None,
        *,
        room: int = 2**32,
        product: str = PLAIN,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """`room`: the bytes that the cache, the logits and a copy of the weights may take together."""
        self._model = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._config, device = self._model.config.get_text_config(), self._model.device
        self._budget, self._autocast, self._warn, self._on_progress = budget, autocast, warn, on_progress
        self._room, self._product = room, product
        self._pace = EVERY_TOKEN if device.type == "cpu" else SELDOM
        self._recorder = Recorder(cuda_graph if device.type == "cuda" else None, probe.tolerance(self._model), warn)
        self._cached_values = kv_bytes_per_token(self._config, 1)
        """For each token. The shared cache corrects this, as its probe runs."""
        self._ways: dict[str, Decode] = {
            "shared": self._decode_shared,
            "padded": partial(self._decode_cached, pads=True),
            "staggered": partial(self._decode_cached, pads=False),
            "uncached": self._decode_uncached,
        }

    def way(self, requests: Sequence[Request], decoding: Decoding) -> str:
        longest = max((len(request.prompt) for request in requests), default=0) + decoding.max_tokens
        if longest <= self._sharing_limit:
            return "shared"
        if longest <= self._padding_limit:
            return "padded"
        return "staggered" if longest <= self._caching_limit else "uncached"

    @cached_property
    def _sharing_limit(self) -> int:
        limit = probe.sharing_limit(self._model)
        return limit and min(limit, probe.row_limit(self._model, partial(self._is_exact, "shared")))

    @cached_property
    def _padding_limit(self) -> int:
        return probe.row_limit(self._model, partial(self._is_exact, "padded"))

    @cached_property
    def _caching_limit(self) -> int:
        return probe.row_limit(self._model, partial(self._is_exact, "staggered"), moves_tokens=False)

    def _is_exact(self, way: str) -> bool:
        first, second = probe.probe_rows(self._model, 2)
        prompts, decoding = [first[:-5], second[:4]], Decoding(max_tokens=5, temperature=1, stop_ids=())
        draws = _RecordedDraws(range(len(prompts)), decoding, self._model.device)
        with probe.probing(self._model), decode_weights(self._model, self._room // 2), self._recorder.paused():
            self._ways[way]([Request(prompt, [0]) for prompt in prompts], decoding, draws)
        rows = [
            (prompt + each.ids + first)[: len(first)] for prompt, each in zip(prompts, draws.completions, strict=True)
        ]
        plain = probe.plain_logits(self._model, rows)
        return all(
            probe.gaps(torch.stack(draws.logits[row]), plain[row, len(prompt) - 1 :][: decoding.max_tokens]).mean()
            <= probe.tolerance(self._model)
            for row, prompt in enumerate(prompts)
        )

    def sample(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        way = self.way(requests, decoding)
        if way == "uncached":
            self._warn("This model's cache gives other logits than its plain form, so sampling uses none, and is slow.")
        while True:
            try:
                return self._sample(requests, decoding, way)
            except Exception as error:
                if not is_out_of_memory(error) or self._room < 2 * LEAST_ROOM:
                    raise
            self._room //= 2
            self._warn(f"Sampling ran out of memory, and starts again within {self._room / GIB:.2g} GiB.")

    def _sample(self, requests: Sequence[Request], decoding: Decoding, way: str) -> list[list[Completion]]:
        weights = nullcontext(0) if way == "uncached" else decode_weights(self._model, self._room // 2, self._product)
        groups: list[list[Completion]] = [[] for _ in requests]
        with torch.no_grad(), self._autocast(), probe.evaluating(self._model), weights as copied:
            token_bytes = self._cached_values * compute_dtype(self._model).itemsize
            capacity = (self._room - copied) // token_bytes
            if decoding.keeps_past and way == "shared":
                # Beside the cache are the pasts that go into it, and those that come out.
                fits = sum(_kept_tokens(request, decoding) for request in requests) <= capacity // 3
                capacity, decoding = capacity // 3, replace(decoding, keeps_past=fits)
            logit_bytes = BYTES_PER_SORTED_LOGIT if decoding.top_p < 1 else BYTES_PER_LOGIT
            logits = logit_bytes * len(self._model.get_input_embeddings().weight) // token_bytes
            for wave in self._waves(requests, decoding, way, capacity, logits):
                draws = Draws([seed for _, part in wave for seed in part.seeds], decoding, self._model.device)
                self._ways[way]([part for _, part in wave], decoding, draws)
                completions = iter(draws.completions)
                for index, part in wave:
                    groups[index].extend(islice(completions, len(part.seeds)))
        return groups

    def _waves(
        self, requests: Sequence[Request], decoding: Decoding, way: str, capacity: int, logits: int
    ) -> Iterator[list[tuple[int, Request]]]:
        """Batches as (request's index, part of it), shortest prompts first.

        Each takes the memory of `capacity` cached tokens at most, of which a row's logits take that of `logits`.
        """
        wave: list[tuple[int, Request]] = []
        for index in sorted(range(len(requests)), key=lambda index: len(requests[index].prompt)):
            prompt, seeds = requests[index].prompt, requests[index].seeds
            most, per_row = AMPLE_ROWS.get(self._model.device.type, AMPLE_ROWS["cpu"]), decoding.max_tokens + logits
            if way != "shared":  # each row has the prompt, and the model's own cache grows by copying
                per_row += 2 * len(prompt)
                most = min(most, self._budget.max_tokens * READ_PER_TRAINED_TOKEN // len(prompt))
            size = max(min((capacity - len(prompt)) // per_row, most), 1)
            for start in range(0, len(seeds), size):
                part = Request(prompt, seeds[start : start + size], requests[index].past)
                rows = len(part.seeds) + sum(len(other.seeds) for _, other in wave)
                # Feeding a prompt's rest token by token must not take more steps than a wave of its own.
                lags = way == "staggered" and wave and len(prompt) - len(wave[0][1].prompt) > decoding.max_tokens
                if lags or (wave and (rows > most or (len(wave) + 1) * len(prompt) + rows * per_row > capacity)):
                    yield wave
                    wave = []
                wave.append((index, part))
        if wave:
            yield wave

    def _decode_shared(self, requests: Sequence[Request], decoding: Decoding, draws: Draws) -> None:
        """Each completion follows a stem: its own prompt, or in a later turn the prompt that its episode began with."""
        each = [(index, request) for index, request in enumerate(requests) for _ in request.seeds]
        by_stem: dict[Stem | int, list[int]] = defaultdict(list)
        for row, (index, request) in enumerate(each):
            by_stem[request.past.stem if request.past else index].append(row)
        rows = [row for members in by_stem.values() for row in members]  # the cache's rows, as those of `draws`
        owners = {row: owner for owner, members in enumerate(by_stem.values()) for row in members}
        prompts = [request.prompt for _, request in each]
        lengths = [stem.length if isinstance(stem, Stem) else len(requests[stem].prompt) for stem in by_stem]
        histories = [len(prompts[row]) - lengths[owners[row]] for row in rows]
        sizes = list(map(len, by_stem.values()))
        cache = SharedPromptCache(lengths, sizes, decoding.max_tokens, self._model.device, histories)

        fresh = {owner: requests[stem].prompt for owner, stem in enumerate(by_stem) if isinstance(stem, int)}
        first = self._read_prompts(cache, fresh)
        stems = {owner: stem for owner, stem in enumerate(by_stem) if isinstance(stem, Stem)}
        for owner, stem in stems.items():
            cache.restore_stem(owner, stem)
        later = self._read_on(cache, {place: each[row][1] for place, row in enumerate(rows) if each[row][1].past})
        stems |= {owner: cache.stem(owner) for owner in fresh if decoding.keeps_past}

        logits = torch.stack([later[place] if place in later else first[owners[row]] for place, row in enumerate(rows)])
        self._cached_values, step = cache.values_per_token, None
        for drawn in range(1, decoding.max_tokens + 1):
            tokens = draws.draw(logits, rows)
            if drawn % self._pace.check_every == 0 or drawn == decoding.max_tokens:
                draws.settle()
                self._on_progress()
                is_open = [draws.is_open(row) for row in rows]
                if not all(is_open) and sum(is_open) <= self._pace.open_share * len(rows):
                    for place, row in enumerate(rows if decoding.keeps_past else ()):
                        if not is_open[place]:
                            ended = draws.completions[row]
                            ended.past = cache.past(place, stems[owners[row]], len(ended.ids) - 1)
                    if not any(is_open):
                        return
                    places = cache.drop_finished(is_open)
                    rows, tokens, step = [rows[place] for place in places], tokens[places], None
            if step is None or step.is_full:
                step = DecodeStep(self._model, cache, self._pace.room, self._recorder)
            logits = step(tokens)

    def _read_prompts(self, cache: SharedPromptCache, prompts: dict[int, Sequence[int]]) -> dict[int, Tensor]:
        """Fills the cache at these prompts' places, and returns the logits after each."""
        places, logits = list(prompts), dict[int, Tensor]()
        for members in plan_trees(list(prompts.values()), self._budget.within(longest_plain_row(self._config))):
            chosen = [places[member] for member in members]
            tree = build_tree([prompts[place] for place in chosen])
            with Attention(self._config, cache.prefill(tree, chosen)):
                last = self._logits([tree.tokens], [tree.positions], [path[-1] for path in tree.paths])
            logits.update(zip(chosen, last, strict=True))
        return logits

    def _read_on(self, cache: SharedPromptCache, requests: dict[int, Request]) -> dict[int, Tensor]:
        """The same for rows with a past, of which only what was added since is computed."""
        new = {row: range(each.past.stem.length + each.past.length, len(each.prompt)) for row, each in requests.items()}
        room, packs = self._budget.within(longest_plain_row(self._config)).max_tokens, list[list[int]]()
        for row, request in requests.items():
            cache.restore(row, request.past)
            if not packs or sum(len(new[other]) for other in (*packs[-1], row)) > room:
                packs.append([])
            packs[-1].append(row)
        logits: dict[int, Tensor] = {}
        for rows in packs:
            counts = [len(new[row]) for row in rows]
            tokens, positions = (
                [requests[row].prompt[at] for row in rows for at in new[row]],
                [at for row in rows for at in new[row]],
            )
            with Attention(self._config, cache.extend(rows, counts)):
                last = self._logits([tokens], [positions], [end - 1 for end in accumulate(counts)])
            logits.update(zip(rows, last, strict=True))
        return logits

    def _logits(self, tokens: list[list[int]], positions: list[list[int]], keep: list[int]) -> Tensor:
        ids, at, kept = (torch.tensor(values, device=self._model.device) for values in (tokens, positions, keep))
        output = self._model(input_ids=ids, position_ids=at, logits_to_keep=kept, use_cache=False)
        return output.logits.flatten(0, 1)

    def _decode_cached(self, requests: Sequence[Request], decoding: Decoding, draws: Draws, *, pads: bool) -> None:
        """`generate` keeps the model's own cache, and is made to take the tokens that we draw.

        Without `pads`, all rows start where the shortest prompt ends, and the others are fed the rest of theirs.
        """
        prompts = [list(request.prompt) for request in requests for _ in request.seeds]
        longest, everyone = max(map(len, prompts)), range(len(prompts))
        width = longest if pads else min(map(len, prompts))
        if width < SHORTEST_CACHED_PROMPT:
            return self._decode_uncached(requests, decoding, draws)
        waiting = [prompt[width:] for prompt in prompts]

        def force(_: Tensor, logits: Tensor) -> Tensor:
            rows = [row for row in everyone if draws.is_open(row) and not waiting[row]]
            tokens = {row: rest.pop(0) for row, rest in enumerate(waiting) if rest}
            tokens |= zip(rows, draws.draw(logits[rows], rows).tolist() if rows else (), strict=True)
            draws.settle()
            forced = torch.zeros_like(logits)
            forced[list(tokens), list(tokens.values())] = 1
            return forced

        def finished(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.full((len(ids),), not any(map(draws.is_open, everyone)), device=ids.device)

        starts = [torch.tensor(prompt[:width], device=self._model.device) for prompt in prompts]
        ids, mask = (
            pad_sequence(rows, True, padding_side="left") for rows in (starts, [*map(torch.ones_like, starts)])
        )
        # The model's own defaults (a repetition penalty, say) would sample from another policy than the one trained.
        usual, steps = self._model.generation_config, longest - width + decoding.max_tokens
        self._model.generation_config = GenerationConfig(max_new_tokens=steps, use_cache=True)
        try:
            self._model.generate(ids, attention_mask=mask, logits_processor=[force], stopping_criteria=[finished])
        finally:
            self._model.generation_config = usual
            for module in self._model.modules():
                if "rope_deltas" in vars(module):  # Qwen's image-text models would apply this batch's to the next
                    module.rope_deltas = None

    def _decode_uncached(self, requests: Sequence[Request], decoding: Decoding, draws: Draws) -> None:
        """The plain form: each token takes a pass over all that came before it."""
        prompts = [request.prompt for request in requests for _ in request.seeds]
        while rows := [row for row in range(len(prompts)) if draws.is_open(row)]:
            texts = [torch.tensor([*prompts[row], *draws.completions[row].ids]) for row in rows]
            for members in plan_padded(list(map(len, texts)), self._budget):
                ids = pad_sequence([texts[member] for member in members], batch_first=True).to(self._model.device)
                logits = self._model(input_ids=ids, use_cache=False).logits
                lasts = [len(texts[member]) - 1 for member in members]
                draws.draw(logits[range(len(members)), lasts], [rows[member] for member in members])
            draws.settle()


def _kept_tokens(request: Request, decoding: Decoding) -> int:
    stem = request.past.stem.length if request.past else len(request.prompt)
    return (0 if request.past else stem) + len(request.seeds) * (len(request.prompt) - stem + decoding.max_tokens)


class _RecordedDraws(Draws):
    def __init__(self, seeds: Sequence[int], decoding: Decoding, device: torch.device) -> None:
        super().__init__(seeds, decoding, device)
        self.logits: dict[int, list[Tensor]] = defaultdict(list)

    def draw(self, logits: Tensor, rows: Sequence[int]) -> Tensor:
        for row, values in zip(rows, logits.to("cpu", torch.float32, copy=True), strict=True):
            self.logits[row].append(values)
        return super().draw(logits, rows)
