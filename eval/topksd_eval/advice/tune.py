"""Finds the best way to select on a user's own pool.

Settings race on half of the held-out rows, and the weaker ones drop out early. The winner's figure comes from
the other half, because the highest of many noisy scores is likely to be too high.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from lc_topksd.classifier.calibration import DEFAULT_CALLS
from lc_topksd.classifier.deciding import DEFAULT_ASK_BELOW
from lc_topksd.classifier.trust import Trust
from lc_topksd.errors import InputError, ModelError
from lc_topksd.lm.meter import rough_tokens
from lc_topksd.methods import BM25, Guided, TopK, TopKSD
from lc_topksd.methods.pipeline import DEFAULT_K, Order
from lc_topksd.methods.stage import random_source
from lc_topksd.methods.topk_sd import DEFAULT_LAM
from lc_topksd.prompts import Prompt
from topksd_eval.data.dataset import Dataset, held_out
from topksd_eval.predictions import Prediction
from topksd_eval.run.classifying import Classifier
from topksd_eval.run.models import Models, Resources, check_models
from topksd_eval.run.settings import Settings, Variant
from topksd_eval.run.trial import Trial
from topksd_eval.statistics import Measurement, main_measure, measured, paired, wilson

PLAIN_TOPK = Variant(TopK.name, DEFAULT_K)
DEFAULT = Variant(TopKSD.name, DEFAULT_K, DEFAULT_LAM)
DEFAULT_GRID = {
    "methods": [Classifier.name, Guided.name, TopKSD.name, TopK.name, BM25.name],
    "k": [8, 4],
    "lam": [0.7, 0.5, 0.9],
}
_ROWS_WITH_LM, _ROWS_WITHOUT_LM = 240, 2000
_MOST_HELD_OUT = 1 / 3
_ROUNDS = 3
_USUAL_FINALISTS, _MOST_FINALISTS = 2, 6
_PROMPTS_PER_STEP = 64
_THRESHOLDS = (0.0, 0.6, 0.8, 0.9, DEFAULT_ASK_BELOW, 0.99, 1.0)
_RACED_THRESHOLDS = (0.0, 0.8, DEFAULT_ASK_BELOW, 0.99)
_TIE = 0.01  # Of settings within this much of the best score, or within one row, the cheapest wins.


@dataclass(frozen=True)
class Finalist:
    """A variant on the rows that played no part in choosing it. `lead` is the winner's over it."""

    variant: Variant
    score: Measurement
    lead: Measurement | None
    log_probability: Measurement | None = None
    asked_llm: Measurement | None = None


@dataclass(frozen=True)
class Tuning:
    """The outcome.

    Attributes:
        measure: "accuracy" with an LM, and otherwise "vote_accuracy" or "output_overlap".
        race: Each variant's score on the racing rows that it reached, best first.
        finalists: The winner first, then the runner-up, the best selector and the usual choices.
        vote, classifier: What the winner's demonstrations, and the label estimate, reach with no LM.
            Both are None for examples with outputs.
        prompts: How many prompts the LM was given, apart from those of calibration.
        thresholds: The classifier on the final's rows, from never asking the LM to always asking it.
        prompt, llm, trust: What the winner was measured with. `trust` is None unless it is a calibrated one.
    """

    measure: str
    race: list[tuple[Variant, Measurement]]
    finalists: list[Finalist]
    vote: Measurement | None
    classifier: Measurement | None
    prompts: int
    thresholds: list[Finalist]
    prompt: Prompt
    llm: Any = None
    trust: Trust | None = None


class Tuner:
    """Compares the variants of `settings`, with each of `embedders`, on rows held out of `dataset.train`.

    `prompt` has arguments of `Prompt` that replace the task's.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        resources: Resources,
        embedders: Sequence[str] = (),
        prompt: Mapping[str, Any] | None = None,
    ) -> None:
        for method in settings.methods:
            if method.needs("lm") or (method.classifies and method.second) or method.answers_by_vote:
                raise InputError(
                    f"tune cannot compare {method.name}. Measure it with `topksd-eval run` instead."
                )
        dataset.train.check_several_labels("every method would be right every time")
        models = Models(settings, resources)
        check_models(models)
        wanted = settings.limit or (_ROWS_WITH_LM if models.answerer else _ROWS_WITHOUT_LM)
        # At least one row in ten, or labels with few rows would never be held out.
        dataset = held_out(dataset, min(max(wanted / len(dataset.train), 0.1), _MOST_HELD_OUT))
        rows = random_source("tune").permutation(len(dataset.test))[:wanted].tolist()
        if len(rows) < 4:
            raise InputError(
                f"Only {len(rows)} row(s) can be set aside for testing, which is too few to compare methods. "
                "Add more examples, or raise --limit."
            )
        if dataset.task.output:
            settings = settings.model_copy(
                update={"methods": [m for m in settings.methods if not m.classifies]}
            )
        own_models: dict[str | None, Models] = {name: models.with_embedder(name) for name in embedders} or {
            settings.embedder: models
        }
        trials = {
            name: Trial(dataset, settings, settings.seeds[0], own, resources.progress, prompt)
            for name, own in own_models.items()
        }
        variants = list(_variants(settings, bool(models.answerer)))
        if dataset.task.output:  # Without labels, every lam gives TopK.
            variants = [variant for variant in variants if variant.lam is None] or [PLAIN_TOPK]
        self._settings, self._texts = settings, [entry.text for entry in dataset.train.entries]
        self._contest, self._has_lm = _Contest(trials, models.llm), bool(models.answerer)
        self._entrants = [dataclasses.replace(each, embedder=name) for name in trials for each in variants]
        self._first_rows, self._second_rows = rows[: len(rows) // 2], rows[len(rows) // 2 :]

    def describe(self) -> str:
        """The most work that the LLM can get, in a sentence."""
        rows = f"{len(self._entrants)} settings on {len(self._first_rows) + len(self._second_rows):,} rows"
        if not self._has_lm:
            return f"Comparing {rows} takes no LLM call."
        # The classifier's thresholds share their prompts.
        prompts = {dataclasses.replace(variant, ask_below=None) for variant in self._entrants}
        classifiers = sum(self._settings.method(variant.method).classifies for variant in prompts)
        calls = (
            len(prompts) * len(self._first_rows)
            + min(len(prompts) + _USUAL_FINALISTS, _MOST_FINALISTS) * len(self._second_rows)
            + classifiers * (self._settings.calibration_calls or DEFAULT_CALLS)
        )
        tokens = (max(self._settings.k) + 1) * rough_tokens(self._texts) / len(self._texts)
        return (
            f"Comparing {rows} takes up to {calls:,} LLM calls, with roughly {tokens:,.0f} tokens of text in "
            "each. It usually takes fewer, because weak settings drop out early."
        )

    def run(self) -> Tuning:
        """Carry out both rounds."""
        return self._contest.final(self._contest.race(self._entrants, self._first_rows), self._second_rows)


def _variants(settings: Settings, has_lm: bool) -> Iterator[Variant]:
    """Selectors in both orders. The classifier at several thresholds, which share one calibration."""
    for variant in settings.variants():
        if not settings.method(variant.method).classifies:
            yield from (dataclasses.replace(variant, order=o) for o in get_args(Order)[: 2 if has_lm else 1])
        elif variant.k == settings.k[0]:
            yield from (
                dataclasses.replace(variant, ask_below=x) for x in (_RACED_THRESHOLDS if has_lm else [None])
            )


class _Contest:
    def __init__(self, trials: Mapping[str | None, Trial], llm: Any) -> None:
        self._trials, self._llm = trials, llm
        self._settings = next(iter(trials.values())).settings
        self._has_lm = llm is not None
        self._has_outputs = next(iter(trials.values())).dataset.task.output is not None
        self._measure = main_measure(self._has_lm, self._has_outputs)
        self._prompts: set[object] = set()

    def race(self, variants: Sequence[Variant], rows: Sequence[int]) -> list[tuple[Variant, Measurement]]:
        """Successive halving. Each round doubles the rows, and drops the worse half and all clear losers."""
        seen: dict[Variant, list[Prediction]] = {variant: [] for variant in variants}
        alive, start = list(variants), 0
        for remaining in reversed(range(_ROUNDS if self._has_lm else 1)):
            end = max(len(rows) >> remaining, 1)
            for variant, predictions in self._predict(alive, rows[start:end], "Racing").items():
                seen[variant] += predictions
            alive.sort(key=lambda variant: self._standing(seen[variant]))
            leads = {variant: paired(seen[alive[0]], seen[variant], self._measure) for variant in alive}
            cutoff = self._score(seen[alive[len(alive) // 2]]).value
            alive = [
                variant
                for variant, lead in leads.items()
                if self._score(seen[variant]).value >= cutoff and not (lead and lead.excludes_zero)
            ]
            start = end
        ranked = sorted(seen, key=lambda variant: self._standing(seen[variant]))
        best = self._score(seen[ranked[0]])
        tied = [
            v
            for v in ranked
            if len(seen[v]) == best.n and self._score(seen[v]).value >= best.value - max(_TIE, 1.001 / best.n)
        ]
        ranked.insert(0, ranked.pop(ranked.index(min(tied, key=lambda v: self._cost(v, seen[v])))))
        return [(variant, self._score(seen[variant])) for variant in ranked]

    def final(self, race: list[tuple[Variant, Measurement]], rows: Sequence[int]) -> Tuning:
        ranked = [variant for variant, _ in race]
        classifiers = [variant for variant in ranked if self._settings.method(variant.method).classifies]
        winner, trial = ranked[0], self._trials[ranked[0].embedder]
        usual = [PLAIN_TOPK] if self._has_outputs else [DEFAULT, PLAIN_TOPK]
        best_selector = [variant for variant in ranked if variant not in classifiers][:1]
        variants = [
            *ranked[:2],
            *best_selector,
            *(dataclasses.replace(v, embedder=winner.embedder) for v in usual),
        ]
        swept = [
            dataclasses.replace(v, ask_below=x) for v in classifiers[: self._has_lm] for x in _THRESHOLDS
        ]
        alone = Variant(Classifier.name, DEFAULT_K, ask_below=0.0, embedder=winner.embedder)
        seen = self._predict([*variants, *swept, *([] if self._has_outputs else [alone])], rows, "Confirming")

        def finalist(variant: Variant) -> Finalist:
            own = seen[variant]
            lead = None if variant == winner else paired(seen[winner], own, self._measure)
            return Finalist(
                variant, self._score(own), lead, measured(own, "log_probability"), measured(own, "asked_llm")
            )

        return Tuning(
            self._measure,
            race,
            list(map(finalist, dict.fromkeys(variants))),
            measured(seen[winner], "vote_accuracy"),
            None if self._has_outputs else measured(seen[alone], "accuracy"),
            len(self._prompts),
            list(map(finalist, swept)),
            trial.prompt,
            self._llm,
            trial.decider(winner).trust if winner.ask_below else None,
        )

    def _predict(
        self, variants: Sequence[Variant], rows: Sequence[int], activity: str
    ) -> dict[Variant, list[Prediction]]:
        found: dict[Variant, list[Prediction]] = {variant: [] for variant in variants}
        step = max(_PROMPTS_PER_STEP // len(found), 1) if self._has_lm else 512
        for embedder, trial in self._trials.items():
            own = [variant for variant in found if variant.embedder == embedder]
            trial.queries(rows)
            for start in range(0, len(rows), step) if own else ():
                trial.progress(activity, start, len(rows))
                some = rows[start : start + step]
                predictions = trial.predict(own, some)
                # A winner must not be picked by which calls happened to fail. Their replies are not cached.
                if failed := next((p for p in predictions if p.error and self._settings.chat_model), None):
                    raise ModelError(
                        f"The chat model failed: {failed.error} Run tune again to go on from here."
                    )
                self._prompts.update((p.index, *p.demonstrations) for p in predictions if p.asked_llm)
                for number, variant in enumerate(own):
                    found[variant] += predictions[number * len(some) : (number + 1) * len(some)]
            trial.progress(activity, len(rows), len(rows))
        return found

    def _cost(self, variant: Variant, predictions: Sequence[Prediction]) -> float:
        """About how many examples and queries the LLM will read for each query."""
        if self._settings.method(variant.method).classifies:
            return sum(len(p.demonstrations) + 1 for p in predictions if p.asked_llm) / len(predictions)
        return variant.k + 1

    def _score(self, predictions: Sequence[Prediction]) -> Measurement:
        return measured(predictions, self._measure) or wilson(0, len(predictions))

    def _standing(self, predictions: Sequence[Prediction]) -> tuple[int, float, float]:
        """Sorts the best first. Exact matches can be rare, so log-probability breaks ties."""
        score, likelihood = self._score(predictions), measured(predictions, "log_probability")
        return -score.n, -score.value, -likelihood.value if likelihood else 0
