"""Rendering the reports: pages that need no other file, and in which users' text stays text."""

from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from training_hub.runs import files


def _shortened(value: Any, most: int) -> str:
    """Without its middle, if it is long. An answer comes at the end, so more of that is kept."""
    text, start = "" if value is None else str(value), most // 3
    if len(text) <= most * 1.1:
        return text
    gap = Markup('{}<span class="gap">… {:,} characters left out …</span>{}')
    return gap.format(text[:start], len(text) - most, text[start - most :])


def _prompt_text(prompt: Any) -> str:
    return str(prompt[-1].get("content")) if isinstance(prompt, list) and prompt else str(prompt)


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}" if abs(value) < 999 else f"{value:,.0f}"


def write_page(path: Path, template: str, **content: Any) -> Path:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"shortened": _shortened, "prompt_text": _prompt_text, "figure": _figure}
    page = environment.get_template(f"{template}.html.jinja").render(content)
    files.write_text(path, page.encode(errors="replace").decode())
    return path
