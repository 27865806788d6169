"""The short cuts for large pools and many labels choose what sorting everything would."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lc_topksd.arrays import unit
from lc_topksd.examples import Schema
from lc_topksd.methods.best import within_quota
from lc_topksd.methods.pipeline import Pipeline
from lc_topksd.methods.stage import FLOAT32_ERROR, Query
from lc_topksd.methods.topk_sd import TopKSD
from lc_topksd.pool import Pool
from lc_topksd.rounded import Rounded

SCHEMA = Schema(("text",), id_key="id")


def drawn_pool(ids, labels, seed):
    source = np.random.default_rng(seed)
    examples = [
        {"id": n, "text": f"Text {n % 7}", "label": label, "tenant": tenant}
        for n, (label, tenant) in zip(
            ids, source.integers([labels, 3], size=(len(ids), 2)).tolist(), strict=True
        )
    ]
    # Few distinct vectors, so that ties are common.
    vectors = unit(source.normal(size=(len(ids) // 2 + 1, 6)))[
        source.integers(len(ids) // 2 + 1, size=len(ids))
    ]
    return Pool(SCHEMA.entries(examples), vectors.astype(np.float32))


LARGE = drawn_pool(range(3000), labels=40, seed=0)


@given(
    seed=st.integers(0, 99),
    k=st.integers(1, 9),
    quota=st.sampled_from([(0, None), (0, 1), (0, 2), (1, None), (2, 3)]),
    tenants=st.sampled_from([{}, {"tenant": [1]}]),
    lam=st.sampled_from([0, 0.5, 1]),
)
def test_quotas_among_many_labels(seed, k, quota, tenants, lam):
    stage, allowed = TopKSD(lam), LARGE.allowed(tenants)
    query = Query("", unit(np.random.default_rng(seed).normal(size=6)), allowed=allowed)
    rows = np.arange(len(LARGE)) if allowed is None else np.flatnonzero(allowed)
    ranked = rows[np.lexsort((LARGE.id_order[rows], -np.vecdot(*stage.space(LARGE, rows, query)).round(12)))]
    [selection] = Pipeline(k, min_per_label=quota[0], max_per_label=quota[1]).select(stage, LARGE, [query])
    assert selection.rows == ranked[within_quota(LARGE.codes[ranked].tolist(), k, *quota)].tolist()


@given(st.lists(st.tuples(st.sets(st.integers(0, 20)), st.sets(st.integers(0, 20))), min_size=1, max_size=4))
def test_an_edited_pool_knows_what_a_new_one_would(edits):
    pool = drawn_pool(range(12), labels=3, seed=0)
    expected = {entry.id: entry for entry in pool.entries}
    for seed, (written, deleted) in enumerate(edits, 1):
        pool.allowed({"tenant": [0]}, "text 3")
        new, gone = drawn_pool(sorted(written), 5, seed), [str(n) for n in deleted - written]
        pool = pool.edited(new, gone)
        expected = {key: e for key, e in expected.items() if key not in gone} | {e.id: e for e in new.entries}
        assert sorted(pool.entries, key=str) == sorted(expected.values(), key=str)
        np.testing.assert_allclose(pool.centroids, Pool(pool.entries, pool.vectors).centroids, atol=1e-12)
        examples = [json.loads(entry.document) for entry in pool.entries]
        assert pool.allowed({"tenant": [0, 2]}, "TEXT 3!").tolist() == [
            example["tenant"] != 1 and example["text"] != "Text 3" for example in examples
        ]


def wide_pool(ids, crowding, seed):
    """Large enough to be searched in 8 bits. `crowding` pushes all vectors into one narrow cone."""
    source = np.random.default_rng(seed)
    labels = source.integers(6, size=len(ids)).tolist()
    examples = [{"id": n, "text": f"Text {n}", "label": label} for n, label in zip(ids, labels, strict=True)]
    centres = np.random.default_rng(0).normal(size=(7, 384))
    vectors = source.normal(size=(len(ids), 384)) + 0.5 * centres[labels] + crowding * centres[6]
    return Pool(SCHEMA.entries(examples), unit(vectors).astype(np.float32))


@pytest.mark.parametrize("crowding", [0, 8])
@pytest.mark.parametrize("lam", [0.3, 0.7, 1])
def test_a_large_pool_selects_exactly_through_its_edits(crowding, lam):
    pool, stage, source = wide_pool(range(3000), crowding, seed=1), TopKSD(lam), np.random.default_rng(2)
    vectors = dict(zip((entry.id for entry in pool.entries), pool.vectors, strict=True))
    for step in range(12):
        fresh = Pool(pool.entries, np.array([vectors[entry.id] for entry in pool.entries]))
        queries = [Query("", unit(vector)) for vector in wide_pool(range(2), crowding, 100 + step).vectors]
        exact = [np.vecdot(*stage.space(fresh, np.arange(len(fresh)), query)) for query in queries]
        [alone], together = stage.scores(pool, queries[:1], 8), list(stage.scores(pool, queries, 8))
        for scores, true in zip([alone, *together], [exact[0], *exact], strict=True):
            assert np.abs(scores.rough - true).max() <= scores.error < 0.1
        best = [np.argsort(-scores)[:8].tolist() for scores in exact]
        assert Pipeline().select(stage, pool, queries[:1])[0].rows == best[0]
        assert [selection.rows for selection in Pipeline().select(stage, pool, queries)] == best
        ids = source.choice(3100, 9, replace=False).tolist()
        written = wide_pool(ids[: step % 7], crowding, 200 + step)
        vectors.update(zip((entry.id for entry in written.entries), written.vectors, strict=True))
        pool = pool.edited(written, [str(n) for n in ids[7:]] if step else [])
    np.testing.assert_array_equal(pool.vectors, [vectors[entry.id] for entry in pool.entries])


@given(seed=st.integers(0, 999), dimensions=st.integers(1, 70), spike=st.sampled_from([0, 5, 1000]))
def test_rounded_products_are_within_their_error(seed, dimensions, spike):
    source = np.random.default_rng(seed)
    drawn = source.normal(size=(300, dimensions)) + spike * (source.random((300, dimensions)) < 0.05)
    vectors = unit(np.vstack([drawn, np.sign(drawn[:5]), np.ones(dimensions)])).astype(np.float32)
    rounded = Rounded(vectors)
    for query in vectors[-8:].astype(np.float64):
        products, error = rounded.products(query)
        assert np.abs(products - vectors @ query).max() <= error + FLOAT32_ERROR < 0.05


def test_a_small_edit_does_not_copy_the_vectors():
    pool, written = wide_pool(range(3000), 0, seed=1), wide_pool([7, 4000], 0, seed=2)
    query = Query("", unit(written.vectors[0]))
    Pipeline().select(TopKSD(), pool.edited(written, []), [query])
    Pipeline().select(TopKSD(), pool, [query])
    tracemalloc.start()
    edited = pool.edited(written, ["8"])
    [selection] = Pipeline().select(TopKSD(), edited, [query])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert edited.entries[selection.rows[0]].id == "7"
    assert peak < pool.vectors.nbytes / 2
