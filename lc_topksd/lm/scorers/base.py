"""Log-probabilities of labels and continuations, from any model that can score tokens."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from lc_topksd.arrays import Floats, log_softmax
from lc_topksd.checks import check_count
from lc_topksd.errors import InputError, PromptTooLongError
from lc_topksd.lm.scorers.requests import Choices, Request, Tokens, common_prefix_length, split_common_prefix

Rule = Literal["sum", "mean", "prompt-mean", "line-mean"]
"""How a prompt's token log-probabilities become one score.

"sum" and "mean" cover the tokens from where the labels' prompts first differ. "prompt-mean" covers them all,
and "line-mean" those of the query and its label.
"""

_TERMINATOR = "\n"


class Completion(NamedTuple):
    """An output that a model should write after a prompt.

    Attributes:
        stop: The text that ends an output. It is scored with it.
        sequel: Text that would come next. It is not scored, but it decides how `stop` is tokenized.
    """

    prompt: str
    output: str
    stop: str
    sequel: str = ""


def label_distributions(scores: Sequence[Floats]) -> Floats:
    """Turn each row of label scores into probabilities."""
    return np.exp(log_softmax(np.array(scores)))


class BaseScorer(ABC):
    """Decides which tokens of a text to score. A subclass tokenizes, and runs the model.

    Args:
        max_prompt_tokens: Treat a longer prompt as one that does not fit the model.
    """

    def __init__(self, max_prompt_tokens: int | None = None) -> None:
        self._most_tokens = max_prompt_tokens and check_count("max_prompt_tokens", max_prompt_tokens)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @property
    @abstractmethod
    def name(self) -> str:
        """The model's name, folder or address."""

    @property
    def chat_tokenizer(self) -> Any:
        """The tokenizer whose chat template writes the prompts. None means that they are plain text."""
        return None

    @property
    def context_window(self) -> int:
        """How many tokens a prompt may have."""
        return min(self._model_window, self._most_tokens or self._model_window)

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize, with the special tokens that the model expects before a text and none after it."""

    def score_choices(self, groups: Sequence[Sequence[str]], rule: Rule = "sum") -> list[Floats]:
        """Score groups of prompts that differ in their label. Shared prefixes are computed once.

        Args:
            groups: For each question, the whole prompt once for each label.
            rule: How tokens add up. Where all of a group's prompts are equally long, "prompt-mean" ranks
                as "sum" does, and the cheaper sum is returned.
        """
        if rule == "line-mean":
            raise InputError('For "line-mean", give each context and line to score_continuations(mean=True).')
        return self.score_endings([Choices.from_texts(texts) for texts in groups], rule)

    def score_endings(self, prompts: Sequence[Choices], rule: Rule = "sum") -> list[Floats]:
        """Like `score_choices`, for prompts that are split already. "line-mean" covers their endings."""
        planned = [self.build_requests(choices, rule) for choices in prompts]
        totals = self._run([request for requests, _ in planned for request in requests])[:, 0]
        scores, start = [], 0
        for requests, is_averaged in planned:
            own_totals = totals[start : start + len(requests)]
            scores.append(_average(own_totals, requests) if is_averaged else own_totals)
            start += len(requests)
        return scores

    def score_continuations(self, pairs: Sequence[tuple[str, str]], mean: bool = False) -> Floats:
        """The log-probability of each continuation after its context: its tokens' sum, or their `mean`.

        The two are tokenized as one text. A token that straddles the boundary is scored.
        """
        joined = self.encode([context + continuation for context, continuation in pairs])
        contexts = self.encode([context for context, _ in pairs])
        requests = [
            self._build_request(whole, common_prefix_length(whole, head))
            for whole, head in zip(joined, contexts, strict=True)
        ]
        totals = self._run(requests)[:, 0]
        return _average(totals, requests) if mean else totals

    def score_completions(self, completions: Sequence[Completion]) -> list[tuple[float, bool]]:
        """Each output's log-probability, and whether greedy decoding writes it and then stops.

        Nothing is generated: greedy decoding writes a text if each of its tokens is the likeliest in turn.
        """
        readings = self._run([self._completion_request(each) for each in completions]).tolist()
        return [(log_probability, not beaten) for log_probability, beaten in readings]

    def fits(self, choices: Choices) -> bool:
        """Whether all prompts fit the context window, with room for a start token and a terminator."""
        room = self.context_window - 2
        # No token is shorter than a byte, so most prompts need no tokenizing.
        byte_count = _count_bytes(choices.prefix) + max(map(_count_bytes, choices.endings))
        return byte_count + 2 <= room or self._count_tokens(choices) <= room

    def check_fit(self, choices: Choices) -> None:
        """Refuse prompts that do not fit the context window."""
        if not self.fits(choices):
            raise self._too_long(self._count_tokens(choices))

    def build_requests(self, choices: Choices, rule: Rule) -> tuple[list[Request], bool]:
        """Return a request for each label's prompt, and whether their scores are averaged over tokens."""
        context, continuations = self._encode_choices(choices)
        if rule == "line-mean":
            [head] = self.encode([choices.prefix])
            starts = [common_prefix_length(context, head)] * len(continuations)
            if starts[0] == len(context) < len(head):
                starts = [common_prefix_length(context + each, head) for each in continuations]
            return self._build_group(context, continuations, starts), True
        if _has_prefix_pair(continuations):
            # One label begins another. "card" would always beat "card lost", unless its end is scored too.
            terminated = Choices(choices.prefix, tuple([ending + _TERMINATOR for ending in choices.endings]))
            context, continuations = self._encode_choices(terminated)
        if rule == "prompt-mean" and len(set(map(len, continuations))) > 1:
            return self._build_group(context, continuations, [1] * len(continuations)), True
        return self._build_group(context, continuations, [len(context)] * len(continuations)), rule == "mean"

    @property
    @abstractmethod
    def _model_window(self) -> int:
        """How many tokens the model can read."""

    @abstractmethod
    def _decode(self, tokens: Tokens) -> str: ...

    @abstractmethod
    def _readings(self, requests: Sequence[Request]) -> Floats:
        """For each request, its log-probability, and at how many of its tokens another one is likelier."""

    @abstractmethod
    def _opening_token(self) -> int:
        """A token to put before a text whose first token is scored, as something must predict that."""

    def _encode_choices(self, choices: Choices) -> tuple[Tokens, tuple[Tokens, ...]]:
        """Return the tokens that all of the prompts begin with, and the rest of each."""
        return split_common_prefix(self.encode(choices.texts))

    def _count_tokens(self, choices: Choices) -> int:
        context, continuations = self._encode_choices(choices)
        return len(context) + max(map(len, continuations))

    def _completion_request(self, completion: Completion) -> Request:
        prompt, output, stop, _ = completion
        # The space that ends a prompt belongs to the output's first token.
        whole, head, unstopped = self.encode(["".join(completion), prompt.rstrip(" "), prompt + output])
        after = common_prefix_length(whole, unstopped)
        ends = (end for end in range(after, len(whole)) if stop in self._decode(whole[after:end]))
        return self._build_request(whole[: next(ends, len(whole))], common_prefix_length(whole, head))

    def _build_request(self, tokens: Tokens, start: int) -> Request:
        [request] = self._build_group(tokens[:start], [tokens[start:]], [start])
        return request

    def _build_group(
        self, context: Tokens, continuations: Sequence[Tokens], starts: Sequence[int]
    ) -> list[Request]:
        """Build requests that share `context`, and refuse them if they do not fit the context window."""
        if min(starts) == 0:
            context = (self._opening_token(), *context)
            starts = [start + 1 for start in starts]
        token_count = len(context) + max(map(len, continuations))
        if token_count > self.context_window:
            raise self._too_long(token_count)
        return [Request(context, *pair) for pair in zip(continuations, starts, strict=True)]

    def _run(self, requests: Sequence[Request]) -> Floats:
        return self._readings(requests) if requests else np.zeros((0, 2))

    def _too_long(self, tokens: int) -> PromptTooLongError:
        return PromptTooLongError(
            f"A prompt of {tokens:,} tokens does not fit the model's window of {self.context_window:,}."
        )


def _count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def _has_prefix_pair(sequences: Sequence[Tokens]) -> bool:
    """Whether one sequence is a proper prefix of another."""
    pairs = itertools.pairwise(sorted(sequences))
    return any(len(first) < len(second) and first == second[: len(first)] for first, second in pairs)


def _average(totals: Floats, requests: Sequence[Request]) -> Floats:
    averages: Floats = totals / np.maximum([request.scored_count for request in requests], 1)
    return averages
