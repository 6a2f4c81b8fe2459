import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import training_hub as th
from tests.support.agents import Chatter
from tests.support.families import save_family
from tests.support.runs import CHATS, largest_difference, small, train_here
from tests.support.tiny import read_jsonl, save_tiny
from training_hub.supervisor.job import Job, supervise
from training_hub.supervisor.launch import Launch

pytestmark = pytest.mark.slow

# Adam turns the rounding noise of a gradient near 0 into a whole step, unless its epsilon is larger than that noise.
STEADY = {"eps": 1e-4}
SUPERVISED = {**STEADY, "effective_batch_size": 3, "max_tokens_per_gpu": 40, "weight_decay": 0.1}
SHARDED = {**SUPERVISED, "distributed_backend": "fsdp", "eval_data_path": CHATS[:3], "eval_steps": 2}
WRAPPED = {"osft": SHARDED, "lora_sft": SUPERVISED}


def runs():
    def flat_for_even_prompts(solution_str, ground_truth):
        return len(solution_str) * (int(ground_truth) % 2)

    uneven = {**STEADY, "reward_fn": flat_for_even_prompts, "max_tokens_per_gpu": 30}
    # With 10 rows in batches of 3, the fourth step leaves one rank with no row.
    return {
        "sft": ("sft", SUPERVISED),
        "osft": ("osft", {**SUPERVISED, "gradient_checkpointing": True}),
        "lora_sft": ("lora_sft", SUPERVISED),
        "grpo": ("grpo", {**uneven, "loss_type": "dapo", "num_passes": 2}),
        "lora_grpo": ("lora_grpo", {**uneven, "beta": 0.1, "prompt_batch_size": 1}),
        "episodes": ("lora_grpo", {"environment": Chatter, "reward_fn": None, "prompt_batch_size": 3, "n_val": 1}),
        "short of memory": ("sft", {**SUPERVISED, "effective_batch_size": 6, "max_tokens_per_gpu": 120}),
        "sharded sft": ("sft", SHARDED),
        "sharded osft": ("osft", SHARDED),
        "trl": ("lora_sft", {**SUPERVISED, "backend": "trl"}),
        "sharded trl": ("sft", {**SHARDED, "backend": "trl"}),
    }


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True)


@pytest.fixture(scope="module")
def two_processes(tied, tmp_path_factory):
    class StopAfterThree(th.TrainingHubCallback):
        def on_step_end(self, context):
            context.control.should_training_stop = context.step == 3

    root = tmp_path_factory.mktemp("two")
    work = {name: ((call, tied, root / name, 5), changes) for name, (call, changes) in runs().items()}
    work["short of memory"][1]["memory_in_tokens"] = [1000, 60]
    work["float16"] = (("osft", tied, root / "float16", 3), {**SHARDED, "fp16": True})
    for name in ("grpo", "sharded osft"):
        call, changes = runs()[name]
        again = (call, tied, root / f"resumed {name}", 5)
        work |= {
            f"stopped {name}": (again, {**changes, "callbacks": StopAfterThree()}),
            f"resumed {name}": (again, changes),
        }
    wrapped = save_family(root / "wrapped", "llama4")
    work |= {f"wrapped {call}": ((call, wrapped, root / f"wrapped {call}", 4), how) for call, how in WRAPPED.items()}
    job = Job("tests.support.several_runs:train_each", work, root, stall_timeout=300, launch=Launch(nproc_per_node=2))
    return root, supervise(job)


@pytest.mark.xdist_group("two processes")
@pytest.mark.parametrize("name", runs())
def test_two_processes_reach_the_weights_of_one(tied, two_processes, tmp_path, name):
    (root, results), (call, changes) = two_processes, runs()[name]
    one, two = train_here(call, tied, tmp_path, 5, **changes), results[name]
    assert two["share_of_weights"] == (0.5 if "sharded" in name else 1)
    assert largest_difference(one["checkpoint_path"], two["checkpoint_path"]) < 1e-5
    assert largest_difference(two["checkpoint_path"], tied) > 1e-4
    alone, together = (read_jsonl(folder / "training_metrics.jsonl") for folder in (tmp_path, root / name))
    for figure in ("loss", "grad_norm", "mean_reward"):
        assert [row.get(figure) for row in together] == pytest.approx([row.get(figure) for row in alone], abs=1e-4)
    assert two["eval_history"] == [pytest.approx(row, abs=1e-4) for row in one["eval_history"]]
    assert any("Memory ran out" in warning for warning in two["warnings"]) == (name == "short of memory")
    if name == "grpo":
        assert 0.5 in {row["equal_reward_share"] for row in together}  # one rank skipped its group


@pytest.mark.xdist_group("two processes")
@pytest.mark.parametrize("call", WRAPPED)
def test_so_they_do_with_experts_beside_a_tower(two_processes, tmp_path, call):
    root, results = two_processes
    one = train_here(call, root / "wrapped", tmp_path, 4, **WRAPPED[call])
    assert largest_difference(one["checkpoint_path"], results[f"wrapped {call}"]["checkpoint_path"]) < 1e-4


@pytest.mark.xdist_group("two processes")
@pytest.mark.parametrize("name", ["grpo", "sharded osft"])
def test_two_processes_resume_exactly(two_processes, name):
    _, results = two_processes
    assert results[f"stopped {name}"]["steps"] == 3
    assert largest_difference(results[name]["checkpoint_path"], results[f"resumed {name}"]["checkpoint_path"]) == 0


@pytest.mark.xdist_group("two processes")
def test_shards_gathered_in_16_bits_follow_float32(two_processes):
    rounded, exact = (two_processes[1][name]["loss_history"][:2] for name in ("float16", "sharded osft"))
    assert rounded != exact
    assert rounded == pytest.approx(exact, abs=2e-3)


def test_two_nodes_on_loopback(tied, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        endpoint = f"127.0.0.1:{free.getsockname()[1]}"
    arguments = small("sft", tied, tmp_path / "nodes", nnodes=2, rdzv_endpoint=endpoint, rdzv_id=7, **SUPERVISED)
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(lambda node: th.sft(**arguments, node_rank=node), range(2))
    assert first == second
    alone = train_here("sft", tied, tmp_path / "alone", **SUPERVISED)
    assert largest_difference(first["checkpoint_path"], alone["checkpoint_path"]) < 1e-5
