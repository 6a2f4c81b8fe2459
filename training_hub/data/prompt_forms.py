"""What a row is, for reinforcement learning: a prompt, and the truth that its reward is given."""

import re
from dataclasses import dataclass, field
from typing import Any

from training_hub.data.columns import RowView, UnknownColumns, canonical, is_blank, mapping_hint
from training_hub.data.forms import question_text, read_context
from training_hub.data.messages import Message, as_structure, is_conversation, maybe_conversation, read_tools
from training_hub.data.records import UselessRow
from training_hub.settings.data import PromptDataSettings


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    prompt: list[Message] | str  # text if the row gave text, though `ids` has the chat template around it
    ground_truth: Any
    data_source: str
    columns: dict[str, Any]  # every field of the row but `prompt`; each row has the keys of all
    messages: list[Message] = field(default_factory=list)  # always as a conversation, with the system turn
    tools: list[dict[str, Any]] | None = None


def read_prompts(row: RowView, settings: PromptDataSettings, as_tool_calls: bool, notes: set[str]) -> list[Prompt]:
    """The row's prompts, with no ids yet. Only a trace of tool calls has more than one."""
    columns = row.columns
    if not columns.has("messages") and not columns.has("prompt"):
        raise UnknownColumns(
            f"none of its columns ({columns.listed()}) is a question, a prompt or messages; "
            f"say which is with {mapping_hint(prompt='COLUMN', ground_truth='COLUMN')}"
        )
    from_messages = bool(row.filled("messages")) and "prompt" not in columns.mapped
    messages, tools = read_context(row, from_messages)
    if all(is_blank(message["content"]) for message in messages if message["role"] not in ("system", "assistant")):
        raise UselessRow("the prompt is empty")
    if settings.system_prompt and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": settings.system_prompt})
    source = str(settings.data_source or row.get("data_source") or "custom")
    if as_tool_calls and not row.filled("target_tool"):
        return _split_trace(row, messages, tools, source)
    truth = _ground_truth(row)
    if messages[-1]["role"] == "assistant":
        answer = messages.pop()
        if truth is None:
            truth = answer["tool_calls"][0]["function"] if "tool_calls" in answer else answer["content"]
        notes.add("the last turn is the assistant's, and was left out of the prompt")
    if truth is None and any(map(columns.has, ("ground_truth", "completion", "reward_model"))):
        notes.add("the ground truth is empty")
    is_text = not from_messages and not is_conversation(maybe_conversation(row.get("prompt")))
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
