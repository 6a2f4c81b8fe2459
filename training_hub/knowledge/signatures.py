"""Finding many signatures in squeezed text at once, at a cost that hardly grows with their number."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from training_hub.knowledge.logs import plain, squeeze

GAP = 200
"""The most characters, white space aside, that `...` stands for."""
NEAR = 1500
"""How far the fragments of one signature may lie from its longest."""
MIN_LENGTH = 10
"""A shorter signature would match by accident, and is ignored."""

_WORD = 8
_SHORT = 20_000
"""A text up to this long is searched for each pattern, which is quicker than building the filter."""


class Pattern:
    """One signature: fragments that lie close together, each made of pieces in order with short gaps between."""

    def __init__(self, fragments: Sequence[str]) -> None:
        self.fragments = [pieces for fragment in fragments if (pieces := _pieces(fragment))]
        self.pieces = sorted((piece for pieces in self.fragments for piece in pieces), key=len, reverse=True)
        self.length = sum(map(len, self.pieces))

    def occurs_in(self, text: bytes) -> bool:
        if not all(piece in text for piece in self.pieces):
            return False
        # Searching around the rarest piece keeps a log that repeats another one on every line quick.
        rarest = min(self.pieces, key=text.count)
        for found in re.finditer(re.escape(rarest), text):
            window = text[max(0, found.start() - NEAR) : found.end() + NEAR]
            if all(_in_order(pieces, window) for pieces in self.fragments):
                return True
        return False


def _pieces(fragment: str) -> list[bytes]:
    # Without its space, "GLIBC_2. ..." has four dots in a row.
    return [piece for piece in re.split(rb"\.{3,}", squeeze(plain(fragment.encode(errors="replace")))) if piece]


def _in_order(pieces: list[bytes], text: bytes) -> bool:
    if not all(piece in text for piece in pieces):
        return False
    ends = [found.end() for found in re.finditer(re.escape(pieces[0]), text)]
    for piece in pieces[1:]:
        starts = (found.start() for found in re.finditer(re.escape(piece), text))
        ends = [start + len(piece) for start in starts if any(0 <= start - end <= GAP for end in ends)]
    return bool(ends)


class Scanner:
    """Cuts the text into 8-byte words, and searches only for the patterns whose words are all among them.

    Wherever a piece of 15 bytes or more lies, it covers whole words, in one of eight alignments.
    """

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self._patterns = [pattern for pattern in patterns if pattern.length >= MIN_LENGTH]
        self._unfiltered = {pattern for pattern in self._patterns if len(pattern.pieces[0]) < 2 * _WORD - 1}

    @cached_property
    def _filter(self) -> tuple[set[int], dict[int, list[tuple[Pattern, frozenset[int]]]]]:
        """Every word that is sought; and the patterns with their words, by the first of those."""
        wanted: set[int] = set()
        by_first_word = defaultdict(list)
        for pattern in set(self._patterns) - self._unfiltered:
            for shift in range(_WORD):
                words = _words(pattern.pieces[0][shift:])
                by_first_word[words[0]].append((pattern, frozenset(words)))
                wanted.update(words)
        return wanted, by_first_word

    def scan(self, text: bytes, skip: set[Pattern]) -> Iterator[Pattern]:
        if len(text) <= _SHORT:
            likely = set(self._patterns)
        else:
            wanted, by_first_word = self._filter
            present = wanted.intersection(_words(text))
            likely = {each for word in present for each, words in by_first_word.get(word, ()) if words <= present}
        return (pattern for pattern in (likely | self._unfiltered) - skip if pattern.occurs_in(text))


def _words(text: bytes) -> memoryview:
    return memoryview(text)[: len(text) // _WORD * _WORD].cast("Q")
