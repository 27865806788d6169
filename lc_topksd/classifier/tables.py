"""Reads a file of texts to label, and matches its columns to a store's fields."""

import dataclasses
import heapq
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lc_topksd.classifier.runnable import FewShotClassifier
from lc_topksd.errors import InputError
from lc_topksd.examples import Example
from lc_topksd.files.columns import Wanted, folded
from lc_topksd.files.formats import read_parts
from lc_topksd.files.guessing import find_texts
from lc_topksd.files.records import Records, value_at

_SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class Table:
    """A file's rows. Those of a large file are read again when they are needed, a part at a time.

    Attributes:
        rows: Yields all rows.
        size: How many there are.
        sample: Up to a thousand of them, drawn at random.
        columns: For each variable that the classifier needs, the column that holds it.
        tenants: For each field that the store filters on, its stored values by how a spreadsheet shows them.
        notes: What the user should be told about how the file was read.
    """

    rows: Callable[[], Iterator[Example]]
    size: int
    sample: Sequence[Example]
    columns: Mapping[str, str]
    tenants: Mapping[str, Mapping[str, Any]]
    notes: Sequence[str] = ()

    def variables(self, row: Example) -> Example:
        """A row as the classifier's input."""
        variables: Example = {key: value_at(row, column) for key, column in self.columns.items()}
        cells = {key: variables[key] for key in self.tenants if isinstance(variables[key], str)}
        return variables | {key: self.tenants[key].get(cell, cell) for key, cell in cells.items()}


def unlabelled_rows(source: str, classifier: FewShotClassifier, wanted: Wanted) -> Table:
    """Check a whole file, and find the columns of the text and of the tenant."""
    selector, keys = classifier.selector, classifier.selector.input_keys
    sought = dataclasses.replace(wanted, texts=wanted.texts or keys)
    parts = read_parts(source, sought)
    records = next(parts)
    is_named_alike = set(map(folded, keys)) <= set(map(folded, records.columns))
    texts = find_texts(records, wanted.texts or (keys if is_named_alike else ()))
    if len(texts) != len(keys):
        raise InputError(
            f"Each example in the store has the text(s) {keys}. Give one --text-column for each. "
            f"{source} has {records.listed()}."
        )
    # A text column without a name gets the store's, so that `store add` can read the corrected result.
    names = {column: key for column, key in zip(texts, keys, strict=True) if column in records.unnamed}
    columns = {key: names.get(column, column) for key, column in zip(keys, texts, strict=True)}
    tenants = {key: records.column(key) for key in selector.where_keys}
    stored = list(selector.list_examples().values()) if tenants else []
    # Text comes last, so that where the store has both 7 and "7", the cell means the text.
    values = {
        key: sorted((each.get(key) for each in stored), key=lambda v: isinstance(v, str)) for key in tenants
    }
    shown = {key: {str(value): value for value in own} for key, own in values.items()}
    size, notes, draw = 0, dict[str, str](), random.Random(0).random

    def counted(part: Records) -> Records:
        nonlocal size
        size += len(part.rows)
        for note in part.notes:  # Parts may say the same, each with a line of its own as the example.
            notes.setdefault(note.partition(". ")[0], note)
        return part

    def named(parts: Iterable[Records]) -> Iterator[Example]:
        return ({names.get(c, c): value for c, value in row.items()} for part in parts for row in part.rows)

    def rows() -> Iterator[Example]:
        return named([records] if size == len(records.rows) else read_parts(source, sought))

    checked = named(map(counted, itertools.chain([records], parts)))
    sample = heapq.nsmallest(_SAMPLED_ROWS, checked, key=lambda _: draw())
    return Table(rows, size, sample, columns | tenants, shown, list(notes.values()))
