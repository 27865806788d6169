"""Guided selection where examples have outputs: near examples whose output is like the one predicted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lc_topksd.arrays import Floats, Ints, unit
from lc_topksd.estimate.output_prediction import (
    agreement,
    evidence_of_skill,
    nearness,
    ridge_weights,
    term_vectors,
)
from lc_topksd.estimate.output_sketches import MOST_REMEMBERED, Sketches, query_sketch
from lc_topksd.methods.best import best_rows
from lc_topksd.methods.guided import Guided
from lc_topksd.methods.stage import FirstStage, Query, Scores, State
from lc_topksd.methods.topk_sd import TopK
from lc_topksd.pool import Pool

_BY_COSINE = 192  # So many of the nearest embeddings are compared with the query word by word,
_NEIGHBOURS = 64  # and so many of those predict its output.
_WEIGHT_OF_NEARNESS = 0.2
_WEIGHT_OF_VARIETY = 0.1
_COPY_BONUS = 3  # More than any two scores differ by.
_HELD_OUT_ROWS = 128
_LEAST_EVIDENCE = 4  # Standard deviations.


@dataclass(frozen=True)
class _Neighbours:
    """A query's nearest rows, with their nearness to it and their weights in the prediction of its output."""

    rows: Ints
    nearness: Floats
    weights: Floats


@dataclass(frozen=True)
class GuidedByOutputs(FirstStage):
    """Ranks near examples by how well their output agrees with a prediction of the query's.

    Its state is one number: the evidence, from held-out rows, that outputs can be predicted at all. With too
    little, it is TopK.
    """

    name = "guided-outputs"
    needs = ("outputs", "vectors")
    state_name = "output-skill"
    stands_in_for = Guided

    _sketches: Sketches = field(default_factory=Sketches, init=False, compare=False, repr=False)

    def fit(self, pool: Pool) -> State:
        """Predict some rows' outputs without them or their copies, and compare that with chance."""
        if len(pool) <= MOST_REMEMBERED:  # Now, so that selections need not.
            self._sketches.inputs(pool.entries)
            self._sketches.outputs(pool.entries)
        by_id = np.argsort(pool.id_order)
        spread_out = by_id[np.linspace(0, len(pool) - 1, min(_HELD_OUT_ROWS, len(pool))).astype(np.intp)]
        # Copies of one text are one piece of evidence.
        rows = spread_out[np.sort(np.unique(pool.copy_keys[spread_out], return_index=True)[1])]
        if len(rows) < 2:
            return {"evidence": np.array(0.0)}
        predicted = []
        for row in rows:
            others = pool.copy_keys != pool.copy_keys[row]
            query = Query(pool.entries[row].text, pool.vectors[row], allowed=others)
            [cosines] = TopK().scores(pool, [query], _BY_COSINE)
            near = self._neighbours(pool, query, cosines, _NEIGHBOURS)
            predicted.append(np.vecdot(self._plain_outputs(pool, near.rows).T, near.weights))
        evidence = evidence_of_skill(unit(np.array(predicted)), self._plain_outputs(pool, rows))
        return {"evidence": np.array(evidence)}

    def scores(self, pool: Pool, queries: Sequence[Query], k: int) -> Iterator[Scores]:
        """Score each query's neighbours. No other row is among the best `k`."""
        is_skilled = self.state(pool)["evidence"] >= _LEAST_EVIDENCE
        for query, cosines in zip(queries, TopK().scores(pool, queries, k), strict=True):
            if not is_skilled or (query.allowed is not None and not query.allowed.any()):
                yield cosines
                continue
            near = self._neighbours(pool, query, cosines, max(_NEIGHBOURS, k))
            outputs = term_vectors(self._sketches.outputs([pool.entries[row] for row in near.rows.tolist()]))
            agreeing = agreement(outputs, near.weights)
            # An example that a user added to correct this very query must be shown, whatever is predicted.
            is_copy = pool.copies_of(query.text)[near.rows]
            merit = agreeing + _WEIGHT_OF_NEARNESS * near.nearness + _COPY_BONUS * is_copy
            scores = np.full(len(pool), -np.inf)
            scores[near.rows] = _varied(merit, outputs, k, doubt=1 - float(agreeing.max()))
            yield Scores(scores)

    def candidate_scores(self, pool: Pool, queries: Sequence[Query], k: int, count: int) -> Iterator[Scores]:
        """Score enough neighbours for all of a second stage's candidates."""
        return self.scores(pool, queries, count)

    def _neighbours(self, pool: Pool, query: Query, cosines: Scores, count: int) -> _Neighbours:
        width = max(_BY_COSINE, count)
        rows = best_rows(pool, cosines, width, query.allowed)[0][:width]
        vectors, words = (
            pool.table[rows],
            self._sketches.inputs([pool.entries[row] for row in rows.tolist()]),
        )
        to_query = nearness(vectors, words, query.vector, query_sketch(query.text))
        kept = np.argsort(-to_query, kind="stable")[:count]
        return _Neighbours(
            rows[kept], to_query[kept], ridge_weights(vectors[kept], words[kept], to_query[kept])
        )

    def _plain_outputs(self, pool: Pool, rows: Ints) -> Floats:
        """Outputs as unit vectors in one space for all rows, which `term_vectors` does not give."""
        sketches = self._sketches.outputs([pool.entries[row] for row in rows])
        return unit(np.unpackbits(sketches.view(np.uint8), axis=1).astype(np.float64))


def _varied(merit: Floats, outputs: Floats, k: int, doubt: float) -> Floats:
    """Pick the best k in turn. Each pick lowers the scores of outputs like its own, the more so in doubt."""
    scores, is_open = merit.copy(), np.ones(len(merit), dtype=np.bool_)
    for _ in range(min(k, len(merit))):
        best = np.where(is_open, scores, -np.inf).argmax()
        is_open[best] = False
        scores -= _WEIGHT_OF_VARIETY * max(doubt, 0) * np.vecdot(outputs, outputs[best]) * is_open
    return scores
