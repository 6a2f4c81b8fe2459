"""The arguments of GRPO over several turns, with tools or an environment."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from training_hub.settings.base import MAY_CHANGE, Settings

LIMITS = ("max_turns", "max_episode_tokens", "tool_timeout", "tool_memory_mb", "max_result_chars")


class EpisodeSettings(Settings):
    tools: Annotated[Any, MAY_CHANGE] = None
    """Functions that the model may call, plain or async, with type hints; or their names, as `file.py:name`."""

    environment: Annotated[Any, MAY_CHANGE] = None
    """A class, or a function that returns an instance, called once per episode; its name; or a dict of those, among
    which a row's `environment` chooses. `reset(**row)` may return text for the prompt, `respond(text)` the next user
    turn, and `get_reward()` the score. The other public methods are tools."""

    max_turns: int = Field(default=8, ge=1)
    """The most replies of the model in an episode."""

    max_episode_tokens: int | None = Field(default=None, ge=2)
    """An episode ends when another turn might not fit in so many tokens, with its prompt. By default the model's
    context, up to 32768."""

    tool_timeout: Annotated[float, MAY_CHANGE] = Field(default=30, gt=0)
    """Seconds for one call of a tool or of the environment. The episode of one that overruns is left unscored."""

    tool_memory_mb: Annotated[int | None, MAY_CHANGE] = Field(default=None, ge=1)
    """The memory at which an episode's process is stopped."""

    max_result_chars: int = Field(default=8000, ge=1)
    """A tool's result, or the environment's response, is cut after so many characters."""

    @model_validator(mode="before")
    @classmethod
    def _no_tools_are_none(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        is_empty = isinstance(tools := arguments.get("tools"), list | tuple) and not tools
        return {name: value for name, value in arguments.items() if name != "tools" or not is_empty}

    @model_validator(mode="after")
    def _episodes_apply(self: Any) -> Any:
        if not self.has_turns:
            for name in self.given(*LIMITS):
                raise ValueError(f"{name} needs tools or an environment. Add one, or remove it.")
        elif self.backend in ("art", "verl"):
            raise ValueError(
                f"tools and environment run on the built-in backend, not on {self.backend!r}. Remove backend and "
                "rollout_fn, or these."
            )
        return self

    @property
    def has_turns(self) -> bool:
        """Also in a training process, whose settings no longer hold the code."""
        return bool(self.given("tools", "environment"))
