"""The work of `classify` on ever larger files, each in a new process. Embedding is taken out."""

from pathlib import Path

from benchmarks.measuring import duration, heading, in_new_process, row
from benchmarks.synthetic import Instant, examples
from lc_topksd import FewShotClassifier
from lc_topksd.files.writing import write_examples

# The command itself cannot be given an embedder object, so these are its steps.
CLASSIFY = """
import pathlib, sys
from benchmarks.synthetic import Instant
from lc_topksd import FewShotClassifier
from lc_topksd.cache import DiskCache
from lc_topksd.classifier.labelling import Tally, labelled_rows
from lc_topksd.classifier.tables import unlabelled_rows
from lc_topksd.files.columns import Wanted
from lc_topksd.files.writing import write_examples
folder, count = pathlib.Path(sys.argv[1]), int(sys.argv[2])
classifier = FewShotClassifier.load(folder / "store", Instant())
table = unlabelled_rows(str(folder / "in.csv"), classifier, Wanted())
finished = DiskCache(path=folder / f"{count}.unfinished")
assert write_examples(folder / "out.csv", labelled_rows(classifier, table, Tally(), finished)) == count
"""


def main(data_dir, scratch):
    folder = Path(scratch)
    options = {"input_keys": ["text"], "persist_directory": folder / "store"}
    FewShotClassifier.from_examples(examples(1000, 10), Instant(), **options).close()
    heading("Rows of a CSV file", "Time", "Peak memory")
    for count in 10_000, 200_000, 1_000_000:
        parts = (examples(10_000, 10, seed=seed + 1) for seed in range(count // 10_000))
        write_examples(folder / "in.csv", (example for part in parts for example in part))
        time, peak = in_new_process(CLASSIFY, folder, count)
        row(f"{count:,}", duration(time), f"{peak:.0f} MB")
