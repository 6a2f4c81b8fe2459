"""How much of task A is left once task B is learnt, with full SFT, LoRA and OSFT.

Each task is a list of made-up facts. Every method starts from the same model that knows A, and is read just as its
loss on B passes the same mark. One seed chooses each method's learning rate, and five others compare the methods.
Run `python -m benchmarks.retention [--keep FOLDER] [--plot FILE]`.
"""

import argparse
import json
import math
import random
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer

import training_hub as th
from benchmarks.charts import chart
from benchmarks.speed.work import CPU_MODEL

FACTS, LEARNT, MOST_STEPS = 20, 0.1, 30
TUNING_SEED, SEEDS = 0, (1, 2, 3, 4, 5)
T_95 = 2.776  # Student's, for four degrees of freedom
CITIES = ("Paris", "London", "Rome", "Berlin", "Tokyo", "Boston", "Madrid", "Chicago", "Moscow", "Sydney")
JOBS = ("doctor", "teacher", "farmer", "pilot", "lawyer", "nurse", "writer", "chef", "judge", "painter")
# Each with the rate at which its search starts.
METHODS: dict[str, tuple[Any, dict[str, Any], float]] = {
    "Full SFT": (th.sft, {}, 4e-5),
    "LoRA, rank 16": (th.lora_sft, {"lora_r": 16, "lora_alpha": 32, "merge": False}, 4e-4),
    "OSFT, ratio 0.25": (th.osft, {"unfreeze_rank_ratio": 0.25}, 1e-4),
}
Rows = list[dict[str, list[int]]]
Reading = dict[str, float] | None
"""The steps taken, and the losses on A and on other text. None if B was not learnt in time."""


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
    def on_step_end(self, context: th.TrainingHubContext) -> None:
        if context.loss < LEARNT:
            context.control.should_training_stop = True


def learn(call: Any, model: str, rows: Rows, folder: Path, rate: float, **options: Any) -> Any:
    """Each step takes all the facts, so its loss is the skill of the weights before it."""
    schedule = {"learning_rate": rate, "lr_scheduler": "constant", "warmup_steps": 0, "max_steps": MOST_STEPS}
    paths = {"model_path": model, "data_path": rows, "ckpt_output_dir": folder, "save_dtype": "float32"}
    return call(**paths, effective_batch_size=FACTS, callbacks=UntilLearnt(), **schedule, **options)


def at_the_mark(folder: Path) -> Reading:
    """Between the two steps on either side of it, so that no method gains or loses by overshooting."""
    steps, scores = (
        [json.loads(line) for line in (folder / name).read_text().splitlines()]
        for name in ("training_metrics.jsonl", "eval_metrics.jsonl")
    )
    if steps[-1]["loss"] >= LEARNT:
        return None
    above, below = (math.log(row["loss"]) for row in steps[-2:])
    when = len(steps) - 2 + (above - math.log(LEARNT)) / (above - below)
    curves = {name: [row[f"eval_{name}_loss"] for row in scores] for name in ("a", "text")}
    rises = {name: float(np.interp(when, range(len(curve)), curve)) - curve[0] for name, curve in curves.items()}
    return {"steps": when, **rises}


class Study:
    def __init__(self, model: str, kept: Path) -> None:
        self._model, self._kept, self._tokenizer = model, kept, AutoTokenizer.from_pretrained(model)
        ids = self._tokenizer.encode(" ".join(Path(__file__).parents[1].joinpath("LICENSE").read_text().split()))[:96]
        self._text = [{"input_ids": ids, "labels": ids}]

    def reading(self, method: str, rate: float, seed: int) -> Reading:
        saved = self._kept / f"{method}-{rate:g}-{seed}.json"
        if not saved.exists():
            first = facts(self._tokenizer, "lives in", CITIES, 2 * seed)
            second = facts(self._tokenizer, "is a", JOBS, 2 * seed + 1)
            start = self._kept / f"knows-a-{seed}"
            if not start.exists() or not (known := list(start.glob("hf_format/*"))):
                known = [learn(th.sft, self._model, first, start, 1e-4)["checkpoint_path"]]
            call, options, _ = METHODS[method]
            watched = {"eval_data_path": {"a": first, "text": self._text}, "eval_steps": 1, "seed": seed}
            with tempfile.TemporaryDirectory() as folder:
                learn(call, str(known[0]), second, Path(folder), rate, **options, **watched)
                saved.write_text(json.dumps(at_the_mark(Path(folder))))
        return json.loads(saved.read_text())


def best_rate(start: float, reading: Callable[[float], Reading]) -> float:
    """Goes by factors of 2 until both neighbours forget more of A, or don't learn B in time."""

    def forgotten(rate: float) -> float:
        return (reading(rate) or {"a": math.inf})["a"]

    while forgotten(start) == math.inf:
        if (start := start * 2) > 1:
            raise SystemExit("No rate learns the task, so what was kept would mean nothing.")
    while (best := min((start, start / 2, start * 2), key=forgotten)) != start:
        start = best
    return start


def interval(values: list[float]) -> str:
    return f"{statistics.fmean(values):.3f} ± {T_95 * statistics.stdev(values) / len(values) ** 0.5:.3f}"


def plot(readings: dict[str, list[Any]], path: Path) -> None:
    with chart(path) as (axes,):
        for name, runs in readings.items():
            axes.scatter([name] * len(runs), [run["a"] for run in runs], label=name)
        axes.set(ylabel="Rise of the loss on A, for each seed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=CPU_MODEL)
    parser.add_argument("--keep", type=Path, help="a folder for finished runs, from which a stopped study goes on")
    parser.add_argument("--plot", type=Path, help="an image file to draw")
    args = parser.parse_args()
    readings: dict[str, list[Any]] = {}
    print("| Method | Best rate | Steps | Rise of the loss on A | Less that of full SFT | On other text |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        (kept := args.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        study = Study(args.model, kept)
        for name, (_, _, start) in METHODS.items():
            rate = best_rate(start, lambda rate, name=name: study.reading(name, rate, TUNING_SEED))
            # A seed that is too slow at that rate takes the next, as its user would.
            runs = readings[name] = [
                study.reading(name, rate, seed) or study.reading(name, 2 * rate, seed) for seed in SEEDS
            ]
            steps, a, text = ([run[figure] for run in runs] for figure in ("steps", "a", "text"))
            paired = [ours - theirs["a"] for ours, theirs in zip(a, readings["Full SFT"], strict=True)]
            figures = " | ".join(map(interval, (a, paired, text)))
            print(f"| {name} | {rate:g} | {statistics.fmean(steps):.0f} | {figures} |", flush=True)
    if args.plot:
        plot(readings, args.plot)


if __name__ == "__main__":
    main()
