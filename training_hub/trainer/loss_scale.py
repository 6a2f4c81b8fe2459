"""Loss scaling, which keeps float16's gradients from rounding to 0.

torch's `GradScaler` skips a step that overflows. Here the step is done again, so that its rows are not lost.
"""

from dataclasses import dataclass

from training_hub.errors import TrainingError

FIRST, LARGEST = 2.0**16, 2.0**24
DOUBLES_EVERY = 200


def overflowed(when: str) -> TrainingError:
    """For what no scale can mend."""
    return TrainingError(
        f"The model's values passed 65,504, the most that float16 holds, {when}. Call again with fp16=False: a run "
        "goes on from its last checkpoint."
    )


@dataclass
class LossScale:
    """A power of two, so that dividing by it again is exact."""

    value: float = FIRST
    clean_updates: int = 0

    def lower(self) -> bool:
        """After an overflow. False if the gradients overflow unscaled."""
        if self.value <= 1:
            return False
        self.value, self.clean_updates = self.value / 2, 0
        return True

    def count_update(self) -> None:
        self.clean_updates += 1
        if self.clean_updates == DOUBLES_EVERY:
            self.value, self.clean_updates = min(2 * self.value, LARGEST), 0
