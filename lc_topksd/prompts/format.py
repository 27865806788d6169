"""From demonstrations and a query to one prompt for each label."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from lc_topksd.arrays import Floats
from lc_topksd.errors import InputError
from lc_topksd.examples import Label
from lc_topksd.lm.scorers.base import BaseScorer, Rule
from lc_topksd.lm.scorers.requests import Choices
from lc_topksd.prompts.prompt import Fields

LABEL_MARK = "\x00label\x00"


@dataclass(frozen=True)
class FittedPrompt:
    """A prompt for each label, shortened to fit a model.

    Attributes:
        kept: The positions of the demonstrations that remain.
    """

    choices: Choices
    kept: list[int]


@dataclass(frozen=True)
class PromptFormat:
    """A prefix, the demonstrations, and the query as one more example.

    Attributes:
        render: Takes an example's fields as keyword arguments and returns its text.
        label_key: The field that holds the label.
        prefix: Text before the demonstrations.
        separator: Text after the prefix and after each demonstration.
        rule: How a label's tokens add up to its score.
    """

    render: Callable[..., str]
    label_key: str = "label"
    prefix: str = ""
    separator: str = "\n"
    rule: Rule = "sum"

    def line(self, fields: Fields, label: Label) -> str:
        """One example with the given label."""
        try:
            return self.render(**{**fields, self.label_key: label})
        except KeyError as error:
            raise InputError(f"The template needs {error}, but only {list(fields)} are given.") from error

    def before_label(self, fields: Fields) -> str:
        """One example, up to where its label would start."""
        return self.around_label(fields)[0].rstrip()

    def around_label(self, fields: Fields) -> tuple[str, str]:
        """One example's text before and after its label."""
        before, mark, after = self.line(fields, LABEL_MARK).partition(LABEL_MARK)
        if not mark:
            raise InputError(f"The template never shows the label {self.label_key!r}.")
        return before, after

    def context(self, examples: Sequence[Fields]) -> str:
        """All that comes before the query."""
        return self.join_lines(self.line(example, example[self.label_key]) for example in examples)

    def join_lines(self, lines: Iterable[str]) -> str:
        """The prefix and the demonstrations' lines, each followed by the separator."""
        return "".join([piece + self.separator for piece in (self.prefix, *lines) if piece])

    def choices(self, examples: Sequence[Fields], query: Fields, labels: Sequence[Label]) -> Choices:
        """The prompt for each label: all that comes before the query, and the query's line."""
        self.around_label(query)  # Refuses a template that never shows the label.
        return Choices(self.context(examples), tuple([self.line(query, label) for label in labels]))

    def fitted(
        self,
        scorer: BaseScorer,
        examples: Sequence[Fields],
        ranks: Sequence[int],
        query: Fields,
        labels: Sequence[Label],
    ) -> FittedPrompt:
        """Like `choices`, but drop the worst-ranked demonstrations until the prompts fit the model."""
        return fit_prompt(scorer, examples, ranks, lambda shown: self.choices(shown, query, labels))

    def scores(self, scorer: BaseScorer, prompts: Sequence[FittedPrompt]) -> list[Floats]:
        """Each label's score in each of the prompts that `fitted` gave."""
        return scorer.score_endings([prompt.choices for prompt in prompts], self.rule)


def fit_prompt(
    scorer: BaseScorer,
    examples: Sequence[Fields],
    ranks: Sequence[int],
    render: Callable[[Sequence[Fields]], Choices],
) -> FittedPrompt:
    """Render as many of the best-ranked demonstrations as fit the model."""
    best_first = sorted(range(len(examples)), key=ranks.__getitem__)
    for count in range(len(examples), 0, -1):
        kept = sorted(best_first[:count])
        choices = render([examples[position] for position in kept])
        if scorer.fits(choices):
            return FittedPrompt(choices, kept)
    choices = render([])
    scorer.check_fit(choices)
    return FittedPrompt(choices, [])
