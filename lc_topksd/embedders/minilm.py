"""The default embedder: all-MiniLM-L6-v2 on onnxruntime, which needs no key and no torch."""

import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings

from lc_topksd.arrays import Floats, unit
from lc_topksd.forking import renewed_after_fork
from lc_topksd.hub import hub_file, hub_tokenizer
from lc_topksd.runtime import new_session
from lc_topksd.threads import usable_cores

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_DIMENSIONS = 384
_MAX_TOKENS = 256  # Where sentence-transformers cuts this model's input.
_BATCH_TOKENS = 512  # Keeps a batch's activations in the CPU's cache.
_BULK_TEXTS = 64


class MiniLMEmbeddings(Embeddings):
    """all-MiniLM-L6-v2 on the CPU. It reads the first 256 tokens of a text.

    Args:
        quantized: Use 8-bit weights, as `embeddings="fast"` does.
    """

    symmetric = True
    quantized = False  # For pickles and subclasses that do not set it.

    def __init__(self, quantized: bool = False) -> None:
        self.quantized = quantized

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """Embed texts as lists, for LangChain."""
        vectors: list[list[float]] = self.embed_array(texts).tolist()
        return vectors

    def embed_query(self, text: str) -> list[float]:
        """Embed one text, exactly as a document."""
        return self.embed_documents([text])[0]

    def embed_array(self, texts: Sequence[str]) -> Floats:
        """Embed texts as the unit rows of one array."""
        runtime = _runtime()
        tokens = [runtime.tokenizer.encode(text).ids for text in texts]
        vectors = np.empty((len(texts), _DIMENSIONS), dtype=np.float32)
        # In bulk, one batch on each core is faster than all cores on each batch.
        bulk = len(texts) >= _BULK_TEXTS
        session = runtime.session(self.quantized, threads=1 if bulk else min(runtime.cores, 4))
        # The quantised model scales its activations once for a whole call, so in a batch a text's vector
        # would depend on the others.
        batches = ([row] for row in range(len(texts))) if self.quantized else _unpadded_batches(tokens)

        def embed(rows: list[int]) -> None:
            ids = np.array([tokens[row] for row in rows], dtype=np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
            vectors[rows] = unit(session.run(None, inputs)[0].sum(axis=1))

        if bulk:
            with ThreadPoolExecutor(runtime.cores) as workers:
                list(workers.map(embed, batches))
        else:
            for rows in batches:
                embed(rows)
        return vectors


def tokenizer() -> Any:
    """The model's tokenizer."""
    return _runtime().tokenizer


def _unpadded_batches(tokens: list[list[int]]) -> Iterator[list[int]]:
    """Group rows of equal length, so that no time is spent on padding."""
    longest_first = sorted(range(len(tokens)), key=lambda row: -len(tokens[row]))
    for length, group in itertools.groupby(longest_first, key=lambda row: len(tokens[row])):
        rows, size = list(group), _BATCH_TOKENS // length
        yield from (rows[start : start + size] for start in range(0, len(rows), size))


class _Runtime:
    """One process's tokenizer and sessions, loaded on first use."""

    def __init__(self) -> None:
        self.cores = usable_cores()
        self._lock = threading.Lock()
        self._sessions: dict[tuple[bool, int], Any] = {}

    @functools.cached_property
    def tokenizer(self) -> Any:
        tokenizer = hub_tokenizer(REPOSITORY, REVISION)
        tokenizer.enable_truncation(_MAX_TOKENS)
        return tokenizer

    def session(self, quantized: bool, threads: int) -> Any:
        with self._lock:
            if (quantized, threads) not in self._sessions:
                name = "onnx/model_quantized.onnx" if quantized else "onnx/model.onnx"
                weights = hub_file(REPOSITORY, name, REVISION)
                self._sessions[quantized, threads] = new_session(weights, threads)
            return self._sessions[quantized, threads]


_runtime = renewed_after_fork(_Runtime)
