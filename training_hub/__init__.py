"""Fine-tuning that survives library drift, never hangs in silence and never calls a wrong run a success."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from training_hub.moved import LEFT_OUT, MovedModules

if TYPE_CHECKING:
    from training_hub.api import evaluate, export, grpo, lora_grpo, lora_sft, osft, sft
    from training_hub.callbacks import TrainingHubCallback, TrainingHubContext, TrainingHubControl
    from training_hub.errors import TrainingHubError
    from training_hub.estimation import (
        BasicEstimator,
        LoRAEstimator,
        OSFTEstimator,
        OSFTEstimatorExperimental,
        QLoRAEstimator,
        estimate,
    )
    from training_hub.plots import plot_loss
    from training_hub.plugins import (
        Algorithm,
        AlgorithmRegistry,
        ARTLoRAGRPOBackend,
        Backend,
        GRPOAlgorithm,
        InstructLabTrainingSFTBackend,
        LoRAGRPOAlgorithm,
        LoRASFTAlgorithm,
        MiniTrainerOSFTBackend,
        OSFTAlgorithm,
        SFTAlgorithm,
        UnslothLoRABackend,
        VeRLLoRAGRPOBackend,
        create_algorithm,
    )
    from training_hub.rewards import binary_reward, tool_call_reward
    from training_hub.runs.result import TrainingResult
    from training_hub.workers.guarding import guard

sys.meta_path.append(MovedModules())

# Loaded on first use: every reward worker and every command imports this package, and most need none of these.
_HOMES = {
    "api": ("evaluate", "export", "grpo", "lora_grpo", "lora_sft", "osft", "sft"),
    "errors": ("TrainingHubError",),
    "estimation": (
        "BasicEstimator",
        "LoRAEstimator",
        "OSFTEstimator",
        "OSFTEstimatorExperimental",
        "QLoRAEstimator",
        "estimate",
    ),
    "plugins": (
        "ARTLoRAGRPOBackend",
        "InstructLabTrainingSFTBackend",
        "MiniTrainerOSFTBackend",
        "UnslothLoRABackend",
        "VeRLLoRAGRPOBackend",
        "Algorithm",
        "AlgorithmRegistry",
        "Backend",
        "GRPOAlgorithm",
        "LoRAGRPOAlgorithm",
        "LoRASFTAlgorithm",
        "OSFTAlgorithm",
        "SFTAlgorithm",
        "create_algorithm",
    ),
    "plots": ("plot_loss",),
    "rewards": ("binary_reward", "tool_call_reward"),
    "workers.guarding": ("guard",),
    "callbacks": ("TrainingHubCallback", "TrainingHubContext", "TrainingHubControl"),
    "runs.result": ("TrainingResult",),
}

__all__ = [
    "ARTLoRAGRPOBackend",
    "Algorithm",
    "AlgorithmRegistry",
    "Backend",
    "BasicEstimator",
    "GRPOAlgorithm",
    "InstructLabTrainingSFTBackend",
    "LoRAEstimator",
    "LoRAGRPOAlgorithm",
    "LoRASFTAlgorithm",
    "MiniTrainerOSFTBackend",
    "OSFTAlgorithm",
    "OSFTEstimator",
    "OSFTEstimatorExperimental",
    "QLoRAEstimator",
    "SFTAlgorithm",
    "TrainingHubCallback",
    "TrainingHubContext",
    "TrainingHubControl",
    "TrainingHubError",
    "TrainingResult",
    "UnslothLoRABackend",
    "VeRLLoRAGRPOBackend",
    "binary_reward",
    "create_algorithm",
    "estimate",
    "evaluate",
    "export",
    "grpo",
    "guard",
    "lora_grpo",
    "lora_sft",
    "osft",
    "plot_loss",
    "sft",
    "tool_call_reward",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    if name in ("callbacks", "errors", "rewards"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in LEFT_OUT:
        from hub_compat.notices import opcode

        # `from training_hub import name` would swap an AttributeError for an ImportError without the reason.
        raise (ImportError if opcode(sys._getframe(1)) == "IMPORT_FROM" else AttributeError)(LEFT_OUT[name])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
