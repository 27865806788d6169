"""TopK-SD: nearest neighbours among vectors that are pulled toward their label's centroid.

    W_i = unit(lam V_i + (1 - lam) U_label(i))        W_q = unit(lam V_q + (1 - lam) U)

Every centroid has length 1. The paper's equations 13 to 16 leave that out, but its figures need it.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from lc_topksd.arrays import Floats, Ints, unit
from lc_topksd.checks import check_lam
from lc_topksd.errors import InputError
from lc_topksd.methods.best import cosine_scores
from lc_topksd.methods.stage import FLOAT32_ERROR, FirstStage, Need, Query, Scores
from lc_topksd.pool import Pool

DEFAULT_LAM = 0.7


def interpolate(vectors: Floats, centres: Floats, lam: float) -> Floats:
    """Pull unit vectors toward unit centres."""
    return unit(lam * vectors.astype(np.float64) + (1 - lam) * centres)


def interpolated_length(cosines: Floats, lam: float | Floats) -> Floats:
    """The length of lam V + (1 - lam) U, from the cosine of V and U."""
    return np.sqrt(np.maximum(lam**2 + (1 - lam) ** 2 + 2 * lam * (1 - lam) * cosines, 1e-12))


@dataclass(frozen=True)
class TopKSD(FirstStage):
    """Ranks by W_q · W_i.

    Args:
        lam: How much of its own vector an example keeps, from 0 to 1. At 1 this is plain TopK.
    """

    name = "topk-sd"
    needs: ClassVar[tuple[Need, ...]] = ("labels", "vectors")
    searches_index = True

    lam: float = DEFAULT_LAM

    def __post_init__(self) -> None:
        if check_lam(self.lam) == "auto":
            raise InputError('TopKSD takes a number. Give lam="auto" to the selector or to evaluate instead.')

    def query_vectors(self, pool: Pool, vectors: Floats) -> Floats:
        """W_q for raw query vectors."""
        neutral = pool.derived("neutral", lambda: unit(pool.centroids.sum(axis=0)))
        return interpolate(vectors, neutral, self.lam)

    def example_vectors(self, pool: Pool, rows: Ints) -> Floats:
        """W_i for some rows."""
        return interpolate(pool.table[rows], pool.centroids[pool.codes[rows]], self.lam)

    def space(self, pool: Pool, rows: Ints, query: Query) -> tuple[Floats, Floats]:
        """The interpolated vectors."""
        return self.example_vectors(pool, rows), self.query_vectors(pool, query.vector)

    def scores(self, pool: Pool, queries: Sequence[Query], k: int) -> Iterator[Scores]:
        """Score roughly from the raw vectors, so that W_i is built only for the few best rows."""
        pulled = self.query_vectors(pool, np.array([query.vector for query in queries]))
        if self.lam == 0:
            yield from (Scores(np.vecdot(pool.centroids, query)[pool.codes]) for query in pulled)
            return
        for query, cosines in zip(pulled, cosine_scores(pool, pulled), strict=True):
            yield self._from_cosines(pool, query, cosines)

    def _from_cosines(self, pool: Pool, query: Floats, cosines: Scores) -> Scores:
        """W_q · W_i is lam W_q · V_i + (1 - lam) W_q · U_label(i), scaled as W_i is."""
        rough, error, finer = cosines.rough, cosines.error, cosines.finer
        if self.lam < 1:
            scale, highest, own_error = pool.derived(("topk-sd", self.lam), lambda: self._scale(pool))
            pulls = (1 - self.lam) * np.vecdot(pool.centroids, query)
            rough = rough * self.lam
            rough += pulls.astype(np.float32).take(pool.codes)
            rough *= scale
            error = self.lam * error * highest + own_error
        return Scores(
            rough,
            functools.partial(self._exact, pool, query),
            error,
            finer=finer and (lambda: self._from_cosines(pool, query, finer())),
        )

    def _exact(self, pool: Pool, query: Floats, rows: Ints) -> Floats:
        scores: Floats = np.vecdot(self.example_vectors(pool, rows), query)
        return scores

    def _scale(self, pool: Pool) -> tuple[Floats, float, float]:
        """What scales each row's interpolated vector to length 1, the highest such factor, and its error."""
        cosines, centres = pool.centrality
        scale = 1 / interpolated_length(cosines, self.lam)
        # A length changes by no more than the vector does whose length it is.
        highest, drift = float(scale.max()), float(np.linalg.norm(centres - pool.centroids, axis=1).max())
        return scale, highest, FLOAT32_ERROR * highest**2 + (1 - self.lam) * drift * highest


@dataclass(frozen=True)
class TopK(TopKSD):
    """The nearest examples by cosine."""

    name = "topk"
    needs: ClassVar[tuple[Need, ...]] = ("vectors",)

    lam: float = field(default=1.0, init=False)
