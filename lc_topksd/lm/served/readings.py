"""Three ways to get log-probabilities from a server. Servers differ in which they offer."""

import heapq
import json
import math
import re
from collections.abc import Sequence

import numpy as np

from lc_topksd.arrays import Floats
from lc_topksd.errors import ModelError
from lc_topksd.lm.logprobs import label_schema, word_log_probabilities
from lc_topksd.lm.scorers.requests import Request, common_prefix_length
from lc_topksd.lm.served.server import RefusedError, Server

_LISTED_TOKENS = 200
_MOST_CHAT_ALTERNATIVES = 20
_CERTAIN_BIAS = 1000


def echoed(server: Server, request: Request) -> tuple[float, int]:
    """A request's reading from one call that repeats the prompt with its log-probabilities, as vLLM does."""
    reply = server.ask("completions", prompt=request.tokens, echo=True, logprobs=1, max_tokens=1)
    found = reply["choices"][0].get("logprobs") or {}
    if len(found.get("token_logprobs") or ()) < len(request.tokens):  # llama.cpp ignores `echo` silently.
        raise RefusedError(f"{server.address} gives no log-probabilities of a prompt's own tokens.")
    span = slice(request.start, len(request.tokens))
    own, listed = found["token_logprobs"][span], found["top_logprobs"][span]
    return sum(own), sum(x < max(rivals.values()) for x, rivals in zip(own, listed, strict=True))


class NextTokens:
    """Readings from one call for each distinct prefix, as llama.cpp needs. Its own cache makes them cheap."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._known: dict[tuple[int, ...], dict[int, float]] = {}

    def readings(self, requests: Sequence[Request], margin: float = math.inf) -> Floats:
        """Each request's reading. The likeliest is always taken further first.

        A request is left unfinished once it is `margin` below a finished one. It then has an upper bound.
        """
        totals, best = np.zeros((len(requests), 2)), -math.inf
        waiting = [(0.0, number, request.start) for number, request in enumerate(requests)]
        while waiting and -waiting[0][0] >= best - margin:
            _, number, position = heapq.heappop(waiting)
            tokens = requests[number].tokens
            if position == len(tokens):
                best = max(best, totals[number, 0])
                continue
            totals[number] += self._reading(tokens[:position], tokens[position])
            heapq.heappush(waiting, (-totals[number, 0], number, position + 1))
        return totals

    def _reading(self, prefix: tuple[int, ...], token: int) -> tuple[float, bool]:
        known = self._known.setdefault(prefix, {})
        if token not in known:
            # The bias makes the server write this token. It reports the probability from before the bias.
            reply = self._server.ask(
                "completions",
                prompt=prefix,
                max_tokens=1,
                temperature=0,
                logprobs=1 if known else _LISTED_TOKENS,
                logit_bias={token: _CERTAIN_BIAS},
            )
            for written in (reply["choices"][0].get("logprobs") or {}).get("content") or ():
                known.update(
                    (each.get("id"), each["logprob"]) for each in (written, *written["top_logprobs"])
                )
        if token not in known:
            raise RefusedError(
                f"{self._server.address} gave no log-probability for the token {token}. llama.cpp gives none "
                "for a part of a character. Write the labels in other words, or use --chat-model."
            )
        return known[token], known[token] < max(known.values())


def from_reply(server: Server, texts: Sequence[str]) -> Floats:
    """Each text's log-probability among the others, from a chat model that is asked to finish the prompt."""
    shared = _common_start(texts)
    opening = shared[: len(shared) - len(re.split(r"\W", shared[::-1], maxsplit=1)[0])]
    endings = [text[len(opening) :] for text in texts]
    after_label = _common_start([ending[::-1] for ending in endings])[::-1]
    if len(texts) > 1 and len(after_label.split()) > 2:
        raise ModelError(
            f"{server.address} cannot score text after a label. End the template with the label."
        )
    request = f"Finish the last example. Answer with exactly one of: {'; '.join(endings)}"
    [choice] = server.ask(
        "chat/completions",
        messages=[{"role": "system", "content": request}, {"role": "user", "content": opening.rstrip()}],
        temperature=0,
        logprobs=True,
        top_logprobs=_MOST_CHAT_ALTERNATIVES,
        response_format={
            "type": "json_schema",
            "json_schema": {"name": "label", "schema": label_schema(endings)},
        },
    )["choices"]
    try:
        said = json.loads(choice["message"]["content"])["label"]
    except (ValueError, TypeError, KeyError):
        said = None
    if said not in endings:
        raise ModelError(f"{server.address} gave no label, but {choice['message']['content']!r:.200}")
    found = word_log_probabilities((choice.get("logprobs") or {}).get("content") or (), said, endings)
    if not found:
        raise ModelError(
            f"{server.address} gives no log-probabilities, so it cannot rank or score. "
            "It can answer as a chat model: give its address to --chat-model."
        )
    return np.array([found[ending] for ending in endings])


def _common_start(texts: Sequence[str]) -> str:
    return texts[0][: common_prefix_length(min(texts), max(texts))]
