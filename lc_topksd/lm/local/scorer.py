"""Log-probabilities of labels and continuations, from a local Hugging Face causal LM."""

import copy
import functools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lc_topksd.arrays import Floats
from lc_topksd.errors import InputError
from lc_topksd.extras import require
from lc_topksd.forking import renewed_after_fork
from lc_topksd.lm.local.tokenizing import PromptTokenizer
from lc_topksd.lm.scorers.base import BaseScorer
from lc_topksd.lm.scorers.requests import Choices, Request, Tokens

if TYPE_CHECKING:
    from lc_topksd.lm.local.engine import Engine

_loading_lock = renewed_after_fork(threading.Lock)


class Scorer(BaseScorer):
    """Scores prompts with a Hugging Face causal LM. Nothing is loaded until it is needed.

    Args:
        model: A causal LM's name or folder, or a loaded transformers model. A loaded model is left as
            it was found, so it misses the speed-ups that are made to a model given by name.
        device: A torch device, or "auto" to spread the model over all cards. Default: CUDA, MPS or CPU.
        dtype: "float32", "bfloat16" or "float16". Default: half precision on CUDA, otherwise float32.
        tokenizer: The tokenizer of a loaded model. The scorer works on a copy of it.
        token_budget: The most tokens in one forward pass. It is lowered while memory is short.
        templated: Whether the prompts come from the model's chat template. If so, text such as
            "<|endoftext|>" is read as a special token. If not, it is read as ordinary text.
        max_prompt_tokens: Drop demonstrations until a prompt is no longer. Default: the model's window.
    """

    def __init__(
        self,
        model: Any,
        *,
        device: str | None = None,
        dtype: str | None = None,
        tokenizer: Any = None,
        token_budget: int | None = None,
        templated: bool = False,
        max_prompt_tokens: int | None = None,
    ) -> None:
        super().__init__(max_prompt_tokens)
        require("local", "A local language model", "torch", "transformers", "accelerate", "psutil")
        if not isinstance(model, str) and tokenizer is None:
            raise InputError("A loaded model needs its tokenizer: Scorer(model, tokenizer=...).")
        self._model = model
        self._device = device
        self._dtype = dtype
        self._tokenizer = tokenizer
        self._token_budget = token_budget
        self.templated = templated

    @property
    def name(self) -> str:
        """The model's name or folder."""
        return self._model if isinstance(self._model, str) else str(self._model.name_or_path)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("engine", "_prompt_tokenizer")
        }

    @functools.cached_property
    def device(self) -> str:
        """Where the model runs."""
        from lc_topksd.lm.local.loading import resolve_device

        return resolve_device(self._device) if isinstance(self._model, str) else str(self._model.device)

    @functools.cached_property
    def dtype(self) -> str:
        """The weights' dtype."""
        from lc_topksd.lm.local.loading import resolve_dtype

        if isinstance(self._model, str):
            return resolve_dtype(self._dtype, self.device)
        return str(self._model.dtype).removeprefix("torch.")

    @functools.cached_property
    def tokenizer(self) -> Any:
        """The model's tokenizer."""
        from lc_topksd.lm.local.loading import load_tokenizer

        # Calling a tokenizer resets its padding and truncation, so the user's own is never called.
        return load_tokenizer(self._model) if self._tokenizer is None else copy.deepcopy(self._tokenizer)

    @property
    def chat_tokenizer(self) -> Any:
        """The tokenizer, if the prompts are `templated`."""
        return self.tokenizer if self.templated else None

    @functools.cached_property
    def _model_window(self) -> int:
        from lc_topksd.lm.local.architectures import context_window
        from lc_topksd.lm.local.loading import load_config

        return context_window(
            load_config(self._model) if isinstance(self._model, str) else self._model.config
        )

    @functools.cached_property
    def engine(self) -> "Engine":
        """What runs the model. The first use loads the weights."""
        from lc_topksd.lm.local.engine import Engine
        from lc_topksd.lm.local.loading import load_model

        with _loading_lock():  # Otherwise two threads could each load a copy of the weights.
            if not self.is_loaded:
                is_named = isinstance(self._model, str)
                model = load_model(self._model, self.device, self.dtype) if is_named else self._model
                vars(self)["engine"] = Engine(model, self._token_budget)
        engine: Engine = vars(self)["engine"]
        return engine

    @property
    def is_loaded(self) -> bool:
        """Whether `engine` has been built."""
        return "engine" in vars(self)

    @property
    def uses_cuda(self) -> bool:
        """Whether the model runs on CUDA cards."""
        from lc_topksd.lm.local.loading import is_cuda

        return is_cuda(self.device)

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize, with the special tokens that the model expects before a text and none after it."""
        return [self._prompt_tokenizer.encode(text) for text in texts]

    @functools.cached_property
    def _prompt_tokenizer(self) -> PromptTokenizer:
        return PromptTokenizer(self.tokenizer, self.templated)

    def _encode_choices(self, choices: Choices) -> tuple[Tokens, tuple[Tokens, ...]]:
        return self._prompt_tokenizer.encode_choices(choices)

    def _decode(self, tokens: Tokens) -> str:
        return self._prompt_tokenizer.decode(tokens)

    def _readings(self, requests: Sequence[Request]) -> Floats:
        return self.engine.readings(requests)

    def _opening_token(self) -> int:
        first = self.tokenizer.bos_token_id
        return int(self.tokenizer.eos_token_id if first is None else first)
