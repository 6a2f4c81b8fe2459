"""Folders of GRPO runs with chosen scores and awkward completions, written through the run's own logs."""

import random

from training_hub.runs import files
from training_hub.runs.folder import RUN_FORMAT, RunFolder

MARKUP = '</td><script>alert("{{ 7*7 }}")</script><img src=x>'
LONG = " ".join(f"Thought {number}." for number in range(500)) + f" {MARKUP} The answer is 42."
CALL = {"function": {"name": "add", "arguments": {"a": 1}}}
EPISODE = [
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "name": "add", "content": "1"},
]


def stored_run(path, right=12, held_out="rows", learning_rate=1e-5):
    """`right` of 20 held-out prompts are answered at its end, after 60 steps."""
    path.mkdir(parents=True, exist_ok=True)
    folder, noise = RunFolder(path), random.Random(right)
    identity = {"call": "lora_grpo", "learning_rate": learning_rate, "group_size": 8}
    files.write_json(folder.run_file, {"format": RUN_FORMAT, "identity": identity, "model_path": "org/" + "model" * 12})
    for step in range(1, 61):
        reward, rate = right / 20 * step / 60 + noise.random() / 10, learning_rate * (1 - step / 61)
        row = {"mean_reward": reward, "loss": noise.gauss(0, 1e-4), "learning_rate": rate, "wall_time_s": 1200 + step}
        folder.metrics.append({"step": step, "max_steps": 60, **row})
    for step, count in {0: 2, 20: right // 2, 40: min(right + 2, 20), 60: right}.items():
        order = {"completion": "7311" if step else "731", "reward": float(step > 0), "truncated": not step}
        examples = [
            {"prompt": "What is the number of order 7311?", "ground_truth": "7311", **order},
            {"prompt": MARKUP + "x" * 200, "completion": LONG, "reward": None, "truncated": False},
            {"prompt": "Add.", "completion": "", "reward": 0, "messages": EPISODE, "ended_by": "max_turns"},
        ]
        scores = {"eval_reward": count / 20, "eval_task_reward": count / 20, "eval_general_reward": 0.8 - step / 300}
        stamp = {"held_out": held_out, "sets": {"task": held_out, "general": "general rows"}}
        rewards = [1.0] * count + [0.0] * (20 - count)
        folder.evaluations.append({"step": step, **scores, **stamp, "rewards": rewards, "examples": examples})
    return path
