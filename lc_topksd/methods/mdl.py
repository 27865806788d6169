"""MDL (Wu et al. 2023) and its opposite, LocalE (Lu et al. 2022)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from lc_topksd.arrays import Floats, entropy
from lc_topksd.checks import check_count
from lc_topksd.lm.scorers.base import BaseScorer, label_distributions
from lc_topksd.methods.language_model import ExamplePrompt, LanguageModelReranker
from lc_topksd.methods.shortlist import Shortlist
from lc_topksd.methods.stage import random_source
from lc_topksd.prompts.format import FittedPrompt, PromptFormat

DEFAULT_WINDOW = 10


class _Job(NamedTuple):
    shortlist: Shortlist
    subsets: list[list[int]]
    prompts: list[FittedPrompt]


class MDL(LanguageModelReranker[_Job]):
    """Keeps the ordered subset under which the model is surest of the query's label.

    Args:
        model: A Hugging Face causal LM's name or folder, a server's address, or a scorer.
        example_prompt: The template that renders one example with its label.
        window: How many subsets are tried: the first stage's own, and random ones.
        seed: With the query, it alone decides the random subsets.
        prefix: Text before the examples.
        separator: Text between the examples.
    """

    name = "mdl"

    def __init__(
        self,
        model: str | BaseScorer,
        example_prompt: ExamplePrompt | str | PromptFormat,
        *,
        window: int = DEFAULT_WINDOW,
        seed: int = 0,
        prefix: str = "",
        separator: str = "\n\n",
    ) -> None:
        super().__init__(model, example_prompt, prefix=prefix, separator=separator)
        self.window = check_count("window", window)
        self.seed = check_count("seed", seed, minimum=0)

    def prompts_per_query(self, candidates: int, k: int) -> int:
        """One for each subset. The answer is the winning subset's prompt again."""
        return self.window

    def subsets(self, shortlist: Shortlist) -> list[list[int]]:
        """The ordered subsets that compete. A larger window only adds subsets to a smaller one's."""
        source = random_source("window", self.seed, shortlist.query.text)
        drawn = [source.permutation(len(shortlist.examples))[: shortlist.k] for _ in range(self.window - 1)]
        return [list(range(shortlist.k)), *(subset.tolist() for subset in drawn)]

    def _prepare_job(self, shortlist: Shortlist, prompt: PromptFormat) -> _Job:
        subsets = self.subsets(shortlist)
        prompts = []
        for subset in subsets:
            ranks = shortlist.arrange(subset)
            examples = [shortlist.examples[rank] for rank in ranks]
            prompts.append(
                prompt.fitted(self.scorer, examples, ranks, shortlist.query.fields, shortlist.labels)
            )
        return _Job(shortlist, subsets, prompts)

    def _run_jobs(self, jobs: Sequence[_Job], prompt: PromptFormat) -> list[list[int]]:
        scores = iter(prompt.scores(self.scorer, [each for job in jobs for each in job.prompts]))
        chosen = []
        for job in jobs:
            distributions = label_distributions(list(itertools.islice(scores, len(job.prompts))))
            chosen.append(job.subsets[self._select_subset(job.shortlist, distributions)])
        return chosen

    def _select_subset(self, shortlist: Shortlist, distributions: Floats) -> int:
        """Return the best subset's index, from the label distributions of shape (subsets, labels)."""
        return int(entropy(distributions).argmin())


class LocalE(MDL):
    """Keeps the ordered subset under which the model is least sure. A baseline, with MDL's arguments."""

    name = "local-e"

    def _select_subset(self, shortlist: Shortlist, distributions: Floats) -> int:
        return int(entropy(distributions).argmax())
