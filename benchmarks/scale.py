"""Everything that a program calls, from 100 to 100,000 examples. Embedding is taken out."""

import asyncio
import contextlib
import functools
import shutil
import socket
import statistics
import subprocess
import sysconfig
import time
from pathlib import Path

import chromadb
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

import lc_topksd
from benchmarks.measuring import RUNS, duration, heading, in_new_process, medians, row, seconds
from benchmarks.synthetic import Instant, examples
from lc_topksd import DPP, MDL, ConE, Scorer, TopKSDExampleSelector
from lc_topksd.estimate.fitting import fit_estimate
from lc_topksd.methods.auto_lam import choose_lam

# Examples, labels, words in a text, and whether the store is on a server.
POOLS = [
    (100, 2, 12, False),
    (10_000, 2, 12, False),
    (100_000, 2, 12, False),
    (10_000, 500, 400, False),
    (10_000, 2, 12, True),
    (100_000, 2, 12, True),
]
OPEN = """
import sys
from benchmarks.synthetic import Instant
from lc_topksd import TopKSDExampleSelector
TopKSDExampleSelector.load(sys.argv[1], Instant()).select_examples({"text": "1 w2"})
"""


@contextlib.contextmanager
def chroma_server(folder):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    program = shutil.which("chroma", path=sysconfig.get_path("scripts"))
    command = [program, "run", "--path", folder, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(3)
            yield chromadb.HttpClient("127.0.0.1", port)
        finally:
            server.kill()


def idle_scorer():
    """A model too small to matter, which leaves the cost of prompts, tokens and the tree."""
    shape = GPT2Config(n_embd=8, n_layer=1, n_head=1, n_positions=16_384)
    return Scorer(AutoModelForCausalLM.from_config(shape), tokenizer=AutoTokenizer.from_pretrained("gpt2"))


def typical(work, queries):
    return duration(statistics.median(seconds(work, query) for query in queries[:21]))


def measure(count, labels, words, location):
    pool, queries = examples(count, labels, words), examples(50, labels, words, seed=1)

    def build():
        TopKSDExampleSelector.from_examples(pool, Instant(), input_keys=["text"], **location).close()

    def load(kind="TopKSD", **options):
        return getattr(lc_topksd, f"{kind}ExampleSelector").load(embeddings=Instant(), **location, **options)

    async def crowd():
        await asyncio.gather(*map(selector.aselect_examples, queries))

    yield "Build", duration(seconds(build))
    yield "Build again", duration(seconds(build))
    yield "Open", duration(*medians(load))
    if folder := location.get("persist_directory"):
        yield "Disk", f"{sum(path.stat().st_size for path in Path(folder).rglob('*')) / 1e6:.0f} MB"
        yield "Peak memory of a process that selects", f"{in_new_process(OPEN, folder)[1]:.0f} MB"
    selector = load()
    yield "Select", typical(selector.select_examples, queries)
    yield "50 async callers at once", duration(*medians(lambda: asyncio.run(crowd())))
    with load(search="index") as other:
        yield 'Select with `search="index"`', typical(other.select_examples, queries)
    if folder:  # A server's examples are ranked by the same code, in memory.
        yield from ranking(load, queries, selector._store.snapshot().pool)
    yield "Add one", typical(selector.add_example, queries)

    def add_and_select(selector, query):
        selector.add_example(query | {"added by": id(selector)})
        selector.select_examples(query)

    filtering = load(where_keys=["tenant"], exclude_query=True)
    yield "Add one and select", typical(functools.partial(add_and_select, selector), queries[:11])
    yield "The same, with filters", typical(functools.partial(add_and_select, filtering), queries[:11])
    ids = iter(list(selector.list_examples())[:11])

    def delete_and_select(query):
        selector.delete_examples([next(ids)])
        selector.select_examples(query)

    yield "Delete one and select", typical(delete_and_select, queries[:11])
    yield "Close after those 54 edits", duration(seconds(selector.close))
    closings = []
    for run in range(RUNS):
        selector = load()
        selector.add_examples(query | {"run": run} for query in queries[:5])
        closings.append(seconds(selector.close))
    yield "Close after five adds", duration(statistics.median(closings))


def ranking(load, queries, pool):
    for name, value in {"where_keys": ["tenant"], "exclude_query": True, "max_per_label": 2}.items():
        yield f"Select with `{name}`", typical(load(**{name: value}).select_examples, queries)
    yield "Select with DPP", typical(load(reranker=DPP()).select_examples, queries)
    for kind in MDL, ConE:
        selector = load(reranker=kind(idle_scorer(), "Text: {text} Label: {label}"))
        yield (
            f"Select with {kind.__name__}",
            typical(selector.select_examples, queries[: 3 if len(pool.labels) == 2 else 1]),
        )
    yield '`lam="auto"`', duration(seconds(choose_lam, pool, 8))
    yield "Guided: fit", duration(seconds(fit_estimate, pool))
    for kind in "Guided", "BM25", "VoteK", "Random":
        selector = load(kind)
        if kind in ("BM25", "VoteK"):
            yield f"{kind}: first selection", duration(seconds(selector.select_examples, queries[0]))
        yield f"{kind}: select", typical(selector.select_examples, queries)


def main(data_dir, scratch):
    columns = []
    for number, (count, labels, words, served) in enumerate(POOLS):
        folder = f"{scratch}/{number}"
        with chroma_server(folder) if served else contextlib.nullcontext() as client:
            location = {"client": client} if served else {"persist_directory": folder}
            columns.append(dict(measure(count, labels, words, location)))
    heading(
        "Examples, labels, words",
        *(f"{n:,}, {labels}, {words}" + ", server" * served for n, labels, words, served in POOLS),
    )
    for work in columns[0]:
        row(work, *(column.get(work, "") for column in columns))
