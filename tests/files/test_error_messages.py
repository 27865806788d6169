"""A file that cannot be read gets an error that names the cause."""

import pytest

from lc_topksd import InputError


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_git_lfs_pointer_is_named(read, name, newline):
    lines = "version https://git-lfs.github.com/spec/v1", f"oid sha256:{'0' * 64}", "size 123", ""
    with pytest.raises(InputError, match="is a Git LFS pointer"):
        read(name, newline.join(lines))


def test_equal_cells_in_a_first_row_suggest_no_header(read):
    with pytest.raises(InputError, match="--no-header"):
        read("a.tsv", "The app will not start\tOK\tOK\nMy parcel is late\tBAD\tOK\n")


def test_a_truncated_list_of_columns_counts_the_rest(read):
    header = ",".join(f"column{index}" for index in range(25))
    with pytest.raises(InputError, match=r"'column19'\] and 5 more"):
        read("a.csv", f"{header}\n{','.join('x' * 25)}\n", label_column="team")
