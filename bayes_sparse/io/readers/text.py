"""From bytes to clean lines: compression, encodings, line ends and invisible characters."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from typing import Any

from bayes_sparse.io import limits
from bayes_sparse.io.dataset import Request, quoted

_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh9": bz2, b"\xfd7zXZ": lzma}
_DECOMPRESSORS |= {b"BZh%d1AY" % level: bz2 for level in range(1, 9)}
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_INVISIBLE = re.compile("[\0\x1a\ufeff\u200b]")
_UNUSUAL_SPACE = re.compile("[\u00a0\u2007\u2009\u202f]")
_CONTROL = re.compile(b"[\x00-\x08\x0e-\x19]")
_CHUNK = 16 * 2**20
WORKING_COPIES = 3


def unpacked(content: bytes) -> bytes:
    """`content` itself, or what it holds if it is gzip, bzip2 or xz."""
    module = next((m for magic, m in _DECOMPRESSORS.items() if content.startswith(magic)), None)
    if module is None:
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


def text_lines(content: bytes, request: Request) -> list[str]:
    """Every line, blank ones included, without its line end."""
    text = clean(_decode(content, request))
    if "\r" in text:
        # The first form is what Python's csv module writes on Windows without newline="".
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise ValueError("the file is empty.")
    limits.require_reading_memory(2 * len(text) + 64 * text.count("\n"))
    return text.split("\n")


def _decode(content: bytes, request: Request) -> str:
    encoding = request.encoding or _declared_encoding(content)
    start = content[:4096]
    if not encoding and len(_CONTROL.findall(start)) > 4 + len(start) // 50:
        raise ValueError(
            "it is not in a format that can be read. The formats are CSV and other delimited "
            "text, Excel (.xlsx), LIBSVM, NPZ, MATLAB and folders of images."
        )
    try:
        return content.decode(encoding or "utf-8")
    except LookupError as error:
        raise ValueError(f"there is no text encoding named {quoted(encoding)}.") from error
    except UnicodeError as error:
        if encoding:
            raise ValueError(
                f"it is not valid {encoding} ({error}). Name its encoding with --encoding."
            ) from error
    text = content.decode("cp1252", errors="replace")
    example = re.search(r"\w{0,12}[^\x00-\x7f][^\s,;]{0,12}", text)
    message = f"Read as Windows-1252, since it is not UTF-8: {quoted(example and example[0])}."
    # Western words have scattered accents; a run of them is another script, misread.
    if re.search(r"[^\x00-\x7f]{3}|\ufffd", text):
        request.warn(f"{message} If that is garbled, name the encoding with --encoding.")
    else:
        request.note(message)
    return text


def _declared_encoding(content: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if content.startswith(mark):
            return encoding
    even, odd = content[0:4096:2], content[1:4096:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 20:
            return encoding
    return None
