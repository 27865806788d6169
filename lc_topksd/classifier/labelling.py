"""Labels the rows of a file, a block at a time."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lc_topksd.cache import DiskCache
from lc_topksd.classifier.result import Classification
from lc_topksd.classifier.runnable import FewShotClassifier
from lc_topksd.classifier.tables import Table
from lc_topksd.errors import InputError, ModelError
from lc_topksd.examples import Example, digest
from lc_topksd.files.columns import folded
from lc_topksd.files.respelling import GIVEN_LABEL
from lc_topksd.lm.meter import OVER_THE_LIMIT, rough_tokens
from lc_topksd.progress import Progress, silent

_ROWS_AT_ONCE = 512
_FIRST_ROWS = 64  # Few, so that a model that does not answer is noticed early.


@dataclass
class Tally:
    """Counts of what happened to the rows."""

    labelled: int = 0
    asked: int = 0
    failed: int = 0
    over_the_limit: int = 0
    out_of_scope: int = 0
    skipped: int = 0
    given: int = 0
    agreed: int = 0
    llm_error: str = ""
    input_error: str = ""

    def count(self, columns: Example, label: object, given: object) -> None:
        """Count a row by the columns that it gets, and by the label that it came with."""
        error = str(columns.get("error", ""))
        if label is None:
            self.skipped, self.input_error = self.skipped + 1, error
            return
        self.labelled += 1
        self.asked += bool(columns["asked_llm"])
        self.out_of_scope += not columns["in_scope"]
        self.given += given not in (None, "")
        self.agreed += folded(given) == folded(label)
        if error == OVER_THE_LIMIT:
            self.over_the_limit += 1
        elif error:
            self.failed, self.llm_error = self.failed + 1, error

    def sentences(self) -> list[str]:
        """What a user should know of them."""
        lines = {
            f"The LLM was asked about {self.asked:,} of {self.labelled:,} texts.": self.asked,
            f"It gave no label for {self.failed:,}, which were labelled without it: {self.llm_error}": (
                self.failed
            ),
            f"{self.over_the_limit:,} unsure texts were labelled without the LLM, because of --max-calls. "
            "To ask about them too, run again with --force.": self.over_the_limit,
            f"{self.out_of_scope:,} text(s) are unlike all examples, and have in_scope set to false.": (
                self.out_of_scope
            ),
            f"{self.skipped:,} could not be labelled. The column 'error' says why: {self.input_error}": (
                self.skipped
            ),
            f"{self.agreed:,} of the {self.given:,} that came with a label got the same one.": self.given,
        }
        return [line for line, count in lines.items() if count]


def planned_work(classifier: FewShotClassifier, table: Table) -> str:
    """How many calls and tokens the LLM will get, as a sentence. A large file is judged by a sample."""
    prompts = classifier.prompts_for(list(map(table.variables, table.sample)))
    scale = table.size / len(table.sample)
    tokens = scale * rough_tokens(message["content"] for messages in prompts for message in messages)
    calls = f"about {scale * len(prompts):,.0f}" if scale > 1 else len(prompts)
    return f"Of {table.size:,} texts, {calls} need an LLM call, with roughly {tokens:,.0f} input tokens."


def labelled_rows(
    classifier: FewShotClassifier,
    table: Table,
    tally: Tally,
    finished: DiskCache,
    progress: Progress = silent,
) -> Iterator[Example]:
    """Each row with its label. A label that it came with moves to another column.

    Args:
        classifier: Gives the labels.
        table: The rows.
        tally: Counts them.
        finished: Keeps each block's labels, so that work that was interrupted goes on where it stopped.
        progress: Told how many rows are done.
    """
    label_key, waiting, done = str(classifier.selector.label_key), table.rows(), 0
    while rows := list(itertools.islice(waiting, _ROWS_AT_ONCE if done else _FIRST_ROWS)):
        progress("Classifying", done, table.size)
        done += len(rows)
        for row, columns in zip(
            rows, _block(classifier, list(map(table.variables, rows)), finished), strict=True
        ):
            tally.count(columns, columns[label_key], row.get(label_key))
            yield {GIVEN_LABEL if key == label_key else key: value for key, value in row.items()} | columns
        if tally.failed == tally.asked > 1:
            raise ModelError(f"The LLM does not answer, so nothing was written. {tally.llm_error}")
    progress("Classifying", done, done)
    if not tally.labelled:
        raise InputError(f"No row could be labelled. {tally.input_error}")


def _block(classifier: FewShotClassifier, inputs: list[Any], finished: DiskCache) -> Sequence[Example]:
    """The new columns of some rows. They are kept, unless the LLM still owes an answer."""
    fresh: list[Example] = []

    def label(keys: list[str]) -> Iterator[dict[str, bytes]]:
        results = classifier.batch(inputs, return_exceptions=True)
        fresh.extend(_columns(result, str(classifier.selector.label_key)) for result in results)
        if not any(isinstance(result, Classification) and result.llm_error for result in results):
            yield {keys[0]: json.dumps(fresh).encode()}

    kept = finished.get_or_compute([digest(repr(inputs))], label)
    return fresh or json.loads(next(iter(kept.values())))


def _columns(result: Classification | Exception, label_key: str) -> Example:
    if isinstance(result, InputError):
        return {label_key: None, "error": str(result)}
    if isinstance(result, Exception):
        raise result
    columns = {
        label_key: result.label,
        "confidence": round(result.confidence, 4),
        "in_scope": result.in_scope,
        "asked_llm": result.asked_llm and result.llm_error != OVER_THE_LIMIT,
    }
    return columns | {"error": result.llm_error} if result.llm_error else columns
