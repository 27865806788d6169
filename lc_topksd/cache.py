"""A disk cache for what is slow or costs money: embeddings, scores and chat replies."""

import contextlib
import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path

from platformdirs import user_cache_path

from lc_topksd.errors import InputError


def cache_path() -> Path:
    """The cache's file: in `TOPKSD_CACHE`, or else in the user's cache folder."""
    return Path(os.environ.get("TOPKSD_CACHE") or user_cache_path("lc-topksd")) / "cache.sqlite3"


class DiskCache:
    """Bytes by key, shared between processes. Keys are stored as digests, never as text.

    Args:
        *namespace: JSON values that say whose entries these are, such as a model's name and revision.
        path: The file. Default: the user's cache.
    """

    def __init__(self, *namespace: object, path: Path | None = None) -> None:
        self._namespace = json.dumps(namespace).encode()
        self._path = path or cache_path()
        with self._connect() as database:
            database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB)")

    def get_or_compute[K: Hashable](
        self, keys: Iterable[K], compute: Callable[[list[K]], Iterable[Mapping[K, bytes]]]
    ) -> dict[K, bytes]:
        """Return the values of the keys, and compute those that are not stored yet.

        Args:
            keys: Hashable JSON values. Repeats count once.
            compute: Takes the missing keys, and yields their values in batches. Each batch is stored at
                once, so an interruption loses little. A key that it leaves out stays missing.
        """
        distinct, select = list(dict.fromkeys(keys)), "SELECT value FROM entries WHERE key = ?"
        with self._connect() as database:
            database.execute("BEGIN")
            rows = [database.execute(select, (self._digest(key),)).fetchone() for key in distinct]
        known = {key: row[0] for key, row in zip(distinct, rows, strict=True) if row}
        missing = [key for key in distinct if key not in known]
        for batch in compute(missing) if missing else ():
            entries = [(self._digest(key), value) for key, value in batch.items()]
            with self._connect() as database:
                database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries)
            known.update(batch)
        return known

    def _digest(self, key: object) -> bytes:
        return hashlib.sha256(self._namespace + json.dumps(key).encode()).digest()

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self._path, timeout=120)) as database, database:
                yield database
        except (sqlite3.Error, OSError) as error:
            remedy = "Delete it, or set TOPKSD_CACHE." if self._path == cache_path() else ""
            raise InputError(f"Cannot use {self._path}: {error}. {remedy}".strip()) from error
