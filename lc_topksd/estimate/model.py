"""A fitted estimate of p(label | text): plain arrays, applied with numpy alone."""

import dataclasses
import functools
import itertools
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lc_topksd.arrays import Floats, Ints
from lc_topksd.nearest import product_blocks

NEIGHBOURS = 16
_TOKEN = re.compile(r"\w+|[^\w\s]")
_MAX_CHARACTERS = 1500  # About what a sentence embedder reads.
_RANK_WEIGHTS = 1 / np.arange(1, NEIGHBOURS + 1)


def terms(text: str) -> set[int]:
    """A text's words and word pairs, hashed so that a saved estimate holds no text."""
    words = _TOKEN.findall(text[:_MAX_CHARACTERS].casefold())
    pairs = map(" ".join, itertools.pairwise(["^", *words]))
    return set(map(zlib.crc32, map(str.encode, itertools.chain(words, pairs))))


def tf_idf_length(known_squares: Any, unknown_count: Any, highest_idf: Any) -> Any:
    """The length of a text's tf-idf vector, in which terms outside the vocabulary count as the rarest do.

    Held-out examples have rare terms too. Leaving out a query's would make it surer than they were.
    """
    return np.sqrt(np.maximum(known_squares + unknown_count * highest_idf**2, 1))


def neighbour_evidence(codes: Ints, label_count: int) -> Floats:
    """The log of each label's smoothed share among the nearest examples, the nearest counting most."""
    weights = _RANK_WEIGHTS[: len(codes)]
    evidence: Floats = np.log(np.bincount(codes, weights / weights.sum(), label_count) + 0.1 / label_count)
    return evidence


def kernel(cosines: Floats, sharpness: float) -> Floats:
    """The Gaussian kernel of unit vectors, exp(sharpness * (cosine - 1)). It overwrites `cosines`."""
    cosines -= 1
    cosines *= sharpness
    return np.exp(cosines, out=cosines)


def kernel_logits(vectors: Floats, landmarks: Floats, weights: Floats, sharpness: float) -> Floats:
    """For each vector and each row of `weights`, the weighted sum of its kernel with the landmarks."""
    kernels = (kernel(cosines, sharpness) for cosines in product_blocks(landmarks, vectors))
    return np.concatenate([logits for block in kernels for logits in product_blocks(weights, block)])


@dataclass(frozen=True)
class LabelEstimate:
    """A sum of logits: from the vector, its kernel with the landmarks, the words, and the neighbours.

    Attributes:
        labels: The labels as JSON, one for each column.
        dense: The weights of the vector.
        landmarks: The vectors of examples, of groups of near ones, and of labels' names and descriptions.
        landmark_weights: A row for each label.
        vocabulary: The sorted terms, one for each row of `lexical`.
        skill: The share of the labels' entropy that the estimate explained on held-out examples.
        spread: The standard deviation of cosines between examples, which differs by embedder.
        scope: The fields of the whole pool's `Scope`.
    """

    labels: list[str]
    dense: Floats
    landmarks: Floats
    landmark_weights: Floats
    sharpness: float
    vocabulary: Ints
    idf: Floats
    lexical: Floats
    bias: Floats
    neighbour_weight: float
    skill: float
    spread: float
    scope: Floats

    @functools.cached_property
    def _landmarks(self) -> Floats:
        return self.landmarks.astype(np.float32)

    def logits(self, texts: Sequence[str], vectors: Floats) -> Floats:
        """A row for each text, with all the evidence but its neighbours'."""
        logits: Floats = vectors.astype(np.float32) @ self.dense + self.bias
        logits += kernel_logits(vectors, self._landmarks, self.landmark_weights, self.sharpness)
        highest_idf = self.idf.max()
        for row, text in zip(logits, texts, strict=True):
            hashes = np.array(sorted(terms(text)), dtype=self.vocabulary.dtype)
            places = np.searchsorted(self.vocabulary, hashes).clip(max=len(self.vocabulary) - 1)
            known = places[self.vocabulary[places] == hashes]
            idf = self.idf[known]
            row += idf @ self.lexical[known] / tf_idf_length(idf @ idf, len(hashes) - len(known), highest_idf)
        return logits

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Every field as an array, for a store to keep."""
        return {field.name: np.asarray(getattr(self, field.name)) for field in dataclasses.fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "LabelEstimate":
        """The reverse of `to_arrays`."""
        fields: dict[str, Any] = {name: a if a.ndim else a.item() for name, a in arrays.items()}
        return cls(**{**fields, "labels": fields["labels"].tolist()})
