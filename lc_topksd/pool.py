"""The examples that a first stage ranks."""

import functools
import itertools
import json
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lc_topksd.arrays import Floats, Ints, Mask, unit
from lc_topksd.errors import InputError
from lc_topksd.examples import Entry, Label, copy_key
from lc_topksd.vectors import Vectors

_Reader = Callable[[Entry], str | None]
_CACHED_ROWS = 256  # So few that a copy of each one's centre fits the CPU's cache.
_FEW_ROWS = 500
_MOST_DRIFT = 0.005  # Once a label's centroid has moved further, its rows' `Centrality` is measured again.


class Centrality(NamedTuple):
    """Each row's cosine to its label's centre. A centre is where the centroid was a few edits ago."""

    cosines: Floats
    centres: Floats


def rows_by[T](keys: Iterable[T]) -> dict[T, list[int]]:
    """Group row numbers by their key."""
    groups: dict[T, list[int]] = {}
    for row, key in enumerate(keys):
        groups.setdefault(key, []).append(row)
    return groups


def filter_key(value: Any) -> str | None:
    """What a `where` filter compares. True is not 1, and lists and dicts match nothing."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value) if isinstance(value, str | int | float) else None


class Pool:
    """An unchanging snapshot of entries and their unit vectors, safe to share between threads.

    Attributes:
        table: The vectors. For a few rows or a search, it is quicker than `vectors` after an edit.
        labels: The distinct labels as JSON, sorted.
        codes: Each row's position in `labels`.
        embed: Embeds further texts as the examples were, for a stage's `fit`. None if there is no embedder.
    """

    def __init__(
        self, entries: Sequence[Entry], vectors: Floats, centroids: Mapping[str, Floats] | None = None
    ) -> None:
        """`centroids`, by label, makes this pool a sample of the larger one that they describe."""
        self.entries, self.table = entries, Vectors(vectors)
        self._given_centroids = centroids or {}
        self.labels = sorted({entry.label for entry in entries}.union(self._given_centroids))
        self.codes = _positions([entry.label for entry in entries], self.labels)
        self.embed: Callable[[Sequence[str]], Floats] | None = None
        self._derived: dict[Hashable, Any] = {}
        self._columns: dict[Hashable, tuple[_Reader, Ints]] = {}

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def vectors(self) -> Floats:
        """Each row's unit vector."""
        return self.table.array

    def derived[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """Compute something once for this snapshot."""
        if key not in self._derived:
            self._derived[key] = make()
        value: T = self._derived[key]
        return value

    def subset(self, rows: Ints) -> "Pool":
        """The pool of just these rows."""
        return Pool([self.entries[row] for row in rows], self.table[rows])

    def edited(self, written: "Pool", deleted: Collection[str]) -> "Pool":
        """This pool without the identities in `deleted`, and with those of `written` added or replaced.

        What is known of the other rows carries over, so that an edit reads none of them again.
        """
        identities = [*deleted, *(entry.identity for entry in written.entries)]
        is_gone = _among(self._hashes("identity", lambda entry: entry.identity), identities)
        gone, kept, entries = np.flatnonzero(is_gone), np.flatnonzero(~is_gone), list[Entry]()
        for before, after in itertools.pairwise([-1, *gone.tolist(), len(self)]):
            entries += self.entries[before + 1 : after]
        entries += written.entries
        pool, codes = Pool([], written.vectors[:0]), self.codes[kept]
        pool.entries, pool.table = entries, self.table.edited(kept, written.vectors)
        pool.labels = sorted({*itertools.compress(self.labels, np.bincount(codes).tolist()), *written.labels})
        own, new = (_positions(part.labels, pool.labels) for part in (self, written))
        pool.codes = np.concatenate([own[codes], new[written.codes]])
        for name, (read, hashes) in list(self._columns.items()):
            pool._columns[name] = read, np.concatenate([hashes[kept], written._hashes(name, read)])
        sums = np.zeros((len(pool.labels) + 1, self.table.dimensions))  # The last takes labels that are gone.
        for sign, part in (1, self), (-1, self.subset(gone)), (1, written):
            sums[_positions(part.labels, pool.labels)] += sign * part.label_sums
        pool._derived["label_sums"] = sums[:-1]
        if len(kept) and (centrality := self._derived.get("centrality")):
            pool._derived["centrality"] = pool._carried_over(centrality, self.labels, kept)
        return pool

    @property
    def members(self) -> list[Ints]:
        """The rows of each label."""

        def split() -> list[Ints]:
            ends = np.bincount(self.codes, minlength=len(self.labels)).cumsum()
            return list(np.split(np.argsort(self.codes, kind="stable"), ends)[:-1])

        return self.derived("members", split)

    @property
    def label_sums(self) -> Floats:
        """The sum of each label's vectors."""

        def add_up() -> Floats:
            sums = [self.table[rows].sum(axis=0, dtype=np.float64) for rows in self.members]
            return np.reshape(sums, (len(sums), self.table.dimensions))

        return self.derived("label_sums", add_up)

    @property
    def centroids(self) -> Floats:
        """Each label's unit centroid."""

        def scale() -> Floats:
            centroids = unit(self.label_sums)
            for code, label in enumerate(self.labels):
                centroids[code] = self._given_centroids.get(label, centroids[code])
            return centroids

        return self.derived("centroids", scale)

    @property
    def centrality(self) -> Centrality:
        """How near each row is to the others of its label."""
        return self.derived(
            "centrality",
            lambda: Centrality(self._cosines_to(self.centroids, np.arange(len(self))), self.centroids),
        )

    @property
    def id_order(self) -> Ints:
        """Each row's place among the sorted ids: an order that ignores how the rows arrived."""
        return self.derived("id_order", lambda: _id_order(self.entries))

    def id_order_of(self, rows: Ints) -> Ints:
        """Numbers that order some rows by id. A few rows do not wait for all ids to be sorted."""
        if len(rows) > _FEW_ROWS or "id_order" in self._derived:
            return self.id_order[rows]
        return _id_order([self.entries[row] for row in rows.tolist()])

    @property
    def copy_keys(self) -> Ints:
        """For each row, a number that only its copies share."""
        return self._hashes("copy key", lambda entry: copy_key(entry.text))

    @property
    def copies(self) -> dict[int, list[int]]:
        """The rows of each of `copy_keys`."""
        return self.derived("copies", lambda: rows_by(self.copy_keys.tolist()))

    def copies_of(self, text: str) -> Mask:
        """The rows with the same `copy_key` as a text."""
        return _among(self.copy_keys, [copy_key(text)])

    def label_values(self, allowed: Mask | None = None) -> dict[int, Label]:
        """The labels that the allowed rows carry, by code."""
        codes = range(len(self.labels)) if allowed is None else np.unique(self.codes[allowed]).tolist()
        return {code: json.loads(self.labels[code]) for code in codes}

    def allowed(self, where: Mapping[str, Sequence[Any]], without_text: str | None = None) -> Mask | None:
        """The rows that have one of each field's values and are no copy of a text. None means all."""
        masks = [self._matching(field, values) for field, values in where.items()]
        if without_text is not None and (copies := self.copies_of(without_text)).any():
            masks.append(~copies)
        return functools.reduce(np.logical_and, masks) if masks else None

    def _cosines_to(self, centres: Floats, rows: Ints) -> Floats:
        cosines, narrow = np.empty(len(rows), np.float32), centres.astype(np.float32)
        for start in range(0, len(rows), _CACHED_ROWS):
            some = rows[start : start + _CACHED_ROWS]
            cosines[start : start + len(some)] = np.vecdot(self.table[some], narrow[self.codes[some]])
        return cosines

    def _carried_over(self, old: Centrality, old_labels: Sequence[str], kept: Ints) -> Centrality:
        """This pool's `centrality`, from that of the pool whose rows `kept` it begins with."""
        places = _positions(self.labels, old_labels)
        is_near = (places >= 0) & (
            np.linalg.norm(old.centres[places] - self.centroids, axis=1) <= _MOST_DRIFT
        )
        centres = np.where(is_near[:, None], old.centres[places], self.centroids)
        cosines, is_stale = np.resize(old.cosines[kept], len(self)), ~is_near[self.codes]
        is_stale[len(kept) :] = True
        cosines[is_stale] = self._cosines_to(centres, np.flatnonzero(is_stale))
        return Centrality(cosines, centres)

    def _matching(self, field: str, values: Sequence[Any]) -> Mask:
        hashes = self._hashes(("where", field), lambda entry: filter_key(entry.example.get(field)))
        matching = _among(hashes, map(filter_key, values))
        if not (matching.any() or self._given_centroids) and len(self) and _among(hashes, [None]).all():
            raise InputError(f"No example has text, a number or a boolean in the filter's field {field!r}.")
        return matching

    def _hashes(self, name: Hashable, read: _Reader) -> Ints:
        """A 64-bit hash of what `read` finds in each entry. Unlike groups of rows, it is quick to edit."""
        if name not in self._columns:
            self._columns[name] = read, np.fromiter(map(hash, map(read, self.entries)), np.int64, len(self))
        return self._columns[name][1]


def _id_order(entries: Sequence[Entry]) -> Ints:
    ids = [entry.id for entry in entries]
    return np.argsort(sorted(range(len(ids)), key=ids.__getitem__))


def _positions(labels: Sequence[str], among: Sequence[str]) -> Ints:
    """Where each label is in a list, or -1."""
    places = {label: place for place, label in enumerate(among)}
    return np.fromiter(map(places.get, labels, itertools.repeat(-1)), np.intp, len(labels))


def _among(hashes: Ints, values: Iterable[str | None]) -> Mask:
    wanted = np.fromiter(map(hash, values), np.int64)
    found: Mask = hashes == wanted[0] if len(wanted) == 1 else np.isin(hashes, wanted)
    return found
