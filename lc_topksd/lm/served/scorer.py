"""Log-probabilities of labels and continuations, from a model on a server."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from lc_topksd.arrays import Floats
from lc_topksd.checks import check_count
from lc_topksd.errors import ModelError
from lc_topksd.lm.scorers.base import BaseScorer, Rule
from lc_topksd.lm.scorers.requests import Choices, Request, Tokens
from lc_topksd.lm.served.readings import NextTokens, echoed, from_reply
from lc_topksd.lm.served.server import RefusedError, Server
from lc_topksd.threads import side_by_side

_PROBE = "one two three"
_NEGLIGIBLE = 10  # A label this far below the best has under 1/20,000 of its probability.


class ServedScorer(BaseScorer):
    """Scores prompts with a model on an OpenAI-compatible server. It goes wherever a `Scorer` does.

    The first use finds out which log-probabilities the server gives. What needs others is refused.

    Args:
        address: Such as "http://localhost:8000/v1". With several models there, add "#" and the name of one.
        api_key: Default: the environment variable TOPKSD_API_KEY.
        concurrency: How many calls may be open at once.
        max_prompt_tokens: Drop demonstrations until a prompt is no longer. Default: the server's limit.
    """

    def __init__(
        self,
        address: str,
        *,
        api_key: str | None = None,
        concurrency: int = 8,
        max_prompt_tokens: int | None = None,
    ) -> None:
        super().__init__(max_prompt_tokens)
        self.server = Server(address, api_key)
        self._concurrency = check_count("concurrency", concurrency)

    @property
    def name(self) -> str:
        """The server's address."""
        return self.server.address

    @functools.cached_property
    def scores(self) -> Literal["prompt", "next token", "reply"]:
        """What the server gives log-probabilities of. All but "reply" allow exact scores of any text."""
        with contextlib.suppress(RefusedError):
            probe = Request.from_tokens(self._tokenize(_PROBE), 1)
            with contextlib.suppress(RefusedError):
                echoed(self.server, probe)
                return "prompt"
            NextTokens(self.server).readings([probe])
            return "next token"
        return "reply"

    def score_endings(self, prompts: Sequence[Choices], rule: Rule = "sum") -> list[Floats]:
        """Score prompts that differ in their label."""
        if rule != "sum" or self.scores == "prompt":
            return super().score_endings(prompts, rule)
        if self.scores == "reply":
            return self._each(lambda choices: from_reply(self.server, choices.texts), prompts)
        return self._each(
            lambda requests: NextTokens(self.server).readings(requests, _NEGLIGIBLE)[:, 0],
            [self.build_requests(choices, rule)[0] for choices in prompts],
        )

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize on the server."""
        if texts and self.scores == "reply":
            raise ModelError(
                f"{self.name} gives log-probabilities only for a chat reply. That is enough to choose among "
                "labels, as MDL does, but not to count or score other tokens. For that, use vLLM, llama.cpp "
                "or a local model. To have it answer, give its address to --chat-model."
            )
        return self._each(self._tokenize, texts)

    @functools.cached_property
    def _model_window(self) -> int:
        slot = self._properties.get("default_generation_settings", {})
        return int(self.server.model.get("max_model_len") or slot.get("n_ctx") or sys.maxsize)

    @functools.cached_property
    def _properties(self) -> dict[str, Any]:
        """llama.cpp's own settings."""
        with contextlib.suppress(RefusedError):
            return self.server.call("/props")
        return {}

    def _tokenize(self, text: str) -> Tokens:
        text = text.encode(errors="replace").decode()
        for_llama_cpp = {"content": text, "add_special": True, "parse_special": False}
        return tuple(self.server.ask("/tokenize", prompt=text, **for_llama_cpp)["tokens"])

    def _decode(self, tokens: Tokens) -> str:
        reply = self.server.ask("/detokenize", tokens=tokens)
        return str(reply.get("prompt") or reply.get("content") or "")

    def _readings(self, requests: Sequence[Request]) -> Floats:
        if self.scores == "prompt":
            return np.array(self._each(functools.partial(echoed, self.server), requests), dtype=float)
        return np.vstack(self._each(lambda request: NextTokens(self.server).readings([request]), requests))

    def _opening_token(self) -> int:
        return self._tokenize("\n")[-1]  # Servers do not tell the id of their model's start token.

    def _each[T, R](self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        # More calls than llama.cpp has slots would push each other's prompts out of its cache.
        most = min(self._concurrency, self._properties.get("total_slots") or self._concurrency)
        calls = (functools.partial(work, item) for item in items)
        return [result for result in side_by_side(calls, most, math.inf) if result is not None]
