"""Writes examples and tables. A file appears whole or not at all."""

import contextlib
import csv
import json
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from lc_topksd.errors import InputError
from lc_topksd.examples import Example, joined_text
from lc_topksd.files.cells import guarded
from lc_topksd.messages import saved_message


@contextlib.contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Open a file that takes the place of `path` once it is complete."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_json_lines(path: Path, values: Iterable[object]) -> int:
    """Write a value on each line, and return how many."""
    with replacing(path) as file:
        lines = (json.dumps(value, ensure_ascii=False, default=saved_message) for value in values)
        return sum(bool(file.write(f"{line}\n")) for line in lines)


def write_cells(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Write CSV or TSV that a spreadsheet opens as text."""
    with replacing(path, "utf-8-sig") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerows(map(guarded, row) for row in rows)


def write_examples(destination: str | os.PathLike[str], examples: Iterable[Example]) -> int:
    """Write examples in the format that the file's ending names, and return how many."""
    path = Path(destination).expanduser()
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return write_json_lines(path, examples)
    if path.suffix.lower() not in (".json", ".csv", ".tsv"):
        raise InputError(f"Cannot write {path}: use .jsonl, .json, .csv or .tsv.")
    return (_write_json_list if path.suffix.lower() == ".json" else _write_table)(path, examples)


def _write_json_list(path: Path, examples: Iterable[Example]) -> int:
    count = 0
    with replacing(path) as file:
        file.write("[")
        for count, example in enumerate(examples, 1):
            item = json.dumps([example], ensure_ascii=False, indent=1, default=saved_message)[1:-2]
            file.write(item if count == 1 else f",{item}")
        file.write("\n]" if count else "]")
    return count


def _write_table(path: Path, examples: Iterable[Example]) -> int:
    """The last example may bring a new column, so the rows wait on disk until the header is known."""
    columns, count = dict[str, None](), 0

    def rows() -> Iterator[Sequence[str]]:
        nonlocal count
        with tempfile.TemporaryFile("w+", encoding="ascii", dir=path.parent) as waiting:
            for example in examples:
                columns.update(dict.fromkeys(example))
                cells = ["" if example.get(key) is None else joined_text([example[key]]) for key in columns]
                waiting.write(f"{json.dumps(cells)}\n")
                count += 1
            yield list(columns)
            waiting.seek(0)
            yield from (cells + [""] * (len(columns) - len(cells)) for cells in map(json.loads, waiting))

    write_cells(path, rows())
    return count
