"""A conversation with a model, rendered, sampled and given its tools as an episode of GRPO is."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from training_hub.data.messages import Message
from training_hub.data.replies import parse_reply
from training_hub.data.rows import BrokenRow
from training_hub.dispatch import make_spec
from training_hub.errors import DataError
from training_hub.evaluation.scoring import Trial
from training_hub.rl.episodes import Player, Rollout
from training_hub.rl.grpo import builtin_sampler
from training_hub.rl.plan import GrpoPlan
from training_hub.settings.evaluate import EvaluateSettings
from training_hub.supervisor.link import Link
from training_hub.trainer.order import derive_seed

# A plan needs a row and a reward. The row shows at once whether the template takes the system turn and the tools.
PROBE = {"data_path": [{"messages": [{"role": "user", "content": "Hello"}]}], "reward_fn": "exact_match"}


class _Quiet(Link):
    def notice(self, text: str) -> None:
        """Those of a plan are about its data."""


class Conversation:
    def __init__(self, plan: GrpoPlan, player: Player, temperature: float) -> None:
        self._plan, self._player, self._probe = plan, player, plan.split.data[0]
        self._decoding = replace(plan.decoding, temperature=temperature)
        self.clear()

    def clear(self) -> None:
        self.messages: list[Message] = self._probe.messages[:-1]

    def say(self, text: str) -> Rollout:
        """The model's replies, with the results of the tools that it called. A lost exchange is not remembered."""
        plan, messages = self._plan, [*self.messages, {"role": "user", "content": text}]
        try:
            ids = plan.encode(messages, self._probe.tools)
        except BrokenRow as error:
            raise DataError(f"The conversation can't go on: {error}. Type /clear, or lower --max-tokens.") from None
        prompt = replace(self._probe, ids=ids, prompt=messages, messages=messages)
        rollout = Rollout(prompt, derive_seed(plan.settings.seed, len(messages)))
        try:
            self._player.play([rollout], self._decoding)
        except FloatingPointError:
            raise plan.run.diverged("its logits") from None
        reply = parse_reply(rollout.text)
        if reply.reasoning and rollout.messages[-1]["role"] == "assistant" and "tool_calls" not in rollout.messages[-1]:
            rollout.messages[-1] |= {"content": reply.answer.lstrip(), "reasoning_content": reply.reasoning}
        if not rollout.lost and not rollout.limit:
            self.messages = [*messages, *rollout.messages]
        return rollout


@contextmanager
def conversation(arguments: Mapping[str, Any]) -> Iterator[Conversation]:
    """`arguments` are those of `evaluate`, without the data and the reward."""
    settings: Any = EvaluateSettings.parse({**arguments, **PROBE})
    with tempfile.TemporaryDirectory(prefix="training-hub-chat-") as folder:
        spec, _ = make_spec(*settings.as_training(settings.model_path, folder), trains=False)
        plan = GrpoPlan(Trial(spec, _Quiet()))
        with plan.tool_pool(seats=1) as tools:
            plan.load_model()
            yield Conversation(plan, Player(plan, builtin_sampler(plan), tools), settings.sampling_temperature)
