"""All that a call settles before the weights load or the output folder is touched."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from training_hub.data.cache import TokenisedData
from training_hub.data.sources import is_hub_name
from training_hub.data.tokenizer import load_tokenizer
from training_hub.errors import DataError
from training_hub.runs.exports import shown_settings
from training_hub.runs.folder import export_paths, names_written
from training_hub.runs.resume import Call
from training_hub.settings.calls import call_name
from training_hub.trainer.model import TrainableModel
from training_hub.trainer.order import Order, derive_seed
from training_hub.trainer.run import Run
from training_hub.workers import Identity

Data = TypeVar("Data")


@dataclass(frozen=True)
class Split(Generic[Data]):
    """Some rows of a prepared data set."""

    data: Data
    rows: Sequence[int]


class Plan(Generic[Data]):
    """A subclass reads its kind of data in `prepare`, and then sets the next four."""

    order: Order
    steps: int
    schedule: Callable[[int], float]
    stop_ids: list[int]
    passes = 1
    """Updates per step."""

    def __init__(self, run: Run) -> None:
        settings = run.settings
        self.run = run
        self.settings: Any = settings
        run.link.phase("checking the model")
        self.tokenizer = load_tokenizer(settings.model_path, settings, trust_remote_code=settings.trust_remote_code)
        self.model = TrainableModel(settings, run.ranks, run.warn, trains=run.trains)
        if self.model.source.adapter:  # another engine loads the base, and is then sent the weights
            self.settings = settings.model_copy(update={"model_path": self.model.source.path})
        self.model.require_runnable(here=settings.backend != "verl")
        run.link.phase("preparing the data")
        self.split, self.held_out_sets = self._splits()
        self._warn_of_overlap()
        parts = [split.data for split in self.splits if isinstance(split.data, TokenisedData)]
        self.model.expect_tokens(self.tokenizer, set().union(*(part.token_ids() for part in parts)))
        self.save_steps = settings.save_steps
        self.export_options = settings.model_dump(include={"save_dtype", "merge"})
        self.identity: dict[str, Any] = {
            "call": call_name(settings),
            **settings.maths(),
            "model": self.model.source.identity,
            "data": self._data.fingerprint,
        }
        """What a resumed run must share."""
        self.resume_warnings: list[str] = []
        self._released_identity: dict[str, Any] = {}

    def prepare(self, settings: Any) -> Data:
        """The rows of `settings.data_path`. They have a length, a `report` and a `fingerprint`."""
        raise NotImplementedError

    def depends_on(self, name: str, code: Identity | Sequence[Identity]) -> None:
        """Add the user's code or values to the run's identity."""
        parts = [code] if isinstance(code, Identity) else code
        now, released = [part.fingerprint for part in parts], [part.released_fingerprint for part in parts]
        self.identity[name], self._released_identity[name] = (now, released) if parts is code else (*now, *released)
        self.resume_warnings += [warning for part in parts for warning in part.warnings]

    @property
    def splits(self) -> list[Split[Data]]:
        return [self.split, *self.held_out_sets.values()]

    @cached_property
    def held_out(self) -> Split[Any] | None:
        """The rows of all held-out sets."""
        sets: list[Split[Any]] = list(self.held_out_sets.values())
        if len(sets) < 2:
            return next(iter(sets), None)
        rows = [split.data[row] for split in sets for row in split.rows]
        return Split(rows, range(len(rows)))

    def score_held_out(self, score: Callable[[Split[Data]], Mapping[str, Any]]) -> dict[str, Any]:
        """The first set's figures, as if it were the only one, and each named set's under its name."""
        by_set = {name: score(split) for name, split in self.held_out_sets.items()}
        figures = dict(next(iter(by_set.values())))
        for name in filter(None, by_set):
            own = {key: value for key, value in by_set[name].items() if key.startswith("eval_")}
            figures |= {key.replace("eval_", f"eval_{name}_", 1): value for key, value in own.items()}
        return figures

    @cached_property
    def held_out_stamp(self) -> dict[str, Any]:
        """What an evaluation's row says that it scored. Two scores can be compared if their fingerprints agree."""
        sets = {name: self._fingerprint(split) for name, split in self.held_out_sets.items()}
        return {"held_out": next(iter(sets.values())), **({} if "" in sets else {"sets": sets})} if sets else {}

    def _fingerprint(self, split: Split[Any]) -> str:
        scoring = [self.identity.get(name) for name in ("reward", "reward_weights", "rollout_fn", "max_tokens")]
        scoring += [self.identity.get("stop")] if self.identity.get("stop") else []
        episodes = ("tools", "max_turns", "max_episode_tokens", "max_result_chars")
        scoring += [self.identity[name] for name in episodes if "tools" in self.identity]
        return hashlib.sha256(json.dumps([split.data.fingerprint, list(split.rows), scoring]).encode()).hexdigest()

    def call(self) -> Call:
        return Call(
            id=self.run.spec.call_id,
            steps=self.steps,
            identity=self.identity,
            released_identity=self._released_identity,
            defaults=type(self.settings).model_construct().maths(),
            export_options=self.export_options,
            export_paths=self.export_paths,
            held_out=self.held_out_stamp,
            keep_best=self.settings.keep_best,
            callbacks=self.run.spec.callbacks,
            force=self.settings.force_resume,
        )

    def description(self) -> dict[str, Any]:
        """For run.json."""
        return {
            "identity": self.identity,
            "model_path": self.run.settings.model_path,
            "data": self._data.report.to_json(),
            "names": names_written(self.settings),
            "exporting": self._recipe(),
        }

    def _recipe(self) -> dict[str, Any]:
        """What `export` needs beside a checkpoint."""
        lora: dict[str, Any] = self.model.lora.to_dict() if self.model.lora else {}
        return {
            "start": self.model.source.start,
            "grown_to": self.model.source.grown_to,
            "lora": {name: sorted(value) if isinstance(value, set) else value for name, value in lora.items()},
            "stop_ids": self.stop_ids,
            "order": vars(self.order),
            "settings": shown_settings(self.run.settings),
            **({"chat_template": self.tokenizer.chat_template} if self.settings.chat_tmpl_path else {}),
        }

    def load_model(self) -> None:
        self.run.link.phase("loading the model")
        self.model.load(self.run.link.beat, resuming=self.run.checkpoint is not None)

    def export_paths(self, step: int) -> dict[str, str]:
        return export_paths(self.settings, self.order.rows_seen(step))

    def exports_after(self, step: int) -> bool:
        every, seen = self.settings.save_samples, self.order.rows_seen
        by_rows = every > 0 and seen(step) // every > seen(step - 1) // every
        return bool(by_rows or (self.settings.checkpoint_at_epoch and self.order.ends_epoch(step)))

    @property
    def _data(self) -> Any:
        return self.split.data

    def _read(self, **changes: Any) -> Any:
        data: Any = self.prepare(self.settings.model_copy(update=changes))
        self.run.notice(data.report.summary())
        for warning in data.report.warnings():
            self.run.warn(warning)
        return data

    def _warn_of_overlap(self) -> None:
        data, toolbox = self._data, self.run.spec.toolbox
        if not (self.held_out_sets and isinstance(data, TokenisedData)):
            return
        ids_only = not (toolbox and toolbox.has_environment)  # which tells its rows apart by their columns

        def keys(split: Split[Any]) -> list[int]:
            return list(map(split.data.row_keys(ids_only=ids_only).__getitem__, split.rows))

        trained = set(keys(self.split))
        for name, split in self.held_out_sets.items():
            if shared := sum(key in trained for key in keys(split)):
                self.run.warn(
                    f"{shared} of the {len(split.rows)} held-out rows{name and f' of {name!r}'} are also in the "
                    "training data, so their score flatters the model. Remove them from one of the two."
                )

    def _splits(self) -> tuple[Split[Data], dict[str, Split[Data]]]:
        """The rows to train on, and the held-out sets by name. A lone set's name may be empty."""
        settings = self.settings
        n_train, n_val = getattr(settings, "n_train", None), getattr(settings, "n_val", None)
        data = self._read(n_train=n_train + n_val) if n_train and n_val else self._read()
        rows = range(len(data))
        if settings.eval_data_path is not None:
            given, sets = settings.eval_data_path, {}
            for name, source in (given if isinstance(given, dict) else {"": given}).items():
                data_config = settings.data_config if isinstance(source, str) and is_hub_name(source) else None
                other = self._read(data_path=source, data_config=data_config, **({"n_train": None} if n_train else {}))
                sets[name] = Split(other, range(len(other)))
            return Split(data, rows), sets
        if n_val:
            kept, order = min(n_train or len(rows) - n_val, len(rows)), list(rows)
        elif settings.validation_split:
            kept = len(rows) - max(round(len(rows) * settings.validation_split), 1)
            order = np.random.RandomState(derive_seed(settings.seed, "split") % 2**32).permutation(len(rows)).tolist()
        else:
            return Split(data, rows), {}
        if kept < 1:
            raise DataError(f"Holding out leaves none of the {len(rows)} rows to train on. Hold out fewer.")
        if kept == len(rows):
            problem = f"n_train={n_train} takes all {len(rows)} rows, so none is left for n_val"
            if settings.keep_best:
                raise DataError(f"{problem}, and keep_best has no score to choose by. Lower n_train.")
            self.run.warn(f"{problem}.")
            return Split(data, rows), {}
        self.run.notice(f"{len(rows) - kept} of the {len(rows)} rows are held out.")
        return Split(data, sorted(order[:kept])), {"": Split(data, sorted(order[kept:]))}
