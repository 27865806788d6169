"""A file's bytes, unpacked, and then as text. Both come a block at a time, or all in one."""

import codecs
import importlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lc_topksd.errors import InputError
from lc_topksd.examples import MAX_EXAMPLE_BYTES
from lc_topksd.files.limits import MAX_UNPACKED_BYTES, check_size

UNPACKERS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
# These write other scripts in ASCII letters, so plain text such as "~{ab~}" can pass for them.
_ESCAPE_ENCODINGS = ["utf-7", "hz", "iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext", "iso2022_kr"]
_NAME_THE_ENCODING = "name its encoding with --encoding (in Python: encoding=), such as cp1250 or gbk."


class Block(NamedTuple):
    """Whole lines of a file."""

    text: str
    is_last: bool


def byte_blocks(path: Path, size: int | None, source: str) -> Iterator[bytes]:
    """The file's content in blocks of about `size`, or else in one."""
    if (unpacker := UNPACKERS.get(path.suffix.lower())) is None:
        with path.open("rb") as plain:
            yield from _read(plain, size)
        return
    try:
        with importlib.import_module(unpacker).open(path) as file:
            for data in _read(file, size or MAX_UNPACKED_BYTES + 1):
                check_size(source, unpacked=file.tell())
                yield data
    except (MemoryError, InputError):
        raise
    except Exception as error:  # Each of the three modules has errors of its own.
        raise InputError(f"Cannot unpack {source}: {error}. It may be damaged, or not compressed.") from error


def _read(file: BinaryIO, size: int | None) -> Iterator[bytes]:
    """A block goes on to the end of its line, as half a character could mislead the guess of the encoding."""
    return iter(lambda: file.read(size or -1) + file.readline(MAX_EXAMPLE_BYTES), b"")


def guessed_encoding(data: bytes) -> tuple[str, list[str]]:
    """The encoding of a file that starts with `data`, and a note if it can only be guessed."""
    import chardet

    name = chardet.detect(
        data, max_bytes=len(data) + 1, exclude_encodings=_ESCAPE_ENCODINGS, prefer_superset=True
    )["encoding"]
    if name and name.lower().startswith("utf"):
        return name, []
    if not name or data.isascii():
        return "UTF-8", []
    return name, [
        f"The file is not UTF-8, and was read as {name}. If letters look wrong, {_NAME_THE_ENCODING}"
    ]


def text_blocks(blocks: Iterator[bytes], encoding: str, source: str) -> Iterator[Block]:
    """Decode blocks, and move the start of a line that one cuts off into the next."""
    try:
        "".encode(encoding)  # Refuses codecs that are not for text, such as "hex".
        decoder = codecs.getincrementaldecoder(encoding)()
    except LookupError as error:
        raise InputError(
            f"There is no encoding {encoding!r}. Some are utf-8, cp1252, cp1250 and gbk."
        ) from error
    lines, waiting = 0, list[str]()
    for data, following in itertools.pairwise(itertools.chain(blocks, [None])):
        assert data is not None
        try:
            text = decoder.decode(data, final=following is None)
        except UnicodeError as error:
            line = lines + data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise InputError(
                f"{source}, line {line}, is not {encoding} text. "
                f"Save the file as UTF-8, or {_NAME_THE_ENCODING}"
            ) from error
        text = text if lines or waiting else text.removeprefix("\ufeff")
        if (end := len(text) if following is None else text.rfind("\n") + 1) or following is None:
            yield Block("".join([*waiting, text[:end]]), is_last=following is None)
            lines, waiting = lines + text.count("\n"), []
        waiting.append(text[end:])
