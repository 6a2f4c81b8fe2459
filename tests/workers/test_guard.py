import asyncio
import functools
import gc
import inspect
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest

from tests.workers.support import is_gone, must_end, train_on_trl, wait_until
from training_hub.errors import ArgumentError, RewardError
from training_hub.workers import guard


def test_it_keeps_name_signature_and_form_through_pickle():
    def compute_score(data_source, solution_str, ground_truth, extra_info=None):
        """The doc."""
        return {"score": int(solution_str) == ground_truth, "pred": solution_str}

    with pickle.loads(pickle.dumps(guard(compute_score, unscored={"score": -1, "pred": ""}))) as guarded:
        assert (guarded.__name__, guarded.__doc__) == ("compute_score", "The doc.")
        assert inspect.signature(guarded) == inspect.signature(compute_score)
        assert not inspect.iscoroutinefunction(guarded)
        assert guarded("math", "7", 7) == {"score": 1.0, "pred": "7"}
        assert guarded(data_source="math", solution_str="seven", ground_truth=7) == {"score": -1, "pred": ""}


def test_threads_share_it_and_its_worker_outlives_them():
    with guard(lambda text: os.getpid() * 100 + int(text), workers=1) as guarded:
        with ThreadPoolExecutor(8) as threads:
            values = list(threads.map(guarded, map(str, range(40))))
        assert values == [guarded("0") + number for number in range(40)]


def test_async_stays_async_and_works_from_one_loop_after_another():
    async def judge(trajectory):
        await asyncio.sleep(trajectory["wait"])
        return 1

    async def rollouts(*waits):
        return await asyncio.gather(*(guarded({"wait": wait}) for wait in waits))

    guarded = guard(judge, timeout=1, unscored=0)
    assert inspect.iscoroutinefunction(guarded)
    assert asyncio.iscoroutinefunction(functools.partial(guarded))
    with must_end(guarded):
        assert asyncio.run(rollouts(0, 1000, 0)) == [1, 0, 1]
        assert asyncio.run(rollouts(0)) == [1]


def test_call_async_leaves_the_loop_free(tmp_path):
    def wait_for_flag():
        while not (tmp_path / "flag").exists():
            time.sleep(0.01)
        return 1

    async def main():
        asyncio.get_running_loop().call_later(0.1, (tmp_path / "flag").touch)
        return await guarded.call_async()

    with guard(wait_for_flag) as guarded:
        assert asyncio.run(main()) == 1


def test_a_reward_that_only_fails_stops_the_run():
    with guard(lambda text: 1 / int(text), stop_after=3) as guarded:
        assert [guarded(text) for text in "00100"] == [None, None, 1, None, None]
        with pytest.raises(RewardError, match=r"(?s)3 samples in a row.*ZeroDivisionError"):
            guarded("0")
    with guard(lambda **kwargs: kwargs["typo"]) as guarded, pytest.raises(RewardError, match="KeyError: 'typo'"):
        guarded(completions=["a", "b"])


def test_closing_ends_a_call_in_another_thread(tmp_path):
    guarded = guard(lambda: (tmp_path / "called").touch() or time.sleep(1000))
    with ThreadPoolExecutor(1) as thread, guarded:
        call = thread.submit(guarded)
        wait_until((tmp_path / "called").exists)
    with pytest.raises(RewardError, match="closed during a call"):
        call.result()


def test_a_dropped_guard_ends_its_worker():
    pid = guard(lambda: os.getpid())()
    gc.collect()
    wait_until(lambda: is_gone(pid))


def test_as_a_decorator_in_a_module_and_in_a_fork(tmp_path):
    (tmp_path / "decorated.py").write_text(
        "import threading\n"
        "from training_hub.workers import guard\n"
        "@guard(timeout=60)\n"
        "def reward(text):\n"
        "    with LOCK: return len(text)\n"
        "LOCK = threading.Lock()\n"
    )
    script = (
        "import os, sys, decorated\n"
        "print(decorated.reward('a'), flush=True)\n"
        "if not os.fork(): print(decorated.reward('bb')); sys.exit()\n"
        "os.wait(); print(decorated.reward('ccc'))\n"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True, timeout=120)
    assert printed.split() == ["1.0", "2.0", "3.0"]


@pytest.mark.parametrize("options", [{"timeout": -1}, {"timeout": None}, {"unscored": "0"}, {"stop_after": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        guard(len, **options)


@pytest.mark.skipif(version("trl") == "0.20.0", reason="it has neither async rewards nor log_metric")
def test_inside_trl(tiny_llama, tmp_path):
    def length(completions, ground_truth, trainer_state, log_metric, log_extra, **kwargs):
        if "crash" in completions:
            os._exit(1)
        log_metric("imported_torch", "torch" in sys.modules)
        log_extra("upper", [text.upper() for text in completions])
        return [
            len(text) * int(truth) * trainer_state.max_steps
            for text, truth in zip(completions, ground_truth, strict=True)
        ]

    async def judge(completions, **kwargs):
        return [None if text == "crash" else 1 for text in completions]

    with guard(length) as first, guard(judge) as second:
        trainer = train_on_trl(tiny_llama, tmp_path, [first, second], ["a", "crash", "bb", "ccc"])
    logged = trainer.state.log_history[0]
    assert (logged["rewards/length/mean"], logged["rewards/judge/mean"], logged["imported_torch"]) == (14, 1, 0)
    assert list(trainer._logs["advantages"]) == pytest.approx([-1, 0, 0, 1], abs=1e-3)
    assert list(trainer._logs["extra"]["upper"]) == ["A", None, "BB", "CCC"]
