"""Against real vLLM: `nox -s vllm -- -m slow tests/sampling/vllm`."""

from pathlib import Path

import psutil
import pytest

from tests.support.agents import Chatter, add
from tests.support.isolated import isolated, needs
from tests.support.runs import largest_difference, small, train_here
from tests.support.tiny import read_jsonl, save_tiny
from tests.support.vllm_bench import Bench, save_servable, save_with_tower
from training_hub.commands import demo

pytestmark = [pytest.mark.slow, needs("vllm"), pytest.mark.timeout(1800)]


def observe(folder, lora, served):
    bench = Bench(folder, lora=lora, served=served)
    seen = {"synced": [bench.gap(0.7)]}
    for _ in range(3):
        bench.nudge()
        seen["synced"].append(bench.gap(0.7))
    ids = seen["ids"] = [completion.ids for completion in bench.sample()]
    seen["alone"] = bench.sample(seeds=[3])[0].ids
    seen["stopped"] = vars(bench.sample(seeds=[1], stop_ids=[ids[0][2]])[0])
    seen["greedy"] = [completion.ids for completion in bench.sample(temperature=0)]
    bench.nudge(announce=False)
    seen["unsynced"] = bench.gap(0.7)
    seen["listening"] = sorted({each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN"})
    children = psutil.Process().children(recursive=True)
    bench.engine.close()
    psutil.wait_procs(children if served else [], timeout=5)
    seen["left"] = [child.pid for child in children if child.is_running() and child.status() != "zombie"]
    return seen


@pytest.mark.parametrize("served", [False, True], ids=["in_process", "server"])
@pytest.mark.parametrize("lora", [True, False], ids=["adapter", "weights"])
def test_after_each_sync_vllm_has_the_new_weights(tmp_path, lora, served):
    seen = isolated(observe, tmp_path, lora, served)

    assert max(seen["synced"]) < 1e-4
    assert seen["unsynced"] > 0.02
    first, *_, third = seen["ids"]
    assert first != third == seen["alone"]
    assert seen["stopped"]["ids"] == first[: first.index(first[2]) + 1]
    assert not seen["stopped"]["truncated"]
    assert seen["greedy"] == [seen["greedy"][0]] * 3
    if served:
        assert seen["listening"] == ["127.0.0.1"]
        assert not seen["left"]


def train_on_stale_weights(folder):
    from training_hub.errors import TrainingError
    from training_hub.sampling.vllm.in_process import InProcess

    InProcess.load_weights = lambda *_: None
    model = save_servable(folder / "model")
    with pytest.raises(TrainingError) as stopped:
        train_here("grpo", model, folder / "out", sampler="vllm", learning_rate=0.02, save_steps=1)
    return str(stopped.value)


def test_stale_weights_stop_the_run_before_the_step_is_saved(tmp_path):
    message = isolated(train_on_stale_weights, tmp_path)

    assert "not sampling from the trainer's weights: at step 2" in message
    (row,) = read_jsonl(tmp_path / "out/training_metrics.jsonl")
    assert row["sampler_gap"] < 1e-4
    assert [path.name for path in (tmp_path / "out/resume").iterdir()] == ["step_1"]


def train_on_one_and_two(folder):
    import training_hub

    model = save_servable(folder / "model")
    common = {"sampler": "vllm", "eps": 1e-4, "steps": 2}
    two = training_hub.lora_grpo(**small("lora_grpo", model, folder / "two", nproc_per_node=2, **common))
    return train_here("lora_grpo", model, folder / "one", **common)["checkpoint_path"], two["checkpoint_path"]


def test_two_processes_reach_the_weights_of_one(tmp_path):
    one, two = isolated(train_on_one_and_two, tmp_path)

    assert largest_difference(one, two) < 1e-5 < largest_difference(one, tmp_path / "model")
    assert not list(Path(tmp_path, "two").glob(".vllm_weights*"))


def train_with_tools(folder):
    """A random model never calls a tool, so it is taught one call first."""
    from tests.data.templates import tokenizer_for
    from training_hub.workers.schemas import tool_schema

    tokenizer, start = tokenizer_for("qwen3"), folder / "start"
    save_tiny(start, head_dim=64, vocab_size=len(tokenizer), max_position_embeddings=2048, initializer_range=0.1)
    tokenizer.save_pretrained(start)
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 2, "b": 3}}}
    turns = [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "5"}]
    turns += [{"role": "assistant", "content": "five"}]
    chats = [[{"role": "user", "content": f"sum {number}"}, *turns] for number in range(0, 1000, 77)]
    lesson = {"data_path": [{"messages": chat, "tools": [tool_schema(add, "add")]} for chat in chats]}
    lesson |= {"effective_batch_size": 1, "learning_rate": 0.005}
    taught = train_here("sft", start, folder / "taught", 250, **lesson)["checkpoint_path"]
    task = {"tools": [add], "environment": Chatter, "reward_fn": None, "data_path": [{"question": "sum"}] * 2}
    train_here("grpo", taught, folder / "out", 2, sampler="vllm", max_tokens=120, max_turns=4, eps=1e-4, **task)


def test_episodes_with_a_tool_and_an_environment_are_scored_as_vllm_sampled_them(tmp_path):
    isolated(train_with_tools, tmp_path)

    rows, episodes = (read_jsonl(tmp_path / f"out/{name}.jsonl") for name in ("training_metrics", "completions"))
    assert len(rows) == 2
    assert all(row["turns"] > 2 and row["grad_norm"] > 0 and 0 < row["sampler_gap"] < 1e-4 for row in rows)
    said = {(turn["role"], turn["content"][:3]) for episode in episodes for turn in episode["messages"]}
    assert {("tool", "5"), ("user", "and")} <= said


def train_an_adapter_beside_a_tower(folder):
    train_here("lora_grpo", save_with_tower(folder / "model"), folder / "out", 2, sampler="vllm", learning_rate=0.02)


def test_an_adapter_of_a_model_with_a_vision_tower_is_followed(tmp_path):
    isolated(train_an_adapter_beside_a_tower, tmp_path)
    assert [0 < row["sampler_gap"] < 1e-4 for row in read_jsonl(tmp_path / "out/training_metrics.jsonl")] == [True] * 2


def train_on_the_demo_task(model, folder):
    rows = demo.make_rows(24 + 128)
    task = {"data_path": rows[24:], "eval_data_path": rows[:24], "loss_type": "dapo"}
    task |= {"reward_fn": [demo.right_answer, demo.mentions_it], "reward_weights": [0.5, 0.5]}
    sizes = {"prompt_batch_size": 4, "group_size": 8, "max_tokens": 8, "temperature": 0.8}
    # All weights, since vLLM applies an adapter very slowly on a CPU.
    return dict(train_here("grpo", model, folder, 8, sampler="vllm", learning_rate=3e-5, seed=0, **task, **sizes))


def test_reward_rises_on_the_demo_task(tmp_path):
    from huggingface_hub import snapshot_download

    model = snapshot_download(demo.MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    result = isolated(train_on_the_demo_task, model, tmp_path)

    before, after = (row["eval_reward"] for row in result["eval_history"])
    gap = max(row.get("sampler_gap", 0) for row in read_jsonl(tmp_path / "training_metrics.jsonl"))
    print(f"held out: {before:.2f} -> {after:.2f}; by step: {result['reward_history']}; largest gap: {gap:.1e}")
    assert after > before + 0.1
    assert sum(result["reward_history"][-3:]) > sum(result["reward_history"][:3])
    assert 0 < gap < 1e-3
