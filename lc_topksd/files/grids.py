"""Turns rows of cells into records. The header need not be the first row."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lc_topksd.errors import InputError
from lc_topksd.files.columns import NO_HEADER, Wanted, folded
from lc_topksd.files.limits import check_size
from lc_topksd.files.records import Records

Line = tuple[int, list[str]]
PREVIEW_LINES = 200
_LAST_HEADER_LINE = 30


def header_fit(lines: Sequence[Line], wanted: Wanted) -> tuple[int, float, int]:
    """Find the line that is most likely the header.

    Returns:
        How many of the wanted columns it names, the share of lines that have as many cells as it has,
        and its position in `lines`.
    """
    lines = lines[:PREVIEW_LINES]
    filled = {p: count for p, (_, cells) in enumerate(lines) if (count := sum(map(bool, cells))) > 1}
    if not filled:
        return 0, 0.0, 0
    widths = Counter(len(lines[p][1]) for p in filled)
    [(usual, _)] = Counter(filled.values()).most_common(1)
    candidates = [p for p in filled if p < _LAST_HEADER_LINE] or [0]
    full = next((p for p in candidates if filled.get(p, 0) >= usual), candidates[0])
    # Below the first full row, a header must name two wanted columns. One match may be just a value.
    named = {p: count for p in candidates if (count := wanted.recognised(lines[p][1])) > (p > full)}
    position = max(named, key=named.__getitem__, default=full)
    return named.get(position, 0), widths[len(lines[position][1])] / len(lines), position


class Titles(NamedTuple):
    """A table's column names in lower case, with "" for none, and the number of their line, or 0."""

    names: Sequence[str]
    line: int


def from_lines(lines: Sequence[Line], wanted: Wanted, source: str) -> Records:
    """Find a sheet's header, and read the rows below it."""
    return below_titles(lines, find_titles(lines, wanted, source), wanted, source)


def find_titles(lines: Sequence[Line], wanted: Wanted, source: str, separator: str | None = None) -> Titles:
    """Find the header.

    `separator` is that of a text file, in which a cell that is not quoted can spill into the next column.
    """
    if not lines:
        raise InputError(f"{source} is empty.")
    if not wanted.header:
        if Wanted().recognised(lines[0][1]) == 2:
            raise InputError(f"{source} starts with a header, {lines[0][1]}. Leave out {NO_HEADER}.")
        widths = Counter(len(cells) for _, cells in lines)
        return Titles([""] * (max(widths, key=lambda w: (widths[w], -w)) if separator else max(widths)), 0)
    number, cells = lines[header_fit(lines, wanted)[2]]
    names = list(map(folded, cells))
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(
            f"{source} has several columns named {repeated[0]!r}. Rename or remove one. "
            f"If the file has no header, add {NO_HEADER}."
        )
    return Titles(names, number)


def below_titles(
    lines: Sequence[Line], found: Titles, wanted: Wanted, source: str, separator: str | None = None
) -> Records:
    """Read those of some lines that are below the header, and do not repeat it."""
    unit, titles = "line" if separator else "row", list(found.names)
    above = sum(number < found.line for number, _ in lines[:PREVIEW_LINES])
    notes = [f"Skipped {above} {unit}(s) above the header."] if above else []
    body = [
        (number, cells)
        for number, cells in lines
        if number > found.line and (folded(cells[0]) != titles[0] or [*map(folded, cells)] != titles)
    ]
    if separator:
        _check_widths(body, len(titles), source, separator)
    else:
        titles += [""] * (max(len(cells) for _, cells in lines) - len(titles))
    check_size(source, rows=len(body), cells=len(body) * len(titles))
    header, asked_for = list(titles), (*wanted.texts, wanted.answer)
    for column in (column for column, title in enumerate(titles) if not title):
        filled, name = [number for number, cells in body if any(cells[column : column + 1])], str(column + 1)
        if filled and name not in titles and (name in asked_for or not wanted.header):
            header[column] = name
        elif separator and column and titles[column - 1] and 0 < len(filled) < len(body):
            raise InputError(
                f"{source}, line {filled[0]}, has a value in column {name}, which has no name. If it is the "
                f"rest of a text that holds {separator!r}, put that text in double quotes. "
                "If not, give the column a name in the header."
            )
        elif filled:
            notes.append(
                f"Ignored column {name}, which has no name. Its first value is in {unit} {filled[0]}."
            )
    rows = [dict(itertools.zip_longest(header, cells, fillvalue="")) for _, cells in body]
    for row in rows:
        row.pop("", None)
    return Records(source, rows, [number for number, _ in body], unit, notes, header, {*header} - {*titles})


def _check_widths(body: Sequence[Line], width: int, source: str, separator: str) -> None:
    for number, cells in body:
        if len(cells) > width and any(cells[width:]):
            has_single_quotes = any(cell.startswith("'") for cell in cells)
            raise InputError(
                f"{source}, line {number}, has {len(cells)} cells, but the table has {width} column(s). "
                f"Put a text that holds {separator!r} in double quotes"
                + (', not single quotes, and write each " inside it as "".' if has_single_quotes else ".")
            )
