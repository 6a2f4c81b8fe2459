"""The arguments of `export`."""

from typing import Any, Literal

from pydantic import Field, field_validator

from training_hub.settings.base import PathText, Settings


class ExportSettings(Settings):
    run_folder: PathText = Field(min_length=1)
    """A run's `ckpt_output_dir`. The run may have finished or died, or still be going."""

    destination: PathText = Field(min_length=1)
    """The folder to write. It must be new or empty."""

    step: int | Literal["best"] | None = None
    """The step of a kept checkpoint, or `best` by the held-out score. By default the newest."""

    save_dtype: Literal["float32", "bfloat16", "float16"] | None = None
    """The exported weights' type. By default the run's."""

    merge: bool = True
    """With False, a LoRA run's adapter is written instead of a whole model."""

    model_path: PathText | None = None
    """The model that the run started from, if that has moved."""

    trust_remote_code: bool = False
    """Run the code that comes with the model."""

    stall_timeout: float = Field(default=600, gt=0)
    """Seconds without progress after which the export is ended."""

    @field_validator("step", mode="before")
    @classmethod
    def _a_step(cls, step: Any) -> Any:
        if step != "best" and not str(step).isdecimal():
            raise ValueError(f"step={step!r} is not valid: it must be a step's number, or 'best'.")
        return step
