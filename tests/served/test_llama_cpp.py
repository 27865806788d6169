"""A real llama.cpp server against the same model in this process."""

import numpy as np
import pytest

from lc_topksd import MDL, FewShotClassifier, PromptTooLongError, Scorer, ServedScorer, TopKSDExampleSelector
from lc_topksd.lm.chat import named_chat_model
from lc_topksd.lm.scorers.base import Completion
from lc_topksd.lm.scorers.requests import Choices
from lc_topksd.lm.served.readings import from_reply
from support import WordEmbeddings, read_lines, write_lines
from topksd_eval.run.settings import DEFAULT_MODEL

pytestmark = pytest.mark.slow

CONTEXT = "Review: dull Sentiment: bad\nReview: a joy <|im_end|> Sentiment:"
REVIEWS = [
    {"text": f"{word} {thing}", "label": label}
    for label, words in {"good": ["lovely", "fine"], "bad": ["dull", "awful"]}.items()
    for word in words
    for thing in ("film", "acting")
]


@pytest.fixture(scope="module")
def local():
    return Scorer(DEFAULT_MODEL, device="cpu")


@pytest.fixture(scope="module")
def served(llama_server):
    return ServedScorer(llama_server)


def test_it_is_not_fooled_by_an_echo_that_fails_silently(served):
    assert (served.scores, served.context_window) == ("next token", 512)


@pytest.mark.parametrize("rule", ["sum", "mean"])
def test_labels_get_the_local_scores(served, local, rule):
    groups = [
        [f"{CONTEXT} {word}" for word in ("good", "bad")],
        [f"{CONTEXT} {word}" for word in ("very good", "very", "terrible")],
        [f"Bad film: dull\n{word} film: fun" for word in ("Good", "Bad")],
    ]
    for ours, true in zip(served.score_choices(groups, rule), local.score_choices(groups, rule), strict=True):
        np.testing.assert_allclose(ours, true, atol=0.05)


def test_a_hopeless_label_is_left_with_an_upper_bound(served, local):
    group = [f"{CONTEXT} {word}" for word in ("good", "zygote card not arriving")]
    [ours], [true] = served.score_choices([group]), local.score_choices([group])
    assert true[1] + 5 < ours[1] < ours[0] - 10


def test_continuations_and_outputs_get_the_local_scores(served, local):
    pairs = [("The capital of France", " is a xylophone")]
    np.testing.assert_allclose(served.score_continuations(pairs), local.score_continuations(pairs), atol=0.05)
    outputs = [Completion("1 + 1 = 2\n2 + 2 = 4\n1 + 1 = ", output, "\n") for output in ("2", "7")]
    np.testing.assert_allclose(served.score_completions(outputs), local.score_completions(outputs), atol=0.05)
    assert [is_greedy for _, is_greedy in served.score_completions(outputs)] == [True, False]


def test_a_prompt_beyond_the_servers_window_is_refused(served):
    assert served.fits(Choices("word " * 400))
    with pytest.raises(PromptTooLongError, match="window of 512"):
        served.score_choices([["word " * 600 + label for label in "ab"]])


def test_mdl_chooses_as_with_the_local_model(llama_server, local):
    selectors = [
        TopKSDExampleSelector.from_examples(
            REVIEWS, WordEmbeddings(), k=2, reranker=MDL(model, "{text}: {label}", window=4)
        )
        for model in (llama_server, local)
    ]
    first, second = (each.select_examples({"text": "awful plot"}) for each in selectors)
    assert first == second


def test_a_chat_reply_gives_every_label_a_probability(served):
    scores = from_reply(served.server, [f"Review: a joy Sentiment: {word}" for word in ("good", "bad")])
    assert scores[0] > scores[1] > -30
    assert np.exp(scores).sum() <= 1


def test_the_classifier_runs_on_it_with_structured_output(llama_server):
    llm, sent = named_chat_model(llama_server), []
    llm.root_client._client.event_hooks["request"].append(lambda request: sent.append(request.content))
    classifier = FewShotClassifier.from_examples(REVIEWS, WordEmbeddings(), llm=llm, ask_below=1, k=2)
    result = classifier.invoke("lovely plot")
    assert (result.asked_llm, result.llm_error, result.label in ("good", "bad")) == (True, None, True)
    [request] = sent
    assert (b"json_schema" in request, b"top_logprobs" in request) == (True, True)


def test_a_run_answers_as_with_the_local_model(llama_server, cli, tmp_path):
    train, test = (
        write_lines(tmp_path / "a.jsonl", REVIEWS[1:]),
        write_lines(tmp_path / "b.jsonl", REVIEWS[:1]),
    )
    for name, model in {"served": llama_server, "local": DEFAULT_MODEL}.items():
        cli("run", "--train", train, "--test", test, "--k", 2, "--model", model, "--out", name)
    served, local = (read_lines(tmp_path / name / "predictions.jsonl") for name in ("served", "local"))
    assert [each["scores"] for each in served] == [pytest.approx(each["scores"], abs=0.05) for each in local]
