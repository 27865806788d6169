"""Tokenizing in cached segments gives the tokens of the whole prompts."""

from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from lc_topksd.lm.local import tokenizing
from lc_topksd.lm.local.tokenizing import PromptTokenizer
from lc_topksd.lm.scorers.requests import Choices
from support import SMALL_LM, tickets

TEXTS = [row["text"] for row in tickets()]
FRAGMENTS = [
    " ",
    "  ",
    "\n",
    "\n\n",
    "\r\n",
    "\u00a0",
    "un",
    "der",
    "A",
    "é",
    "😀",
    ":",
    "7",
    "'s",
    "<end>",
    "<s>",
]
LLAMA_3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
texts = st.lists(st.sampled_from(FRAGMENTS) | st.sampled_from(TEXTS), max_size=12).map("".join)


def train_tokenizer(model, normalizer=None, pre_tokenizer=None, training_pre_tokenizer=None):
    backend = Tokenizer(model)
    backend.normalizer = normalizer
    backend.pre_tokenizer = training_pre_tokenizer or pre_tokenizer
    options = {"vocab_size": 800, "show_progress": False, "special_tokens": ["<unk>", "<s>"]}
    is_unigram = isinstance(model, models.Unigram)
    trainer = (
        trainers.UnigramTrainer(unk_token="<unk>", **options)
        if is_unigram
        else trainers.BpeTrainer(**options)
    )
    backend.train_from_iterator([*TEXTS, *FRAGMENTS * 9], trainer)
    backend.pre_tokenizer = pre_tokenizer
    backend.add_tokens([AddedToken("<end>", lstrip=True, rstrip=True)])
    return PreTrainedTokenizerFast(tokenizer_object=backend)


def build_tokenizer(kind):
    bpe = models.BPE(unk_token="<unk>")
    match kind:
        case "gpt2":
            return AutoTokenizer.from_pretrained(SMALL_LM)
        case "llama 3":
            split = pre_tokenizers.Split(Regex(LLAMA_3_PATTERN), "isolated")
            to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            return train_tokenizer(bpe, pre_tokenizer=pre_tokenizers.Sequence([split, to_bytes]))
        case "llama 2":
            normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
            return train_tokenizer(bpe, normalizer, training_pre_tokenizer=pre_tokenizers.Metaspace())
        case "unigram":
            return train_tokenizer(models.Unigram(), normalizers.NFKC(), pre_tokenizers.Metaspace())
        case "tokens span words":
            return train_tokenizer(bpe, normalizers.Lowercase(), pre_tokenizers.Metaspace(split=False))
        case "spaces are removed":
            return train_tokenizer(bpe, normalizers.Replace(" ", ""))


@pytest.fixture(
    scope="module",
    params=["gpt2", "llama 3", "llama 2", "unigram", "tokens span words", "spaces are removed"],
)
def tokenizer(request):
    return build_tokenizer(request.param)


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "templated"])
def tokenizers(request, tokenizer):
    """The tokenizer under test, and a function that tokenizes a whole text."""

    def encode_whole(text):
        return tuple(tokenizer(text, split_special_tokens=not request.param)["input_ids"])

    return PromptTokenizer(tokenizer, templated=request.param), encode_whole


@given(prefix=texts, endings=st.lists(texts, min_size=1, max_size=4).map(tuple))
def test_segments_give_the_tokens_of_whole_texts(tokenizers, prefix, endings):
    segmented, encode_whole = tokenizers
    expected = [encode_whole(prefix + ending) for ending in endings]
    context, continuations = segmented.encode_choices(Choices(prefix, endings))
    assert [context + continuation for continuation in continuations] == expected
    assert len({continuation[:1] for continuation in continuations}) > 1 or not any(continuations)
    assert segmented.encode(prefix) == encode_whole(prefix)


@pytest.mark.parametrize("kind", ["gpt2", "llama 3", "llama 2", "unigram"])
def test_each_demonstration_is_tokenized_once(kind):
    segmented = PromptTokenizer(build_tokenizer(kind), templated=False)
    lines = [f"Ticket: {text} Team: billing\n" for text in TEXTS[:30]]
    labels = tuple(f"Ticket: a query Team: label {index}" for index in range(77))
    with mock.patch.object(segmented, "_tokenize", wraps=segmented._tokenize) as tokenize:
        for start in range(22):
            segmented.encode_choices(Choices("".join(lines[start : start + 8]), labels))
    tokenized = "\x00".join(call.args[0] for call in tokenize.call_args_list)
    assert {tokenized.count(text) for text in TEXTS[:29]} == {1}
    assert tokenized.count("a query") == 1
    assert tokenized.count(" 76") == 1


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(tokenizing, "_MAX_CACHED_CHARACTERS", 1000)
    segmented = PromptTokenizer(build_tokenizer("gpt2"), templated=False)
    segmented.encode("\n".join(TEXTS))
    assert 0 < sum(map(len, segmented._lines)) < 2000
