"""`grpo` and `lora_grpo`. A step: sample a group for each prompt, score it, and compare inside the group."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from training_hub.data.cache import cache_folder
from training_hub.data.prompts import Prompt, PromptData
from training_hub.rl.episodes import Player, Rollout
from training_hub.rl.loss import Episode, Policy, group_advantages, has_signal, is_float32, require_small_gap
from training_hub.rl.metrics import SignalWatch, Tally, episode_figures, reward_figures
from training_hub.rl.plan import GrpoPlan
from training_hub.rl.vllm import VllmPlan
from training_hub.sampling.base import Completion, Decoding, Sampler
from training_hub.sampling.builtin import BuiltinSampler
from training_hub.sampling.products import PLAIN, choose_product
from training_hub.sampling.vllm.sampler import VllmSampler
from training_hub.settings.grpo import GrpoSettings
from training_hub.supervisor.link import Link
from training_hub.trainer.loop import Batch, Figures, Learner, train
from training_hub.trainer.loss_scale import overflowed
from training_hub.trainer.order import derive_seed
from training_hub.trainer.plan import Split
from training_hub.trainer.run import Run
from training_hub.trainer.spec import RunSpec
from training_hub.workers import RewardPool, Sample, Score, ToolPool

EXAMPLES_KEPT = 6


def train_grpo(spec: RunSpec[GrpoSettings], link: Link) -> dict[str, Any]:
    run, settings = Run(spec, link), spec.settings
    plan = GrpoPlan(run)
    vllm = VllmPlan(plan) if settings.sampler == "vllm" else None
    with plan.reward_pool() as pool, plan.tool_pool() as tools, run.opened(plan) as finished, ExitStack() as engines:
        if finished:
            return finished
        plan.load_model()
        exact = vllm.options.dtype == "float32" if vllm else is_float32(plan.model)
        learner = Learner(plan, Policy(plan.model, settings, on_policy=exact and not vllm).loss_of)
        run.start(learner)
        sampler: Sampler = engines.enter_context(vllm.sampler()) if vllm else builtin_sampler(plan)

        def update(groups: list[Group]) -> Figures:
            figures = learner.update([each for group in groups for each in group.episodes(settings)])
            require_small_gap(figures, settings, run.step + 1, exact=exact)
            return figures

        return train(run, GrpoTask(plan, sampler, pool, tools), update)


def builtin_sampler(plan: GrpoPlan) -> BuiltinSampler:
    model, run, product = plan.model, plan.run, PLAIN
    if run.ranks.leads and is_float32(model):
        cache = cache_folder(None).with_name("products")
        product = choose_product(model.module, run.folder.path / ".product.json", cache)
    return BuiltinSampler(
        model.module,
        model.budget,
        model.autocast,
        run.warn,
        room=model.sampling_bytes,
        product=run.ranks.from_leader(product),
        on_progress=run.link.beat,
    )


@dataclass(frozen=True)
class Group:
    """The episodes of one prompt."""

    prompt: Prompt
    rollouts: list[Rollout]
    scores: list[Score]

    @property
    def rewards(self) -> list[float | None]:
        return [score.total for score in self.scores]

    @property
    def completions(self) -> list[Completion]:
        """For the backends whose episodes have one turn."""
        return [rollout.turns[0] for rollout in self.rollouts]

    def episodes(self, settings: GrpoSettings) -> list[Episode]:
        """The scored ones."""
        advantages, masks = (
            group_advantages(self.rewards, scale=settings.scales_rewards),
            settings.mask_truncated_completions,
        )
        return [
            Episode(each.example, advantage, each.logprobs, masks and each.truncated)
            for each, advantage in zip(self.rollouts, advantages, strict=True)
            if advantage is not None
        ]

    def rows(self, step: int) -> list[dict[str, Any]]:
        """For completions.jsonl."""
        shared = {"step": step, "prompt": self.prompt.prompt, "ground_truth": self.prompt.ground_truth}
        rows = []
        for each, reward in zip(self.rollouts, self.rewards, strict=True):
            rows.append(shared | {"completion": each.text, "reward": reward, "truncated": each.truncated})
            if each.lost or len(each.messages) > 1 or each.opening not in ([], self.prompt.messages):
                ending = f"lost: {each.lost.kind}" if each.lost else each.limit
                rows[-1] |= {"prompt": each.opening, "messages": each.messages, "ended_by": ending}
        return rows


class GrpoTask:
    """Each step's groups, and the held-out score, under every backend."""

    def __init__(self, plan: GrpoPlan, sampler: Sampler, pool: RewardPool, tools: ToolPool | None = None) -> None:
        self.plan, self.run, self.settings = plan, plan.run, plan.settings
        self.seconds: dict[str, float] = defaultdict(float)
        self._player, self._pool, self._ranks = Player(plan, sampler, tools), pool, plan.run.ranks
        self._watch, self._toolbox = SignalWatch(plan), plan.run.spec.toolbox
        self._awake = sampler.awake if isinstance(sampler, VllmSampler) else nullcontext

    def batch(self, step: int) -> Batch[Group]:
        plan, size = self.plan, self.settings.group_size
        slots = list(enumerate(plan.order.batch(step)))[self._ranks.rank :: self._ranks.size]
        prompts = [(plan.split.data[plan.split.rows[place]], (step, slot)) for slot, place in slots]
        self.seconds.clear()
        groups = self.collect(prompts, size, plan.decoding)
        # The figures are those of the first draw: resampling favours mixed groups, and would bias them.
        figures, samples = self.describe(groups), groups[0].rows(step) if groups else []
        self._watch.observe(figures)
        for attempt in range(self.settings.max_resamples):
            flat = [index for index, group in enumerate(groups) if not has_signal(group.rewards)]
            again = [(prompts[index][0], (*prompts[index][1], attempt)) for index in flat]
            for index, group in zip(flat, self.collect(again, size, plan.decoding), strict=True):
                groups[index] = group
        self._watch.note_size([reward for group in groups for reward in group.rewards])
        return Batch(groups, figures | self.seconds, samples)

    def collect(self, prompts: Sequence[tuple[Prompt, Any]], size: int, decoding: Decoding) -> list[Group]:
        """A scored group of `size` for each (prompt, key). Its samples follow from the seed and the key alone."""
        run, seed, began = self.run, self.settings.seed, time.perf_counter()
        run.phase("sampling")
        groups = [
            [Rollout(prompt, derive_seed(seed, key, n), derive_seed(seed, key, "start")) for n in range(size)]
            for prompt, key in prompts
        ]
        rollouts = [rollout for group in groups for rollout in group]
        try:
            with self._awake():
                self._player.play(rollouts, decoding)
        except FloatingPointError:
            if self.plan.model.precision == torch.float16:
                raise overflowed(f"while sampling after step {run.step}") from None
            raise run.diverged(f"the model's logits after step {run.step}") from None
        sampled_at = time.perf_counter()

        run.phase("scoring rewards")
        run.require_folder()  # a failing reward is recorded there
        scores = self._score(rollouts)
        self.seconds["sampling_time_s"] += sampled_at - began - self._player.waited_s
        self.seconds["reward_time_s"] += time.perf_counter() - sampled_at
        if self._toolbox:
            self.seconds["tool_time_s"] += self._player.waited_s
        return [Group(group[0].prompt, group, [scores[rollout] for rollout in group]) for group in groups]

    def _score(self, rollouts: list[Rollout]) -> dict[Rollout, Score]:
        toolbox, whole = self._toolbox, [rollout for rollout in rollouts if not rollout.lost]
        own = {toolbox.name: [rollout.reward for rollout in whole]} if toolbox and toolbox.has_reward else {}
        scores = (
            self._pool.score(list(map(self._sample, whole)), self.run.step + 1, self.plan.steps, own) if whole else []
        )
        lost = {each: Score(None, {}, each.lost.message) for each in rollouts if each.lost}
        return dict(zip(whole, scores, strict=True)) | lost

    def _sample(self, rollout: Rollout) -> Sample:
        prompt, messages = rollout.prompt, [*rollout.opening, *rollout.messages]
        is_text = isinstance(prompt.prompt, str) and not self.settings.conversational_rewards
        shown = (
            rollout.opening[-1]["content"]
            if is_text and self._toolbox
            else prompt.prompt
            if is_text
            else rollout.opening
        )
        # Where the rows have a column of that name, a reward of single turns still gets the column.
        columns = prompt.columns | ({"messages": messages} if self._toolbox and "messages" in prompt.columns else {})
        return Sample(
            shown,
            rollout.text,
            [rollout.ids[at] for at in rollout.trained],
            prompt.ground_truth,
            prompt.data_source,
            columns,
            messages,
            rollout.messages if self._toolbox else (),
            rollout.environment,
        )

    def describe(self, groups: Sequence[Group]) -> Figures:
        """The figures of all ranks' groups."""
        mine = [(group.scores, list(map(Tally.of, group.rollouts))) for group in groups]
        everyone = [group for part in self._ranks.gather(mine) for group in part]
        tallies = [tally for _, group in everyone for tally in group]
        return reward_figures([scores for scores, _ in everyone]) | episode_figures(tallies, self.settings.has_turns)

    def evaluate(self) -> Figures:
        return self.plan.score_held_out(self._evaluate)

    def _evaluate(self, split: Split[PromptData]) -> Figures:
        """Each prompt's likeliest completion, so that two evaluations differ by the weights alone."""
        prompts = [(split.data[row], row) for row in split.rows[self._ranks.rank :: self._ranks.size]]
        groups = self.collect(prompts, 1, replace(self.plan.decoding, temperature=0))
        figures = self.describe(groups)
        examples = [row for group in groups[:EXAMPLES_KEPT] for row in group.rows(self.run.step)]
        kept = ("reward/", "unscored", *(("turns", "tool_") if self._toolbox else ()))
        parts = {f"eval_{name}": value for name, value in figures.items() if name.startswith(kept)}
        mine = {row: group.rewards[0] for (_, row), group in zip(prompts, groups, strict=True)}
        by_row = {row: reward for part in self._ranks.gather(mine) for row, reward in part.items()}
        rewards = [by_row[row] for row in split.rows]
        return {"eval_reward": figures["mean_reward"], **parts, "examples": examples, "rewards": rewards}
