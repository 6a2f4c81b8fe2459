import asyncio
import pickle
from collections import defaultdict
from types import SimpleNamespace

from tests.support.art import import_art, needs_art
from tests.support.tiny import tiny_model


@needs_art
def test_the_loss_scores_the_distribution_that_was_sampled(tmp_path, monkeypatch):
    art = import_art()
    import torch
    from art.unsloth.service import UnslothService
    from art.unsloth.train import get_compute_loss_fn

    from training_hub.backends.art.unsloth_service import TemperedService

    model, tokens = tiny_model(initializer_range=0.2), torch.arange(10, 18)[None]
    scores = (model(tokens).logits[0, :-1] / 0.5).log_softmax(-1)[range(7), tokens[0, 1:]]
    sampled = torch.cat([torch.full((4,), torch.nan), scores[3:].detach()])[None]
    ones = torch.ones_like(tokens)
    packed = {"tokens": tokens, "logprobs": sampled, "assistant_mask": ~sampled.isnan(), "advantages": ones.float()}
    packed |= {"weights": ones.float(), "group_ids": ones, "parent_ids": ones, "pixel_values": [], "image_grid_thw": []}
    # Under ART, Unsloth's model returns its hidden states as the logits.
    model.forward = lambda input_ids, **_: SimpleNamespace(logits=model.model(input_ids).last_hidden_state)
    figures = {"train": defaultdict(list)}
    trainer = SimpleNamespace(model=model, optimizer=None, accelerator=SimpleNamespace(device="cpu"), _metrics=figures)
    compute_loss, options = get_compute_loss_fn(trainer), {"ppo": True, "logprob_calculation_chunk_size": 8}

    async def two_sequences(_):
        for moved in (0, 1):
            inputs = packed | {"logprobs": sampled + moved, "config": art.TrainConfig(), "_config": options}
            yield {"loss": compute_loss(model, inputs).item()}

    async def step(service):
        return [result async for result in service.train()]

    monkeypatch.setattr(UnslothService, "train", two_sequences)
    service = TemperedService("policy", "base", {}, str(tmp_path), temperature=0.5)
    first, second = asyncio.run(step(pickle.loads(pickle.dumps(service))))

    assert abs(first["loss"] + 1) < 1e-4, "the probability ratio is not 1 before any update"
    assert first["sampler_gap"] == second["sampler_gap"] < 1e-4
