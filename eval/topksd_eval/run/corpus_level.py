"""Baselines that pick one of several random subsets for all queries, by trying each on held-out rows."""

import functools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lc_topksd.arrays import Floats, Ints, entropy
from lc_topksd.errors import InputError
from lc_topksd.lm.scorers.base import BaseScorer, label_distributions
from lc_topksd.methods import FirstStage, Pool, Query, Scores
from lc_topksd.methods.pipeline import Order
from lc_topksd.methods.stage import random_source
from lc_topksd.progress import Progress
from lc_topksd.prompts.format import PromptFormat
from topksd_eval.data.dataset import Dataset
from topksd_eval.data.task import LABEL

_FEWEST_HELD_OUT = 16


def count_held_out(pool_size: int, limit: int) -> int:
    """Return how many rows validate the subsets: a tenth of `pool_size`, but no more than `limit`."""
    return min(max(pool_size // 10, _FEWEST_HELD_OUT), limit)


@dataclass(frozen=True)
class CorpusLevel(FirstStage):
    """Shows every query the same examples: the random subset with the highest `merit` on held-out rows.

    Args:
        model: The LM that answers the held-out rows.
        example_prompt: Its prompt.
        dataset: The task, whose training rows are held out.
        pool_positions: The position of each of the pool's rows among the training rows.
        limit: The most rows to hold out.
        window: How many subsets compete.
        order: The order in which the winner will be shown.
        seed: It decides the subsets and the held-out rows.
        progress: Told how many subsets have been tried.
    """

    needs = ("labels", "lm")

    model: BaseScorer
    example_prompt: PromptFormat
    dataset: Dataset
    pool_positions: Sequence[int]
    limit: int | None
    window: int
    order: Order
    seed: int
    progress: Progress

    @abstractmethod
    def merit(self, distributions: Floats, gold: Ints) -> float:
        """How good a subset is, from the LM's label probabilities for the held-out rows and their labels."""

    def scores(self, pool: Pool, queries: Sequence[Query], k: int) -> Iterator[Scores]:
        """Score each row by its place in the winning order. Rows after the first k replace barred ones."""
        if k not in self._winners:
            self._winners[k] = self._best_order(pool, k)
        scores = np.full(len(pool), -float(len(pool)))
        scores[self._winners[k]] = -np.arange(len(self._winners[k]))
        return (Scores(scores) for _ in queries)

    def draw(self, pool: Pool) -> tuple[list[Ints], list[int]]:
        """The competing orders of the pool's rows, and the held-out positions among the training rows.

        If the pool is a sample of the training rows, the held-out rows come from outside it.
        """
        source, train = random_source("corpus level", self.seed), self.dataset.train
        rows = np.argsort(pool.id_order)[source.permutation(len(pool))]
        count = count_held_out(len(pool), self.limit or len(train))
        in_pool = {entry.id for entry in pool.entries}
        outside = [position for position, entry in enumerate(train.entries) if entry.id not in in_pool]
        if len(outside) >= count:
            held = source.permutation(outside)[:count].tolist()
        else:
            count = min(count, len(pool) // 2)
            held, rows = [self.pool_positions[row] for row in rows[:count]], rows[count:]
        if not held:
            raise InputError("Corpus-level methods need at least two training rows.")
        return [source.permutation(rows) for _ in range(self.window)], held

    @functools.cached_property
    def _winners(self) -> dict[int, Ints]:
        """The winning order for each k. A stage is built for one pool."""
        return {}

    def _best_order(self, pool: Pool, k: int) -> Ints:
        orders, held = self.draw(pool)
        labels, prompt = self.dataset.labels, self.example_prompt
        queries = [self.dataset.train.entries[position].example for position in held]
        queries = [query for query in queries if self.model.fits(prompt.choices([], query, labels))]
        if not queries:
            raise InputError("No held-out row fits the model's context window.")
        gold = np.array([labels.index(query[LABEL]) for query in queries])
        merits = []
        for number, order in enumerate(orders):
            self.progress("Validating subsets", number, len(orders))
            ranks = sorted(range(min(k, len(order))), reverse=self.order == "nearest_last")
            examples = [pool.entries[order[rank]].example for rank in ranks]
            groups = [prompt.fitted(self.model, examples, ranks, query, labels) for query in queries]
            distributions = label_distributions(prompt.scores(self.model, groups))
            merits.append(self.merit(distributions, gold))
        self.progress("Validating subsets", len(orders), len(orders))
        return orders[int(np.argmax(merits))]


class RandomValidation(CorpusLevel):
    """Random & Validation (Wu et al. 2023)."""

    name = "random-validation"

    def merit(self, distributions: Floats, gold: Ints) -> float:
        """Accuracy."""
        return float((distributions.argmax(axis=1) == gold).mean())


class GlobalE(CorpusLevel):
    """GlobalE (Lu et al. 2022)."""

    name = "global-e"

    def merit(self, distributions: Floats, gold: Ints) -> float:
        """The entropy of the histogram of predictions."""
        return float(entropy(np.bincount(distributions.argmax(axis=1)) / len(distributions)))


class MutualInformation(CorpusLevel):
    """MI (Sorensen et al. 2022)."""

    name = "mi"

    def merit(self, distributions: Floats, gold: Ints) -> float:
        """The entropy of the mean distribution, less the mean entropy."""
        return float(entropy(distributions.mean(axis=0)) - entropy(distributions).mean())
