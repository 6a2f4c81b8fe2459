"""All that a GRPO run settles before the weights load or the output folder is touched."""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from training_hub.data.messages import Message
from training_hub.data.prompts import PromptData, prepare_prompts
from training_hub.data.renderer import Renderer
from training_hub.data.rows import BrokenRow
from training_hub.data.turns import TurnJoiner
from training_hub.errors import ArgumentError
from training_hub.sampling.base import Decoding, stop_text_finder
from training_hub.settings.grpo import GrpoSettings
from training_hub.trainer.optimizer import build_schedule
from training_hub.trainer.order import Order
from training_hub.trainer.plan import Plan
from training_hub.trainer.run import Run
from training_hub.workers import RewardPool, ToolPool
from training_hub.workers.limits import Limits

LONGEST_EPISODE = 32768


class GrpoPlan(Plan[PromptData]):
    settings: GrpoSettings

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        settings, prompts = self.settings, len(self.split.rows)
        self.stop_ids = self.model.source.stop_ids(self.check_prompts())
        self.decoding = Decoding(
            settings.max_tokens,
            settings.temperature,
            frozenset(self.stop_ids),
            settings.top_p,
            settings.top_k,
            settings.min_p,
            stop_text_finder(self.tokenizer, settings.stop) if settings.stop else None,
            keeps_past=settings.has_turns,
        )
        if settings.prompt_batch_size > prompts and settings.given("prompt_batch_size"):
            run.notice(f"There are {prompts} prompts, fewer than prompt_batch_size, so each step takes them all.")
        self.order = Order(prompts, min(settings.prompt_batch_size, prompts), settings.seed, full_batches=True)
        self.steps = self.order.steps_for(settings.num_epochs) if settings.num_epochs else settings.num_iterations
        self.passes = settings.num_passes
        self.schedule = build_schedule(settings, self.steps, self.passes)
        if settings.saves_per_epoch:
            self.save_steps = max(self.order.steps_for(1) // settings.saves_per_epoch, 1)
        self.depends_on("reward", run.spec.rewards)
        if settings.has_turns or not run.trains:
            self.longest_episode = self._episode_limit()
        if toolbox := run.spec.toolbox:
            self.joiner = TurnJoiner(self._renderer, toolbox.schemas, self.stop_ids)
            self.depends_on("tools", toolbox.identity)

    def prepare(self, settings: GrpoSettings) -> PromptData:
        link, toolbox = self.run.link, self.run.spec.toolbox
        return prepare_prompts(
            settings,
            self.tokenizer,
            on_progress=link.beat,
            notice=link.notice,
            as_tool_calls=settings.scores_tool_calls,
            tools=toolbox.schemas if toolbox else None,
            may_be_empty=bool(toolbox and toolbox.has_environment),
        )

    def check_prompts(self) -> list[int]:
        """Against the rewards and the model. Returns the ids with which their template ends a turn."""
        data = self.split.data
        for reward in self.run.spec.rewards:
            reward.require_columns(data[0].columns)
        longest = int(data.lengths.max()) + self.settings.max_tokens
        self.model.source.require_room(longest, "max_tokens or max_prompt_length", self.run.warn)
        return list(data.stop_token_ids)

    @cached_property
    def longest_prompt(self) -> int:
        return max(int(split.data.lengths.max()) for split in self.splits)

    def _episode_limit(self) -> int:
        source, asked = self.model.source, self.settings.max_episode_tokens
        first_turn = self.longest_prompt + self.settings.max_tokens
        if asked is None:
            context = getattr(source.config.get_text_config(), "max_position_embeddings", None) or LONGEST_EPISODE
            return max(min(context, LONGEST_EPISODE), first_turn)
        if asked < first_turn:
            raise ArgumentError(
                f"max_episode_tokens={asked} has no room for a first turn: the longest prompt and max_tokens make "
                f"{first_turn}. Raise it."
            )
        source.require_room(asked, "max_episode_tokens", self.run.warn)
        return asked

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(self.tokenizer, self.settings.chat_template_kwargs)

    def encode(self, messages: list[Message], tools: Any) -> list[int]:
        """A prompt that an environment has added to, or that was typed."""
        limit = min(self.settings.max_prompt_length, self.longest_episode - self.settings.max_tokens)
        ids = self._renderer.ids(self._renderer.encoder.head(self._renderer.prompt(messages, tools), limit))
        if len(ids) > limit:
            raise BrokenRow(f"the prompt has over {limit} tokens, which max_prompt_length and max_episode_tokens allow")
        return list(ids.tolist())

    def tool_pool(self, seats: int | None = None) -> AbstractContextManager[ToolPool | None]:
        settings, run = self.settings, self.run
        if run.spec.toolbox is None:
            return nullcontext()
        run.link.phase("loading the tools")
        limits = Limits(settings.tool_timeout, max(10 * settings.tool_timeout, 60), 1, settings.tool_memory_mb)
        prompts = min(settings.prompt_batch_size, len(self.split.rows))
        held_out = [len(split.rows) for split in self.held_out_sets.values()]
        most = seats or max([-(-prompts // run.ranks.size) * settings.group_size, *held_out])
        return ToolPool(
            run.spec.toolbox, limits, min(settings.concurrency, most), run.folder.reward_failures, run.link.beat
        )

    def reward_pool(self) -> RewardPool:
        settings, run = self.settings, self.run
        run.link.phase("loading the reward")
        return RewardPool(
            run.spec.rewards,
            timeout=settings.reward_timeout,
            load_timeout=settings.reward_load_allowance,
            workers=settings.reward_workers,
            memory_limit_mb=settings.reward_memory_mb,
            failures_path=run.folder.reward_failures,
            on_progress=run.link.beat,
        )
