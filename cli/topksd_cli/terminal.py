"""Tables, notes and progress bars. Users' text is never read as markup or as a terminal's codes."""

import contextlib
import itertools
import json
import re
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence

import rich.box
import rich.progress
import rich.table
from rich.console import Console
from rich.text import Text

from lc_topksd.progress import Progress

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FIGURES = re.compile(r"[-+\d.,±%*\[\] ]*")
_PIPE_WIDTH = 250
_GAP = 2
_SECONDS_BETWEEN_LOG_LINES = 60
_Column = Sequence[Text]


def printable(text: str) -> str:
    """Text with its control characters spelled out."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, length: int = 110) -> str:
    """The start of a text, on one line."""
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"


def say(*lines: str) -> None:
    """Print lines of the result."""
    for line in lines:
        print(printable(line))


def remark(lines: Iterable[str]) -> None:
    """Print what is not part of the result."""
    for line in lines:
        print(printable(line), file=sys.stderr)


def show_json(value: object) -> None:
    """Print a result for programs."""
    print(json.dumps(value, indent=1))


def show_table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str] = ()
) -> None:
    """Print a table, and its notes below it."""
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    cells = [[Text(printable(cell)) for cell in row] for row in (columns, *rows)]
    say("", title)
    for number, part in enumerate(_parts(list(zip(*cells, strict=True)), console.width)):
        table = rich.table.Table(
            box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for column in part:
            table.add_column(column[0], overflow="fold", justify="right" if _is_numeric(column) else "left")
        for row in zip(*(column[1:] for column in part), strict=True):
            table.add_row(*row)
        say(*[""] * (number > 0))
        console.print(table)
    for note in map(printable, notes):
        print(textwrap.fill(note, console.width, subsequent_indent="  ") if sys.stdout.isatty() else note)


def _is_numeric(column: _Column) -> bool:
    return all(_FIGURES.fullmatch(cell.plain) for cell in column[1:])


def _parts(columns: Sequence[_Column], width: int) -> list[list[_Column]]:
    """Figures that do not fit go into further tables, each with the columns that name the rows."""
    names = list(itertools.takewhile(lambda column: not _is_numeric(column), columns))
    figures = columns[len(names) :]
    if not (names and all(map(_is_numeric, figures))):
        return [list(columns)]
    parts = [list(names)]
    for column in figures:
        needed = sum(max(cell.cell_len for cell in each) + _GAP for each in (*parts[-1], column)) - _GAP
        if needed > width and len(parts[-1]) > len(names):
            parts.append(list(names))
        parts[-1].append(column)
    return parts


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each activity. A log cannot show one that moves, so it gets a line now and then."""
    description = rich.progress.TextColumn("{task.description}", markup=False)
    columns = description, rich.progress.BarColumn(), rich.progress.MofNCompleteColumn()
    console, bars, logged_at = Console(stderr=True), {}, time.monotonic()
    display = rich.progress.Progress(
        *columns, rich.progress.TimeRemainingColumn(), console=console, redirect_stdout=False
    )

    def report(activity: str, done: int, total: int) -> None:
        nonlocal logged_at
        if activity not in bars:
            display.start()
            bars[activity] = display.add_task(printable(activity))
        display.update(bars[activity], completed=done, total=total)
        if not console.is_interactive and time.monotonic() - logged_at >= _SECONDS_BETWEEN_LOG_LINES:
            remark([f"{activity}: {done:,} of {total:,}"])
            logged_at = time.monotonic()

    try:
        yield report
    finally:
        if bars:
            display.stop()
