"""Finds the rows in JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from lc_topksd.errors import InputError
from lc_topksd.files.blocks import Block
from lc_topksd.files.cells import shown
from lc_topksd.files.columns import Wanted
from lc_topksd.files.grids import from_lines
from lc_topksd.files.limits import check_size
from lc_topksd.files.records import Records

_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder(strict=False)
_DEEPEST_LIST = 4


def from_json(blocks: Iterator[Block], wanted: Wanted, source: str) -> Iterator[Records]:
    """Read one value on each line, or one value that holds all rows."""
    line = 1
    for block in blocks:
        if not block.is_last and (rows := _object_lines(block.text, line, source)):
            yield Records(source, list(rows.values()), list(rows), "line")
            line += block.text.count("\n")
        else:  # The blank lines stand for those that are read, so that messages count from the file's start.
            text = "".join(["\n" * (line - 1), block.text, *(later.text for later in blocks)])
            yield _from_text(text, wanted, source, is_whole=line == 1)


def _object_lines(text: str, first: int, source: str) -> dict[int, Any] | None:
    """The objects by line number, if there are several and each has a line of its own."""
    _check_values(text, source)
    try:
        lines = enumerate(text.split("\n"), first)
        rows = {number: _DECODER.decode(line) for number, line in lines if line.strip()}
    except (ValueError, RecursionError):
        return None
    return rows if len(rows) > 1 and all(isinstance(row, dict) for row in rows.values()) else None


def _from_text(text: str, wanted: Wanted, source: str, is_whole: bool) -> Records:
    _check_values(text, source)
    values, numbers, position, line, unit = [], [], 0, 1, "line"
    try:
        while start := _NOT_SPACE.search(text, position):
            value, end = _DECODER.raw_decode(text, start.start())
            values.append(value)
            numbers.append(line + text.count("\n", position, start.start()))
            position, line = end, line + text.count("\n", position, end)
            check_size(source, rows=len(values))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}") from error
    if is_whole and len(values) == 1 and (rows := _rows_inside(values[0], wanted, source)) is not None:
        check_size(source, rows=len(rows))
        values, numbers, unit = rows, list(range(1, len(rows) + 1)), "item"
    if values and all(isinstance(value, list) for value in values):
        lines = [(number, list(map(shown, value))) for number, value in zip(numbers, values, strict=True)]
        return from_lines([line for line in lines if any(line[1])], wanted, source)
    if all(isinstance(value, str) for value in values):
        values = [{"text": value} for value in values]
    for number, row in zip(numbers, values, strict=True):
        if not isinstance(row, dict):
            raise InputError(
                f'{source}, {unit} {number}, is {json.dumps(row):.60}, not an object such as {{"text": ...}}.'
            )
    return Records(source, values, numbers, unit)


def _check_values(text: str, source: str) -> None:
    check_size(source, cells=sum(map(text.count, ",[{")))


def _rows_inside(value: Any, wanted: Wanted, source: str) -> list[Any] | None:
    """The rows that a file's only value holds. None if it is a row itself."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    parts, named = list(value.values()), wanted.recognised(value)
    if parts and all(isinstance(part, dict) for part in parts):
        if named and all(part.keys() == parts[0].keys() for part in parts):  # As pandas saves a table.
            return [{name: part[index] for name, part in value.items()} for index in parts[0]]
        if all(wanted.recognised(part) == 2 for part in parts):
            return parts
    if parts and all(isinstance(part, list) and not any(isinstance(x, dict) for x in part) for part in parts):
        # Each list is a column, or else the texts of one label. A column of labels has no sentences.
        are_texts = all(any(isinstance(x, str) and " " in x.strip() for x in part) for part in parts if part)
        repeat = any(2 * len(set(map(str, part))) <= len(part) for part in parts)
        if len(set(map(len, parts))) == 1 and (named == 2 or len(parts) == 1 or repeat or not are_texts):
            return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
        if named == 2:
            sizes = {name: len(part) for name, part in value.items()}
            raise InputError(f"The columns of {source} differ in length: {sizes}.")
        return [{"text": text, "label": label} for label, texts in value.items() for text in texts]
    if wanted.recognised(name for name, part in value.items() if not isinstance(part, list | dict)) == 2:
        return None
    lists = dict(_lists_of_rows(value))
    if len(lists) > 1:
        raise InputError(f"{source} holds several lists of rows: {list(lists)}. Save one of them to a file.")
    return next(iter(lists.values()), None)


def _lists_of_rows(value: dict[str, Any], path: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, part in value.items():
        if isinstance(part, dict) and path.count(".") < _DEEPEST_LIST:
            yield from _lists_of_rows(part, f"{path}{name}.")
        elif isinstance(part, list) and part and isinstance(part[0], dict):
            is_one_conversation = part[0].keys() == {"role", "content"}
            if not is_one_conversation:
                yield path + name, part
