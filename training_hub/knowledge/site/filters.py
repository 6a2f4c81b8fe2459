"""The data behind the lists' filters. Ranges are worked out here, so that the browser only has to compare numbers."""

import json
from collections.abc import Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from training_hub.knowledge.ledger import Ledger
from training_hub.knowledge.ranges import contains
from training_hub.knowledge.repository import Repository

Release = tuple[int, ...]


def steps(ranges: Sequence[str]) -> list[tuple[Release, bool, bool]]:
    """Each release at which the answer may change, in order: whether it is affected, and whether those after it are."""
    edges = {Version("0")}
    for specifier in (each for wanted in ranges for each in SpecifierSet(wanted)):
        try:
            release = Version(specifier.version.removesuffix(".*")).release
        except InvalidVersion:  # `===` takes any text
            continue
        # `==1.2.*` and `~=1.2.3` end where one of their numbers goes up.
        ends = [(*release[:at], release[at] + 1) for at in range(len(release))]
        is_prefix = specifier.operator == "~=" or specifier.version.endswith("*")
        edges.update(Version(_text(each)) for each in [release, *(ends if is_prefix else ())])

    def affected(release: Release) -> bool:
        return any(contains(wanted, _text(release)) for wanted in ranges)

    return [(each.release, affected(each.release), affected((*each.release, 0, 0, 0, 1))) for each in sorted(edges)]


def _text(release: Release) -> str:
    return ".".join(map(str, release))


def filters_json(repository: Repository) -> str:
    ledger = Ledger(repository)
    facts = {
        record.slug: {
            "status": record.status,
            "evidence": ledger.evidence(record),
            "libraries": {library: steps(ranges) for library, ranges in record.ranges.items()},
        }
        for record in repository.records.values()
        if record.live
    }
    return json.dumps(facts, separators=(",", ":"))
