"""What the labels' own names and descriptions say about them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lc_topksd.arrays import Floats, Ints
from lc_topksd.pool import Pool


@dataclass(frozen=True)
class Hints:
    """The embedded names and descriptions.

    Attributes:
        vectors: One for each name or description that has words in it.
        codes: The label of each vector.
        by_label: Two matrices, of names and of descriptions, with a column for each label.
    """

    vectors: Floats
    codes: Ints
    by_label: Floats


def embed_hints(pool: Pool, descriptions: Mapping[str, str] | None) -> Hints:
    """Embed them in one call. A pool with no embedder has none."""
    labels = [json.loads(label) for label in pool.labels]
    names = [label.replace("_", " ") if isinstance(label, str) else "" for label in labels]
    meanings = [(descriptions or {}).get(str(label), "") for label in labels]
    given = np.array([[any(map(str.isalpha, text)) for text in texts] for texts in (names, meanings)])
    by_label = np.zeros((*given.shape, pool.vectors.shape[1]), np.float32)
    if pool.embed is None:
        given[:] = False
    elif given.any():
        by_label[given] = pool.embed([(names, meanings)[kind][code] for kind, code in np.argwhere(given)])
    for vectors, has_one in zip(by_label, given, strict=True):
        # A label without one gets the average, so that it is neither favoured nor penalised.
        vectors[~has_one] = vectors.sum(axis=0) / np.maximum(has_one.sum(), 1)
    return Hints(by_label[given], given.nonzero()[1], by_label.transpose(0, 2, 1))
