"""`evaluate` in its supervised process: a run's plan, task and sampler, with no step of training."""

import json
import math
import re
import shlex
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from training_hub.data.cache import digest_of
from training_hub.errors import ArgumentError, DataError, DivergedError, RewardError
from training_hub.evaluation import figures
from training_hub.evaluation.call import COMPLETIONS, SCORES, WRITTEN, Evaluation
from training_hub.rl.grpo import Group, GrpoTask, builtin_sampler
from training_hub.rl.plan import GrpoPlan
from training_hub.rl.vllm import VllmPlan
from training_hub.runs import files
from training_hub.runs.logs import StepLog
from training_hub.settings.grpo import GrpoSettings
from training_hub.supervised.loss import NextTokenLoss, trained_tokens
from training_hub.supervised.sft import EVAL_ROWS_AT_ONCE, SftPlan
from training_hub.supervisor.link import Link
from training_hub.trainer.run import Run

COMPLETIONS_AT_ONCE = 2048
PROGRESS_EVERY_S = 30
Scores = dict[str, Any]


class Trial(Run):
    """A run that trains nothing, and so has no checkpoints and no claim on a folder."""

    trains = False

    def require_folder(self) -> None:
        """Nothing would be lost with it."""

    def diverged(self, what: str) -> DivergedError:
        return DivergedError(f"{self.settings.model_path} gives values that are not finite. Its weights are broken.")


def score_models(evaluation: Evaluation, link: Link) -> Scores:
    is_rewarded = isinstance(evaluation.specs[0].settings, GrpoSettings)
    plans: list[Any] = [(GrpoPlan if is_rewarded else SftPlan)(Trial(spec, link)) for spec in evaluation.specs]
    if not is_rewarded and len({plan.split.data.fingerprint for plan in plans}) > 1:
        raise ArgumentError(
            "The model and the baseline turn this data into different tokens, so their losses can't be compared. Give "
            "both one template with chat_tmpl_path, or compare them by a reward."
        )
    ranks, folder = plans[0].run.ranks, plans[0].run.folder.path
    if ranks.leads:
        _start_folder(folder)
    ranks.wait()
    results = []
    for plan, name in zip(plans, COMPLETIONS, strict=False):
        found = _rewards(plan, evaluation, StepLog(folder / name)) if is_rewarded else _loss(plan)
        results.append({"model_path": plan.run.settings.model_path, **found, "warnings": plan.run.warnings})
        plan.model.unload()
    scores = results[0] | {"scores_path": str(folder / SCORES)}
    if results[1:]:
        scores |= (_compare_rewards if is_rewarded else _compare_losses)(*results) | {"baseline": results[1]}
    scores = json.loads(json.dumps(scores, default=str))  # a ground truth may be of any type
    if ranks.leads:
        files.write_json(folder / SCORES, {"call": "evaluate", **scores})
    return dict(scores)


def _start_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in WRITTEN:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise ArgumentError(f"Can't write to {folder}: {error}. Choose another output_dir.") from None
    files.write_json(folder / SCORES, {"call": "evaluate"})


def _shares(run: Run, rows: int, at_once: int) -> Iterator[range]:
    """This rank's rows, some at a time."""
    shown = time.monotonic()
    for start in range(0, rows, at_once):
        if time.monotonic() - shown > PROGRESS_EVERY_S:
            run.notice(f"Scored {start:,} of {rows:,} rows.")
            shown = time.monotonic()
        yield range(start, min(start + at_once, rows))[run.ranks.rank :: run.ranks.size]


def _in_order(run: Run, mine: list[Scores]) -> list[Scores]:
    return sorted((row for part in run.ranks.gather(mine) for row in part), key=lambda row: row["row"])


def _rewards(plan: GrpoPlan, evaluation: Evaluation, log: StepLog) -> Scores:
    run, data, samples = plan.run, plan.split.data, evaluation.samples
    decoding = replace(plan.decoding, temperature=evaluation.temperature)
    vllm = VllmPlan(plan) if plan.settings.sampler == "vllm" else None
    groups: dict[int, Group] = {}
    with plan.reward_pool() as pool, plan.tool_pool() as tools, ExitStack() as engines:
        plan.load_model()
        task = GrpoTask(plan, engines.enter_context(vllm.sampler()) if vllm else builtin_sampler(plan), pool, tools)
        for number, share in enumerate(_shares(run, len(data), max(COMPLETIONS_AT_ONCE // samples, run.ranks.size))):
            groups |= zip(share, task.collect([(data[row], row) for row in share], samples, decoding), strict=True)
            lines = _in_order(run, [{"row": row, **line} for row in share for line in groups[row].rows(0)])
            if run.ranks.leads:
                log.append(*lines)
            if number == 0:  # a reward that always fails should say so early
                task.describe(list(groups.values()))
    described = task.describe(list(groups.values()))
    if described["mean_reward"] is None:
        raise RewardError("The reward returned None for every completion. Check that it returns its score.")
    if unscored := described["unscored"]:
        why = (
            f" To see why: training-hub replay {shlex.quote(str(failures))}"
            if (failures := run.folder.reward_failures).exists()
            else ""
        )
        run.warn(f"{unscored} of {described['rollouts']} completions are unscored, and left out.{why}")
    if cut_off := described["truncated_share"]:
        run.warn(f"{cut_off:.1%} of the completions were cut off by max_tokens={decoding.max_tokens}, or the context.")
    rows = _in_order(run, [_row(row, group) for row, group in groups.items()])
    kept = ("reward/", "unscored", "truncated_share", "response_length", *(("turns", "tool_") if tools else ()))
    return {
        **figures.reward_summary([row["rewards"] for row in rows], samples),
        **{name: value for name, value in described.items() if name.startswith(kept)},
        "samples": samples,
        "temperature": evaluation.temperature,
        "completions_path": str(log.path),
        "rows": rows,
    }


def _row(number: int, group: Group) -> Scores:
    return {
        "row": number,
        "prompt": group.prompt.prompt,
        "ground_truth": group.prompt.ground_truth,
        "rewards": group.rewards,
        "completions": [str(rollout.text) for rollout in group.rollouts],
    }


@torch.no_grad()
def _loss(plan: SftPlan) -> Scores:
    plan.load_model()
    run, model, data, loss = plan.run, plan.model, plan.split.data, NextTokenLoss(plan)
    run.link.phase("scoring the data")
    mine: list[Scores] = []
    for share in _shares(run, len(data), EVAL_ROWS_AT_ONCE):
        step = loss.of([data[row] for row in share])
        for members in step.batches(model.budget):
            batch = [step.rows[member] for member in members]
            counts = [trained_tokens([row]) for row in batch]
            with model.autocast():
                by_token = loss.token_losses(model.module.eval(), loss.inputs(batch))
            for member, count, losses in zip(members, counts, by_token.cpu().double().split(counts), strict=True):
                mine.append({"row": share[member], "loss": losses.mean().item(), "tokens": count})
    rows = _in_order(run, mine)
    if not all(math.isfinite(row["loss"]) for row in rows):
        raise run.diverged("the loss")
    tokens = [row["tokens"] for row in rows]
    mean, error = figures.mean_and_error([row["loss"] for row in rows], tokens)
    return {"loss": mean, "standard_error": error, "tokens": sum(tokens), "rows": rows}


def _compare_losses(scores: Scores, baseline: Scores) -> Scores:
    changes = [row["loss"] - other["loss"] for row, other in zip(scores["rows"], baseline["rows"], strict=True)]
    return figures.paired(changes, [row["tokens"] for row in scores["rows"]])


def _compare_rewards(scores: Scores, baseline: Scores) -> Scores:
    """Rows are matched by content, since two tokenizers may drop different ones as too long."""

    def means(rows: list[Scores]) -> dict[tuple[str, int], float]:
        seen, found = Counter[str](), {}
        for row in rows:
            key = digest_of(row["prompt"], re.sub(r" at 0x\w+", "", repr(row["ground_truth"])))
            seen[key] += 1
            if scored := [reward for reward in row["rewards"] if reward is not None]:
                found[key, seen[key]] = statistics.fmean(scored)
        return found

    ours, theirs = means(scores["rows"]), means(baseline["rows"])
    changes = [mean - theirs[key] for key, mean in ours.items() if key in theirs]
    if not changes:
        raise DataError("No row has a score from both the model and the baseline, so they can't be compared.")
    return figures.paired(changes, [1] * len(changes))
