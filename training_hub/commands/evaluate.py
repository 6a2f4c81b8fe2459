"""`training-hub evaluate`: the flags are the function's arguments."""

import argparse
import json
from collections.abc import Iterator, Mapping
from typing import Any

from training_hub import api
from training_hub.commands.train import add_flags, given_flags
from training_hub.settings.evaluate import EvaluateSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL DATA [--reward-fn REWARD] [--samples N] [--baseline MODEL] [...]"
    parser.add_argument("model", nargs="?", metavar="MODEL", help="the same as --model-path")
    parser.add_argument("data", nargs="?", metavar="DATA", help="the same as --data-path")
    parser.add_argument("--json", action="store_true", help="print all that the function returns, as JSON")
    add_flags(parser, EvaluateSettings)


def _lines(scores: Mapping[str, Any]) -> Iterator[str]:
    name, error = "loss" if "loss" in scores else "mean_reward", scores["standard_error"]
    spread = "" if error is None else f", standard error {error:.2g}"
    yield f"{scores['model_path']}, on {len(scores['rows'])} rows"
    yield f"  {name.replace('_', ' ')}: {scores[name]:.4g}{spread}"
    for key, value in scores.items():
        if key.startswith(("pass@", "reward/")) and value is not None:
            yield f"  {key}: {value:.4g}"
    if scores.get("signal_share") is not None:
        yield f"  prompts that would give GRPO a signal: {scores['signal_share']:.0%}"
    if "completions_path" in scores:
        yield f"  completions: {scores['completions_path']}"


def summary(scores: Mapping[str, Any]) -> str:
    lines = list(_lines(scores))
    if "baseline" in scores:
        lines += [*_lines(scores["baseline"]), f"Difference, over {scores['pairs']} rows: {scores['difference']:+.4g}"]
        if interval := scores["difference_interval"]:
            remark = ", which includes 0" if interval[0] <= 0 <= interval[1] else ""
            lines.append(f"  95% interval: {interval[0]:+.3g} to {interval[1]:+.3g}{remark}")
    return "\n".join([*lines, f"Scores: {scores['scores_path']}"])


def run(args: argparse.Namespace) -> int:
    as_json = vars(args).pop("json")
    scores = api.evaluate(**given_flags(args, {"model": "model_path", "data": "data_path"}))
    print(json.dumps(scores, indent=2) if as_json else summary(scores))
    return 0
