"""Against real verl, Ray and vLLM: `nox -s verl -- -m slow tests/backends/verl`."""

import os
import re
import secrets
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support.isolated import isolated, needs, steady_ray
from tests.support.peer_calls import run_peer_call
from tests.support.runs import QUESTIONS, largest_difference, small, train_here
from tests.support.tiny import read_jsonl
from tests.support.vllm_bench import save_servable

pytestmark = [pytest.mark.slow, needs("verl", "vllm"), pytest.mark.timeout(3600)]
PATIENT = {"backend": "verl", "engine_start_timeout": 3000}


def ray_processes():
    """Those of this network namespace, whoever their parent is by now."""
    ours, found = Path("/proc/self/ns/net").readlink(), []
    for process in psutil.process_iter(["name", "status"]):
        if re.match(r"ray|gcs_server|VLLM", process.info["name"]) and process.info["status"] != "zombie":
            found += [process.info["name"]] if Path(f"/proc/{process.pid}/ns/net").readlink() == ours else []
    return found


def train_with_a_runaway_regex(folder):
    import training_hub

    def reward(data_source, solution_str, ground_truth):
        if ground_truth == "0" and len(solution_str) % 2:
            re.search(r"<<(?:\(.*?\)|\s)*>>", "<<" + "(1) " * 40)
        return sum(map(str.isalpha, solution_str)) / 10

    steady_ray(folder)
    listening = set()

    def look(*_):
        listening.update(each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN")

    model = save_servable(folder / "model")
    arguments = small("lora_grpo", model, folder / "a=b,c", steps=3, data_path=QUESTIONS[:2], reward_fn=reward)
    arguments |= {"group_size": 6, "reward_timeout": 3, "learning_rate": 0.01, "eval_data_path": QUESTIONS[2:4]}
    result = training_hub.lora_grpo(**arguments, **PATIENT, beta=0.01, warmup_ratio=0.5, iteration_callback=look)
    logits = result.model(**result.tokenizer("what is", return_tensors="pt")).logits
    return dict(result), bool(logits.isfinite().all()), ray_processes(), sorted(listening)


def test_verl_finishes_three_steps_with_a_runaway_regex_and_the_result_loads(tmp_path):
    result, loads, left_running, listening = isolated(train_with_a_runaway_regex, tmp_path)

    assert (result["status"], result["steps"], result["backend"]) == ("success", 3, "verl")
    assert loads
    assert largest_difference(result["checkpoint_path"], tmp_path / "model") > 1e-3
    rows = read_jsonl(tmp_path / "a=b,c/training_metrics.jsonl")
    assert [row["rollouts"] for row in rows] == [12, 12, 12]
    assert [row["learning_rate"] for row in rows] == [0.005, 0.01, 0.01]  # verl reports the next step's
    assert all(row["grad_norm"] > 0 and row["sampler_gap"] < 1e-4 for row in rows)
    assert rows[1]["kl"] < 1e-9 < rows[2]["kl"]  # the warm-up starts at 0
    assert len(read_jsonl(tmp_path / "a=b,c/reward_failures.jsonl")) == sum(row["unscored"] for row in rows) > 0
    assert [row["step"] for row in result["eval_history"]] == [0, 3]
    assert not left_running
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}


def train_on_a_cluster(folder):
    import training_hub
    from training_hub.backends.verl.cluster import LOOPBACK_ONLY

    model, same = save_servable(folder / "model"), {"eps": 1e-4, "temperature": 0.6}
    steady_ray(folder)
    os.environ.update(LOOPBACK_ONLY, RAY_USAGE_STATS_ENABLED="0", RAY_enable_worker_prestart="0")
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
    start = [Path(sys.executable).with_name("ray"), "start", "--head", "--port=6399", "--include-dashboard=false"]
    subprocess.run([*start, "--num-gpus=2", "--num-cpus=12", "--object-store-memory=268435456"], check=True)
    joining = {"ray_address": "127.0.0.1:6399", "nproc_per_node": 2, "verl_overrides": "trainer.device=cpu"}
    for steps in (1, 2):
        result = training_hub.grpo(**small("grpo", model, folder / "verl", steps, **same, **joining, **PATIENT))
    # Ray ends a finished job's actors in its own time.
    deadline = time.monotonic() + 60
    while any(name.startswith("VLLM") for name in ray_processes()) and time.monotonic() < deadline:
        time.sleep(1)
    still_running = ray_processes()
    built_in = train_here("grpo", model, folder / "built-in", steps=2, sampler="vllm", **same)
    return dict(result), dict(built_in), still_running


def test_resumed_on_two_workers_of_an_existing_cluster_verl_reaches_the_built_in_backends_weights(tmp_path):
    verl, built_in, still_running = isolated(train_on_a_cluster, tmp_path)

    assert verl["reward_history"] == built_in["reward_history"]
    assert largest_difference(verl["checkpoint_path"], built_in["checkpoint_path"]) < 2e-5
    assert largest_difference(verl["checkpoint_path"], tmp_path / "model") > 1e-3
    assert {"gcs_server", "raylet"} <= set(still_running)
    assert not [name for name in still_running if name.startswith("VLLM")]


def call_as_the_peer_does(folder):
    steady_ray(folder)
    return run_peer_call("verl", save_servable(folder / "model"), folder)


def test_the_call_from_the_peers_readme_runs(tmp_path):
    result = isolated(call_as_the_peer_does, tmp_path)
    assert (result["steps"], result["backend"], result["reward_history"]) == (1, "verl", [0])
