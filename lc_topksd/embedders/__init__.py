"""Text in, checked unit vectors out."""

from lc_topksd.embedders.embedder import Embedder, EmbeddingsLike
from lc_topksd.embedders.minilm import MiniLMEmbeddings

__all__ = ["Embedder", "EmbeddingsLike", "MiniLMEmbeddings"]
