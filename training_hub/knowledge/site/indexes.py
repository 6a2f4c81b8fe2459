"""The site's generated pages: one per incident, the indexes, the compatibility table and llms.txt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from training_hub.knowledge.ledger import MEANINGS, Ledger
from training_hub.knowledge.pages import IN_ENVIRONMENT, current_results, fixed_in, incident_page
from training_hub.knowledge.records import DEFAULT_ENVIRONMENT, Kind, Record
from training_hub.knowledge.repository import Repository
from training_hub.knowledge.text import code, escape, read_text, table

# Page -> its name in the navigation. They lie outside incidents/, so that no slug can collide with them.
INDEXES = {
    "knowledge/index.md": "Overview",
    "knowledge/by-symptom.md": "By symptom",
    "knowledge/by-library.md": "By library",
    "knowledge/compatibility.md": "Compatibility",
}

_SYMPTOMS: dict[Kind, str] = {
    "install": "It won't install",
    "import": "An import fails",
    "drift": "Code that used to run no longer does",
    "data": "The data is refused or misread",
    "crash": "The run crashes",
    "hang": "The run hangs",
    "checkpoint": "A checkpoint won't save, load or resume",
    "silent": "The run finishes, and is wrong",
}


def generated_pages(repository: Repository) -> dict[str, str]:
    """Markdown by path under the docs folder."""
    ledger, records = Ledger(repository), list(repository.records.values())
    live = [record for record in records if record.live]
    evidence: dict[str, str] = {record.slug: ledger.evidence(record) for record in live}

    def grouped(title: str, groups: Mapping[str, list[Record]]) -> str:
        sections = [
            f"## {escape(name)}\n\n{_listing(members, evidence)}" for name, members in groups.items() if members
        ]
        return "\n\n".join([f"# {title}", *sections]) + "\n"

    by_symptom = {heading: [each for each in live if each.kind == kind] for kind, heading in _SYMPTOMS.items()}
    by_library = defaultdict(list)
    for record in live:
        for library in record.affects or ["no library in particular"]:
            by_library[library].append(record)
    indexes = (
        _overview(records, evidence),
        grouped("Incidents by symptom", by_symptom),
        grouped("Incidents by library", dict(sorted(by_library.items()))),
        _compatibility(ledger, live),
    )
    pages = {f"incidents/{record.slug}.md": incident_page(ledger, record) for record in records}
    return pages | dict(zip(INDEXES, indexes, strict=True))


def llms_txt(name: str, summary: str, sections: Mapping[str, Mapping[str, str]]) -> str:
    """An index for language models. `sections` maps a heading to the titles of its pages by path."""
    lists = [
        f"## {heading}\n\n" + "\n".join(f"- [{escape(title)}]({path})" for path, title in pages.items())
        for heading, pages in sections.items()
    ]
    return "\n\n".join([f"# {name}", f"> {summary}", *lists]) + "\n"


def _link(record: Record) -> str:
    return f"[{escape(record.title)}](../incidents/{record.slug}.md)"


def _listing(records: Iterable[Record], evidence: Mapping[str, str]) -> str:
    rows = ([_link(each), escape(each.affected), escape(fixed_in(each)), evidence[each.slug]] for each in records)
    return table(["Incident", "Affects", "Fixed in", "Evidence"], rows)


def _overview(records: list[Record], evidence: Mapping[str, str]) -> str:
    counts = Counter(evidence.values())
    blocks = [
        "# Incidents",
        "An incident is one fault of a fine-tuning stack: what you see, why it happens and what to do. "
        "[Paste a log](paste.md), browse [by symptom](by-symptom.md) or [by library](by-library.md), "
        "or ask the command line:",
        "```sh\ntraining-hub diagnose train.log\n```",
        "Evidence is computed from test runs, never typed. "
        "The [compatibility table](compatibility.md) has the versions that each proof ran on.",
        table(["Evidence", "Records", "Meaning"], ([word, str(counts[word]), text] for word, text in MEANINGS.items())),
    ]
    if retired := [record for record in records if not record.live]:
        blocks += ["## No longer in force", "\n".join(f"- {_link(record)} ({record.status})" for record in retired)]
    return "\n\n".join(blocks) + "\n"


def _compatibility(ledger: Ledger, records: list[Record]) -> str:
    results = [(record, found) for record in records if (found := current_results(ledger, record))]
    stacks: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for _, found in results:
        for environment, (_, versions) in found.items():
            for library, version in versions.items():
                stacks[environment][library].add(version)
    names = sorted(
        {name for _, found in results for name in found}, key=lambda name: (name != DEFAULT_ENVIRONMENT, name)
    )

    def stack(name: str) -> str:
        return escape(", ".join(f"{library} {' or '.join(sorted(found))}" for library, found in stacks[name].items()))

    def purpose(name: str) -> str:
        if name == DEFAULT_ENVIRONMENT:
            return "What the project installs."
        pins = ledger.repository.root / "environments" / f"{name}.txt"
        comment = re.match(r"#(.*)", read_text(pins)) if pins.is_file() else None
        return escape(comment[1]) if comment else ""

    rows = ([_link(record), *(found[name][0] if name in found else "" for name in names)] for record, found in results)
    blocks = [
        "# Compatibility",
        "Each cell is what `training-hub incidents prove` found in that environment. "
        "An environment is [a named set of versions](#environments), and an empty cell was not tried. "
        "The [overview](index.md) explains the grades of proof, and these are the other words:",
        "\n".join(f"- `{word}`: {meaning}." for word, meaning in IN_ENVIRONMENT.items()),
        table(["Incident", *map(code, names)], rows),
        "## Environments",
        table(["Environment", "What it is", "Versions"], ([code(name), purpose(name), stack(name)] for name in names)),
    ]
    return "\n\n".join(blocks) + "\n"
