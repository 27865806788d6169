"""The classifier with no LLM, against sentence-transformers and logistic regression, as SetFit predicts."""

import random

import numpy as np
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression

from benchmarks.measuring import alternating, compared, heading, medians
from benchmarks.selection import MODEL
from lc_topksd import FewShotClassifier
from topksd_eval.data import load_task


def main(data_dir, scratch):
    dataset = load_task("banking77", data_dir)
    examples = [entry.example for entry in dataset.train.entries[:10_000]]
    queries = random.Random(0).sample([entry.example for entry in dataset.test.entries], 1000)
    texts = [query["text"] for query in queries]
    ours = [FewShotClassifier.from_examples(examples, embeddings) for embeddings in (None, "fast")]
    # Both sides have the same model, so the peer is trained on the vectors that are at hand.
    pool, encoder = ours[0].selector.chooser.store.snapshot().pool, SentenceTransformer(MODEL, device="cpu")
    head = LogisticRegression(max_iter=300).fit(
        pool.vectors, [entry.example["label"] for entry in pool.entries]
    )
    contenders = [
        *(lambda some, own=own: [result.label for result in own.batch(some)] for own in ours),
        lambda some: head.predict(encoder.encode(some)),
    ]
    one_by_one = [lambda some, label=label: [label([text]) for text in some] for label in contenders]
    single = np.divide(alternating(one_by_one, [texts[n : n + 40] for n in range(0, 200, 40)]), 40)
    found = {}
    batch = medians(*(lambda label=label: found.update({label: label(texts)}) for label in contenders))
    *accuracies, peers = (
        np.mean(np.array(found[label]) == [query["label"] for query in queries]) for label in contenders
    )
    heading("Work", "lc-topksd", "Peer", "Ratio", "Accuracy")
    for work, times in ("One query", single), ("A batch of 1,000", batch):
        for name, own, accuracy in zip((work, 'The same with `"fast"`'), times, accuracies, strict=False):
            compared(name, own, times[-1], f"{100 * accuracy:.1f} and {100 * peers:.1f}")
