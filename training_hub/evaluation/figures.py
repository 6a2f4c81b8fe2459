"""What the rows' scores say: a mean and its error, pass@k, and the difference between two models."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

CONFIDENCE = 0.95
PASSES_AT = 1.0


def mean_and_error(values: Sequence[float], weights: Sequence[int]) -> tuple[float, float | None]:
    """Each value is the mean over a row's samples or tokens. Those are not independent, so the rows are the units."""
    mean, rows = statistics.fmean(values, weights), len(values)
    if rows < 2:
        return mean, None
    squares = math.fsum((weight * (value - mean)) ** 2 for value, weight in zip(values, weights, strict=True))
    return mean, math.sqrt(squares * rows / (rows - 1)) / sum(weights)


def pass_at(groups: Sequence[Sequence[float]], k: int) -> float | None:
    """The chance that one of k samples passes, unbiased (Chen et al. 2021), over the groups that have k or more."""
    chances = [
        1 - math.comb(sum(reward < PASSES_AT for reward in group), k) / math.comb(len(group), k)
        for group in groups
        if len(group) >= k
    ]
    return statistics.fmean(chances) if chances else None


def reward_summary(rewards: Sequence[Sequence[float | None]], samples: int) -> dict[str, Any]:
    """Some sample must have a score."""
    groups = [scored for group in rewards if (scored := [reward for reward in group if reward is not None])]
    mean, error = mean_and_error(list(map(statistics.fmean, groups)), list(map(len, groups)))
    passes = {f"pass@{2**power}": pass_at(groups, 2**power) for power in range(samples.bit_length())}
    mixed = sum(len(set(group)) > 1 for group in groups) / len(rewards)
    return {"mean_reward": mean, "standard_error": error, **passes, "signal_share": mixed if samples > 1 else None}


def paired(changes: Sequence[float], weights: Sequence[int]) -> dict[str, Any]:
    """From each row's change between two models, with Student's interval."""
    mean, error = mean_and_error(changes, weights)
    reach = None if error is None else error * student_reach(len(changes) - 1)
    interval = None if reach is None else [mean - reach, mean + reach]
    return {"difference": mean, "difference_error": error, "difference_interval": interval, "pairs": len(changes)}


def student_reach(degrees: int) -> float:
    """The t within which `CONFIDENCE` of Student's distribution lies."""

    def within(angle: float) -> float:
        """For t = sqrt(degrees) * tan(angle): Abramowitz and Stegun 26.7.3 and 26.7.4."""
        odd = degrees % 2
        total, term = 0.0, math.cos(angle) ** odd
        for power in range(odd, degrees - 1, 2):
            total += term
            term *= (power + 1) / (power + 2) * math.cos(angle) ** 2
        return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total

    low, high = 0.0, math.pi / 2
    while high - low > 1e-12:
        middle = (low + high) / 2
        low, high = (middle, high) if within(middle) < CONFIDENCE else (low, middle)
    return math.sqrt(degrees) * math.tan(low)
