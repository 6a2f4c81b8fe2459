"""Score a model, teach it a format with SFT, go on from that adapter with GRPO, and compare the best with the base.

Usage: python examples/sft_then_grpo.py [MODEL] [OUTPUT] [STEPS]
"""

import random
import sys
from pathlib import Path

import training_hub as th

model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
output = Path(sys.argv[2] if sys.argv[2:] else "runs/sft-then-grpo")
steps = int(sys.argv[3]) if sys.argv[3:] else 12

SYSTEM = "Give the order number."
EASY = ("My order {order} is late.", "Where is order {order}?")
HARD = (
    "Invoice {other} is for order {order}.",
    "I typed {other}, but it is {order}.",
    "It is {order}, not {other}.",
    "Not {other}: that is my PIN. Try {order}.",
    "Send {order} to room {other}.",
)
rng = random.Random(0)
numbers = iter(rng.sample(range(100, 1000), 900))


def tickets(count: int, kinds: tuple[str, ...]) -> list[dict[str, str]]:
    pairs = [(next(numbers), next(numbers)) for _ in range(count)]
    return [
        {"system": SYSTEM, "question": rng.choice(kinds).format(order=order, other=other), "answer": f"Order {order}"}
        for order, other in pairs
    ]


def right(data_source: str, solution_str: str, ground_truth: str) -> float:
    return float(solution_str.strip() == ground_truth)


# Worked answers exist for the easy tickets only. The best step is chosen on other rows than those that it is judged on.
worked, prompts, validation, test = tickets(32, EASY), tickets(128, HARD), tickets(32, HARD), tickets(64, HARD)
scoring = {"reward_fn": right, "max_tokens": 7}

base = th.evaluate(model, validation, samples=4, temperature=1.0, **scoring)
print(f"Base: reward {base['mean_reward']:.2f}, and {base['signal_share']:.0%} of the prompts would give GRPO a signal")

sft = th.lora_sft(model, worked, output / "sft", num_epochs=2, effective_batch_size=8, learning_rate=1e-3, merge=False)
grpo = th.lora_grpo(
    sft["adapter_path"],
    output / "grpo",
    prompts,
    eval_data_path=validation,
    eval_steps=3,
    keep_best=True,
    num_iterations=steps,
    prompt_batch_size=8,
    group_size=6,
    temperature=1.0,
    loss_type="dapo",
    learning_rate=3e-4,
    **scoring,
)
print("Held out, from the SFT adapter on:", {row["step"]: row["eval_reward"] for row in grpo["eval_history"]})

best = th.evaluate(grpo["best_checkpoint_path"], test, baseline=model, output_dir=output / "test", **scoring)
low, high = best["difference_interval"]
print(f"Step {grpo['best_step']}: reward {best['mean_reward']:.2f}, against {best['baseline']['mean_reward']:.2f}")
print(f"Gain: {best['difference']:+.2f} (95% interval {low:+.2f} to {high:+.2f})")
print("Model:", grpo["best_checkpoint_path"])
