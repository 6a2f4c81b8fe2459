"""Whole scripts. Each asserts that its settings took effect."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from hub_compat.children import plain_environment
from tests.compat import runner
from tests.compat.model import SCRIPTS, save_model
from training_hub.knowledge.environments import interpreter

ROOT = Path(__file__).parents[2]
OLD_STACKS = {"2024-10-20": "trl-0.11", "2025-03-01": "trl-0.15"}
QUICK = ("dpo_beta", "grpo_prompt", "manual", "orpo", "rloo", "sft_chat", "sft_comp", "sft_text", "trainer_")
# The others sample, draw their weights, or lay out a batch in another way.
SAME_BATCHES = ("cpo", "dpo", "gkd", "manual", "orpo", "parser", "sft_", "trainer_")
# trl 0.15 divided SFT's loss by a wrong count of tokens, which is not reproduced.
OTHER_LOSS = ("sft_chat", "sft_half")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


def run(command, model, out, scripts, *options):
    """What each script recorded, or None where it failed."""
    command = [*command, runner.__file__, *options, model, out, *scripts]
    subprocess.run(command, env=plain_environment() | {"HF_HUB_OFFLINE": "1"}, check=True)
    files = {script.stem: out / f"{script.stem}.json" for script in scripts}
    return {name: json.loads(file.read_text()) if file.exists() else None for name, file in files.items()}


def failures(results, out):
    return {name: (out / f"{name}.log").read_text()[-1500:] for name, result in results.items() if result is None}


@pytest.mark.slow
def test_old_scripts_pass_with_the_defaults_of_their_day(model, tmp_path):
    scripts = [script for script in SCRIPTS if script.stem.startswith(QUICK)]
    assert not failures(run([sys.executable], model, tmp_path, scripts, "--shims", "then"), tmp_path)


def run_by_day(command_for, model, out):
    results = {}
    for day in OLD_STACKS:
        results |= run(command_for(day), model, out, [script for script in SCRIPTS if runner.written_on(script) == day])
    assert not failures(results, out)
    return results


@pytest.fixture(scope="module")
def on_the_old_stacks(model, tmp_path_factory):
    return run_by_day(lambda day: [interpreter(ROOT, OLD_STACKS[day])], model, tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="module")
def under_run(model, tmp_path_factory):
    command = [sys.executable, "-m", "training_hub", "run", "--as-of"]
    return run_by_day(lambda day: [*command, day], model, tmp_path_factory.mktemp("new"))


@pytest.mark.slow
def test_every_script_fails_on_the_plain_libraries(model, tmp_path):
    assert not any(run([sys.executable], model, tmp_path, SCRIPTS).values())


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_script_trains_as_it_did(script, on_the_old_stacks, under_run):
    then, now = on_the_old_stacks[script.stem], under_run[script.stem]
    assert now["losses"] and then["losses"]
    if script.stem.startswith(SAME_BATCHES):
        assert (now["ids"], now["labels"]) == (then["ids"], then["labels"])
    if script.stem.startswith((*SAME_BATCHES, "reward")) and not script.stem.startswith(OTHER_LOSS):
        assert now["losses"][0] == pytest.approx(then["losses"][0], abs=1e-4)


@pytest.mark.slow
def test_torchruns_ranks_get_the_shims(tmp_path):
    (tmp_path / "rank.py").write_text(
        "import os, pathlib, trl\n"
        "config = trl.SFTConfig('out', max_seq_length=7, use_cpu=True)\n"
        "pathlib.Path(os.environ['RANK']).write_text(f'{config.max_length} {config.learning_rate}')\n"
    )
    launch = (
        "import hub_compat; hub_compat.apply('2024-10-20'); from torch.distributed.run import main;"
        "main(['--nproc-per-node=2', '--rdzv-backend=c10d', '--rdzv-endpoint=127.0.0.1:0', '--local-addr=127.0.0.1',"
        "'rank.py'])"
    )
    subprocess.run([sys.executable, "-c", launch], cwd=tmp_path, env=plain_environment(), check=True)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["7 5e-05"] * 2
