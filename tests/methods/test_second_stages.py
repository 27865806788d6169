"""Each second stage against a literal statement of it, with a real LM, inside a stock template."""

import pickle
from unittest import mock

import numpy as np
import pytest
from langchain_core.prompts import ChatPromptTemplate, FewShotPromptTemplate, PromptTemplate

from lc_topksd import DPP, MDL, ConE, InputError, LocalE, TopKSDExampleSelector
from literal import entropy, plain_label_scores, plain_log_probability, softmax, topk_sd_vectors
from support import WordEmbeddings, made_up

LINE = PromptTemplate.from_template("Ticket: {text} Team: {label}")
QUERY = {"text": "I was charged for a parcel that never came"}


def assert_prompt_shows(expected, examples, **options):
    selector = TopKSDExampleSelector.from_examples(examples, k=len(expected), **options)
    prompt = FewShotPromptTemplate(
        example_selector=selector, example_prompt=LINE, suffix="{question}", input_variables=["question"]
    )
    assert prompt.format(question=QUERY["text"]) == "\n\n".join(
        [*(LINE.format(**e) for e in expected), QUERY["text"]]
    )


def candidates(examples, count):
    return TopKSDExampleSelector.from_examples(examples, k=count).select_examples(QUERY)


@pytest.mark.slow
def test_mdl_and_local_e(short_tickets, scorer, plain_lm):
    seen = []

    class Watched(MDL):
        def subsets(self, shortlist):
            seen[:] = super().subsets(shortlist)
            return seen

    examples = [
        example for example in short_tickets if example["label"] in ("billing", "shipping", "returns")
    ]
    shortlist = candidates(examples, 9)
    watched = Watched(scorer, LINE, window=4)
    TopKSDExampleSelector.from_examples(examples, k=3, candidates=9, reranker=watched).select_examples(QUERY)
    assert seen[0] == [0, 1, 2]
    assert [len(set(subset)) for subset in seen] == [3] * 4
    entropies = []
    for subset in seen:
        context = "".join(LINE.format(**shortlist[position]) + "\n\n" for position in subset)
        prompts = [
            context + LINE.format(**QUERY, label=label) for label in ("billing", "shipping", "returns")
        ]
        entropies.append(entropy(softmax(plain_label_scores(*plain_lm, prompts))))
    for kind, best in (MDL, np.argmin), (LocalE, np.argmax):
        expected = [shortlist[position] for position in seen[best(entropies)]]
        assert_prompt_shows(expected, examples, candidates=9, reranker=kind(scorer, LINE, window=4))


@pytest.mark.slow
def test_cone(short_tickets, scorer, plain_lm):
    model, tokenizer = plain_lm

    def surprise(example):
        context = LINE.format(**example) + "\n\n"
        tokens = tokenizer(f"{context}Ticket: {QUERY['text']} Team:")["input_ids"]
        return -plain_log_probability(
            model, tokens, len(tokens) - len(tokenizer(f"Ticket: {QUERY['text']} Team:")["input_ids"])
        )

    expected = sorted(candidates(short_tickets, 12), key=surprise)[:4]
    assert_prompt_shows(expected, short_tickets, candidates=12, reranker=ConE(scorer, LINE))


@pytest.mark.slow
def test_dpp(short_tickets, embed):
    shortlist = candidates(short_tickets, 30)
    pulled, pull = topk_sd_vectors(
        embed([e["text"] for e in short_tickets]), [e["label"] for e in short_tickets], 0.7
    )
    vectors = pulled[[short_tickets.index(example) for example in shortlist]]
    relevance = (vectors @ pull(embed([QUERY["text"]])[0]) + 1) / 2
    quality = np.exp((relevance - relevance.max()) / 0.2)
    kernel = np.outer(quality, quality) * (vectors @ vectors.T + 1) / 2
    chosen = []
    for _ in range(8):
        options = [[*chosen, item] for item in range(30) if item not in chosen]
        chosen = max(options, key=lambda subset: np.linalg.det(kernel[np.ix_(subset, subset)]))
    assert sorted(chosen) != list(range(8))
    assert_prompt_shows([shortlist[i] for i in sorted(chosen)], short_tickets, reranker=DPP())


@pytest.fixture(params=["dpp", "mdl", "cone"])
def reranker(request, tiny_lm):
    chat = ChatPromptTemplate([("human", "{text}"), ("ai", "{label}")])
    return {"dpp": DPP(), "mdl": MDL(tiny_lm, chat, window=3), "cone": ConE(tiny_lm, "{text} {label}")}[
        request.param
    ]


@pytest.mark.parametrize(("count", "expected"), [(3, 3), (12, 8)])
@pytest.mark.slow
def test_duplicate_vectors_and_fewer_candidates_than_k(reranker, count, expected):
    examples = [{"text": "same", "label": n % 2, "n": n} for n in range(count)]
    selector = TopKSDExampleSelector.from_examples(
        examples, WordEmbeddings(), input_keys=["text"], reranker=reranker
    )
    chosen = selector.select_examples(QUERY)
    assert len({example["n"] for example in chosen}) == expected
    assert pickle.loads(pickle.dumps(selector)).select_examples(QUERY) == chosen


@pytest.mark.slow
def test_prompts_past_the_context_window(reranker):
    examples = [*made_up(4), {"text": "long " * 1100, "label": "a"}]
    selector = TopKSDExampleSelector.from_examples(examples, WordEmbeddings(), k=5, reranker=reranker)
    assert (
        len(selector.select_examples(QUERY)) == len(selector.select_examples({"text": "long " * 1100})) == 5
    )


@pytest.mark.parametrize("kind", [MDL, ConE])
@pytest.mark.slow
def test_a_batch_takes_one_model_call_and_selects_as_single_queries_do(tiny_lm, kind):
    reranker = kind(tiny_lm, "{text} {label}")
    selector = TopKSDExampleSelector.from_examples(made_up(12), WordEmbeddings(), k=3, reranker=reranker)
    queries = [{"text": text} for text in ("a1 w3", "long " * 1100, "b2 w7", "c0 w1")]
    expected = [selector.select_examples(query) for query in queries]
    engine = reranker.scorer.engine
    with mock.patch.object(engine, "readings", wraps=engine.readings) as readings:
        assert selector.select_examples_batch(queries) == expected
    assert readings.call_count == 1


def test_a_subclass_with_its_own_choose_is_called_in_a_batch():
    class Last(MDL):
        def choose(self, shortlist):
            return [len(shortlist.examples) - 1]

    examples, options = made_up(5), {"k": 1, "reranker": Last("never-loaded", "{text} {label}")}
    selector = TopKSDExampleSelector.from_examples(examples, WordEmbeddings(), **options)
    *_, farthest = TopKSDExampleSelector.from_examples(examples, WordEmbeddings()).select_examples(QUERY)
    assert selector.select_examples_batch([QUERY, QUERY]) == [[farthest], [farthest]]


def test_filters_and_caps_hold_after_a_second_stage(reranker):
    examples = made_up(20, tenant=1) + made_up(20, seed=1, tenant=2)
    selector = TopKSDExampleSelector.from_examples(
        examples, WordEmbeddings(), k=3, reranker=reranker, where={"tenant": 2}, max_per_label=1
    )
    assert sorted((e["tenant"], e["label"]) for e in selector.select_examples(QUERY)) == [
        (2, "a"),
        (2, "b"),
        (2, "c"),
    ]


@pytest.mark.parametrize(
    ("kind", "line", "cause"),
    [
        (MDL, "{text}", "never shows"),
        (MDL, "{why} {label}", "why"),
        (ConE, "{label}: {text}", "before its label"),
    ],
)
def test_an_unusable_template_is_named(tiny_lm, kind, line, cause):
    selector = TopKSDExampleSelector.from_examples(made_up(5), WordEmbeddings(), reranker=kind(tiny_lm, line))
    with pytest.raises(InputError, match=cause):
        selector.select_examples(QUERY)
