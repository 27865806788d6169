"""Relevant but diverse examples, by a determinantal point process or DPP (Ye et al. 2023)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lc_topksd.arrays import Floats, unit
from lc_topksd.errors import InputError
from lc_topksd.methods.best import best_rows
from lc_topksd.methods.shortlist import Reranker, Shortlist
from lc_topksd.methods.stage import FirstStage, Query, Scores
from lc_topksd.methods.topk_sd import TopK
from lc_topksd.pool import Pool

DEFAULT_SCALE = 0.1
_SPANNED = 1e-9  # A vector with a smaller residual adds nothing to the chosen ones.
_NEIGHBOURHOOD = 100


def diverse_subset(vectors: Floats, query: Floats, count: int, scale: float = DEFAULT_SCALE) -> list[int]:
    """Greedy MAP inference: add the vector that grows the kernel's determinant most, `count` times.

    Args:
        vectors: The candidates, one in each row.
        query: The vector that they should be near.
        count: How many to choose; at most the number of candidates.
        scale: Trades relevance (small) against diversity (large).

    Returns:
        Positions in `vectors`, the most relevant first.
    """
    vectors = unit(vectors)
    relevance = (np.vecdot(vectors, unit(query)) + 1) / 2
    # The kernel is diag(q) S diag(q), for qualities q and similarities S. So a vector multiplies the
    # determinant by q² times its residual: the part of it in S that the chosen vectors do not span.
    residual = (np.vecdot(vectors[:, None], vectors) + 1) / 2
    chosen: list[int] = []
    for _ in range(count):
        left = residual.diagonal()
        log_gain = relevance / scale + np.log(np.maximum(left, _SPANNED)) - (left <= _SPANNED) / scale
        log_gain[chosen] = -np.inf
        best = int(log_gain.argmax())
        chosen.append(best)
        if left[best] > _SPANNED:
            residual = residual - np.outer(residual[best], residual[best]) / left[best]
    return sorted(chosen, key=lambda position: (-relevance[position], position))


@dataclass(frozen=True)
class DPP(Reranker):
    """A second stage that keeps candidates near the query but unlike each other. It needs no language model.

    Args:
        scale: Trades relevance (small) against diversity (large).
    """

    name = "dpp"

    scale: float = DEFAULT_SCALE

    def __post_init__(self) -> None:
        if not isinstance(self.scale, int | float) or not self.scale > 0:
            raise InputError(f"scale must be a number above 0, not {self.scale!r}.")

    def choose(self, shortlist: Shortlist) -> list[int]:
        """Choose k diverse candidates, most relevant first."""
        return diverse_subset(shortlist.vectors, shortlist.query_vector, shortlist.k, self.scale)


@dataclass(frozen=True)
class Diverse(FirstStage):
    """The DPP as a first stage: a diverse set among the query's hundred nearest examples."""

    name = "dpp"

    def scores(self, pool: Pool, queries: Sequence[Query], k: int) -> Iterator[Scores]:
        """Score by cosine, and push every row outside the diverse set below those in it."""
        size = max(_NEIGHBOURHOOD, k)
        for query, cosines in zip(queries, TopK().scores(pool, queries, k), strict=True):
            rows, _ = best_rows(pool, cosines, size, query.allowed)
            chosen = diverse_subset(pool.table[rows[:size]], query.vector, min(k, len(rows)))
            penalties = np.full(len(pool), -2.0)
            penalties[rows[chosen]] = 0
            yield cosines.plus(penalties)

    def candidate_scores(self, pool: Pool, queries: Sequence[Query], k: int, count: int) -> Iterator[Scores]:
        """Make all of a second stage's candidates one diverse set."""
        return self.scores(pool, queries, count)
