import json
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from training_hub import rewards as ready
from training_hub.rewards import format_reward, json_schema_reward
from training_hub.workers import identify, pack_rewards
from training_hub.workers.fingerprint import READY_VERSIONS

SOURCE = """
import argparse, collections, functools, re, string, threading
GREET = string.Template('$b'), collections.deque([{'p', 'q', 'r'}])
ARGS = argparse.Namespace(offset=1, steps=10)
CONFIG = {"shift": 1, "epochs": 1}
BONUS = 0.5
WORDS = {"yes", "no", "maybe", "never"}
PATTERN = re.compile("a+")
UNUSED = 1
CACHE = {}
LOCK = threading.Lock()
calls = 0

@functools.lru_cache
def helper(text):
    return len(text) if text in {"x", "y", "z"} else 1 + helper("x")

class Judge:
    strict = True
    def __init__(self, level): self.level = level
    def __call__(self, text): return self.level * 7
judge = Judge(4)

def make(scale):
    def reward(solution_str, floor=0, *, cap=9):
        global calls
        calls += len(GREET) + ARGS.offset + CONFIG["shift"]
        CACHE[solution_str] = LOCK
        try: hits = [word for word in WORDS if PATTERN.match(word)]
        except ValueError: hits = []
        return scale * helper(solution_str) + BONUS + len(hits) + judge(solution_str)
    return reward
reward = functools.partial(make(2), cap=8)
"""


def fingerprint(value):
    return identify(value, "it").fingerprint


def load(source, name="one"):
    namespace = {"__name__": name}
    exec(compile(source, f"{name}.py", "exec"), namespace)
    return namespace["reward"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ BONUS", "- BONUS"),
        ("BONUS = 0.5", "BONUS = 0.6"),
        ('"never"', '"always"'),
        ('"a+"', '"a*"'),
        ("else 1 +", "else 2 +"),
        ("offset=1", "offset=2"),
        ('"shift": 1', '"shift": 2'),
        ("make(2)", "make(3)"),
        ("floor=0", "floor=1"),
        ("cap=8", "cap=7"),
        ("Judge(4)", "Judge(5)"),
        ("* 7", "* 6"),
        ("strict = True", "strict = False"),
        ("len(hits)", "any(hits)"),
    ],
)
def test_a_change_of_meaning_changes_it(old, new):
    assert fingerprint(load(SOURCE.replace(old, new))) != fingerprint(load(SOURCE))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import argparse", "\n\n# moved\nimport argparse"),
        ("steps=10", "steps=20"),
        ('"epochs": 1', '"epochs": 2'),
        ("UNUSED = 1", "UNUSED = 2"),
        ("try: hits", "try:\n            # why\n            hits"),
        ("        global calls", '        """A docstring."""\n        global calls'),
    ],
)
def test_layout_unused_values_and_the_file_name_do_not(old, new):
    assert old in SOURCE
    assert fingerprint(load(SOURCE.replace(old, new), "two")) == fingerprint(load(SOURCE))


def test_calling_the_reward_does_not():
    reward = load(SOURCE)
    before = fingerprint(reward)
    reward("text")
    assert fingerprint(reward) == before


def test_an_array_and_a_neighbouring_module_count():
    def reward_with(weights, helper):
        module = ModuleType("neighbour")
        module.helper = helper
        return lambda solution_str: weights @ module.helper(solution_str)

    variants = [(np.ones(2), lambda text: 1), (np.zeros(2), lambda text: 1), (np.ones(2), lambda text: 2)]
    assert len({fingerprint(reward_with(*variant)) for variant in variants}) == 3


def test_another_process_agrees():
    script = f"{SOURCE}\nfrom training_hub.workers import identify\nprint(identify(reward, '').fingerprint)"
    printed = subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": "1"})
    assert printed.decode().strip() == fingerprint(load(SOURCE))


def test_the_settings_of_a_ready_reward_count():
    rewards = [format_reward("a"), format_reward("b"), json_schema_reward({}), json_schema_reward({"type": "null"})]
    assert len(set(map(fingerprint, rewards))) == 4
    assert fingerprint(format_reward("a")) == fingerprint(rewards[0])


@pytest.mark.parametrize(
    "template",
    [
        "torch.tensor([1.0, {}])",
        "torch.full((2, 2), {}, dtype=torch.bfloat16).t()",
        "torch.tensor({})",
        "torch.tensor([0, {}]).to_sparse()",
        "torch.nn.Embedding.from_pretrained(torch.full((1, 1), {}.0))",
        "np.r_[np.zeros(200_000), {}]",
        "np.array([None, 'a{}'])",
        "np.float32({})",
        "pd.Series([1, {}])",
        "pd.Series([1], index=['k{}'])",
        "pd.DataFrame({{'a': [1], 'b': ['x{}']}})",
        "pd.DataFrame({{'a{}': [1]}})",
        "string.Template('$a {}')",
        "datetime.date(2020, 1, {})",
        "bytearray([{}])",
        "operator.itemgetter({})",
        "re.compile('a{}').search",
        "types.MappingProxyType({{'a': {}}})",
        "types.SimpleNamespace(a={})",
        "Slotted({})",
    ],
)
def test_the_content_of_a_value_counts(template):
    source = (
        "import datetime, operator, re, string, types, numpy as np, pandas as pd, torch\n"
        "class Slotted:\n    __slots__ = ('a',)\n    def __init__(self, a): self.a = a\n"
        f"VALUE = {template}\ndef reward(solution_str): return len(solution_str) + float(VALUE)"
    )
    first, again, other = (identify(load(source.format(number)), "it") for number in (2, 2, 3))
    assert first == again
    assert first.fingerprint != other.fingerprint
    assert first.warnings == ()


def test_a_tensor_counts_though_its_method_is_named_like_a_sets():
    source = "import torch\nBIAS = torch.tensor({})\ndef reward(solution_str): return BIAS.add(1)"
    assert fingerprint(load(source.format(1))) != fingerprint(load(source.format(2)))


@pytest.mark.parametrize(
    "statement",
    ["import lazy_helper", "from lazy_helper import score", "import lazy_kit.inner", "from lazy_kit import inner"],
)
def test_a_helper_imported_in_the_body_counts_and_is_not_run(tmp_path, monkeypatch, statement):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lazy_kit").mkdir()
    (tmp_path / "lazy_helper.py").write_text("import json, numpy, lazy_kit.inner\nraise SystemExit('a judge loads')")
    (tmp_path / "lazy_kit" / "inner.py").write_text("def score():\n    from .rule import LIMIT")
    reward = load(f"def reward(solution_str):\n    {statement}")
    seen = []
    for rule in ("LIMIT = 1", "# why\nLIMIT = (1)", "LIMIT = 2"):
        (tmp_path / "lazy_kit" / "rule.py").write_text(rule)
        seen.append(identify(reward, "it"))
    assert seen[0] == seen[1]
    assert seen[0].fingerprint != seen[2].fingerprint
    assert seen[0].warnings == ()


def test_a_large_package_is_followed_only_so_far_and_each_file_is_read_once(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "vast").mkdir()
    for number in range(30):
        (tmp_path / f"vast/part{number}.py").write_text(f"from . import part{number + 1}\n#{'x' * 200_000}")
    (tmp_path / "own_rule.py").write_text("LIMIT = 1")
    body = "    import vast.part0, own_rule\n"
    reward = load(f"def helper():\n{body}def reward(solution_str):\n{body}    helper()")
    read, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path.stem) or read_bytes(path))

    first = identify(reward, "it")
    assert sorted(read) == ["own_rule", *(f"part{number}" for number in range(6))]
    assert "the package `vast`, which is too large" in first.warnings[0]
    (tmp_path / "vast/part1.py").write_text("")
    assert identify(reward, "it").fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("import not_on_the_path", "the module `not_on_the_path`"),
        ("importlib.import_module('x')", "imports by a call"),
        ("open('rubric.txt')", "files that it reads"),
        ("os.environ['LIMIT']", "environment variables"),
        ("CLIENT.get('x')", "the content of a Session"),
        ("DICE.random()", "the content of a Random"),
        ("SEEN.append(1)", "`SEEN`, which it changes"),
    ],
)
def test_what_cannot_be_seen_is_named(body, words):
    header = "import importlib, os, random, requests\nCLIENT, DICE, SEEN = requests.Session(), random.Random(), []\n"
    (first,), (again,) = (pack_rewards(load(f"{header}def reward(solution_str): {body}")) for _ in "ab")
    assert first.fingerprint == again.fingerprint
    assert len(first.warnings) == 1
    assert "the reward `reward`" in first.warnings[0]
    assert words in first.warnings[0]


STORED = json.loads((Path(__file__).parent / "released" / "fingerprints.json").read_text())


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the stored digests are of bytecode")
@pytest.mark.parametrize("expression", STORED["fingerprints"])
def test_the_released_fingerprint_is_what_the_release_stored(expression):
    reward = load(f"{STORED['header']}\nreward = {expression}")
    assert identify(reward, "it").released_fingerprint == STORED["fingerprints"][expression]


def test_ready_rewards_keep_their_fingerprints_on_any_python():
    rewards = ["training_hub.rewards.exact_match", ready.tool_call_match, format_reward("a"), json_schema_reward({})]
    packed = pack_rewards(rewards)
    assert [reward.fingerprint for reward in packed] == [
        "a64c992f682da140",
        "4f7be82225a2cabe",
        "92c5872a5c6c165d",
        "21116a87d9ea981d",
    ]
    assert not any(reward.warnings for reward in packed)
    assert sorted(READY_VERSIONS) == ready.__all__


@pytest.mark.parametrize(
    "source",
    [
        "from training_hub.rewards import number_match as reward",
        "from training_hub.rewards import number_match\ndef reward(*args): return number_match(*args)",
        "import training_hub as th\ndef reward(*args): return th.rewards.number_match(*args)",
        "def reward(*args):\n    from training_hub.rewards import number_match as match\n    return match(*args)",
    ],
)
def test_a_ready_reward_counts_by_its_version_and_not_its_code(source, monkeypatch):
    before = identify(load(source), "it")
    monkeypatch.setattr(ready.number_match, "__code__", ready.number_match.__code__.replace(co_consts=(0,) * 99))
    assert identify(load(source), "it") == before
    monkeypatch.setitem(READY_VERSIONS, "number_match", 2)
    assert fingerprint(load(source)) != before.fingerprint
