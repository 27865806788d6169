"""From a file or a Hub data set to records, with one library for each format."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from lc_topksd.errors import InputError
from lc_topksd.extras import require
from lc_topksd.files.blocks import UNPACKERS, Block, byte_blocks, guessed_encoding, text_blocks
from lc_topksd.files.columns import Wanted
from lc_topksd.files.delimited import from_delimited
from lc_topksd.files.json_rows import from_json
from lc_topksd.files.limits import MAX_FILE_BYTES, MAX_UNPACKED_BYTES, SMALLER_FILE, check_size
from lc_topksd.files.records import Records
from lc_topksd.files.workbooks import from_workbook

HUB_PREFIX = "hf:"
BLOCK_BYTES = 4_000_000
_HUB_SOURCE = re.compile(r"hf:(?P<name>[^:@]+)(:(?P<config>[^@]+))?(@(?P<split>.+))?")
_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
_WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods")
_OTHER_ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".parquet", "")
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_START = b"PAR1\x15"
_LFS_POINTER_START = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{\["])')
_FASTTEXT_LABEL = re.compile(r"__label__(\S+)")


def read_records(source: str, wanted: Wanted) -> Records:
    """Read a path, or `hf:NAME[:CONFIG][@SPLIT]`."""
    [records] = read_parts(source, wanted, block_bytes=None)
    return records


def read_parts(source: str, wanted: Wanted, block_bytes: int | None = BLOCK_BYTES) -> Iterator[Records]:
    """`read_records` in bounded memory. CSV, TSV and JSON Lines come in parts, and other formats in one."""
    if hub := _HUB_SOURCE.fullmatch(source):
        yield read_hub(hub["name"], hub["config"], hub["split"] or "train")
        return
    path, rows, has_header = Path(source).expanduser(), 0, False
    if not path.is_file():
        raise InputError(f"There is no file {source}. For a Hugging Face data set, write {HUB_PREFIX}NAME.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{source} is too large: it has more than {MAX_FILE_BYTES:,} bytes. {SMALLER_FILE}")
    try:
        for part in _from_file(path, wanted, source, block_bytes):
            rows, has_header = rows + len(part.rows), bool(part.header)
            check_size(source, rows=rows)
            if part.rows:
                yield part
    except MemoryError:
        raise InputError(f"{source} is too large for the memory that is free. {SMALLER_FILE}") from None
    if not rows:
        raise InputError(
            f"{source} has no rows of examples."
            + " If its only row is no header, add --no-header (in Python: header=False)." * has_header
        )


def read_hub(name: str, config: str | None, split: str) -> Records:
    """Read a split of a Hub data set. Class ids become their names, and -1 becomes None."""
    require("datasets", "Reading a Hub data set", "datasets")
    import datasets

    try:
        data = datasets.load_dataset(name, config, split=split)
    except Exception as error:
        raise InputError(
            f"Cannot load the data set {name!r} ({split}) from the Hub: {str(error).splitlines()[0]}"
        ) from error
    rows = data.to_list()
    if not rows:
        raise InputError(f"The data set {name!r} has no rows in {split!r}.")
    for column, feature in data.features.items():
        if isinstance(feature, datasets.ClassLabel):
            names = dict(enumerate(feature.names))
            for row in rows:
                row[column] = names.get(row[column])
    return Records(f"{HUB_PREFIX}{name}@{split}", rows, range(len(rows)))


def _from_file(path: Path, wanted: Wanted, source: str, block_bytes: int | None) -> Iterator[Records]:
    ending = (Path(path.stem) if path.suffix.lower() in UNPACKERS else path).suffix.lower()
    if ending not in (*_JSON_ENDINGS, *_WORKBOOK_ENDINGS, *_OTHER_ENDINGS):
        raise InputError(
            f"Cannot read {source}: {ending} files are not supported. Save the examples as a table with "
            "the columns text and label, and use .csv, .tsv, .json, .jsonl, .parquet or .xlsx. "
            "If the file has one of these formats already, rename it."
        )
    data = byte_blocks(path, block_bytes, source)
    start = next(data, b"")
    if _LFS_POINTER_START.match(start):
        raise InputError(
            f"{source} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository."
        )
    data = itertools.chain([start], data)
    if ending == ".parquet" or start.startswith(_PARQUET_START):
        yield _from_parquet(b"".join(data), source)
    elif ending in _WORKBOOK_ENDINGS or start.startswith(_WORKBOOK_STARTS):
        yield from_workbook(b"".join(data), wanted, source)
    else:
        encoding, notes = (wanted.encoding, []) if wanted.encoding else guessed_encoding(start)
        for part in _from_text(text_blocks(data, encoding, source), ending, wanted, source):
            yield dataclasses.replace(part, notes=notes + part.notes)


def _from_text(blocks: Iterator[Block], ending: str, wanted: Wanted, source: str) -> Iterator[Records]:
    first = next(blocks)
    blocks = itertools.chain([first], blocks)
    if ending in _JSON_ENDINGS or _JSON_START.match(first.text):
        return from_json(blocks, wanted, source)
    if re.match(r"(__label__\S+ +)+\S", first.text):
        return iter([_from_fasttext("".join(block.text for block in blocks), source)])
    return from_delimited(blocks, wanted, source)


def _from_fasttext(text: str, source: str) -> Records:
    check_size(source, rows=text.count("\n"), cells=text.count("__label__"))
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    rows = [
        {"text": _FASTTEXT_LABEL.sub("", line).strip(), "label": _FASTTEXT_LABEL.findall(line)}
        for line in lines.values()
    ]
    return Records(source, rows, list(lines), "line")


def _from_parquet(data: bytes, source: str) -> Records:
    require("parquet", "Reading Parquet", "pyarrow")
    import pyarrow as pa
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
        sizes, cells = [chunk.total_uncompressed_size for chunk in chunks], sum(c.num_values for c in chunks)
        check_size(source, unpacked=sum(sizes), rows=file.metadata.num_rows, cells=cells)
        # Those sizes count a repeated value once, so the true size shows only in reading, a little at a time.
        batches, unpacked = [], 0
        for batch in file.iter_batches(min(max(MAX_UNPACKED_BYTES // (4 * sum(sizes) + 1), 16), 4096)):
            check_size(source, unpacked=(unpacked := unpacked + batch.nbytes))
            batches.append(batch)
        table = pa.Table.from_batches(batches, file.schema_arrow)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source} is not a Parquet file, or is damaged: {error}") from error
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            # Rows share each value, where Python would otherwise get a copy for each row.
            values = [(part.dictionary.to_pylist(), part.indices.to_pylist()) for part in column.chunks]
            columns[name] = [None if i is None else known[i] for known, indices in values for i in indices]
        elif not name.startswith("__index_level_"):
            textual = pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type)
            columns[name] = (column.cast(pa.string()) if textual else column).to_pylist()
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return Records(source, rows, range(1, len(rows) + 1))
