"""What `data_path` may be. This runs in the caller, so it is quick and imports no data library."""

import difflib
import glob
import os
import re
from collections.abc import Iterable, Mapping, Sized
from pathlib import Path
from typing import Any

from training_hub.errors import DataError

DATA_SUFFIXES = {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".txt", ".md", ".gz", ".bz2", ".xz"}
HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(?::(?P<split>\w.*))?")

SET_NAME = re.compile(r"\w[\w.-]*")


def check_source(data_path: Any) -> Any:
    """Refuse data that is missing or empty. Returns it in a form that can be pickled, and checked again."""
    if isinstance(data_path, str | os.PathLike):
        name = os.fspath(data_path)
        if not is_hub_name(name) and not is_saved_dataset(name):
            list_files(name)
        return name
    if isinstance(data_path, Mapping):
        return check_source(_from_mapping(data_path))
    if data_path is None or isinstance(data_path, bytes) or hasattr(data_path, "read"):
        raise DataError(f"data_path is {data_path!r:.60}. Give the path of a file, a hub name, or a list of rows.")
    if not is_table(data_path):
        if not isinstance(data_path, Iterable):
            raise DataError(f"data_path is a {type(data_path).__name__}. Give a path, a hub name or a list of rows.")
        data_path = sorted(data_path, key=str) if isinstance(data_path, set) else list(data_path)
    if isinstance(data_path, Sized) and len(data_path) == 0:
        raise DataError("data_path has no rows. Give at least one.")
    if is_name_list(data_path):
        return [check_source(name) for name in data_path]
    return data_path


def named_sets(source: Any) -> dict[str, Any]:
    """The sources in a mapping of names to data. Any other source is one set, whose name is empty."""

    def is_column(cells: Any) -> bool:
        return isinstance(cells, list) and not all(isinstance(cell, Mapping | os.PathLike) for cell in cells)

    if not isinstance(source, Mapping) or "train" in source or not source:
        return {"": source}
    if all(isinstance(cells, list) for cells in source.values()) and any(map(is_column, source.values())):
        return {"": source}
    for name in source:
        if not (isinstance(name, str) and SET_NAME.fullmatch(name)):
            raise DataError(f"{name!r} can't name a held-out set. Use letters, digits, dots, dashes and underscores.")
    return dict(source)


def is_table(source: Any) -> bool:
    """A Dataset, an Arrow table or a DataFrame, told without importing their libraries."""
    return hasattr(source, "column_names") or hasattr(source, "columns")


def is_name_list(source: Any) -> bool:
    return isinstance(source, list) and all(isinstance(item, str | os.PathLike) for item in source)


def is_hub_name(name: str) -> bool:
    match = HUB_NAME.fullmatch(name)
    if not match:
        return False
    path = Path(match["name"])
    return path.suffix.lower() not in DATA_SUFFIXES and not os.path.isdir(path.parent)  # noqa: PTH112


def is_saved_dataset(name: str) -> bool:
    """A folder written by `save_to_disk`."""
    folder = os.path.expanduser(name)  # noqa: PTH111
    return any(os.path.isfile(f"{folder}/{file}") for file in ("state.json", "dataset_dict.json"))  # noqa: PTH113


def list_files(name: str) -> list[Path]:
    """The files that a path, a folder or a glob stands for, in a fixed order."""
    try:
        path = Path(name).expanduser()
        if name and path.is_dir():
            files = _data_files_in(path)
        elif name and path.exists():
            files = [path]
        else:
            files = [Path(match) for match in sorted(glob.glob(str(path), recursive=True)) if name]  # noqa: PTH207
        if not files:
            raise DataError(_explain_missing(name, path))
        for file in files:
            if not file.is_file():
                raise DataError(f"{file} is not a regular file. Save the data to a file, and give its path.")
            with file.open("rb") as stream:
                head = stream.read(4096)
            if len(head) < 4096 and not head.strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe"):
                raise DataError(f"{file} is empty. Give a file with at least one row.")
            if head.startswith(b"version https://git-lfs"):
                raise DataError(f"{file} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    except (OSError, RuntimeError) as error:
        raise DataError(f"Can't read {name[:200]!r}: {getattr(error, 'strerror', error)}. Check data_path.") from None
    return files


def local_files(source: Any) -> list[Path]:
    """The files and folders on this machine that a checked source is read from."""
    if is_name_list(source):
        return [file for name in source for file in local_files(name)]
    if not isinstance(source, str) or is_hub_name(source):
        return []
    return [Path(source).expanduser()] if is_saved_dataset(source) else list_files(source)


def _data_files_in(folder: Path) -> list[Path]:
    files = sorted(
        file
        for file in folder.iterdir()
        if file.suffix.lower() in DATA_SUFFIXES and file.name[0] not in "._" and file.stem.lower() != "readme"
    )
    if not files:
        raise DataError(f"The folder {folder} holds no data file. Give the path of a file, or a glob.")
    held_out = [file.name for file in files if re.search(r"(?i)(?<![a-z])(test|val|valid\w*|eval|dev)\b", file.stem)]
    if held_out and len(held_out) < len(files):
        raise DataError(
            f"The folder {folder} holds several splits, and {held_out[0]} would be trained on. "
            f"Name the files, or give a glob such as {folder / 'train*'}."
        )
    return files


def _explain_missing(name: str, path: Path) -> str:
    message = f"The data file {name[:200]!r} does not exist."
    if "://" in name:
        return f"{message} Download it first, and give its path."
    neighbours = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    if close := difflib.get_close_matches(path.name, neighbours, n=1):
        return f"{message} Did you mean {str(path.parent / close[0])!r}?"
    return f"{message} Check the path (the working folder is {Path.cwd()}); a hub dataset is written owner/name."


def _from_mapping(mapping: Mapping[str, Any]) -> Any:
    """The training split of a DatasetDict, or the rows of a dict of columns."""
    if "train" in mapping:
        return mapping["train"]
    columns = list(mapping.values())
    if columns and all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(mapping, cells, strict=True)) for cells in zip(*columns, strict=True)]
    raise DataError(f"data_path is a mapping of {list(mapping)[:10]}. Give one split of it, or a list of rows.")
