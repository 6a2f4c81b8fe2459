"""Playing episodes: the model's turn, then its tools' or its environment's, until one of them is done."""

import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from training_hub.data.messages import Message
from training_hub.data.prompts import Prompt
from training_hub.data.replies import Reply, ReplyParser
from training_hub.data.rows import BrokenRow
from training_hub.models.logprobs import Example
from training_hub.rl.plan import GrpoPlan
from training_hub.sampling.base import Completion, Decoding, Request, Sampler, cut_at_stop_text
from training_hub.trainer.order import derive_seed
from training_hub.workers import ToolPool
from training_hub.workers.calls import Failure, Outcome
from training_hub.workers.host import Snapshot
from training_hub.workers.scheduler import PROGRESS_EVERY_S
from training_hub.workers.tools import Seat

PATIENCE_S = 2.0
"""A batch waits so long for a further result. What shares a batch changes the logits by rounding, so a run repeats
bit for bit only while no tool is left behind."""
MALFORMED = "Error: the tool call could not be parsed."


@dataclass(eq=False)
class Rollout:
    """An episode as it was played: one growing list of token ids. A plain completion is one of a single turn."""

    prompt: Prompt
    seed: int = 0
    group_seed: int = 0
    ids: list[int] = field(default_factory=list)
    trained: list[int] = field(default_factory=list)
    """The positions in `ids` that the model sampled."""
    turns: list[Completion] = field(default_factory=list)
    text: str = ""
    """The last reply."""
    opening: list[Message] = field(default_factory=list)
    """The prompt, with what the environment added."""
    messages: list[Message] = field(default_factory=list)
    """All that followed it."""
    tool_calls: int = 0
    tool_errors: int = 0
    limit: Literal["max_turns", "context"] | None = None
    """What ended it, if it wanted to go on."""
    lost: Failure | None = None
    reward: Outcome = field(default_factory=Outcome)
    """The environment's own."""
    environment: Snapshot | None = None

    @property
    def truncated(self) -> bool:
        return self.limit == "context" or any(turn.truncated for turn in self.turns)

    @property
    def example(self) -> Example:
        return Example(self.ids, self.trained)

    @property
    def logprobs(self) -> list[float]:
        return [value for turn in self.turns for value in turn.logprobs]


Script = Generator[Future[Any] | Request, Any, Any]
"""An episode's course. It yields what it waits for, a worker's reply or the model's, and is sent that."""


class _Lost(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Player:
    def __init__(self, plan: GrpoPlan, sampler: Sampler, tools: ToolPool | None) -> None:
        self._plan, self._sampler, self._tools = plan, sampler, tools
        self._parser = ReplyParser(plan.tokenizer)
        self._snapshots = any(reward.form.slot_of("environment") for reward in plan.run.spec.rewards)
        self.waited_s = 0.0
        """For workers, in the last `play`."""

    def play(self, rollouts: Sequence[Rollout], decoding: Decoding) -> None:
        """Samples a turn for all that are ready, again and again. An episode that ends gives its seat to the next."""
        unstarted = deque(rollouts)
        free: deque[Seat | None] = deque(self._tools.seats if self._tools else [None] * len(rollouts))
        place = {rollout: number for number, rollout in enumerate(rollouts)}
        playing: dict[Rollout, tuple[Script, Seat | None]] = {}
        ready: dict[Rollout, Request] = {}
        pending: dict[Future[Any], Rollout] = {}
        slow: set[Future[Any]] = set()
        self.waited_s = 0.0

        def advance(rollout: Rollout, answer: Any) -> None:
            try:
                wanted = playing[rollout][0].send(answer)
            except StopIteration:
                return free.append(playing.pop(rollout)[1])
            if isinstance(wanted, Request):
                ready[rollout] = wanted
            else:
                pending[wanted] = rollout

        while unstarted or playing:
            if unstarted and free:
                rollout, seat = unstarted.popleft(), free.popleft()
                playing[rollout] = self._script(rollout, seat, decoding), seat
                advance(rollout, None)
            elif done := self._arrivals(list(pending), slow, can_go_on=bool(ready)):
                for future in done:
                    advance(pending.pop(future), future.result())
            else:
                slow = set(pending)
                batch = [(rollout, ready.pop(rollout)) for rollout in sorted(ready, key=place.__getitem__)]
                for (rollout, _), completion in zip(batch, self._sample(batch, decoding), strict=True):
                    advance(rollout, completion)

    def _arrivals(self, pending: list[Future[Any]], slow: set[Future[Any]], can_go_on: bool) -> set[Future[Any]]:
        """Some replies of workers, or none if the model should go on without them."""
        if not self._tools or not pending:
            return set()
        began, patience = time.monotonic(), 0.0 if slow.issuperset(pending) else PATIENCE_S
        while not (
            done := wait(
                pending, min(patience, PROGRESS_EVERY_S) if can_go_on else PROGRESS_EVERY_S, FIRST_COMPLETED
            ).done
        ):
            self._tools.report_progress()
            if can_go_on and time.monotonic() - began >= patience:
                break
        self._tools.report_progress()
        self.waited_s += time.monotonic() - began
        return done

    def _sample(self, batch: list[tuple[Rollout, Request]], decoding: Decoding) -> list[Completion]:
        """The members of a group that start alike make one request."""
        runs = groupby(batch, lambda pair: (pair[0].group_seed, pair[1].prompt, id(pair[1].past)))
        alike = [[request for _, request in run] for _, run in runs]
        requests = [Request(same[0].prompt, [each.seeds[0] for each in same], same[0].past) for same in alike]
        return [
            cut_at_stop_text(each, decoding) for group in self._sampler.sample(requests, decoding) for each in group
        ]

    def _script(self, rollout: Rollout, seat: Seat | None, decoding: Decoding) -> Script:
        rollout.ids, rollout.opening = list(rollout.prompt.ids), rollout.prompt.messages
        try:
            if seat:
                yield from self._reset(rollout, seat)
            yield from self._turns(rollout, seat, decoding)
            if seat and self._tools and self._tools.toolbox.has_environment:
                rollout.reward, pickled = yield from _ask(seat, "finish", self._snapshots)
                rollout.environment = pickled and Snapshot(pickled)
        except _Lost as lost:
            assert seat and self._tools
            rollout.lost, run = lost.failure, self._plan.run
            run.require_folder()
            shown = {"prompt": rollout.opening, "completion": rollout.text, "messages": rollout.messages}
            self._tools.record(seat, lost.failure, step=run.step + 1, **shown)

    def _reset(self, rollout: Rollout, seat: Seat) -> Script:
        prompt, plan = rollout.prompt, self._plan
        row = {**prompt.columns, "prompt": prompt.prompt}
        if text := (yield from _ask(seat, "reset", row, rollout.group_seed, rollout.seed)):
            *earlier, last = prompt.messages
            rollout.opening = [*earlier, last | {"content": last["content"] + text}]
            try:
                rollout.ids = plan.encode(rollout.opening, prompt.tools)
            except BrokenRow as error:
                raise _Lost(Failure("value", f"The text from reset can't be used: {error}.")) from None
        elif not any(message["content"].strip() for message in prompt.messages):
            raise _Lost(Failure("value", "The row has no prompt, and reset returned no text. Give one of them."))

    def _turns(self, rollout: Rollout, seat: Seat | None, decoding: Decoding) -> Script:
        plan, past, seed = self._plan, None, rollout.seed
        while True:
            turn: Completion = yield Request(list(rollout.ids), [seed], past)
            past, turn.past = turn.past, None  # so that the cache goes when the episode ends
            said = turn.ids[:-1] if turn.ids[-1] in decoding.stop_ids else turn.ids
            reply = rollout.text = self._parser.parse(rollout.ids, said, rollout.prompt.tools)
            rollout.trained += range(len(rollout.ids), len(rollout.ids) + len(turn.ids))
            rollout.ids += turn.ids
            rollout.turns.append(turn)
            rollout.messages.append(_as_message(reply, runs_calls=bool(seat and rollout.prompt.tools)))
            if not seat or not (answers := (yield from self._answers(rollout, seat, reply))):
                return
            rollout.messages += answers
            if len(rollout.turns) == plan.settings.max_turns:
                rollout.limit = "max_turns"
                return
            between = plan.joiner.between(turn.ids[-1], answers)
            if len(rollout.ids) + len(between) + decoding.max_tokens > plan.longest_episode:
                rollout.limit = "context"
                return
            rollout.ids += between
            seed = derive_seed(rollout.seed, len(rollout.turns))

    def _answers(self, rollout: Rollout, seat: Seat, reply: Reply) -> Script:
        """The results of the reply's calls, or else the environment's response. None ends the episode."""
        assert self._tools
        names = [tool["function"]["name"] for tool in rollout.prompt.tools or ()]
        if not (names and (reply.calls or reply.malformed)):
            text = (yield from _ask(seat, "respond", reply.answer)) if self._tools.toolbox.responds else None
            return None if text is None else [{"role": "user", "content": text}]
        results = []
        for call in reply.calls:
            if (name := call["name"]) in names:
                results.append((name, *(yield from _ask(seat, "call", name, call["arguments"]))))
            else:
                results.append(("error", f"Error: there is no tool {name[:80]!r}. Use: {', '.join(names)}.", True))
        results += [("error", MALFORMED, True)] if reply.malformed else []
        rollout.tool_calls += len(results)
        rollout.tool_errors += sum(failed for _, _, failed in results)
        return [{"role": "tool", "name": name, "content": text} for name, text, _ in results]


def _ask(seat: Seat, *step: Any) -> Script:
    reply = yield seat.ask(*step)
    if reply.failure:
        raise _Lost(reply.failure)
    return reply.result


def _as_message(reply: Reply, runs_calls: bool) -> Message:
    if not (runs_calls and reply.calls):
        return {"role": "assistant", "content": str(reply)}
    calls = [{"type": "function", "function": call} for call in reply.calls]
    reasoning = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    return {"role": "assistant", "content": reply.content, **reasoning, "tool_calls": calls}
