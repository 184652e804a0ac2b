"""From bytes to clean lines: compression, encodings, line ends and invisible characters."""

import bz2
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from types import ModuleType
from typing import Any

import chardet

from bayes_sparse.io import limits
from bayes_sparse.io.dataset import Request, quoted

_DECOMPRESSORS = {b"\x1f\x8b": gzip, b"BZh9": bz2, b"\xfd7zXZ": lzma}
_DECOMPRESSORS |= {b"BZh%d1AY" % level: bz2 for level in range(1, 9)}
# Among all that it knows, the detector takes a few French accents for Czech or Greek.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp932", "gb18030"),
)
_CYRILLIC_WORD = re.compile(rb"[\xc0-\xff]{2}")  # It takes a lone £ or é for a Cyrillic letter.
_INVISIBLE = re.compile("[\0\x1a\ufeff\u200b]")
_UNUSUAL_SPACE = re.compile("[\u00a0\u2007\u2009\u202f]")
_CHUNK = 16 * 2**20
WORKING_COPIES = 3


def decompressor(start: bytes) -> ModuleType | None:
    return next((m for magic, m in _DECOMPRESSORS.items() if start.startswith(magic)), None)


def unpacked(content: bytes) -> bytes:
    """`content` itself, or what it holds if it is gzip, bzip2 or xz."""
    if (module := decompressor(content)) is None:
        return content
    chunks: list[bytes] = []
    try:
        with module.open(io.BytesIO(content)) as stream:
            while chunk := stream.read(_CHUNK):
                chunks.append(chunk)
                size = sum(map(len, chunks))
                limits.check_unpacked(size, len(content), working_copies=WORKING_COPIES)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"it is truncated or damaged ({error}). Copy it again.") from error
    return b"".join(chunks)


def clean(text: str) -> str:
    """Text that looks the same is made to compare the same."""
    if text.isascii() and "\0" not in text and "\x1a" not in text:
        return text
    return unicodedata.normalize("NFC", _UNUSUAL_SPACE.sub(" ", _INVISIBLE.sub("", text)))


def as_text(content: bytes, request: Request) -> str:
    """With every line ended by a newline alone."""
    text = clean(_decode(content, request))
    if "\r" in text:
        # The first form is what Python's csv module writes on Windows without newline="".
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise ValueError("the file is empty.")
    return text


def lines_of(text: str) -> list[str]:
    limits.require_reading_memory(2 * len(text) + 64 * text.count("\n"))
    return text.split("\n")


def _decode(content: bytes, request: Request) -> str:
    excluded = None if content.isascii() or _CYRILLIC_WORD.search(content) else ["cp1251"]
    options: dict[str, Any] = {"include_encodings": _ENCODINGS, "exclude_encodings": excluded}
    encoding = (
        request.encoding
        or chardet.detect(content, max_bytes=len(content) + 1, **options)["encoding"]
    )
    try:
        text = content.decode(encoding or "binary")
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            "it is not in a format that can be read: delimited text, Excel (.xlsx), Parquet, "
            "LIBSVM, NPZ, MATLAB or images. If it is text, name its encoding with --encoding"
            + (f" ({error})." if encoding else ".")
        ) from error
    if not (request.encoding or text.isascii() or str(encoding).lower().startswith("utf")):
        if encoding == "Windows-1252" and not re.search(
            "[À-ÿ]{4,}", text
        ):  # As other scripts become.
            request.note("Read as Windows-1252, since it is not UTF-8.")
        else:
            example = quoted("".join(re.findall(r"[^\x00-\x7f]", text)[:12]))
            request.warn(f"Read as {encoding}: {example}. If that is garbled, pass --encoding.")
    return text
