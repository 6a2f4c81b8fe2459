"""What the paste box downloads: Python for the browser, and `diagnose`'s own modules, so that the two agree."""

import base64
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from training_hub.errors import TrainingHubError
from training_hub.knowledge.diagnose import known
from training_hub.knowledge.releases import FOLDER
from training_hub.knowledge.repository import Repository, merged_records, own_repository

PYODIDE = "pyodide@314.0.8"
PYODIDE_SHA512 = "74Wq1kXOC+CCEzAfxuRAO701nAcCMLjf8NrwvWpu8S41dVMXwXmLQ05dYB+F4e46AdnGo0oq7YHSVUpHsoarLQ=="
# package.json names its licence and its source.
_RUNTIME = (
    "pyodide.mjs",
    "pyodide.asm.mjs",
    "pyodide.asm.wasm",
    "python_stdlib.zip",
    "pyodide-lock.json",
    "package.json",
)
_MODULES = """
    __init__ errors moved knowledge/__init__ knowledge/logs knowledge/matching knowledge/missing_names knowledge/ranges
    knowledge/releases knowledge/signatures knowledge/text knowledge/unexplained knowledge/site/__init__
    knowledge/site/in_browser
"""
_PACKAGE = Path(__file__).parents[2]


def runtime() -> dict[str, bytes]:
    """Pyodide's files by name, for the site to serve itself. npm keeps the package, so it is fetched once."""
    without = "Without it, this site can't diagnose a pasted log."
    if not (npm := shutil.which("npm")):
        raise TrainingHubError(f"npm is needed to fetch {PYODIDE}; install Node.js. {without}")
    with tempfile.TemporaryDirectory() as folder:
        command = [npm, "pack", PYODIDE, "--prefer-offline", "--loglevel=error", "--pack-destination", folder]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise TrainingHubError(f"`npm pack {PYODIDE}` failed. {without}\n{done.stderr.strip()}")
        packed = next(Path(folder).glob("*.tgz")).read_bytes()
    if base64.b64encode(hashlib.sha512(packed).digest()).decode() != PYODIDE_SHA512:
        raise TrainingHubError(f"npm gave a {PYODIDE} with the wrong checksum; check its registry. {without}")
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        members = ((Path(each.name).name, archive.extractfile(each)) for each in archive)
        return {name: file.read() for name, file in members if file and name in _RUNTIME}


def program(repository: Repository) -> bytes:
    """A zip of the code, the index of releases, and the records that `diagnose` would read in `repository`."""
    ours = [*(_PACKAGE / f"{module}.py" for module in _MODULES.split()), *sorted(FOLDER.glob("*.gz"))]
    contents = {path.resolve().relative_to(_PACKAGE.resolve().parent).as_posix(): path.read_bytes() for path in ours}
    theirs = metadata.files("packaging") or ()
    contents |= {str(path): path.read_binary() for path in theirs if path.suffix == ".py" or "LICENSE" in path.name}
    records = known(record for _, record in merged_records([repository, own_repository()]))
    contents["known.json"] = json.dumps({"records": records, "pages": list(repository.records)}).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in contents.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
