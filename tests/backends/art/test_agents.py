"""`tasks` and a `rollout_fn`."""

import asyncio
import math
import random
import socket
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM

import training_hub as th
from tests.support.art import say
from tests.support.runs import largest_difference, train_here
from tests.support.tiny import read_jsonl, write_jsonl
from training_hub.errors import ResumeError, RewardError, StallError, TrainingError

pytestmark = pytest.mark.usefixtures("art")


async def two_turns(model, task, **options):
    import art

    opening = [{"role": "user", "content": "hello"}, {"role": "assistant", "content": "not sampled"}]
    trajectory = art.Trajectory(messages_and_choices=[*opening, {"role": "user", "content": str(task)}])
    first = await say(model, trajectory, **options)
    trajectory.messages_and_choices.append({"role": "tool", "content": f"{len(first)} letters <|im_end|>"})
    second = await say(model, trajectory, **options)
    trajectory.reward = sum(map(str.isalpha, first + second))
    trajectory.metrics["length"] = len(first)
    return trajectory


def play(model, output, rollout_fn=two_turns, call="grpo", **changes):
    agent = {"data_path": None, "reward_fn": None, "reward_workers": None, "tasks": ["a", "b", "c"]}
    return train_here(call, model, output, **agent | {"backend": "art", "rollout_fn": rollout_fn} | changes)


def metrics(folder):
    return read_jsonl(folder / "training_metrics.jsonl")


def test_the_gradient_is_that_of_the_sampled_tokens_alone(tiny_llama, tmp_path):
    played = []

    async def rollout(model, task):
        played.append(await two_turns(model, task))
        return played[-1]

    play(tiny_llama, tmp_path, rollout, steps=1, tasks=["a"], max_grad_norm=0)
    model = AutoModelForCausalLM.from_pretrained(tiny_llama)
    mean = sum(trajectory.reward for trajectory in played) / 4
    for trajectory in played:
        for choice in trajectory.messages_and_choices[3::2]:
            prompt = choice.prompt_token_ids
            sampled = [int(token.token.split(":")[1]) for token in choice.logprobs.content]
            logits = model(torch.tensor([prompt + sampled])).logits[0, len(prompt) - 1 : -1] / 0.7
            logprob = logits.log_softmax(-1)[range(len(sampled)), sampled].sum()
            (-(trajectory.reward - mean) * logprob / (8 * 6)).backward()  # 8 turns, of at most 6 tokens
    (row,) = metrics(tmp_path)
    expected = math.hypot(*(parameter.grad.norm() for parameter in model.parameters()))
    assert row["grad_norm"] == pytest.approx(expected, rel=1e-3) != 0
    assert row["sampler_gap"] < 1e-4
    assert (row["turns_mean"], row["mean_reward"]) == (2, mean)
    assert row["rollout/length"] == sum(trajectory.metrics["length"] for trajectory in played) / 4


def test_the_gap_stops_a_run_unless_a_rollout_chose_its_own_temperature(tiny_llama, tmp_path):
    cold = partial(two_turns, temperature=0.1)
    play(tiny_llama, tmp_path / "warned", cold, steps=1)
    assert metrics(tmp_path / "warned")[0]["sampler_gap"] > 0.01
    with pytest.raises(TrainingError, match=r"at step 1 .* the limit is 0\.01"):
        play(tiny_llama, tmp_path / "limited", cold, steps=1, max_sampler_gap=0.01)


def test_a_resumed_run_draws_the_same_samples_in_any_order(tiny_llama, tmp_path):
    async def late(model, task):
        await asyncio.sleep(random.SystemRandom().random() / 10)
        return await two_turns(model, task)

    settings = {"tasks": None, "data_path": write_jsonl(tmp_path / "tasks.jsonl", [{"n": n} for n in range(5)])}
    settings |= {"call": "lora_grpo", "n_val": 2}
    whole = play(tiny_llama, tmp_path / "whole", late, **settings)
    play(tiny_llama, tmp_path / "parts", late, steps=1, concurrency=3, **settings)
    parts = play(tiny_llama, tmp_path / "parts", late, **settings)
    assert parts["reward_history"] == whole["reward_history"]
    assert parts["eval_history"][-1] == whole["eval_history"][-1]
    assert largest_difference(whole["checkpoint_path"], parts["checkpoint_path"]) < 1e-4
    with pytest.raises(ResumeError, match="rollout_fn"):
        play(tiny_llama, tmp_path / "parts", two_turns, **settings)
    write_jsonl(settings["data_path"], [{"n": -n} for n in range(5)])
    with pytest.raises(ResumeError, match="data"):
        play(tiny_llama, tmp_path / "parts", late, **settings)


def test_a_rollout_that_raises_or_overruns_is_counted_and_dropped(tiny_llama, tmp_path):
    async def rollout(model, task):
        trajectory = await two_turns(model, task)
        if task == "raises":
            raise KeyError("no such tool")
        while task == "hangs":
            try:
                await asyncio.sleep(1e6)
            except asyncio.CancelledError:
                continue
        if task == "infinite":
            trajectory.reward = math.inf
        if task == "text":
            trajectory.messages_and_choices = trajectory.messages()
        return None if task == "nothing" else trajectory

    tasks = ["fine", "raises", "hangs", "infinite", "text", "nothing"]
    result = play(tiny_llama, tmp_path, rollout, steps=1, tasks=tasks, prompt_batch_size=6, stall_timeout=8)
    (row,) = metrics(tmp_path)
    assert (row["rollouts"], row["failed_rollouts"], row["unscored"]) == (24, 20, 20)
    assert row["grad_norm"] > 0
    errors = {
        failure["task"].strip("'"): failure["error"] for failure in read_jsonl(tmp_path / "rollout_failures.jsonl")
    }
    assert "KeyError: 'no such tool'" in errors["raises"]
    assert "asyncio.sleep(1e6)" in errors["hangs"]
    assert "not a finite" in errors["infinite"]
    assert "response.choices[0]" in errors["text"]
    assert "returned a NoneType" in errors["nothing"]
    assert any("rollout_failures.jsonl" in warning for warning in result["warnings"])


def test_when_all_rollouts_fail_the_run_fails_and_the_service_is_closed(tiny_llama, tmp_path):
    ports = set()

    async def rollout(model, task):
        ports.add(model.openai_client().base_url.port)
        return await two_turns(model, task, top_p=0.5)

    with pytest.raises(RewardError, match=r"(?s)All 8 rollouts.*can't apply top_p"):
        play(tiny_llama, tmp_path, rollout)
    assert not (tmp_path / "training_results.json").exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", *ports))


def test_a_streamed_choice_is_trained_on_the_prompt_that_it_was_drawn_from(tiny_llama, tmp_path, art):
    async def rollout(model, task):
        trajectory = art.Trajectory(messages_and_choices=[{"role": "user", "content": task}])
        stream = await model.openai_client().chat.completions.create(
            model=model.get_inference_name(), messages=trajectory.messages(), stream=True
        )
        (choice,) = (await art.openai.consume_chat_completion_stream(stream)).choices
        trajectory.messages_and_choices.append(choice)
        trajectory.reward = sum(map(ord, choice.message.content))
        return trajectory

    play(tiny_llama, tmp_path, rollout, steps=1)
    assert metrics(tmp_path)[0]["sampler_gap"] < 1e-4


def test_a_rollout_that_blocks_the_event_loop_ends_in_the_stall_report(tiny_llama, tmp_path):
    async def blocks_the_loop(model, task):
        import time

        time.sleep(1e6)

    with pytest.raises(StallError, match=r"(?s)running rollouts.*blocks_the_loop"):
        th.lora_grpo(tiny_llama, tmp_path, backend="art", rollout_fn=blocks_the_loop, tasks=[1], stall_timeout=5)
