"""ConE (Peng et al. 2024)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from lc_topksd.errors import InputError
from lc_topksd.lm.scorers.requests import Choices
from lc_topksd.methods.language_model import LanguageModelReranker
from lc_topksd.methods.shortlist import Shortlist
from lc_topksd.prompts.format import PromptFormat

_MARK = "\x00text\x00"


class _Job(NamedTuple):
    """The query's text before its label, and by position the context of each candidate that fits with it."""

    question: str
    contexts: dict[int, str]
    candidate_count: int


class ConE(LanguageModelReranker[_Job]):
    """Keeps the candidates that, each shown alone, make the query least surprising to the model.

    Args:
        model: A Hugging Face causal LM's name or folder, a server's address, or a scorer.
        example_prompt: The template that renders one example, with its text before its label.
        prefix: Text before the examples.
        separator: Text between the examples.
    """

    name = "cone"

    def prompts_per_query(self, candidates: int, k: int) -> int:
        """The answer, and a prompt of two texts for each candidate."""
        return 1 + 2 * candidates // (k + 1)

    def _prepare_job(self, shortlist: Shortlist, prompt: PromptFormat) -> _Job:
        question = prompt.before_label(shortlist.query.fields)
        marked = {key: _MARK for key in shortlist.query.fields if key in shortlist.examples[0]}
        if _MARK not in prompt.before_label({**shortlist.query.fields, **marked}):
            raise InputError(
                "ConE scores the query's text before its label, but this template has none there."
            )
        self.scorer.check_fit(Choices(prompt.context([]) + question))
        contexts = enumerate(prompt.context([example]) for example in shortlist.examples)
        fitting = {index: text for index, text in contexts if self.scorer.fits(Choices(text + question))}
        return _Job(question, fitting, len(shortlist.examples))

    def _run_jobs(self, jobs: Sequence[_Job], prompt: PromptFormat) -> list[list[int]]:
        pairs = [(context, job.question) for job in jobs for context in job.contexts.values()]
        log_probabilities = iter(self.scorer.score_continuations(pairs).tolist())
        chosen = []
        for job in jobs:
            scores = dict(
                zip(job.contexts, itertools.islice(log_probabilities, len(job.contexts)), strict=True)
            )
            ranked = sorted(scores, key=scores.__getitem__, reverse=True)
            chosen.append(list(dict.fromkeys([*ranked, *range(job.candidate_count)])))
        return chosen
