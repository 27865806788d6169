"""`topksd-eval classify`, against LangChain's selector with the same LLM on every query. Whole processes."""

import functools
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from langchain_chroma import Chroma

from benchmarks.measuring import compared, duration, heading, medians, seconds
from lc_topksd import FewShotClassifier, MiniLMEmbeddings, copy_store, read_examples
from lc_topksd.files.writing import write_examples
from topksd_eval.data import load_task
from topksd_eval.run.settings import DEFAULT_MODEL

QUERIES = 300
# TREC's labels are codes, which would tell neither side's LLM anything.
WORDS = {"DESC": "description", "ENTY": "entity", "ABBR": "abbreviation", "HUM": "person", "NUM": "number"}
WORDS |= {"LOC": "location"}


def rows_of(split):
    labels = (entry.example["label"] for entry in split.entries)
    return [
        {"text": entry.text, "label": WORDS.get(label, label.replace("_", " "))}
        for entry, label in zip(split.entries, labels, strict=True)
    ]


def run(folder, module, *arguments):
    """A new process with an empty cache, so that no run reuses another's answers."""
    environment = os.environ | {"TOPKSD_CACHE": tempfile.mkdtemp(dir=folder)}
    command = [sys.executable, "-m", module, *map(str, arguments)]
    subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL)


def build_stores(folder, examples):
    with FewShotClassifier.from_examples(examples, persist_directory=folder / "plain") as classifier:
        pool = classifier.selector.chooser.store.snapshot().pool
    copy_store(folder / "plain", folder / "calibrated")
    # Both sides have the same embedder, so the peer's store takes the vectors that are at hand.
    peer = Chroma(persist_directory=str(folder / "peer"), embedding_function=MiniLMEmbeddings())._collection
    for start in range(0, len(pool), 5000):
        some = pool.entries[start : start + 5000]
        peer.add(
            [e.id for e in some],
            pool.vectors[start : start + 5000],
            [e.example for e in some],
            [e.text for e in some],
        )


def measure(task, dataset, folder):
    examples, queries = (
        rows_of(dataset.train)[:10_000],
        random.Random(0).sample(rows_of(dataset.test), QUERIES),
    )
    build_stores(folder, examples)
    write_examples(folder / "texts.jsonl", ({"text": query["text"]} for query in queries))
    write_examples(folder / "one.jsonl", [{"text": examples[0]["text"]}])
    (folder / "labels.txt").write_text("\n".join(sorted({example["label"] for example in examples})))

    def classify(store, file="texts.jsonl", *flags):
        places = "--store", folder / store, "--out", folder / f"{store}.jsonl", "--force"
        run(
            folder,
            "topksd_cli",
            "classify",
            folder / file,
            *places,
            "--model",
            DEFAULT_MODEL,
            "--dtype",
            "float32",
            *flags,
        )

    def outcome(name):
        rows = read_examples(folder / f"{name}.jsonl")
        right = np.mean([row["label"] == query["label"] for row, query in zip(rows, queries, strict=True)])
        return f"{100 * right:.1f}", f"{np.mean([row['asked_llm'] for row in rows]):.0%}"

    calibrating = seconds(classify, "calibrated", "one.jsonl", "--calibrate")
    *ours, peer = medians(
        *(functools.partial(classify, store) for store in ("plain", "calibrated")),
        lambda: run(folder, "benchmarks.labelling_peer", folder, DEFAULT_MODEL),
    )
    names = f"{task}, not calibrated", f"{task}, calibrated once in {duration(calibrating)}"
    for name, store, own in zip(names, ("plain", "calibrated"), ours, strict=True):
        accuracy, asked = outcome(store)
        compared(name, own, peer, f"{accuracy} and {outcome('peer')[0]}", asked)


def main(data_dir, scratch):
    heading(f"{QUERIES} queries", "lc-topksd", "LangChain", "Ratio", "Accuracy", "Our LLM calls")
    for task in "trec", "banking77":
        measure(task, load_task(task, data_dir), Path(scratch, task))
