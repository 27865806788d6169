"""The truth of a store: its records, as the log of commits has them."""

import collections
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lc_topksd.errors import UnavailableError
from lc_topksd.forking import renewed_after_fork
from lc_topksd.store.commits import RACE_SECONDS, Commits, Head, OvertakenError, until_done
from lc_topksd.store.format import Header, Notes, Record, new_token, page_bytes, page_records, paginated
from lc_topksd.store.server import batches
from lc_topksd.store.shelf import Shelf

_PAGES_AT_ONCE = 48
_LEAST_WASTE = 200


@dataclass(frozen=True)
class News:
    """The records that changed up to `head`. If `whole`, they replace all that was known before."""

    head: Head
    records: Mapping[str, Record]
    whole: bool


class Ledger:
    """Follows and extends the log on a shelf.

    Attributes:
        head: The latest commit that was seen, or None if there is no store.
        notes: The notes on every record, once `refresh` has been asked for them.
        news: What changed, oldest first, once `refresh` has been asked for it. Its reader removes it.
    """

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.head: Head | None = None
        self.notes: dict[str, Notes] = {}
        self.page_of: dict[str, str] = {}
        self.news: collections.deque[News] = collections.deque()
        self._commits = Commits(shelf)
        self._by_text: dict[int, list[str]] | None = None
        self._keeps_notes = self.keeps_news = False
        self._written = 0
        self._lock = renewed_after_fork(threading.RLock)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other threads from moving the head."""
        lock = self._lock()
        if not lock.acquire(timeout=RACE_SECONDS):
            raise UnavailableError(f"The store in {self.shelf.location} was busy for {RACE_SECONDS} seconds.")
        try:
            yield
        finally:
            lock.release()

    def refresh(self, notes: bool = False, news: bool = False) -> Head | None:
        """Catch up with the log. What is asked for once is kept up to date from then on."""
        with self.locked():
            notes, news = notes or news or self._keeps_notes, news or self.keeps_news
            until_done(functools.partial(self._catch_up, notes, news))
            return self.head

    def with_text(self, text: int) -> list[str]:
        """The keys of the records whose `Notes.text` this is. Hold the lock."""
        if self._by_text is None:
            self._by_text = {}
            self._file_by_text(self.notes)
        return [key for key in dict.fromkeys(self._by_text.get(text, ())) if self.notes[key].text == text]

    def records(self, keys: Iterable[str] | None = None) -> tuple[Head, Callable[[], Iterator[Record]]]:
        """The head, and a function that streams all or some records as they were at that head."""
        with self.locked():
            assert self.head
            # A deletion is remembered only where a source could bring the example back.
            notes = ((key, self.notes.get(key)) for key in (self.notes if keys is None else keys))
            needed = {key: self.page_of[key] for key, n in notes if n and (n.size or n.built or n.synced)}
            return self.head, functools.partial(self._scan, self.head, needed)

    def read(self, head: Head, pages: Sequence[str]) -> Iterator[tuple[str, list[Record]]]:
        """Decode some of a head's pages."""
        for some in batches(pages, _PAGES_AT_ONCE):
            found = self.shelf.get(some)
            for page in some:
                if page not in found:
                    latest = self._commits.latest(head)
                    if latest and page in latest.pages:
                        raise self.shelf.damaged(f"{page} is missing")
                    raise self._commits.overtaken()
                yield page, page_records(found[page], head.header.dimensions)

    def append(self, records: Sequence[Record], header: Header | None = None) -> None:
        """Commit records, or a new header, on top of `head`. Hold the lock."""
        assert self.head
        token = new_token()
        pages = {f"page.{self.head.number + 1}.{token}.{n}": p for n, p in enumerate(paginated(records))}
        version, edits = token if records else self.head.version, self.head.edits + len(records)
        try:
            head = self._commits.add(self.head, [*pages], version, edits, header, pages=pages)
        except OvertakenError:
            self.shelf.delete([*pages])
            raise
        self._take(head, pages.items(), self._keeps_notes, self.keeps_news, whole=False)

    def is_wasteful(self) -> bool:
        """Whether the log has grown enough for a `rewrite` to pay."""
        waste = (self.head.number - self.head.base if self.head else 0) + self._written - len(self.notes)
        return waste > max(len(self.notes) // 2, _LEAST_WASTE)

    def rewrite(self, change: Callable[[Iterable[Record]], Iterable[Record]], **settings: Any) -> None:
        """Pass every record through `change`, and make the results a new base. Other writers may go on."""
        seen, scan = self.records()
        pages = self._write_pages(seen, change(scan()))

        def commit() -> None:
            nonlocal seen
            head = self.refresh()
            if head is None or head.base != seen.base or head.pages[: len(seen.pages)] != seen.pages:
                self.shelf.delete(pages)
                raise UnavailableError(
                    f"Another process rewrote the store in {self.shelf.location} at the same time. "
                    "Its version stands, and nothing was lost. Try again if you still need to."
                )
            since = {r.key: r for _, page in self.read(head, head.pages[len(seen.pages) :]) for r in page}
            pages.extend(self._write_pages(head, change(since.values())))
            seen = head
            header = dataclasses.replace(head.header, **settings)
            self._commits.add(head, pages, head.version, head.edits, header, base=True)

        until_done(commit)
        self._commits.trim(pages, seen.number + 1)

    def replace(self, header: Header, records: Iterable[Record], version: str, edits: int) -> None:
        """Make these records the whole store, at once. If there is no store, only one creator succeeds."""
        start = self.head
        pages = self._write_pages(start, records)

        def commit() -> int:
            head = start and self.refresh()
            if head and start and head.base != start.base:
                raise UnavailableError(f"Another process rewrote the store in {self.shelf.location}.")
            return self._commits.add(head, pages, version, edits, header, base=True).number

        try:
            self._commits.trim(pages, until_done(commit) if start else commit())
        except OvertakenError:
            self.shelf.delete(pages)
            raise

    def _catch_up(self, notes: bool, news: bool) -> None:
        old, head = self.head, self._commits.latest(self.head)
        if head is None:
            self.head = None
        elif head is not old or (notes, news) != (self._keeps_notes, self.keeps_news):
            known = old.pages if old and (notes, news) == (self._keeps_notes, self.keeps_news) else None
            whole = not known or known != head.pages[: len(known)]
            pages = head.pages[0 if whole else len(known or ()) :] if notes else ()
            self._take(head, self.read(head, pages), notes, news, whole)

    def _take(
        self, head: Head, pages: Iterable[tuple[str, Sequence[Record]]], notes: bool, news: bool, whole: bool
    ) -> None:
        """Move to a head. Nothing changes until all of its pages have been read."""
        new_notes, page_of, changed, written = {}, {}, {}, 0
        for page, records in pages:
            written += len(records)
            for record in records:
                new_notes[record.key], page_of[record.key] = record.notes, page
                if news:
                    changed[record.key] = record
        if whole:
            self.notes, self.page_of, self._by_text, self._written = new_notes, page_of, None, written
        else:
            self.notes.update(new_notes)
            self.page_of.update(page_of)
            self._file_by_text(new_notes)
            self._written += written
        if news:
            self.news.append(News(head, changed, whole))
        self.head, self._keeps_notes, self.keeps_news = head, notes, news

    def _file_by_text(self, notes: Mapping[str, Notes]) -> None:
        if self._by_text is not None:
            for key, own in notes.items():
                self._by_text.setdefault(own.text, []).append(key)

    def _scan(self, head: Head, page_of: Mapping[str, str]) -> Iterator[Record]:
        pages = self.read(head, list(dict.fromkeys(page_of.values())))
        return (record for page, records in pages for record in records if page_of.get(record.key) == page)

    def _write_pages(self, head: Head | None, records: Iterable[Record]) -> list[str]:
        run, keys, waiting = f"page.{head.number + 1 if head else 1}.{new_token()}", list[str](), {}
        try:
            for page in paginated(records):
                keys.append(f"{run}.{len(keys)}")
                waiting[keys[-1]] = page_bytes(page)
                if len(waiting) == _PAGES_AT_ONCE:
                    self.shelf.add(waiting)
                    waiting = {}
            if waiting:
                self.shelf.add(waiting)
        except UnavailableError:
            raise
        except Exception:
            self.shelf.delete(keys)
            raise
        return keys
