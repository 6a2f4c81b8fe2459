"""The files in `released/` were written by 0.1.0 on Python 3.11. Only the paths in their JSON were replaced."""

import asyncio
import base64
import json
import pickle
import sys
from pathlib import Path

import pytest

from training_hub import workers
from training_hub.cli import main

RELEASED = Path(__file__).parent / "released"
pytestmark = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the files hold bytecode")


def test_stored_failures_replay(capsys):
    pytest.importorskip("math_verify")
    assert main(["replay", str(RELEASED / "reward_failures.jsonl"), "--json"]) == 1
    rows = sorted(map(json.loads, capsys.readouterr().out.splitlines()), key=lambda row: row["line"])
    assert [(row["reward"], row["error"].splitlines()[-1].partition(":")[0]) for row in rows] == [
        ("inverse", "ZeroDivisionError"),
        ("batch", "ZeroDivisionError"),
        ("mixed", "ZeroDivisionError"),
        ("number_match", "ValueError"),
        ("math_equivalence", "ValueError"),
        ("inverse", "ValueError"),
    ]


def unpickle(name):
    return pickle.loads(base64.b64decode(json.loads((RELEASED / "pickles.json").read_text())[name]))


def test_pickled_guards_and_ready_rewards_still_score():
    with unpickle("guard") as length, unpickle("async_guard") as awaited:
        assert [length("abc"), length(None), asyncio.run(awaited("ab"))] == [3, 0, 2]
    with unpickle("format_reward") as shape, unpickle("json_schema_reward") as fits:
        assert [shape("", "aa"), shape("", "b"), fits("", "1"), fits("", "[]")] == [1, 0, 1, 0]
    assert unpickle("exact_match")("", "paris", "Paris") == 1
    assert unpickle("math_equivalence").__name__ == "math_equivalence"


def test_the_old_package_name_imports():
    from training_hub.rollouts.rewards import RewardPool, guard

    assert (guard, RewardPool) == (workers.guard, workers.RewardPool)
