"""The five training calls, `evaluate` and `export`. Their keywords are declared in `training_hub.settings`."""

import inspect
import os
from collections.abc import Callable
from typing import Any, TypeVar

from training_hub.dispatch import run_export
from training_hub.evaluation.call import run_evaluation
from training_hub.plugins import create_algorithm
from training_hub.runs.result import TrainingResult
from training_hub.settings.base import Settings
from training_hub.settings.calls import CALLS
from training_hub.settings.evaluate import EvaluateSettings
from training_hub.settings.export import ExportSettings
from training_hub.settings.reference import default_text, meaning

Where = str | os.PathLike[str] | None
Call = TypeVar("Call", bound=Callable[..., Any])
SETTINGS: dict[str, type[Settings]] = {**CALLS, "evaluate": EvaluateSettings, "export": ExportSettings}


def _train(call: str, arguments: dict[str, Any]) -> TrainingResult:
    return create_algorithm(call, arguments.pop("backend", None)).train(**arguments)


def _documented(call: Call) -> Call:
    """Show the settings class's fields in `help()` and in notebooks' completion."""
    fields = SETTINGS[call.__name__].model_fields
    signature = inspect.signature(call)
    *positional, rest = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=field.annotation)
        for name, field in sorted(fields.items())
        if name not in signature.parameters
    ]
    call.__signature__ = signature.replace(parameters=[*positional, *keywords, rest])  # type: ignore[attr-defined]
    lines = [f"    {name} ({default_text(field)}): {meaning(field)}" for name, field in sorted(fields.items())]
    call.__doc__ = "\n".join([inspect.cleandoc(call.__doc__ or ""), "", "Args:", *lines])
    return call


@_documented
def sft(
    model_path: Where = None, data_path: Any = None, ckpt_output_dir: Where = None, **kwargs: Any
) -> TrainingResult:
    """Fine-tune all weights on chats, with loss on the assistant's turns."""
    return _train("sft", dict(kwargs, model_path=model_path, data_path=data_path, ckpt_output_dir=ckpt_output_dir))


@_documented
def lora_sft(
    model_path: Where = None, data_path: Any = None, ckpt_output_dir: Where = None, **kwargs: Any
) -> TrainingResult:
    """Fine-tune a LoRA adapter on chats. The result has the merged model and `adapter_path`."""
    kwargs.update(model_path=model_path, data_path=data_path, ckpt_output_dir=ckpt_output_dir)
    return _train("lora_sft", kwargs)


@_documented
def osft(
    model_path: Where = None,
    data_path: Any = None,
    unfreeze_rank_ratio: float | None = None,
    effective_batch_size: int | None = None,
    max_tokens_per_gpu: int | None = None,
    max_seq_len: int | None = None,
    learning_rate: float | None = None,
    ckpt_output_dir: Where = None,
    **kwargs: Any,
) -> TrainingResult:
    """Fine-tune on chats while each matrix's largest singular directions stay fixed, so that less is forgotten."""
    kwargs.update(
        model_path=model_path,
        data_path=data_path,
        unfreeze_rank_ratio=unfreeze_rank_ratio,
        effective_batch_size=effective_batch_size,
        max_tokens_per_gpu=max_tokens_per_gpu,
        max_seq_len=max_seq_len,
        learning_rate=learning_rate,
        ckpt_output_dir=ckpt_output_dir,
    )
    return _train("osft", kwargs)


@_documented
def grpo(
    model_path: Where = None, ckpt_output_dir: Where = None, data_path: Any = None, **kwargs: Any
) -> TrainingResult:
    """Train all weights to earn more of `reward_fn`, by comparing several completions of each prompt."""
    return _train("grpo", dict(kwargs, model_path=model_path, ckpt_output_dir=ckpt_output_dir, data_path=data_path))


@_documented
def lora_grpo(
    model_path: Where = None, ckpt_output_dir: Where = None, data_path: Any = None, **kwargs: Any
) -> TrainingResult:
    """`grpo` on a LoRA adapter. The result has the merged model and `adapter_path`."""
    kwargs.update(model_path=model_path, ckpt_output_dir=ckpt_output_dir, data_path=data_path)
    return _train("lora_grpo", kwargs)


@_documented
def evaluate(model_path: Where = None, data_path: Any = None, **kwargs: Any) -> dict[str, Any]:
    """Score a model by `reward_fn`, or with no reward by its loss. With `baseline`, compare it with another."""
    return run_evaluation(dict(kwargs, model_path=model_path, data_path=data_path))


@_documented
def export(run_folder: Where = None, destination: Where = None, step: int | str | None = None, **kwargs: Any) -> str:
    """Write a whole model from one of a run's checkpoints, and return its path."""
    return run_export(dict(kwargs, run_folder=run_folder, destination=destination, step=step))
