"""Array types, and the arithmetic that several modules share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def unit(vectors: Floats) -> Floats:
    """Scale the last axis to length 1, in float64. A zero vector stays zero."""
    wide = np.asarray(vectors, dtype=np.float64)
    lengths = np.sqrt(np.vecdot(wide, wide))[..., None]
    scaled: Floats = wide / np.maximum(lengths, 1e-300)
    return scaled


def log_softmax(scores: Floats) -> Floats:
    """Normalise log-scores along the last axis."""
    shifted = scores - scores.max(axis=-1, keepdims=True)
    normalised: Floats = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return normalised


def entropy(probabilities: Floats) -> Floats:
    """Shannon entropy in nats along the last axis."""
    nats: Floats = -(probabilities * np.log(np.maximum(probabilities, 1e-300))).sum(axis=-1)
    return nats
