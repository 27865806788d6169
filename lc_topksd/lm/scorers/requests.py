"""What a scorer is asked, as text and as tokens. A prefix that several labels share is stored once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

type Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Choices:
    """One prompt for each label: `prefix` followed by each of `endings`."""

    prefix: str
    endings: tuple[str, ...] = ("",)

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> Self:
        """Split whole prompts at the end of their common prefix."""
        length = common_prefix_length(min(texts), max(texts))
        return cls(texts[0][:length], tuple([text[length:] for text in texts]))

    @property
    def texts(self) -> list[str]:
        """The whole prompts."""
        return [self.prefix + ending for ending in self.endings]


class Request(NamedTuple):
    """Asks for the summed log-probability of `tokens[start:]`, where `start` is at least 1.

    The requests of one prompt's labels share one `context` object.
    """

    context: Tokens
    continuation: Tokens
    start: int

    @classmethod
    def from_tokens(cls, tokens: Sequence[int], start: int) -> Self:
        """Build the request whose continuation is exactly the scored tokens."""
        return cls(tuple(tokens[:start]), tuple(tokens[start:]), start)

    @property
    def tokens(self) -> Tokens:
        """The whole sequence."""
        return self.context + self.continuation

    @property
    def token_count(self) -> int:
        """The length of `tokens`."""
        return len(self.context) + len(self.continuation)

    @property
    def scored_count(self) -> int:
        """The number of scored tokens."""
        return self.token_count - self.start


def split_common_prefix(sequences: Sequence[Tokens]) -> tuple[Tokens, tuple[Tokens, ...]]:
    """Return the common prefix of `sequences`, and the remainder of each."""
    length = common_prefix_length(min(sequences), max(sequences))
    return sequences[0][:length], tuple([tokens[length:] for tokens in sequences])


def common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Return the length of the common prefix of two sequences of the same type."""
    length = 0
    limit = min(len(first), len(second))
    for step in 256, 16, 1:  # Slices compare many times faster than a loop over their items.
        while length + step <= limit and first[length : length + step] == second[length : length + step]:
            length += step
    return length
