"""The nearest examples of many held-out ones at once."""

import math
from collections.abc import Iterator

import numpy as np

from lc_topksd.arrays import Floats, Ints, unit
from lc_topksd.estimate.model import NEIGHBOURS
from lc_topksd.nearest import dot_products, floor_of_best, product_blocks

_MOST_PAIRS = 200_000_000  # Beyond this, each query is compared only with the vectors of a few clusters.
_MOST_EXACT_QUERIES = 2500  # So few cost less than the clusters would, and a fit never has more.
_SEARCHED_CLUSTERS = 8
_SAMPLE_PER_CLUSTER = 32


def nearest_rows(vectors: Floats, queries: Floats) -> Iterator[Ints]:
    """Yield each query's `NEIGHBOURS` nearest rows, nearest first. A large job may miss a few."""
    if len(queries) > _MOST_EXACT_QUERIES and len(vectors) * len(queries) > _MOST_PAIRS:
        yield from _in_near_clusters(vectors, queries)
        return
    for cosines in dot_products(vectors, queries):
        rows = np.flatnonzero(cosines >= floor_of_best(cosines, min(NEIGHBOURS, len(cosines))))
        yield rows[np.argsort(-cosines[rows], kind="stable")[:NEIGHBOURS]]


def _in_near_clusters(vectors: Floats, queries: Floats) -> Iterator[Ints]:
    centres = _centres(vectors, math.isqrt(len(vectors)))
    used, clusters = np.unique(_best(centres, vectors, 1)[0][:, 0], return_inverse=True)
    searched, _ = _best(centres[used], queries, _SEARCHED_CLUSTERS)
    rows = np.zeros((*searched.shape, NEIGHBOURS), np.intp)
    cosines = np.full(rows.shape, -np.inf, np.float32)
    for cluster in range(len(used)):
        members, (askers, turns) = np.flatnonzero(clusters == cluster), np.nonzero(searched == cluster)
        if len(askers):
            found, products = _best(vectors[members], queries[askers], NEIGHBOURS)
            places = askers, turns, slice(found.shape[1])
            rows[places], cosines[places] = members[found], products
    for candidates, products in zip(rows, cosines, strict=True):
        order = np.argsort(-products, axis=None)[:NEIGHBOURS]
        yield candidates.take(order[products.take(order) > -np.inf])


def _centres(vectors: Floats, count: int) -> Floats:
    """One step of k-means on a sample."""
    sample = vectors[:: max(count // _SAMPLE_PER_CLUSTER, 1)]
    seeds = sample[np.arange(count) * len(sample) // count]
    sums = np.zeros_like(seeds)
    np.add.at(sums, _best(seeds, sample, 1)[0][:, 0], sample)
    return unit(sums).astype(np.float32)


def _best(vectors: Floats, queries: Floats, count: int) -> tuple[Ints, Floats]:
    """Each query's `count` nearest vectors, in any order, and its cosines to them."""
    rows, cosines, count = [], [], min(count, len(vectors))
    for block in product_blocks(vectors, queries):
        rows.append(
            block.argmax(axis=1)[:, None] if count == 1 else block.argpartition(-count)[:, -count:].copy()
        )
        cosines.append(np.take_along_axis(block, rows[-1], axis=1))
    return np.concatenate(rows), np.concatenate(cosines)
