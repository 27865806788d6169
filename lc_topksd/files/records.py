"""A file's rows, and the three ways to name a column: by name, by number and by dotted path."""

import functools
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lc_topksd.errors import InputError
from lc_topksd.files.columns import folded

Row = dict[str, Any]
_INDEX = re.compile(r"-?\d{1,9}")
_SAMPLED_ROWS = 100
_DEEPEST_PATH = 8
_LISTED_COLUMNS = 20


@dataclass(frozen=True)
class Records:
    """A file's rows as dicts.

    Attributes:
        source: The file, as messages call it.
        rows: The rows.
        numbers: Where each row is in the file, for messages.
        unit: What those numbers count: "row", "line" or "item".
        notes: What the user should be told about how the file was read.
        header: A spreadsheet's columns from left to right, with "" for each that was left out.
        unnamed: The columns that have no name in the file, and go by their numbers.
    """

    source: str
    rows: list[Row]
    numbers: Sequence[int]
    unit: str = "row"
    notes: list[str] = field(default_factory=list)
    header: Sequence[str] = ()
    unnamed: Collection[str] = ()

    @property
    def is_typed_by_hand(self) -> bool:
        """Whether the file is a spreadsheet, where one label may have several spellings."""
        return bool(self.header)

    @functools.cached_property
    def columns(self) -> list[str]:
        """The keys of the rows."""
        return list(
            filter(None, self.header)
            if self.header
            else dict.fromkeys(itertools.chain.from_iterable(self.rows))
        )

    @functools.cached_property
    def paths(self) -> list[str]:
        """The dotted paths to the values inside the first rows' nested fields."""
        nested = (_paths(value, key) for row in self.rows[:_SAMPLED_ROWS] for key, value in row.items())
        return [path for path in dict.fromkeys(itertools.chain(*nested)) if path not in self.columns]

    def has_named(self, column: str) -> bool:
        """Whether the file itself has this name for a column, which is then no number or path."""
        return column in self.columns and column not in self.unnamed

    def values(self, column: str) -> list[Any]:
        """What the rows hold in a column, without the blanks."""
        return [value for row in self.rows if not is_blank(value := value_at(row, column))]

    def column(self, name: str) -> str:
        """The column that a user means by a name, a number from 1, or a dotted path."""
        alike = [name] if name in self.columns else [c for c in self.columns if folded(c) == folded(name)]
        if len(alike) == 1:
            return alike[0]
        by_number = {str(number): column for number, column in enumerate(self.header or self.columns, 1)}
        if by_number.get(name):
            return by_number[name]
        if "." in name and self.values(name):
            return name
        counting = " Columns are counted from 1." if name.isdecimal() else ""
        raise InputError(f"{self.source} has no column {name!r}. It has {self.listed()}.{counting}")

    def listed(self) -> str:
        """The columns that a user may name, for a message."""
        parents = {path.partition(".")[0] for path in self.paths}
        names = [*(column for column in self.columns if column not in parents), *self.paths]
        shown = [name[:60] for name in names[:_LISTED_COLUMNS]]
        omitted_count = len(names) - len(shown)
        return f"{shown} and {omitted_count:,} more" if omitted_count else str(shown)


def value_at(row: Mapping[str, Any], column: str) -> Any:
    """A row's value in a column or at a dotted path, or None. In a list, 0 is the first and -1 the last."""
    if column in row:
        return row[column]
    value: Any = row
    for step in column.split("."):
        if isinstance(value, list) and _INDEX.fullmatch(step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def is_blank(value: Any) -> bool:
    """Whether a value is None, NaN or only spaces."""
    return not value.strip() if isinstance(value, str) else value is None or value != value


def _paths(value: Any, path: str, depth: int = 0) -> Iterator[str]:
    has_records = isinstance(value, list) and value and isinstance(value[0], dict)
    if depth < _DEEPEST_PATH and (has_records or isinstance(value, dict)):
        items = enumerate(value) if has_records else value.items()
        for key, item in itertools.islice(items, _LISTED_COLUMNS):
            yield from _paths(item, f"{path}.{key}", depth + 1)
    else:
        yield path
