"""Setting rows aside for evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from training_hub.algorithms.order import derive_seed
from training_hub.backends.journal import Journal
from training_hub.data.sources import is_hub_name
from training_hub.errors import DataError
from training_hub.settings.run import RunSettings

Data = TypeVar("Data")


@dataclass(frozen=True)
class Split(Generic[Data]):
    """Some rows of a prepared data set."""

    data: Data
    rows: Sequence[int]


def prepare_splits(
    settings: RunSettings, journal: Journal, prepare: Callable[[Any], Data], size: Callable[[Data], int]
) -> tuple[Split[Data], Split[Data] | None]:
    """The rows to train on, and those held out. `prepare` takes settings, and reads their `data_path`."""

    def read(**changes: Any) -> Any:
        data: Any = prepare(settings.model_copy(update=changes))
        journal.notice(data.report.summary())
        for warning in data.report.warnings():
            journal.warn(warning)
        return data

    journal.link.phase("preparing the data")
    n_train, n_val = getattr(settings, "n_train", None), getattr(settings, "n_val", None)
    data = read(n_train=n_train + n_val) if n_train and n_val else read()
    rows = range(size(data))
    if settings.eval_data_path is not None:
        name = settings.eval_data_path
        data_config = settings.data_config if isinstance(name, str) and is_hub_name(name) else None
        other = read(data_path=name, data_config=data_config, **({"n_train": None} if n_train else {}))
        return Split(data, rows), Split(other, range(size(other)))
    if n_val:
        kept, order = min(n_train or len(rows) - n_val, len(rows)), list(rows)
    elif settings.validation_split:
        kept = len(rows) - max(round(len(rows) * settings.validation_split), 1)
        order = np.random.RandomState(derive_seed(settings.seed, "split") % 2**32).permutation(len(rows)).tolist()
    else:
        return Split(data, rows), None
    if kept < 1:
        raise DataError(f"Holding out leaves none of the {len(rows)} rows to train on. Hold out fewer.")
    if kept == len(rows):
        journal.warn(f"n_train={n_train} takes all {len(rows)} rows, so none is left for n_val.")
        return Split(data, rows), None
    journal.notice(f"{len(rows) - kept} of the {len(rows)} rows are held out.")
    return Split(data, sorted(order[:kept])), Split(data, sorted(order[kept:]))
