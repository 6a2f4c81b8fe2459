"""Reducing a log to its words, so that the same message reads the same however it was printed.

Colour codes, line prefixes, boxes, case and all white space are taken out. Signatures get the same treatment, so a line
that was wrapped, even inside a word, still matches. The work is done on bytes, a chunk at a time.
"""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from training_hub.knowledge.text import wide_encoding

CHUNK_BYTES = 1 << 20
UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError)
"""What reading a log can raise."""
_UNPACKERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open, b"BZh": bz2.open}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive; unpack it",
    b"\x28\xb5\x2f\xfd": "packed with zstd; unpack it",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"%PDF-": "a PDF",
}

# A log inside JSON, a notebook, a repr, a web page or a word processor. Grouped by first byte, which is quick to seek.
_RESPELLINGS = {
    b"\0": {b"\0": b""},
    b"\r": {b"\r\n": b"\n", b"\r": b"\n"},
    b"\\": {
        b"\\u001b": b"\x1b",
        b"\\x1b": b"\x1b",
        b"\\033": b"\x1b",
        b"\\u0027": b"'",
        b"\\r\\n": b"\n",
        b"\\n": b"\n",
    },
    b"^": {b"^[[": b"\x1b["},
    b"&": {b"&#39;": b"'", b"&#x27;": b"'", b"&quot;": b"'", b"&lt;": b"<", b"&gt;": b">", b"&amp;": b"&"},
    b"\xe2": {"␛".encode(): b"\x1b", "…".encode(): b"..."},
}
_CURLY_QUOTE = re.compile(rb"\xe2\x80[\x98\x99\x9c\x9d]")
_ESCAPE = re.compile(rb"\x1b(?:\[[0-9;?]*+[A-Za-z]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\))")
_PASTED_COLOUR = re.compile(rb"\[\d[0-9;]*+m")
_PREFIXES = re.compile(
    rb"""\n(?:
        # Source lines that rich and IPython show around the one that raised. They quote errors that did not happen.
        (?:\xe2\x94\x82\ {3,}+\d++\ | (?=[ \d]{6}\d\ )\ ++\d++\ ) [^\n]*+
      | [ \t]*+ (?:
            \([^()\n]{0,80}?pid=\d[^()\n]{0,60}+\)                                  # Ray, vLLM's workers
          | \[(?:[a-z_-]{0,12}+\ ?\d++\]:|[^\]\n]{0,40}?\d:\d[^\]\n]{0,40}+\]|[\w.]++:\d++\])  # rank, time, file:line
          | \[?(?:error|warning|info|debug|critical)(?:\]|\ ++(?=\d\d-\d\d\ |\[))
          | (?:\d{4}[-/]\d\d[-/]\d\d[t\ ]|\d\d-\d\d\ |[iwef]\d{4}\ )?\d\d:\d\d:\d\d[\d.,]*+z?
            (?:(?:[ ]++[-|][ ][\w.:<>]++){1,4}[ ]++[-|][ ] | [ ]++\d++[ ][\w./-]++:\d++\])?  # logging, loguru, glog
          | (?:[a-z][a-z-]{0,20}+)?\d[\d.-]{0,30}+:[ ] | [\w-]{1,40}+(?<=\d)\ ++\|[ ]    # srun, pdsh, docker compose
          | e[ ]{3} | >[ ] | std(?:err|out):[ ]                                     # pytest, a quotation, accelerate
        )
    )++""",
    re.VERBOSE,
)
# rich's log handler ends the first line of a wrapped message with file.py:123. Matched backwards, from the line's end.
_ORIGIN_HINT = re.compile(rb"\.py:\d++ *+\n  ")
_ORIGIN_REVERSED = re.compile(rb"  \n *+\d++:yp\.\w++ ")
# Loaders print the chat template, with the text of every error that it could raise.
_TEMPLATE_ERROR = re.compile(rb"raise_exception\([^\n}]{0,300}+")
# A package at an "unknown location" is broken or shadowed. It lacks every name, whatever its version.
_EMPTY_PACKAGE = re.compile(rb"cannot import name '\w++' (?=from '[\w.]++' \(unknown location)")
_QUOTES = bytes.maketrans(b'"', b"'")
_IGNORED = b" \t\n\v\f\x1b`*\\|" + "│┃─\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}".encode()


def plain(chunk: bytes) -> bytes:
    """Without colours and escapes."""
    for first, respellings in _RESPELLINGS.items():
        if first in chunk:
            for old, new in respellings.items():
                chunk = chunk.replace(old, new)
    return _PASTED_COLOUR.sub(b"", _ESCAPE.sub(b"", _CURLY_QUOTE.sub(b"'", chunk)))


def squeeze(text: bytes) -> bytes:
    """What is left of `plain` text without prefixes, boxes, emphasis, case and white space."""
    text = text.lower()
    if _ORIGIN_HINT.search(text):
        text = _ORIGIN_REVERSED.sub(b"  \n", text[::-1])[::-1]
    if b"(unknown location" in text:
        text = _EMPTY_PACKAGE.sub(b"cannot import ", text)
    if b"raise_exception(" in text:
        text = _TEMPLATE_ERROR.sub(b"", text)
    # Copied from rendered Markdown, `__init__` reads `init`.
    return _PREFIXES.sub(b"", b"\n" + text).translate(_QUOTES, _IGNORED).replace(b"__init__", b"init")


def unpacked(file: IO[bytes]) -> IO[bytes]:
    """The text in a file that is plain, or packed as gz, xz or bz2."""
    start = file.peek(8) if isinstance(file, io.BufferedReader) else b""
    for mark, form in _NOT_TEXT.items():
        if start.startswith(mark):
            raise OSError(f"it is {form}")
    return next((unpack(file) for mark, unpack in _UNPACKERS.items() if start.startswith(mark)), file)


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """The stream as UTF-8, in pieces that end with a line where there is one."""
    data = stream.read(CHUNK_BYTES)
    encoding = wide_encoding(data)
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    rest = b""
    while data:
        text = rest + (decoder.decode(data).encode(errors="replace") if decoder else data)
        cut = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1 or len(text)
        yield text[:cut]
        rest, data = text[cut:], stream.read(CHUNK_BYTES)
    yield rest
