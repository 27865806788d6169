"""A pool's unit vectors, kept so that neither an edit nor a search has to read them all as float32."""

import threading
from collections.abc import Iterator

import numpy as np

from lc_topksd.arrays import Floats, Ints
from lc_topksd.forking import renewed_after_fork
from lc_topksd.nearest import dot_products
from lc_topksd.rounded import Rounded, is_worth_rounding

_MOST_EDITED = 1 / 32  # As a share of the base's rows. With more, they are copied into a new base.
_rounding = renewed_after_fork(threading.Lock)


class _Base:
    """The array that a pool shares with those that edits make of it."""

    def __init__(self, array: Floats) -> None:
        self.array = array
        self._rounded: Rounded | None = None

    def rounded(self) -> Rounded | None:
        if self._rounded is None and is_worth_rounding(self.array):
            with _rounding():
                self._rounded = self._rounded or Rounded(self.array)
        return self._rounded


class Vectors:
    """The rows of a base that edits have kept, followed by those that edits have added. It never changes."""

    def __init__(self, array: Floats) -> None:
        self._base, self._added = _Base(array), array[:0]
        self._kept: Ints | None = None  # None until the first edit.
        self._array: Floats | None = array
        self.dimensions: int = array.shape[1]

    @property
    def array(self) -> Floats:
        """All rows. After an edit, the first call copies them."""
        if self._array is None:
            assert self._kept is not None
            array = np.empty((len(self._kept) + len(self._added), self.dimensions), self._base.array.dtype)
            self._base.array.take(self._kept, axis=0, out=array[: len(self._kept)], mode="clip")
            array[len(self._kept) :] = self._added
            self._array = array
        return self._array

    def __getitem__(self, rows: Ints) -> Floats:
        if self._array is not None or self._kept is None:
            return self.array[rows]
        found, is_added = self._base.array[self._kept.take(rows, mode="clip")], rows >= len(self._kept)
        found[is_added] = self._added[rows[is_added] - len(self._kept)]
        return found

    def edited(self, kept: Ints, added: Floats) -> "Vectors":
        """The rows `kept`, which are in ascending order, followed by `added`."""
        base = self._base.array
        old = np.arange(len(base)) if self._kept is None else self._kept
        split = np.searchsorted(kept, len(old))
        edited = Vectors(base)
        edited._base, edited._kept, edited._array = self._base, old[kept[:split]], None
        edited._added = np.concatenate([self._added[kept[split:] - len(old)], added])
        is_close = len(base) - split + len(edited._added) < _MOST_EDITED * len(base)
        return edited if is_close else Vectors(edited.array)

    def products(self, queries: Floats) -> Iterator[Floats]:
        """Yield each query's float32 dot product with every row."""
        for query, of_base in zip(queries, dot_products(self._base.array, queries), strict=True):
            yield self._of_rows(of_base, query)

    def rough_products(self, query: Floats) -> tuple[Floats, float] | None:
        """`Rounded.products` for every row, or None where `products` is as quick."""
        if (rounded := self._base.rounded()) is None:
            return None
        of_base, error = rounded.products(query)
        return self._of_rows(of_base, query), error

    def _of_rows(self, of_base: Floats, query: Floats) -> Floats:
        if self._kept is None:
            return of_base
        kept = of_base if len(self._kept) == len(of_base) else of_base.take(self._kept)
        return np.concatenate([kept, np.vecdot(self._added, query.astype(np.float32))])
