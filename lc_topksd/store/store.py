"""A living set of examples: selections read a snapshot in memory, and edits go to the ledger."""

import contextlib
import dataclasses
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from lc_topksd.embedders import Embedder, EmbeddingsLike
from lc_topksd.embedders.language import embedder_for
from lc_topksd.errors import EmbedderError, StoreError, UnavailableError
from lc_topksd.examples import Entry
from lc_topksd.forking import renewed_after_fork
from lc_topksd.progress import Progress, silent
from lc_topksd.store.commits import Head, OvertakenError, Snapshot, until_done
from lc_topksd.store.edits import Draft, Scope
from lc_topksd.store.embedded import ForkedError
from lc_topksd.store.format import VECTOR_DTYPE, Header, Record, new_token
from lc_topksd.store.index_state import CLOSING_TOLERANCE, DRIFT_TOLERANCE
from lc_topksd.store.ledger import Ledger
from lc_topksd.store.location import Location
from lc_topksd.threads import in_background

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
ROWS_PER_COMMIT = 512
"""The most embedding work that a failure can cost."""

_PATIENCE_SECONDS = 2.0


@dataclass
class _Poll:
    """One process's latest look for other processes' edits."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    outcome: "Future[Any] | None" = None
    started: float = -POLL_SECONDS
    is_failing: bool = False


def embedder_fields(embedder: Embedder) -> dict[str, Any]:
    """What a header records of an embedder."""
    return {
        "embedder": embedder.name,
        "embedder_description": embedder.description,
        "embedder_prefix": embedder.prefix,
        "dimensions": embedder.dimensions,
        "fingerprint": embedder.fingerprint,
    }


class Store:
    """A store at a location. It is safe to share between threads, and to use after a fork."""

    def __init__(self, location: Location, embedder: Embedder | None = None) -> None:
        self.location, self.index, self.ledger = location, location.index, Ledger(location.shelf)
        self.is_closed = self.has_written = False
        self._embedder, self._verified = embedder, ""
        self._snapshot: Snapshot | None = None
        self._next_poll = 0.0
        self._poll = renewed_after_fork(_Poll)
        self._applying = renewed_after_fork(threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location, self._embedder)

    @property
    def has_local_embedder(self) -> bool:
        """Whether the embedder is one that this library loads."""
        return self._embedder is None or self._embedder.name is not None

    def exists(self) -> bool:
        """Whether there is a store here."""
        return self.ledger.refresh() is not None

    def create(self, header: Header) -> None:
        """Create an empty store, unless another process just did."""
        self.index.refuse_foreign()
        with contextlib.suppress(OvertakenError):
            Ledger(self.location.shelf).replace(header, [], version=new_token(), edits=0)

    def latest(self, notes: bool = False, news: bool = False) -> Head:
        """The latest commit, read now. The flags are those of `Ledger.refresh`."""
        if self.is_closed:
            raise StoreError("This selector is closed. Load the store again.")
        if (head := self.ledger.refresh(notes, news)) is None:
            raise self.location.missing()
        return head

    def head(self) -> Head:
        """The latest commit as of a moment ago or, during an outage, the last one that is known."""
        if self.ledger.head and time.monotonic() >= self._next_poll:
            self._look_for_edits()
        return self.ledger.head or self.latest()

    def snapshot(self) -> Snapshot:
        """The pool, with this store's own edits and, within a second, everyone else's."""
        head, snapshot = self.head(), self._snapshot
        if snapshot and snapshot.head is head:
            return snapshot
        if not self.ledger.keeps_news:
            self.latest(news=True)
        with self._applying():
            if news := list(self.ledger.news):
                start = max((place for place, each in enumerate(news) if each.whole), default=0)
                records = {key: record for each in news[start:] for key, record in each.records.items()}
                pool = news[-1].head.header.pool_of(list(records.values()))
                if self._snapshot and not news[start].whole:
                    pool = self._snapshot.pool.edited(pool, records) if records else self._snapshot.pool
                pool.embed = self._embedder.hints if self._embedder else None
                self._snapshot = Snapshot(news[-1].head, pool)
                for _ in news:
                    self.ledger.news.popleft()
            if self._snapshot is None:
                raise self.location.missing()
            return self._snapshot

    def embedder(self, header: Header) -> Embedder:
        """The embedder, once it has proved to be the one behind a header."""
        where = self.location.shelf.location
        if self._embedder is None:
            if header.embedder is None:
                raise EmbedderError(
                    f"The store in {where} was built with {header.embedder_description}. "
                    "Open it from Python, with the same embedder as embeddings=."
                )
            self._embedder = Embedder(header.embedder)
        if self._verified != header.generation:
            self._embedder.adopt(header.embedder_prefix)
            if self._embedder.prefix != header.embedder_prefix:
                raise EmbedderError(f"The store in {where} has been embedded anew. Load it again.")
            if not self._embedder.matches(header.embedder, header.dimensions, header.fingerprint):
                raise EmbedderError(
                    f"The store in {where} holds vectors of {header.embedder_description} "
                    f"({header.dimensions} dimensions), but {self._embedder.description} "
                    f"({self._embedder.dimensions} dimensions) gives other vectors. "
                    "Use the store's embedder, or move the store with TopKSDExampleSelector.reembed()."
                )
            self._verified = header.generation
        return self._embedder

    def count(self) -> int:
        """How many examples there are."""
        if self.ledger.keeps_news:
            return len(self.snapshot().pool)
        self.latest(notes=True)
        return sum(notes.size for notes in list(self.ledger.notes.values()))

    def entries(self, keys: Iterable[str] | None = None) -> list[Entry]:
        """The stored examples of some identities, or else all, oldest first."""

        def read() -> list[Entry]:
            self.latest(notes=True)
            head, records = self.ledger.records(wanted)
            found = {record.key: head.header.entries(record) for record in records()}
            return [
                entry
                for key in (list(self.ledger.notes) if wanted is None else wanted)
                for entry in found.get(key, ())
            ]

        wanted = None if keys is None else list(keys)
        return until_done(read)

    def documents(self, key: str, example_id: str) -> list[str]:
        """The JSON of one example, if it is still stored."""
        return [entry.document for entry in self.entries([key]) if entry.id == example_id]

    def write(self, rule: Callable[[Draft], None], scope: Scope, name: Callable[[str], str] = repr) -> Draft:
        """Commit what a rule drafts. `name` turns a text into words for a message about it."""
        vectors: dict[str, bytes] = {}
        draft: Draft | None = None

        def attempt() -> list[str]:
            """Commit, or else return the texts that must be embedded first."""
            nonlocal draft
            with self.ledger.locked():
                head = self.latest(notes=True)
                if draft is None or draft.head is not head:
                    if draft and draft.head.header.generation != head.header.generation:
                        vectors.clear()
                    draft = Draft(self.ledger, scope)
                    rule(draft)
                    vectors.update(draft.vectors)
                if missing := [text for text in dict.fromkeys(draft.texts.values()) if text not in vectors]:
                    return missing
                # A build that only has notes to take also works where the store is read-only.
                if draft.records and (draft.report.has_edits or not self.location.is_read_only):
                    records = draft.records.values()
                    self._append(
                        [r._replace(vector=vectors[draft.texts[r.key]]) if r.rows else r for r in records]
                    )
                return []

        while missing := until_done(attempt):
            assert draft
            vectors.update(_embedded(self.embedder(draft.head.header), missing, name))
        assert draft
        if draft.report.has_edits and self.ledger.is_wasteful():
            with contextlib.suppress(StoreError):  # The write is saved, and the next one tries again.
                self.ledger.rewrite(iter)
                self.ledger.refresh()
                if self.ledger.keeps_news:  # Otherwise a process that only writes would pile the news up.
                    self.snapshot()
        return draft

    def configure(self, change: Callable[[Header], dict[str, Any]]) -> Header:
        """Save the settings that `change` returns for the latest header."""

        def attempt() -> Header:
            with self.ledger.locked():
                old = self.latest().header
                if (new := dataclasses.replace(old, **change(old))) != old:
                    self._append([], new)
                return new

        return until_done(attempt)

    def save_options(self, section: str, values: Mapping[str, Any]) -> Header:
        """Set some values in one section of the header's `options`."""
        return self.configure(
            lambda header: {
                "options": header.options | {section: {**header.options.get(section, {}), **values}}
            }
        )

    def reembed(self, embeddings: EmbeddingsLike, progress: Progress = silent) -> None:
        """Replace all vectors at once. Until then the store stays as it was, and others may write."""
        header = self.latest().header
        if embeddings is None:
            embeddings = embedder_for([entry.text for entry in self.entries()])
        self.location.upgrade()
        embedder, total, done = Embedder(embeddings), self.count(), 0

        def with_new_vectors(records: Iterable[Record]) -> Iterator[Record]:
            nonlocal done
            waiting = iter(records)
            while some := list(itertools.islice(waiting, ROWS_PER_COMMIT)):
                progress("Embedding", min(done, total), total)
                texts = {r.key: header.entries(r)[0].text for r in some if r.rows}
                vectors = _embedded(embedder, list(dict.fromkeys(texts.values())), repr)
                yield from (r._replace(vector=vectors[texts[r.key]]) if r.rows else r for r in some)
                done += len(some)

        self.latest(notes=True)
        self.ledger.rewrite(
            with_new_vectors, generation=new_token(), lam_tuned_at=None, **embedder_fields(embedder)
        )
        progress("Embedding", total, total)
        self._embedder, self.has_written = embedder, True
        self.latest()

    def check(self) -> int | None:
        """Read every example, and raise if any is damaged. Then mend the index.

        Returns:
            How many rows of the index were wrong. None for a store of format 1, which is left as it is.
        """
        self.entries()
        if (file := self.location.file) and (found := file.query("store", "PRAGMA quick_check")) != [("ok",)]:
            raise StoreError(
                f"All examples can be read, but {file.path} is damaged elsewhere ({found[0][0]}). "
                "Move the store to a new directory with `topksd-eval store copy`."
            )
        lam = self.latest().header.lam
        if self.location.is_old:
            return None
        # A drift that closing may leave is no fault.
        return self.index.refresh(self.ledger, lam, check=True, tolerance=CLOSING_TOLERANCE)

    def publish(self, closing: bool = False) -> None:
        """Bring the Chroma collection up to date, if anyone can see it. See `CLOSING_TOLERANCE`."""
        head, tolerance = self.latest(), CLOSING_TOLERANCE if closing else DRIFT_TOLERANCE
        is_unseen = self.location.is_private and not self.index.state().stamp
        if not (
            is_unseen
            or self.location.is_old
            or self.location.is_read_only
            or self.index.is_current(head, tolerance)
        ):
            try:
                snapshot = self.snapshot() if self.ledger.keeps_news else None
                self.index.refresh(self.ledger, head.header.lam, tolerance=tolerance, snapshot=snapshot)
            except ForkedError:
                logger.info(
                    "The examples are saved. Chroma's index is left to a process that was not forked."
                )

    def close(self) -> None:
        """Free the memory and Chroma's engine."""
        self.is_closed, self._snapshot, self.ledger = True, None, Ledger(self.location.shelf)
        self.index.chroma.close()

    def _append(self, records: Sequence[Record], header: Header | None = None) -> None:
        if self.location.is_old:
            self.location.upgrade()
            raise OvertakenError(f"The store in {self.location.shelf.location} cannot be upgraded.")
        self.ledger.append(records, header)
        self.has_written = True

    def _look_for_edits(self) -> None:
        """Refresh the ledger on another thread. If that fails or takes long, go on with what is known."""
        poll = self._poll()
        with poll.lock:
            if poll.outcome is None or (poll.outcome.done() and time.monotonic() >= self._next_poll):
                poll.is_failing = bool(poll.outcome and poll.outcome.exception())
                poll.outcome, poll.started = in_background(self.ledger.refresh), time.monotonic()
            outcome, started = poll.outcome, poll.started
        try:
            patience = POLL_SECONDS if poll.is_failing else _PATIENCE_SECONDS
            outcome.result(max(started + patience - time.monotonic(), 0))
        except (TimeoutError, UnavailableError) as error:
            if not poll.is_failing:
                cause = str(error) or f"The store in {self.location.shelf.location} does not answer."
                logger.warning("%s Selections go on from memory, and will catch up.", cause)
            poll.is_failing = True
        self._next_poll = max(self._next_poll, started + POLL_SECONDS)


def _embedded(embedder: Embedder, texts: Sequence[str], name: Callable[[str], str]) -> dict[str, bytes]:
    if not texts:
        return {}
    vectors = embedder.documents(texts, lambda row: name(texts[row]))
    if vectors.shape[1] != embedder.dimensions:
        raise EmbedderError(
            f"The embedder returned {vectors.shape[1]} dimensions for {name(texts[0])}, "
            f"but the store has {embedder.dimensions}."
        )
    return {text: vector.astype(VECTOR_DTYPE).tobytes() for text, vector in zip(texts, vectors, strict=True)}
