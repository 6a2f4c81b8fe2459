"""Whether a version lies in the range that a record names."""

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version


def contains(wanted: str, version: str) -> bool:
    try:
        # A development build of 0.16 already behaves like 0.16.
        release = Version(version).base_version
    except InvalidVersion:
        return True
    allowed = SpecifierSet(wanted)
    return allowed.contains(version if allowed.prereleases else release, prereleases=True)
