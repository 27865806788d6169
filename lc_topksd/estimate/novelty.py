"""How unlike the examples a query is, judged by how unlike each other they are."""

import math
from dataclasses import dataclass

import numpy as np

from lc_topksd.arrays import Floats, Ints
from lc_topksd.nearest import dot_products
from lc_topksd.pool import Pool

FALSE_ALARMS = 0.05
_MOST_NOVEL = 2.0  # The novelty of a vector that points away from every example.
_FEWEST_TEXTS = 5
_SAMPLE_ROWS = 200, 2000
_SAMPLE_CELLS = 20_000_000
_LEAST_MARGIN = 0.01


@dataclass(frozen=True)
class Scope:
    """The novelty of examples that were held out. Novelty is 1 minus the cosine to the nearest example.

    Attributes:
        typical: Its median.
        limit: The novelty above which a query is out of scope.
    """

    typical: float = 0.0
    limit: float = _MOST_NOVEL

    def familiarity(self, novelty: float) -> float:
        """1 up to the limit. Beyond it, a bell curve as wide as the limit is far from the median."""
        excess = max(novelty - self.limit, 0) / max(self.limit - self.typical, _LEAST_MARGIN)
        return math.exp(-(excess**2))


def scope_of(pool: Pool, rows: Ints) -> Scope:
    """Hold out each of a sample of `rows`, with its copies, and see how novel it is to the others."""
    rows = rows[np.argsort(pool.id_order[rows])]
    vectors, keys = pool.table[rows], pool.copy_keys[rows]
    distinct = np.sort(np.unique(keys, return_index=True)[1])
    if len(distinct) < _FEWEST_TEXTS:
        return Scope()
    count = min(len(distinct), int(np.clip(_SAMPLE_CELLS // len(rows), *_SAMPLE_ROWS)))
    sample = distinct[np.arange(count) * len(distinct) // count]
    products = zip(keys[sample], dot_products(vectors, vectors[sample]), strict=True)
    novelties = 1 - np.array([cosines[keys != key].max() for key, cosines in products], np.float64)
    return Scope(float(np.median(novelties)), _limit(novelties))


def _limit(novelties: Floats) -> float:
    """The value that a further one exceeds with probability `FALSE_ALARMS`."""
    above_highest = 1 / (len(novelties) + 1)
    if above_highest <= FALSE_ALARMS:
        return float(np.quantile(novelties, 1 - FALSE_ALARMS, method="weibull"))
    # Among so few, the quantile lies beyond the highest value. The tail is taken to be exponential.
    return float(novelties.max() + novelties.std(ddof=1) * math.log(above_highest / FALSE_ALARMS))
