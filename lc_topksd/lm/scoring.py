"""A scorer as the model that answers."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lc_topksd.errors import InputError, PromptTooLongError
from lc_topksd.lm.protocol import Answer, Question
from lc_topksd.lm.scorers.base import BaseScorer, Completion, Rule
from lc_topksd.lm.scorers.requests import Choices
from lc_topksd.prompts.format import FittedPrompt, fit_prompt
from lc_topksd.prompts.outputs import OutputPrompt
from lc_topksd.prompts.prompt import Fields, Prompt
from lc_topksd.prompts.scored import ScoredPrompt


@dataclass(frozen=True)
class ScoringAnswerer:
    """Scores the prompt with each label, and answers with the likeliest. Of outputs, it scores the true one.

    Args:
        scorer: The model.
        rule: How a label's tokens add up to its score.
    """

    scorer: BaseScorer
    rule: Rule = "sum"

    def scored(self, prompt: Prompt) -> ScoredPrompt:
        """The prompt as this model reads it."""
        return ScoredPrompt.of(prompt, self.rule, self.scorer.chat_tokenizer)

    def answer(self, prompt: Prompt, questions: Sequence[Question]) -> list[Answer]:
        """Score all questions in one call, so that what their prompts share is computed once."""
        scored, answers, fitted = self.scored(prompt), {}, {}
        has_outputs = isinstance(prompt, OutputPrompt)
        for number, question in enumerate(questions):
            try:
                fitted[number] = self._fitted(scored, question)
            except PromptTooLongError as error:
                answers[number] = Answer(error=str(error))
        asked = [(questions[number], fit) for number, fit in fitted.items()]
        answers.update(
            zip(fitted, (self._outputs if has_outputs else self._labels)(scored, asked), strict=True)
        )
        return [answers[number] for number in range(len(questions))]

    def _fitted(self, scored: ScoredPrompt, question: Question) -> FittedPrompt:
        examples, ranks = question.examples, question.ranks or range(len(question.examples))
        if isinstance(scored.prompt, OutputPrompt):
            return fit_prompt(self.scorer, examples, ranks, functools.partial(_output_text, scored, question))
        labels = question.labels or scored.prompt.labels
        return scored.fitted(self.scorer, examples, ranks, question.query, labels)

    def _labels(
        self, scored: ScoredPrompt, asked: Sequence[tuple[Question, FittedPrompt]]
    ) -> Iterator[Answer]:
        groups = scored.scores(self.scorer, [fit for _, fit in asked])
        for (question, fit), scores in zip(asked, groups, strict=True):
            labels = question.labels or scored.prompt.labels
            by_label = dict(zip(labels, scores.tolist(), strict=True))
            yield Answer(labels[int(scores.argmax())], by_label, fit.kept)

    def _outputs(
        self, scored: ScoredPrompt, asked: Sequence[tuple[Question, FittedPrompt]]
    ) -> Iterator[Answer]:
        found = self.scorer.score_completions(
            [_completion(scored, each, [each.examples[i] for i in fit.kept]) for each, fit in asked]
        )
        for (question, fit), (log_probability, is_greedy) in zip(asked, found, strict=True):
            written = question.true_output if is_greedy else None
            yield Answer(written, kept=fit.kept, log_probability=log_probability)


def _output_text(scored: ScoredPrompt, question: Question, shown: Sequence[Fields]) -> Choices:
    prompt, output, stop, _ = _completion(scored, question, shown)
    return Choices(prompt + output + stop)


def _completion(scored: ScoredPrompt, question: Question, shown: Sequence[Fields]) -> Completion:
    if question.true_output is None:
        raise InputError("A local LM scores an output and writes none. Give the question its true_output.")
    return scored.completion(shown, question.query, question.true_output)
