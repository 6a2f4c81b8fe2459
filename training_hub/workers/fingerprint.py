"""A digest of what a function does, which survives new processes, moved lines, comments and renamed files."""

import ast
import contextlib
import dataclasses
import dis
import hashlib
import importlib.util
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from training_hub.workers.fingerprint_v1 import LAYOUT_ONLY, Describer, Digest, closure, instructions, state_names

# Raise a version when the reward comes to mean something else, which keeps its runs from resuming. A repair doesn't.
READY_VERSIONS = {
    "binary_reward": 1,
    "exact_match": 1,
    "final_answer": 1,
    "format_reward": 1,
    "json_schema_reward": 1,
    "math_equivalence": 1,
    "number_match": 1,
    "parse_reply": 1,
    "tool_call_match": 1,
    "tool_call_reward": 1,
}
# Objects of these modules decide no score; and those of the next differ in every process.
PLUMBING = {"_abc", "_thread", "asyncio", "logging", "threading", "types", "typing", "weakref"}
PROCESS_STATE = {"itertools", "os", "random"}
# Of one package, nearest modules first. A library that is installed from its checkout would take minutes.
MOST_SOURCE_BYTES = 2**20
OUT_OF_SIGHT = {
    **dict.fromkeys(("open", "read_text", "read_bytes", "read_csv"), "files that it reads"),
    **dict.fromkeys(("environ", "getenv"), "environment variables that it reads"),
    **dict.fromkeys(("__import__", "import_module", "exec_module", "run_path"), "modules that it imports by a call"),
}


@dataclasses.dataclass(frozen=True)
class Identity:
    fingerprint: str
    released_fingerprint: str
    """What 0.1.0 stored for the same value."""
    warnings: tuple[str, ...]
    """What the fingerprint can't see. They matter when a run resumes."""


def identify(value: Any, label: str) -> Identity:
    """Of a callable, or of data such as tasks. `label` names it in the warnings: "the reward `score`"."""
    describer = _Describer()
    fingerprint = describer.fingerprint(value)
    unseen = "; ".join(sorted(describer.unseen))
    warning = f"A resumed run can't tell whether these parts of {label} changed: {unseen}. If so, use a new folder."
    return Identity(fingerprint, Describer().fingerprint(value), (warning,) if unseen else ())


class _Describer(Describer):
    """Follows the user's code and data. A library's function counts by name, and a ready reward also by version."""

    def __init__(self) -> None:
        super().__init__()
        self.unseen: set[str] = set()
        self._files: dict[Path, tuple[Digest, list[str]]] = {}

    def describe(self, value: Any) -> str:
        if (text := super().describe(value)) == "deep":
            self.unseen.add("values that are nested too deeply")
        return text

    def _note(self, names: Iterable[str]) -> None:
        self.unseen.update(OUT_OF_SIGHT[name] for name in names if name in OUT_OF_SIGHT)

    def _frozen(self, function: FunctionType) -> Any:
        if not function.__globals__.get("__name__", "").startswith("training_hub."):
            return None
        name = function.__code__.co_qualname.partition(".")[0]  # of a factory's reward, the factory's
        return "training_hub", name, READY_VERSIONS.get(name), closure(function)

    def _parts(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and self._is_own(value.__name__):
            return self._sources([value.__name__])
        if isinstance(value, type) and value.__module__.startswith("training_hub."):
            return "training_hub", value.__qualname__
        if isinstance(value, deque | MappingProxyType):
            return self._each(list(value) if isinstance(value, deque) else dict(value))
        if type(value).__module__ == "numpy" and hasattr(value, "dtype"):
            return self._instance(value)
        return super()._parts(value)

    def _function(self, function: FunctionType) -> Any:
        module, code = function.__globals__.get("__name__", ""), function.__code__
        self.home = self.home or module
        if not self._is_own(module):
            return super()._function(function)
        steps, values = list(instructions(code)), self._variables(function)
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        self._note(names)
        stored = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        for name in values.keys() & set(state_names(steps)):
            if name in stored or not hasattr(values[name], "shape"):  # a tensor's `add` changes nothing
                del values[name]
                self.unseen.add(f"`{name}`, which it changes itself")
        imported = list(_imports_in_code(code, function.__globals__.get("__package__")))
        modules = [*imported, *(value.__name__ for value in values.values() if isinstance(value, ModuleType))]
        uses_ours = any(name.startswith("training_hub") for name in modules)
        versions = {name: READY_VERSIONS[name] for name in names if uses_ours and name in READY_VERSIONS}
        return self._each(
            code, function.__defaults__, function.__kwdefaults__, values, versions, self._sources(imported)
        )

    def _instance(self, value: Any) -> Any:
        kind = type(value)
        library = kind.__module__.partition(".")[0]
        if self._is_own(kind.__module__) and not dataclasses.is_dataclass(kind):
            return super()._instance(value), self._each(kind, object.__getstate__(value))  # slots too
        if isinstance(value, BuiltinMethodType) and not isinstance(value.__self__, ModuleType | None):
            return value.__name__, self.describe(value.__self__)  # such as `PATTERN.search`
        if dataclasses.is_dataclass(kind) or library in PLUMBING or (callable(value) and hasattr(value, "__name__")):
            return super()._instance(value)
        with contextlib.suppress(Exception):  # whatever a library raises, the content is then unseen
            if (content := _content(value, library)) is not None:
                return kind.__qualname__, self.describe(content)
        self.unseen.add(f"the content of a {kind.__qualname__}")
        return super()._instance(value)

    def _sources(self, names: list[str]) -> list[Digest]:
        """The user's modules among these, and all that they import. None is run: it may load a judge model."""
        digests: dict[Path, Digest] = {}
        sizes: Counter[str] = Counter()
        waiting, met = deque(names), set(names)
        while waiting:
            name = waiting.popleft()
            top = name.partition(".")[0]
            if top in sys.stdlib_module_names or top == "training_hub":
                continue
            if sizes[top] > MOST_SOURCE_BYTES:
                self.unseen.add(f"the package `{top}`, which is too large to follow to its end")
                continue
            try:
                for path, package in _files_of(name):
                    if path not in digests and (top == (self.home or "").partition(".")[0] or _is_users(path)):
                        digests[path], imported = self._read(path, package)
                        sizes[top] += path.stat().st_size
                        waiting += [each for each in imported if each not in met]
                        met.update(imported)
            except (ImportError, OSError, SyntaxError, ValueError):
                self.unseen.add(f"the module `{top}`, whose source can't be read")
        return sorted(digests.values())

    def _read(self, path: Path, package: str) -> tuple[Digest, list[str]]:
        """A file's digest, and what it imports."""
        if path not in self._files:
            source, imported = path.read_bytes(), []
            if path.suffix == ".py":
                tree = ast.parse(source)
                source, imported = ast.dump(tree).encode(), list(_imports_in_tree(tree, package))
                self._note(getattr(node, "id", getattr(node, "attr", "")) for node in ast.walk(tree))
            self._files[path] = Digest(hashlib.sha256(source).hexdigest()), imported
        return self._files[path]


def _content(value: Any, library: str) -> Any:
    """Plain data that says all about a library's object, or None where we know of none."""
    if library in sys.stdlib_module_names:
        reduced = None if library in PROCESS_STATE else value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced] if reduced else None
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if hasattr(value, "is_sparse") and hasattr(value, "detach"):  # a tensor; numpy lacks some of their dtypes
        dense = value.detach().to_dense().cpu().contiguous().flatten()
        return str(value.dtype), tuple(value.shape), dense.view(sys.modules["torch"].uint8).numpy()
    if library == "numpy" and hasattr(value, "dtype"):
        data = value.tolist() if value.dtype.hasobject else Digest(hashlib.sha256(value.tobytes()).hexdigest())
        return str(value.dtype), value.shape, data
    if hasattr(value, "__array__"):  # pandas, polars, Arrow, JAX
        return value.__array__(), getattr(value, "axes", None), getattr(value, "columns", None)
    return None


def _is_users(path: Path) -> bool:
    return {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _files_of(name: str) -> Iterator[tuple[Path, str]]:
    """Each file that importing `name` runs, and its package. The last part may be an attribute."""
    package, *parts = name.split(".")
    if (spec := importlib.util.find_spec(package)) is None:
        raise ImportError(package)
    folders = list(map(Path, spec.submodule_search_locations or ()))
    if spec.origin and spec.has_location:
        yield Path(spec.origin), package if folders else ""
    for part in parts:
        for folder in folders:
            if (folder / f"{part}.py").is_file():
                yield folder / f"{part}.py", package
            if (folder / part / "__init__.py").is_file():
                yield folder / part / "__init__.py", f"{package}.{part}"
        package, folders = f"{package}.{part}", [folder / part for folder in folders]


def _imports_in_code(code: CodeType, package: str | None) -> Iterator[str]:
    steps = [step for step in instructions(code) if step.opname not in LAYOUT_ONLY]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield from _imported(step.argval, level.argval, members.argval or (), package)


def _imports_in_tree(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from _imported(node.module or "", node.level, [alias.name for alias in node.names], package)


def _imported(module: str, level: int, members: Any, package: str | None) -> list[str]:
    with contextlib.suppress(ImportError):  # a relative import outside a package fails when it runs
        module = importlib.util.resolve_name("." * level + module, package)
    return [module, *(f"{module}.{member}" for member in members)]
