"""How much of task A is left once task B is learnt, with full SFT, LoRA and OSFT.

Each task is a list of made-up facts. Every method starts from the same model that knows A, and stops one step after its
loss on B falls below the same mark. Run `python -m benchmarks.retention [--plot FILE]`.
"""

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import training_hub as th
from benchmarks.charts import chart
from benchmarks.speed.work import CPU_MODEL

FACTS, LEARNT, MOST_STEPS = 40, 0.1, 60
CITIES = ("Paris", "London", "Rome", "Berlin", "Tokyo", "Boston", "Madrid", "Chicago", "Moscow", "Sydney")
JOBS = ("doctor", "teacher", "farmer", "pilot", "lawyer", "nurse", "writer", "chef", "judge", "painter")
METHODS: list[tuple[str, Any, dict[str, Any], tuple[float, ...]]] = [
    ("Full SFT", th.sft, {}, (1e-4, 3e-4)),
    ("LoRA, rank 16", th.lora_sft, {"lora_r": 16, "lora_alpha": 32}, (5e-4, 1.5e-3)),
    ("OSFT, ratio 0.25", th.osft, {"unfreeze_rank_ratio": 0.25}, (3e-4, 1e-3)),
]
Rows = list[dict[str, list[int]]]


def facts(tokenizer: Any, relation: str, answers: tuple[str, ...], seed: int) -> Rows:
    """With loss on the answer alone."""
    rng, rows = random.Random(seed), []
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    for index in range(FACTS):
        prompt = tokenizer.encode(f"{''.join(rng.sample(syllables, 3)).title()} {relation}")
        answer = tokenizer.encode(f" {answers[index % len(answers)]}", add_special_tokens=False)
        rows.append({"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer})
    return rows


class UntilLearnt(th.TrainingHubCallback):
    steps = 0

    def on_step_end(self, context: th.TrainingHubContext) -> None:
        self.steps = context.step
        if context.loss < LEARNT:
            context.control.should_training_stop = True


def learn(call: Any, model: str, rows: Rows, folder: Path, rate: float, **options: Any) -> tuple[str, int]:
    """Each step takes all the facts, so its loss is the skill. Returns the model and the number of steps."""
    until = UntilLearnt()
    schedule = {"learning_rate": rate, "lr_scheduler": "constant", "warmup_steps": 0, "max_steps": MOST_STEPS}
    paths = {"model_path": model, "data_path": rows, "ckpt_output_dir": folder}
    result = call(**paths, effective_batch_size=FACTS, callbacks=until, **schedule, **options)
    if until.steps == MOST_STEPS:
        raise SystemExit(f"{call.__name__} at {rate:g} did not learn its task, so what it kept would mean nothing.")
    return result["checkpoint_path"], until.steps


@torch.no_grad()
def recall(model: Any, rows: Rows) -> tuple[float, float]:
    """The share of facts whose answer is the likeliest, and the mean loss."""
    right, losses = 0, []
    for row in rows:
        ids, labels = torch.tensor([row["input_ids"]]), torch.tensor([row["labels"]])
        output, trained = model(ids, labels=labels), labels[0, 1:] != -100
        right += output.logits[0, :-1].argmax(-1)[trained].equal(ids[0, 1:][trained])
        losses.append(output.loss.item())
    return right / len(rows), sum(losses) / len(rows)


def plot(kept: dict[tuple[str, float], float], path: Path) -> None:
    with chart(path) as (axes,):
        for name, _, _, rates in METHODS:
            bars = axes.bar([f"{name.split(',')[0]}\n{r:g}" for r in rates], [kept[name, r] for r in rates])
            axes.bar_label(bars, fmt="%.0f")
            bars.set_label(name)
        axes.set(ylabel="Facts of A kept, %", xlabel="Method and learning rate", ylim=(0, 135))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=CPU_MODEL)
    parser.add_argument("--plot", type=Path, help="an image file to draw")
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    first, second = facts(tokenizer, "lives in", CITIES, 0), facts(tokenizer, "is a", JOBS, 1)
    licence = tokenizer.encode(" ".join(Path(__file__).parents[1].joinpath("LICENSE").read_text().split()))[:512]
    tasks, kept = (second, first, [{"input_ids": licence, "labels": licence}]), {}

    def report(title: str, path: str, steps: int) -> float:
        model = AutoModelForCausalLM.from_pretrained(path, dtype="float32")
        (b, b_loss), (a, a_loss), (_, licence_loss) = (recall(model, rows) for rows in tasks)
        print(f"| {title} | {steps} | {b:.0%}, {b_loss:.2f} | {a:.0%}, {a_loss:.2f} | {licence_loss:.2f} |", flush=True)
        return 100 * a

    print("| Method, learning rate | Steps | B: right, loss | A: right, loss | Loss on LICENSE |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        report("The starting model", args.model, 0)
        knows_first, steps = learn(th.sft, args.model, first, Path(scratch), 1e-4)
        report("After A", knows_first, steps)
        for name, call, options, rates in METHODS:
            for rate in rates:
                with tempfile.TemporaryDirectory() as folder:
                    trained = learn(call, knows_first, second, Path(folder), rate, **options)
                    kept[name, rate] = report(f"{name}, {rate:g}", *trained)
    if args.plot:
        plot(kept, args.plot)


if __name__ == "__main__":
    main()
