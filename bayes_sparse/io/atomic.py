"""Writing a file so that it is either complete or as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_drafts: set[Path] = set()


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fail now, rather than after a long fit, if `path` cannot be written."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Give a file name.")
    if _is_stream(path):
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {target.parent} is read-only.")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write to a draft beside `path`, which replaces it once it is safely on disk."""
    check_writable(path)
    if _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    _drafts.add(draft)
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno is None:
            raise
        message = f"Cannot write {path}: {error.strerror}. Nothing was changed."
        raise OSError(error.errno, message) from error
    finally:
        draft.unlink(missing_ok=True)
        _drafts.discard(draft)


def discard_drafts() -> None:
    """Remove unfinished files, for a process that is about to exit without unwinding."""
    for draft in list(_drafts):
        with suppress(OSError):
            draft.unlink()


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a pipe or a device such as /dev/null, which must never be replaced."""
    return os.path.exists(path) and not os.path.isfile(path)
