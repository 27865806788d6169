"""Requests to a server stay within Chroma Cloud's limits, and no credential is stored."""

import inspect
import uuid

import numpy as np
import pytest
from chromadb.api.models.Collection import Collection

from lc_topksd import GuidedExampleSelector, TopKSDExampleSelector
from literal import topk_sd_vectors
from support import WordEmbeddings, made_up


@pytest.mark.slow
def test_rows_pages_and_values(chroma_server, monkeypatch):
    sizes = []

    def measured(method):
        def call(collection, *arguments, **options):
            result = method(collection, *arguments, **options)
            options = inspect.signature(method).bind(collection, *arguments, **options).arguments
            sizes.append(
                max(
                    len(options.get("ids") or ()),
                    len(result["ids"]) if isinstance(result, dict) and "ids" in result else 0,
                )
            )
            assert all(len(document.encode()) <= 16_384 for document in options.get("documents") or ())
            for fields in options.get("metadatas") or ():
                assert len(fields) <= 32
                assert not any(isinstance(value, list) for value in fields.values())
                assert max(len(str(value)) for value in fields.values()) <= 4096
            return result

        return call

    for name in "add", "upsert", "update", "delete", "get":
        monkeypatch.setattr(Collection, name, measured(getattr(Collection, name)))
    location = {"client": chroma_server.client, "collection_name": uuid.uuid4().hex}
    selector = GuidedExampleSelector.from_examples(made_up(650), WordEmbeddings(1536), **location)
    selector.sync_examples(made_up(5))
    assert len(selector) == 5
    assert max(sizes) == 300
    assert max(len(value) for value in selector.collection.metadata.values()) <= 256


def test_no_credential_reaches_the_disk(tmp_path):
    class Hosted(WordEmbeddings):
        api_key = "sk-very-secret"

        def __repr__(self):
            return f"Hosted({self.api_key})"

    TopKSDExampleSelector.from_examples(made_up(3), Hosted(), persist_directory=tmp_path).close()
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"Hosted" in written
    assert b"very-secret" not in written


@pytest.mark.slow
def test_a_first_build_indexes_each_row_once(chroma_server, monkeypatch):
    moved, update = [], Collection.update
    monkeypatch.setattr(
        Collection, "update", lambda own, ids, **rest: moved.extend(ids) or update(own, ids, **rest)
    )
    location = {"client": chroma_server.client, "collection_name": uuid.uuid4().hex}
    with TopKSDExampleSelector.from_examples(made_up(600), WordEmbeddings(), lam=0.5, **location) as selector:
        assert not moved
        selector.lam = 0.9
    assert len(moved) == 600


@pytest.mark.slow
def test_closing_after_a_few_edits_writes_only_those(chroma_server, monkeypatch):
    location = {"client": chroma_server.client, "collection_name": uuid.uuid4().hex}
    examples, touched = made_up(1500), []
    selector = TopKSDExampleSelector.from_examples(examples, WordEmbeddings(), **location)
    selector.delete_examples(list(selector.list_examples())[:1])
    selector.add_example({"text": "a new one", "label": "a"})
    with monkeypatch.context() as patch:
        for name in "upsert", "update", "delete":
            plain = getattr(Collection, name)
            patch.setattr(
                Collection,
                name,
                lambda own, ids=None, *more, plain=plain, **rest: (
                    touched.extend(ids or ()) or plain(own, ids, *more, **rest)
                ),
            )
        selector.close()
    assert len(touched) == 2
    selector = TopKSDExampleSelector.load(embeddings=WordEmbeddings(), **location)
    assert selector._store.check() == 0
    stored = selector.list_examples()
    vectors = [WordEmbeddings().vector(example["text"]) for example in stored.values()]
    true = dict(
        zip(stored, topk_sd_vectors(vectors, [e["label"] for e in stored.values()], 0.7)[0], strict=True)
    )

    def gap(collection):
        found = collection.get(include=["embeddings"])
        assert set(found["ids"]) == set(true)
        return np.linalg.norm(found["embeddings"] - [true[key] for key in found["ids"]], axis=1).max()

    assert 0.001 < gap(chroma_server.client.get_collection(location["collection_name"])) < 0.02
    assert gap(selector.collection) < 0.001


def test_a_filter_on_many_values_is_one_predicate(chroma_server, monkeypatch):
    filters, query = [], Collection.query
    monkeypatch.setattr(
        Collection, "query", lambda own, **rest: filters.append(rest["where"]) or query(own, **rest)
    )
    examples = [row | {"n": n} for n, row in enumerate(made_up(30))]
    location = {"client": chroma_server.client, "collection_name": uuid.uuid4().hex}
    selector = TopKSDExampleSelector.from_examples(
        examples, WordEmbeddings(), k=20, where={"n": list(range(9))}, search="index", **location
    )
    assert sorted(each["n"] for each in selector.select_examples({"text": "a0"})) == list(range(9))
    assert [[list(test) for test in where.values()] for where in filters] == [[["$in"]]]


def test_an_example_longer_than_a_document_is_still_found(chroma_server):
    long = {"text": "a0 w3", "label": "a", "body": "x" * 300_000}
    location = {"client": chroma_server.client, "collection_name": uuid.uuid4().hex}
    selector = TopKSDExampleSelector.from_examples(
        [long, *made_up(5)], WordEmbeddings(), k=1, input_keys=["text"], search="index", **location
    )
    assert selector.select_examples({"text": "a0 w3"}) == [long]
    assert selector._store.check() == 0


def test_chroma_sends_no_telemetry():
    """Our embedded clients keep Chroma's default settings, so that the host's own can open beside them."""
    from chromadb.telemetry.product.posthog import Posthog

    assert Posthog.capture.__code__.co_names == ()
