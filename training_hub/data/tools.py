"""Tools' schemas and the ids of their calls, as datasets give them and as templates want them."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from training_hub.data.messages import Message, as_structure
from training_hub.data.rows import BrokenRow, preview, without_nulls

Tool = dict[str, Any]

# Anthropic's and MCP's names for `parameters`.
SCHEMA_KEYS = ("input_schema", "inputSchema")
JSON_TYPES = {
    **dict.fromkeys(("int", "integer"), "integer"),
    **dict.fromkeys(("float", "number"), "number"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
    **dict.fromkeys(("list", "tuple", "set", "array"), "array"),
    **dict.fromkeys(("dict", "object"), "object"),
}


class ToolsByEnvironment(list[Tool]):
    """All the tools of several environments. A row is shown only those of the one that it names."""

    def __init__(self, by_name: Mapping[str, list[Tool]]) -> None:
        super().__init__({tool["function"]["name"]: tool for tools in by_name.values() for tool in tools}.values())
        self.by_name = by_name

    def of_row(self, fields: Mapping[str, Any]) -> list[Tool]:
        name = fields.get("environment")
        if not isinstance(name, str) or name not in self.by_name:
            raise BrokenRow(f"its `environment` is {preview(name)}, and must be one of: {', '.join(self.by_name)}")
        return self.by_name[name]


def read_tools(value: Any) -> list[Tool] | None:
    """Each function as `{"type": "function", "function": {"name": ...}}`, which is what servers give a template."""
    tools = as_structure(value, "tools")
    if not tools:
        return None
    tools = [as_structure(tool, "a tool") for tool in (tools if isinstance(tools, list) else [tools])]
    if not all(isinstance(tool, dict) for tool in tools):
        raise BrokenRow(f"tools must be a list of function schemas, not {preview(tools)}")
    # A file exported from Arrow has a null for every parameter of every other function.
    return [_wrapped(without_nulls(tool, keep=("default", "const"))) for tool in tools]


def _wrapped(tool: Tool) -> Tool:
    if not isinstance(tool.get("function"), dict):
        if "name" not in tool or tool.get("type", "function") != "function":
            return tool  # one that is built into the model
        tool = {"type": "function", "function": {key: item for key, item in tool.items() if key != "type"}}
    function = {"parameters" if key in SCHEMA_KEYS else key: item for key, item in tool["function"].items()}
    if isinstance(function.get("parameters"), str):
        function["parameters"] = as_structure(function["parameters"].strip() or "{}", "a tool's list of parameters")
    return {**tool, "function": function}


def with_json_schema(tool: Tool) -> Tool:
    """xLAM lists parameters with no schema around them, and with Python's types: `{"n": {"type": "int, optional"}}`."""
    listed = tool["function"].get("parameters") if isinstance(tool.get("function"), dict) else None
    if not isinstance(listed, dict) or not listed or not all(isinstance(item, dict) for item in listed.values()):
        return tool
    if "properties" in listed and not isinstance(listed["properties"].get("type"), str):
        return tool
    kinds = {name: re.findall(r"\w+", f"{item.get('type')} str".lower()) for name, item in listed.items()}
    properties = {
        name: {**item, "type": JSON_TYPES.get(next(kind for kind in kinds[name] if kind != "optional"), "string")}
        for name, item in listed.items()
    }
    required = [name for name, item in listed.items() if item.get("required", "optional" not in kinds[name])]
    schema = {"type": "object", "properties": properties, "required": required}
    return {**tool, "function": {**tool["function"], "parameters": schema}}


def with_defaults(tool: Tool) -> Tool:
    """With the parts that OpenAI's format makes optional, and some templates can't do without."""
    if not isinstance(function := tool.get("function"), dict):
        return tool
    schema = function.get("parameters") or {}
    if isinstance(schema, dict) and isinstance(properties := schema.get("properties", {}), dict):
        described = {
            name: {"type": "string", "description": "", **item} if isinstance(item, dict) else item
            for name, item in properties.items()
        }
        schema = {"type": "object", "required": [], **schema, "properties": described}
    return {**tool, "function": {"name": "", "description": "", **function, "parameters": schema}}


def with_call_ids(messages: list[Message], id_of: Callable[[dict[str, Any], int], str]) -> list[Message]:
    """Each call with the id for it and its number, and each result with the id and the name of its call."""
    result: list[Message] = []
    unanswered: list[tuple[dict[str, Any], str]] = []
    count = 0
    for message in messages:
        changes: Message = {}
        if "tool_calls" in message:
            unanswered = [(call, id_of(call, number)) for number, call in enumerate(message["tool_calls"], count)]
            changes["tool_calls"] = [{**call, "id": new} for call, new in unanswered]
            count += len(unanswered)
        elif message["role"] == "tool" and unanswered:
            fits = [
                (call.get("id", "") == message.get("tool_call_id"), call["function"]["name"] == message.get("name"))
                for call, _ in unanswered
            ]
            call, new = unanswered.pop(fits.index(max(fits)))
            changes = {"tool_call_id": new, "name": message.get("name", call["function"]["name"])}
        result.append(message | changes)
    return result


def drop_foreign_arguments(messages: list[Message], tools: list[Tool]) -> None:
    """Remove the null arguments that the called function doesn't take, which an export from Arrow adds."""
    schemas = [tool["function"] for tool in tools if isinstance(tool.get("function"), dict)]
    for message in messages:
        for function in (call["function"] for call in message.get("tool_calls", ())):
            schema: Tool = next((schema for schema in schemas if schema.get("name") == function["name"]), {})
            parameters = schema.get("parameters")
            if isinstance(parameters, dict):
                takes = parameters.get("properties", parameters)
                arguments = function["arguments"].items()
                function["arguments"] = {key: item for key, item in arguments if item is not None or key in takes}
