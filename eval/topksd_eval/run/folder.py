"""A run's --out folder. Each block of predictions is saved there at once, so that the run can resume.

A run's identity is all that decides its results: settings, model revisions, data and templates.
"""

import dataclasses
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lc_topksd.errors import InputError
from lc_topksd.files.writing import replacing, write_json_lines
from topksd_eval.predictions import Prediction
from topksd_eval.run import results
from topksd_eval.run.results import Run

_PREDICTION_FIELDS = [field.name for field in dataclasses.fields(Prediction)]


def write_json(path: Path, value: object) -> None:
    """Write a value for people and programs to read."""
    with replacing(path) as file:
        json.dump(value, file, indent=1, ensure_ascii=False)


def claim(path: Path, identity: Mapping[str, Mapping[str, Any]], outputs: Iterable[str], marker: str) -> None:
    """Write an identity to the file `marker`. Refuse a folder that holds another one, or any of `outputs`."""
    if (path / marker).exists():
        stored = results.read_json(path / marker)
        differing = [
            key if part == "settings" else f"{part} of {key}"
            for part, fields in json.loads(json.dumps(identity)).items()
            for key in {**fields, **stored.get(part, {})}
            if stored.get(part, {}).get(key) != fields.get(key)
        ]
        if differing:
            raise InputError(
                f"{path} holds a run with other {', '.join(differing[:6])}. Choose another --out."
            )
    elif any((path / name).exists() for name in outputs):
        raise InputError(f"{path} already holds other results. Choose another --out.")
    else:
        write_json(path / marker, identity)


class RunFolder:
    """Saves and finds the work of one run."""

    def __init__(self, path: Path, identity: Mapping[str, Mapping[str, Any]]) -> None:
        claim(
            path,
            identity,
            [results.RESULTS_FILE, results.PREDICTIONS_FILE, results.TEXTS_FILE, "blocks"],
            "identity.json",
        )
        self.path = path
        self._blocks = path / "blocks"

    @property
    def is_finished(self) -> bool:
        """Whether the results are written, and no failed row is left to try again."""
        return (self.path / results.RESULTS_FILE).exists() and not self._blocks.exists()

    def saved(self, block: int) -> list[Prediction] | None:
        """A block's predictions, if it was finished without errors."""
        try:
            predictions = results.read_predictions(self._blocks / f"{block}.jsonl")
        except InputError:
            return None
        return predictions if predictions and not any(p.error for p in predictions) else None

    def save(self, block: int, predictions: Sequence[Prediction]) -> None:
        """Keep a block, for a run that resumes."""
        write_json_lines(self._blocks / f"{block}.jsonl", map(_fields, predictions))

    def finish(self, run: Run, texts: Iterable[Mapping[str, Any]]) -> None:
        """Write the result files, results.json last."""
        write_json_lines(self.path / results.PREDICTIONS_FILE, map(_fields, run.predictions))
        write_json_lines(self.path / results.TEXTS_FILE, texts)
        write_json(self.path / results.RESULTS_FILE, {**run.record, "results": run.results})
        if not any(p.error for p in run.predictions):
            shutil.rmtree(self._blocks, ignore_errors=True)


def _fields(prediction: Prediction) -> dict[str, Any]:
    return {name: getattr(prediction, name) for name in _PREDICTION_FIELDS}
