"""The Chroma collection of interpolated vectors. It is derived from the ledger, and can always be remade."""

import contextlib
import dataclasses
import functools
import itertools
import random
import shutil
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from lc_topksd.errors import StoreError, UnavailableError
from lc_topksd.examples import Entry, digest
from lc_topksd.methods.topk_sd import TopKSD
from lc_topksd.pool import Pool, filter_key
from lc_topksd.store.commits import Head, OvertakenError, Snapshot
from lc_topksd.store.embedded import Embedded
from lc_topksd.store.format import FORMAT_VERSION, VECTOR_DTYPE, Record, new_token, short_hash
from lc_topksd.store.index_state import CLOSING_TOLERANCE, DRIFT_TOLERANCE, IndexState, Target, target_for
from lc_topksd.store.ledger import Ledger
from lc_topksd.store.server import (
    MARKER,
    REQUEST_ROWS,
    RefusedError,
    Server,
    batches,
    existing_collection,
    foreign,
)
from lc_topksd.store.shelf import Shelf

_ATTEMPTS = 3
_ROUNDING = 1e-6
_DOCUMENT_BYTES = 16_384  # Chroma Cloud's limit.
_EMBEDDED_ROWS = 4096
_HNSW = {"space": "ip", "ef_construction": 64, "max_neighbors": 16, "ef_search": 400}


@functools.lru_cache(maxsize=256)
def filter_field(name: str) -> str:
    """The metadata key for a field of the examples. Chroma refuses some names and values, but no hash."""
    return f"f{digest(name)[:8]}"


def filter_token(value: Any) -> str:
    """The metadata value for a field's value."""
    return f"{short_hash(str(filter_key(value))):x}"


class Index:
    """Keeps a collection in step with a ledger. `shelf` keeps its `IndexState`."""

    def __init__(self, chroma: Server | Embedded, name: str, shelf: Shelf) -> None:
        self.chroma, self.name, self._shelf = chroma, name, shelf
        self._embedded = chroma if isinstance(chroma, Embedded) else None
        self._rows_at_once = _EMBEDDED_ROWS if self._embedded else REQUEST_ROWS
        # On a server, releases of format 1 read this header, and then ask to be upgraded.
        on_server = {MARKER: "store", "header0": f'{{"format":{FORMAT_VERSION}}}'}
        self._marker = {MARKER: "index"} if self._embedded else on_server

    def state(self) -> IndexState:
        """What the last refresh recorded."""
        saved = self._shelf.arrays("index")
        if saved is None:
            return IndexState()
        centroids = dict(zip(saved.pop("labels").tolist(), saved.pop("centroids"), strict=True))
        return IndexState(**{name: value.item() for name, value in saved.items()}, centroids=centroids)

    def is_current(self, head: Head, tolerance: float = CLOSING_TOLERANCE) -> bool:
        """Whether the last refresh saw these examples and this lam. Chroma is not asked."""
        state = self.state()
        return state.pages_behind(head, head.header.lam) == () and state.drift <= tolerance

    def refuse_foreign(self) -> None:
        """Refuse a name that someone else's collection has."""
        if not self._embedded or self._embedded.may_have_collections:
            with self.chroma.client() as client:
                self.ours(client)

    def collection(self, ledger: Ledger, lam: float) -> Any:
        """The chromadb collection, up to date."""
        self.refresh(ledger, lam)
        with self.chroma.client() as client:
            collection = self.ours(client)
            if self._embedded:
                self._embedded.keep_for(collection)
            return collection if self._embedded else collection.plain

    def refresh(
        self,
        ledger: Ledger,
        lam: float,
        check: bool = False,
        tolerance: float = DRIFT_TOLERANCE,
        snapshot: Snapshot | None = None,
    ) -> int:
        """Write the rows that are wrong, and count them.

        Args:
            ledger: The truth.
            lam: That of the vectors.
            check: Compare even the rows that seem right.
            tolerance: How far a centroid may have moved.
            snapshot: The examples in memory. If they are the latest, the ledger is not read again.
        """
        for attempt in range(_ATTEMPTS):
            time.sleep(random.Random().random() * attempt * (not self._embedded))
            try:
                with self.chroma.client() as client:
                    return self._refresh(client, ledger, lam, check, tolerance, snapshot, attempt > 0)
            except OvertakenError:
                continue
            except StoreError as error:
                if attempt == _ATTEMPTS - 1 or not may_be_mended(error):
                    raise
        return 0  # Other processes are at it too. The last of them, or else the next refresh, finishes.

    def _refresh(
        self,
        client: Any,
        ledger: Ledger,
        lam: float,
        check: bool,
        tolerance: float,
        snapshot: Snapshot | None,
        distrust: bool,
    ) -> int:
        ledger.refresh(notes=True)
        (head, records), old, collection = ledger.records(), self.state(), self.ours(client)
        is_whole, is_usable = self._condition(collection, head, old, distrust)
        behind = old.pages_behind(head, lam) if is_whole and is_usable and not check else None
        if behind == () and old.drift <= tolerance:
            return 0

        def pools() -> Iterable[Pool]:
            return [snapshot.pool] if snapshot and snapshot.head is head else self._pools(head, records())

        target = target_for(head, pools(), old, lam, tolerance)
        is_new = not is_usable or (not check and self._is_quicker_anew(old, target))
        collection = self._recreated(client, collection, head) if is_new else collection
        stamp = _stamped(collection)
        changed = {record.key for _, page in ledger.read(head, behind or ()) for record in page}
        doubted = self._doubted(pools(), target, None if is_new or behind is None else changed)
        faults = sum(self._put(collection, pool, lam, is_new) for pool in doubted)
        faults += _delete_gone(collection, changed, target.ids)
        self._finish(client, collection, dataclasses.replace(target.state, stamp=stamp))
        return faults

    def _condition(self, collection: Any, head: Head, old: IndexState, distrust: bool) -> tuple[bool, bool]:
        """Whether the collection is as the last refresh left it, and whether it can be written to."""
        embedded = self._embedded
        is_whole = not (distrust or (embedded and embedded.is_stale)) and self.is_whole(collection, old)
        generation = collection.metadata.get("generation") if collection else None
        # After an interrupted refresh, embedded Chroma's files may not even be safe to read.
        return is_whole, generation == head.header.generation and (is_whole or not embedded)

    def _is_quicker_anew(self, old: IndexState, target: Target) -> bool:
        """Adding rows is several times as fast as moving them, but others must not see the gap."""
        is_mostly_moved = old.lam != target.state.lam or sum(target.moved.values()) > len(target.ids) / 2
        return bool(self._embedded and not self._embedded.is_watched and is_mostly_moved)

    def _doubted(self, pools: Iterable[Pool], target: Target, changed: set[str] | None) -> Iterator[Pool]:
        """The rows that the collection may have wrong, a request at a time. Without `changed`, all rows."""
        for pool in pools:
            rows = np.flatnonzero(
                [changed is None or e.identity in changed or e.label in target.moved for e in pool.entries]
            )
            for start in range(0, len(rows), self._rows_at_once):
                some = pool.subset(rows[start : start + self._rows_at_once])
                yield Pool(some.entries, some.vectors, target.state.centroids)

    def _finish(self, client: Any, collection: Any, state: IndexState) -> None:
        """Record a refresh, unless another one began in the meantime."""
        if (latest := self.ours(client)) is None or latest.metadata.get("stamp") != state.stamp:
            _stamped(latest or collection)  # Our rows may have overwritten the other refresh's.
            raise OvertakenError
        centroids = {"labels": list(state.centroids), "centroids": list(state.centroids.values())}
        self._shelf.save_arrays("index", vars(state) | centroids)

    def ours(self, client: Any) -> Any:
        """The collection, or None. One that is someone else's is an error."""
        collection = existing_collection(client, self.name)
        if collection and (collection.metadata or {}).get(MARKER) != self._marker[MARKER]:
            raise foreign(collection, self.chroma.location)
        return collection

    def is_whole(self, collection: Any, state: IndexState) -> bool:
        """Whether no refresh has begun since the one that left `state`. Torn or lost files raise an error."""
        if collection is None or collection.metadata.get("stamp") != state.stamp:
            return False
        if self._embedded:
            collection.get(limit=1, include=["embeddings"])
        return True

    def _pools(self, head: Head, records: Iterator[Record]) -> Iterator[Pool]:
        while some := list(itertools.islice(records, self._rows_at_once)):
            yield head.header.pool_of(some)

    def _recreated(self, client: Any, old: Any, head: Head) -> Any:
        directory = self._embedded and self._embedded.directory
        if old:
            if "generation" not in old.metadata:
                # Format 1 had lists as metadata, which outlive their collection and show up in others.
                with contextlib.suppress(Exception):
                    _delete_all_but(old, ())
            client.delete_collection(self.name)
            if directory and "folder" in old.metadata:  # Chroma leaves the vector files behind.
                shutil.rmtree(directory / str(uuid.UUID(old.metadata["folder"])), ignore_errors=True)
        metadata = self._marker | {"generation": head.header.generation}
        collection = client.get_or_create_collection(
            self.name, configuration={"hnsw": _HNSW}, metadata=metadata, embedding_function=None
        )
        if directory:  # Chroma does not say which folder it uses, but makes it at the first write.
            before = set(directory.glob("*-*/"))
            collection.add(["first"], [[1.0] * head.header.dimensions])
            collection.delete(["first"])
            if len(made := set(directory.glob("*-*/")) - before) == 1:
                collection.modify(metadata=metadata | {"folder": made.pop().name})
        return collection

    def _put(self, collection: Any, pool: Pool, lam: float, is_new: bool) -> int:
        """Write those of a pool's rows that the collection lacks or has otherwise, and count them."""
        vectors = TopKSD(lam).example_vectors(pool, np.arange(len(pool))).astype(VECTOR_DTYPE)
        ids, stored = [entry.id for entry in pool.entries], {}
        if not is_new and collection.count():  # Reading a vector costs a small part of what moving it does.
            found = collection.get(ids=ids, include=["embeddings", "metadatas", "documents"])
            stored = dict(zip(found["ids"], found_rows(found), strict=True))
        documents = [self._document(entry) for entry in pool.entries]
        written, moved, metadatas = [], [], []
        for row, entry in enumerate(pool.entries):
            vector, metadata, document = stored.get(entry.id, (None, {}, None))
            if document != documents[row]:
                fields = {filter_field(k): filter_token(v) for k, v in entry.example.items() if filter_key(v)}
                written.append(row)
                metadatas.append(
                    dict.fromkeys(metadata) | fields | ({"example": documents[row]} if self._embedded else {})
                    or None
                )
            elif np.abs(vector - vectors[row]).max() > _ROUNDING:
                moved.append(row)
        if written:
            texts = None if self._embedded else [documents[row] for row in written]
            collection.upsert([ids[row] for row in written], vectors[written], metadatas, texts)
        if moved:
            collection.update([ids[row] for row in moved], embeddings=vectors[moved])
        return len(written) + len(moved)

    def _document(self, entry: Entry) -> str:
        """The example's JSON. On a server, a hash stands in for one that is too long."""
        fits = self._embedded or len(entry.document.encode()) <= _DOCUMENT_BYTES
        return entry.document if fits else digest(entry.document)


def may_be_mended(error: StoreError) -> bool:
    """Whether an error may come from a damaged or half-made index, and not from an outage."""
    return isinstance(error, RefusedError) or not isinstance(error, UnavailableError)


def found_rows(found: Mapping[str, Any]) -> Iterator[tuple[Any, dict[str, Any], str | None]]:
    """The vector, metadata and document of each row that Chroma returned."""
    for vector, metadata, document in zip(
        found["embeddings"], found["metadatas"], found["documents"], strict=True
    ):
        yield vector, metadata or {}, document or (metadata or {}).get("example")


def _stamped(collection: Any) -> str:
    stamp = new_token()
    collection.modify(metadata=collection.metadata | {"stamp": stamp})
    return stamp


def _delete_gone(collection: Any, changed: set[str], ids: set[str]) -> int:
    """Delete the rows that are not among `ids`. Count those that no changed record accounts for."""
    for deleted in batches([*changed - ids]):  # Nearly every id is an identity, so this spares a search.
        collection.delete(ids=list(deleted))
    return 0 if collection.count() == len(ids) else _delete_all_but(collection, ids)


def _delete_all_but(collection: Any, kept: Collection[str]) -> int:
    offsets = range(0, collection.count(), REQUEST_ROWS)
    pages = (collection.get(limit=REQUEST_ROWS, offset=offset, include=[])["ids"] for offset in offsets)
    extra = [row_id for page in pages for row_id in page if row_id not in kept]
    for some in batches(extra):
        collection.delete(ids=list(some))
    return len(extra)
