"""What training needs beyond torch, transformers and peft, as wheels that travel with the checkout."""

import atexit
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "wheels"
# Every argument is checked by pydantic, rewards travel by cloudpickle, and tokenised data is stored by pyarrow.
NEEDED = ("chardet", "cloudpickle", "pyarrow", "pydantic", "requests")


def missing(names: tuple[str, ...] = NEEDED) -> list[str]:
    importlib.invalidate_caches()
    return [name for name in names if importlib.util.find_spec(name) is None]


def fetch(python: str, machine: str, names: list[str]) -> int:
    """For a Linux machine with that Python. Returns pip's exit code."""
    platforms = [f"--platform={tag}_{machine}" for tag in ("manylinux_2_28", "manylinux_2_17", "manylinux2014")]
    options = ["--quiet", "--only-binary=:all:", f"--python-version={python}", *platforms, f"--dest={FOLDER}"]
    pins = ["--constraint", str(ROOT / "constraints.txt")]
    return subprocess.call([sys.executable, "-m", "pip", "download", *options, *pins, *names])


def put_on_path() -> str | None:
    """The checkout and, if something is missing, the wheels: here and in children. Returns what is still to do."""
    paths = [str(ROOT), str(ROOT / "compat")]
    if missing():
        paths.append(_unpacked())
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))
    if not (absent := " ".join(missing())):
        return None
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return (
        f"This Python lacks: {absent}. Install them, or run this in a checkout that has a network, and bring its "
        f"wheels/ folder here:\n  python -m benchmarks.gpu --fetch {version} --machine {os.uname().machine} {absent}"
    )


def _unpacked() -> str:
    """Nothing is installed: the machine may have no pip, and may not be ours to change."""
    folder, usable = tempfile.mkdtemp(prefix="training-hub-wheels-"), set(sys_tags())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for wheel in FOLDER.glob("*.whl"):
        name, _, _, tags = parse_wheel_filename(wheel.name)
        # What the machine has stays, but for these: pydantic needs their exact or newest release.
        wanted = name in ("pydantic-core", "typing-extensions") and missing(("pydantic",))
        if tags & usable and (wanted or missing((name.replace("-", "_"),))):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)
    return folder
