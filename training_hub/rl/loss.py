"""GRPO's maths: advantages inside a group, the loss of each token, and a step's loss as micro-batches."""

import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from training_hub.errors import TrainingError
from training_hub.models.batching import Budget
from training_hub.models.logprobs import Example, MicroBatch, Scorer
from training_hub.settings.grpo import GrpoSettings, LossType
from training_hub.trainer.loop import Figures, MicroLoss
from training_hub.trainer.model import TrainableModel

DEVIATION_FLOOR = 1e-4


def has_signal(rewards: Sequence[float | None]) -> bool:
    """Whether one scored completion of the group is better than another."""
    return len({reward for reward in rewards if reward is not None}) > 1


def group_advantages(rewards: Sequence[float | None], *, scale: bool) -> list[float | None]:
    """Each reward less its group's mean, over the group's deviation if `scale`. None counts nowhere."""
    if not has_signal(rewards):
        return [None if reward is None else 0.0 for reward in rewards]
    scored = [reward for reward in rewards if reward is not None]
    mean = statistics.fmean(scored)
    divisor = statistics.stdev(scored) + DEVIATION_FLOOR if scale else 1.0
    return [None if reward is None else (reward - mean) / divisor for reward in rewards]


@dataclass(frozen=True)
class Episode:
    """A prompt and the turns after it, as the loss takes them."""

    example: Example
    advantage: float
    sampler_logprobs: Sequence[float] | None = None
    """One per trained token, at the training temperature."""
    masked: bool = False
    """It has no loss, but still counts among the step's completions."""


@dataclass(frozen=True)
class Objective:
    loss_type: LossType
    max_tokens: int
    epsilon_low: float = 0.2
    epsilon_high: float = 0.2
    beta: float = 0.0
    importance_cap: float | None = 2.0
    """None where the sampler's logprobs need no correction."""
    sequence_ratios: bool = False
    entropy_coef: float = 0.0

    def token_weight(self, length: int, completions: int, tokens: int) -> float:
        """The weight of each token of a completion of `length`. The totals span all micro-batches and ranks."""
        divisors = {"grpo": completions * length, "dr_grpo": completions * self.max_tokens}
        return 1 / (divisors | {"dapo": tokens, "cispo": tokens})[self.loss_type]

    def token_losses(
        self,
        logprobs: Tensor,
        old: Tensor,
        advantages: Tensor,
        reference: Tensor | None,
        sampler: Tensor | None,
        lengths: list[int],
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of each token, and per-token figures to log. Every tensor is [tokens], in runs of `lengths`.

        `old` is from the weights that sampled. `sampler` is what the sampler said of those weights.
        """
        ratio = weight = torch.exp(logprobs - old)
        if self.sequence_ratios:
            weight = torch.cat([part.mean().exp().expand(len(part)) for part in (logprobs - old).split(lengths)])
        if self.loss_type == "cispo":
            losses = -weight.detach().clamp(max=self.epsilon_high) * advantages * logprobs
            figures = {"clip_fraction": (weight > self.epsilon_high).float()}
        else:
            plain = weight * advantages
            clipped = weight.clamp(1 - self.epsilon_low, 1 + self.epsilon_high) * advantages
            losses = -torch.minimum(plain, clipped)
            figures = {"clip_fraction": (clipped < plain).float()}
        if sampler is not None:
            figures["sampler_gap"] = (old - sampler).abs()
            if self.importance_cap:
                losses = losses * torch.exp(old - sampler).clamp(max=self.importance_cap)
        if reference is not None:
            gap = reference - logprobs
            kl = torch.exp(gap) - gap - 1
            # The ratio is 1 on the first pass, but its gradient is what makes this the gradient of KL(policy || ref).
            losses = losses + self.beta * kl * ratio
            figures["kl"] = kl.detach()
        return losses, figures


class Policy:
    """A loaded model, as GRPO trains it."""

    def __init__(self, model: TrainableModel, settings: GrpoSettings, *, on_policy: bool = False) -> None:
        """`on_policy`: the sampler is this model in float32, so its logprobs are compared, and not corrected for."""
        _remove_dropout(model.module)
        self.model, self.scorer = model, Scorer(model.module, settings.temperature, settings.entropy_coef > 0)
        self.objective = Objective(
            settings.loss_type,
            settings.max_tokens,
            settings.epsilon,
            settings.upper_clip,
            settings.beta,
            None if on_policy else Objective.importance_cap,
            sequence_ratios=settings.importance_sampling_level == "sequence",
            entropy_coef=settings.entropy_coef,
        )
        # With a new adapter, the starting model is this one with the adapter off.
        self._is_new_adapter = bool(model.lora) and not model.source.adapter
        self._reference = model.frozen_copy() if settings.beta > 0 and not self._is_new_adapter else model.module
        self._reference_scorer = Scorer(self._reference, settings.temperature) if settings.beta > 0 else self.scorer

    def loss_of(self, episodes: Sequence[Episode]) -> "PolicyLoss":
        """Of this rank's scored episodes. Every rank must call it."""
        return PolicyLoss(self, episodes)

    @torch.no_grad()
    def reference_logprobs(self, examples: Sequence[Example], batch: MicroBatch) -> Tensor:
        with self.model.autocast(), self._reference.disable_adapter() if self._is_new_adapter else nullcontext():
            return self._reference_scorer.logprobs(self._reference, examples, batch)


class PolicyLoss:
    """One step's loss. Its first pass must run on the weights that sampled."""

    def __init__(self, policy: Policy, episodes: Sequence[Episode]) -> None:
        self._policy, self._objective, self._ranks = policy, policy.objective, policy.model.ranks
        unmasked = [episode for episode in episodes if not episode.masked]
        mine = len(episodes), sum(len(episode.example.trained) for episode in unmasked)
        completions, self._tokens = map(sum, zip(*self._ranks.gather(mine), strict=True))
        self._weight = partial(self._objective.token_weight, completions=completions, tokens=self._tokens)
        # Without a KL or entropy term, a completion with no advantage has no gradient. It still counts in the totals.
        needs_all = self._objective.beta > 0 or self._objective.entropy_coef > 0
        self._episodes = [episode for episode in unmasked if episode.advantage != 0 or needs_all]
        self._examples = [episode.example for episode in self._episodes]
        self._batches: list[MicroBatch] = []
        self._budget: Budget | None = None
        # By episode, since the micro-batches may be cut anew between passes.
        self._old: dict[int, Tensor] = {}
        self._reference: dict[int, Tensor] = {}
        self._sums: Counter[str] = Counter()
        self._before_pass = self._sums.copy(), self._old

    def micro_losses(self, budget: Budget) -> list[MicroLoss]:
        """Another budget than the last means that the last pass was given up."""
        if budget == self._budget:
            self._before_pass = self._sums.copy(), self._old
        else:
            self._budget, self._batches = budget, self._policy.scorer.plan(self._examples, budget)
            self._sums, self._old = self._before_pass[0].copy(), self._before_pass[1]
        for batch in self._batches if self._objective.beta > 0 else ():
            if not self._reference.keys() >= set(batch.members):
                self._reference |= self._by_member(batch, self._policy.reference_logprobs(self._examples, batch))
        return [partial(self._loss, batch) for batch in self._batches]

    def _lengths(self, batch: MicroBatch) -> list[int]:
        return [len(self._examples[member].trained) for member in batch.members]

    def _by_member(self, batch: MicroBatch, values: Tensor) -> dict[int, Tensor]:
        return dict(zip(batch.members, values.split(self._lengths(batch)), strict=True))

    def _loss(self, batch: MicroBatch, model: Any) -> Tensor:
        logprobs = self._policy.scorer.logprobs(model, self._examples, batch)
        bonus: Tensor | float = 0.0
        if self._objective.entropy_coef:
            logprobs, entropies = logprobs.unbind(-1)
            bonus = self._objective.entropy_coef * entropies.sum() / self._tokens
        self._old = self._by_member(batch, logprobs.detach()) | self._old
        episodes, lengths = [self._episodes[member] for member in batch.members], self._lengths(batch)

        def per_token(values: list[float]) -> Tensor:
            return logprobs.new_tensor(values).repeat_interleave(torch.tensor(lengths, device=logprobs.device))

        reported = [value for episode in episodes for value in episode.sampler_logprobs or ()]
        losses, figures = self._objective.token_losses(
            logprobs,
            torch.cat([self._old[member] for member in batch.members]),
            per_token([episode.advantage for episode in episodes]),
            torch.cat([self._reference[member] for member in batch.members]) if self._reference else None,
            logprobs.new_tensor(reported) if reported else None,
            lengths,
        )
        self._sums.update({"tokens": len(logprobs), **{name: values.sum().item() for name, values in figures.items()}})
        return (losses * per_token([self._weight(length) for length in lengths])).sum() - bonus

    def idle(self, model: Any) -> Tensor:
        examples, scorer = [Example.of([0], [0])], self._policy.scorer
        return 0 * scorer.logprobs(model, examples, scorer.plan(examples, self._policy.model.budget)[0]).sum()

    def figures(self) -> Figures:
        """The objective's, as means per token over every pass and rank."""
        sums: Counter[str] = Counter()
        for part in self._ranks.gather(self._sums):
            sums.update(part)
        tokens = sums.pop("tokens", 0)
        return {"clip_fraction": 0.0} | {name: total / tokens for name, total in sums.items()}


def is_float32(model: TrainableModel) -> bool:
    with model.autocast():
        rounds = torch.is_autocast_enabled(model.ranks.device.type)
    return not rounds and all(weight.dtype == torch.float32 for weight in model.module.parameters())


def require_small_gap(figures: Figures, settings: GrpoSettings, step: int, *, exact: bool) -> None:
    """Importance sampling corrects for rounding. It can't correct for another policy. `exact`: all is in float32."""
    limit = settings.max_sampler_gap or (0.01 if exact else 0.2)
    if figures.get("sampler_gap", 0) <= limit:
        return
    who, cause = "The sampler", "The model computes differently token by token. Try bf16=False or a lower learning_rate"
    if settings.samples_with_vllm or settings.may_use_unsloth:
        who, cause = "vLLM", "Its weights are stale, or it computes this model differently. Use the built-in sampler"
    raise TrainingError(
        f"{who} is not sampling from the trainer's weights: at step {step} their logprobs differ by "
        f"{figures['sampler_gap']:.3g} a token, and the limit is {limit:g}. This step was not saved. {cause}, or raise "
        "max_sampler_gap if sampler_gap was near the limit from the first step."
    )


def _remove_dropout(model: Any) -> None:
    """With dropout, or noise in a router, the loss would score another policy than the one that sampled."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():
            if ("dropout" in name or "layerdrop" in name) and isinstance(value, float):
                setattr(module, name, 0.0)
        if any("jitter" in name for name in vars(module)):  # PhiMoE's also sets a threshold, so it can't be 0
            module.register_forward_pre_hook(lambda router, _: setattr(router, "training", False))
