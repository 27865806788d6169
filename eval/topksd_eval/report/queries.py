"""Single queries: what each method was shown, what it answered, and which labels it confused."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from topksd_eval.predictions import Prediction
from topksd_eval.report.contests import Contest, Entrant, contests
from topksd_eval.run.results import Run

_REPLY_LENGTH = 200


class _Numbers[T: Hashable](dict[T, int]):
    """Numbers each new key, so that the page holds a text once."""

    def __missing__(self, key: T) -> int:
        return self.setdefault(key, len(self))


@dataclass(frozen=True)
class Confusion:
    """How often a true label got another as its answer, and where the page lists those queries."""

    true: str
    answered: str
    count: int
    fragment: str


@dataclass(frozen=True)
class Queries:
    """One task under all methods that met it.

    Attributes:
        best: The name of the method that scored highest.
        confusions: That method's, most frequent first.
        data: What browser.js reads.
    """

    name: str
    best: str
    confusions: list[Confusion]
    data: dict[str, Any]


def all_queries(runs: Mapping[str, Run]) -> Iterator[Queries]:
    """Each task that the page can browse."""
    alone = [contest.on(task) for contest in contests(runs) for task in contest.queries]
    for number, contest in enumerate(alone):
        yield _queries(number, contest)


def _queries(number: int, contest: Contest) -> Queries:
    (task,) = contest.queries
    name = task + contest.suffix
    entrants = list(dict.fromkeys([*contest.ranking, *contest.entrants]))
    answers, examples = _Numbers[str](), _Numbers[tuple[str, str]]()

    def method(entrant: Entrant) -> dict[str, Any]:
        pool, own = entrant.run.texts.get((task, "train"), {}), entrant.run.texts[task, "test"]
        predictions = sorted(entrant.predictions(task), key=lambda p: (p.index, p.seed))
        cells = Counter((str(p.gold), _said(p)) for p in predictions if not p.has_output)
        return {
            "name": entrant.name,
            "method": entrant.variant.method,
            "cells": [[answers[true], answers[said], count] for (true, said), count in _ranked(cells)],
            "rows": [
                [
                    examples[own[p.index]],
                    p.index,
                    p.seed,
                    answers[_said(p)],
                    _score(p, contest.measure),
                    [examples[pool[row]] for row in p.demonstrations],
                    *_remark(p),
                ]
                for p in predictions
            ],
        }

    methods = [method(entrant) for entrant in entrants]
    topk = contest.topk_for(entrants[0])
    rows = [[text, answers[answer]] for text, answer in examples]
    data = {
        "name": name,
        "measure": contest.measure,
        "hasOutputs": entrants[0].run.has_outputs(task),
        "rival": entrants.index(topk) if topk else min(1, len(entrants) - 1),
        "methods": methods,
        "examples": rows,
        "answers": (words := list(answers)),
    }
    confusions = [
        Confusion(words[true], words[said], count, f"task={number}&true={true}&said={said}")
        for true, said, count in methods[0]["cells"]
        if true != said
    ]
    return Queries(name, entrants[0].name, confusions, data)


def _ranked(cells: Counter[tuple[str, str]]) -> list[tuple[tuple[str, str], int]]:
    return sorted(cells.items(), key=lambda cell: (-cell[1], cell[0]))


def _said(p: Prediction) -> str:
    if p.error:
        return "(failed)"
    if not p.has_output:
        label = p.predicted if p.answered else p.vote
        return "(no label)" if label is None else str(label)
    if not p.answered:
        return f"{p.output_overlap or 0:.0%} overlap"
    # A local LM only scores the true output, so what it would have written is not known.
    return "exact match" if p.is_right else str(p.predicted or "(another output)")


def _score(p: Prediction, measure: str) -> float:
    if measure == "output_overlap":
        return round(p.output_overlap or 0, 2)
    return int(p.is_right if p.answered else p.vote == p.gold)


def _remark(p: Prediction) -> list[str]:
    if p.has_failed and p.reply is not None:
        return [f"The LLM replied: {p.reply[:_REPLY_LENGTH]}"]
    if p.confidence is None:
        return []
    how = "after asking the LLM" if p.asked_llm else "without the LLM. These are the nearest examples"
    return [f"{p.confidence:.0%} sure, {how}."]
