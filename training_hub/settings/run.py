"""The arguments that every training call takes."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from training_hub.settings.base import MAY_CHANGE, Names, PathText, Settings
from training_hub.settings.data import DataSettings, PromptDataSettings, SftDataSettings

Schedule = Literal[
    "constant",
    "constant_with_warmup",
    "linear",
    "cosine",
    "cosine_with_restarts",
    "cosine_with_min_lr",
    "polynomial",
    "inverse_sqrt",
    "warmup_stable_decay",
]
LOCAL_ONLY = ("modules_to_save", "load_in_4bit", "load_in_8bit")
"""Arguments of an adapter that only this process can apply."""


class OptimiserSettings(Settings):
    learning_rate: float = Field(default=2e-5, gt=0)
    """The peak learning rate."""

    lr_scheduler: Schedule = "cosine"
    """The rate's schedule, by its name in transformers."""

    lr_scheduler_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Options of that schedule, such as `{"min_lr_rate": 0.1}`."""

    warmup_steps: int = Field(default=0, ge=0)
    """Steps over which the rate rises from 0."""

    warmup_ratio: float | None = Field(default=None, ge=0, le=1)
    """The same as a share of the run's steps, rounded up."""

    optim: Literal["adamw", "adamw_8bit", "sgd"] = "adamw"
    """The optimiser. `adamw_8bit` keeps its state in a quarter of the memory, and needs bitsandbytes. `sgd` takes
    `beta1` as its momentum."""

    beta1: float = Field(default=0.9, ge=0, lt=1)
    """AdamW's decay of the mean gradient."""

    beta2: float = Field(default=0.95, ge=0, lt=1)
    """AdamW's decay of the squared gradient."""

    eps: float = Field(default=1e-8, gt=0)
    """AdamW's epsilon."""

    weight_decay: float = Field(default=0.0, ge=0)
    """AdamW's weight decay, on all but biases and norms. Under LoRA and OSFT it pulls towards the starting model."""

    max_grad_norm: float = Field(default=1.0, ge=0)
    """The gradient is clipped to this norm; 0 turns clipping off."""

    @model_validator(mode="after")
    def _optimiser_applies(self) -> Self:
        self.refuse_together("warmup_steps", "warmup_ratio")
        for name in self.given("beta2", "eps") if self.optim == "sgd" else ():
            raise ValueError(f"optim='sgd' has no {name}. Remove it.")
        if self.optim == "adamw_8bit" and getattr(self, "distributed_backend", None) == "fsdp":
            raise ValueError("optim='adamw_8bit' can't update sharded weights. Use 'adamw', or ddp.")
        return self

    def warmup_for(self, total_steps: int) -> int:
        return self.warmup_steps if self.warmup_ratio is None else math.ceil(self.warmup_ratio * total_steps)


class SavingSettings(Settings):
    save_steps: Annotated[int | None, MAY_CHANGE] = Field(default=None, ge=1)
    """Steps between checkpoints. By default, one every ten minutes. There is always one at the end."""

    save_total_limit: Annotated[int, MAY_CHANGE] = Field(default=2, ge=1)
    """How many checkpoints stay."""

    keep_best: Annotated[bool, MAY_CHANGE] = False
    """Also keep the checkpoint with the best held-out score, and export it at the end as `best_checkpoint_path`."""

    checkpoint_at_epoch: Annotated[bool, MAY_CHANGE] = False
    """Also export the model, and save a checkpoint, after each epoch."""

    save_samples: Annotated[int, MAY_CHANGE] = Field(default=0, ge=0)
    """Also export the model after every so many rows; 0 is never."""

    save_dtype: Annotated[Literal["float32", "bfloat16", "float16"], MAY_CHANGE] = "float32"
    """The exported weights' type. 16 bits halve the size, and round away part of a small change."""

    force_resume: Annotated[bool, MAY_CHANGE] = False
    """Go on from the folder's checkpoint although the model, the data, the reward or the settings differ."""


class LaunchSettings(Settings):
    stall_timeout: Annotated[float, MAY_CHANGE] = Field(default=600, gt=0)
    """Seconds without progress after which the run is ended, with a report of where it was stuck."""

    max_restarts: Annotated[int, MAY_CHANGE] = Field(default=0, ge=0)
    """How often to resume from the last checkpoint after a stall or a kill."""

    nproc_per_node: Annotated[Annotated[int, Field(ge=1)] | Literal["auto", "gpu"] | None, MAY_CHANGE] = None
    """Training processes on this machine: a number (1 by default), or `auto` or `gpu` for one per GPU."""

    nnodes: Annotated[int | None, MAY_CHANGE] = Field(default=None, ge=1)
    """Machines. Make the same call on each, with an output folder that they share."""

    node_rank: Annotated[int | None, MAY_CHANGE] = Field(default=None, ge=0)
    """This machine's number, from 0."""

    rdzv_id: Annotated[str | int | None, MAY_CHANGE] = None
    """A name for the job, the same on every machine."""

    rdzv_endpoint: Annotated[str | None, MAY_CHANGE] = None
    """`host:port` of machine 0."""

    master_addr: Annotated[str | None, MAY_CHANGE] = None
    """The host of machine 0, as an alternative to `rdzv_endpoint`."""

    master_port: Annotated[int | None, MAY_CHANGE] = Field(default=None, ge=1, le=65535)
    """The port that goes with `master_addr`."""


class TrackingSettings(Settings):
    callbacks: Annotated[Any, MAY_CHANGE] = None
    """A `TrainingHubCallback`, or a list of them. They run in your process, so they keep their state."""

    eval_data_path: Annotated[Any, MAY_CHANGE] = None
    """Held-out data, read like `data_path`. It is scored before training, after it, and every `eval_steps`. Several
    sets go by name: `{"task": "a.jsonl", "general": "b.jsonl"}`, or `task=a.jsonl general=b.jsonl` as a flag."""

    validation_split: float = Field(default=0.0, ge=0, lt=1)
    """The share of `data_path` to hold out, as an alternative to `eval_data_path`."""

    eval_steps: Annotated[int | None, MAY_CHANGE] = Field(default=None, ge=1)
    """Steps between scorings of the held-out data. With `keep_best`, by default `save_steps` or a tenth of the run."""

    tensorboard_log_dir: Annotated[PathText | None, MAY_CHANGE] = None
    """Log to TensorBoard, in this folder."""

    mlflow_tracking_uri: Annotated[PathText | None, MAY_CHANGE] = None
    """Log to MLflow, here. By default `MLFLOW_TRACKING_URI`."""

    mlflow_experiment_name: Annotated[str | None, MAY_CHANGE] = None
    """MLflow's experiment. By default `MLFLOW_EXPERIMENT_NAME`."""

    mlflow_run_name: Annotated[str | None, MAY_CHANGE] = None
    """MLflow's run. By default `MLFLOW_RUN_NAME`."""

    wandb_project: Annotated[str | None, MAY_CHANGE] = None
    """Log to Weights & Biases, in this project. By default `WANDB_PROJECT`."""

    wandb_entity: Annotated[str | None, MAY_CHANGE] = None
    """The Weights & Biases team. By default `WANDB_ENTITY`."""

    wandb_run_name: Annotated[str | None, MAY_CHANGE] = None
    """The Weights & Biases run. By default `WANDB_RUN_NAME`."""


class RunSettings(TrackingSettings, LaunchSettings, SavingSettings, OptimiserSettings, DataSettings):
    model_path: Annotated[PathText, MAY_CHANGE] = Field(min_length=1)
    """A model's folder, its name on the Hugging Face hub, or a LoRA adapter's folder."""

    ckpt_output_dir: Annotated[PathText, MAY_CHANGE] = Field(min_length=1)
    """The output folder. Calling again with the same one resumes."""

    backend: str = ""

    seed: int = Field(default=42, ge=0, lt=2**32)
    """Decides the order of the rows, the samples, dropout and a new adapter."""

    max_tokens_per_gpu: Annotated[int | None, MAY_CHANGE] = Field(default=None, ge=1)
    """Tokens in a micro-batch, on any device. It changes memory, not the result. By default, what fits."""

    bf16: bool | None = None
    """Compute in bfloat16; trained weights stay in float32. By default on for a GPU that has it, off for a CPU
    and for Apple's GPU. False, without `fp16`, is float32."""

    fp16: Annotated[bool | None, MAY_CHANGE] = None
    """Compute in float16, with loss scaling; trained weights stay in float32. By default on for a GPU without
    bfloat16, such as a T4, unless the model is known to overflow it."""

    gradient_checkpointing: Annotated[bool, MAY_CHANGE] = False
    """Recompute activations in the backward pass: much less memory, about a third more time."""

    trust_remote_code: Annotated[bool, MAY_CHANGE] = False
    """Run the code that comes with the model."""

    @model_validator(mode="after")
    def _one_held_out_set(self) -> Self:
        if self.eval_data_path is not None and self.validation_split:
            raise ValueError("eval_data_path and validation_split are alternatives. Give one of them.")
        if self.keep_best and not self.holds_out:
            raise ValueError("keep_best chooses by the held-out score. Add eval_data_path or validation_split.")
        return self

    @model_validator(mode="after")
    def _one_precision(self) -> Self:
        if self.fp16 and (self.bf16 or getattr(self, "train_dtype", None) == "bfloat16"):
            raise ValueError("fp16=True can't go with bf16=True or train_dtype='bfloat16'. Give one of them.")
        if self.fp16 and (self.backend == "verl" or getattr(self, "may_use_unsloth", False)):
            raise ValueError("fp16=True can't be used with verl or ART's Unsloth service. Remove it.")
        return self

    @property
    def holds_out(self) -> bool:
        return self.eval_data_path is not None or self.validation_split > 0

    @property
    def uses_vllm(self) -> bool:
        """Under any backend. It then reads the model's folder itself, and takes only plain LoRA on linear layers."""
        return bool(getattr(self, "samples_with_vllm", False) or getattr(self, "may_use_unsloth", False))

    def maths(self) -> dict[str, Any]:
        """The settings that a resumed run must share. How the data is read shows in the data's own fingerprint."""
        about_data = SftDataSettings.model_fields.keys() | PromptDataSettings.model_fields.keys()
        fields = type(self).model_fields
        names = {name for name in fields.keys() - about_data if MAY_CHANGE not in fields[name].metadata}
        return self.model_dump(mode="json", include=names)


class LoraSettings(Settings):
    lora_r: int = Field(default=16, ge=1)
    """The adapter's rank."""

    lora_alpha: float = Field(default=32, gt=0)
    """The adapter's output is scaled by `lora_alpha / lora_r`."""

    target_modules: Names | None = Field(default=None, min_length=1)
    """The layers to adapt, such as `["q_proj", "v_proj"]`. By default the text model's linear layers and fused
    experts, but not the head."""

    modules_to_save: Names | None = Field(default=None, min_length=1)
    """Modules to train whole and save with the adapter, such as `["embed_tokens", "lm_head"]`."""

    merge: Annotated[bool, MAY_CHANGE] = True
    """Export a whole model beside the adapter. With False, `checkpoint_path` is the adapter."""

    load_in_4bit: bool = False
    """Train over a base model quantised to 4 bits (QLoRA). The export is merged into the original, unquantised one."""

    load_in_8bit: bool = False
    """The same with 8 bits."""

    bnb_4bit_quant_type: Literal["nf4", "fp4"] = "nf4"
    """The 4-bit number format."""

    bnb_4bit_compute_dtype: Literal["bfloat16", "float16", "float32"] | None = None
    """The type that 4-bit weights are expanded to. By default it follows `bf16` and `fp16`."""

    bnb_4bit_use_double_quant: bool = True
    """Quantise the quantisation's own constants too."""

    @model_validator(mode="after")
    def _one_quantisation(self) -> Self:
        if self.load_in_4bit and self.load_in_8bit:
            raise ValueError("load_in_4bit and load_in_8bit are alternatives. Give one of them.")
        return self

    @property
    def base_bits(self) -> int | None:
        return 4 if self.load_in_4bit else 8 if self.load_in_8bit else None

    @model_validator(mode="after")
    def _vllm_takes_it(self: Any) -> Any:
        if self.uses_vllm and (asked := [name for name in LOCAL_ONLY if getattr(self, name)]):
            raise ValueError(
                f"{asked[0]} can't be used where vLLM samples, as with sampler='vllm', verl or ART's Unsloth service. "
                "Use the built-in sampler and service, or remove it."
            )
        return self

    def peft_options(self) -> dict[str, Any]:
        """Keywords for PEFT's `LoraConfig`, but for the targets."""
        alpha = int(self.lora_alpha) if self.lora_alpha == int(self.lora_alpha) else self.lora_alpha
        return {"r": self.lora_r, "lora_alpha": alpha, "modules_to_save": self.modules_to_save}
