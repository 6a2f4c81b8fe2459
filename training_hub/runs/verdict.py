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


def change_between(sign: int, before: float, after: float, first: Rewards, second: Rewards) -> tuple[float, float]:
    """The gain between two evaluations, and its noise. Where rewards were kept, on the prompts that both scored."""
    if not (first and second):
        return sign * (after - before), 0.0
    changes = [b - a for a, b in zip(first, second, strict=False) if a is not None and b is not None]
    if len(changes) < 2:
        return sign * (after - before), math.inf
    return sign * statistics.fmean(changes), STANDARD_ERRORS * statistics.stdev(changes) / math.sqrt(len(changes))


def _judge_held_out(figure: str, sign: int, scores: Sequence[float], by_prompt: Sequence[Rewards]) -> Verdict:
    def change(start: int, end: int) -> tuple[float, float]:
        return change_between(sign, scores[start], scores[end], by_prompt[start], by_prompt[end])

    gain, noise = change(0, -1)
    word = "Yes" if gain > 0.01 * abs(scores[0]) else "No"
    reason = f"On held-out data, the {figure} went from {scores[0]:.3g} to {scores[-1]:.3g}."
    if word == "Yes" and gain <= noise:
        word, reason = "Unclear", reason + " With so few prompts, that is within the noise; hold out more."
    if [reward is None for reward in by_prompt[0]] != [reward is None for reward in by_prompt[-1]]:
        reason += f" On the prompts that were scored both times, it changed by {sign * gain:+.3g}."
    best = max(range(1, len(scores)), key=lambda index: change(0, index)[0])
    (best_gain, _), (setback, noise) = change(0, best), change(-1, best)
    if best_gain > 0 and setback > max(SETBACK * best_gain, noise):
        reason += f" It was better on the way, at {scores[best]:.3g}, so a shorter run may give a better model."
    return Verdict(word, reason)


def _judge_training(figure: str, sign: int, values: Sequence[float]) -> Verdict:
    if len(values) < FEWEST_STEPS:
        return Verdict("Too early to say", f"It takes {FEWEST_STEPS} steps, or two scores on held-out data, to tell.")
    third = len(values) // 3
    first, last = values[:third], values[-third:]
    before, after = statistics.fmean(first), statistics.fmean(last)
    noise = STANDARD_ERRORS * math.sqrt((statistics.variance(first) + statistics.variance(last)) / third)
    gain = sign * (after - before)
    word = "Yes" if gain > noise else "No" if gain <= 0 else "Unclear"
    reason = f"The training {figure} went from {before:.3g} in the first third of the steps to {after:.3g} in the last"
    latest = statistics.fmean(values[-max(third // 4, 3) :])
    if word == "Yes" and sign * (latest - before) <= 0:
        return Verdict("No", f"{reason}, but in the latest steps it has fallen back to {latest:.3g}.")
    return Verdict(word, reason + (", which is within its noise." if word == "Unclear" else "."))


def judge(
    figure: str,
    training: Sequence[float],
    held_out: Sequence[float],
    by_prompt: Sequence[Rewards] = (),
    stale_since: int | None = None,
) -> Verdict:
    """`figure` is "reward" or "loss". Held-out data decides, unless it was last scored at the step `stale_since`."""
    sign = 1 if figure == "reward" else -1
    if len(held_out) > 1 and stale_since is None:
        return _judge_held_out(figure, sign, held_out, by_prompt or [()] * len(held_out))
    verdict = _judge_training(figure, sign, training)
    if len(held_out) > 1:
        remark = f"Held-out data went from {held_out[0]:.3g} to {held_out[-1]:.3g}, but only up to step {stale_since}."
    elif held_out or len(training) < FEWEST_STEPS:
        return verdict
    else:
        remark = "Give eval_data_path to see whether that carries over to other data."
    return Verdict(verdict.word, f"{verdict.reason} {remark}")
