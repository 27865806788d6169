"""Splits CSV and TSV into cells, and notices a stray quote that would join or cut rows."""

import contextlib
import csv
import functools
import importlib.util
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from lc_topksd.errors import InputError
from lc_topksd.examples import MAX_EXAMPLE_BYTES
from lc_topksd.files.blocks import Block
from lc_topksd.files.cells import cleaned
from lc_topksd.files.columns import Wanted
from lc_topksd.files.grids import PREVIEW_LINES, Line, below_titles, find_titles, header_fit
from lc_topksd.files.limits import MAX_ROWS, check_size
from lc_topksd.files.records import Records

_SEPARATORS = "\t;|,"  # Of those that fit equally well, the rarest in prose wins.
_ONE_COLUMN = "\x1f"  # A separator that texts do not hold.
_FEWEST_SPLIT_LINES = 0.9
_PREVIEW_CHARACTERS = 2 * MAX_EXAMPLE_BYTES
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_QUOTED_WITH_QUOTES = re.compile(r'"[^"]*(""[^"]*)+"')
_MEND_QUOTES = 'Put the whole text in double quotes, and write each " inside it as "".'


def from_delimited(blocks: Iterator[Block], wanted: Wanted, source: str) -> Iterator[Records]:
    """Read CSV or TSV with the separator under which its first block makes most sense."""
    first, rest, dialect, titles = 1, "", None, None
    for block in blocks:
        text = rest + block.text.replace("\r\n", "\n").replace("\r", "\n")
        separator, quote = dialect = dialect or _dialect(text[:_PREVIEW_CHARACTERS], wanted)
        check_size(source, cells=text.count(separator))
        text, rest = (text, "") if block.is_last else _before_the_last_row(text, separator, quote)
        try:
            lines = list(_lines(text, separator, first, quotechar=quote, strict=True))
            _check_no_rows_swallowed(lines, separator)
        except InputError as error:
            if separator != "\t" or not (lines := _plain_tsv(text, first)):
                raise InputError(f"{source}, {error}") from error
        check_size(source, rows=len(lines))
        if lines or (block.is_last and titles is None):
            titles = titles or find_titles(lines, wanted, source, separator)
            yield below_titles(lines, titles, wanted, source, separator)
        first += text.count("\n")


def _before_the_last_row(text: str, separator: str, quote: str) -> tuple[str, str]:
    """Cut off a block's last row, which may go on in the next block: a quoted cell can hold line breaks."""
    lines = _LINE.findall(text)
    reader = _private_csv().reader(lines, delimiter=separator, skipinitialspace=True, quotechar=quote)
    try:
        start = [0, *(reader.line_num for _ in reader)][-2]
    except _private_csv().Error:  # `_lines` will say what is wrong.
        return text, ""
    return "".join(lines[:start]), "".join(lines[start:])


def _dialect(start: str, wanted: Wanted) -> tuple[str, str]:
    """The separator and the quote. Single quotes count only where the header is in them."""

    def preview(separator: str, **dialect: Any) -> list[Line]:
        lines: list[Line] = []
        with contextlib.suppress(InputError):
            lines += itertools.islice(_lines(start, separator, 1, **dialect), PREVIEW_LINES)
        return lines

    previews = {(mark, quote): preview(mark, quotechar=quote) for quote in "\"'" for mark in _SEPARATORS}
    fits = {dialect: header_fit(lines, wanted)[:2] for dialect, lines in previews.items()}
    best = max(fits, key=lambda dialect: (fits[dialect][0], dialect[1] == '"', fits[dialect][1]))
    widths = [len(cells) for _, cells in previews[best]]
    if wanted.header:
        is_one_column = widths[:1] == [1] and wanted.recognised(previews[best][0][1]) > fits[best][0]
    else:
        is_one_column = sum(width > 1 for width in widths) < _FEWEST_SPLIT_LINES * len(widths)
    # Where the user has named a label, the file has several columns, however many cells are missing.
    return (_ONE_COLUMN, '"') if not fits[best][1] or (is_one_column and not wanted.answer) else best


def _check_no_rows_swallowed(lines: Sequence[Line], separator: str) -> None:
    """Two stray quotes make one valid cell of all the rows between them."""

    @functools.cache
    def values(column: int) -> set[str]:
        return {cells[column] for _, cells in lines if column < len(cells)} - {""}

    for number, cells in lines:
        for column, cell in enumerate(cells):
            if "\n" not in cell or separator not in cell:
                continue
            rows = [line.split(separator) for line in separator.join(cells).split("\n") if line]
            if any(len(row) != len(cells) for row in rows):
                continue
            # Prose has commas, so it takes the label of another row to tell. Tabs are rare enough.
            inside = (
                (other, row[other].strip())
                for other in range(len(cells))
                for row in (rows[1:] if other < column else rows[:-1])
                if other != column
            )
            if (separator == "\t" and len(rows) > 2) or any(value in values(at) for at, value in inside):
                last = number + separator.join(cells).count("\n")
                raise InputError(
                    f"line {number}, opens a quote that only line {last} closes, "
                    f"but these lines look like separate rows. {_MEND_QUOTES}"
                )


def _plain_tsv(text: str, first: int) -> list[Line]:
    """TSV as many programs write it, where a quote is just a character. Empty if that would cut a text."""
    try:
        lines = list(_lines(text, "\t", first, quoting=csv.QUOTE_NONE))
    except InputError:
        return []
    [(width, _)] = Counter(len(cells) for _, cells in lines).most_common(1)
    if any(len(cells) != width and '"' in "".join(cells) for _, cells in lines):
        return []
    for _, cells in lines:
        cells[:] = (c[1:-1].replace('""', '"') if _QUOTED_WITH_QUOTES.fullmatch(c) else c for c in cells)
    return lines


@functools.cache
def _private_csv() -> Any:
    """A second instance of the module behind `csv`, with a limit on a cell's size that fits any example.

    The usual limit is too low, and `csv.field_size_limit` would raise it for the whole process. Each
    instance of the module has its own: https://docs.python.org/3/howto/isolating-extensions.html
    """
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_EXAMPLE_BYTES)
    return module


def _lines(text: str, separator: str, first: int, **dialect: Any) -> Iterator[Line]:
    """The lines that are not blank, numbered from `first`. It stops once there are too many."""
    physical = map(re.Match.group, _LINE.finditer(text))
    reader = _private_csv().reader(physical, delimiter=separator, skipinitialspace=True, **dialect)
    number, count = first, 0
    try:
        for raw in reader:
            if any(cells := list(map(cleaned, raw))):
                yield number, cells
                if (count := count + 1) > MAX_ROWS:
                    return
            number = reader.line_num + first
    except _private_csv().Error as error:
        line = next(itertools.islice(_LINE.finditer(text), number - first, None))[0]
        cause = f"a cell of over {MAX_EXAMPLE_BYTES:,} characters, or " if "limit" in str(error) else ""
        cause += "a text in single quotes, or " if f"{separator}'" in separator + line else ""
        raise InputError(f"line {number}, has {cause}a stray quote. {_MEND_QUOTES}") from error
