"""The arguments of `backend="verl"`."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from training_hub.settings.base import MAY_CHANGE, Names, Settings

MATH_REWARD = "training_hub.rewards.math_equivalence"
HINTS = ("param_offload", "optimizer_offload", "load_format", "layered_summon", "language_model_only")
ON_RAY = "Ray places the processes. Make one call, with ray_address, nnodes and nproc_per_node."
# What verl can't apply -> what to do instead.
REFUSED = {
    "lr_scheduler_kwargs": "Its schedules take options through verl_overrides (actor_rollout_ref.actor.optim).",
    **dict.fromkeys(("node_rank", "rdzv_id", "rdzv_endpoint", "master_addr", "master_port"), ON_RAY),
}
SCHEDULES = {"constant": "constant", "constant_with_warmup": "constant", "cosine": "cosine"}


class VerlSettings(Settings):
    ray_address: Annotated[str | None, MAY_CHANGE] = Field(default=None, min_length=1)
    """The Ray cluster that verl joins, as `host:port` or `auto`. By default `RAY_ADDRESS`, or else a Ray of its own."""

    verl_overrides: Names | dict[str, Any] = Field(default_factory=list)
    """verl's own settings: Hydra overrides such as `actor_rollout_ref.actor.entropy_coeff=0.01`, or a mapping."""

    reward_type: Annotated[Literal["tool_call", "math"] | None, MAY_CHANGE] = None
    """A ready reward, as an alternative to `reward_fn`: `math` is `training_hub.rewards.math_equivalence`."""

    saves_per_epoch: Annotated[int | None, MAY_CHANGE] = Field(default=None, ge=1)
    """On verl, checkpoints per pass over the prompts, as an alternative to `save_steps`."""

    param_offload: Annotated[bool, MAY_CHANGE] = False
    """verl keeps the weights in main memory while it samples."""

    optimizer_offload: Annotated[bool, MAY_CHANGE] = False
    """verl keeps the optimiser's state in main memory between updates."""

    load_format: Annotated[str, MAY_CHANGE] = "auto"
    """How verl's vLLM first loads the model; `dummy` waits for the trainer's weights instead."""

    layered_summon: Annotated[bool, MAY_CHANGE] = False
    """verl gathers an adapter layer by layer when it syncs, which takes less memory."""

    language_model_only: Annotated[bool, MAY_CHANGE] = False
    """verl's vLLM leaves out a model's vision and audio parts."""

    @model_validator(mode="before")
    @classmethod
    def _expand_reward_type(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        if arguments.get("reward_type") != "math":
            return arguments
        if "reward_fn" in arguments or "rollout_fn" in arguments:
            raise ValueError("reward_type='math', reward_fn and rollout_fn are alternatives. Give one of them.")
        return {**arguments, "reward_fn": MATH_REWARD}

    @model_validator(mode="before")
    @classmethod
    def _verl_recomputes(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """As verl itself does: it serves large models, and can't split a sequence."""
        return {"gradient_checkpointing": True, **arguments} if arguments.get("backend") == "verl" else arguments

    @model_validator(mode="after")
    def _verl_applies(self: Any) -> Any:
        if self.backend != "verl":
            for name in self.given("ray_address", "verl_overrides", "saves_per_epoch"):
                instead = "use save_steps" if name == "saves_per_epoch" else "remove it"
                raise ValueError(f"{name} needs backend='verl'. Add that, or {instead}.")
            return self
        self.refuse_together("saves_per_epoch", "save_steps")
        for name in self.given(*REFUSED):
            raise ValueError(f"{name} can't be used with backend='verl'. {REFUSED[name]}")
        if self.lr_scheduler not in SCHEDULES:
            raise ValueError(f"verl has no lr_scheduler={self.lr_scheduler!r}. Choose among: {', '.join(SCHEDULES)}.")
        return self

    def idle_verl_hints(self: Any) -> list[str]:
        hints = [] if self.backend == "verl" else self.given(*HINTS)
        return [f"{name} has no effect here: it needs backend='verl'." for name in hints]
