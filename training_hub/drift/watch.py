"""Turn new differences and the ledger's latest proofs into drafts for `training-hub learn --findings`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from hub_compat import rows
from training_hub.drift import classes, known
from training_hub.drift.compare import Difference
from training_hub.drift.stack import Stack
from training_hub.knowledge.ledger import Ledger
from training_hub.knowledge.records import DEFAULT_ENVIRONMENT
from training_hub.knowledge.repository import Repository

SCHEMA = 1
# A change in any other method is listed by `compare`, and gets no draft.
SCRIPTED_METHODS = (
    "", "__call__", "from_pretrained", "save_pretrained", "push_to_hub", "apply_chat_template", "add_special_tokens",
    "train", "evaluate", "predict", "save_model",
)  # fmt: skip
_SIGNATURES = {
    "name": "cannot import name '{name}'",
    "argument": "{owner}...unexpected keyword argument '{name}'",
    "attribute": "has no attribute '{name}'",
}


def incident_of(difference: Difference, current: Stack) -> str | None:
    """The incident whose shims already cover a difference."""
    name, _, method = difference.owner.partition(".")
    symbol = current.resolve(f"{difference.library}.{name}")
    bases = [base.name for base in classes.lineage(current, symbol)] if symbol else []
    owners = {difference.owner, f"trl.{name}", *(f"{base}.{method}".rstrip(".") for base in bases)}
    row: rows.Row | None
    match difference.kind:
        case "default":
            defaults = (row for row in known.all_rows() if isinstance(row, rows.Default) and owners & {*row.owners})
            row = next((row for row in defaults if _restores(row, difference)), None)
        case "override":
            from hub_compat.handlers.overrides import GAINED

            row = known.for_override(difference.name) if difference.new in GAINED else None
        case kind:
            kinds = {"name": rows.Import, "argument": known.ARGUMENTS, "attribute": rows.Attribute}
            row = known.find(kinds[kind], owners, difference.name)  # type: ignore[arg-type]
    return row.slug if row else None


def _restores(row: rows.Default, difference: Difference) -> bool:
    try:
        return row.field == difference.name and row.value == ast.literal_eval(difference.old)
    except (ValueError, SyntaxError):
        return False


def drafts_for_breaks(differences: list[Difference], current: Stack, newest: Stack) -> Iterator[dict[str, Any]]:
    """One draft per name that changed, however many classes it changed in."""
    groups: dict[tuple[str, str, str], list[Difference]] = {}
    for difference in differences:
        if difference.kind == "name" or difference.owner.partition(".")[2] in SCRIPTED_METHODS:
            groups.setdefault((difference.library, difference.kind, difference.name), []).append(difference)
    before, after = current.versions(), newest.versions()
    for (library, kind, name), group in groups.items():
        owners = ", ".join(dict.fromkeys(difference.owner for difference in group))
        template = _SIGNATURES.get(kind)
        lines = "".join(f"- {difference}\n" for difference in group)
        yield {
            "title": str(group[0]) + (f", like {len(group) - 1} more" if group[1:] else ""),
            "description": f"From {library} {before[library]} to {after[library]}, in {owners}:\n\n{lines}",
            "affects": {library: f">{before[library]}"},
            "signatures": sorted(
                {template.format(owner=d.owner.rpartition(".")[2], name=name) for d in group if template}
            ),
        }


def drafts_for_proofs(repository: Repository) -> Iterator[dict[str, Any]]:
    """Read after `incidents prove` has run on the newest releases."""
    ledger = Ledger(repository)
    for record in repository.records.values():
        result = ledger.results(record.slug).get(DEFAULT_ENVIRONMENT)
        if result is None or record.status != "active" or record.environment != DEFAULT_ENVIRONMENT:
            continue
        stack = ", ".join(f"{name} {version}" for name, version in result.versions.items())
        if result.outcome == "not-needed":
            title = f"The fix for {record.slug} is no longer needed"
            advice = "passes without the fix. Close its range in `affects`, and mark it `fixed-upstream`"
        elif result.outcome == "failed":
            title = f"The proof of {record.slug} fails on the newest releases"
            advice = f"no longer proves the fix. `training-hub incidents prove {record.slug}` shows why"
        else:
            continue
        yield {"title": title, "description": f"On {stack}, {record.test} {advice}.", "sources": list(record.sources)}
