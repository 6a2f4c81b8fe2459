"""The incident record: its fields, and reading one from `SLUG.md`, within limits, since records come from strangers."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple

import yaml
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from training_hub.errors import TrainingHubError
from training_hub.knowledge.ranges import contains
from training_hub.knowledge.text import decode, line_at

SCHEMA = 1
SLUG = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")
SECTIONS = ("Symptom", "Cause", "Fix")
DEFAULT_ENVIRONMENT = "default"
SHIM = "shim"
MAX_BYTES = 64 * 1024
MAX_DEPTH = 8

SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# No library splits this: the workflows in users' repositories install a fixed list of our dependencies.
_FENCED = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)

Kind = Literal["drift", "import", "install", "crash", "hang", "silent", "data", "checkpoint"]
Status = Literal["active", "fixed-upstream", "superseded", "withdrawn"]


@dataclass(frozen=True, order=True)
class Problem:
    path: Path
    line: int
    message: str

    def describe(self, root: Path | None = None) -> str:
        path = self.path.relative_to(root) if root and self.path.is_relative_to(root) else self.path
        return f"{path}:{self.line}: {self.message}"


class RecordError(TrainingHubError):
    """A record or its ledger can't be read."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(problem.describe() for problem in problems))
        self.problems = problems


def _one_line(text: str) -> str:
    if not text.strip() or "\n" in text.strip():
        raise ValueError("must be one line of text")
    return text.strip()


def _inside_repository(reference: str) -> str:
    path = PurePosixPath(reference.partition("::")[0])
    if not path.parts or path.is_absolute() or ".." in path.parts or "\\" in str(path) or reference.startswith("-"):
        raise ValueError("must be a path inside the repository, such as tests/incidents/test_slug.py")
    return reference


def _version_range(text: str) -> str:
    SpecifierSet(text)
    return text


def _public_url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s<>\"`]+", text):
        raise ValueError("must be an http(s) URL")
    return text


def _fragments(entry: Any) -> Any:
    if isinstance(entry, dict):
        raise ValueError("put the text in quotes, since it holds a colon")
    return [entry] if isinstance(entry, str) else entry


Line = Annotated[str, AfterValidator(_one_line)]
Reference = Annotated[Line, AfterValidator(_inside_repository)]
Environment = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$")]
Distribution = Annotated[str, AfterValidator(lambda name: canonicalize_name(name, validate=True))]
Signature = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_fragments)]
Range = Annotated[str, BeforeValidator(lambda text: "" if text is None else text), AfterValidator(_version_range)]
Stacks = Annotated[
    tuple[dict[Distribution, Range], ...], BeforeValidator(lambda one: [one] if isinstance(one, dict) else one)
]


class Mutation(BaseModel):
    """The edit that takes a fix out."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    file: Reference
    old: str = Field(min_length=1)
    new: str


class FrontMatter(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    title: Line
    kind: Kind
    status: Status = "active"
    stacks: Stacks = Field((), alias="affects")
    """Any one of these is affected. Within one, every range must hold."""
    culprit: str | None = Field(None, pattern=r"^\w+(\.\w+)*$")
    signatures: tuple[Signature, ...] = ()
    secondary: bool = False
    """Its message often only follows from another error, so any other match comes first."""
    fix: Reference | None = None
    test: Reference | None = None
    environment: Environment = DEFAULT_ENVIRONMENT
    fails_in: Environment | None = None
    """For a fault that a release repaired: an older environment, in which the test fails."""
    fails_with: Annotated[str, Field(pattern=r"\S")] | None = None
    mutation: Mutation | None = None
    simulated: bool = False
    sources: tuple[Annotated[str, AfterValidator(_public_url)], ...] = ()
    supersedes: tuple[str, ...] = ()
    rule: Line | None = None


class Record(FrontMatter):
    slug: str
    path: Path
    body: str
    lines: dict[str, int] = Field(repr=False)

    @property
    def live(self) -> bool:
        """Whether it still describes a fault. The others are kept as history, and are neither proved nor matched."""
        return self.status in ("active", "fixed-upstream")

    @property
    def provable(self) -> bool:
        if not (self.live and self.test):
            return False
        if self.fix:
            return bool(self.fails_with and (self.fix == SHIM or self.mutation))
        if self.fails_in:
            return bool(self.fails_with)
        # A test without `shows` is a plain regression test. A wheel holds no tests to look at.
        test = self.path.parents[1] / self.test.partition("::")[0]
        return bool(self.signatures) and (not test.is_file() or bool(re.search(rb"\bshows[(,)]", test.read_bytes())))

    @property
    def affects(self) -> dict[str, str]:
        """Every library that is named, with its first range. `touches` tells whether a stack is affected."""
        names = [name for stack in self.stacks for name in stack]
        return {name: next(stack[name] for stack in self.stacks if name in stack) for name in names}

    @property
    def ranges(self) -> dict[str, list[str]]:
        """Every library that is named, with all its ranges."""
        return {name: [stack[name] for stack in self.stacks if name in stack] for name in self.affects}

    @property
    def fixed_in(self) -> dict[str, str]:
        """The first release without the fault, where it was fixed upstream: the `<` bound of its range."""
        ranges = [pair for stack in self.stacks for pair in stack.items()] if self.status == "fixed-upstream" else []
        return {name: each.version for name, wanted in ranges for each in SpecifierSet(wanted) if each.operator == "<"}

    @property
    def affected(self) -> str:
        """The ranges in words, as in "trl>=0.16,<0.27 with vllm>=0.12, or peft"."""
        words = [
            " with ".join(name + wanted.replace(" ", "") for name, wanted in stack.items())
            + (" before an upstream fix" if self._lacks_end(stack) else "")
            for stack in self.stacks
            if stack
        ]
        return (", or " if any(len(stack) > 1 for stack in self.stacks) else " or ").join(words)

    @property
    def advice(self) -> str:
        """The first paragraph of the Fix section, with the code or list that it introduces."""
        paragraphs = re.findall(r"(?:```.*?```|[^\n]|\n(?![ \t]*\n))+", self.section("Fix"), re.DOTALL)
        first, *rest = [paragraph.strip("\n") for paragraph in paragraphs if paragraph.strip()] or [""]
        text = first if "```" in first else " ".join(first.split())
        return f"{text}\n{rest[0]}" if text.endswith(":") and rest else text

    def section(self, heading: str) -> str:
        pattern = rf"^## +{re.escape(heading)}[ \t]*$(.*?)(?=^## |\Z)"
        found = re.search(pattern, self.body, re.DOTALL | re.MULTILINE | re.IGNORECASE)
        return found[1].strip() if found else ""

    def covers(self, library: str, version: str) -> bool:
        return any(contains(stack[library], version) for stack in self.stacks if library in stack)

    def touches(self, version_of: Callable[[str], str | None]) -> bool:
        """Whether the installed versions have the fault. `version_of` gives None for what is not installed."""
        return any(
            all((version := version_of(name)) and contains(wanted, version) for name, wanted in stack.items())
            for stack in self.stacks
            if stack and not self._lacks_end(stack)
        )

    def _lacks_end(self, stack: dict[str, str]) -> bool:
        """Fixed upstream in a release that is not on record, so no version can be said to have the fault."""
        return self.status == "fixed-upstream" and not re.search("<|==|~=", "".join(stack.values()))

    def problem(self, field: str, message: str) -> Problem:
        return Problem(self.path, _line_of(self.lines, field), f"{field}: {message}")


class Document(NamedTuple):
    fields: dict[Any, Any]
    lines: dict[str, int]
    """The line of each field, and of each key or item below one, as in `affects.trl` and `sources.0`."""
    body: str


def load_record(path: Path) -> Record:
    """Raises `RecordError`, with the line and field of everything that is wrong."""
    if not SLUG.fullmatch(path.stem):
        raise RecordError(Problem(path, 1, "name a record with lower-case words and hyphens, as in my-fault.md"))
    document = read_document(path)
    # A field left blank is a field not given.
    fields = {name: value for name, value in document.fields.items() if value is not None}
    check_schema(fields.pop("schema", None), SCHEMA, path, document.lines.get("schema", 1))
    try:
        front = FrontMatter.model_validate(fields)
    except ValidationError as error:
        raise RecordError(*(_explain(path, document, detail) for detail in error.errors())) from error
    return Record.model_construct(
        **dict(front), slug=path.stem, path=path, body=document.body.strip(), lines=document.lines
    )


def check_schema(found: object, supported: int, path: Path, line: int = 1) -> None:
    if type(found) is int and found > supported:
        message = f"schema: {found} is newer than this training-hub reads ({supported}); upgrade training-hub"
        raise RecordError(Problem(path, line, message))
    if found != supported:
        raise RecordError(Problem(path, line, f"schema: must be {supported}"))


def _explain(path: Path, document: Document, detail: Mapping[str, Any]) -> Problem:
    field = ".".join(str(part) for part in detail["loc"])
    if isinstance(document.fields.get("affects"), dict):
        field = field.replace("affects.0", "affects")
    message = detail["msg"].removeprefix("Value error, ").replace("tuple", "list").replace("Tuple", "List")
    if detail["type"] == "extra_forbidden":
        close = difflib.get_close_matches(field, FrontMatter.model_json_schema()["properties"], n=1)
        message = "no such field" + (f"; did you mean `{close[0]}`?" if close else "")
    return Problem(path, _line_of(document.lines, field), f"{field}: {message}")


def _line_of(lines: dict[str, int], field: str) -> int:
    while field and field not in lines:
        field = field.rpartition(".")[0]
    return lines.get(field, 1)


def read_document(path: Path) -> Document:
    try:
        # Opening a pipe would wait for ever.
        if path.exists() and not path.is_file():
            raise _error(path, 1, "can't be read: not a plain file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise _error(path, 1, f"a record is at most {MAX_BYTES // 1024} KiB; link to long logs under `sources`")
        text = decode(data)
    except OSError as error:
        raise _error(path, 1, f"can't be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise _error(path, data.count(b"\n", 0, error.start) + 1, "not UTF-8; save it as UTF-8") from error

    if not (fenced := _FENCED.match(text)):
        raise _error(path, 1, "a record starts with YAML front matter between two `---` lines")
    # Blank lines stand in for the opening fence, so that YAML counts lines as the file does.
    source = "\n" * (line_at(text, fenced.start(1)) - 1) + fenced[1]
    try:
        _check_limits(path, source)
        loader = SafeLoader(source)
        if not isinstance(node := loader.get_single_node(), yaml.MappingNode):
            raise _error(path, 1, "a record starts with `field: value` lines between two `---` lines")
        return Document(lines=_lines(path, node), fields=loader.construct_document(node), body=fenced[2])
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "quoted" in (error.context or "") else error.problem_mark
        line = mark.line + 1 if mark else 1
        field = re.findall(r"^(\w+):", "\n".join(source.split("\n")[:line]), re.MULTILINE) or ["front matter"]
        raise _error(path, line, f"{field[-1]}: bad YAML, {error.problem}; put text in quotes") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # PyYAML lets the last three through from a value that contradicts its tag, as in `!!bool x`.
        raise _error(path, 2, f"bad YAML: {' '.join(str(error).split())}") from error


def _check_limits(path: Path, source: str) -> None:
    """Events are read before anything is built, as aliases can expand, and nesting recurse, without bound."""
    depth = 0
    for event in yaml.parse(source, SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.AliasEvent):
            raise _error(path, line, "YAML aliases are not allowed; write the value out")
        if depth > MAX_DEPTH:
            raise _error(path, line, f"nested more than {MAX_DEPTH} deep")


def _lines(path: Path, mapping: yaml.MappingNode, prefix: str = "") -> dict[str, int]:
    lines: dict[str, int] = {}
    for key, value in mapping.value:
        name, line = f"{prefix}{key.value}", key.start_mark.line + 1
        if name in lines:
            raise _error(path, line, f"{name}: given twice, first on line {lines[name]}")
        lines[name] = line
        if isinstance(value, yaml.MappingNode):
            lines |= _lines(path, value, f"{name}.")
        elif isinstance(value, yaml.SequenceNode):
            lines |= {f"{name}.{index}": item.start_mark.line + 1 for index, item in enumerate(value.value)}
    return lines


def _error(path: Path, line: int, message: str) -> RecordError:
    return RecordError(Problem(path, line, message))
