"""Pools of any size, with an embedder that costs next to nothing."""

import zlib

import numpy as np
from langchain_core.embeddings import Embeddings

_SOURCE = np.random.default_rng(0)
_CENTRES, _NOISE = _SOURCE.normal(size=(500, 384)), _SOURCE.normal(size=(3, 1024, 384))
_WORD_VECTORS = _NOISE.reshape(-1, 384)


def examples(count, labels, words=12, seed=0):
    """Texts of Zipf-distributed words, a few of which depend on the label."""
    drawn = np.random.default_rng(seed).zipf(1.3, (count, words)) % 20_000
    drawn[:, :2] += np.arange(count)[:, None] % labels * 7
    return [
        {
            "text": f"{n % labels} " + " ".join(f"w{word}" for word in row),
            "label": f"c{n % labels}",
            "tenant": n % 11,
        }
        for n, row in enumerate(drawn.tolist())
    ]


class Instant(Embeddings):
    """A label's centre, plus noise that the text decides."""

    symmetric = True

    def embed_documents(self, texts):
        hashes = np.array([zlib.crc32(text.encode()) for text in texts])
        centres = _CENTRES[[int(text.partition(" ")[0]) if text[0].isdigit() else 0 for text in texts]]
        return 0.4 * centres + sum(noise[hashes >> (10 * n) & 1023] for n, noise in enumerate(_NOISE))

    def embed_query(self, text):
        return self.embed_documents([text])[0]


class HashedWords(Embeddings):
    """The sum of a random vector for each word. It needs no model, and texts that share words are near."""

    symmetric = True

    def embed_documents(self, texts):
        hashes = (
            [zlib.crc32(word.encode()) % len(_WORD_VECTORS) for word in text.lower().split()]
            for text in texts
        )
        return [_WORD_VECTORS[own].sum(axis=0) for own in hashes]

    def embed_query(self, text):
        return self.embed_documents([text])[0]
