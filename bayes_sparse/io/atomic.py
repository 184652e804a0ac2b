"""Writing a file so that it is either complete or as it was."""

import glob
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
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
    # Renaming would replace it all the same, and the superuser may write anything.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & _WRITABLE):
        raise PermissionError(f"Cannot write {path}: it is read-only. Choose another name.")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write to a draft beside `path`, which replaces it once it is safely on disk."""
    check_writable(path)
    if _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    _remove_abandoned_drafts(target)
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    _drafts.add(draft)
    try:
        with open(draft, "xb") as stream:
            with suppress(OSError):  # Some file systems have no locks.
                _lock(stream)
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if sys.platform == "win32":  # Elsewhere the lock must last until the draft is renamed.
                stream.close()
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


def _remove_abandoned_drafts(target: Path) -> None:
    """Clear up after a save that was killed. A running one holds a lock on its draft."""
    for draft in target.parent.glob(f".{glob.escape(target.name[:50])}.{'[0-9a-f]' * 8}.tmp"):
        with suppress(OSError):
            with open(draft, "r+b") as stream:
                _lock(stream)
            if draft not in _drafts:
                draft.unlink()


def _lock(stream: BinaryIO) -> None:
    """Lock the file until it is closed, or raise OSError. Windows never removes an open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a pipe or a device such as /dev/null, which must never be replaced."""
    return os.path.exists(path) and not os.path.isfile(path)
