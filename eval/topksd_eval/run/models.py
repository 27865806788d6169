"""The models of a run. They can be checked before any weights are downloaded."""

import collections
import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lc_topksd.embedders import EmbeddingsLike
from lc_topksd.embedders.embedder import DEFAULT_NAME, FAST_NAME
from lc_topksd.errors import EmbedderError, InputError, ModelCheckError, ModelError
from lc_topksd.extras import require
from lc_topksd.lm.cached import CachedAnswerer, CachedScorer, CachedServedScorer
from lc_topksd.lm.identity import identity_of
from lc_topksd.lm.local.scorer import Scorer
from lc_topksd.lm.meter import Meter
from lc_topksd.lm.protocol import Answer, Answerer, Question
from lc_topksd.lm.scoring import ScoringAnswerer
from lc_topksd.lm.served.server import is_address
from lc_topksd.progress import Progress, silent
from lc_topksd.prompts import Prompt
from topksd_eval.run.embeddings import CachedEmbedder
from topksd_eval.run.settings import Settings

_JUDGED_ANSWERS = 64
WORKING_MEMORY_FACTOR = 1.1  # Times the size of the weights.


@dataclass(frozen=True)
class Resources:
    """How a run is carried out. Unlike its settings, these change no result.

    Attributes:
        device: Where local models run.
        concurrency: How many calls to the chat model may be open at once.
        progress: Told how long work proceeds.
        chat: The chat model or runnable that the setting `chat_model` names.
        embeddings: An embedder object, in place of the setting `embedder`.
        meter: Counts and limits the calls to the model that answers.
    """

    device: str | None = None
    concurrency: int = 8
    progress: Progress = silent
    chat: Any = None
    embeddings: EmbeddingsLike = None
    meter: Meter = field(default_factory=Meter)


def named_llm(
    model: str | None,
    chat_model: str | None,
    chat_template: bool = False,
    device: str | None = None,
    dtype: str | None = None,
    concurrency: int = Resources.concurrency,
) -> Any:
    """The classifier's `llm` for the flags that name a model, or None."""
    if model not in (None, "none") and chat_model:
        raise InputError("Give --model or --chat-model, not both.")
    if chat_model:
        from lc_topksd.lm.chat import named_chat_model

        return named_chat_model(chat_model)
    if model is None or model == "none":
        return None
    return _scorer(model, device, dtype, chat_template, None, concurrency)


def _scorer(
    name: str,
    device: str | None,
    dtype: str | None,
    chat_template: bool,
    max_prompt_tokens: int | None,
    concurrency: int,
) -> CachedScorer | CachedServedScorer:
    if not is_address(name):
        require("local", "A local LLM (--model none runs without one)", "torch", "transformers", "accelerate")
        return CachedScorer(
            name, device=device, dtype=dtype, templated=chat_template, max_prompt_tokens=max_prompt_tokens
        )
    if chat_template:
        raise InputError("A server applies its own chat template. Give its address to --chat-model instead.")
    return CachedServedScorer(name, concurrency=concurrency, max_prompt_tokens=max_prompt_tokens)


class _ChatModel:
    """A cached chat model. It ends the run once most of its answers are failures or name no label."""

    def __init__(self, name: str, model: Any, resources: Resources, constrained: bool) -> None:
        from lc_topksd.lm.chat import ChatAnswerer  # Slow to import, and seldom needed.

        chat = resources.meter.around(ChatAnswerer(model, resources.concurrency, constrained).answer)
        self._answerer = CachedAnswerer(chat, name, identity_of(model, with_sampling=True), constrained)
        self._name, self._first_wave = name, resources.concurrency
        self._latest: collections.deque[Answer] = collections.deque(maxlen=_JUDGED_ANSWERS)

    def answer(self, prompt: Prompt, questions: Sequence[Question]) -> list[Answer]:
        # A first wave alone, so that a wrong key or address fails fast.
        cut, answers = 0 if self._latest else self._first_wave, list[Answer]()
        for wave in questions[:cut], questions[cut:]:
            answers += (new := self._answerer.answer(prompt, wave))
            self._latest.extend(new)
            self._check()
        return answers

    def _check(self) -> None:
        bad = [answer for answer in self._latest if answer.predicted is None]
        all_failed = bad and len(bad) == len(self._latest) and all(answer.error for answer in bad)
        if all_failed or len(bad) > max(len(self._latest), _JUDGED_ANSWERS // 2) / 2:
            cause = bad[-1].error or f"the reply {bad[-1].reply!r:.300}"
            raise ModelError(
                f"The chat model {self._name} does not answer: {len(bad)} of its last {len(self._latest)} "
                f"calls gave no label. One gave {cause}. What it did answer is cached."
            )


class Models:
    """All models of a run.

    Attributes:
        answerer: The model that answers, if there is one.
        classifiers_answerer: The same model, asked for structured output as the classifier asks it.
        llm: The same model, as a user would give it to the classifier.
        ranker: The LM that methods may ask while they select, if there is one.
        scorers: The scorers behind these two.
    """

    def __init__(self, settings: Settings, resources: Resources) -> None:
        device = resources.device
        self._embedder = functools.partial(
            CachedEmbedder, device=None if device == "auto" else device, progress=resources.progress
        )
        self.embedder = self._embedder(resources.embeddings or settings.embedder)
        self.scorers = [
            _scorer(
                name, device, settings.dtype, templated, settings.max_prompt_tokens, resources.concurrency
            )
            for name, templated in [(settings.model, settings.chat_template), (settings.ranking_model, False)]
            if name
        ]
        local = ScoringAnswerer(self.scorers[0], settings.rule) if settings.model else None
        ranking_rule = settings.ranking_rule or settings.rule
        self.ranker = ScoringAnswerer(self.scorers[-1], ranking_rule) if self.scorers else None
        if resources.chat is not None and not settings.chat_model:
            raise InputError('Name the chat model with chat_model="...", as its replies are cached by name.')
        self.answerer: Answerer | None = local and resources.meter.around(local.answer)
        self.classifiers_answerer = self.answerer
        self.llm: Any = local and local.scorer
        self._chat_name = settings.chat_model
        if name := settings.chat_model:
            self.llm = named_llm(None, name) if resources.chat is None else resources.chat
            self.answerer, self.classifiers_answerer = (
                _ChatModel(name, self.llm, resources, how) for how in (False, True)
            )

    def with_embedder(self, name: str | None) -> "Models":
        """The same LMs beside another embedder."""
        models = copy.copy(self)
        models.embedder = self._embedder(name)
        return models

    def revisions(self) -> dict[str, str]:
        """What identifies each model."""
        weights = {scorer.name: scorer.revision for scorer in self.scorers}
        chat = {self._chat_name: identity_of(self.llm, with_sampling=True)} if self._chat_name else {}
        return {self.embedder.name: self.embedder.revision, **weights, **chat}

    def obstacles(self) -> list[str]:
        """Why models are out of reach or too large. No weights are downloaded to find that out."""
        found = []
        try:
            _ = self.embedder.revision
        except (ModelError, EmbedderError) as error:
            found.append(str(error))
        needed = 0.0
        for scorer in self.scorers:
            try:
                if scorer.revision and isinstance(scorer, Scorer) and not scorer.is_loaded:
                    needed += _memory_of(scorer, beside=needed)
            except ModelError as error:
                found.append(str(error))
        return found

    @property
    def hub_names(self) -> list[str]:
        """The names of the local LMs and of the embedder, as far as they are repositories on the Hub."""
        names = [*(scorer.name for scorer in self.scorers if isinstance(scorer, Scorer)), self.embedder.name]
        return [name for name in names if name not in (DEFAULT_NAME, FAST_NAME) and not Path(name).is_dir()]

    @property
    def uses_only_cuda(self) -> bool:
        """Whether the run has LMs, and all of them are local ones on CUDA cards."""
        if self._chat_name or not self.scorers:
            return False
        return all(isinstance(scorer, Scorer) and scorer.uses_cuda for scorer in self.scorers)

    @property
    def device(self) -> str | None:
        """Where the first local LM runs."""
        return next((scorer.device for scorer in self.scorers if isinstance(scorer, Scorer)), None)


def check_models(*runs: Models) -> None:
    """Refuse to start if the models of any run meet obstacles, and name them all."""
    if found := [obstacle for models in runs for obstacle in models.obstacles()]:
        raise ModelCheckError(*dict.fromkeys(found))


def _memory_of(scorer: Scorer, beside: float) -> float:
    """The bytes that a local LM needs. It is refused if they do not fit beside those of the other LM."""
    from lc_topksd.lm.local.loading import free_bytes, weight_bytes

    needed = weight_bytes(scorer.name, scorer.dtype) * WORKING_MEMORY_FACTOR
    if needed > (free := free_bytes(scorer.device) - beside):
        raise ModelError(
            f"{scorer.name} needs about {needed / 1e9:.1f} GB in {scorer.dtype}, "
            f"but {scorer.device} has {free / 1e9:.1f} GB free. Use a smaller --model, "
            "--dtype bfloat16, or --device auto to spread it over several cards."
        )
    return needed
