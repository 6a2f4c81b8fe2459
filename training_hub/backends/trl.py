"""`backend="trl"`: the collator and the loss of a real `SFTTrainer`. It is a second opinion on the built-in ones."""

from collections.abc import Sequence
from typing import Any

from datasets import Dataset
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from hub_compat.versions import activation_checkpointing
from training_hub.data.forms import IGNORE
from training_hub.errors import ArgumentError
from training_hub.models.architectures import head_of, wrappers
from training_hub.settings.sft import SupervisedSettings
from training_hub.supervised.loss import NextTokenLoss, Row
from training_hub.supervised.sft import train_sft
from training_hub.supervisor.link import Link
from training_hub.trainer.plan import Plan
from training_hub.trainer.spec import RunSpec


def train_on_trl(spec: RunSpec[SupervisedSettings], link: Link) -> dict[str, Any]:
    return train_sft(spec, link, TrlLoss)


class OneDeviceConfig(SFTConfig):
    @property
    def n_gpu(self) -> int:
        """With several GPUs in sight of one process, Trainer would spread over them, and trl refuses that."""
        return int(min(super().n_gpu, 1))


class TrlLoss(NextTokenLoss):
    def __init__(self, plan: Plan[Any]) -> None:
        super().__init__(plan)
        source = plan.model.source.outline
        if wrappers(source) and head_of(source) in source.base_model.modules():
            raise ArgumentError(f"trl can't find the hidden states of {type(source).__name__}. Use backend='builtin'.")
        ranks = plan.run.ranks
        self.packs = False  # trl keeps packed rows apart only under flash attention
        config = OneDeviceConfig(
            output_dir=str(plan.run.folder.path),
            use_cpu=ranks.device.type == "cpu",
            ddp_backend="gloo" if ranks.size > 1 and not ranks.on_gpu else None,
            bf16=False,  # the loop has autocast
            average_tokens_across_devices=False,
            dataset_kwargs={"skip_prepare_dataset": True},
            max_length=None,
            pad_to_multiple_of=None,
            report_to=[],
            **activation_checkpointing(SFTConfig, False),
        )
        example = Dataset.from_list([plan.split.data[0]])
        self._trainer = SFTTrainer(plan.model.module, config, train_dataset=example, processing_class=plan.tokenizer)

    def collate(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        return dict(self._trainer.data_collator(list(rows)))

    def compute(self, model: Any, inputs: dict[str, Tensor], tokens: int) -> Tensor:
        share = (inputs["labels"][:, 1:] != IGNORE).sum() / tokens
        return self._trainer.compute_loss(model, inputs) * share
