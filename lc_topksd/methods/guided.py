"""Guided selection: nearest neighbours, led by an estimate of the query's own label."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from lc_topksd.arrays import Floats, Ints, Mask, log_softmax
from lc_topksd.errors import InputError
from lc_topksd.estimate.model import NEIGHBOURS, LabelEstimate, neighbour_evidence
from lc_topksd.estimate.novelty import Scope, scope_of
from lc_topksd.examples import digest
from lc_topksd.methods.best import best_rows, cosine_scores, leading_labels, within_quota
from lc_topksd.methods.stage import FirstStage, Query, Scores, State
from lc_topksd.pool import Pool

_FULL_SKILL = 0.15  # An estimate that explains a smaller share of the labels' entropy is trusted less.
_LEAST_TRUST_FOR_RIVALS = 0.1
_LOWEST_LOG_ODDS = -30  # Keeps the bonus of an impossible label finite.
_COSINE_RANGE = 2
_NEAR_COPY_NOVELTY = 0.05
_NEARLY_ALL = 0.9  # This share of a pool behaves like the whole.
_CORRECTION_WEIGHT = 0.95  # The probability that a stored copy of the query has the right label.


def trust(estimate: LabelEstimate) -> float:
    """How far an estimate is followed: from 0, which gives plain TopK, to 1."""
    return min(estimate.skill / _FULL_SKILL, 1) ** 2


@dataclass(frozen=True)
class Belief:
    """What the estimate makes of one query. Only `cosines` covers rows that the query may not see.

    Attributes:
        cosines: The query's cosine to every row.
        log_probabilities: By `pool.labels`, and -inf for a hidden label. None if the query may see no row.
        nearest: The nearest row.
        novelty: 1 minus the cosine to that row.
        scope: Finds how novel the examples are to each other. Selection does not need it, so it is lazy.
    """

    cosines: Scores
    log_probabilities: Floats | None = None
    nearest: int = -1
    novelty: float = 1.0
    scope: Callable[[], Scope] = lambda: Scope(limit=0)

    @property
    def in_scope(self) -> bool:
        """False if the query is more novel than 95% of the examples are."""
        return self.novelty <= self.scope().limit

    @property
    def familiarity(self) -> float:
        """A factor for confidence: 1 in scope, and falling towards 0 outside it."""
        return self.scope().familiarity(self.novelty)


@dataclass(frozen=True)
class Guided(FirstStage):
    """Ranks by V_q · V_i + strength * log p(label(i) | query), and shows an example of each likely label.

    Args:
        estimate: A fitted estimate of p. Default: the store's, or else one fitted on the pool.
        strength: The weight of log p, in standard deviations of the pool's cosines.
        rival: A label with at least this probability gets at least one example.
        descriptions: What each label means, by the label as text. They count as evidence, as names do.
    """

    name = "guided"
    needs = ("labels", "vectors")
    state_name = "estimate"

    estimate: LabelEstimate | None = field(default=None, compare=False, repr=False)
    strength: float = 2.0
    rival: float = 0.1
    descriptions: Mapping[str, str] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        given = {} if self.descriptions is None else self.descriptions
        if not (isinstance(given, Mapping) and all(isinstance(text, str) for text in given.values())):
            raise InputError(f"descriptions must map each label to text, not {given!r:.80}.")
        as_text = sorted((str(label), text) for label, text in given.items())
        object.__setattr__(self, "descriptions", dict(as_text) or None)

    def fit(self, pool: Pool) -> State:
        """Fit the label estimate."""
        from lc_topksd.estimate.fitting import fit_estimate  # scikit-learn takes a second to import.

        return fit_estimate(pool, self.descriptions).to_arrays()

    def with_state(self, arrays: State) -> Self:
        """A copy that uses a saved estimate."""
        return dataclasses.replace(self, estimate=LabelEstimate.from_arrays(arrays))

    def beliefs(self, pool: Pool, queries: Sequence[Query]) -> Iterator[Belief]:
        """Estimate each query's label, and how novel it is, from the rows that it may see."""
        if not (len(pool) and queries):
            yield from (Belief(Scores(np.zeros(0))) for _ in queries)
            return
        estimate, vectors = self._estimate(pool), np.array([query.vector for query in queries])
        known = {label: column for column, label in enumerate(estimate.labels)}
        columns = np.array([known.get(label, -1) for label in pool.labels])
        own_logits = estimate.logits([query.text for query in queries], vectors)
        for query, cosines, logits in zip(queries, cosine_scores(pool, vectors), own_logits, strict=True):
            nearest, closeness = best_rows(pool, cosines, NEIGHBOURS, query.allowed)
            if not len(nearest):
                yield Belief(cosines)
                continue
            estimated = _log_probabilities(estimate, logits, pool, query, columns, nearest[:NEIGHBOURS])
            scope = functools.partial(_scope, estimate, pool, query.allowed)
            novelty = max(1 - float(closeness[0]), 0.0)
            yield Belief(cosines, _corrected(estimated, pool, query), int(nearest[0]), novelty, scope)

    def held_out_log_probabilities(self, pool: Pool, rows: Ints) -> Floats:
        """The estimate for some of the pool's rows, by classifiers that saw neither a row nor its copies."""
        from lc_topksd.estimate.fitting import held_out_probabilities

        others = ~np.isin(pool.copy_keys, pool.copy_keys[rows])
        if others.mean() < _NEARLY_ALL:  # The pool cannot spare them all at once.
            probabilities = held_out_probabilities(pool, self.descriptions)[rows]
        else:
            rest = pool.subset(np.flatnonzero(others))
            rest.embed = pool.embed
            queries = [Query(pool.entries[row].text, pool.vectors[row], allowed=others) for row in rows]
            beliefs = self.with_state(self.fit(rest)).beliefs(pool, queries)
            probabilities = np.exp(np.array([belief.log_probabilities for belief in beliefs]))
        floored: Floats = np.log(np.maximum(probabilities, np.exp(_LOWEST_LOG_ODDS)))
        return floored.reshape(len(rows), len(pool.labels))

    def scores(self, pool: Pool, queries: Sequence[Query], k: int) -> Iterator[Scores]:
        """Estimate each query's label, and add a bonus for it to the cosines."""
        estimate = self._estimate(pool)
        trusted = trust(estimate)
        pull = trusted * self.strength * estimate.spread
        for query, belief in zip(queries, self.beliefs(pool, queries), strict=True):
            cosines, log_probabilities = belief.cosines, belief.log_probabilities
            if log_probabilities is None:
                yield cosines
                continue
            bonus = pull * np.maximum(log_probabilities - log_probabilities.max(), _LOWEST_LOG_ODDS)
            probabilities = np.exp(log_probabilities)
            reserved = self._rivals(probabilities, k) if trusted > _LEAST_TRUST_FOR_RIVALS else []
            # An example that a user added to correct this very query must be shown, whatever the estimate.
            if belief.novelty <= _NEAR_COPY_NOVELTY and k > 1:
                reserved.append(int(pool.codes[belief.nearest]))
            scores = cosines.plus(bonus[pool.codes])
            if trusted > _LEAST_TRUST_FOR_RIVALS:
                surplus = _surplus(pool, scores, int(probabilities.argmax()), k, query.allowed)
                if surplus is not None:  # These rows are shown only if no other is left.
                    scores = scores.plus(surplus * (bonus.min() - _COSINE_RANGE))
            # In order of score, a rival would come last, and a small LM tends to repeat the last label.
            yield dataclasses.replace(
                scores, reserved=reserved, probabilities=probabilities, shown_by=cosines.exact
            )

    def _estimate(self, pool: Pool) -> LabelEstimate:
        return self.estimate or pool.derived(
            ("label estimate", digest(self.descriptions)), lambda: LabelEstimate.from_arrays(self.fit(pool))
        )

    def _rivals(self, probabilities: Floats, k: int) -> list[int]:
        likeliest = np.argsort(-probabilities)[: max(k // 2, 1)].tolist()
        return [code for code in likeliest if probabilities[code] >= self.rival]


def _log_probabilities(
    estimate: LabelEstimate, own_logits: Floats, pool: Pool, query: Query, columns: Ints, nearest: Ints
) -> Floats:
    """The estimate over the labels that the pool has now and the query may see.

    `columns` holds the position of each of the pool's labels in the estimate, or -1 if the label is newer.
    """
    neighbours = columns[pool.codes[nearest]]
    votes = neighbour_evidence(neighbours[neighbours >= 0], len(estimate.labels))
    estimated = own_logits + estimate.neighbour_weight * votes
    logits = estimated[columns]
    # A new label counts as the least likely one or, if the nearest example has it, as the likeliest.
    logits[columns < 0] = estimated.min()
    if neighbours[0] < 0:
        logits[pool.codes[nearest[0]]] = estimated.max()
    if query.allowed is not None:
        logits[np.bincount(pool.codes[query.allowed], minlength=len(logits)) == 0] = -np.inf
    return log_softmax(logits)


def _scope(estimate: LabelEstimate, pool: Pool, allowed: Mask | None) -> Scope:
    """The scope of the allowed rows. A small tenant's examples lie further apart than the whole pool's."""
    if allowed is None or np.count_nonzero(allowed) >= _NEARLY_ALL * len(pool):
        return Scope(*estimate.scope.tolist())
    key = "scope", hashlib.sha256(np.packbits(allowed).tobytes()).digest()
    return pool.derived(key, lambda: scope_of(pool, np.flatnonzero(allowed)))


def _corrected(log_probabilities: Floats, pool: Pool, query: Query) -> Floats:
    """Let a stored copy of the query overrule the estimate, which may be older than the copy's label."""
    copies = pool.copies_of(query.text).nonzero()[0].tolist()
    rows = [row for row in copies if query.allowed is None or query.allowed[row]]
    if not rows:
        return log_probabilities
    # Where copies disagree, those with the query's exact text count, and the estimate picks among the rest.
    codes = pool.codes[[row for row in rows if pool.entries[row].text == query.text] or rows]
    stored = codes[log_probabilities[codes].argmax()]
    if stored == log_probabilities.argmax():
        return log_probabilities
    mixed: Floats = log_probabilities + np.log(1 - _CORRECTION_WEIGHT)
    mixed[stored] = np.logaddexp(mixed[stored], np.log(_CORRECTION_WEIGHT))
    return mixed


def _surplus(pool: Pool, scores: Scores, likeliest: int, k: int, allowed: Mask | None) -> Mask | None:
    """The rows that would let a rival be shown as often as the likeliest label, if that has few examples."""
    own = pool.members[likeliest]
    count = len(own) if allowed is None else int(np.count_nonzero(allowed[own]))
    if not 1 < count <= k // 2:
        return None
    rows, _ = best_rows(pool, scores, k, allowed, leading_labels(pool, scores, k, allowed), count - 1)
    surplus: Mask = pool.codes != likeliest
    surplus[rows[within_quota(pool.codes[rows].tolist(), len(rows), maximum=count - 1)]] = False
    return surplus
