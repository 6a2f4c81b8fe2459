"""Tokenised data on disk, for SFT and GRPO alike.

An entry is built aside and renamed into place, so it needs no lock and is never partial. Its checksum is compared when
it is opened, and a row's own whenever that row is read.
"""

import atexit
import bisect
import hashlib
import itertools
import json
import os
import shutil
import tempfile
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from training_hub.data.encoder import Ids
from training_hub.data.reader import Reader
from training_hub.data.renderer import Renderer
from training_hub.data.report import Report
from training_hub.data.rows import Remark, Row
from training_hub.errors import DataError
from training_hub.settings.data import DataSettings

# Part of every entry's name. Raise it when the layout, or the ids or labels for some input, change.
CACHE_FORMAT = 3
NOT_IN_KEY = {"data_path", "data_output_dir", "chat_tmpl_path", "max_dropped_share"}
BYTES_PER_BATCH = 8 * 2**20
ABANDONED_AFTER_S = 24 * 3600
PROGRESS_EVERY_S = 10


class _Unwritable(DataError):
    pass


def row_hash(*arrays: np.ndarray) -> bytes:
    return hashlib.sha256(b"".join(values.tobytes() for values in arrays)).digest()[:8]


def digest_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()


class TokenisedData:
    fingerprint: str  # the same for every form and path of the same data
    stop_token_ids: list[int]

    def __init__(self, entry: Path, warnings: list[str]) -> None:
        self.fingerprint, self.stop_token_ids, report = json.loads((entry / "facts.json").read_text())
        self.report = Report.from_json(report)
        self.report.remarks += warnings
        self._table = _open_table(entry / "rows.arrow")
        # The offsets are copied out of the mapped file: Arrow aborts the process on damaged ones.
        self._batches = [
            ([(cells.offsets.to_numpy().copy(), cells.values.to_numpy()) for cells in lists], hashes)
            for *lists, hashes in (batch.columns for batch in self._table.to_batches())
        ]
        lengths = [np.diff(lists[0][0]) for lists, _ in self._batches]
        self._starts = list(itertools.accumulate(map(len, lengths), initial=0))
        self.lengths: np.ndarray = np.concatenate([np.zeros(0, np.int64), *lengths])  # of each example's ids

    def __len__(self) -> int:
        return len(self.lengths)

    def token_ids(self) -> set[int]:
        return {number for lists, _ in self._batches for number in np.unique(lists[0][1]).tolist()}

    def row_keys(self, *, ids_only: bool) -> list[int]:
        """Equal rows have equal keys, within this process."""
        if not ids_only:
            return [hash(each) for _, hashes in self._batches for each in hashes.to_pylist()]
        columns = (lists[0] for lists, _ in self._batches)
        return [hash(ids[start:end].tobytes()) for ends, ids in columns for start, end in itertools.pairwise(ends)]

    def _arrays(self, index: int) -> list[np.ndarray]:
        index = range(len(self))[index]
        batch = bisect.bisect(self._starts, index) - 1
        (lists, hashes), row = self._batches[batch], index - self._starts[batch]
        arrays = [values[offsets[row] : offsets[row + 1]].copy() for offsets, values in lists]
        if row_hash(*arrays) != hashes[row].as_py():
            raise DataError("The cache of tokenised data was damaged during the run. Call again: it is rebuilt.")
        return arrays


class RowStore:
    """Writes each example's ids, one more array (its labels, say), and the hash of both."""

    def __init__(self, path: Path, column: str, kind: type) -> None:
        lists = [("input_ids", np.int32), (column, kind)]
        fields = [(name, pyarrow.list_(pyarrow.from_numpy_dtype(kind))) for name, kind in lists]
        self._path, self._schema = path, pyarrow.schema([*fields, ("hash", pyarrow.binary(8))])
        self._writer = pyarrow.ipc.new_stream(str(path), self._schema)
        self._waiting: list[tuple[Ids, np.ndarray, bytes]] = []
        self._waiting_bytes = 0
        self.lengths = array("q")
        self.hashes = bytearray()

    def add(self, ids: Ids, more: np.ndarray) -> None:
        self._waiting.append((ids, more, hashed := row_hash(ids, more)))
        self._waiting_bytes += ids.nbytes + more.nbytes
        self.lengths.append(len(ids))
        self.hashes += hashed
        if self._waiting_bytes >= BYTES_PER_BATCH:
            self._flush()

    def close(self) -> Any:
        """Returns what was written, as a table."""
        if self._waiting:
            self._flush()
        self._writer.close()
        return _open_table(self._path)

    def _flush(self) -> None:
        *lists, hashes = zip(*self._waiting, strict=True)
        columns = [
            pyarrow.ListArray.from_arrays(np.cumsum([0, *map(len, cells)], dtype=np.int32), np.concatenate(cells))
            for cells in lists
        ]
        self._writer.write_batch(pyarrow.record_batch([*columns, list(hashes)], schema=self._schema))
        self._waiting, self._waiting_bytes = [], 0


def _open_table(path: Path) -> Any:
    return pyarrow.ipc.open_stream(pyarrow.memory_map(str(path))).read_all()


def cached(
    settings: DataSettings,
    kind: type[DataSettings],
    renderer: Renderer,
    tokenise: Callable[[Iterator[Row], Path, Report], tuple[str, list[int]]],
    on_progress: Callable[[], None],
    notice: Remark,
    *more: Any,
) -> tuple[Path, list[str]]:
    """The data's entry, and warnings. `tokenise` writes the rows to a path, and returns the fingerprint and stop ids.

    Its result may depend on the settings that `kind` declares, on the renderer, and on `more`.
    """
    reader = Reader(settings)
    key = digest_of(
        reader.digest(on_progress),
        {name: getattr(settings, name) for name in kind.model_fields.keys() - NOT_IN_KEY},
        renderer.encoder.definition,
        renderer.template.pinned if renderer.template else None,
        renderer.tokenizer.special_tokens_map,
        version("transformers"),
        more,
    )

    def rows(report: Report) -> Iterator[Row]:
        shown = time.monotonic()
        for row in reader.rows(report.remarks.append):
            report.rows_read += 1
            yield row
            on_progress()
            if time.monotonic() - shown >= PROGRESS_EVERY_S:
                notice(f"Tokenising the data: {report.rows_read:,} rows so far. The result is cached.")
                shown = time.monotonic()

    def build(folder: Path) -> None:
        report = Report()
        facts = tokenise(rows(report), folder / "rows.arrow", report)
        (folder / "facts.json").write_text(json.dumps([*facts, report.to_json()]))

    warnings: list[str] = []
    folder = cache_folder(settings.data_output_dir)
    try:
        return find_or_build(folder, key, build, on_progress, warnings.append), warnings
    except _Unwritable as error:
        if settings.data_output_dir:
            raise
        # A container's home is often read-only, and the user never asked for a cache there.
        scratch = tempfile.mkdtemp(prefix="training-hub-data-")
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        warnings.append(f"{error} Until then, every call tokenises it again.")
        return find_or_build(Path(scratch), key, build, on_progress, warnings.append), warnings


def cache_folder(data_output_dir: str | None) -> Path:
    if data_output_dir:
        return Path(data_output_dir).expanduser().absolute()
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "training-hub"
    return Path(os.environ.get("TRAINING_HUB_CACHE") or default).expanduser().absolute() / "data"


def find_or_build(
    folder: Path, key: str, build: Callable[[Path], None], on_progress: Callable[[], None], warn: Remark
) -> Path:
    """Ranks that miss at the same time all build; the first to finish wins, and the others use its entry."""

    def checksum(entry: Path) -> bytes:
        digest = hashlib.sha256(key.encode())  # so that another entry's files don't pass
        for name in ("facts.json", "rows.arrow"):
            with (entry / name).open("rb") as stream:
                while chunk := stream.read(BYTES_PER_BATCH):
                    digest.update(chunk)
                    on_progress()
        return digest.hexdigest().encode()

    def is_intact() -> bool:
        with suppress(OSError):
            return (entry / "checksum").read_bytes() == checksum(entry)
        return False

    entry = folder / f"v{CACHE_FORMAT}-{key[:32]}"
    try:
        if is_intact():
            return entry
        folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(folder)
        with tempfile.TemporaryDirectory(prefix=".building-", dir=folder) as scratch:
            if entry.exists() and not is_intact():  # asked again, since another rank may just have built it
                warn(f"The cached data in {entry} was damaged, so it was tokenised again.")
                with suppress(FileNotFoundError):
                    entry.rename(Path(scratch) / "damaged")
            draft = Path(scratch) / "entry"
            draft.mkdir()
            build(draft)
            (draft / "checksum").write_bytes(checksum(draft))
            try:
                draft.rename(entry)
            except OSError:
                if not is_intact():
                    raise
        return entry
    except OSError as error:
        raise _Unwritable(
            f"Can't write the tokenised data to {folder}: {error.strerror or error}. "
            "Set data_output_dir or TRAINING_HUB_CACHE to a folder that can be written and has room."
        ) from None


def _remove_abandoned(folder: Path) -> None:
    for scratch in folder.glob(".building-*"):
        with suppress(OSError):
            if time.time() - max(path.stat().st_mtime for path in (scratch, *scratch.rglob("*"))) > ABANDONED_AFTER_S:
                shutil.rmtree(scratch)
