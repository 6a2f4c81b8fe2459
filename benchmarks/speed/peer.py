"""TRL's side. The variant "defaults" changes only what a CPU demands.

"ENGINE-N" is tuned, and samples with that engine and trains N rows a pass. "ENGINE-race" only samples.
"""

import os
import statistics
import time
from contextlib import suppress
from itertools import count, cycle
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, OSFConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from benchmarks.speed.work import (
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
from hub_compat.versions import activation_checkpointing

DEFAULT_ROWS = 8
ENGINES: dict[str, dict[str, Any]] = {
    "generate": {},
    "continuous": {"use_transformers_continuous_batching": True},
    # Its correction would cost a further forward pass.
    "vllm": {"use_vllm": True, "vllm_mode": "colocate", "vllm_importance_sampling_correction": False},
}


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []
        self.figures: dict[str, float] = {}

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._began = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.rows.append({"wall_time_s": time.perf_counter() - self._began, **self.figures, **device_peak()})


class RaceOver(Exception):
    pass


def _set_lengths(trainer: Any, work: Work, engine: str) -> None:
    lengths, stop = work.lengths(), trainer.processing_class.eos_token_id
    if engine == "continuous":
        from transformers.generation.continuous_batching import ContinuousBatchingManager as Manager

        def add_requests(manager: Any, inputs: Any, **_: Any) -> list[str]:
            pairs = zip(inputs, lengths, strict=True)
            return [manager.add_request(ids, max_new_tokens=length, eos_token_id=-1) for ids, length in pairs]

        Manager.add_requests = add_requests
    elif engine == "vllm":
        llm = trainer.vllm_generation.llm
        usual = llm.generate

        def each_to_length(prompts: Any, sampling_params: Any, **options: Any) -> Any:
            parameters = [sampling_params.clone() for _ in lengths]
            for each, length in zip(parameters, lengths, strict=True):
                each.max_tokens, each.ignore_eos, each.stop_token_ids = length, True, []
            return usual(prompts, parameters, **options)

        llm.generate = each_to_length
    else:
        generate, ends = trainer.model.generate, torch.tensor(lengths, device=trainer.accelerator.device)

        def all_to_length(*args: Any, **kwargs: Any) -> Any:
            def to_length(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
                logits[:, stop] = torch.where(ends == ids.shape[1] - kwargs["input_ids"].shape[1] + 1, 1e4, -1e4)
                return logits

            return generate(*args, **kwargs, logits_processor=[to_length])

        trainer.model.generate = all_to_length


def _time_sampling(trainer: Any, clock: Clock, race_steps: int | None) -> None:
    sample = trainer._generate_single_turn

    def timed(*args: Any, **kwargs: Any) -> Any:
        for step in count(1):
            began = time.perf_counter()
            output = sample(*args, **kwargs)
            seconds, length = time.perf_counter() - began, statistics.fmean(map(len, output[0]))
            clock.figures = {"sampling_time_s": seconds, "response_length_mean": length}
            if race_steps is None:
                return output
            clock.rows.append({"wall_time_s": seconds, **clock.figures})
            if step == race_steps:
                raise RaceOver

    trainer._generate_single_turn = timed


def _engine_options(engine: str, work: Work, on_gpu: bool, bf16: bool) -> dict[str, Any]:
    """On a CPU, both engines would take a share of the machine's memory, however little they need."""
    options, longest = dict(ENGINES[engine]), work.prompt_tokens + work.new_tokens + 8
    if engine == "continuous" and not on_gpu:
        blocks = len(work.lengths()) * (longest // 32 + 2)
        sizes = {"page_size": 32, "num_blocks": 2 * blocks, "max_batch_tokens": max(work.prompt_tokens, 64)}
        options["transformers_continuous_batching_config"] = sizes
    if engine == "vllm":
        options["vllm_max_model_length"] = longest
    if engine == "vllm" and not on_gpu:
        from trl.generation import vllm_generation

        cpu = {"enforce_eager": True, "block_size": 32, "kv_cache_memory_bytes": 2**28, "max_num_seqs": 256}
        cpu |= {"dtype": "bfloat16" if bf16 else "float32", "distributed_executor_backend": "uni"}
        usual = vllm_generation.LLM
        vllm_generation.LLM = lambda **given: usual(**given | cpu)
    return options


def _force_turns(model: Any, work: Work, tokenizer: Any, clock: Clock) -> None:
    generate, turns = model.generate, cycle(range(work.turns))

    def forced(*args: Any, **kwargs: Any) -> Any:
        turn, (rows, start) = next(turns), kwargs["input_ids"].shape
        assert rows == work.prompts * work.group
        tokens = torch.tensor([forced_turn(tokenizer, work, turn, row) for row in range(rows)])

        def force(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            return logits.scatter_(1, tokens[:, ids.shape[1] - start, None].to(logits.device), 1e4)

        output = generate(*args, **kwargs, logits_processor=[force])
        earlier = clock.figures["response_length_mean"] if turn else 0
        clock.figures = {"response_length_mean": earlier + output.shape[1] - start}
        return output

    model.generate = forced


def measure(work: Work, model: str, rows: Any, steps: int, folder: Path, variant: str) -> list[dict[str, float]]:
    on_gpu, tuned, clock = torch.cuda.is_available(), variant != "defaults", Clock()
    bf16 = bool(os.getenv(BF16))
    tokenizer = AutoTokenizer.from_pretrained(model)
    weights = AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16 if bf16 else torch.float32)
    shared = {"max_steps": steps, "learning_rate": 1e-5, "bf16": bf16, "use_cpu": not on_gpu, "save_strategy": "no"}
    shared |= {"disable_tqdm": True, **(activation_checkpointing(SFTConfig, False) if tuned else {})}
    shared |= {"pad_to_multiple_of": None} if tuned else {}
    engine, _, size = variant.partition("-") if tuned else ("generate", "", str(DEFAULT_ROWS))
    at_once = 1 if size == "race" else int(size)
    parts = {"processing_class": tokenizer, "callbacks": [clock]}
    parts["peft_config"] = LoraConfig(**LORA, target_modules="all-linear")
    if work.kind == "grpo":
        config = GRPOConfig(
            str(folder),
            **shared,
            per_device_train_batch_size=at_once,
            gradient_accumulation_steps=work.prompts * work.group // at_once,
            num_generations=work.group,
            max_completion_length=work.new_tokens if work.turns == 1 else 1024,
            **_engine_options(engine, work, on_gpu, bf16),
        )
        if work.turns > 1:
            tokenizer.chat_template, parts["tools"] = tool_template().read_text(), [look]
        trainer = GRPOTrainer(weights, varied_reward, config, train_dataset=Dataset.from_list(rows), **parts)
        if work.turns > 1:
            _force_turns(trainer.model, work, tokenizer, clock)
        else:
            _set_lengths(trainer, work, engine)
            _time_sampling(trainer, clock, steps if size == "race" else None)
    else:
        if work.kind == "osft":
            layers = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
            parts["peft_config"] = OSFConfig(effective_rank=0.75, target_modules=layers)
        sizes = {"per_device_train_batch_size": at_once, "gradient_accumulation_steps": CHATS_PER_STEP // at_once}
        unpadded = {"padding_free": True, "max_length": None} if tuned else {}
        config = SFTConfig(str(folder), **shared, **sizes, **unpadded)
        trainer = SFTTrainer(weights, config, train_dataset=Dataset.from_list(chats()), **parts)
    with suppress(RaceOver):
        trainer.train()
    return clock.rows
