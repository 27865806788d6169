"""The texts and the tokenizer with which `make gpu-check` times a run, made without a network."""

import json
import string
from pathlib import Path

import numpy as np
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

TASK = "sst2"
_LABELS = "negative", "positive"
_TEMPLATE_WORDS = 'Review: a Sentiment: negative positive\n\nNegative Movie Review: "a"\n\nPositive'


def write_synthetic_task(data_directory, train_count=7000, test_count=1000):
    """Write a task of SST-2's size, with sentences of 5 to 40 Zipf-distributed words."""
    source = np.random.default_rng(0)
    words = ["".join(source.choice(list(string.ascii_lowercase), 5)) for _ in range(5000)]
    Path(data_directory, TASK).mkdir(parents=True)
    for split, row_count in ("train", train_count), ("test", test_count):
        with Path(data_directory, TASK, f"{split}.jsonl").open("w") as file:
            for index in range(row_count):
                drawn = (source.zipf(1.2, source.integers(5, 41)) + index % 2) % len(words)
                text = " ".join(words[word] for word in drawn)
                print(json.dumps({"text": text, "label": _LABELS[index % 2]}), file=file)


def read_texts(data_directory):
    with Path(data_directory, TASK, "train.jsonl").open() as file:
        return [json.loads(line)["text"] for line in file]


def build_tokenizer(tokenizer_directory, data_directory):
    """Load the given tokenizer, or train a byte-level BPE in which each label word is one token."""
    if tokenizer_directory:
        return AutoTokenizer.from_pretrained(tokenizer_directory)
    trained = ByteLevelBPETokenizer()
    texts = read_texts(data_directory) + [_TEMPLATE_WORDS] * 1000
    trained.train_from_iterator(texts, 30_000, show_progress=False, special_tokens=["<s>"])
    return PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, bos_token="<s>", eos_token="<s>")


def build_prompt_groups(data_directory, prompt_count, labels=_LABELS):
    """Return 8-shot prompts of random examples, each once for every label."""
    source = np.random.default_rng(0)
    texts = read_texts(data_directory)
    groups = []
    for _ in range(prompt_count):
        query, *shown = (texts[index] for index in source.choice(len(texts), 9, replace=False))
        context = "".join(f"Review: {text} Sentiment: {source.choice(labels)}\n" for text in shown)
        groups.append([f"{context}Review: {query} Sentiment: {label}" for label in labels])
    return groups


def build_many_labels(data_directory):
    """Return 77 labels of three words each, like Banking77's."""
    phrases = (" ".join(text.split()[:3]) for text in read_texts(data_directory) if len(text.split()) > 3)
    return list(dict.fromkeys(phrases))[:77]
