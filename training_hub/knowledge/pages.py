"""One incident as Markdown. The site and `explain` show this same text."""

from typing import Any

from training_hub.knowledge.ledger import MEANINGS, Ledger
from training_hub.knowledge.records import SHIM, Record
from training_hub.knowledge.text import code, escape

# The results whose word does not explain itself.
IN_ENVIRONMENT = {
    "stale": "the test or the fix has changed since it was tried on those versions, so the result no longer counts",
    "not-needed": "the fault is not there on those versions",
    "failed": "the test gave no proof on those versions",
}


def incident_page(ledger: Ledger, record: Record, *, for_terminal: bool = False) -> str:
    """A terminal gets the same words without escapes and links."""

    def text(line: str) -> str:
        return line if for_terminal else escape(line)

    def links(slugs: list[str]) -> str:
        known = {} if for_terminal else ledger.repository.records
        return ", ".join(f"[{slug}]({slug}.md)" if slug in known else code(slug) for slug in slugs)

    evidence = ledger.evidence(record)
    heading = {
        "Incident": f"{code(record.slug)} ({record.kind}, {record.status}, {evidence})",
        "Affects": text(record.affected),
        "Fixed in": text(fixed_in(record)),
        "Superseded by": links([each.slug for each in ledger.repository.successors(record.slug)]),
        "Supersedes": links(list(record.supersedes)),
        "Rule": record.rule and text(record.rule),
    }
    proof = {
        evidence.capitalize(): MEANINGS[evidence],
        "Handled by": _handler(record),
        "Test": record.test and f"{code(record.test)}, in the {code(record.environment)} environment",
        "Fails in": record.fails_in and f"the {code(record.fails_in)} environment",
        "Fails with": record.fails_with and code(record.fails_with),
    }
    for environment, (outcome, versions) in current_results(ledger, record).items():
        stack = ", ".join(f"{name} {version}" for name, version in versions.items())
        found = f"{outcome}, with {stack}" if stack else outcome
        proof[f"In {code(environment)}"] = text(
            f"{found}; {IN_ENVIRONMENT[outcome]}" if outcome in IN_ENVIRONMENT else found
        )
    sections = {
        "Recognised by": "\n".join(f"- {' near '.join(map(code, entry))}" for entry in record.signatures),
        "Evidence": _facts(proof),
        "Sources": "\n".join(f"- {url}" if for_terminal else f"- <{url}>" for url in record.sources),
    }
    blocks = [f"# {text(record.title)}", _facts(heading), record.body]
    blocks += [f"## {name}\n\n{content}" for name, content in sections.items() if content]
    return "\n\n".join(blocks) + "\n"


def summary(ledger: Ledger, record: Record) -> dict[str, Any]:
    """For JSON."""
    shown = ("slug", "title", "kind", "status", "affects", "stacks", "affected", "fixed_in", "environment", "sources")
    return {name: getattr(record, name) for name in shown} | {"evidence": ledger.evidence(record)}


def fixed_in(record: Record) -> str:
    return " or ".join(f"{name} {release}" for name, release in record.fixed_in.items())


def current_results(ledger: Ledger, record: Record) -> dict[str, tuple[str, dict[str, str]]]:
    """By environment: the outcome, or "stale", and the versions that it was found on."""
    return {
        environment: (ledger.grade(record, result), result.versions)
        for environment, result in (ledger.results(record.slug) if record.provable else {}).items()
    }


def _facts(facts: dict[str, str | None]) -> str:
    return "\n".join(f"- **{name}:** {value}" for name, value in facts.items() if value)


def _handler(record: Record) -> str | None:
    if record.fix == SHIM:
        return f"a shim in `hub_compat`; {code(f'TRAINING_HUB_DISABLE_SHIMS={record.slug}')} switches it off"
    return record.fix and code(record.fix)
