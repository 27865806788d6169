"""A file read in parts gives the rows of the file read whole."""

import csv
import gzip
import io
import json
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lc_topksd.errors import InputError
from lc_topksd.files.columns import Wanted
from lc_topksd.files.formats import read_parts, read_records
from lc_topksd.files.writing import write_examples

texts = st.lists(st.sampled_from(["né", "日本", "a b", '5"', "\n", "\r\n", "it's"]), max_size=6).map("".join)
START = [[f"café {n} 日本語 is here", f"l{n % 2}"] for n in range(12)]


def saved(rows, form):
    if form in ("csv", "tsv"):
        text = io.StringIO()
        writer = csv.writer(text, delimiter="," if form == "csv" else "\t")
        writer.writerows([["A title"], ["Text", "Label"], *rows])
        return text.getvalue()
    dicts = [{"text": text, "label": label} for text, label in rows]
    if form == "json":
        return json.dumps(dicts, indent=1)
    return "\r\n".join(json.dumps(row, ensure_ascii=False) for row in dicts)


def numbered(parts):
    return [pair for part in parts for pair in zip(part.numbers, part.rows, strict=True)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    later=st.lists(texts, min_size=20, max_size=40),
    form=st.sampled_from(["csv", "tsv", "jsonl", "json"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    packed=st.booleans(),
    size=st.integers(150, 400),
)
def test_any_cut(tmp_path, later, form, encoding, packed, size):
    rows = [*START, *([f"x{text}x", f"m{n}"] for n, text in enumerate(later))]
    data, path = saved(rows, form).encode(encoding), tmp_path / f"rows.{form}{'.gz' * packed}"
    path.write_bytes(gzip.compress(data) if packed else data)
    parts = list(read_parts(str(path), Wanted(), size))
    assert numbered(parts) == numbered([read_records(str(path), Wanted())])
    assert len(numbered(parts)) == len(rows)


@pytest.mark.parametrize(
    ("name", "good", "bad", "said"),
    [
        ("a.csv", b"some text,a\n", b'"open" quote,a\n', "line 302, has a stray quote"),
        ("a.csv", b"some text,a\n", b"one,two,a\n", "line 302, has 3 cells"),
        ("a.csv", b"some text,a\n", b"caf\xe9,a\n", "line 302, is not UTF-8"),
        ("a.jsonl", b'{"text": "t"}\n', b'{"text": \n}', "line 303 column 1"),
    ],
)
def test_a_late_fault_names_its_line(tmp_path, name, good, bad, said):
    (tmp_path / name).write_bytes(
        (b"text,label\n" if name == "a.csv" else good) + good * 300 + bad + good * 99
    )
    with pytest.raises(InputError, match=said):
        list(read_parts(str(tmp_path / name), Wanted(), 500))


def test_the_first_accent_may_be_where_a_block_ends(tmp_path):
    start = b"text,label\n" + b"plain text,a\n" * 40 + b"caf"
    (tmp_path / "a.csv").write_bytes(start + "é noir,b\nthé vert,b\n".encode())
    rows = [row for _, row in numbered(read_parts(str(tmp_path / "a.csv"), Wanted(), len(start) + 1))]
    assert [row["text"] for row in rows[-2:]] == ["café noir", "thé vert"]


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_memory_does_not_grow_with_the_file(tmp_path, ending):
    def peak(count):
        write_examples(tmp_path / f"in.{ending}", ({"text": f"row {n}", "label": "a"} for n in range(count)))
        tracemalloc.start()
        parts = read_parts(str(tmp_path / f"in.{ending}"), Wanted(), 5000)
        assert write_examples(tmp_path / f"out.{ending}", (r for part in parts for r in part.rows)) == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(1000)  # Imports.
    assert peak(10_000) < 1.5 * peak(2000)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_json_list_is_written_item_by_item(tmp_path, count):
    examples = [{"text": "é\n", "tags": [n]} for n in range(count)]
    assert write_examples(tmp_path / "a.json", iter(examples)) == count
    assert (tmp_path / "a.json").read_text("utf-8") == json.dumps(examples, ensure_ascii=False, indent=1)


def test_a_late_column_reaches_the_header(tmp_path):
    write_examples(tmp_path / "a.csv", iter([{"text": "one"}, {"error": "why", "text": "two"}]))
    assert (tmp_path / "a.csv").read_text("utf-8-sig") == "text,error\none,\ntwo,why\n"
