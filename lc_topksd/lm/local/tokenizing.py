"""Tokenizes prompts in cached segments, so that a demonstration is tokenized once and not in every prompt.

A boundary is a space between two other characters, which no token of the vocabulary can span. The text
before it and the text from it on are tokenized independently by BPE, Unigram and WordPiece models alike.
Each line is cut at its first and last boundary, so the segments recur wherever the line does.
"""

import re
import string
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from lc_topksd.forking import renewed_after_fork
from lc_topksd.lm.scorers.requests import Choices, Tokens, split_common_prefix

_MAX_CACHED_CHARACTERS = 1 << 23  # For each cache. A pool of 10,000 long examples has about half as many.
_BEFORE_SPACE = re.compile("[!-~](?=[ Ġ▁])")  # Vocabularies write a space in one of these three ways.
_NO_BOUNDARY = re.compile("(?!)")
_PROBE = "Text: It's 20.5% (or less), isn't it? Label: no\n\n\"A  b\"\n c d "

_tokenizer_lock = renewed_after_fork(threading.Lock)  # Each call of a tokenizer changes its options.


class _Line(NamedTuple):
    """A line, cut at its first and last boundary. With no boundary, it is all `head`."""

    head: str
    body: Tokens = ()
    tail: str | None = None


class _Remainder(NamedTuple):
    """Text after the last boundary, whose tokens depend on what follows it."""

    text: str = ""
    follows_boundary: bool = False


class _Cache[K: Hashable, V](dict[K, V]):
    """Computes missing values, and is cleared when its keys reach `_MAX_CACHED_CHARACTERS`."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute
        self._character_count = 0

    def __missing__(self, key: K) -> V:
        self._character_count += len(str(key))
        if self._character_count > _MAX_CACHED_CHARACTERS:
            self.clear()
            self._character_count = 0
        value = self[key] = self._compute(key)
        return value


class PromptTokenizer:
    """Gives a tokenizer's own tokens, with the special tokens that it puts before a text and none after.

    Args:
        tokenizer: A transformers tokenizer that no other code calls.
        templated: Whether texts come from a chat template, which writes its own special tokens. If not,
            text such as "<|endoftext|>" is ordinary text.
    """

    def __init__(self, tokenizer: Any, templated: bool) -> None:
        self._tokenizer = tokenizer
        self._templated = templated
        self._start_tokens = () if templated else _find_start_tokens(tokenizer)
        self._use_boundaries(_find_boundary_characters(tokenizer))
        if self.encode(_PROBE) != self._start_tokens + self._tokenize(_PROBE):
            self._use_boundaries("")  # Its normalizer or pre-tokenizer reaches across spaces.

    def encode(self, text: str) -> Tokens:
        """Tokenize one text."""
        return self._start_tokens + self._encode_to_end(_Remainder(), text)

    def encode_choices(self, choices: Choices) -> tuple[Tokens, tuple[Tokens, ...]]:
        """Return the tokens that all of the prompts begin with, and the rest of each."""
        # A query before its label is then tokenized once, and the labels once for all queries.
        endings = Choices.from_texts(choices.endings)
        tokens, remainder = self._encode_to_last_boundary(_Remainder(), choices.prefix + endings.prefix)
        shared_tokens, continuations = self._endings[remainder, endings.endings]
        return (*self._start_tokens, *tokens, *shared_tokens), continuations

    def decode(self, tokens: Tokens) -> str:
        """Convert tokens to text."""
        with _tokenizer_lock():
            return str(self._tokenizer.decode(list(tokens)))

    def _use_boundaries(self, characters: str) -> None:
        """Cut texts at each space that follows one of `characters`."""
        self._boundary = re.compile(rf"(?<=[{re.escape(characters)}]) (?=\S)") if characters else _NO_BOUNDARY
        # Some tokenizers treat the start of a text specially, so a later segment follows this character.
        self._anchor = characters[:1]
        self._anchor_length = len(self._tokenize(self._anchor))
        self._lines = _Cache(self._split_line)
        self._segments = _Cache(self._tokenize_segment)
        self._endings = _Cache(self._tokenize_endings)

    def _encode_to_last_boundary(self, before: _Remainder, text: str) -> tuple[list[int], _Remainder]:
        tokens: list[int] = []
        pending, follows_boundary = before
        for line in text.splitlines(keepends=True):
            head, body, tail = self._lines[line]
            pending += head
            if tail is not None:
                tokens += self._segments[pending, follows_boundary]
                tokens += body
                pending = tail
                follows_boundary = True
        return tokens, _Remainder(pending, follows_boundary)

    def _encode_to_end(self, before: _Remainder, text: str) -> Tokens:
        tokens, remainder = self._encode_to_last_boundary(before, text)
        return (*tokens, *self._segments[remainder])

    def _split_line(self, line: str) -> _Line:
        boundaries = [match.start() for match in self._boundary.finditer(line)]
        if not boundaries:
            return _Line(line)
        first, last = boundaries[0], boundaries[-1]
        return _Line(line[:first], self._tokenize_segment((line[first:last], True)), line[last:])

    def _tokenize_endings(self, key: tuple[_Remainder, tuple[str, ...]]) -> tuple[Tokens, tuple[Tokens, ...]]:
        remainder, endings = key
        return split_common_prefix([self._encode_to_end(remainder, ending) for ending in endings])

    def _tokenize_segment(self, segment: tuple[str, bool]) -> Tokens:
        text, follows_boundary = segment
        if follows_boundary:
            return self._tokenize(self._anchor + text)[self._anchor_length :]
        return self._tokenize(text)

    def _tokenize(self, text: str) -> Tokens:
        with _tokenizer_lock():
            encoded = self._tokenizer(
                text.encode(errors="replace").decode(),
                add_special_tokens=False,
                split_special_tokens=not self._templated,
                return_attention_mask=False,
                verbose=False,
            )
        return tuple(encoded["input_ids"])


def _find_start_tokens(tokenizer: Any) -> Tokens:
    """Return the special tokens that the tokenizer puts before a text."""
    with _tokenizer_lock():
        encoded = tokenizer("a", return_special_tokens_mask=True)
    return tuple(encoded["input_ids"][: encoded["special_tokens_mask"].index(0)])


def _find_boundary_characters(tokenizer: Any) -> str:
    """Return the ASCII characters after which a space always begins a new token, letters first."""
    if not tokenizer.is_fast:  # The algorithm of a tokenizer in Python is unknown.
        return ""
    excluded = _BEFORE_SPACE.findall("\n".join(tokenizer.get_vocab()))
    # An added token may absorb the space after it, and the text after it counts as a new text.
    excluded += [token.content[-1:] for token in tokenizer.added_tokens_decoder.values()]
    excluded_lowercase = set("".join(excluded).lower())
    candidates = string.ascii_letters + string.digits + string.punctuation
    return "".join(character for character in candidates if character.lower() not in excluded_lowercase)
