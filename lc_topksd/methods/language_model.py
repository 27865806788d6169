"""What the second stages that ask a language model have in common."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol

from lc_topksd.errors import InputError, PromptTooLongError
from lc_topksd.lm.local.scorer import Scorer
from lc_topksd.lm.scorers.base import BaseScorer
from lc_topksd.lm.served.scorer import ServedScorer
from lc_topksd.lm.served.server import is_address
from lc_topksd.methods.shortlist import Reranker, Shortlist
from lc_topksd.methods.stage import Need
from lc_topksd.prompts.format import PromptFormat

logger = logging.getLogger(__name__)


class ExamplePrompt(Protocol):
    """A LangChain prompt template, or a format string."""

    def format(self, **kwargs: object) -> str:
        """Render one example."""


class LanguageModelReranker[Job](Reranker):
    """A second stage that scores prompts with a language model, which need not be the one that answers.

    A subclass turns each shortlist into a `Job`, and scores the jobs of a batch in one call to the model.

    Args:
        model: A Hugging Face causal LM's name or folder, a server's address, or a scorer.
        example_prompt: The template that renders one example with its label.
        prefix: Text before the examples.
        separator: Text between the examples.
    """

    needs: ClassVar[tuple[Need, ...]] = ("labels", "lm")

    def __init__(
        self,
        model: str | BaseScorer,
        example_prompt: ExamplePrompt | str | PromptFormat,
        *,
        prefix: str = "",
        separator: str = "\n\n",
    ) -> None:
        if not isinstance(model, str | BaseScorer):
            raise InputError(f"model must be a name, an address or a Scorer, not {type(model).__name__}.")
        if not isinstance(example_prompt, PromptFormat) and not hasattr(example_prompt, "format"):
            raise InputError(f"example_prompt must be a prompt template, not {example_prompt!r}.")
        if isinstance(model, str):
            model = ServedScorer(model) if is_address(model) else Scorer(model)
        self.scorer = model
        self._example_prompt = example_prompt
        self._prefix = prefix
        self._separator = separator

    def choose(self, shortlist: Shortlist) -> list[int]:
        """Rank with the model. A query too long for it keeps the first stage's choice."""
        [chosen] = self._choose_together([shortlist])
        return chosen

    def choose_batch(self, shortlists: Sequence[Shortlist]) -> list[list[int]]:
        """Rank for all queries in one call to the model, unless a subclass has its own `choose`."""
        if type(self).choose is not LanguageModelReranker.choose:
            return super().choose_batch(shortlists)
        return self._choose_together(shortlists)

    def _choose_together(self, shortlists: Sequence[Shortlist]) -> list[list[int]]:
        chosen = [list(range(shortlist.k)) for shortlist in shortlists]
        if not shortlists:
            return chosen
        prompt = self._example_prompt
        if not isinstance(prompt, PromptFormat):
            prompt = PromptFormat(prompt.format, shortlists[0].label_key, self._prefix, self._separator)
        jobs: dict[int, Job] = {}
        for index, shortlist in enumerate(shortlists):
            try:
                jobs[index] = self._prepare_job(shortlist, prompt)
            except PromptTooLongError as error:
                logger.warning("%s kept the first stage's choice. %s", type(self).__name__, error)
        for index, positions in zip(jobs, self._run_jobs(list(jobs.values()), prompt), strict=True):
            chosen[index] = positions
        return chosen

    @abstractmethod
    def _prepare_job(self, shortlist: Shortlist, prompt: PromptFormat) -> Job:
        """Render one query's prompts. Raise `PromptTooLongError` if the query alone does not fit."""

    @abstractmethod
    def _run_jobs(self, jobs: Sequence[Job], prompt: PromptFormat) -> list[list[int]]:
        """Score all jobs, and return the chosen positions for each."""
