"""What lies beside each exported model: its card, and a record of settings, versions, shims and checksums."""

import importlib.metadata
import json
import platform
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml
from safetensors import SafetensorError, safe_open

import hub_compat
from training_hub.runs import files
from training_hub.runs.logs import History
from training_hub.settings.calls import call_name
from training_hub.settings.run import RunSettings

LIBRARIES = ("training-hub", "torch", "transformers", "trl", "peft", "accelerate", "datasets", "bitsandbytes")
ENGINES = ("openpipe-art", "verl", "vllm")
# Exports get published, and these may hold an address with a password in it.
PRIVATE = {"mlflow_tracking_uri", "rdzv_endpoint", "master_addr"}
RECORD_FILE = "training_record.json"
CARD_FILE = "README.md"

CARD = """---
{front_matter}---

# A model fine-tuned with training-hub's `{call}`

{summary}

```python
from transformers import pipeline

chat = pipeline("{task}", model="path/to/this/folder")
print(chat({question}))
```

`{record}` has every setting, the libraries' versions and the compatibility shims that were active.
"""
QUESTION = '[{"role": "user", "content": "Hello"}]'
QUESTION_IN_PARTS = 'text=[{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]'
TASKS = {"AutoModelForImageTextToText": "image-text-to-text", "AutoModelForMultimodalLM": "any-to-any"}


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in (*LIBRARIES, *ENGINES):
        for distribution in importlib.metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions


def _shown(name: str, value: Any) -> Any:
    """Rows and functions are named, never copied."""
    if name in ("data_path", "eval_data_path", "tasks") and not isinstance(value, str | None):
        names = isinstance(value, list) and name != "tasks" and all(isinstance(each, str) for each in value)
        return value if names else f"<{type(value).__name__}>"
    return json.loads(json.dumps(value, default=lambda other: f"<{getattr(other, '__name__', type(other).__name__)}>"))


def shown_settings(settings: RunSettings) -> dict[str, Any]:
    return {name: _shown(name, value) for name, value in settings if name not in PRIVATE}


def describe(
    folder: Path, settings: RunSettings, history: History, facts: Mapping[str, Any], on_progress: Callable[[], None]
) -> None:
    """Complete an export. `facts` has its `run_id`, `steps` and `rows_seen`."""
    (folder / CARD_FILE).write_text(_card(folder, settings, history, facts), encoding="utf-8")
    record = {
        "call": call_name(settings),
        **facts,
        "settings": shown_settings(settings),
        "versions": _versions(),
        "active_shims": hub_compat.active(),
        "files": files.checksums(folder, on_progress),
    }
    files.write_json(folder / RECORD_FILE, record)


def _card(folder: Path, settings: RunSettings, history: History, facts: Mapping[str, Any]) -> str:
    call, summary = call_name(settings), history.summary()
    task = TASKS.get(facts.get("auto_class", ""), "text-generation")
    front_matter: dict[str, Any] = {"pipeline_tag": task, "tags": ["training-hub", call]}
    front_matter["library_name"] = "peft" if (folder / "adapter_config.json").exists() else "transformers"
    if not Path(base := facts.get("base_model", settings.model_path)).exists():
        front_matter["base_model"] = base
    rows = f", over {facts['rows_seen']} rows" if facts["rows_seen"] else ""
    lines = [f"- Steps: {facts['steps']}{rows}, at learning rate {settings.learning_rate:g}"]
    figure = "reward" if "reward_history" in summary else "loss"
    curves = {
        f"Training {figure}": summary[f"{figure}_history"],
        f"Held-out {figure}": [row.get(f"eval_{figure}") for row in history.comparable_evaluations()],
    }
    for name, curve in curves.items():
        if values := [value for value in curve if value is not None]:
            lines.append(f"- {name}: {values[0]:.4g} at first, {values[-1]:.4g} at last")
    parts = {"front_matter": yaml.safe_dump(front_matter), "summary": "\n".join(lines), "record": RECORD_FILE}
    return CARD.format(
        call=call, task=task, question=QUESTION_IN_PARTS if task in TASKS.values() else QUESTION, **parts
    )


def damage(folder: Path, run_id: str | None, on_progress: Callable[[], None]) -> str | None:
    """Why this is no longer the model that the run exported. Its card is the user's to edit."""
    record = files.read_json(folder / RECORD_FILE)
    if record is None:
        return f"{RECORD_FILE} is missing or unreadable" if folder.exists() else "it is missing"
    if record.get("run_id") != run_id:
        return "another run wrote it"
    if not isinstance(record.get("files"), dict):
        return _unloadable(folder)
    return files.damage(
        folder, {name: sum_ for name, sum_ in record["files"].items() if name != CARD_FILE}, on_progress
    )


def _unloadable(folder: Path) -> str | None:
    """For an export of release 0.1, which has no checksums."""
    config = "adapter_config.json" if (folder / "adapter_model.safetensors").exists() else "config.json"
    weights = files.weight_files(folder) or [folder / "model.safetensors"]
    for path in (*weights, folder / config, folder / "tokenizer_config.json", *folder.glob("*.json")):
        try:
            safe_open(path, "numpy") if path in weights else json.loads(path.read_bytes())
        except (OSError, ValueError, SafetensorError):
            return f"{path.name} is missing or unreadable"
    return None


def is_untouched(folder: Path, run_id: str, on_progress: Callable[[], None]) -> bool:
    """Whether it holds just what this run wrote, so that replacing it loses nothing."""
    record = files.read_json(folder / RECORD_FILE) or {}
    if record.get("run_id") != run_id:
        return False
    found = files.checksums(folder, on_progress)
    del found[RECORD_FILE]
    return bool(found == record.get("files"))
