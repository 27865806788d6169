"""Finds the answer in a chat model's reply. It never guesses: a reply that is unclear has none."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence

_THOUGHTS = re.compile(r"\A.*</think(ing)?>|<think(ing)?>.*\Z", re.DOTALL)
_CODE_BLOCK = re.compile(r"```(?:[\w+-]*\n)?(.*)```", re.DOTALL)
_LEAD_IN = re.compile(r"[:\uff1a]|\b(?:is|be|as)\b", re.IGNORECASE)
_REMARK = re.compile(r"[.,;:!](?:[*\"'`]*\s)|\s[-(\u2013\u2014]")
_DOUBT = re.compile(
    r"\b(?:not|no|never|neither|nor|either|or|unless)\b|n['\u2019]t\b|[?\uff1f不没或]", re.IGNORECASE
)
# Symbols that change a label's meaning: those of "-1", "<5", "1.5", "1/5", "C++" and "C#".
_SIGNIFICANT_SYMBOLS = re.compile(r"((?<!\w)[-+<>\u2212](?=\d)|(?<=\d)[.,/](?=\d)|(?<=\w)[+#]+)")
_DECORATION = " \t\"'`*.\u201c\u201d"
_LONGEST_LINE = 500


def without_wrapping(reply: str) -> str:
    """A reply without the model's thoughts, and without a Markdown code block around it."""
    text = _THOUGHTS.sub("", reply).strip()
    block = _CODE_BLOCK.fullmatch(text)
    return (block[1] if block else text).strip()


def named_in(reply: str, spellings: Sequence[Sequence[str]]) -> int | None:
    """The position of the one label that a reply gives as its answer.

    Args:
        reply: Its first line counts or, if that names no label, its last.
        spellings: Lists of words, each with one word for each label. An earlier list is tried first.
    """
    text = _unwrap_json_label(without_wrapping(reply))
    lines = [line.strip()[:_LONGEST_LINE] for line in text.splitlines() if line.strip()]
    for line in lines[:1] + lines[1:][-1:]:
        if (whole := _matching(line, spellings)) is not None:
            return whole
        named = {position for part in _parts(line) if (position := _matching(part, spellings)) is not None}
        if named:
            return named.pop() if len(named) == 1 else None
    return None


def _parts(line: str) -> Iterator[str]:
    """Where a line may have its answer: at its start or after "Label:" or "It is", and up to a remark."""
    for start in 0, *(found.end() for found in _LEAD_IN.finditer(line)):
        if not _DOUBT.search(line, 0, start) and not (rest := line[start:]).endswith(("?", "\uff1f")):
            yield rest
            answer, *remark = _REMARK.split(rest, maxsplit=1)
            if remark and not _DOUBT.match(remark[0].lstrip()):
                yield answer


def _unwrap_json_label(text: str) -> str:
    """Return the `label` value if `text` is a JSON object that has one, and otherwise `text`."""
    try:
        value = json.loads(text)["label"] if text.startswith("{") else text
    except (ValueError, KeyError, RecursionError):
        return text
    return value if isinstance(value, str) else json.dumps(value)


def _matching(text: str, spellings: Sequence[Sequence[str]]) -> int | None:
    """Try an exact match, then one without quotes and emphasis, and then one without case and punctuation."""
    for normalize in str.strip, _strip_decoration, _normalize_label:
        if not (key := normalize(text)):
            continue
        for words in spellings:
            found = [position for position, word in enumerate(words) if normalize(word) == key]
            if len(found) == 1:
                return found[0]
    return None


def _strip_decoration(text: str) -> str:
    return text.lstrip(_DECORATION.replace(".", "")).rstrip(_DECORATION)


def _normalize_label(text: str) -> str:
    """Lower the case, and replace all but letters, marks, digits and significant symbols with spaces."""
    parts = _SIGNIFICANT_SYMBOLS.split(unicodedata.normalize("NFC", text).casefold())
    for index in range(0, len(parts), 2):
        parts[index] = "".join(
            each if unicodedata.category(each)[0] in "LMN" else " " for each in parts[index]
        )
    return " ".join("".join(parts).replace("\u2212", "-").split())
