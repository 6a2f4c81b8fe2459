"""The statistics, against enumeration, tables and the textbook's plain forms."""

import statistics
from itertools import combinations

import pytest

from training_hub.evaluation.figures import mean_and_error, paired, pass_at, reward_summary, student_reach


@pytest.mark.parametrize("k", [1, 2, 4])
def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_pass(k):
    groups = [[0, 0.99, 1, 2, 0], [0, 0, 0, 0, 0], [1, 0, 0, 0, -1]]
    draws = [max(draw) >= 1 for group in groups for draw in combinations(group, k)]
    assert pass_at(groups, k) == pytest.approx(statistics.fmean(draws))


def test_the_error_counts_prompts_and_not_their_samples():
    once, repeated = ([[reward] * samples for reward in (0, 1, 1, 0.5)] for samples in (1, 6))
    assert reward_summary(repeated, 6)["standard_error"] == pytest.approx(statistics.stdev([0, 1, 1, 0.5]) / 2)
    assert reward_summary(once, 1)["standard_error"] == pytest.approx(reward_summary(repeated, 6)["standard_error"])
    assert [name for name in reward_summary(repeated, 6) if "@" in name] == ["pass@1", "pass@2", "pass@4"]


def test_unscored_samples_count_nowhere():
    found = reward_summary([[1, 0], [1, None], [None, None], [0, 0]], 2)
    assert (found["mean_reward"], found["pass@1"], found["pass@2"], found["signal_share"]) == (0.4, 0.5, 0.5, 0.25)


def test_the_weighted_error_is_close_to_the_jackknifes():
    values, weights = [n * 7 % 11 for n in range(200)], [1 + n % 5 for n in range(200)]
    without = [statistics.fmean(values[:n] + values[n + 1 :], weights[:n] + weights[n + 1 :]) for n in range(200)]
    assert mean_and_error(values, weights)[1] == pytest.approx(statistics.pstdev(without) * 199**0.5, rel=0.01)


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 12.706), (2, 4.303), (5, 2.571), (30, 2.042), (1000, 1.962)])
def test_students_quantile(degrees, tabled):
    assert student_reach(degrees) == pytest.approx(tabled, abs=5e-4)


def test_the_paired_interval_of_students_own_data():
    extra_sleep = [1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4]
    assert paired(extra_sleep, [1] * 10)["difference_interval"] == pytest.approx([0.7001, 2.4599], abs=1e-4)
    assert paired([1.0], [1])["difference_interval"] is None
