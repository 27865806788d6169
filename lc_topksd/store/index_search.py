"""Approximate search through Chroma's index, for pools too large to hold."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lc_topksd.arrays import Floats, unit
from lc_topksd.errors import StoreError
from lc_topksd.methods.topk_sd import TopKSD
from lc_topksd.pool import Pool
from lc_topksd.store.commits import Head, until_done
from lc_topksd.store.format import identity_of
from lc_topksd.store.index import filter_field, filter_token, found_rows, may_be_mended
from lc_topksd.store.index_state import IndexState
from lc_topksd.store.server import REQUEST_ROWS
from lc_topksd.store.store import POLL_SECONDS, Store

_MOST_PAGES_BEHIND = 200  # With more, the index is refreshed, so that memory stays bounded.


@dataclass(frozen=True)
class _Known:
    """The index's state, and the edits that it lacks: their identities, and the examples that they left."""

    head: Head
    state: IndexState
    edited: frozenset[str]
    recent: Pool
    until: float


class IndexSearch:
    """Holds only the centroids and the latest edits, and fetches each query's neighbours."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: _Known | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexSearch, (self._store,)

    def centroids(self, head: Head) -> Pool:
        """A pool of no rows, with the centroids behind the index's vectors."""
        return Pool(
            [], np.empty((0, head.header.dimensions), np.float32), self._current(head).state.centroids
        )

    def neighbourhood(
        self, head: Head, vector: Floats, where: Mapping[str, Sequence[Any]], size: int
    ) -> Pool:
        """The rows that Chroma finds nearest to the interpolated query, and the latest edits."""
        if not all(where.values()):
            return self.centroids(head)
        try:
            return self._neighbourhood(head, vector, where, size)
        except StoreError as error:
            if not may_be_mended(error):
                raise
            self._store.index.refresh(self._store.ledger, head.header.lam)
            self._known = None
            return self._neighbourhood(head, vector, where, size)

    def _neighbourhood(
        self, head: Head, vector: Floats, where: Mapping[str, Sequence[Any]], size: int
    ) -> Pool:
        known, index, header = self._current(head), self._store.index, head.header
        pulled = TopKSD(header.lam).query_vectors(self.centroids(head), vector).astype(np.float32)
        conditions = [{filter_field(key): {"$in": list(map(filter_token, ok))}} for key, ok in where.items()]
        with index.chroma.reader() as client:
            if (collection := index.ours(client)) is None:
                raise StoreError(f"The index in {index.chroma.location} is missing.")
            found = collection.query(
                query_embeddings=[pulled],
                n_results=min(size + len(known.edited), REQUEST_ROWS),
                where={"$and": conditions} if len(conditions) > 1 else next(iter(conditions), None),
                include=["embeddings", "metadatas", "documents"],
            )
        first = {key: found[key][0] for key in ("ids", "embeddings", "metadatas", "documents")}
        entries, vectors = [], []
        for row_id, (indexed, _, document) in zip(first["ids"], found_rows(first), strict=True):
            key = identity_of(row_id)
            if key in known.edited:
                continue
            for own in [document] if str(document).startswith("{") else self._store.documents(key, row_id):
                entries.append(header.schema.stored_entry(row_id, key, str(own)))
                centroid = known.state.centroids.get(entries[-1].label, indexed)
                vectors.append(_raw_vector(indexed, centroid, header.lam))
        stacked = np.concatenate([np.reshape(vectors, (-1, header.dimensions)), known.recent.vectors])
        return Pool([*entries, *known.recent.entries], stacked.astype(np.float32), known.state.centroids)

    def _current(self, head: Head) -> _Known:
        known = self._known
        # While the index lacks edits, a writer may bring it up to date at any moment.
        if known is None or known.head is not head or (known.edited and time.monotonic() > known.until):
            known = self._known = until_done(lambda: self._read(self._store.head(), known))
        return known

    def _read(self, head: Head, known: _Known | None) -> _Known:
        store, lam = self._store, head.header.lam
        state = store.index.state()
        with store.index.chroma.reader() as client:
            is_whole = store.index.is_whole(store.index.ours(client), state)
        if not is_whole:  # Another process may be refreshing it. Until that ends, the last state serves.
            state = known.state if known else IndexState()
        behind = state.pages_behind(head, lam)
        if behind is None or len(behind) > _MOST_PAGES_BEHIND:
            store.index.refresh(store.ledger, lam)
            head, state = store.latest(), store.index.state()
            behind = state.pages_behind(head, lam)
        until = time.monotonic() + POLL_SECONDS
        if known and known.head is head and known.state.stamp == state.stamp:
            return _Known(head, state, known.edited, known.recent, until)
        pages = store.ledger.read(head, head.pages if behind is None else behind)
        records = {record.key: record for _, page in pages for record in page}
        return _Known(head, state, frozenset(records), head.header.pool_of(list(records.values())), until)


def _raw_vector(indexed: Floats, centroid: Floats, lam: float) -> Floats:
    """Solve length * W = lam V + (1 - lam) U for the unit vector V."""
    along = (1 - lam) * float(indexed @ centroid)
    length = along + np.sqrt(max(along**2 + 2 * lam - 1, 0))
    return unit(length * indexed - (1 - lam) * centroid)
