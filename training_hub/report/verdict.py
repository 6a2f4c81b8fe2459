"""Whether a run is learning, in a sentence."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

FEWEST_STEPS = 6
STANDARD_ERRORS = 2
SETBACK = 0.1  # the share of its best gain that a run may give back without remark
Rewards = Sequence[float | None]
"""One evaluation's reward for each held-out prompt."""


@dataclass(frozen=True)
class Verdict:
    word: str
    reason: str


def _noise(first: Rewards, second: Rewards) -> float:
    """Of the change between two evaluations, which score the same prompts. 0 where their rewards were not kept."""
    if not (first and second):
        return 0.0
    changes = [b - a for a, b in zip(first, second, strict=False) if a is not None and b is not None]
    return STANDARD_ERRORS * statistics.stdev(changes) / math.sqrt(len(changes)) if len(changes) > 1 else math.inf


def _judge_held_out(figure: str, sign: int, scores: Sequence[float], by_prompt: Sequence[Rewards]) -> Verdict:
    before, after = scores[0], scores[-1]
    gain = sign * (after - before)
    word = "Yes" if gain > 0.01 * abs(before) else "No"
    reason = f"On held-out data, the {figure} went from {before:.3g} to {after:.3g}."
    if word == "Yes" and gain <= _noise(by_prompt[0], by_prompt[-1]):
        word, reason = "Unclear", reason + " With so few prompts, that is within the noise; hold out more."
    at = max(range(1, len(scores)), key=lambda index: sign * scores[index])
    best_gain, setback = sign * (scores[at] - before), sign * (scores[at] - after)
    if best_gain > 0 and setback > max(SETBACK * best_gain, _noise(by_prompt[at], by_prompt[-1])):
        reason += f" It was better on the way, at {scores[at]:.3g}, so a shorter run may give a better model."
    return Verdict(word, reason)


def judge(
    figure: str, training: Sequence[float], held_out: Sequence[float], by_prompt: Sequence[Rewards] = ()
) -> Verdict:
    """`figure` is "reward" or "loss". Held-out data decides where there is some; else the training curve's two ends."""
    sign = 1 if figure == "reward" else -1
    if len(held_out) > 1:
        return _judge_held_out(figure, sign, held_out, by_prompt or [()] * len(held_out))
    if len(training) < FEWEST_STEPS:
        return Verdict("Too early to say", f"It takes {FEWEST_STEPS} steps or held-out data to tell.")
    third = len(training) // 3
    first, last = training[:third], training[-third:]
    before, after = statistics.fmean(first), statistics.fmean(last)
    noise = STANDARD_ERRORS * math.sqrt((statistics.variance(first) + statistics.variance(last)) / third)
    gain = sign * (after - before)
    word = "Yes" if gain > noise else "No" if gain <= 0 else "Unclear"
    return Verdict(
        word,
        f"The training {figure} went from {before:.3g} in the first third of the steps to {after:.3g} in the last"
        + (", which is within its noise." if word == "Unclear" else ".")
        + " Give eval_data_path to see whether that carries over to other data.",
    )
