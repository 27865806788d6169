import pytest
from hypothesis import given
from hypothesis import strategies as st

from lc_topksd.prompts import OutputPrompt, Prompt

LABELS = ["billing", "card_lost", "card", "HUM", "No", "C++", "C#"]


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("billing", "billing"),
        ("**Card lost**.", "card_lost"),
        ("No", "No"),
        ("C#", "C#"),
        ("Answer: No", "No"),
        ("<think>Is it card? No: HUM.\n</think>\n\nbilling", "billing"),
        ("The user wants a refund.</think>billing", "billing"),
        ("```text\nbilling\n```", "billing"),
        ('```json\n{"label": "card lost"}\n```', "card_lost"),
        ("The label is billing.", "billing"),
        ("I would classify this as **billing**, since it is about a charge.", "billing"),
        ("Billing - the customer was charged twice.", "billing"),
        ("billing\nIt could also be card.", "billing"),
        ("The customer was charged twice.\n\nLabel: billing", "billing"),
        ("Not: HUM", None),
        ("It isn't billing.", None),
        ("It is not billing.", None),
        ("It is billing or card.", None),
        ("billing, or card", None),
        ("Could it be billing?", None),
        ("It is card, but it may be billing.", None),
        ("<think>It is billing.", None),
        ("I cannot see your card.", None),
        ("", None),
    ],
)
def test_a_reply_gives_its_label_or_none(reply, label):
    assert Prompt(["text"], LABELS).parse(reply, {}, LABELS) == label


@pytest.mark.parametrize(
    ("labels", "reply", "expected"),
    [
        ([0, 1, 2], "-1", None),
        ([0, 1, 2], "Label: <1", None),
        ([0, 1, 2], "- 1", 1),
        ([1, -1], "-1.", -1),
        ([1, -1], "The label is \u22121", -1),
        (["1.5 mg", "3 mg"], "1/5 mg", None),
        (["Java", "C++"], "C#", None),
        (["Java", "C++"], "C", None),
        (["C", "C++"], '"C++"', "C++"),
        (["C", "C++"], "It is c++.", "C++"),
        (["A", "A-"], "**A-**", "A-"),
        ([":)", ":("], '":("', ":("),
        ([":)", "sad"], "---", None),
        (["बाल", "बिल"], "बाल।", "बाल"),
        (["बाल", "घर"], "बिल", None),
        (["物流", "账单"], "标签\uff1a物流", "物流"),
        (["物流", "账单"], "不是\uff1a物流", None),
        (["billing", "shipping"], '```json\n{\n  "label": "shipping"\n}\n```', "shipping"),
        (["billing", "shipping"], '{"not": "billing", "label": "shipping"}', "shipping"),
        ([1, -1], '{\n"label": -1\n}', -1),
    ],
)
def test_signs_symbols_and_marks_are_part_of_a_label(labels, reply, expected):
    assert Prompt(["text"], labels).parse(reply, {}, labels) == expected


@given(
    label=st.text("aZ+#-1ा物 ", min_size=1, max_size=5).map(str.strip).filter(bool),
    decoration=st.sampled_from(["{}", '"{}"', "**{}**.", "Label: {}", '{{\n"label": "{}"\n}}']),
)
def test_a_decorated_label_is_told_from_labels_with_further_symbols(label, decoration):
    labels = [f"{label}+", label, f"-{label}"]
    assert Prompt(["text"], labels).parse(decoration.format(label), {}, labels) == label


def test_an_output_loses_only_its_wrapping():
    assert OutputPrompt(["text"]).parse("<think>Hm.</think>\n```sql\nSELECT 1\n```", {}, ()) == "SELECT 1"
