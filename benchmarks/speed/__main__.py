"""Seconds per step and peak memory, for training-hub and TRL in turn. Prints Markdown tables.

Run `make bench`, or `python -m benchmarks.speed [OPTION ...] [WORK ...]`, on a quiet machine.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.charts import OURS, PEER, PEER_DEFAULTS, chart
from benchmarks.speed.cells import Cells, Measured, vllm_python
from benchmarks.speed.work import ALL_WORK, BF16, CPU_MODEL, ON_REQUEST, SCALING, WORK, Work, random_model

Sides = dict[str, Measured]
DENSE = "our dense step"


def matmul_rate(on_gpu: bool, bf16: bool) -> float:
    import torch

    from training_hub.models.matmul import quick_linear

    size, device = (8192, "cuda") if on_gpu else (2048, "cpu")
    matrix, best = torch.randn(size, size, device=device, dtype=torch.bfloat16 if bf16 else None), float("inf")
    for _ in range(5):
        began = time.perf_counter()
        with torch.no_grad():
            quick_linear(matrix, matrix)[0, 0].item()
        best = min(best, time.perf_counter() - began)
    return 2 * size**3 / best


def needed_flops(work: Work, model: str) -> float:
    """A LoRA step's products: each prompt once, and each token sampled, then run forwards and backwards."""
    from training_hub.models.source import SourceModel

    outline = SourceModel(model).outline
    head = outline.get_output_embeddings().weight.numel()
    body, new = outline.num_parameters(exclude_embeddings=True), sum(work.lengths())
    return 3 * 2 * (body * (work.prompts * work.prompt_tokens + new) + head * new)


def fastest_engine(cells: Cells, name: str) -> str:
    """Of TRL's ways to sample. Each samples one step, and one that fails here drops out."""
    work, seconds = ALL_WORK[name], {}
    if work.kind != "grpo" or work.turns > 1:  # turns are forced through `generate`
        return "generate"
    for engine in ("generate", "continuous", *(["vllm"] if vllm_python() else [])):
        with suppress(subprocess.CalledProcessError):
            raced = cells.measure("peer", name, f"{engine}-race", 1)
            assert raced.median("response_length_mean") == statistics.fmean(work.lengths()), f"{engine} stopped early"
            seconds[engine] = raced.median()
        outcome = f"{seconds[engine]:.1f} s" if engine in seconds else "failed"
        print(f"{work.title}, sampling with TRL's {engine}: {outcome}", file=sys.stderr)
    return min(seconds, key=seconds.__getitem__, default="generate")


def measure_sides(cells: Cells, name: str, args: argparse.Namespace) -> Sides:
    work = ALL_WORK[name]
    steps, peer_rows = args.steps or work.steps, args.peer_rows or (16 if args.gpu else work.peer_rows)
    sides = {OURS: cells.measure("ours", name, "", steps)}
    if work.kind == "osft":
        sides[DENSE] = cells.measure("ours", name, "dense", steps)
    sides[PEER] = cells.measure("peer", name, f"{fastest_engine(cells, name)}-{peer_rows}", steps)
    if work.kind != "osft" and not args.tuned_only:
        sides[PEER_DEFAULTS] = cells.measure("peer", name, "defaults", max(steps - 1, 1))
    return sides


def table_row(work: Work, sides: Sides, model: str, rate: float) -> str:
    ours, tuned = sides[OURS], sides[PEER]
    ratio, target, notes = tuned.median() / ours.median(), f" (target {work.target:g})", ""
    if work.kind == "osft":
        target, dense = "", sides[DENSE]
        notes = f"{ours.median() / dense.median():.2f} x {DENSE} (target {work.target:g}), which takes {dense}"
    elif work.kind == "grpo":
        for side in sides.values():
            assert {row["response_length_mean"] for row in side.rows} == {statistics.fmean(work.lengths()) * work.turns}
        sampling, reward = (ours.median(figure) / ours.median() for figure in ("sampling_time_s", "reward_time_s"))
        notes = f"sampling {sampling:.0%}, reward {reward:.0%}, update {1 - sampling - reward:.0%}"
        if work.turns == 1:
            notes += f"; {needed_flops(work, model) / ours.median() / rate:.0%} of the matrix rate"
    return f"| {work.title} | {ours} | {tuned} | {sides.get(PEER_DEFAULTS, '')} | {ratio:.2f}{target} | {notes} |"


def plot(results: dict[str, Sides], path: Path) -> None:
    with chart(path) as (axes,):
        for place, side in enumerate((OURS, PEER, PEER_DEFAULTS)):
            ratios = {
                row + (place - 1) / 4: sides[side].median() / sides[OURS].median()
                for row, sides in enumerate(results.values())
                if side in sides
            }
            axes.bar_label(axes.barh(list(ratios), list(ratios.values()), 0.24, label=side), fmt="%.1f", padding=2)
        axes.set_yticks(range(len(results)), [ALL_WORK[name].title for name in results])
        axes.invert_yaxis()
        axes.set_xlabel("Time per step, with ours as 1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"any of: {', '.join(WORK | ON_REQUEST)}, scaling")
    parser.add_argument("--gpu", action="store_true", help="a random model of 1.2B weights, in bf16, with no download")
    parser.add_argument(
        "--bf16",
        action=argparse.BooleanOptionalAction,
        help="both sides in bfloat16; by default, a processor that has it gets a table for each type",
    )
    parser.add_argument("--model", help="another model's name or folder")
    parser.add_argument("--steps", type=int)
    parser.add_argument(
        "--peer-rows",
        type=int,
        choices=(1, 2, 4, 8, 16),
        help="rows in each of tuned TRL's passes, to look for a better number",
    )
    parser.add_argument("--tuned-only", action="store_true", help="leave out TRL's defaults")
    parser.add_argument(
        "--keep",
        type=Path,
        help="a folder for finished cells, from which a stopped run goes on; empty it when the code changes",
    )
    parser.add_argument("--plot", type=Path, help="an image file to draw")
    args = parser.parse_args()
    if unknown := set(args.work) - {*WORK, *ON_REQUEST, "scaling"}:
        parser.error(f"no such work: {', '.join(unknown)}")
    if not args.gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    usual = [True] if args.gpu else [True, False] if has_bfloat16() else [False]
    for bf16 in usual if args.bf16 is None else [args.bf16]:
        compare(args, bf16)


def has_bfloat16() -> bool:
    import torch

    return bool(torch.cpu._is_avx512_bf16_supported())


def compare(args: argparse.Namespace, bf16: bool) -> None:
    os.environ[BF16] = "1" if bf16 else ""
    chosen = args.work or [*(ON_REQUEST if args.gpu else ()), *WORK, "scaling"]
    rate, results = matmul_rate(args.gpu, bf16), {}
    print(f"\nIn {'bfloat16' if bf16 else 'float32'}. Matrix rate: {rate / 1e9:.0f} GFLOP/s\n")
    print("| Work | training-hub | TRL, tuned | TRL, defaults | Times as fast | Ours in detail |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        model = args.model or (random_model(Path(scratch, "model")) if args.gpu else CPU_MODEL)
        setting = re.sub(r"\W", "-", f"{args.model or 'usual'} gpu={args.gpu} bf16={bf16}")
        cells = Cells(model, (args.keep or Path(scratch)) / setting, warm_up=int(args.gpu))
        cells.kept.mkdir(parents=True, exist_ok=True)
        for name in (name for name in chosen if name != "scaling"):
            results[name] = measure_sides(cells, name, args)
            print(table_row(ALL_WORK[name], results[name], model, rate), flush=True)
        if "scaling" in chosen:
            base, *larger = (cells.measure("ours", name, "", args.steps or SCALING[name].steps) for name in SCALING)
            for name, measured in zip(list(SCALING)[1:], larger, strict=True):
                print(f"\n{name}: {measured.median() / base.median():.1f} times the time; {measured} against {base}")
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
