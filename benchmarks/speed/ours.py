"""training-hub's side: the public calls, supervisor and reward workers included."""

import json
import os
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import training_hub as th
from benchmarks.speed.work import (
    ALL_WORK,
    BF16,
    CHATS_PER_STEP,
    LORA,
    Work,
    chats,
    device_peak,
    forced_turn,
    look,
    tool_template,
    varied_reward,
)
from training_hub.backends import REINFORCED, SUPERVISED


def train_measured(spec: Any, link: Any) -> Any:
    """In the child: a built-in call, whose rows also have the device's peak memory."""
    from training_hub.rl.grpo import train_grpo
    from training_hub.supervised.sft import train_sft
    from training_hub.trainer.run import Run

    work, record = ALL_WORK[os.environ["BENCHMARK_WORK"]], Run.record
    Run.record = lambda run, figures, samples=(): record(run, {**figures, **device_peak()}, samples)
    if work.kind != "grpo":
        return train_sft(spec, link)
    _set_lengths(work, spec.settings.model_path)
    return train_grpo(spec, link)


def _set_lengths(work: Work, model: str) -> None:
    import torch
    from transformers import AutoTokenizer

    from training_hub.sampling.base import Draws

    draw, lengths, tokenizer = Draws.draw, work.lengths(), AutoTokenizer.from_pretrained(model)
    turns = cycle(
        [
            [forced_turn(tokenizer, work, turn, row) for row in range(len(lengths))]
            for turn in range(work.turns if work.turns > 1 else 0)
        ]
    )

    def draw_to_length(self: Any, logits: Any, rows: Any) -> Any:
        stops, length = list(self._decoding.stop_ids), getattr(self, "length", 0) + 1
        self.length = length
        if stops and work.turns > 1:  # the sampler's probes have no stops
            self.forced = next(turns) if length == 1 else self.forced
            logits[range(len(rows)), [self.forced[row][length - 1] for row in rows]] = 1e4
        elif stops:
            for stop in stops:
                logits[:, stop] = -1e4
            if ending := [place for place, row in enumerate(rows) if lengths[row] == length]:
                logits[torch.tensor(ending), stops[0]] = 1e4
        return draw(self, logits, rows)

    Draws.draw = draw_to_length  # type: ignore[method-assign]


def measure(work: Work, model: str, rows: Any, steps: int, folder: Path, variant: str) -> list[dict[str, float]]:
    shared = {"model_path": model, "ckpt_output_dir": folder, "learning_rate": 1e-5, "bf16": bool(os.getenv(BF16))}
    lora = {"lora_r": LORA["r"], "lora_alpha": LORA["lora_alpha"], "merge": False}
    supervised = {"data_path": chats(), "max_steps": steps, "effective_batch_size": CHATS_PER_STEP}
    for backends in (REINFORCED, SUPERVISED):
        backends["builtin"] = replace(backends["builtin"], target=f"{__name__}:train_measured")
    if work.kind == "grpo":
        sizes = {"prompt_batch_size": work.prompts, "group_size": work.group, "max_tokens": work.new_tokens}
        rounds = {"reward_fn": varied_reward, "num_iterations": steps, "temperature": 1.0, "loss_type": "dapo"}
        rounds["max_sampler_gap"] = 1e9  # a forced token has the logprob 0
        if work.turns > 1:
            rounds |= {"tools": [look], "max_turns": work.turns, "chat_tmpl_path": tool_template()}
        th.lora_grpo(**shared, **lora, **sizes, **rounds, data_path=rows)
    elif work.kind == "sft":
        th.lora_sft(**shared, **lora, **supervised)
    elif variant == "dense":
        th.sft(**shared, **supervised)
    else:
        th.osft(**shared, **supervised, unfreeze_rank_ratio=0.25)
    return [json.loads(line) for line in (folder / "training_metrics.jsonl").read_text().splitlines()]
