"""From a query to a label. `FewShotClassifier` and the harness both decide through this code."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lc_topksd.arrays import Floats, Ints
from lc_topksd.classifier.trust import Shown, Trust, evidence_in
from lc_topksd.examples import Label, digest
from lc_topksd.lm.protocol import Answer, Question
from lc_topksd.methods.best import ranked
from lc_topksd.methods.guided import Belief, Guided
from lc_topksd.methods.pipeline import Pipeline, Selection
from lc_topksd.methods.stage import FirstStage, Query, Scores
from lc_topksd.pool import Pool

DEFAULT_ASK_BELOW = 0.95
SHORTLIST = 12
"""The most labels that the LLM is offered."""

_LABELS_SHOWN = 4
_FIXED_PER_K = 2  # A fixed set may be longer, because all prompts share it and it is computed once.
_NO_SCORES = Scores(np.empty(0))


@dataclass(frozen=True)
class Case:
    """What is known of one query before the LLM is asked.

    Attributes:
        selection: The examples that the LLM will see. If it will not be asked, the nearest ones.
        question: For the LLM, or None if the estimate is sure enough.
    """

    belief: Belief
    selection: Selection
    question: Question | None = None


@dataclass(frozen=True)
class Verdict:
    """The outcome for one query.

    Attributes:
        log_probabilities: By `pool.labels`. None if the query may see no example.
        llm_error: Why the LLM's answer was not used, if it was asked.
    """

    log_probabilities: Floats | None
    confidence: float
    llm_error: str | None = None


@dataclass(frozen=True)
class _Scored(FirstStage):
    """Hands the pipeline scores that are known already."""

    known: Scores

    def scores(self, pool: Pool, queries: Sequence[Query], k: int) -> Iterator[Scores]:
        yield self.known


@dataclass(frozen=True)
class Decider:
    """Decides on one pool.

    Attributes:
        estimator: Gives the estimate.
        pipeline: Its k, order and second stage apply to the examples.
        ask_below: The LLM is asked when the estimate's confidence is lower. 0 means never, and 1 always.
        asks_out_of_scope: False if a query that is out of scope gets a fallback label anyway.
        trim: Cuts a selection down to a budget.
    """

    pool: Pool
    estimator: Guided
    pipeline: Pipeline
    ask_below: float = 0.0
    trust: Trust = field(default_factory=Trust)
    asks_out_of_scope: bool = True
    trim: Callable[[Pool, Selection], Selection] = lambda _, selection: selection

    @functools.cached_property
    def labels(self) -> list[Label]:
        """`pool.labels` as values."""
        return self.pool.derived("label values", lambda: [json.loads(label) for label in self.pool.labels])

    def cases(self, queries: Sequence[Query]) -> list[Case]:
        """Estimate each query's label, and prepare a question for those that are in doubt."""
        cases = []
        for query, belief in zip(queries, self.estimator.beliefs(self.pool, queries), strict=True):
            estimated, cosines = belief.log_probabilities, belief.cosines
            belief = dataclasses.replace(belief, cosines=_NO_SCORES)  # A batch must not hold all of them.
            if estimated is not None and self._is_worth_asking(belief, estimated):
                cases.append(Case(belief, *self.question(query, estimated, cosines, self.trust.shown)))
            else:
                cases.append(Case(belief, self._select(query, cosines, self.pipeline)))
        return cases

    def verdict(self, case: Case, answer: Answer | None) -> Verdict:
        """Weigh the LLM's answer, if there is one that names a label, against the estimate."""
        found, error = case.belief.log_probabilities, None
        if found is None:
            return Verdict(None, 0.0)
        if answer and answer.predicted is not None and found[self._codes[repr(answer.predicted)]] > -np.inf:
            found = self.trust.combine(self.pool.labels, found, self.evidence(answer))
        elif answer:
            error = answer.error or f"The reply names no label: {answer.reply!r:.200}"
        return Verdict(found, _confidence(found, case.belief), error)

    def label_of(self, verdict: Verdict) -> Label | None:
        """The likeliest label."""
        found = verdict.log_probabilities
        return None if found is None else self.labels[int(found.argmax())]

    def evidence(self, answer: Answer) -> Floats:
        """An answer's evidence for each label of the pool."""
        return evidence_in(answer, self._codes)

    def question(
        self, query: Query, estimated: Floats, cosines: Scores, shown: Shown
    ) -> tuple[Selection, Question]:
        """The examples and the shortlist of labels for the LLM."""
        likeliest = [code for code in np.argsort(-estimated, kind="stable") if estimated[code] > -np.inf]
        if shown == "fixed":
            k, scores, codes = _FIXED_PER_K * self.pipeline.k, self._arbitrary_scores(), sorted(likeliest)
        else:
            k, scores, codes = self.pipeline.k, cosines, likeliest[:_LABELS_SHOWN]
        eligible = np.zeros(len(self.pool), dtype=bool)
        eligible[self._equally_many(codes, k, scores, query)] = True
        pipeline = dataclasses.replace(self.pipeline, k=k)
        selection = self._select(query, dataclasses.replace(scores, eligible=eligible), pipeline)
        examples = [self.pool.entries[row].example for row in selection.rows]
        # In a fixed order, the shortlist does not give the estimate's opinion away.
        labels = [self.labels[code] for code in sorted(likeliest[:SHORTLIST])]
        return selection, Question(query.fields, examples, selection.ranks, labels)

    @property
    def _codes(self) -> dict[str, int]:
        """Each label's position, by its `repr`, which tells 1 from True."""
        return self.pool.derived("label codes", lambda: {repr(x): code for code, x in enumerate(self.labels)})

    def _is_worth_asking(self, belief: Belief, estimated: Floats) -> bool:
        if self.ask_below in (0, 1):
            return self.ask_below == 1
        can_help = self.trust.llm_weight > 0 and np.isfinite(estimated).sum() > 1
        is_in_doubt = _confidence(estimated, belief) < self.ask_below
        return bool(can_help and is_in_doubt and (self.asks_out_of_scope or belief.in_scope))

    def _equally_many(self, codes: Sequence[int], k: int, scores: Scores, query: Query) -> Ints:
        """The best k rows, taken from the labels in turn, so that their number is no hint."""
        turns: list[tuple[int, int, int]] = []
        for position, code in enumerate(codes):
            rows = self.pool.members[code]
            rows = rows if query.allowed is None else rows[query.allowed[rows]]
            best = ranked(self.pool, scores, [(rows, k)])[0][:k]
            turns += [(turn, position, row) for turn, row in enumerate(best.tolist())]
        count = k - k % len(codes) if k >= len(codes) else k
        return np.array([row for _, _, row in sorted(turns)[:count]], dtype=np.intp)

    def _arbitrary_scores(self) -> Scores:
        """A score that depends on a row's id alone, so that an edit seldom changes the fixed set."""
        entries = self.pool.entries
        return self.pool.derived(
            "arbitrary", lambda: Scores(np.array([int(digest(e.id)[:8], 16) / 2**32 for e in entries]))
        )

    def _select(self, query: Query, scores: Scores, pipeline: Pipeline) -> Selection:
        return self.trim(self.pool, pipeline.select(_Scored(scores), self.pool, [query])[0])


def _confidence(log_probabilities: Floats, belief: Belief) -> float:
    return float(np.exp(log_probabilities.max())) * belief.familiarity
