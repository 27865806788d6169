"""What goes wrong with hosted models never passes for a result."""

import contextlib
import json
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from langchain_core.runnables import RunnableLambda

from lc_topksd import InputError, ModelError
from lc_topksd.lm import chat
from lc_topksd.prompts import Prompt
from lc_topksd.prompts.scored import ScoredPrompt
from support import WordEmbeddings, start_python, tickets
from topksd_eval import evaluate

TRUTH = {row["text"]: row["label"] for row in tickets("test")}


class Endpoint(BaseHTTPRequestHandler):
    """Answers as `server.behave` says: with a status, a text, and why it ended."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        status, text, ending = self.server.behave(request)
        choice = {"index": 0, "finish_reason": ending, "message": {"role": "assistant", "content": text}}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        reply = {"choices": [choice]} if status == 200 else {"error": {"message": text}}
        with contextlib.suppress(BrokenPipeError):  # The client gave up on a stalled call.
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def right(request):
    return 200, TRUTH[request["messages"][-1]["content"]], "stop"


@pytest.fixture
def serve(monkeypatch, empty_cache):
    """Starts an endpoint, which `openai:` models then call."""
    servers = []

    def start(behave):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Endpoint))
        server.requests, server.behave = [], behave
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_API_BASE", f"http://127.0.0.1:{server.server_port}/v1")
        return server

    monkeypatch.setenv("OPENAI_API_KEY", "none")
    empty_cache()
    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = {"chat_model": "openai:m", "methods": ["topk"], "limit": 8, "embeddings": WordEmbeddings()}
    return lambda **settings: evaluate(**usual | settings)


def test_another_endpoint_or_function_of_the_same_name_is_asked(serve, run):
    def saying(label):
        return RunnableLambda(lambda _: label)

    serve(right)
    assert run(out="first").results[0]["accuracy"] == 1
    serve(lambda _: (200, "account", "stop"))
    assert {p.predicted for p in run().predictions} == {"account"}
    with pytest.raises(InputError, match="openai:m"):
        run(out="first")
    for label in "billing", "product":
        assert {p.predicted for p in run(chat=saying(label)).predictions} == {label}


def test_a_run_of_unreadable_replies_stops_and_shows_one(serve, run):
    serve(lambda _: (200, "I would rather not say.", "stop"))
    with pytest.raises(ModelError, match="rather not say"):
        run(limit=40)


def test_failures_make_no_difference_between_methods(serve, run):
    def fails_with_long_prompts(request):
        is_unlucky = len(request["messages"]) > 2 and len(request["messages"][-1]["content"]) % 3 == 0
        return (400, "Too long", "") if is_unlucky else right(request)

    serve(fails_with_long_prompts)
    topk, zero_shot = run(methods=["topk", "zero-shot"], limit=30).results
    assert (topk["errors"] > 3, zero_shot["against_topk"]["difference"]) == (True, 0)


def test_a_reasoning_model_works_with_no_flag(serve, run):
    serve(
        lambda request: (
            (400, "Unsupported value: 'temperature'", "") if "temperature" in request else right(request)
        )
    )
    assert run().results[0]["accuracy"] == 1


def test_a_reply_that_was_cut_off_is_not_cached(serve, run):
    server = serve(lambda _: (200, "", "length"))
    with pytest.raises(ModelError, match="cut off"):
        run()
    server.behave = right
    assert run().results[0]["accuracy"] == 1


def test_a_lasting_429_is_tried_four_times(serve, run):
    server = serve(lambda _: (429, "Slow down", ""))
    with pytest.raises(ModelError, match="429"):
        run(limit=1)
    assert len(server.requests) == 4


def test_a_stalled_call_ends(run, monkeypatch):
    monkeypatch.setattr(chat, "REPLY_SECONDS", 0.5)
    calls, over = [], threading.Event()

    def stalls_once(messages):
        calls.append(messages)
        if calls[0] is messages:
            over.wait(60)
        return "billing"

    errors = [p.error for p in run(chat=RunnableLambda(stalls_once)).predictions if p.error]
    over.set()
    assert errors == ["The model gave no reply in 0.5 seconds."]


@pytest.mark.slow
def test_one_ctrl_c_stops_the_work(serve, tmp_path):
    over = threading.Event()
    server = serve(lambda request: (over.wait(100), right(request))[1])
    code = "import sys; from topksd_eval import evaluate; evaluate(chat_model='openai:m', out=sys.argv[1])"
    process = start_python(f"import signal; signal.signal(2, signal.default_int_handler); {code}", tmp_path)
    while len(server.requests) < 8 and process.poll() is None:
        time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    over.set()
    assert (len(server.requests), process.returncode) == (8, -signal.SIGINT)


def test_an_embedder_whose_vectors_vary_a_little_is_cached_and_resumes(run, empty_cache):
    class Hosted(WordEmbeddings):
        def vector(self, text):
            plain = super().vector(text)
            return plain / np.linalg.norm(plain) + noise.normal(0, 3e-5, self.size)

    empty_cache()
    noise, embedders = np.random.default_rng(0), [Hosted(256) for _ in range(3)] + [Hosted(256, "another")]
    for embeddings, out in zip(embedders, "aabc", strict=True):
        run(chat_model=None, model=None, embeddings=embeddings, out=out)
    assert [len(each.embedded) for each in embedders] == [309, 1, 1, 309]


@pytest.mark.slow
@pytest.mark.parametrize(
    "opening",
    [
        "{% if enable_thinking is defined and not enable_thinking %}<think>\n\n</think>\n\n{% endif %}",
        "<think>\n",
    ],
    ids=["optional", "forced"],
)
def test_a_label_is_scored_after_the_thoughts(tiny_lm, opening):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny_lm)
    tokenizer.chat_template = "{{ messages[-1].content }}<assistant>" + opening + "{{ '' }}"
    [text] = (
        ScoredPrompt.of(Prompt(["text"], ["a"]), chat_tokenizer=tokenizer)
        .choices([], {"text": "x"}, ["a"])
        .texts
    )
    assert text.endswith("x<assistant><think>\n\n</think>\n\na")
