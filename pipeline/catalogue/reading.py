"""Reads a log as UTF-8 in pieces, whatever its encoding, with or without gzip."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from pipeline.errors import InputError

MOST_BYTES = 256_000_000  # 100 MB of text still fits after PowerShell has saved it as UTF-16.
_PIECE_BYTES = 1 << 18  # Stays in the CPU's cache while it is searched many times over.
_GZIP = b"\x1f\x8b"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# With no mark, by which of every four bytes are zero in mostly ASCII text.
_ZERO_PATTERNS = {(1, 3): "utf-16-le", (0, 2): "utf-16-be", (1, 2, 3): "utf-32-le", (0, 1, 2): "utf-32-be"}


def too_large() -> InputError:
    return InputError(
        "log-too-large",
        f"The log is larger than {MOST_BYTES // 10**6} MB.",
        "Pass a part of it, such as its end: tail -c 100M LOG | jetship explain",
    )


def pieces(log: BinaryIO) -> Iterator[bytes]:
    """Single-byte encodings pass as they are, since everything looked for is ASCII."""
    decoder: codecs.IncrementalDecoder | None = None
    total = 0
    for piece in _raw_pieces(log):
        if total == 0 and (encoding := _wide_encoding(piece)):
            decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        total += len(piece)
        if total > MOST_BYTES:
            raise too_large()
        yield decoder.decode(piece).encode() if decoder else piece


def _raw_pieces(log: BinaryIO) -> Iterator[bytes]:
    buffered = io.BufferedReader(log)  # type: ignore[type-var]
    try:
        source = gzip.GzipFile(fileobj=buffered) if buffered.peek(2).startswith(_GZIP) else buffered
        while piece := source.read(_PIECE_BYTES):
            yield piece
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            "bad-log",
            f"The log is a damaged gzip file: {error}.",
            "Pass what is left of it: zcat LOG | jetship explain",
        ) from None
    finally:
        buffered.detach()


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    columns = (start[offset:4096:4] for offset in range(4))
    return _ZERO_PATTERNS.get(
        tuple(n for n, column in enumerate(columns) if column.count(0) * 2 > len(column))
    )
