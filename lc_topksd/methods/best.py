"""From scores to the best rows: exactly, and with ties broken by id."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lc_topksd.arrays import Floats, Ints, Mask
from lc_topksd.methods.stage import FLOAT32_ERROR, Scores
from lc_topksd.nearest import floor_of_best
from lc_topksd.pool import Pool

_TIE_DECIMALS = 12  # Scores that differ only by float64 rounding are ties.
_ROWS_PER_EXACT_SCORE = 32  # One exact score takes as long as so many rows do in a float32 search.


def cosine_scores(pool: Pool, queries: Floats) -> Iterator[Scores]:
    """Yield each unit query's cosine to every row."""

    def exact(query: Floats, rows: Ints) -> Floats:
        cosines: Floats = np.vecdot(pool.table[rows].astype(np.float64), query)
        return cosines

    in_float32 = (
        Scores(products, functools.partial(exact, query), FLOAT32_ERROR)
        for query, products in zip(queries, pool.table.products(queries), strict=True)
    )
    if len(queries) == 1 and (rough := pool.table.rough_products(queries[0])):
        finer = functools.cache(lambda: next(in_float32))
        return iter(
            [Scores(rough[0], functools.partial(exact, queries[0]), rough[1] + FLOAT32_ERROR, finer=finer)]
        )
    return in_float32


def best_rows(
    pool: Pool,
    scores: Scores,
    count: int,
    allowed: Mask | None = None,
    labels: Iterable[int] = (),
    per_label: int = 1,
) -> tuple[Ints, Floats]:
    """Rank the `count` best allowed rows, with the `per_label` best of each of `labels` among them.

    Returns:
        Rows and their exact scores, best first. There may be more than `count` of them.
    """
    groups = [pool.members[code] for code in labels]
    groups = groups if allowed is None else [group[allowed[group]] for group in groups]
    everywhere = None if allowed is None else np.flatnonzero(allowed)
    return ranked(pool, scores, [(everywhere, count), *((group, per_label) for group in groups)])


def ranked(pool: Pool, scores: Scores, groups: Sequence[tuple[Ints | None, int]]) -> tuple[Ints, Floats]:
    """Like `best_rows`, for the best so many of each group of rows. A group of None is the whole pool."""
    close = [_contenders(scores, rows, count) for rows, count in groups]
    rows = close[0] if len(close) == 1 else np.unique(np.concatenate(close))
    if scores.finer and (len(rows) - sum(count for _, count in groups)) * _ROWS_PER_EXACT_SCORE > len(pool):
        return ranked(pool, scores.finer(), groups)
    exact = scores.exact(rows) if scores.exact else scores.rough[rows]
    rounded = -exact.round(_TIE_DECIMALS)
    order = rounded.argsort()
    if (rounded[order[1:]] == rounded[order[:-1]]).any():
        order = np.lexsort((pool.id_order_of(rows), rounded))
    return rows[order], exact[order]


def leading_labels(pool: Pool, scores: Scores, count: int, allowed: Mask | None) -> list[int]:
    """The `count` labels with the best allowed rows, and those that come close."""
    if count >= len(pool.labels):
        return list(range(len(pool.labels)))
    rows = slice(None) if allowed is None else allowed
    best = np.full(len(pool.labels), -np.inf, scores.rough.dtype)
    np.maximum.at(best, pool.codes[rows], scores.rough[rows])
    codes: list[int] = _contenders(Scores(best, error=scores.error), None, count).tolist()
    return codes


def _contenders(scores: Scores, rows: Ints | None, count: int) -> Ints:
    """Those of `rows` that could be among the best `count`, given the error of the rough scores."""
    rough = scores.rough if rows is None else scores.rough[rows]
    if count >= len(rough):
        return np.arange(len(rough)) if rows is None else rows
    cutoff = floor_of_best(rough, count) - 2 * scores.error - 10.0**-_TIE_DECIMALS
    close: Ints = (rough >= cutoff).nonzero()[0]
    return close if rows is None else rows[close]


def within_quota(
    codes: Sequence[int],
    count: int,
    minimum: int = 0,
    maximum: int | None = None,
    reserved: Sequence[int] = (),
) -> list[int]:
    """Choose `count` positions of a ranking, earliest first, within the limits for each label.

    `codes` holds the label at each position, and the `reserved` labels have a minimum of at least one. Where
    the minimums cannot all be met, every label gets one example before any gets a second.
    """
    if not (minimum or maximum or reserved):
        return list(range(min(count, len(codes))))
    seen: Counter[int] = Counter()
    claims = []
    for position, code in enumerate(codes):
        place = seen[code]
        seen[code] += 1
        if maximum is None or place < maximum:
            guaranteed = place < max(minimum, code in reserved)
            claims.append((place if guaranteed else len(codes), position))
    return sorted(position for _, position in sorted(claims)[:count])
