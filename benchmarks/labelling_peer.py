"""The peer of the suite `labelling`: LangChain's selector, and the LLM's quickest way to a label.

Prompts of like length share a batch. The LLM may write only the start of a label, and stops as soon as that
tells the label from all others.
"""

import json
import sys
from pathlib import Path

from langchain_chroma import Chroma
from langchain_core.example_selectors import SemanticSimilarityExampleSelector
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langchain_huggingface import HuggingFaceEmbeddings
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH_SIZE = 8


def prompts_for(folder, texts):
    embeddings = HuggingFaceEmbeddings(model_name="sentence-transformers/all-MiniLM-L6-v2")
    store = Chroma(persist_directory=str(folder / "peer"), embedding_function=embeddings)
    template = FewShotPromptTemplate(
        example_selector=SemanticSimilarityExampleSelector(vectorstore=store, k=8),
        example_prompt=PromptTemplate.from_template("Text: {text} Label: {label}"),
        example_separator="\n",
        suffix="Text: {text} Label:",
        input_variables=["text"],
    )
    return [template.format(text=text) for text in texts]


def labels_for(prompts, labels, name):
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    spellings = {label: tokenizer.encode(f" {label}\n") for label in labels}

    def possible(written):
        return [label for label, own in spellings.items() if own[: len(written)] == written]

    def answer(some):
        inputs = tokenizer(some, padding=True, return_tensors="pt")
        start, found = inputs["input_ids"].shape[1], {}

        def allowed(row, tokens):
            written = tokens[start:].tolist()
            left = [] if row in found else possible(written)
            return [spellings[label][len(written)] for label in left] or [tokenizer.pad_token_id]

        def is_settled(tokens, scores, **_):
            for row, written in enumerate(tokens[:, start:].tolist()):
                if row not in found and len(left := possible(written)) == 1:
                    found[row] = left[0]
            return tokens.new_tensor([row in found for row in range(len(some))]).bool()

        model.generate(
            **inputs, max_new_tokens=32, prefix_allowed_tokens_fn=allowed, stopping_criteria=[is_settled]
        )
        return {some[row]: label for row, label in found.items()}

    ordered, answers = sorted(prompts, key=lambda prompt: len(tokenizer.encode(prompt))), {}
    for first in range(0, len(ordered), BATCH_SIZE):
        answers |= answer(ordered[first : first + BATCH_SIZE])
    return [answers[prompt] for prompt in prompts]


def main(folder, model):
    texts = [json.loads(line)["text"] for line in (folder / "texts.jsonl").read_text("utf-8").splitlines()]
    labels = labels_for(prompts_for(folder, texts), (folder / "labels.txt").read_text().splitlines(), model)
    rows = (
        {"text": text, "label": label, "asked_llm": True} for text, label in zip(texts, labels, strict=True)
    )
    (folder / "peer.jsonl").write_text("\n".join(map(json.dumps, rows)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
