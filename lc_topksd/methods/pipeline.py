"""First stage, label quotas, second stage, order: the one path that selectors and the harness share."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from lc_topksd.arrays import Floats, Mask
from lc_topksd.checks import check_choice, check_count
from lc_topksd.errors import InputError
from lc_topksd.examples import Label
from lc_topksd.methods.best import best_rows, leading_labels, within_quota
from lc_topksd.methods.shortlist import Reranker, Shortlist
from lc_topksd.methods.stage import FirstStage, Query, Scores
from lc_topksd.pool import Pool

Order = Literal["nearest_first", "nearest_last"]
DEFAULT_K = 8
DEFAULT_CANDIDATES = 30
_RERANK_BATCH_SIZE = 64  # Enough queries to fill a GPU, while their shortlists and prompts stay small.


@dataclass(frozen=True)
class Selection:
    """One query's demonstrations, in prompt order.

    Attributes:
        rows: Their rows in the pool.
        scores: Their first-stage scores.
        ranks: Their ranks in the first stage, from 0. A prompt that is too long loses the highest first.
        probabilities: The first stage's estimate of the query's label, in the order of `pool.labels`.
    """

    rows: Sequence[int] = ()
    scores: Sequence[float] = ()
    ranks: Sequence[int] = ()
    probabilities: Floats | None = None


@dataclass(frozen=True)
class Pipeline:
    """Everything about a selection but the pool and the first stage.

    Attributes:
        k: How many examples to select.
        reranker: The second stage, if there is one.
        candidates: How many examples the second stage chooses from.
        order: Whether the best example comes first or last in the prompt.
        min_per_label: Show at least this many examples of each label, as far as k allows.
        max_per_label: Show at most this many examples of one label.
        label_key: The field of an example that holds its label.
        labels: The labels that a second stage weighs. Default: those of the rows that the query may see.
    """

    k: int = DEFAULT_K
    reranker: Reranker | None = None
    candidates: int = DEFAULT_CANDIDATES
    order: Order = "nearest_first"
    min_per_label: int = 0
    max_per_label: int | None = None
    label_key: str = "label"
    labels: Sequence[Label] | None = None

    def __post_init__(self) -> None:
        check_count("k", self.k)
        check_count("candidates", self.candidates)
        check_count("min_per_label", self.min_per_label, minimum=0)
        check_choice("order", self.order, get_args(Order))
        if self.max_per_label is not None:
            check_count("max_per_label", self.max_per_label, minimum=max(self.min_per_label, 1))
        if self.reranker is not None and not isinstance(self.reranker, Reranker):
            raise InputError(f"reranker must be an object such as DPP() or MDL(...), not {self.reranker!r}.")

    @property
    def width(self) -> int:
        """How many rows the first stage hands on."""
        return max(self.candidates, self.k) if self.reranker else self.k

    def select(self, stage: FirstStage, pool: Pool, queries: Sequence[Query]) -> list[Selection]:
        """Choose each query's demonstrations."""
        if not (len(pool) and queries and stage.shows_examples):
            return [Selection() for _ in queries]
        scored = (
            stage.candidate_scores(pool, queries, self.k, self.width)
            if self.reranker
            else stage.scores(pool, queries, self.k)
        )
        candidates = (self._rank(pool, stage, *pair) for pair in zip(queries, scored, strict=True))
        if self.reranker is None:
            return [_reorder(each, self._ordered(list(each.ranks))) for each in candidates]
        selections = []
        for batch in itertools.batched(zip(queries, candidates, strict=True), _RERANK_BATCH_SIZE):
            selections += self._rerank(self.reranker, stage, pool, batch)
        return selections

    def _rank(self, pool: Pool, stage: FirstStage, query: Query, scores: Scores) -> Selection:
        """Return all of a query's candidates, in the first stage's order."""
        if len(scores.rough) != len(pool):
            raise InputError(f"{stage.name} gave {len(scores.rough)} scores for {len(pool)} examples.")
        rows, values = self._candidates(pool, query.allowed, scores)
        return Selection(rows, values, range(len(rows)), scores.probabilities)

    def _rerank(
        self, reranker: Reranker, stage: FirstStage, pool: Pool, batch: Sequence[tuple[Query, Selection]]
    ) -> list[Selection]:
        shortlists = [self._shortlist(stage, pool, query, each.rows) for query, each in batch if each.rows]
        chosen = zip(shortlists, reranker.choose_batch(shortlists), strict=True)
        ranks = (shortlist.arrange(positions) for shortlist, positions in chosen)
        return [_reorder(each, next(ranks) if each.rows else []) for _, each in batch]

    def _candidates(self, pool: Pool, allowed: Mask | None, scores: Scores) -> tuple[list[int], list[float]]:
        """The first stage's own k, followed by the further candidates of a second stage."""
        if scores.eligible is not None:
            allowed = scores.eligible if allowed is None else allowed & scores.eligible
        # Among the candidates, a label may have the same share as it may have of the k.
        wide_cap = self.max_per_label and self.max_per_label * math.ceil(self.width / self.k)
        labels = {*scores.reserved}
        if wide_cap or self.min_per_label:
            labels.update(leading_labels(pool, scores, self.width, allowed))
        per_label = wide_cap or self.min_per_label or 1
        rows, values = best_rows(pool, scores, self.width, allowed, labels, per_label)
        codes = pool.codes[rows].tolist()
        chosen = within_quota(codes, self.k, self.min_per_label, self.max_per_label, scores.reserved)
        if scores.shown_by:
            chosen = [chosen[place] for place in np.argsort(-scores.shown_by(rows[chosen]), kind="stable")]
        if self.reranker:
            wider = within_quota(codes, self.width, maximum=wide_cap)
            chosen = list(dict.fromkeys(chosen + wider))[: self.width]
        return rows[chosen].tolist(), values[chosen].tolist()

    def _shortlist(self, stage: FirstStage, pool: Pool, query: Query, rows: Sequence[int]) -> Shortlist:
        codes = pool.codes.take(rows).tolist()

        def arrange(preferred: Sequence[int]) -> list[int]:
            ranks = list(dict.fromkeys([*preferred, *range(len(rows))]))
            kept = within_quota([codes[i] for i in ranks], self.k, self.min_per_label, self.max_per_label)
            return self._ordered([ranks[position] for position in kept])

        vectors, query_vector = stage.space(pool, np.array(rows, dtype=np.intp), query)
        return Shortlist(
            rows=rows,
            examples=[pool.entries[row].example for row in rows],
            vectors=vectors,
            query=query,
            query_vector=query_vector,
            labels=self.labels or list(pool.label_values(query.allowed).values()),
            label_key=self.label_key,
            k=min(self.k, len(rows)),
            arrange=arrange,
        )

    def _ordered(self, ranks: list[int]) -> list[int]:
        return ranks[::-1] if self.order == "nearest_last" else ranks


def _reorder(candidates: Selection, ranks: list[int]) -> Selection:
    """Return the candidates that have these `ranks`, in that order."""
    rows = [candidates.rows[rank] for rank in ranks]
    return Selection(rows, [candidates.scores[rank] for rank in ranks], ranks, candidates.probabilities)
