"""Models whose work is kept in the disk cache, so that nothing is computed or paid for twice."""

import dataclasses
import functools
import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lc_topksd.arrays import Floats
from lc_topksd.cache import DiskCache
from lc_topksd.examples import digest
from lc_topksd.hub import model_revision
from lc_topksd.lm.local.scorer import Scorer
from lc_topksd.lm.protocol import Answer, Answerer, Question
from lc_topksd.lm.scorers.base import BaseScorer, Completion, Rule
from lc_topksd.lm.scorers.requests import Choices
from lc_topksd.lm.served.scorer import ServedScorer
from lc_topksd.prompts.prompt import Prompt

_SCORES_VERSION = 2  # Raise it with any change to the scorers that changes scores by more than rounding.


class CachedAnswerer:
    """Asks a model each distinct question once. A question that failed is asked again next time.

    Args:
        answerer: The model.
        *identity: JSON values that say which model it is: all that changes its answers, but the prompt.
    """

    def __init__(self, answerer: Answerer, *identity: object) -> None:
        self._answerer = answerer
        self._cache = DiskCache("answers", *identity)

    def answer(self, prompt: Prompt, questions: Sequence[Question]) -> list[Answer]:
        """Ask only what the cache lacks."""
        saved_prompt = prompt.to_json()
        keys = [_key(prompt, saved_prompt, question) for question in questions]
        by_key, failed = dict(zip(keys, questions, strict=True)), {}

        def ask(missing: list[str]) -> Iterator[dict[str, bytes]]:
            answers = self._answerer.answer(prompt, [by_key[key] for key in missing])
            for key, answer in zip(missing, answers, strict=True):
                if answer.error is None:
                    yield {key: _packed(answer)}
                else:
                    failed[key] = answer

        known = self._cache.get_or_compute(keys, ask)
        return [failed.get(key) or _unpacked(known[key], prompt, by_key[key]) for key in keys]


class _Caching(BaseScorer):
    """Makes a scorer score each text once.

    A scorer is cached here and not by `CachedAnswerer`, since second stages score the same texts too.
    """

    @property
    @abstractmethod
    def revision(self) -> str:
        """All that changes a text's score, beside the model's name. Asking fails if the model is missing."""

    @functools.cached_property
    def _cache(self) -> DiskCache:
        return DiskCache("scores", _SCORES_VERSION, self.name, self.revision, self.chat_tokenizer is not None)

    def score_endings(self, prompts: Sequence[Choices], rule: Rule = "sum") -> list[Floats]:
        """Score only the prompts that the cache lacks."""
        score = super().score_endings
        keys = [(choices.prefix, choices.endings) for choices in prompts]
        return self._cached(rule, keys, lambda missing: score([Choices(*key) for key in missing], rule))

    def score_continuations(self, pairs: Sequence[tuple[str, str]], mean: bool = False) -> Floats:
        """Score only the pairs that the cache lacks."""
        score, kind = super().score_continuations, "continuation mean" if mean else "continuation"
        return np.ravel(self._cached(kind, pairs, lambda missing: list(score(missing, mean)[:, None])))

    def score_completions(self, completions: Sequence[Completion]) -> list[tuple[float, bool]]:
        """Score only the completions that the cache lacks."""
        score = super().score_completions
        found = self._cached("completion", completions, lambda missing: list(np.array(score(missing))))
        return [(float(log_probability), bool(is_greedy)) for log_probability, is_greedy in found]

    def _cached(
        self, kind: str, items: Sequence[Any], score: Callable[[list[Any]], list[Floats]]
    ) -> list[Floats]:
        def compute(missing: list[tuple[str, Any]]) -> Iterator[dict[tuple[str, Any], bytes]]:
            scored = score([item for _, item in missing])
            yield {key: scores.tobytes() for key, scores in zip(missing, scored, strict=True)}

        known = self._cache.get_or_compute([(kind, item) for item in items], compute)
        return [np.frombuffer(known[kind, item]) for item in items]


class CachedScorer(_Caching, Scorer):
    """A `Scorer` of a model given by name, with the disk cache."""

    @functools.cached_property
    def revision(self) -> str:
        """The weights' commit and dtype."""
        precision = self.dtype if self.dtype == "float32" else f"{self.dtype} with float32 logits"
        return f"{model_revision(self.name)} {precision}"


class CachedServedScorer(_Caching, ServedScorer):
    """A `ServedScorer` with the disk cache."""

    @functools.cached_property
    def revision(self) -> str:
        """A hash of what the server says of its model."""
        return digest(self.server.revision)


def _key(prompt: Prompt, saved_prompt: str, question: Question) -> str:
    """The messages stand for the examples and the query: they leave out fields that no model sees."""
    labels = question.labels or prompt.labels
    messages = prompt.messages(question.examples, question.query, labels)
    ranks = question.ranks or range(len(question.examples))
    candidates = [*labels] if labels else [question.true_output or ""]
    return digest([saved_prompt, messages, candidates, np.argsort(ranks).tolist()])


def _packed(answer: Answer) -> bytes:
    # As the keys of a JSON object, labels that are numbers would turn into text.
    scores = answer.scores and list(answer.scores.items())
    return json.dumps({**dataclasses.asdict(answer), "scores": scores}).encode()


def _unpacked(stored: bytes, prompt: Prompt, question: Question) -> Answer:
    fields = json.loads(stored)
    if fields["predicted"] is None and fields["reply"]:  # A later release may be able to read this reply.
        fields["predicted"] = prompt.parse(fields["reply"], question.query, question.labels or prompt.labels)
    return Answer(**{**fields, "scores": fields["scores"] and dict(fields["scores"])})
