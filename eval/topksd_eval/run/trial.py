"""One task under one seed: selects with the library's own pipeline, asks the model, and records."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lc_topksd.classifier.deciding import DEFAULT_ASK_BELOW, Decider
from lc_topksd.classifier.trust import Trust
from lc_topksd.errors import InputError
from lc_topksd.estimate.output_terms import output_terms, overlap
from lc_topksd.examples import Label, label_code
from lc_topksd.lm.protocol import Answer, Question
from lc_topksd.methods import FirstStage, Pool, Query
from lc_topksd.methods.auto_lam import choose_lam
from lc_topksd.methods.pipeline import Pipeline, Selection
from lc_topksd.methods.suiting import check_needs, suited
from lc_topksd.progress import Progress
from topksd_eval.data.dataset import Dataset, true_answer
from topksd_eval.data.prompts import task_prompt
from topksd_eval.predictions import Prediction
from topksd_eval.run.classifying import Classifier, Outcome, classified, learned_trust
from topksd_eval.run.models import Models
from topksd_eval.run.sampling import pool_positions
from topksd_eval.run.settings import Settings, Variant


class Trial:
    """One task under one seed. Nothing is embedded or fitted until a prediction needs it."""

    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        seed: int,
        models: Models,
        progress: Progress,
        prompt: Mapping[str, Any] | None = None,
    ) -> None:
        self.dataset = dataset
        self.settings: Settings = settings
        self.seed: int = seed
        self.progress = progress
        self._models = models
        models.embedder.choose_for([entry.text for entry in dataset.train.entries])
        self._stages: dict[Variant, FirstStage] = {}
        self._queries: dict[int, Query] = {}
        self._copies: dict[int, int] = {}
        self._schema = dataset.task.example_schema
        if dataset.task.output and (settings.swap_labels or settings.balanced_pool):
            raise InputError(f"--swap-labels and --balanced-pool need labels, and {dataset.name} has none.")
        self.prompt = task_prompt(dataset, settings.template, settings.swap_labels)
        self.prompt = dataclasses.replace(self.prompt, **prompt or {})
        # A stage that is named takes those of these values that its constructor has arguments for.
        self._offered: dict[str, Any] = {"seed": seed, "window": settings.window}
        if ranker := models.ranker:
            self._offered |= {"model": ranker.scorer, "example_prompt": ranker.scored(self.prompt)}
        for variant in settings.variants():
            self._check(variant)

    def under_seed(self, seed: int) -> "Trial":
        """The same task under another seed. If that draws the same pool, its vectors and fits are reused."""
        trial = Trial(self.dataset, self.settings, seed, self._models, self.progress)
        if trial.pool_positions == self.pool_positions:
            trial.pool = self.pool
        return trial

    @functools.cached_property
    def pool_positions(self) -> list[int]:
        """Each pool row's position in the training data."""
        return pool_positions(self.dataset, self.settings, self.seed)

    @functools.cached_property
    def pool(self) -> Pool:
        """The embedded examples."""
        entries = self.dataset.train.subset(self.pool_positions).entries
        pool = Pool(entries, self._models.embedder.documents([entry.text for entry in entries]))
        pool.embed = self._models.embedder.hints
        return pool

    def lam(self, variant: Variant) -> float | None:
        """The variant's lam, with "auto" replaced by the number that it chooses."""
        if variant.lam != "auto":
            return variant.lam
        if self.dataset.task.output:
            return 1.0
        return self.pool.derived(("auto lam", variant.k), lambda: choose_lam(self.pool, variant.k))

    def first_stage(self, variant: Variant) -> FirstStage:
        """The variant's first stage for this trial."""
        if variant not in self._stages:
            offered = self._offered | {
                "lam": self.lam(variant),
                "order": variant.order,
                "descriptions": self.prompt.descriptions,
                "dataset": self.dataset,
                "pool_positions": self.pool_positions,
                "limit": self.settings.limit,
                "progress": self.progress,
            }
            stage = self.settings.method(variant.method).first_stage(offered)
            self._stages[variant] = suited(stage, self._schema)
        return self._stages[variant]

    def prompts_per_query(self, variant: Variant) -> int:
        """About how many prompts of k examples the LMs read for one query."""
        method = self.settings.method(variant.method)
        reranker = method.second_stage(self._offered)
        if reranker and "lm" in reranker.needs:
            return reranker.prompts_per_query(self.settings.candidates, variant.k)
        return 0 if method.answers_by_vote else 1

    def queries(self, positions: Sequence[int]) -> list[Query]:
        """The test rows as queries: embedded, without their answers, and barred from their own copies."""
        fresh = [position for position in positions if position not in self._queries]
        if fresh:
            entries = self.dataset.test.subset(fresh).entries
            vectors = self._models.embedder.queries([entry.text for entry in entries])
            for position, entry, vector in zip(fresh, entries, vectors, strict=True):
                fields = self._schema.without_answer(entry.example)
                copies = self.pool.copies_of(entry.text)
                allowed = ~copies if copies.any() and not self.settings.keep_copies else None
                self._copies[position] = int(np.count_nonzero(copies))
                self._queries[position] = Query(entry.text, vector, fields, allowed)
        return [self._queries[position] for position in positions]

    def predict(self, variants: Sequence[Variant], positions: Sequence[int]) -> list[Prediction]:
        """Predict some test rows under each variant. The LM sees all their prompts at once."""
        classifying = [variant for variant in variants if self.settings.method(variant.method).classifies]
        outcomes = self._answered([variant for variant in variants if variant not in classifying], positions)
        for variant in classifying:
            lm, queries = self._models.classifiers_answerer, self.queries(positions)
            outcomes[variant] = classified(self.decider(variant), lm, self.prompt, queries)
        return [
            self._record(variant, position, outcome)
            for variant in variants
            for position, outcome in zip(positions, outcomes[variant], strict=True)
        ]

    def decider(self, variant: Variant) -> Decider:
        """A variant of the classifier. It is calibrated on the pool when it is first needed."""
        stage, lm = self.first_stage(variant), self._models.classifiers_answerer
        assert isinstance(stage, Classifier)
        decider = Decider(self.pool, stage, self._pipeline(variant))
        ask_below = next(
            x for x in (variant.ask_below, self.settings.ask_below, DEFAULT_ASK_BELOW) if x is not None
        )
        if lm is None or ask_below == 0:
            return decider

        def learn() -> Trust:
            return learned_trust(decider, lm, self.prompt, self.settings.calibration_calls, self.progress)

        key = "trust", variant.method, variant.k, variant.order
        trust = self.pool.derived(key, learn) if stage.calibrates else Trust()
        return dataclasses.replace(decider, ask_below=ask_below, trust=trust)

    def _answered(
        self, variants: Sequence[Variant], positions: Sequence[int]
    ) -> dict[Variant, list[Outcome]]:
        """Select under each variant, and have the LM answer wherever it is the LM that answers."""
        selections, lm = (
            {variant: self._select(variant, positions) for variant in variants},
            self._models.answerer,
        )
        asking = [v for v in variants if lm and not self.settings.method(v.method).answers_by_vote]
        questions = [
            self._question(*case) for v in asking for case in zip(positions, selections[v], strict=True)
        ]
        answers = iter(lm.answer(self.prompt, questions) if lm else ())
        return {
            variant: [
                Outcome(each, next(answers) if variant in asking else None, variant in asking) for each in own
            ]
            for variant, own in selections.items()
        }

    def _check(self, variant: Variant) -> None:
        """Refuse a method that needs what the task lacks."""
        if variant.lam != "auto":  # Choosing lam would embed the pool.
            self.first_stage(variant)
        if reranker := self.settings.method(variant.method).second_stage(self._offered):
            check_needs(reranker, self._schema)

    def _select(self, variant: Variant, positions: Sequence[int]) -> list[Selection]:
        method, queries = self.settings.method(variant.method), self.queries(positions)
        if method.needs("true label"):
            labelled = zip(queries, self.dataset.test.subset(positions).entries, strict=True)
            queries = [dataclasses.replace(query, fields=entry.example) for query, entry in labelled]
        return self._pipeline(variant).select(self.first_stage(variant), self.pool, queries)

    def _pipeline(self, variant: Variant) -> Pipeline:
        return Pipeline(
            k=max(variant.k, 1),
            reranker=self.settings.method(variant.method).second_stage(self._offered),
            candidates=self.settings.candidates,
            order=variant.order,
            labels=self.dataset.labels,
        )

    def _question(self, position: int, selection: Selection) -> Question:
        examples = [self.pool.entries[row].example for row in selection.rows]
        output = str(true_answer(self.dataset.test.entries[position])) if self.dataset.task.output else None
        return Question(self._queries[position].fields, examples, selection.ranks, true_output=output)

    def _record(self, variant: Variant, position: int, outcome: Outcome) -> Prediction:
        query, entry = self._queries[position], self.dataset.test.entries[position]
        selection, answer = outcome.selection, outcome.answer
        rows = (
            list(selection.rows)
            if answer is None or answer.kept is None
            else [selection.rows[i] for i in answer.kept]
        )
        has_output = self.dataset.task.output is not None
        counts = Counter(self.pool.entries[row].label for row in rows if not has_output)
        vote = self._vote(counts) if outcome.estimated is None else outcome.estimated
        if self.settings.method(variant.method).answers_by_vote:
            answer = Answer(vote)
        return Prediction(
            task=self.dataset.name,
            method=variant.method,
            k=variant.k,
            lam=self.lam(variant),
            seed=self.seed,
            index=self.dataset.test.rows[position],
            gold=true_answer(entry),
            predicted=answer.predicted if answer else None,
            scores={str(label): x for label, x in answer.scores.items()}
            if answer and answer.scores
            else None,
            demonstrations=[self.dataset.train.rows[self.pool_positions[row]] for row in rows],
            auto_lam=variant.lam == "auto",
            answered=answer is not None,
            vote=vote,
            label_consistency=counts[entry.label] / len(rows) if counts else None,
            similarity=self._measure_similarity(query, rows) if rows else None,
            dropped=len(selection.rows) - len(rows),
            copies=self._copies[position],
            reply=answer.reply if answer else None,
            error=answer.error if answer else None,
            output_overlap=self._output_overlap(position, rows) if has_output and rows else None,
            template_share=self._template_share(position, rows),
            log_probability=answer.log_probability if answer else None,
            has_output=has_output,
            asked_llm=outcome.asked_llm if self._models.answerer else None,
            confidence=outcome.confidence,
            input_tokens=answer.tokens[0] if answer and answer.tokens else None,
            output_tokens=answer.tokens[1] if answer and answer.tokens else None,
        )

    def _measure_similarity(self, query: Query, rows: Sequence[int]) -> float:
        cosines = np.vecdot(self.pool.vectors.take(rows, axis=0), query.vector)
        return float(np.add.reduce(cosines) / len(rows))  # `mean` has several times the overhead.

    def _output_overlap(self, position: int, rows: Sequence[int]) -> float:
        true = output_terms(self.dataset.test.entries[position].output)
        return sum(overlap(output_terms(self.pool.entries[row].output), true) for row in rows) / len(rows)

    def _template_share(self, position: int, rows: Sequence[int]) -> float | None:
        stored, asked = self.dataset.train.output_templates, self.dataset.test.output_templates
        if not (stored and rows):
            return None
        return [stored[self.pool_positions[row]] for row in rows].count(asked[position]) / len(rows)

    def _vote(self, counts: Counter[str]) -> Label | None:
        """Return the most frequent label. The task's first label wins a tie."""
        highest_count = max(counts.values(), default=0)
        tied = [self._label_indices[code] for code, count in counts.items() if count == highest_count]
        return self.dataset.labels[min(tied)] if tied else None

    @functools.cached_property
    def _label_indices(self) -> dict[str, int]:
        return {label_code(label): index for index, label in enumerate(self.dataset.labels)}
