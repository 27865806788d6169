"""A numbered log of commits on a shelf. It works alike in every location.

A commit names the pages of records that it wrote. A shelf keeps the first value under a key, so of two
writers who want one commit number, one wins and the other plans again. That makes each write atomic and
gives all writes one order, with no lock that a killed or paused process could hold.

A base commit names all of the store's records. Everything before it can be deleted.
"""

import collections
import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lc_topksd.errors import StoreError, UnavailableError
from lc_topksd.pool import Pool
from lc_topksd.store.format import Header, Record, new_token, page_bytes
from lc_topksd.store.shelf import Shelf

Pages = Mapping[str, Sequence[Record]]

RACE_SECONDS = 60
_COMMITS_AT_ONCE = 256


class OvertakenError(StoreError):
    """Another process changed the store in the middle of some work, which must start again."""


@dataclass(frozen=True, eq=False)
class Head:
    """A store as of one commit.

    Attributes:
        base: The number of the last base commit.
        version: Changes whenever the examples do.
        edits: How many records have ever been written.
        pages: The keys of the pages since the base, oldest first.
    """

    number: int
    token: str
    base: int
    version: str
    edits: int
    header: Header
    pages: tuple[str, ...]

    def pages_after(self, page: str) -> tuple[str, ...] | None:
        """The pages that were written after one, or None if the log no longer has it."""
        if page and page not in self.pages:
            return None
        return self.pages[self.pages.index(page) + 1 :] if page else self.pages


@dataclass(frozen=True)
class Snapshot:
    """The examples and the settings as of one commit."""

    head: Head
    pool: Pool


def until_done[T](work: Callable[[], T]) -> T:
    """Repeat work for as long as other processes overtake it, up to a time limit."""
    deadline, attempt = None, 0
    while True:
        try:
            return work()
        except OvertakenError as error:
            deadline, attempt = deadline or time.monotonic() + RACE_SECONDS, attempt + 1
            if time.monotonic() > deadline and attempt > 3:
                raise UnavailableError(f"{error} Gave up after {RACE_SECONDS} seconds.") from error
            time.sleep(random.Random().uniform(0, min(0.01 * attempt, 0.2)))


class Commits:
    """Reads, adds and trims commits. It remembers nothing, so any thread may use it."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def latest(self, known: Head | None) -> Head | None:
        """The newest head, or None if there is no store. Reading goes on from `known` if it can."""
        head = known and self._followed(known)
        missed = None
        while head is None and (newest := self._newest()):
            commit = self._read(newest, 1)[0]
            base = commit and self._read(commit["base"], 1)[0]
            head = self._followed(self._advanced(None, base)) if base else None
            if head is None or head.number < newest:
                # A trim in progress also hides commits, but only after there is a newer one.
                if missed == newest:
                    raise self._shelf.damaged(f"a commit before number {newest} is missing")
                head, missed = None, newest
        return head

    def add(
        self,
        head: Head | None,
        keys: Sequence[str],
        version: str,
        edits: int,
        header: Header | None,
        base: bool = False,
        pages: Pages | None = None,
    ) -> Head:
        """Write the commit after `head`, and the `pages` that are not on the shelf yet."""
        number = head.number + 1 if head else 1
        commit = {
            "number": number,
            "token": new_token(),
            "base": head.base if head and not base else number,
            "version": version,
            "edits": edits,
            "header": header and header.to_fields(),
            "pages": collections.Counter(key.rpartition(".")[0] for key in keys),
        }
        values = {key: page_bytes(records) for key, records in (pages or {}).items()}
        self._shelf.add(values | {f"commit.{number}": json.dumps(commit).encode()})
        before, own = self._read(number - 1, 2)
        if own and own["token"] == commit["token"]:
            # The number is also free if it was trimmed long ago. Then the commit before it is gone too.
            if (before and before["token"] == head.token) if head else self._began_the_log():
                return self._advanced(head, commit)
            self._shelf.delete([f"commit.{number}"])
        raise self.overtaken()

    def trim(self, pages: Sequence[str], base: int) -> None:
        """Delete all that came before a base commit, including the pages of writers who were killed."""
        kept = set(pages)
        for kind in "commit", "page":
            numbered = sorted((int(key.split(".")[1]), key) for key in self._shelf.keys(kind))
            if old := [key for number, key in numbered if number < base and key not in kept]:
                self._shelf.delete(old)

    def overtaken(self) -> OvertakenError:
        """The error for work that another process made stale."""
        return OvertakenError(f"Other processes keep changing the store in {self._shelf.location}.")

    def _followed(self, head: Head) -> Head | None:
        """The last commit after `head`, or None if the log has been trimmed or replaced since."""
        count = 2
        while True:
            own, *later = self._read(head.number, count)
            if own is None or own["token"] != head.token:
                return None
            for commit in later:
                if commit is None:
                    return head
                head = self._advanced(head, commit)
            count = min(count * 8, _COMMITS_AT_ONCE)

    def _newest(self) -> int:
        return max((int(key.partition(".")[2]) for key in self._shelf.keys("commit")), default=0)

    def _read(self, first: int, count: int) -> list[Any]:
        keys = [f"commit.{number}" for number in range(first, first + count)]
        found = self._shelf.get(keys)
        return [json.loads(found[key]) if key in found else None for key in keys]

    def _advanced(self, head: Head | None, commit: dict[str, Any]) -> Head:
        pages = tuple(f"{run}.{n}" for run, count in commit["pages"].items() for n in range(count))
        if head and commit["base"] != commit["number"]:
            pages = head.pages + pages
        header = (
            head.header
            if head and not commit["header"]
            else Header.from_fields(commit["header"], self._shelf.location)
        )
        return Head(
            commit["number"],
            commit["token"],
            commit["base"],
            commit["version"],
            commit["edits"],
            header,
            pages,
        )

    def _began_the_log(self) -> bool:
        newest = self._read(self._newest(), 1)[0]
        return bool(newest and newest["base"] == 1)
