"""Why a selector chose what it did."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from lc_topksd.examples import Example, Label
from lc_topksd.methods.pipeline import Selection
from lc_topksd.methods.stage import Query
from lc_topksd.pool import Pool


@dataclass(frozen=True)
class ChosenExample:
    """One demonstration.

    Attributes:
        score: The first stage's score.
        similarity: The cosine of the raw embeddings of example and query.
    """

    id: str
    example: Example
    score: float
    similarity: float


@dataclass(frozen=True)
class Explanation:
    """A selection in prompt order, with each label's share of it.

    Attributes:
        label_probabilities: The guided selector's estimate of the query's label, likeliest first.
    """

    examples: list[ChosenExample]
    label_shares: dict[Label, float]
    label_probabilities: dict[Label, float] | None = None

    @classmethod
    def of(cls, pool: Pool, query: Query, selection: Selection) -> "Explanation":
        """Describe a selection. Labels that the query's filter hides are left out."""
        vectors = pool.table[np.array(selection.rows, dtype=np.intp)]
        chosen = [
            ChosenExample(
                pool.entries[row].id,
                pool.entries[row].example,
                score,
                float(vector @ query.vector),
            )
            for row, score, vector in zip(selection.rows, selection.scores, vectors, strict=True)
        ]
        labels = pool.label_values(query.allowed)
        counts = Counter(int(pool.codes[row]) for row in selection.rows)
        shares = {
            labels[code]: count / len(chosen)
            for code, count in counts.most_common()
            if labels[code] is not None
        }
        estimate = selection.probabilities
        if estimate is None:
            return cls(chosen, shares)
        likeliest = sorted(labels, key=lambda code: -estimate[code])
        return cls(chosen, shares, {labels[code]: float(estimate[code]) for code in likeliest})
