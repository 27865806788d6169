"""The label estimate: its evidence, its beliefs, and what it finds out of scope."""

import json
import random
import warnings

import numpy as np
import pytest

from lc_topksd import InputError
from lc_topksd.arrays import unit
from lc_topksd.estimate import kernel, neighbours
from lc_topksd.estimate.fitting import MOST_LABELS
from lc_topksd.methods import Guided, Query
from support import WordEmbeddings, made_up

CENTRES = np.random.default_rng(0).normal(size=(40, 32))


def around(codes, noise, seed=0):
    return unit(CENTRES[codes] + noise * np.random.default_rng(seed).normal(size=(len(codes), 32)))


def rows_of(labels):
    return [{"text": f"n{n}", "label": label} for n, label in enumerate(labels)]


def beliefs(stage, pool, vectors, allowed=None):
    return list(stage.beliefs(pool, [Query("new", vector, allowed=allowed) for vector in vectors]))


def accuracy(stage, pool, vectors, labels):
    guesses = [pool.labels[belief.log_probabilities.argmax()] for belief in beliefs(stage, pool, vectors)]
    return np.mean([json.loads(guess) == label for guess, label in zip(guesses, labels, strict=True)])


@pytest.fixture
def few_shot(pool_of):
    """The accuracy with three examples a label, where "topic n" embeds as the centre of label n + shift."""

    def measure(name, descriptions=None, shift=0):
        codes, asked = np.arange(120) % 40, np.arange(800) % 40
        pool = pool_of(rows_of(map(name, codes.tolist())), around(codes, 1.6))
        pool.embed = lambda texts: unit(CENTRES[[int(text.split(" ")[1]) - shift for text in texts]])
        return accuracy(Guided(descriptions=descriptions), pool, around(asked, 1.6, 1), map(name, asked))

    return measure


@pytest.mark.slow
def test_names_and_descriptions_are_evidence_and_misleading_ones_cost_nothing(few_shot):
    without = few_shot(int)
    assert few_shot("topic_{}".format) > without + 0.07
    assert few_shot(int, {code: f"topic {code}" for code in range(40)}) > without + 0.07
    assert few_shot(int, {code: f"topic {code}" for code in range(0, 40, 2)}) > without
    assert few_shot("topic_{}".format, shift=1) == pytest.approx(without, abs=0.02)


def test_descriptions_are_a_hashable_json_option():
    stage = Guided(descriptions={2: "b", 1: "a"})
    assert {stage} == {Guided(**json.loads(json.dumps(stage.options)))} != {Guided()}
    with pytest.raises(InputError, match="descriptions"):
        Guided(descriptions=["a"])


@pytest.mark.parametrize("landmarks", [3000, 150])
@pytest.mark.slow
def test_the_kernel_learns_a_curved_boundary_with_few_landmarks_too(pool_of, monkeypatch, landmarks):
    monkeypatch.setattr(kernel, "_MOST_LANDMARKS", landmarks)
    vectors = unit(np.random.default_rng(0).normal(size=(1200, 8)))
    labels = (vectors[:, 0] * vectors[:, 1] > 0).tolist()
    pool = pool_of(rows_of(labels[:600]), vectors[:600])
    state = Guided().fit(pool)
    assert len(state["landmarks"]) <= landmarks
    without_neighbours = Guided().with_state({**state, "neighbour_weight": np.array(0.0)})
    assert accuracy(without_neighbours, pool, vectors[600:], labels[600:]) > 0.75  # A line gets half.
    backwards = Guided().fit(pool.subset(np.arange(600)[::-1]))
    assert all(np.array_equal(state[name], backwards[name]) for name in state)


@pytest.mark.parametrize("tenant_size", [12, 40, 600])
@pytest.mark.slow
def test_about_one_query_in_twenty_is_flagged_whatever_the_tenants_size(pool_of, tenant_size):
    codes, source = np.arange(600) % 4, np.random.default_rng(0)
    pool = pool_of(rows_of(codes.tolist()), around(codes, 0.5))
    stage, usual, off_topic = Guided(), [], []
    for seed in range(1, 21):
        allowed = source.permutation(600) < tenant_size
        usual += beliefs(stage, pool, around(codes[:40], 0.5, seed), allowed)
        off_topic += beliefs(stage, pool, around(np.arange(10, 20), 0.5, seed), allowed)
    assert 0.01 < np.mean([not belief.in_scope for belief in usual]) < 0.1
    assert np.mean([belief.familiarity for belief in usual]) > 0.93
    assert np.mean([belief.in_scope for belief in off_topic]) < 0.3
    assert np.mean([belief.familiarity for belief in off_topic]) < 0.4


def test_another_tenants_rows_vouch_for_nothing(pool_of):
    codes = np.arange(90) % 3
    pool, query = pool_of(rows_of(codes.tolist()), around(codes, 0.5)), unit(CENTRES[2:3])
    [everyone], [tenant], [nobody] = (beliefs(Guided(), pool, query, codes < n) for n in (3, 2, 0))
    assert everyone.in_scope
    assert (tenant.in_scope, tenant.log_probabilities[2]) == (False, -np.inf)
    assert tenant.novelty == pytest.approx(1 - (pool.vectors[codes < 2] @ query[0]).max(), abs=1e-6)
    assert (nobody.in_scope, nobody.log_probabilities, nobody.familiarity) == (False, None, 0)


def test_copies_do_not_narrow_the_scope(pool_of):
    codes = np.arange(60) % 3
    examples = [row | {"copy": copy} for copy in range(2) for row in rows_of(codes.tolist())]
    pool = pool_of(examples, np.tile(around(codes, 0.5), (2, 1)))
    assert np.mean([belief.in_scope for belief in beliefs(Guided(), pool, around(codes, 0.5, 1))]) > 0.85


@pytest.mark.parametrize("labels", ["a", "aa", "ab", "abc", "aabb"])
def test_a_tiny_pool_flags_nothing_and_warns_of_nothing(pool_of, labels):
    pool = pool_of(rows_of(labels), around(np.zeros(len(labels), int), 0.1))
    with warnings.catch_warnings(action="error"):
        [belief] = beliefs(Guided(), pool, unit(CENTRES[9:10]))
        held_out = Guided().held_out_log_probabilities(pool, np.arange(len(pool)))
    assert (belief.in_scope, belief.familiarity) == (True, 1)
    assert np.exp([belief.log_probabilities, *held_out]).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("count", [20, 200])
def test_held_out_rows_are_judged_without_themselves_and_their_copies(pool_of, count):
    source = random.Random(0)
    codes = np.arange(300) % 2
    given = [code if source.random() < 0.7 else 1 - code for code in codes.tolist()]
    examples = [row | {"copy": copy} for copy in range(2) for row in rows_of(given)]
    pool = pool_of(examples, np.tile(around(codes, 0.5), (2, 1)))
    guesses = Guided().held_out_log_probabilities(pool, np.arange(count)).argmax(axis=1)
    assert (guesses == codes[:count]).mean() > 0.9 > (guesses == given[:count]).mean()


@pytest.mark.slow
def test_a_batch_gives_each_query_its_own_belief(ticket_pool):
    queries = [Query(f"refund {row}", ticket_pool.vectors[row]) for row in range(9)]
    for query, together in zip(queries, Guided().beliefs(ticket_pool, queries), strict=True):
        [alone] = Guided().beliefs(ticket_pool, [query])
        assert alone.log_probabilities == pytest.approx(together.log_probabilities, abs=1e-3)


def test_labels_that_are_no_classes_are_refused(pool_of):
    count = MOST_LABELS + 1
    with pytest.raises(InputError, match=r"2,001 different labels.*output_key="):
        Guided().fit(pool_of(rows_of(range(count)), np.ones((count, 2))))


def test_the_saved_state_holds_no_examples_text(pool_of):
    examples = made_up(30)
    state = Guided().fit(pool_of(examples, WordEmbeddings().embed_documents([e["text"] for e in examples])))
    assert [name for name, array in state.items() if array.dtype.kind not in "fiu"] == ["labels"]


@pytest.mark.parametrize("distinct", [1, 3000])
def test_a_large_search_for_neighbours_finds_nearly_all(monkeypatch, distinct):
    source = np.random.default_rng(0)
    drawn = source.normal(size=(60, 24))[source.integers(60, size=3000)] + 0.6 * source.normal(
        size=(3000, 24)
    )
    vectors = unit(drawn[np.arange(3000) % distinct]).astype(np.float32)
    pool, queries = vectors[:2700], vectors[2700:]
    exact = list(neighbours.nearest_rows(pool, queries))
    monkeypatch.setattr(neighbours, "_MOST_PAIRS", 0)
    monkeypatch.setattr(neighbours, "_MOST_EXACT_QUERIES", 0)
    found = list(neighbours.nearest_rows(pool, queries))
    assert {len(set(rows.tolist())) for rows in found} == {16}
    cosines = [np.vecdot(pool[np.array(rows)], queries[:, None]) for rows in (exact, found)]
    assert (cosines[1] >= cosines[0][:, -1:] - 1e-6).mean() > 0.97
