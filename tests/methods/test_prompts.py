"""The prompt as a value, and the models that answer it."""

import dataclasses

import pytest
from langchain_core.runnables import RunnableLambda

from lc_topksd import InputError, Scorer
from lc_topksd.lm.cached import CachedAnswerer
from lc_topksd.lm.chat import ChatAnswerer
from lc_topksd.lm.protocol import Answer, Question
from lc_topksd.lm.scoring import ScoringAnswerer
from lc_topksd.prompts import Prompt
from lc_topksd.prompts.scored import ScoredPrompt

PROMPT = Prompt(
    ["a.b"],
    ["card_lost", "top_up", 3],
    label_key="the team",
    instruction="Route {it}.",
    descriptions={"top_up": "adding {money}", 3: "the rest"},
)
EXAMPLE, QUERY = {"a.b": "my {card}", "the team": "card_lost", "tenant": "acme"}, {"a.b": "{0}"}


def test_text_and_messages_keep_users_braces_and_survive_json():
    prompt = Prompt.from_json(PROMPT.to_json())
    assert prompt == PROMPT
    assert ScoredPrompt.of(prompt).choices([EXAMPLE], QUERY, [3]).texts == [
        "Route {it}.\n3: the rest\n\nA.b: my {card}\nLabel: card lost\n\nA.b: {0}\nLabel: 3"
    ]
    assert [message["content"] for message in prompt.messages([EXAMPLE], QUERY, ["card_lost", 3])] == [
        "Route {it}. Answer with exactly one of these labels: card lost; 3. Write nothing else.\n3: the rest",
        "my {card}",
        "card lost",
        "{0}",
    ]


@pytest.mark.parametrize(
    ("reply", "label"),
    [("Card lost.", "card_lost"), ("top_up\nbecause", "top_up"), ("Team: 3", 3), ("card", None), ("", None)],
)
def test_a_reply_is_read(reply, label):
    assert PROMPT.parse(reply, QUERY, PROMPT.labels) == label


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"line": "{why} {label}"}, "why"),
        ({"line": "{text"}, "Cannot read"),
        ({"words": ["one"]}, "1 words"),
        ({"words": {"a": "b"}}, "alike"),
    ],
)
def test_an_unusable_prompt_is_named(fields, cause):
    with pytest.raises(InputError, match=cause):
        Prompt(["text"], ["a", "b"], **fields)


@pytest.mark.slow
def test_a_question_is_answered_from_its_own_labels(tiny_lm):
    questions = [Question(QUERY, [EXAMPLE]), Question(QUERY, [EXAMPLE], labels=["top_up", 3])]
    every, some = ScoringAnswerer(Scorer(tiny_lm)).answer(PROMPT, questions)
    assert (list(every.scores), list(some.scores)) == (list(PROMPT.labels), ["top_up", 3])
    assert some.predicted == max(some.scores, key=some.scores.get)
    replies = ChatAnswerer(RunnableLambda(lambda _: "card lost")).answer(PROMPT, questions)
    # A chat model may still name a stored label that the shortlist left out.
    assert [answer.predicted for answer in replies] == ["card_lost", "card_lost"]


def test_the_cache_keeps_each_answer_as_it_arrives_but_no_error(empty_cache):
    class Model:
        def answer(self, prompt, questions):
            for question in questions:
                asked.append(question.query["a.b"])
                if asked[-1] == "stop":
                    raise KeyboardInterrupt
                yield Answer(error="down") if asked[-1] == "bad" else Answer(3, {3: -0.5})

    def ask(*texts, prompt=PROMPT, name="one"):
        asked.clear()
        return CachedAnswerer(Model(), name).answer(prompt, [Question({"a.b": text}) for text in texts])

    empty_cache()
    asked = []
    with pytest.raises(KeyboardInterrupt):
        ask("good", "bad", "stop")
    assert ask("good", "bad", "bad") == [Answer(3, {3: -0.5}), Answer(error="down"), Answer(error="down")]
    assert asked == ["bad"]
    for change in {"name": "two"}, {"prompt": dataclasses.replace(PROMPT, separator="\n")}:
        ask("good", **change)
        assert asked == ["good"]
