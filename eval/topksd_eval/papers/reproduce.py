"""A paper's table or figure: a preset's runs, scaled down as the user asks."""

import csv
import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from lc_topksd.examples import digest
from lc_topksd.lm.served.server import is_address
from topksd_eval.data.task import Task
from topksd_eval.run import distributed
from topksd_eval.run.folder import claim, write_json
from topksd_eval.run.models import Resources, check_models, named_llm
from topksd_eval.run.results import Run, read_json
from topksd_eval.run.runner import Evaluation
from topksd_eval.run.settings import DEFAULT_MODEL, Settings
from topksd_eval.spec import Spec

PRESET_FILE = "preset.json"


class Paper(Spec):
    """A paper's protocol.

    Attributes:
        differences: What still differs from the authors' own runs under these settings.
    """

    folder = "papers/protocols"

    citation: str
    differences: list[str] = []
    settings: dict[str, Any]


class Preset(Spec):
    """A table or figure.

    Attributes:
        view: What is shown: a table of methods by task, or a measure against one of the others.
        published: The file of the paper's own figures.
        settings: What differs from the paper's protocol for all runs.
        runs: By name, what differs for each.
    """

    folder = "papers/presets"

    title: str
    paper: str
    view: Literal["table", "vote", "consistency", "k", "lam", "run"] = "table"
    measures: list[str] = []
    published: str | None = None
    notes: list[str] = []
    settings: dict[str, Any] = {}
    runs: dict[str, dict[str, Any]] = {"main": {}}

    def published_figures(self) -> dict[tuple[str, str], dict[str, float]]:
        """By run and row, the paper's percentage for each task."""
        if self.published is None:
            return {}
        source = files("topksd_eval") / "papers" / "published" / self.published
        lines = source.read_text(encoding="utf-8").splitlines()
        rows = csv.DictReader(line for line in lines if not line.startswith("#"))
        return {
            (row.pop("run"), row.pop("row")): {task: float(cell) for task, cell in row.items()}
            for row in rows
        }


@dataclass(frozen=True)
class Outcome:
    """The runs of a preset, and how they differ from the paper's."""

    preset: Preset
    citation: str
    differences: Sequence[str]
    runs: Mapping[str, Run]

    @classmethod
    def read(cls, folder: Path) -> "Outcome":
        """Open a folder that `reproduce` finished."""
        record = read_json(folder / PRESET_FILE)
        runs = {name: Run.read(folder / place) for name, place in record["runs"].items()}
        return cls(Preset.model_validate(record["preset"]), record["citation"], record["differences"], runs)


class Reproduction:
    """A preset's runs, all of which are checked before the first starts."""

    def __init__(
        self, name: str, overrides: Mapping[str, Any], resources: Resources, out: str | None
    ) -> None:
        self.preset = Preset.read(name)
        self._paper = Paper.read(self.preset.paper)
        self.out = Path(out or f"runs/{Path(name).stem}-{digest(overrides)[:8]}")
        self._identity = {"settings": {"preset": name, **overrides}, "definition": self.preset.model_dump()}
        self.differences: list[str] = []
        runs = self.preset.runs
        if "model" in overrides and all("model" in own for own in runs.values()):
            # The runs differ in their model, so --model leaves one: the run of that model, or else the first.
            kept = next(
                (run for run, own in runs.items() if own["model"] == overrides["model"]), next(iter(runs))
            )
            runs = {kept if self.preset.published else Path(overrides["model"]).name: runs[kept]}
        planned = {
            run: self._build_settings(self.preset.settings | own, overrides, resources.device)
            for run, own in runs.items()
        }
        self._places = {run: run if len(planned) > 1 else "." for run in planned}
        self.evaluations = {
            run: Evaluation(settings, resources, self.out / self._places[run])
            for run, settings in planned.items()
        }
        self.differences += self._paper.differences

    def check(self) -> None:
        """Refuse to start if any run's model is out of reach or too large, and name them all."""
        check_models(*(evaluation.models for evaluation in self.evaluations.values()))

    def run(self) -> Outcome:
        """Carry out each run, freeing its models before the next loads."""
        self.check()
        claim(self.out, self._identity, [PRESET_FILE], marker="preset-identity.json")
        runs = {}
        for name in list(self.evaluations):
            runs[name] = self.evaluations.pop(name).run()
            gc.collect()
        outcome = Outcome(self.preset, self._paper.citation, self.differences, runs)
        if distributed.place()[0] == 0:
            record = {"citation": outcome.citation, "differences": self.differences, "runs": self._places}
            write_json(self.out / PRESET_FILE, {"preset": self.preset.model_dump(), **record})
        return outcome

    def _build_settings(
        self, preset_settings: Mapping[str, Any], overrides: Mapping[str, Any], device: str | None
    ) -> Settings:
        """Apply `overrides` to one run of the preset, and record how the result differs from the paper."""
        papers = {**self._paper.settings, **preset_settings}
        fields = {**papers, **overrides}
        differences = [
            f"{key}: {_shown(value)} (paper: {_shown(papers.get(key, 'all' if key == 'limit' else 'none'))})"
            for key, value in overrides.items()
            if value != papers.get(key) and key != "data_dir"
        ]
        if "data_dir" in overrides:
            differences.append("data: local files (paper: the whole public sets)")
        papers_dtype = papers.get("dtype", "not stated")
        if is_address(fields.get("model")):
            differences.append(f"dtype: the server's own (paper: {papers_dtype})")
        elif "dtype" not in {**preset_settings, **overrides} and (dtype := _get_cuda_dtype(fields, device)):
            fields["dtype"] = dtype
            differences.append(f"dtype: {dtype}, with logits in float32 (paper: {papers_dtype})")
        if "tasks" in overrides and any(
            fields.get("template") not in Task.read(task).templates for task in fields["tasks"]
        ):
            fields["template"] = None
            differences.append("template: each task's default, as the paper has none for one of them")
        self.differences += [difference for difference in differences if difference not in self.differences]
        return Settings.of(**fields)


def _get_cuda_dtype(fields: Mapping[str, Any], device: str | None) -> str | None:
    """Return the half-precision dtype of a local LM on CUDA, where float32 is many times slower, or None."""
    model = fields.get("model", DEFAULT_MODEL)
    if model == "none":
        return None
    scorer = named_llm(model, None, device=device)
    return str(scorer.dtype) if scorer.uses_cuda else None


def _shown(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
