"""The edges of the process: Ctrl-C, encodings, and errors as messages."""

import argparse
import atexit
import gc
import io
import os
import signal
import socket
import sys
import threading
import warnings
from typing import NoReturn

from bayes_sparse._runtime.settings import settings
from bayes_sparse._runtime.wording import speaking
from bayes_sparse.cli.console import Console
from bayes_sparse.cli.vocabulary import SHELL

_BROKEN_PIPE = 141
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def take_over() -> None:
    """Settings that only the owner of a process may change."""
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        # Unbuffered, as under `python -u`, text drops whatever a full disk does not take.
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(sys.stdout.buffer), sys.stdout.encoding)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Results sent to a file are UTF-8 in every locale.
            is_result = stream is sys.stdout and not stream.isatty()
            stream.reconfigure(encoding="utf-8" if is_result else None, errors="backslashreplace")
    # Imports make many objects that never die, and searching them takes a fifth of a short run.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    _stop_at_once_on_signals()


def run(arguments: argparse.Namespace) -> int:
    console = Console(quiet=arguments.quiet)
    with warnings.catch_warnings(), speaking(SHELL):
        warnings.simplefilter("always", UserWarning)
        for for_developers in (DeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", for_developers)
        warnings.showwarning = lambda message, *_, **__: console.warning(str(message))
        try:
            with console.working("Starting", transient=True):
                from bayes_sparse.cli import commands
            with settings(
                max_time=getattr(arguments, "max_time", None),
                verbose=False if arguments.quiet else None,
            ):
                getattr(commands, arguments.command)(arguments, console)
            sys.stdout.flush()
            return 0
        except BrokenPipeError:  # As after `| head`.
            _abandon_output()
            return _BROKEN_PIPE
        except OSError as error:
            place = "" if error.filename is None else f"{error.filename}: "
            console.error(f"{place}{error.strerror or error}")
            try:
                sys.stdout.flush()
            except OSError:
                console.error("The standard output is incomplete.")
                _abandon_output()
        except MemoryError as error:
            console.error(f"Out of memory. {error}")
        except ValueError as error:
            console.error(str(error))
    return 1


def _abandon_output() -> None:
    """Otherwise Python would try to write it again when it exits, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _stop_at_once_on_signals() -> None:
    """Python handles signals between bytecodes, which a compiler or a kernel can delay for long.

    So a thread waits for them too. Files are written atomically, so there is nothing to unwind.
    """
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: _stop(number))

    def watch() -> None:
        while (number := receiver.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
            pass
        _stop(number)

    threading.Thread(target=watch, daemon=True).start()


_stopping = threading.RLock()


def _stop(number: int) -> NoReturn:
    with _stopping:
        try:
            atomic = sys.modules.get("bayes_sparse.io.atomic")
            getattr(atomic, "discard_drafts", lambda: None)()
            show_cursor = b"\x1b[?25h\n" if os.isatty(2) else b""
            os.write(2, show_cursor + b"Interrupted.\n")
        finally:
            os._exit(128 + number)
