"""TopKSDExampleSelector against SemanticSimilarityExampleSelector on langchain-chroma, on Banking77."""

import asyncio
import functools
import random
import shutil
import statistics
import time

import numpy as np
from langchain_chroma import Chroma
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import SemanticSimilarityExampleSelector
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langchain_huggingface import HuggingFaceEmbeddings

from benchmarks.measuring import RUNS, alternating, compared, heading, in_new_process, medians, row
from lc_topksd import MiniLMEmbeddings, TopKSDExampleSelector
from topksd_eval.data import load_task

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
OUR_START = """
import sys
from lc_topksd import TopKSDExampleSelector
TopKSDExampleSelector.load(sys.argv[1]).select_examples({"text": "Where is my card?"})
"""
PEER_START = f"""
import sys
from langchain_chroma import Chroma
from langchain_core.example_selectors import SemanticSimilarityExampleSelector
from langchain_huggingface import HuggingFaceEmbeddings
store = Chroma(persist_directory=sys.argv[1], embedding_function=HuggingFaceEmbeddings(model_name="{MODEL}"))
SemanticSimilarityExampleSelector(vectorstore=store, k=8).select_examples({{"text": "Where is my card?"}})
"""


class Known(Embeddings):
    """Takes embedding out of a measurement."""

    def __init__(self, model, texts):
        self.model, self.vectors = model, dict(zip(texts, model.embed_documents(texts), strict=True))

    def embed_documents(self, texts):
        return self.model.embed_documents(texts)

    def embed_query(self, text):
        return self.vectors[text]


class Hosted(Embeddings):
    """Takes 50 ms for a call of any size, and counts its calls."""

    symmetric = True

    def __init__(self, known):
        self.known, self.calls = known, []

    def look_up(self, text):
        return self.known.vectors.get(text) or self.known.model.embed_query(text)

    def embed_documents(self, texts):
        self.calls.append(len(texts))
        time.sleep(0.05)
        return [self.look_up(text) for text in texts]

    async def aembed_documents(self, texts):
        self.calls.append(len(texts))
        await asyncio.sleep(0.05)
        return [self.look_up(text) for text in texts]

    def embed_query(self, text):
        return self.embed_documents([text])[0]

    async def aembed_query(self, text):
        return (await self.aembed_documents([text]))[0]


def compare_hosted(selectors, hosted, queries):
    """Ours and then the peer, each inside a prompt template."""
    line = PromptTemplate.from_template("{text} {label}")
    prompts = [
        FewShotPromptTemplate(
            example_selector=selector, example_prompt=line, suffix="{text}", input_variables=["text"]
        )
        for selector in selectors
    ]
    heading("With an embedder that takes 50 ms a call", "lc-topksd", "LangChain", "Ratio", "Calls")
    compared("One caller", *alternating([prompt.invoke for prompt in prompts], queries[:20]), "1 and 1")
    for name, work in (
        ("batch", lambda prompt: prompt.batch(queries)),
        ("abatch", lambda prompt: asyncio.run(prompt.abatch(queries))),
    ):
        calls = [], []

        def counted(prompt, counts, work=work):
            hosted.calls.clear()
            work(prompt)
            counts.append(len(hosted.calls))

        times = medians(*(functools.partial(counted, *each) for each in zip(prompts, calls, strict=True)))
        counts = " and ".join(str(statistics.median(each)) for each in calls)
        compared(f"`prompt.{name}` of {len(queries)}", *times, counts)


def main(data_dir, scratch):
    dataset = load_task("banking77", data_dir)
    examples = [entry.example for entry in dataset.train.entries[:10_000]]
    queries = [{"text": entry.text} for entry in dataset.test.entries]
    random.Random(0).shuffle(queries)
    texts = [query["text"] for query in queries[:500]]
    theirs = HuggingFaceEmbeddings(model_name=MODEL)
    known = Known(MiniLMEmbeddings(), texts)
    cosines = np.vecdot(list(known.vectors.values()), theirs.embed_documents(list(known.vectors)))

    numbers, peer_folder = iter(range(RUNS)), f"{scratch}/peer{RUNS - 1}"

    def build(folder="ours", embeddings=None, afresh=True):
        if afresh:
            shutil.rmtree(f"{scratch}/{folder}", ignore_errors=True)
        TopKSDExampleSelector.from_examples(
            examples, embeddings, persist_directory=f"{scratch}/{folder}"
        ).close()

    def build_peer():
        """In a new folder each time, as Chroma keeps the old one open. The last is the one that stays."""
        options = {"k": 8, "input_keys": ["text"], "persist_directory": f"{scratch}/peer{next(numbers)}"}
        SemanticSimilarityExampleSelector.from_examples(examples, theirs, Chroma, **options)

    def peer_with(embeddings):
        store = Chroma(persist_directory=peer_folder, embedding_function=embeddings)
        return SemanticSimilarityExampleSelector(vectorstore=store, k=8, input_keys=["text"])

    def one_by_one(selector):
        return lambda some: [selector.select_examples(query) for query in some]

    def per_query(ours, peer):
        times = alternating(
            [one_by_one(ours), one_by_one(peer)], [queries[n : n + 50] for n in range(0, 500, 50)]
        )
        return [each / 50 for each in times]

    heading("Work", "lc-topksd", "LangChain", "Ratio")
    our_build, fast_build, peer_build = medians(build, lambda: build("fast", "fast"), build_peer)
    compared("First build of a persisted store", our_build, peer_build)
    compared('The same with `"fast"`', fast_build, peer_build)
    fast = TopKSDExampleSelector.load(f"{scratch}/fast")
    ours, peer = TopKSDExampleSelector.load(f"{scratch}/ours"), peer_with(theirs)
    compared("One selection", *per_query(ours, peer))
    compared('The same with `"fast"`', *per_query(fast, peer))
    bare = TopKSDExampleSelector.load(f"{scratch}/ours", known), peer_with(known)
    compared("One selection, embedding taken out", *per_query(*bare))
    batches = [ours.select_examples_batch, fast.select_examples_batch, one_by_one(peer)]
    our_batch, fast_batch, peer_batch = alternating(batches, [queries[500:1500]] * RUNS)
    compared("A batch of 1,000", our_batch, peer_batch)
    compared('The same with `"fast"`', fast_batch, peer_batch)
    starts = [
        in_new_process(*start)
        for _ in range(RUNS)
        for start in ((OUR_START, f"{scratch}/ours"), (PEER_START, peer_folder))
    ]
    (our_time, our_peak), (peer_time, peer_peak) = (np.median(starts[n::2], axis=0) for n in (0, 1))
    compared("New process to first selection", our_time, peer_time)
    row("Its peak memory", f"{our_peak:.0f} MB", f"{peer_peak:.0f} MB", f"{peer_peak / our_peak:.2f}x")
    # LangChain embeds and adds every example again, so its first build stands in for its second.
    compared("Building again with nothing changed", *medians(lambda: build(afresh=False)), peer_build)
    hosted = Hosted(known)
    selectors = TopKSDExampleSelector.load(f"{scratch}/ours", hosted), peer_with(hosted)
    compare_hosted(selectors, hosted, queries[:200])
    print(f"\nLowest cosine between the two embedders' vectors: {cosines.min():.7f}")
