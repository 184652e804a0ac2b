"""From bytes to clean lines: compression, encodings, line ends and invisible characters."""

import bz2
import gzip
import io
import lzma
import re
import unicodedata
import zlib

from bayes_sparse.io import limits
from bayes_sparse.io.dataset import Request, quoted

_DECOMPRESSORS = {b"\x1f\x8b": gzip, b"BZh9": bz2, b"\xfd7zXZ": lzma}
_DECOMPRESSORS |= {b"BZh%d1AY" % level: bz2 for level in range(1, 9)}
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "cp932", "gb18030"]
# Among numbers, charset-normalizer takes a few accents ("ação") for Cyrillic. So it is asked only
# about bytes that Windows-1252 lacks, or runs that Western words do not have.
_NOT_WESTERN = re.compile(rb"[\0\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{3}")
_INVISIBLE = re.compile("[\0\x1a\ufeff\u200b]")
_UNUSUAL_SPACE = re.compile("[\u00a0\u2007\u2009\u202f]")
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
    try:
        if request.encoding or b"\0" not in content[:8]:  # UTF-16 can pass for UTF-8.
            return content.decode(request.encoding or "utf-8")
    except (LookupError, UnicodeError) as error:
        if request.encoding:
            raise ValueError(f"{error}. Name its encoding with --encoding.") from error
    if not _NOT_WESTERN.search(content):
        request.note("Read as Windows-1252, since it is not UTF-8.")
        return content.decode("cp1252")
    from charset_normalizer import from_bytes

    if (guess := from_bytes(content, cp_isolation=_ENCODINGS).best()) is None:
        raise ValueError(
            "it is not in a format that can be read: delimited text, Excel (.xlsx), LIBSVM, NPZ, "
            "MATLAB or a folder of images. If it is text, name its encoding with --encoding."
        )
    if not guess.encoding.startswith("utf"):
        example = quoted("".join(re.findall(r"[^\x00-\x7f]", str(guess))[:12]))
        request.warn(f"Read as {guess.encoding}: {example}. If that is garbled, pass --encoding.")
    return str(guess)
