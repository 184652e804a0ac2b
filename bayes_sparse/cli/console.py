"""Progress and messages on standard error; results on standard output."""

import csv
import io
import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# Negative numbers, and labels such as "+" and "--", start like formulas but are not.
_HARMLESS = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+")


def printable(text: str) -> str:
    """Text from a file must not be able to drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


class Console:
    def __init__(self, *, quiet: bool) -> None:
        self.quiet = quiet
        self.warnings: list[str] = []
        self._subject = ContextVar("subject", default="")

    @contextmanager
    def about(self, subject: str) -> Iterator[None]:
        """Start each message of this thread with what it is about."""
        token = self._subject.set(f"{subject}: ")
        try:
            yield
        finally:
            self._subject.reset(token)

    def note(self, message: str) -> None:
        if not self.quiet:
            print(
                printable(f"{self._subject.get()}{message}\n"), end="", file=sys.stderr, flush=True
            )

    def warning(self, message: str) -> None:
        if (message := self._subject.get() + message) not in self.warnings:
            self.warnings.append(message)
            print(f"warning: {printable(message)}", file=sys.stderr, flush=True)

    def error(self, message: str) -> None:
        print(f"error: {printable(message)}", file=sys.stderr, flush=True)

    @contextmanager
    def working(self, task: str, *, transient: bool = False) -> Iterator[None]:
        """Announce a task. A terminal also gets a spinner with the time so far."""
        on_terminal, start = sys.stderr.isatty() and not self.quiet, time.monotonic()
        if not (on_terminal or transient):
            self.note(f"{task}...")
        with _spinner(printable(task)) if on_terminal else nullcontext():
            yield
        if on_terminal and not transient:
            self.note(f"{task}: {time.monotonic() - start:.1f} s")


@contextmanager
def _spinner(task: str) -> Iterator[None]:
    from rich import console, progress

    with progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True, markup=False, highlight=False, emoji=False),
        transient=True,
        redirect_stdout=False,
    ) as display:
        display.add_task(task, total=None)
        yield


def print_summary(values: Mapping[str, object], indent: str = "") -> None:
    """Named values, aligned for reading."""
    from bayes_sparse.cli.summary import readable

    lines = readable(values)
    width = max(map(len, lines))
    for name, text in lines.items():
        print(f"{indent}{name:<{width}}  {printable(text)}")


def to_json(values: object) -> str:
    """Strict JSON, in which NaN and infinity are null."""
    loose = json.dumps(values, default=lambda value: value.tolist())
    return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2)


def print_table(
    columns: Mapping[str, Sequence[object]], *, as_json: bool, path: str | None
) -> None:
    """Named columns as CSV, or as JSON with one object for each row."""
    from bayes_sparse.io.atomic import atomic_write

    text = io.StringIO()
    if as_json:
        rows = zip(*columns.values(), strict=True)
        print(to_json([dict(zip(columns, row, strict=True)) for row in rows]), file=text)
    else:
        write_csv(text, columns)
    if path is None:
        sys.stdout.write(printable(text.getvalue()) if sys.stdout.isatty() else text.getvalue())
        return
    with atomic_write(path) as stream:
        stream.write(text.getvalue().encode("utf-8", "backslashreplace"))


def as_text(cell: str) -> str:
    """A leading apostrophe is how spreadsheets mark text."""
    return f"'{cell}" if _FORMULA_START.match(cell) and not _HARMLESS.fullmatch(cell) else cell


def write_csv(stream: TextIO, columns: Mapping[str, Iterable[object]]) -> None:
    """Named columns, which a spreadsheet opens without running any. Floats keep every digit."""
    plain = csv.writer(stream, lineterminator="\n")
    # A spreadsheet that splits on semicolons or tabs must not find a formula after one.
    guarded = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in (tuple(columns), *zip(*columns.values(), strict=True)):
        cells = [as_text(cell) if isinstance(cell, str) else cell for cell in row]
        splits = any(isinstance(cell, str) and re.search(r"[;\t\r]", cell) for cell in cells)
        (guarded if splits else plain).writerow(cells)
