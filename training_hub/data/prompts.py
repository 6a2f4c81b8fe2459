"""Data for reinforcement learning: each row's prompt as token ids, and whatever its reward needs."""

import hashlib
import json
import logging
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import cloudpickle
import numpy as np

from training_hub.data.cache import RowStore, TokenisedData, cached, row_hash
from training_hub.data.columns import ColumnFinder, RowView, UnknownColumns, canonical, is_blank, mapping_hint
from training_hub.data.encoder import Ids
from training_hub.data.forms import drop_if_rejected, question_text, read_context, recorded_calls
from training_hub.data.messages import Message, as_structure, is_conversation, maybe_conversation
from training_hub.data.reader import Reader
from training_hub.data.renderer import Renderer
from training_hub.data.report import Report
from training_hub.data.rows import BrokenRow, Remark, Row, UselessRow
from training_hub.data.tools import ToolsByEnvironment, drop_foreign_arguments, read_tools
from training_hub.settings.data import DataSettings, PromptDataSettings

logger = logging.getLogger("training_hub")


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    prompt: list[Message] | str  # text if the row gave text, though `ids` has the chat template around it
    ground_truth: Any
    data_source: str
    columns: dict[str, Any]  # every field of the row but `prompt`; each row has the keys of all
    messages: list[Message] = field(default_factory=list)  # always as a conversation, with the system turn
    tools: list[dict[str, Any]] | None = None


def read_prompts(
    row: RowView, settings: PromptDataSettings, as_tool_calls: bool, notes: set[str], may_be_empty: bool = False
) -> list[Prompt]:
    """The row's prompts, with no ids yet. Only a trace of tool calls has more than one."""
    columns = row.columns
    has_prompt = columns.has("messages") or columns.has("prompt")
    if not has_prompt and not may_be_empty:
        raise UnknownColumns(
            f"none of its columns ({columns.listed()}) is a question, a prompt or messages; "
            f"say which is with {mapping_hint(prompt='COLUMN', ground_truth='COLUMN')}"
        )
    from_messages = bool(row.filled("messages")) and "prompt" not in columns.mapped
    is_empty = may_be_empty and not from_messages and not row.filled("prompt")
    blank: list[Message] = [{"role": "user", "content": ""}]
    messages, tools = (blank, None) if is_empty else read_context(row, from_messages)
    asked = [message["content"] for message in messages if message["role"] not in ("system", "assistant")]
    if all(map(is_blank, asked)) and not may_be_empty:
        raise UselessRow("the prompt is empty")
    if settings.system_prompt and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": settings.system_prompt})
    source = str(settings.data_source or row.get("data_source") or "custom")
    if "label" in columns.mapped:
        drop_if_rejected(row, notes)
    if as_tool_calls and not row.filled("target_tool"):
        if messages[-1]["role"] == "assistant" or not (truth := _expected_calls(row, tools)):
            drop_if_rejected(row, notes)
            return _split_trace(row, messages, tools, source)
    elif (truth := _ground_truth(row)) is None:
        with suppress(BrokenRow):  # the column is then the reward's own business
            truth = _expected_calls(row, tools)
    elif any(canonical(name) == "completion" and row.fields[name] is truth for name in row.fields):
        drop_if_rejected(row, notes)
    if messages[-1]["role"] == "assistant":
        answer = messages.pop()
        if truth is None:
            drop_if_rejected(row, notes)
            truth = answer["tool_calls"][0]["function"] if "tool_calls" in answer else answer["content"]
        notes.add("the last turn is the assistant's, and was left out of the prompt")
    if truth is None and any(map(columns.has, ("ground_truth", "completion", "reward_model"))):
        notes.add("the ground truth is empty")
    is_text = not from_messages and not is_empty and not is_conversation(maybe_conversation(row.get("prompt")))
    shown = question_text(row) if is_text else messages
    return [Prompt([], shown, "" if truth is None else truth, source, row.fields, messages, tools)]


def _ground_truth(row: RowView) -> Any:
    if "completion" in row.columns.mapped and "ground_truth" not in row.columns.mapped:
        return row.get("completion")
    if "ground_truth" in row.columns.mapped or row.filled("ground_truth"):
        return row.get("ground_truth")
    if row.filled("target_tool"):
        arguments = as_structure(row.get("target_arguments"), "target_arguments")
        return {"name": row.get("target_tool"), "arguments": arguments or {}}
    if isinstance(reward_model := as_structure(row.get("reward_model"), "reward_model"), dict):
        return next((value for key, value in reward_model.items() if canonical(key) == "groundtruth"), None)
    answer = next((name for name in row.fields if canonical(name) == "answer"), None)
    return row.get("completion") if answer is None else row.take(answer, "ground_truth")


def _expected_calls(row: RowView, tools: Any) -> Any:
    """The row's one call, or a list of its several."""
    calls = recorded_calls(row)
    drop_foreign_arguments([{"tool_calls": calls}], tools or [])
    functions = [call["function"] for call in calls]
    return functions if len(functions) > 1 else next(iter(functions), None)


def _split_trace(row: RowView, messages: list[Message], tools: Any, source: str) -> list[Prompt]:
    if not tools and messages[0]["role"] == "system":
        tools = _take_tools_from_system_turn(messages)
    calls = [index for index, message in enumerate(messages) if index and "tool_calls" in message]
    if not calls:
        raise UselessRow("it has neither target_tool_name nor a recorded tool call; other data needs a reward_fn")
    return [
        Prompt([], earlier, messages[index]["tool_calls"][0]["function"], source, row.fields, earlier, tools)
        for index in calls
        for earlier in [messages[:index]]
    ]


def _take_tools_from_system_turn(messages: list[Message]) -> list[dict[str, Any]] | None:
    """A system turn that is nothing but a JSON array of tools becomes the tools. Prose around them stays as it is."""
    content = messages[0]["content"].strip()
    if not re.fullmatch(r"\[\s*\{.*\}\s*\]", content, re.DOTALL):
        return None
    tools = read_tools(content)
    del messages[0]
    return tools


class PromptData(TokenisedData, Sequence[Prompt]):
    @overload
    def __getitem__(self, index: int) -> Prompt: ...
    @overload
    def __getitem__(self, index: slice) -> list[Prompt]: ...
    def __getitem__(self, index: int | slice) -> Prompt | list[Prompt]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        ids, pickled = self._arrays(index)
        fields = pickle.loads(pickled.tobytes())
        columns = {name: fields["columns"].get(name) for name in self.report.all_columns if name != "prompt"}
        return Prompt(**fields | {"ids": ids.tolist(), "columns": columns})


def prepare_prompts(
    settings: PromptDataSettings,
    tokenizer: Any,
    *,
    on_progress: Callable[[], None] = lambda: None,
    notice: Remark = lambda _: None,
    refuse_loss: bool = True,
    as_tool_calls: bool = False,
    tools: list[dict[str, Any]] | None = None,
    may_be_empty: bool = False,
) -> PromptData:
    """As `prepare_sft`, for prompts.

    With `as_tool_calls`, each recorded call gives a prompt, whose ground truth is `{"name": ..., "arguments": ...}`.
    `tools` take the place of the rows' own. A prompt `may_be_empty` where an environment will add to it.
    """
    renderer = Renderer(tokenizer, settings.chat_template_kwargs)

    def tokenise(rows: Iterator[Row], path: Path, report: Report) -> tuple[str, list[int]]:
        finder, store, hashes = ColumnFinder(settings.column_mapping()), RowStore(path, "prompt", np.uint8), bytearray()
        for row in rows:
            with report.judging(row, settings.skip_broken_rows):
                notes: set[str] = set()
                prompts = read_prompts(finder.view(row.fields()), settings, as_tool_calls, notes, may_be_empty)
                if tools is not None:
                    if prompts[0].tools:
                        notes.add("the row's own tools have no code, so the model is shown only those of the call")
                    offered = tools.of_row(prompts[0].columns) if isinstance(tools, ToolsByEnvironment) else tools
                    prompts = [replace(prompt, tools=offered or None) for prompt in prompts]
                fitting = _encode(prompts, renderer, settings.max_prompt_length, notes)
                if may_be_empty:
                    notes.discard("a user message is empty")
                report.rows_lost += 1 - len(fitting) / len(prompts)
                report.count_form("questions" if isinstance(prompts[0].prompt, str) else "conversations")
                report.keep(row, notes)
                for ids, prompt in fitting[: settings.n_train and settings.n_train - len(store.lengths)]:
                    # Pickled, since the reward gets each value with the type that the user gave it.
                    store.add(ids, np.frombuffer(cloudpickle.dumps(vars(prompt)), np.uint8))
                    hashes += (
                        row_hash(ids, np.frombuffer(_stable(prompt.columns), np.uint8))
                        if may_be_empty
                        else row_hash(ids)
                    )
            if len(store.lengths) == settings.n_train:
                break
        report.finish(finder, np.array(store.lengths), np.frombuffer(hashes, np.uint64))
        report.unused_columns = []  # the reward gets them all
        # A template that prints the date gives other ids tomorrow, when the run must still resume.
        dated = renderer.template if renderer.template and renderer.template.is_dated else None
        fingerprint = hashlib.sha256(dated.source.encode() if dated else hashes)
        for cell in store.close()["prompt"]:
            prompt = Prompt(**pickle.loads(cell.values.to_numpy().tobytes()))
            extras = {key: item for key, item in prompt.columns.items() if key not in finder.used and item is not None}
            shown = [prompt.messages, prompt.tools, settings.chat_template_kwargs] if dated else None
            fingerprint.update(_stable([shown, prompt.ground_truth, prompt.data_source, extras]))
            on_progress()
        return fingerprint.hexdigest(), renderer.stop_token_ids()

    described = json.dumps(tools.by_name if isinstance(tools, ToolsByEnvironment) else tools)
    key = (as_tool_calls,) if tools is None else (as_tool_calls, described, may_be_empty)
    data = PromptData(*cached(settings, PromptDataSettings, renderer, tokenise, on_progress, notice, *key))
    if refuse_loss:
        data.report.refuse_if_mostly_lost(settings.max_dropped_share)
    return data


def _encode(prompts: list[Prompt], renderer: Renderer, limit: int, notes: set[str]) -> list[tuple[Ids, Prompt]]:
    """Those of a row's prompts that have at most `limit` tokens."""
    fitting = []
    for prompt in prompts:
        if renderer.template is None and isinstance(prompt.prompt, str) and len(prompt.messages) == 1:
            rendered = renderer.plain_prompt(prompt.prompt)
            notes.add("the model has no chat template, so it continues the prompt as plain text")
        else:
            rendered = renderer.prompt(prompt.messages, prompt.tools)
        notes |= rendered.notes
        if len(ids := renderer.ids(renderer.encoder.head(rendered, limit))) <= limit:
            fitting.append((ids, prompt))
    if not fitting:
        raise UselessRow(f"too long: the prompt has more tokens than max_prompt_length={limit}")
    if len(fitting) < len(prompts):
        notes.add(f"later tool calls were dropped, since their prompts have more tokens than max_prompt_length={limit}")
    return fitting


def _stable(value: Any) -> bytes:
    """Bytes that are the same in every process, also for sets and for objects that print their address."""

    def describe(item: Any) -> Any:
        if isinstance(item, set | frozenset):
            return sorted(map(repr, item))
        return re.sub(r" at 0x[0-9a-f]+", "", repr(item))

    try:
        return json.dumps(value, sort_keys=True, default=describe).encode()
    except TypeError:  # keys that JSON lacks, or that can't be sorted
        return str(describe(value)).encode()


def read_rows(settings: DataSettings) -> Iterator[dict[str, Any]]:
    """The rows as the user wrote them, in any form: the first `n_train`, if the settings have that."""
    report = Report()
    for row in Reader(settings).rows(report.remarks.append):
        report.rows_read += 1
        with report.judging(row, settings.skip_broken_rows):
            yield row.fields()
            report.keep(row)
        if report.rows_kept == getattr(settings, "n_train", None):
            break
    report.refuse_if_mostly_lost(settings.max_dropped_share)
    for warning in report.warnings():
        logger.warning(warning)
