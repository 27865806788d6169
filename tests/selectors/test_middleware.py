import asyncio

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel

from lc_topksd import TopKSDExampleSelector
from lc_topksd.middleware import FewShotMiddleware
from support import WordEmbeddings, made_up


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.calls = []

    def on_chat_model_start(self, serialized, messages, **_):
        self.calls.append([message.content for message in messages[0]])


def test_the_model_sees_the_examples_and_the_state_does_not():
    examples = made_up(9, tenant="acme") + made_up(9, seed=1, tenant="bolt")
    selector = TopKSDExampleSelector.from_examples(examples, WordEmbeddings(), k=2, where_keys=["tenant"])
    middleware = FewShotMiddleware(selector, lambda request: request.runtime.context)
    agent = create_agent(
        FakeListChatModel(responses=["a"]), system_prompt="Classify.", middleware=[middleware]
    )
    listener, state = Listener(), {"messages": [("user", "a0 {text}")]}
    options = {"config": {"callbacks": [listener]}, "context": {"tenant": "bolt"}}
    for result in agent.invoke(state, **options), asyncio.run(agent.ainvoke(state, **options)):
        assert [message.content for message in result["messages"]] == ["a0 {text}", "a"]
    chosen = selector.select_examples({"text": "a0 {text}", "tenant": "bolt"})
    turns = [example[key] for example in chosen for key in ("text", "label")]
    assert listener.calls == [["Classify.", *turns, "a0 {text}"]] * 2
