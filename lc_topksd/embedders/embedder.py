"""One checked interface over the default embedder, model names and LangChain's `Embeddings`."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings

from lc_topksd.arrays import Floats, unit
from lc_topksd.embedders import minilm, prefixes
from lc_topksd.embedders.sharing import SharedCalls
from lc_topksd.embedders.symmetry import is_symmetric
from lc_topksd.errors import EmbedderError, InputError, TopKSDError
from lc_topksd.extras import require
from lc_topksd.forking import renewed_after_fork
from lc_topksd.hub import model_revision
from lc_topksd.torch_threads import safe_after_fork

EmbeddingsLike = Embeddings | str | None
RowNamer = Callable[[int], str]
DEFAULT_NAME, FAST_NAME = "default", "fast"
_BUILT_IN = {
    DEFAULT_NAME: "all-MiniLM-L6-v2 (the default)",
    FAST_NAME: 'all-MiniLM-L6-v2, quantised ("fast")',
}
_TEST_SENTENCE = "Does invoice 4017 cover the blue kettle that arrived late on Tuesday?"
_FINGERPRINT_SIZE = 64
_SAME_MODEL_DISTANCE = 0.1  # Not 0, as one model's vectors vary a little by host and hardware.
_SAME_QUANTISED_DISTANCE = 0.4  # Rounding to 8 bits magnifies the differences between CPUs.
_CONCURRENT_QUERIES = 16


def _text_number(row: int) -> str:
    return f"text {row}"


def _query_number(row: int) -> str:
    return f"query {row}"


class Embedder:
    """Embeds texts as finite float32 unit vectors.

    Args:
        embeddings: A LangChain `Embeddings`, a sentence-transformers model's name or folder, None or
            "default" for the default model, or "fast" for that model quantised. An object whose `symmetric`
            attribute is True declares that it embeds queries and documents alike, so a batch of queries
            takes one `embed_documents` call.
        device: The torch device of a model that is given by name.
        prefix: See the property. Default: the one that the model expects.

    Attributes:
        name: The name by which this embedder can be loaded again, or None if it was given as an object.
    """

    def __init__(
        self, embeddings: EmbeddingsLike = None, device: str | None = None, prefix: str | None = None
    ) -> None:
        self._device, self._prefix = device, prefix
        self._shared_calls = renewed_after_fork(SharedCalls)
        self._given: Embeddings | None = None
        self.name: str | None = None
        if embeddings is None or isinstance(embeddings, minilm.MiniLMEmbeddings):
            self.name = FAST_NAME if embeddings and embeddings.quantized else DEFAULT_NAME
        elif isinstance(embeddings, str):
            self.name = _full_name(embeddings)
        elif hasattr(embeddings, "embed_documents") and hasattr(embeddings, "embed_query"):
            self._given = embeddings
        else:
            raise InputError(
                "embeddings must be a LangChain Embeddings, a model name or None, "
                f"not {type(embeddings).__name__}."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedder, (self.name or self._given, self._device, self._prefix)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Embedder":
        return self  # Hosted embedders hold locks and sockets, and local ones hold weights.

    @property
    def description(self) -> str:
        """A name for messages. Never the object's repr, which may hold a key."""
        return _BUILT_IN.get(self.name, self.name) if self.name else type(self._given).__name__

    @property
    def prefix(self) -> str:
        """The prompt that is put before every text, whether query or example. Most models have none."""
        if self._prefix is None:
            if self.name is None:
                self._prefix = prefixes.prefix_of_object(self._given)
            else:
                is_built_in = self.name in _BUILT_IN
                self._prefix = "" if is_built_in else prefixes.prefix_of_name(self.name, self._revision)
        return self._prefix

    def adopt(self, prefix: str) -> None:
        """Embed with a store's prefix in place of the model's own, unless one is in use already."""
        if self._prefix is None:
            self._prefix = prefix

    def revision(self) -> str:
        """Identify the weights and the prefix, without loading the model where it has a name."""
        if self.name is None:
            return ",".join(f"{value:.3f}" for value in self.fingerprint)
        return f"{self._revision} with the prefix {self.prefix!r}" if self.prefix else self._revision

    @functools.cached_property
    def _revision(self) -> str:
        assert self.name
        return minilm.REVISION if self.name in _BUILT_IN else model_revision(self.name)

    @property
    def dimensions(self) -> int:
        """The size of the vectors."""
        return len(self._test_vector)

    @property
    def fingerprint(self) -> list[float]:
        """A fixed sentence's vector, summed down to 64 numbers. It tells two embedders apart."""
        folded = np.bincount(np.arange(self.dimensions) % _FINGERPRINT_SIZE, weights=self._test_vector)
        return [round(float(value), 4) for value in folded]

    def matches(self, name: str | None, dimensions: int, fingerprint: Sequence[float]) -> bool:
        """Whether the embedder that had this name and fingerprint gives the same vectors as this one."""
        if {name, self.name} == _BUILT_IN.keys():  # These two are too close for a fingerprint to tell.
            return False
        limit = _SAME_QUANTISED_DISTANCE if name == self.name == FAST_NAME else _SAME_MODEL_DISTANCE
        return dimensions == self.dimensions and math.dist(fingerprint, self.fingerprint) <= limit

    @functools.cached_property
    def _test_vector(self) -> Floats:
        vector: Floats = self.documents([_TEST_SENTENCE], lambda _: "a test sentence")[0]
        return vector

    def documents(self, texts: Sequence[str], name_row: RowNamer = _text_number) -> Floats:
        """Embed the texts of examples."""
        model = self._model
        with self._reporting_errors(), safe_after_fork():
            if isinstance(model, minilm.MiniLMEmbeddings):
                return model.embed_array(texts)
            return _checked(model.embed_documents(list(texts)), len(texts), name_row)

    def hints(self, texts: Sequence[str]) -> Floats:
        """Embed the names and descriptions of labels.

        "fast" leaves them to the float32 model. They are few, and their errors would tilt every estimate.
        """
        return (Embedder() if self.name == FAST_NAME else self).documents(texts)

    def queries(self, texts: Sequence[str]) -> Floats:
        """Embed queries: in one call if the model is known to embed them as it does documents."""
        if self.name in _BUILT_IN or (len(texts) > 1 and is_symmetric(self._model)):
            return self.documents(texts, _query_number)
        with self._reporting_errors(), safe_after_fork():
            return _checked([self._model.embed_query(text) for text in texts], len(texts), _query_number)

    async def aqueries(self, texts: Sequence[str]) -> Floats:
        """Embed queries through the model's own async methods."""
        if self._given is None:
            return await asyncio.to_thread(self.queries, texts)
        model = self._model
        with self._reporting_errors():
            if len(texts) > 1 and is_symmetric(model):
                vectors = await model.aembed_documents(list(texts))
            else:
                vectors = []
                for start in range(0, len(texts), _CONCURRENT_QUERIES):
                    wave = texts[start : start + _CONCURRENT_QUERIES]
                    vectors += await asyncio.gather(*map(model.aembed_query, wave))
            return _checked(vectors, len(texts), _query_number)

    def query(self, text: str, tenant: Hashable) -> Floats:
        """`queries` of one text. Concurrent callers with the same `tenant` may share a call to the model."""
        if self._shares_calls:
            return self._shared_calls().embed(text, tenant, self.queries)
        return self.queries([text])

    async def aquery(self, text: str, tenant: Hashable) -> Floats:
        """`query`, through the model's own async methods."""
        if self._shares_calls:
            return await self._shared_calls().aembed(text, tenant, self.aqueries)
        return await self.aqueries([text])

    @functools.cached_property
    def _shares_calls(self) -> bool:
        return self._given is not None and is_symmetric(self._given)

    @functools.cached_property
    def _model(self) -> Embeddings:
        model = self._loaded() if self._given is None else self._given
        if prefixes.takes_prefix(model) and self.prefix:
            model = prefixes.with_prefix(model, self.prefix)
        return model

    def _loaded(self) -> Embeddings:
        if self.name in _BUILT_IN:
            return minilm.MiniLMEmbeddings(quantized=self.name == FAST_NAME)
        require("local", f"The embedder {self.name}", "langchain_huggingface", "sentence_transformers")
        self.revision()  # A wrong name fails here, with a clear message.
        with self._reporting_errors(), safe_after_fork():
            from langchain_huggingface import HuggingFaceEmbeddings

            from lc_topksd.torch_products import use_faster_products

            model = HuggingFaceEmbeddings(model_name=self.name, model_kwargs={"device": self._device})
            use_faster_products(model._client)
            return model

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """Surround a call of the model, so that whatever it raises becomes an `EmbedderError`."""
        try:
            yield
        except TopKSDError:
            raise
        except Exception as error:
            raise EmbedderError(f"The embedder {self.description} failed: {error}") from error


def _full_name(name: str) -> str:
    if name in _BUILT_IN:
        return name
    if Path(name).is_dir():
        return str(Path(name).resolve())
    return name if "/" in name else f"sentence-transformers/{name}"


def _checked(vectors: Sequence[Sequence[float]], count: int, name_row: RowNamer) -> Floats:
    if len(vectors) != count:
        raise EmbedderError(f"The embedder returned {len(vectors)} vectors for {count} texts.")
    for row, vector in enumerate(vectors):
        if len(vector) != len(vectors[0]):
            raise EmbedderError(
                f"The embedder returned {len(vector)} dimensions for {name_row(row)}, "
                f"but {len(vectors[0])} for {name_row(0)}."
            )
    array = np.asarray(vectors, dtype=np.float64)
    finite, nonzero = np.isfinite(array).all(axis=1), array.any(axis=1)
    for usable, fault in (finite, "NaN or infinity"), (nonzero, "a vector of zeros"):
        if not usable.all():
            raise EmbedderError(f"The embedder returned {fault} for {name_row(int(usable.argmin()))}.")
    return unit(array).astype(np.float32)
