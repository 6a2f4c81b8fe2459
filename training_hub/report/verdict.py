"""Whether a run is learning, in a sentence."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

FEWEST_STEPS = 6
STANDARD_ERRORS = 2
SETBACK = 0.1  # the share of its best gain that a run may give back without remark


@dataclass(frozen=True)
class Verdict:
    word: str
    reason: str


def judge(
    figure: str, training: Sequence[float], held_out: Sequence[float], errors: Sequence[float | None] = ()
) -> Verdict:
    """`figure` is "reward" or "loss". Held-out data decides where there is some; else the training curve's two ends.

    `errors` are the standard errors of the first and last held-out score, where known. None is that of a single row.
    """
    sign = 1 if figure == "reward" else -1
    if len(held_out) > 1:
        before, after = held_out[0], held_out[-1]
        gain = sign * (after - before)
        word = "Yes" if gain > 0.01 * abs(before) else "No"
        reason = f"On held-out data, the {figure} went from {before:.3g} to {after:.3g}."
        noise = STANDARD_ERRORS * math.hypot(*(math.inf if error is None else error for error in errors))
        if word == "Yes" and gain <= noise:
            word, reason = "Unclear", reason + " With so few prompts, that is within the noise; hold out more."
        best = max(held_out[1:], key=lambda value: sign * value)
        if sign * (best - before) > 0 and sign * (best - after) > SETBACK * sign * (best - before):
            reason += f" It was better on the way, at {best:.3g}, so a shorter run may give a better model."
        return Verdict(word, reason)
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
