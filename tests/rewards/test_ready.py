import importlib.util
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.workers.support import BACKTRACKING, TRIGGER, pool_of, sample, samples, totals
from training_hub import rewards
from training_hub.errors import ArgumentError
from training_hub.workers import pack_rewards


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (" Paris\n", "Paris"),
        (r"\boxed{1}, no: \boxed{\frac{1}{2}}.", r"\frac{1}{2}"),
        (r"\boxed{\{1}", r"\{1"),
        (r"<think>\boxed{1}</think> <answer> 2 </answer>", "2"),
        (r"<think>maybe \boxed{1}", ""),
        ("so 3 + 4\n#### 7", "7"),
        ("#### Step 1\nseven", "#### Step 1\nseven"),
        (r"\boxed{7", r"\boxed{7"),
    ],
)
def test_final_answer(text, answer):
    assert rewards.final_answer(text) == answer


def test_exact_match():
    pairs = [("New  York ", "New York"), ("7", 7), ("0", 0), ("b", ["a", "b"]), ("e\u0301", "é"), ("paris", "Paris")]
    assert [rewards.exact_match("", *pair) for pair in pairs] == [1, 1, 1, 1, 1, 0]
    assert rewards.exact_match("", "paris", "Paris", ignore_case=True) == 1


@pytest.mark.parametrize("reward", [rewards.exact_match, rewards.number_match])
@pytest.mark.parametrize("truth", [None, "", [], float("nan")])
def test_a_missing_ground_truth_is_an_error_and_not_a_score(reward, truth):
    with pytest.raises(ValueError, match="ground_truth"):
        reward("", "", truth)


@pytest.mark.parametrize(
    ("text", "truth", "score"),
    [
        ("It costs $1,234.50.", 1234.5, 1),
        ("3 + 4 = 7", "working\n#### 7", 1),
        ("7, or else 8", 7, 0),
        ("pages 3-5", 5, 1),
        ("a loss of -$5", -5, 1),
        ("\N{MINUS SIGN}5", 5, 0),
        (r"\boxed{\frac{1}{3}} in 2 steps", "0.3333333", 1),
        (".5", "1/2", 1),
        ("1/0", 1, 0),
        ("0/0", 0, 0),
        ("0", 1e-9, 0),
        ("12345678901234567891", 12345678901234567890, 0),
        ("no idea", 0, 0),
    ],
)
def test_number_match(text, truth, score):
    assert rewards.number_match("", text, truth) == score


@given(st.integers(-(10**30), 10**30), st.floats(allow_nan=False, allow_infinity=False), st.text())
def test_numbers_match_themselves_and_not_their_neighbours(whole, real, noise):
    assert rewards.number_match("", f"Of 3, it is {whole:,}.", whole) == 1
    assert rewards.number_match("", f"It is {whole + 1}", whole) == 0
    assert rewards.number_match("", f"It is {real}", real) == 1
    assert rewards.number_match("", noise, whole) in (0, 1)


@pytest.mark.parametrize("unit", ["1", "1,000", "1.", "\\boxed{", "\\frac{1", '{"', "{ ", "<answer>", "-", "1e9999 "])
def test_long_repetitive_text_is_scored(unit):
    """Quadratic work on this much text would outlast the test's timeout."""
    text = unit * (150_000 // len(unit))
    assert rewards.number_match("", text, 7) == rewards.tool_call_reward(text, "f", {}) == 0


def test_math_equivalence_from_threads():
    pytest.importorskip("math_verify")
    cases = [
        (r"So \boxed{0.5}", r"\frac{1}{2}", 1),
        (r"\boxed{1}, no, \boxed{2}", 2, 1),
        ("The answer is $1+x$.", "$x+1$", 1),
        ("The answer is 42.", "42", 1),
        (r"2\sqrt{3}", r"\sqrt{12}", 1),
        (r"2\sqrt{3}", "2", 0),
        (r"\boxed{10^{-7}}", 1e-7, 1),
        (r"<answer>\{2, 1\}</answer>", r"Hence \boxed{\{1,2\}}.", 1),
        (r"\boxed{\text{yes}}", "yes", 1),
        (r"\boxed{3}", "4", 0),
        ("", "4", 0),
        ("4", None, None),
    ]
    with rewards.math_equivalence as reward, ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda case: reward("", *case[:2]), cases)) == [case[2] for case in cases]


def test_a_missing_extra_is_refused_before_anything_loads(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ArgumentError, match="pip install math-verify"):
        pack_rewards(rewards.math_equivalence, None)


def test_format_and_schema():
    schema = {"type": "object", "properties": {"n": {"type": "number"}}, "required": ["n"]}
    cases = {
        "<think>a\nb</think>\n<answer>c</answer>\n": (1, 0),
        "<think>a</think><answer>c</answer><answer>d</answer>": (0, 0),
        '<think>hm</think>```json\n{"n": 1}\n```': (0, 1),
        '{"n": 1, "s": "<think>"}': (0, 1),
        '{"n": "1"}': (0, 0),
        '{"n": NaN}': (0, 0),
        'Here: {"n": 1}': (0, 0),
        "[" * 100_000: (0, 0),
    }
    with pool_of([rewards.format_reward(), rewards.json_schema_reward(schema)]) as pool:
        assert [tuple(score.parts.values()) for score in pool.score(samples(*cases), 1)] == list(cases.values())


def test_a_backtracking_format_is_unscored():
    with pool_of(rewards.format_reward(BACKTRACKING), timeout=1) as pool:
        assert totals(pool.score(samples("<<>>", TRIGGER), 1)) == [1, None]


def test_a_bad_pattern_or_schema_is_refused():
    with pytest.raises(ArgumentError, match="not a regular expression"):
        rewards.format_reward("(")
    with pytest.raises(ArgumentError, match=r"invalid at \$.type"):
        rewards.json_schema_reward({"type": "text"})


def message(name, arguments):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    ("name", "score"),
    [
        *[(name, 1) for name in ("get_weather", "Get-Weather", "api.get_weather", "server-get_weather")],
        *[(name, 0) for name in ("", "r", "_", "weather", "_weather", "forget_weather", None)],
    ],
)
def test_tool_names(name, score):
    assert rewards.tool_call_reward(message(name, "{}"), "get_weather", {}) == score


@pytest.mark.parametrize(
    ("given", "expected", "score"),
    [
        ('{"b": " x ", "a": "1"}', {"a": 1, "b": "x"}, 1),
        ({"a": 1}, '{"a": 1}', 1),
        ("", None, 1),
        ('{"a": 1.0}', {"a": 1}, 0.5),
        ('{"a": ["1"]}', {"a": [1]}, 0.5),
        ("{broken", {}, 0.5),
        ("[]", {}, 0.5),
    ],
)
def test_tool_arguments(given, expected, score):
    assert rewards.tool_call_reward(message("f", given), "f", expected) == score


def test_tool_calls_in_objects_and_text():
    call = {"name": "f", "arguments": {"a": 1}}
    text = json.dumps(call)
    choice = SimpleNamespace(message=SimpleNamespace(tool_calls=None, function_call=SimpleNamespace(**call)))
    right = [choice, f"<tool_call>\n{text}\n</tool_call>", f'{{"x": 1}} then {text}']
    wrong = ["I would call f.", f"<think>{text}</think>", f'<tool_call>{{"x": {text}', {"content": text}, None]
    assert [rewards.tool_call_reward(response, "f", {"a": 1}) for response in right + wrong] == [1] * 3 + [0] * 5
    with pool_of([rewards.tool_call_match, rewards.tool_call_reward]) as pool:
        assert totals(pool.score([sample(text, call, expected_name="f", expected_args={"a": 2})], 1)) == [1.5]


def test_binary_reward():
    assert [rewards.binary_reward(1 - 1e-7), rewards.binary_reward(0.5), rewards.binary_reward(0.5, 0.5)] == [1, 0, 1]
