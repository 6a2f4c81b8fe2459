"""The work that both sides do: the same model, prompts, token counts and rewards."""

import math
import random
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist
from typing import Any

CPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# About 1.2 billion weights, for a GPU.
GPU_SHAPE = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LORA = {"r": 16, "lora_alpha": 32}
CHATS_PER_STEP = 16
BF16 = "BENCHMARK_BF16"
"""The variable that tells both sides to train in bfloat16."""


@dataclass(frozen=True)
class Work:
    title: str
    kind: str
    target: float
    prompt_tokens: int = 0
    new_tokens: int = 0
    uneven: bool = False
    prompts: int = 2
    group: int = 8
    steps: int = 3
    peer_rows: int = 2
    """The rows per pass with which TRL is fastest on a CPU."""
    turns: int = 1
    """With more than one, each of `new_tokens` and all but the last calling `look`."""

    def lengths(self) -> list[int]:
        """The completions' lengths, in the order of a step's rows. Uneven ones fall geometrically, to a sixteenth."""
        shares = [16 ** (-member / (self.group - 1)) if self.uneven else 1 for member in range(self.group)]
        return [round(self.new_tokens * share) for share in shares] * self.prompts


SHORT = Work("GRPO, 64 / 64", "grpo", 2.6, 64, 64)
WORK = {
    "long-prompt": Work("GRPO, 256 / 32", "grpo", 6.5, 256, 32, peer_rows=1),
    "short": SHORT,
    "uneven": Work("GRPO, 64 / up to 512", "grpo", 3.3, 64, 512, uneven=True, steps=2, peer_rows=1),
    "four-turns": Work("GRPO, four turns with a tool", "grpo", 3, 32, 32, steps=2, peer_rows=1, turns=4),
    "sft": Work("SFT, chats of mixed length", "sft", 1.4),
    "osft": Work("OSFT", "osft", 1.3),
}
SMALL = replace(SHORT, prompt_tokens=32, new_tokens=16, steps=2)
SCALING = {"base": SMALL, "prompts x 10": replace(SMALL, prompts=20), "group x 10": replace(SMALL, group=80)}
ON_REQUEST = {"wide": Work("GRPO, 32 prompts x 8, 256 / 128", "grpo", 1, 256, 128, prompts=32, steps=2)}
"""For a GPU, which a few rows leave idle."""
ALL_WORK = WORK | ON_REQUEST | SCALING


def device_peak() -> dict[str, float]:
    """Of this process so far, if it has used a GPU. What the allocator holds, since an engine may reserve its cache."""
    import torch

    return {"device_bytes": torch.cuda.max_memory_reserved()} if torch.cuda.is_initialized() else {}


def random_model(folder: Path) -> str:
    from transformers import AutoModelForCausalLM, LlamaConfig

    from tests.support.tiny import tiny_tokenizer

    config = LlamaConfig(**GPU_SHAPE, num_key_value_heads=8, tie_word_embeddings=True, eos_token_id=2, pad_token_id=0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


def prompts(tokenizer: Any, work: Work, steps: int) -> list[dict[str, Any]]:
    """Plain text of just `prompt_tokens`. No two start alike, so nothing is shared between groups."""
    rng, rows = random.Random(0), []
    for _ in range(work.prompts * steps):
        text = " ".join(rng.choices(("what", "is", "the", "answer", "to", "this", "question"), k=work.prompt_tokens))
        ids = tokenizer.encode(f"{rng.choice('ABCDEFGHIJKLMNOPQRSTUVWXYZ')}{rng.randrange(99)} {text}")
        rows.append({"prompt": tokenizer.decode(ids[: work.prompt_tokens])})
    return [{"prompt": [{"role": "user", "content": row["prompt"]}]} for row in rows] if work.turns > 1 else rows


def look(n: int) -> str:
    """Look a page up.

    Args:
        n: The page's number.
    """
    return f"Page {n} says that the answer to this question is on another page."


def tool_template() -> Path:
    """The model's own template shows no tools. Qwen 2.5's, from trl, has the same special tokens."""
    from tests.data.bundled import FOLDER

    return FOLDER / "qwen2_5.jinja"


def forced_turn(tokenizer: Any, work: Work, turn: int, row: int) -> list[int]:
    """What both sides are made to write: `new_tokens` in all. A group's rows part at their first token."""
    call = f'\n<tool_call>\n{{"name": "look", "arguments": {{"n": {turn}}}}}\n</tool_call>'
    ending = [*(tokenizer.encode(call) if turn < work.turns - 1 else ()), tokenizer.eos_token_id]
    words = tokenizer.encode(" ".join(random.Random(row).choices(("so", "what", "is", "this"), k=work.new_tokens)))
    first = tokenizer.encode(chr(ord("A") + row % work.group))
    assert len(ending) < work.new_tokens
    return [*(first + words)[: work.new_tokens - len(ending)], *ending]


def chats() -> list[dict[str, list[int]]]:
    """Token ids of 30 to 500 tokens, most of them short, with loss on the last 60%. Every step takes them all."""
    rng, rows = random.Random(0), []
    for index in range(CHATS_PER_STEP):
        length = math.exp(NormalDist(4.7, 0.75).inv_cdf((index + 0.5) / CHATS_PER_STEP))
        ids = rng.choices(range(3, 300), k=min(max(int(length), 30), 500))
        prompt = int(0.4 * len(ids))
        rows.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
    return rows


def varied_reward(completion_ids: list[list[int]], completions: list[Any], **_: Any) -> list[float]:
    return [sum(ids) % 1009 / 1009 for ids in completion_ids]
