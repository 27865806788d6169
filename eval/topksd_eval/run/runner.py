"""Plans a run, carries it out block by block, and writes its results."""

import functools
import importlib.metadata
import itertools
import os
import platform
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lc_topksd.classifier.calibration import DEFAULT_CALLS
from lc_topksd.examples import digest
from topksd_eval.data.dataset import true_answer
from topksd_eval.data.loading import load_datasets
from topksd_eval.predictions import Prediction
from topksd_eval.run import distributed
from topksd_eval.run.folder import RunFolder
from topksd_eval.run.models import Models, Resources, check_models
from topksd_eval.run.results import FORMAT_VERSION, Run
from topksd_eval.run.sampling import query_positions
from topksd_eval.run.scheduling import Block, predict_blocks
from topksd_eval.run.settings import Settings
from topksd_eval.run.trial import Trial

_PROMPTS_PER_BLOCK = 64
_QUERIES_PER_BLOCK_WITHOUT_LM = 512
_PACKAGES = (
    "lc-topksd",
    "torch",
    "transformers",
    "sentence-transformers",
    "onnxruntime",
    "numpy",
    "scikit-learn",
)


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


class Evaluation:
    """A run whose settings and data have been checked. It can say how much work it is before it starts."""

    def __init__(
        self, settings: Settings, resources: Resources, out: str | os.PathLike[str] | None = None
    ) -> None:
        self.datasets = load_datasets(settings)
        if all(dataset.task.output for dataset in self.datasets):
            settings = settings.for_outputs()
        self._resources = resources
        self.models = Models(settings, resources)
        pools = ([entry.text for entry in dataset.train.entries] for dataset in self.datasets)
        if chosen := self.models.embedder.choose_for(*pools):
            settings = settings.model_copy(update={"embedder": chosen})
        self.settings = settings
        # Making the trials checks each task's template and methods before any work starts.
        trials = [self.build_trial(task, settings.seeds[0]) for task in range(len(self.datasets))]
        has_lm = self.models.answerer or self.models.ranker
        self._prompts_per_query = sum(map(trials[0].prompts_per_query, settings.variants())) if has_lm else 0
        # A user's own code may have changed under its name, so its saved predictions are never reused.
        self._own_code = {f"method {m.name}": "user's own" for m in settings.methods if not m.is_bundled}
        self._may_resume = not self._own_code
        self._out = out

    @property
    def out(self) -> Path:
        """The folder of the results."""
        return Path(self._out or f"runs/{self.datasets[0].name}-{digest(self._identity)[:8]}")

    def describe(self) -> str:
        """The amount of work, in a sentence."""
        queries = sum(len(block.positions) for block in self._blocks())
        model = self.settings.model or self.settings.chat_model or self.settings.ranking_model
        prompts = f"up to {queries * self._prompts_per_query:,} prompts for {model}" if model else "no LLM"
        if model and any(getattr(method.first, "calibrates", False) for method in self.settings.methods):
            prompts += f", and {self.settings.calibration_calls or DEFAULT_CALLS} for each calibration"
        tasks = ", ".join(dataset.name for dataset in self.datasets)
        ways = len(self.settings.variants())
        return (
            f"{queries:,} queries of {tasks}, with {ways} {'method' if ways == 1 else 'methods'}: {prompts}."
        )

    def run(self) -> Run:
        """Do the work that the folder does not hold yet, and return the results."""
        check_models(self.models)
        started, folder = time.monotonic(), RunFolder(self.out, self._identity)
        if self._may_resume and all(distributed.from_all(folder.is_finished)):
            return Run.read(self.out)
        rank, processes = distributed.place()
        done = self._predict(folder, list(self._blocks())[rank::processes])
        merged = {number: block for share in distributed.from_all(done) for number, block in share.items()}
        predictions = [p for number in sorted(merged) for p in merged[number]]
        run = Run(self.out, self._record(time.monotonic() - started), predictions)
        if rank == 0:
            folder.finish(run, self._texts(predictions))
        return run

    @functools.cached_property
    def _identity(self) -> dict[str, dict[str, Any]]:
        return {
            "settings": self.settings.model_dump(),
            "revisions": self.models.revisions() | self._own_code,
            "data": {dataset.name: dataset.digest for dataset in self.datasets},
            "templates": {
                d.name: d.task.template(self.settings.template).model_dump() for d in self.datasets
            },
        }

    def _blocks(self) -> Iterator[Block]:
        cost, numbers = self._prompts_per_query, itertools.count()
        size = max(_PROMPTS_PER_BLOCK // cost, 1) if cost else _QUERIES_PER_BLOCK_WITHOUT_LM
        for (task, dataset), seed in itertools.product(enumerate(self.datasets), self.settings.seeds):
            positions = query_positions(dataset, self.settings.limit, seed)
            for start in range(0, len(positions), size):
                yield Block(next(numbers), task, seed, positions[start : start + size])

    def build_trial(self, task: int, seed: int) -> Trial:
        """Build the trial of `datasets[task]` under `seed`. Nothing is embedded yet."""
        return Trial(self.datasets[task], self.settings, seed, self.models, self._resources.progress)

    def _predict(self, folder: RunFolder, blocks: Sequence[Block]) -> dict[int, list[Prediction]]:
        resumable = blocks if self._may_resume else []
        done = {block.number: saved for block in resumable if (saved := folder.saved(block.number))}
        total = sum(len(block.positions) for block in blocks)
        # A user's own stages need not be thread-safe.
        is_pipelined = self.models.uses_only_cuda and not self._own_code
        waiting = [block for block in blocks if block.number not in done]
        count = total - sum(len(block.positions) for block in waiting)
        trial: Trial | None = None
        for (task, seed), own in itertools.groupby(waiting, key=lambda block: (block.task, block.seed)):
            trial = (
                trial.under_seed(seed)
                if trial and trial.dataset is self.datasets[task]
                else self.build_trial(task, seed)
            )
            trial.queries(query_positions(trial.dataset, self.settings.limit, seed))
            self._resources.progress("Evaluating", count, total)
            for block, predictions in predict_blocks(trial, list(own), is_pipelined):
                done[block.number] = predictions
                folder.save(block.number, predictions)
                count += len(block.positions)
                self._resources.progress("Evaluating", count, total)
        self._resources.progress("Evaluating", total, total)
        return done

    def _record(self, seconds: float) -> dict[str, Any]:
        environment = {
            "python": platform.python_version(),
            "platform": platform.platform(),
            "device": self.models.device,
            "processes": distributed.place()[1],
            "packages": {name: _version(name) for name in _PACKAGES},
            "seconds": round(seconds, 1),
        }
        notes = [f"{dataset.name}: {note}" for dataset in self.datasets for note in dataset.notes]
        credits = {dataset.name: dataset.task.credit for dataset in self.datasets if dataset.task.credit}
        return {
            "format": FORMAT_VERSION,
            **self._identity,
            "credits": credits,
            "notes": notes,
            "environment": environment,
        }

    def _texts(self, predictions: Sequence[Prediction]) -> Iterator[dict[str, Any]]:
        """The rows that the predictions mention, so that a report needs nothing but the folder."""
        used = {(p.task, "test", p.index) for p in predictions}
        used.update((p.task, "train", row) for p in predictions for row in p.demonstrations)
        for dataset in self.datasets:
            for name, split in ("train", dataset.train), ("test", dataset.test):
                for row, entry in zip(split.rows, split.entries, strict=True):
                    if (dataset.name, name, row) in used:
                        yield {
                            "task": dataset.name,
                            "split": name,
                            "index": row,
                            "text": entry.text,
                            "label": true_answer(entry),
                        }


def evaluate(
    *,
    out: str | os.PathLike[str] | None = None,
    chat: Any = None,
    embeddings: Any = None,
    device: str | None = None,
    concurrency: int = 8,
    **settings: Any,
) -> Run:
    """Run an evaluation from Python, as `topksd-eval run` does.

    Args:
        out: The folder for the results. A run that was interrupted there resumes.
        chat: A LangChain chat model, or any runnable from messages to text. Name it with `chat_model=`.
        embeddings: A LangChain `Embeddings`.
        device: Where local models run.
        concurrency: How many calls to the chat model may be open at once.
        **settings: The flags of `run`. Besides names, `methods` takes `FirstStage` objects, functions that
            build a LangChain selector from (examples, k), and (first, second) pairs. See docs/extending.md.
    """
    if chat is not None and not settings.get("chat_model"):
        names = (getattr(chat, key, None) for key in ("model_name", "model_id", "model"))
        settings["chat_model"] = next((name for name in names if isinstance(name, str)), None)
        settings.setdefault("model", None)
    paths = {key: os.fspath(value) for key, value in settings.items() if isinstance(value, os.PathLike)}
    resources = Resources(device, concurrency, chat=chat, embeddings=embeddings)
    return Evaluation(Settings.of(**settings | paths), resources, out).run()
