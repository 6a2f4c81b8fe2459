"""A `Sampler` on a vLLM engine, which it keeps at the trainer's weights."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from training_hub.errors import TrainingError
from training_hub.sampling.base import Completion, Decoding, Request
from training_hub.sampling.vllm.engine import Engine, EngineOptions, Tokens


class VllmSampler:
    """`version` changes whenever the model's weights have. They travel as files, through `folder`."""

    def __init__(
        self, engine: Engine, options: EngineOptions, model: Any, folder: Path, version: Callable[[], object]
    ) -> None:
        self._engine, self._options, self._model, self._folder, self._version = engine, options, model, folder, version
        self._synced: object = None
        if options.lora_rank:
            self._require_adapter_effect()
        self._is_asleep = options.sleeps
        if options.sleeps:
            engine.sleep()

    def sample(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        draws = [(request.prompt, seed) for request in requests for seed in request.seeds]
        if not draws:
            return []
        with self.awake():
            if self._synced != self._version():
                self._sync()
            completions = (as_completion(tokens, decoding) for tokens in self._engine.generate(draws, decoding))
        return [list(islice(completions, len(request.seeds))) for request in requests]

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Sleep empties the prefix cache, so all the turns of an episode belong in one such block."""
        if not self._is_asleep:
            yield
            return
        torch.cuda.empty_cache()
        self._engine.wake()
        self._is_asleep = False
        yield
        self._engine.sleep()
        self._is_asleep = True

    def _sync(self) -> None:
        self._save()
        if self._options.lora_rank:
            self._engine.load_adapter(self._folder)
        else:
            self._engine.load_weights(self._folder)
        # The cache still holds what the old weights made of every prompt seen so far.
        if not self._engine.reset_prefix_cache():
            raise TrainingError("vLLM could not empty its prefix cache, and would sample from old weights. Call again.")
        self._synced = self._version()

    def _save(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        if self._options.lora_rank:
            self._model.save_pretrained(self._folder, save_embedding_layers=False)
            return
        usual = self._model.generation_config
        self._model.generation_config = type(usual)()  # save_pretrained rejects some that from_pretrained accepts
        try:
            self._model.save_pretrained(self._folder)
        finally:
            self._model.generation_config = usual

    def _require_adapter_effect(self) -> None:
        """vLLM loads an adapter whose layers it can't find, and then ignores it. So try one that must show."""
        probe, decoding = [([1, 2, 3], 0)], Decoding(max_tokens=1, temperature=0, stop_ids=())
        ((_, (plain,)),) = self._engine.generate(probe, decoding)
        self._save()
        file, generator = self._folder / "adapter_model.safetensors", torch.Generator().manual_seed(0)
        weights = load_file(file)
        save_file({name: 0.2 * torch.randn(value.shape, generator=generator) for name, value in weights.items()}, file)
        self._engine.load_adapter(self._folder)
        ((_, (adapted,)),) = self._engine.generate(probe, decoding)
        if math.isclose(plain, adapted, rel_tol=1e-5):
            raise TrainingError(
                f"vLLM ignores this model's adapter: it knows no layer by a name like {next(iter(weights))}. "
                "Use the built-in sampler, or train all weights with grpo."
            )


def as_completion(tokens: Tokens, decoding: Decoding) -> Completion:
    ids, logprobs = tokens
    if not all(map(math.isfinite, logprobs)):
        raise FloatingPointError("The model's logits are not finite")
    # vLLM reports no entropy, but a sampled token's surprise is an unbiased estimate of it.
    return Completion(ids, logprobs, entropy=-math.fsum(logprobs), truncated=ids[-1] not in decoding.stop_ids)
