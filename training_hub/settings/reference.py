"""The reference page of arguments, made from the settings classes."""

import types
import typing
from collections.abc import Callable
from typing import Any

from pydantic.fields import FieldInfo

from training_hub.settings import peer
from training_hub.settings.art import ArtSettings
from training_hub.settings.base import MAY_CHANGE, Settings
from training_hub.settings.calls import CALLS
from training_hub.settings.data import DataSettings, PromptDataSettings, SftDataSettings
from training_hub.settings.episodes import EpisodeSettings
from training_hub.settings.run import LaunchSettings, LoraSettings, OptimiserSettings, SavingSettings, TrackingSettings
from training_hub.settings.verl import VerlSettings
from training_hub.settings.vllm import VllmSettings

TOPICS: dict[str, tuple[type[Settings], ...]] = {
    "Data": (DataSettings, SftDataSettings, PromptDataSettings),
    "Tools and environments": (EpisodeSettings,),
    "LoRA": (LoraSettings,),
    "Optimiser": (OptimiserSettings,),
    "Saving": (SavingSettings,),
    "Processes": (LaunchSettings,),
    "Evaluation and tracking": (TrackingSettings,),
    "ART": (ArtSettings,),
    "vLLM": (VllmSettings,),
    "verl": (VerlSettings,),
}
MAIN_TOPIC = "Training"

INTRODUCTION = """# Arguments

Each argument is a keyword of the function, a flag of the command (`--max-seq-len`) and a key in its `--config` file.
None means the default. Some are marked as free to change when a run resumes. So are the data arguments, if the tokens
stay the same."""


def topic_of(name: str) -> str:
    return next((topic for topic, kinds in TOPICS.items() if any(name in k.model_fields for k in kinds)), MAIN_TOPIC)


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, without None and without `Annotated`."""
    origin = typing.get_origin(annotation)
    if origin is typing.Annotated:
        return alternatives(typing.get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [member for argument in typing.get_args(annotation) for member in alternatives(argument)]
    return [] if annotation is type(None) else [annotation]


def type_text(field: FieldInfo) -> str:
    words = []
    for member in alternatives(field.annotation):
        if typing.get_origin(member) is typing.Literal:
            words += [repr(value) for value in typing.get_args(member)]
        else:
            words.append(member.__name__.lower())
    return ", ".join(words)


def placeholder(field: FieldInfo) -> str:
    """What stands for a flag's value in `--help`: its choices, where it has a few and takes nothing else."""
    members = alternatives(field.annotation)
    if any(typing.get_origin(member) is not typing.Literal for member in members):
        return "VALUE"
    return "{" + ",".join(str(value) for member in members for value in typing.get_args(member)) + "}"


def default_text(field: FieldInfo) -> str:
    return "required" if field.is_required() else repr(field.get_default(call_default_factory=True))


def meaning(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def _entry(name: str) -> str:
    fields = {call: kind.model_fields[name] for call, kind in CALLS.items() if name in kind.model_fields}
    first = next(iter(fields.values()))

    def by_call(text_of: Callable[[FieldInfo], str]) -> list[str]:
        """Each different text, and its calls if there are several texts."""
        calls: dict[str, list[str]] = {}
        for call, field in fields.items():
            calls.setdefault(text_of(field), []).append(call)
        return [f"{text} ({', '.join(some)})" if len(calls) > 1 else text for text, some in calls.items()]

    defaults = "; ".join(by_call(lambda field: f"`{default_text(field)}`"))
    facts = [
        f"**Flag:** `--{name.replace('_', '-')}`",
        f"**Type:** {type_text(first)}",
        f"**Default:** {defaults}",
        f"**Calls:** {'all' if len(fields) == len(CALLS) else ', '.join(fields)}",
        *(["May change on resume"] if MAY_CHANGE in first.metadata else []),
    ]
    return "\n\n".join([f"### `{name}`", *by_call(meaning), f"<small>{' · '.join(facts)}</small>"])


def _peer_treatments() -> dict[str, str]:
    treatments = {name: f"Applied, as [`{ours}`](#{ours})." for name, ours in peer.ALIASES.items()}
    for name, implied in peer.SWITCHES.items():
        treatments[name] = f"Applied, as {', '.join(f'`{ours}={to}`' for ours, to in implied.items())}."
    treatments |= {name: f"A hint, with a warning: {why}." for name, why in peer.HINTS.items()}
    for name, (harmless, instead) in peer.REFUSED.items():
        unless = f", unless {' or '.join(f'`{value!r}`' for value in harmless)}" if harmless else ""
        treatments[name] = f"Refused{unless}. {instead}"
    return treatments


def reference_markdown() -> str:
    """Each argument has a heading, so that a link or a search leads to it."""
    names = dict.fromkeys(name for kind in CALLS.values() for name in kind.model_fields)
    blocks = [INTRODUCTION]
    for topic in (MAIN_TOPIC, *TOPICS):
        blocks += [f"## {topic}", *(_entry(name) for name in names if topic_of(name) == topic)]
    blocks += ["## Arguments of Red Hat's package", "Its other arguments are applied under the same names."]
    blocks += [f"### `{name}`\n\n{treatment}" for name, treatment in _peer_treatments().items()]
    return "\n\n".join(blocks) + "\n"
