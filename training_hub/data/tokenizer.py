"""Loads a model's tokenizer, with the chat template that the user chose."""

import ast
import difflib
import json
import os
import re
from pathlib import Path
from typing import Any

from training_hub.data.reader import open_text
from training_hub.errors import ArgumentError
from training_hub.settings.adapter import find_adapter
from training_hub.settings.data import DataSettings

HUB_TIMEOUT_S = 10
TOKENIZER_FILES = ("tokenizer*", "vocab.*", "*.model", "*.tiktoken", "tekken.json")
# For base models. It needs no new token, so no embedding starts untrained.
PLAIN_TEMPLATE = (
    "{% if tools %}{{ 'Tools: ' + tools | tojson + '\\n\\n' }}{% endif %}"
    "{% for message in messages %}"
    "{{ message.role | capitalize + ':\\n' }}"
    "{% if message.reasoning_content %}{{ 'Reasoning: ' + message.reasoning_content + '\\n\\n' }}{% endif %}"
    "{{ message.content }}"
    "{% for call in message.tool_calls or [] %}{{ 'Call: ' + call.function | tojson + '\\n' }}{% endfor %}"
    "{{ eos_token if message.role == 'assistant' else '\\n\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)


def load_tokenizer(model_path: str, settings: DataSettings, *, trust_remote_code: bool = False) -> Any:
    """The tokenizer, with a pad token and with `chat_tmpl_path` applied, so that saving it saves both."""
    if not _has_tokenizer(Path(model_path)) and (adapter := find_adapter(str(model_path))):
        model_path = adapter.base
    tokenizer = _load(str(model_path), "model_path", trust_remote_code)
    if tokenizer.eos_token is None:
        raise ArgumentError(
            f"The tokenizer of {model_path} has no EOS token, so nothing could end an answer. Give a causal language "
            "model, or set eos_token in its tokenizer_config.json."
        )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    if settings.chat_tmpl_path == "plain":
        tokenizer.chat_template = ("{{ bos_token }}" if adds_bos(tokenizer) else "") + PLAIN_TEMPLATE
    elif settings.chat_tmpl_path:
        tokenizer.chat_template = _read_template(settings.chat_tmpl_path, trust_remote_code)
    return tokenizer


def adds_bos(tokenizer: Any) -> bool:
    """Whether the tokenizer puts a BOS before plain text."""
    return bool(tokenizer.bos_token) and tokenizer("a")["input_ids"][:1] == [tokenizer.bos_token_id]


def _load(name: str, argument: str, trust_remote_code: bool) -> Any:
    path = Path(name).expanduser()
    if name and path.exists():
        _check_folder(path, argument)
        name, is_local = str(path), True
    else:
        is_local = _check_hub_name(name, argument)

    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=trust_remote_code, local_files_only=is_local)
    except Exception as error:  # the hub's client, tokenizers and JSON each have their own
        needs_code = "trust_remote_code" in str(error)
        fix = "If you trust its code, pass trust_remote_code=True." if needs_code else f"Check {argument}'s files."
        raise ArgumentError(f"The tokenizer of {name} doesn't load: {error}\n{fix}") from None


def _has_tokenizer(folder: Path) -> bool:
    return os.path.isdir(folder) and any(any(folder.glob(pattern)) for pattern in TOKENIZER_FILES)  # noqa: PTH112


def _check_folder(path: Path, argument: str) -> None:
    if not path.is_dir():
        raise ArgumentError(f"{argument} {str(path)!r} is a file. Give the folder that holds config.json.")
    if not _has_tokenizer(path):
        inner = sorted(file.parent for depth in ("*", "*/*") for file in path.glob(f"{depth}/tokenizer_config.json"))
        fix = (
            f"Did you mean {str(inner[-1])!r}?"
            if inner
            else "Give a folder with a model and its tokenizer saved in it."
        )
        raise ArgumentError(f"{argument} {str(path)!r} is no model folder: it has no tokenizer files. {fix}")


def _check_hub_name(name: str, argument: str) -> bool:
    """Ask the hub once, since its client retries for minutes. Returns whether only the cached copy can be used."""
    path = Path(name).expanduser()
    siblings = [entry.name for entry in path.parent.iterdir() if entry.is_dir()] if path.parent.is_dir() else []
    close = difflib.get_close_matches(path.name, siblings, n=1, cutoff=0.75)
    hint = f" Did you mean {str(path.parent / close[0])!r}?" if close else ""
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) or re.search(r"--|\.\.|[.-]$|.{97}", name):
        raise ArgumentError(f"{argument} {name!r} does not exist.{hint or ' Give a folder, or a hub name.'}")

    import huggingface_hub as hub

    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json"), timeout=HUB_TIMEOUT_S)
    except Exception as error:  # the HTTP library differs between versions of the client
        cached = (hub.try_to_load_from_cache(name, file) for file in ("config.json", "tokenizer_config.json"))
        if any(isinstance(file, str) for file in cached):
            return True
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            cause = "the hub has no such model that you may read. Check the name; a gated model needs `hf auth login`"
        else:
            cause = f"it isn't cached, and the hub can't be reached ({error}). Check the name and the connection"
        raise ArgumentError(f"{argument} {name!r} is not a folder here, and {cause}.{hint}") from None
    return False


def _read_template(name: str, trust_remote_code: bool) -> Any:
    path = Path(name).expanduser()
    if path.is_file():
        with open_text(path) as stream:
            template = _template_in(stream.read(), path)
    elif "{{" in name or "{%" in name:
        raise ArgumentError("chat_tmpl_path holds a template, not a path. Save it to a file, and give that.")
    elif path.suffix in (".jinja", ".j2", ".jinja2", ".json", ".py", ".txt"):
        raise ArgumentError(f"chat_tmpl_path {name!r} does not exist. Give a Jinja file, a model, or 'plain'.")
    else:
        template = _load(name, "chat_tmpl_path", trust_remote_code).chat_template
    if not template or "messages" not in str(template):
        raise ArgumentError(f"chat_tmpl_path {name!r} holds no chat template. Give a Jinja file, a model, or 'plain'.")
    return template


def _template_in(text: str, path: Path) -> Any:
    """The file itself, a tokenizer config's `chat_template`, or a module's `CHAT_TEMPLATE`, read without running it."""
    try:
        if path.suffix == ".json":
            template = json.loads(text).get("chat_template")
            return {item["name"]: item["template"] for item in template} if isinstance(template, list) else template
        if path.suffix == ".py":
            assigned = (node for node in ast.parse(text).body if isinstance(node, ast.Assign))
            values = (node.value for node in assigned if ast.unparse(node.targets[0]) == "CHAT_TEMPLATE")
            return next(map(ast.literal_eval, values), None)
    except (ValueError, SyntaxError, AttributeError, KeyError, TypeError) as error:
        raise ArgumentError(f"Can't read a template from {path}: {error}. Save it as a Jinja file.") from None
    return text
