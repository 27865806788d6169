"""Learns how far to trust an LLM, by asking it about examples that are held out of the pool."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lc_topksd.arrays import Floats, Ints, Mask
from lc_topksd.classifier.deciding import DEFAULT_ASK_BELOW, Decider
from lc_topksd.classifier.trust import Shown, Trust, cross_validated, fit_trust
from lc_topksd.errors import InputError, ModelError
from lc_topksd.examples import Entry
from lc_topksd.lm.protocol import Answer, Question
from lc_topksd.methods.best import cosine_scores
from lc_topksd.methods.stage import Query, random_source
from lc_topksd.progress import Progress, silent

DEFAULT_CALLS = 400
FEWEST_ROWS = 10
_MOST_ROWS = 200
_CANDIDATES = 1000
_MOST_FIXED_LABELS = 8
_QUESTIONS_AT_ONCE = 32


@dataclass(frozen=True)
class Calibration:
    """What `calibrate` found.

    Attributes:
        trust: The weights, and which examples the LLM sees.
        calls: How many questions the LLM was asked.
        rows: On how many examples the figures below rest. They are those that the estimate is least sure of.
        estimate_accuracy: On those examples, the estimate's alone.
        llm_accuracy: The LLM's alone.
        accuracy: That of both together, cross-validated.
    """

    trust: Trust
    calls: int
    rows: int
    estimate_accuracy: float
    llm_accuracy: float
    accuracy: float


def calibrate(
    decider: Decider,
    ask: Callable[[Sequence[Question]], Iterable[Answer]],
    max_calls: int = DEFAULT_CALLS,
    allowed: Mask | None = None,
    visible: Callable[[Entry], Mask | None] = lambda _: None,
    progress: Progress = silent,
) -> Calibration:
    """Try each way to show examples, and fit the weights for the better one.

    Args:
        decider: The classifier without its LLM.
        ask: Puts questions to the LLM.
        max_calls: The most questions to ask.
        allowed: The rows that may be asked about. None means all.
        visible: The rows that a query may see, if it comes from the same tenant as an example.
        progress: Told how many questions have been asked.
    """
    pool = decider.pool
    ways: list[Shown] = ["near", "fixed"]
    ways = ways[: 2 if len(pool.labels) <= _MOST_FIXED_LABELS and max_calls >= 4 * FEWEST_ROWS else 1]
    rows, estimated = _held_out(decider, allowed, min(max_calls // len(ways), _MOST_ROWS))
    queries = [_as_query(decider, row, visible(pool.entries[row])) for row in rows]
    for query, own in zip(queries, estimated, strict=True):
        own[np.bincount(pool.codes[query.allowed], minlength=len(own)) == 0] = -np.inf
    usable = np.isfinite(estimated[np.arange(len(rows)), pool.codes[rows]])
    if usable.sum() < FEWEST_ROWS:
        raise InputError(
            f"Calibration needs {FEWEST_ROWS} examples whose labels have other examples too. "
            f"There are {usable.sum()}."
        )
    queries = [query for query, is_usable in zip(queries, usable, strict=True) if is_usable]
    estimated, truths = estimated[usable], pool.codes[rows[usable]]
    questions = [
        decider.question(query, own, next(cosine_scores(pool, query.vector[None])), shown)[1]
        for shown in ways
        for query, own in zip(queries, estimated, strict=True)
    ]
    answers = np.array(_answers(questions, ask, progress), dtype=object).reshape(len(ways), -1)
    answered = np.array([[answer.predicted is not None for answer in own] for own in answers]).all(axis=0)
    if answered.sum() < max(FEWEST_ROWS, len(truths) / 2):
        raise _unusable(answers.ravel().tolist())
    evidence = [np.array([decider.evidence(answer) for answer in own[answered]]) for own in answers]
    found = _best(pool.labels, estimated[answered], dict(zip(ways, evidence, strict=True)), truths[answered])
    return dataclasses.replace(found, calls=len(questions))


def _held_out(decider: Decider, allowed: Mask | None, count: int) -> tuple[Ints, Floats]:
    """Rows like those that the LLM will be asked about, with the estimate's log-probabilities for them."""
    pool = decider.pool
    rows = np.argsort(pool.id_order)[random_source("calibration").permutation(len(pool))]
    rows = rows if allowed is None else rows[allowed[rows]]
    rows = rows[np.sort(np.unique(pool.copy_keys[rows], return_index=True)[1])][:_CANDIDATES]
    if not len(rows):
        return rows, np.empty((0, len(pool.labels)))
    estimated = decider.estimator.held_out_log_probabilities(pool, rows).astype(np.float64)
    # The unsure rows come first, in their random order. The least sure of the others fill up.
    threshold = min(decider.ask_below or DEFAULT_ASK_BELOW, DEFAULT_ASK_BELOW)
    chosen = np.argsort(np.maximum(np.exp(estimated.max(axis=1)), threshold), kind="stable")[:count]
    return rows[chosen], estimated[chosen]


def _as_query(decider: Decider, row: int, visible: Mask | None) -> Query:
    """An example as a query that may see neither itself nor its copies."""
    pool, entry = decider.pool, decider.pool.entries[row]
    others = pool.copy_keys != pool.copy_keys[row]
    fields = {key: value for key, value in entry.example.items() if key != decider.pipeline.label_key}
    return Query(entry.text, pool.vectors[row], fields, others if visible is None else others & visible)


def _answers(
    questions: Sequence[Question], ask: Callable[[Sequence[Question]], Iterable[Answer]], progress: Progress
) -> list[Answer]:
    answers: list[Answer] = []
    for start in range(0, len(questions), _QUESTIONS_AT_ONCE):
        progress("Calibrating", start, len(questions))
        answers += ask(questions[start : start + _QUESTIONS_AT_ONCE])
        if all(answer.predicted is None for answer in answers):
            raise _unusable(answers)
    progress("Calibrating", len(questions), len(questions))
    return answers


def _unusable(answers: Sequence[Answer]) -> ModelError:
    failed = [answer for answer in answers if answer.predicted is None]
    cause = failed[0].error or f"the reply {failed[0].reply!r:.200}"
    return ModelError(
        f"{len(failed)} of {len(answers)} answers gave no label, so nothing was saved. One had {cause}"
    )


def _best(
    labels: Sequence[str], estimated: Floats, evidence: dict[Shown, Floats], truths: Ints
) -> Calibration:
    """Choose by cross-validated log-loss. The cheaper choice wins unless the other is clearly better."""
    rows = np.arange(len(truths))
    combined = {shown: cross_validated(estimated, own, truths) for shown, own in evidence.items()}
    likelihoods = {shown: own[rows, truths] for shown, own in combined.items()}
    is_fixed = "fixed" in evidence and not _is_clearly_above(likelihoods["near"], likelihoods["fixed"], 0.5)
    shown: Shown = "fixed" if is_fixed else "near"
    trust, final = fit_trust(labels, estimated, evidence[shown], truths, shown), combined[shown]
    without_llm = cross_validated(estimated, np.zeros_like(estimated), truths)[rows, truths]
    if not _is_clearly_above(likelihoods[shown], without_llm, 0.5):
        trust, final = Trust(estimate_weight=1, llm_weight=0), estimated
    accuracies = (
        float((each.argmax(axis=1) == truths).mean()) for each in (estimated, evidence[shown], final)
    )
    return Calibration(trust, 0, len(truths), *accuracies)


def _is_clearly_above(first: Floats, second: Floats, standard_errors: float) -> bool:
    gains = first - second
    return bool(gains.mean() > standard_errors * gains.std() / np.sqrt(len(gains)))
