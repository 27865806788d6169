"""Reads a store of format 1 as if it had the current format, and upgrades it at the first write."""

import base64
import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lc_topksd.errors import StoreError
from lc_topksd.store.commits import OvertakenError
from lc_topksd.store.format import (
    FORMAT_VERSION,
    UNKNOWN_SOURCE,
    VECTOR_DTYPE,
    Header,
    Notes,
    Record,
    content_hash,
    identity_of,
    new_token,
    text_hash,
)
from lc_topksd.store.ledger import Ledger
from lc_topksd.store.server import MARKER, REQUEST_ROWS, Server, batches, existing_collection
from lc_topksd.store.shelf import FileShelf, MemoryShelf, Shelf

_Row = tuple[str, str, str, bytes]  # The id, the identity, the example as JSON, and the vector.


class OldFile:
    """Format 1's tables, in the same file as the current ones."""

    def __init__(self, shelf: FileShelf) -> None:
        self._shelf = shelf

    def head(self) -> tuple[str, int] | None:
        """The header's JSON and the number of writes, or None if there is no such store."""
        return next(iter(self._shelf.query("examples", "SELECT header, revision FROM store")), None)

    def read(self) -> tuple[list[_Row], list[str]]:
        """The rows, and every id that was ever written."""
        if self._shelf.query("examples", "PRAGMA integrity_check(examples)") != [("ok",)]:
            raise self._shelf.damaged("its table of examples is broken")
        rows = self._shelf.query(
            "examples", "SELECT id, identity, document, vector FROM examples ORDER BY rowid"
        )
        return rows, [row_id for (row_id,) in self._shelf.query("changes", "SELECT id FROM changes")]

    def set_header(self, header: str) -> None:
        """Replace the header."""
        with self._shelf.transaction(writing=True) as database:
            database.execute("UPDATE store SET header = ?", (header,))

    def remove(self) -> None:
        """Delete what only format 1 needs."""
        with self._shelf.transaction(writing=True) as database:
            for table in "examples", "changes", "blobs":
                database.execute(f"DROP TABLE IF EXISTS {table}")


class OldCollection:
    """Format 1's collections. The one named after the store becomes its index."""

    def __init__(self, server: Server, name: str) -> None:
        self._server, self._name = server, name

    def head(self) -> tuple[str, int] | None:
        """The header's JSON and the number of writes, or None if there is no such store."""
        with self._server.client() as client:
            collection = self._collection(client)
            metadata = (collection and collection.metadata) or {}
            if metadata.get(MARKER) != "store" or "generation" in metadata:
                return None
            journal = existing_collection(client, f"{self._name}.topksd-journal")
            return _joined("header", metadata), journal.count() if journal else 0

    def read(self) -> tuple[list[_Row], list[str]]:
        """The rows, and every id that was ever written."""
        with self._server.client() as client:
            rows = [
                (row_id, metadata.get("identity"), document, base64.b64decode(_joined("vector", metadata)))
                for row_id, document, metadata in _all_rows(self._collection(client))
            ]
            notes = _all_rows(existing_collection(client, f"{self._name}.topksd-journal"))
            return rows, [i for note, ids, _ in notes if note.endswith(":done") for i in ids.split("\n")]

    def set_header(self, header: str) -> None:
        """Replace the header."""
        pieces = {f"header{number}": piece for number, piece in enumerate(batches(header, 256))}
        with self._server.client() as client:
            self._collection(client).modify(metadata={MARKER: "store", **pieces})

    def remove(self) -> None:
        """Delete what only format 1 needs."""
        with self._server.client() as client:
            for name in (f"{self._name}.topksd-{part}" for part in ("journal", "blobs", "next")):
                if existing_collection(client, name):
                    client.delete_collection(name)

    def _collection(self, client: Any) -> Any:
        # A `reembed` that was killed at its last step left the store under the second name.
        return existing_collection(client, self._name) or existing_collection(
            client, f"{self._name}.topksd-next"
        )


def _joined(prefix: str, metadata: Mapping[str, Any]) -> str:
    return "".join(metadata.get(f"{prefix}{number}", "") for number in range(len(metadata)))


def _all_rows(collection: Any) -> Iterator[tuple[str, str, Any]]:
    for offset in range(0, collection.count() if collection else 0, REQUEST_ROWS):
        page = collection.get(limit=REQUEST_ROWS, offset=offset)
        yield from zip(page["ids"], page["documents"], page["metadatas"], strict=True)


class UpgradingShelf(Shelf):
    """A location's shelf. While the store there has format 1, a converted copy in memory stands in for it."""

    def __init__(self, shelf: Shelf, old: OldFile | OldCollection) -> None:
        self.location = shelf.location
        self._shelf, self._old = shelf, old
        self._converted: tuple[tuple[str, int], Shelf] | None = None
        self._is_current = False

    @property
    def is_old(self) -> bool:
        """Whether the store had format 1 when it was last read."""
        return self._converted is not None

    def upgrade(self) -> None:
        """Move to the current format. The old data stays whole until the commit that replaces it."""
        if self._source() is self._shelf or not (head := self._old.head()):
            return
        # From here on, releases of format 1 refuse the store, so that no write of theirs is lost.
        self._old.set_header(json.dumps(json.loads(head[0]) | {"format": FORMAT_VERSION}))
        self._source()
        if converted := self._converted:
            ledger = Ledger(converted[1])
            ledger.refresh(notes=True)
            latest, records = ledger.records()
            with contextlib.suppress(OvertakenError):  # Another process was first.
                Ledger(self._shelf).replace(latest.header, records(), latest.version, edits=0)
                self._old.remove()
            self._source()

    def keys(self, kind: str) -> list[str]:
        """The keys of one kind."""
        return self._source().keys(kind)

    def delete(self, keys: Sequence[str]) -> None:
        """Remove values."""
        self._source().delete(keys)

    def _read(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        return self._source()._read(keys)

    def _add(self, values: Mapping[str, bytes]) -> None:
        self._source()._add(values)

    def _source(self) -> Shelf:
        while not self._is_current:
            if self._shelf.keys("commit"):
                self._is_current = True
            elif (head := self._old.head()) is None:
                break
            elif (converted := self._converted) and converted[0] == head:
                return converted[1]
            else:
                try:
                    self._converted = head, self._convert(head[0])
                except StoreError:
                    if not self._shelf.keys("commit"):  # Otherwise it was upgraded while it was read.
                        raise
        self._converted = None
        return self._shelf

    def _convert(self, stored_header: str) -> Shelf:
        rows, written = self._old.read()
        try:
            header = Header.from_fields(json.loads(stored_header) | {"lam_tuned_at": None}, self.location)
            records = _records(header, rows, written)
        except (ValueError, TypeError, KeyError) as error:
            raise self.damaged(f"an example cannot be read ({error})") from error
        shelf = MemoryShelf(self.location)
        Ledger(shelf).replace(header, records, version=new_token(), edits=0)
        return shelf


def _records(header: Header, rows: Sequence[_Row], written: Sequence[str]) -> list[Record]:
    groups: dict[str, list[_Row]] = {}
    for row in rows:
        groups.setdefault(row[1], []).append(row)
    records = []
    for key, own in groups.items():
        entries, vector = [header.schema.stored_entry(*row[:3]) for row in own], own[0][3]
        numbers = np.frombuffer(vector, VECTOR_DTYPE)
        if len(numbers) != header.dimensions or not abs(numbers @ numbers - 1) < 1e-3:
            raise ValueError(f"the vector of {key} is broken")
        content, text = content_hash(header.schema, entries), text_hash(entries[0].text)
        notes = Notes(len(entries), content, text, built=UNKNOWN_SOURCE)
        records.append(Record(key, notes, [(entry.id, entry.document) for entry in entries], vector))
    deleted = set(map(identity_of, written)).difference(groups)
    return records + [Record(key, Notes(built=UNKNOWN_SOURCE)) for key in sorted(deleted)]
