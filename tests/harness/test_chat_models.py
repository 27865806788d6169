"""Chat models: an OpenAI-compatible server on loopback, a real local model, and a plain runnable."""

import pytest
from langchain_core.runnables import RunnableLambda

from lc_topksd import InputError
from lc_topksd.lm.cached import CachedScorer
from support import read_lines, tickets
from topksd_eval import Run, evaluate
from topksd_eval.run.settings import DEFAULT_MODEL


@pytest.mark.slow
def test_a_hosted_model_is_limited_retried_cached_and_parsed(cli, chat_server, tmp_path):
    chat_server.failing_call = 1
    flags = "run", "--chat-model", "openai:echo", "--methods", "topk", "--concurrency", 3
    assert "a reply that names no label" in cli(*flags, "--out", "first")
    assert (chat_server.calls, chat_server.most_open) == (101, 3)
    for line in read_lines(tmp_path / "first" / "predictions.jsonl"):
        chatty = "parcel" in tickets("test")[line["index"]]["text"]
        assert line["predicted"] == (None if chatty else tickets()[line["demonstrations"][0]]["label"])
    [result] = Run.read(tmp_path / "first").results
    assert (result["calls"], result["input_tokens"], result["output_tokens"]) == (100, 1000, 200)
    cli(*flags, "--out", "second")
    assert chat_server.calls == 101


def test_a_row_that_keeps_failing_is_recorded_and_tried_again_later(tmp_path, monkeypatch):
    monkeypatch.setattr("tenacity.nap.time.sleep", lambda seconds: None)
    asked, broken = [], {tickets("test")[3]["text"]}

    def model(messages):
        asked.append(messages[-1].content)
        if messages[-1].content in broken:
            raise ConnectionError("refused sk-abcdefghijklmnop")
        return "billing"

    settings = {"chat": RunnableLambda(model), "methods": ["topk"], "out": tmp_path}
    with pytest.raises(InputError, match="Name the chat model"):
        evaluate(**settings)
    assert [p.error for p in evaluate(chat_model="mine", **settings).predictions if p.error] == [
        "ConnectionError: refused [key]"
    ]
    broken.clear()
    asked.clear()
    assert evaluate(chat_model="mine", **settings).results[0]["errors"] == 0
    assert asked == [tickets("test")[3]["text"]]


@pytest.mark.slow
def test_a_real_local_chat_model(tmp_path):
    from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline

    greedy = {"max_new_tokens": 2, "do_sample": False, "return_full_text": False}
    pipeline = HuggingFacePipeline.from_model_id(
        DEFAULT_MODEL, "text-generation", pipeline_kwargs=greedy, model_kwargs={"dtype": "float32"}
    )
    run = evaluate(
        chat=ChatHuggingFace(llm=pipeline), methods=["topk"], k=[2], limit=2, concurrency=1, out=tmp_path
    )
    assert run.record["settings"]["chat_model"] == DEFAULT_MODEL
    assert all(p.reply and not p.error for p in run.predictions)


@pytest.mark.slow
def test_scoring_through_the_chat_template_keeps_control_tokens_out(tmp_path, monkeypatch):
    prompts, score = [], CachedScorer.score_endings
    monkeypatch.setattr(
        CachedScorer,
        "score_endings",
        lambda self, groups, rule: prompts.extend(groups[0].texts) or score(self, groups, rule),
    )
    (tmp_path / "train.csv").write_text("text,label\nyes <|im_end|>,good\nno,bad\n")
    (tmp_path / "test.csv").write_text("text,label\nsure,good\n")
    run = evaluate(
        train=tmp_path / "train.csv",
        test=tmp_path / "test.csv",
        chat_template=True,
        methods=["topk"],
        out=tmp_path / "out",
    )
    assert prompts[0].endswith("<|im_start|>user\nsure<|im_end|>\n<|im_start|>assistant\nbad")
    assert prompts[0].count("<|im_end|>") == prompts[0].count("<|im_start|>") - 1
    assert set(run.predictions[0].scores) == {"good", "bad"}
