"""`FewShotClassifier`: the classifier as a LangChain Runnable, on a selector's store."""

import asyncio
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
)

from lc_topksd.arrays import Floats, Mask
from lc_topksd.checks import check_count
from lc_topksd.classifier.calibration import DEFAULT_CALLS, FEWEST_ROWS, Calibration, calibrate
from lc_topksd.classifier.deciding import Case, Decider
from lc_topksd.classifier.llm import LLM
from lc_topksd.classifier.result import Classification, concluded
from lc_topksd.classifier.settings import Settings, save_trust, saved_trust
from lc_topksd.classifier.trust import Trust
from lc_topksd.embedders import EmbeddingsLike
from lc_topksd.errors import InputError
from lc_topksd.examples import Entry, Example, Label, file_schema
from lc_topksd.lm.protocol import Answer, Question
from lc_topksd.methods import Guided
from lc_topksd.progress import Progress, silent
from lc_topksd.prompts import Prompt
from lc_topksd.prompts.prompt import Message
from lc_topksd.selectors.base import ExampleSelector
from lc_topksd.selectors.choosing import Choice, Request
from lc_topksd.selectors.inputs import query_text
from lc_topksd.selectors.named import GuidedExampleSelector
from lc_topksd.store.commits import Snapshot
from lc_topksd.store.location import Directory

logger = logging.getLogger(__name__)
Input = str | Mapping[str, Any]
_QUERIES_PER_PASS = 256
_NEEDS_LABELS = "FewShotClassifier needs examples with labels. For others, use GuidedExampleSelector."


class _Batch(NamedTuple):
    """Queries that are estimated, and wait for the LLM."""

    decider: Decider
    cases: list[Case]
    examples: list[list[Example]]

    @property
    def asked(self) -> list[int]:
        return [number for number, case in enumerate(self.cases) if case.question]

    @property
    def questions(self) -> list[Question]:
        return [case.question for case in self.cases if case.question]


class FewShotClassifier(Runnable[Input, Classification]):
    """Labels texts from examples, and asks an LLM only when unsure. Make one with `from_examples` or `load`.

    Attributes:
        selector: For editing the examples. The classifier follows each edit.
    """

    def __init__(self, selector: ExampleSelector, llm: LLM | None, settings: Settings) -> None:
        if selector.label_key is None:
            raise InputError(_NEEDS_LABELS)
        self.selector, self._llm, self._settings = selector, llm, settings
        self._chooser = selector.chooser
        if (descriptions := settings.prompt.get("descriptions")) is not None:
            self._chooser.use(self._chooser.stage.with_options(descriptions=descriptions or None))
        self._chooser.warm_up()

    @classmethod
    def from_examples(
        cls,
        examples: Iterable[Mapping[str, Any]],
        embeddings: EmbeddingsLike = None,
        llm: Any = None,
        *,
        ask_below: float | None = None,
        instruction: str | None = None,
        descriptions: Mapping[Any, str] | None = None,
        fallback_label: Label | None = None,
        **selector_arguments: Any,
    ) -> Self:
        """Create a store, or take in what has changed in `examples`. Settings that are given are saved.

        Args:
            examples: Dicts that have a text and a label, pandas rows or a DataFrame.
            embeddings: A LangChain `Embeddings`, a model name, or None for the store's own or the default.
            llm: A LangChain chat model, a `Scorer`, or None to use no LLM.
            ask_below: The LLM is asked when confidence is lower. 1 always asks, and 0 never. New: 0.95.
            instruction: Tells the LLM the task.
            descriptions: What each label means. Both the LLM and the estimate read them.
            fallback_label: The label for texts that are out of scope. The LLM is not asked about those.
            **selector_arguments: Those of `ExampleSelector.from_examples`, such as `persist_directory`.
        """
        given, model = Settings.given(ask_below, instruction, descriptions, fallback_label), _llm(llm)
        found = file_schema(examples) if isinstance(examples, list) else None
        label_key = selector_arguments.get("label_key", found.label_key if found else "label")
        if selector_arguments.get("output_key") or label_key is None:
            raise InputError(_NEEDS_LABELS)
        method = Guided(descriptions=given["descriptions"]) if given.get("descriptions") else None
        selector = GuidedExampleSelector.from_examples(
            examples, embeddings, method=method, **selector_arguments
        )
        return cls(selector, model, Settings.save(selector.chooser.store, given))

    @classmethod
    def load(
        cls,
        persist_directory: Directory = None,
        embeddings: EmbeddingsLike = None,
        llm: Any = None,
        *,
        ask_below: float | None = None,
        instruction: str | None = None,
        descriptions: Mapping[Any, str] | None = None,
        fallback_label: Label | None = None,
        **selector_arguments: Any,
    ) -> Self:
        """Open a store with its saved settings and calibration. Those given here are not saved."""
        given, model = Settings.given(ask_below, instruction, descriptions, fallback_label), _llm(llm)
        selector = GuidedExampleSelector.load(persist_directory, embeddings, **selector_arguments)
        return cls(selector, model, Settings.saved(selector.chooser.store.head().header, given))

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Classification:
        """Label a text, a message, or a dict of a chain's variables."""
        return self.batch([input], config)[0]

    async def ainvoke(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Classification:
        """`invoke`, without blocking the event loop."""
        return (await self.abatch([input], config))[0]

    def batch(
        self,
        inputs: list[Input],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Classification]:
        """Label many texts. They are embedded and searched together, and the LLM's calls run side by side."""

        def label_all(inputs: list[Input], run_manager: Any, config: list[RunnableConfig]) -> list[Any]:
            results, places, request = self._read(inputs, return_exceptions)
            if places:
                batch = self._estimate(request, self._chooser.embed(request))
                configs = [config[place] for place in places]
                for own, place, examples in zip(configs, places, batch.examples, strict=True):
                    if (manager := get_callback_manager_for_config(own)).handlers:
                        manager.on_chain_start(None, inputs[place], name="select examples").on_chain_end(
                            examples
                        )
                asked, answers = [configs[number] for number in batch.asked], []
                if self._llm and asked:
                    answers = self._llm.answer(self._prompt(batch.decider), batch.questions, asked)
                self._conclude(batch, answers, results, places)
            return results

        return self._batch_with_config(
            label_all, _listed(inputs), config, return_exceptions=return_exceptions
        )

    async def abatch(
        self,
        inputs: list[Input],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Classification]:
        """`batch`, without blocking the event loop."""

        async def label_all(inputs: list[Input], run_manager: Any, config: list[RunnableConfig]) -> list[Any]:
            results, places, request = await asyncio.to_thread(self._read, inputs, return_exceptions)
            if places:
                batch = await asyncio.to_thread(self._estimate, request, await self._chooser.aembed(request))
                configs = [config[place] for place in places]
                for own, place, examples in zip(configs, places, batch.examples, strict=True):
                    if (manager := get_async_callback_manager_for_config(own)).handlers:
                        run = await manager.on_chain_start(None, inputs[place], name="select examples")
                        await run.on_chain_end(examples)
                asked, answers = [configs[number] for number in batch.asked], []
                if self._llm and asked:
                    answers = await self._llm.aanswer(self._prompt(batch.decider), batch.questions, asked)
                self._conclude(batch, answers, results, places)
            return results

        return await self._abatch_with_config(
            label_all, _listed(inputs), config, return_exceptions=return_exceptions
        )

    def prompts_for(self, inputs: list[Input]) -> list[list[Message]]:
        """The messages that `batch` would send to the LLM, a list for each call. None of them is sent."""
        _, places, request = self._read(_listed(inputs), keep_errors=True)
        if not places:
            return []
        batch = self._estimate(request, self._chooser.embed(request))
        prompt = self._prompt(batch.decider)
        return [prompt.messages(each.examples, each.query, each.labels) for each in batch.questions]

    def calibrate(self, max_calls: int = DEFAULT_CALLS, progress: Progress = silent) -> Calibration:
        """Ask the LLM about held-out examples, and save how far to trust it and which examples to show it.

        The outcome applies wherever this store is opened with the same model and prompt, and to no other.

        Args:
            max_calls: The most questions that the LLM is asked.
            progress: Called with an activity, a count and a total.
        """
        llm, options, store = self._llm, self._chooser.options, self._chooser.store
        if llm is None:
            raise InputError("There is no LLM to calibrate. Give the classifier one with llm=.")
        snapshot = store.snapshot()
        decider, tenant_keys = self._decider(snapshot), options.filter_keys(snapshot.head.header.where_keys)

        def visible(entry: Entry) -> Mask | None:
            return snapshot.pool.allowed(
                {**options.where, **{key: [entry.example.get(key)] for key in tenant_keys}}
            )

        found = calibrate(
            decider,
            lambda questions: llm.answer(self._prompt(decider), questions),
            check_count("max_calls", max_calls, minimum=FEWEST_ROWS),
            snapshot.pool.allowed(options.where),
            visible,
            progress,
        )
        save_trust(store, self._calibration_key, found.trust)
        return found

    @property
    def is_calibrated(self) -> bool:
        """Whether the store has a calibration for this LLM and prompt."""
        return saved_trust(self._chooser.store.head().header, self._calibration_key) is not None

    def close(self) -> None:
        """Let go of the store."""
        self.selector.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(self, inputs: Sequence[Input], keep_errors: bool) -> tuple[list[Any], list[int], Request]:
        """A list for the results with each bad input's error, the other inputs' places, and their request."""
        keys = self._chooser.options.query_keys or self.selector.input_keys
        variables = [{keys[0]: each} if isinstance(each, str) else each for each in map(query_text, inputs)]
        results: list[Any] = [None] * len(inputs)
        for place, each in enumerate(variables) if keep_errors else ():
            try:
                self._chooser.read([each])
            except InputError as error:
                results[place] = error
        places = [place for place, result in enumerate(results) if result is None]
        return results, places, self._chooser.read([variables[place] for place in places])

    def _decider(self, snapshot: Snapshot) -> Decider:
        estimator = self._chooser.fitted_stage(snapshot)
        assert isinstance(estimator, Guided)
        return Decider(
            snapshot.pool,
            estimator,
            self._chooser.options.pipeline,
            self._settings.ask_below if self._llm else 0,
            saved_trust(snapshot.head.header, self._calibration_key) or Trust(),
            asks_out_of_scope=self._settings.fallback_label is None,
            trim=self._chooser.within_budget,
        )

    @property
    def _calibration_key(self) -> str:
        pipeline = self._chooser.options.pipeline
        return self._settings.calibration_key(self._llm.identity, pipeline) if self._llm else ""

    def _prompt(self, decider: Decider) -> Prompt:
        keys, label_key = self.selector.input_keys, decider.pipeline.label_key
        return decider.pool.derived(
            "prompt", lambda: Prompt(keys, decider.labels, label_key, **self._settings.prompt)
        )

    def _estimate(self, request: Request, vectors: Floats) -> _Batch:
        assert request.snapshot, "Guided selection holds the pool."
        batch = _Batch(self._decider(request.snapshot), [], [])
        for start in range(0, len(vectors), _QUERIES_PER_PASS):
            some, pool = slice(start, start + _QUERIES_PER_PASS), batch.decider.pool
            queries = self._chooser.queries(pool, request.inputs[some], vectors[some])
            for query, case in zip(queries, batch.decider.cases(queries), strict=True):
                batch.cases.append(case)
                batch.examples.append(self._chooser.examples(Choice(pool, query, case.selection)))
        return batch

    def _conclude(
        self, batch: _Batch, answers: Sequence[Answer], results: list[Any], places: Sequence[int]
    ) -> None:
        by_number, fallback = dict(zip(batch.asked, answers, strict=True)), self._settings.fallback_label
        for number, (place, case, examples) in enumerate(
            zip(places, batch.cases, batch.examples, strict=True)
        ):
            results[place] = concluded(batch.decider, case, by_number.get(number), examples, fallback)
        if errors := [
            each.llm_error for each in results if isinstance(each, Classification) and each.llm_error
        ]:
            logger.warning(
                "The LLM gave no label for %d text(s), so the estimate answered. %s", len(errors), errors[0]
            )


def _llm(model: Any) -> LLM | None:
    return model if model is None or isinstance(model, LLM) else LLM(model)


def _listed(inputs: Any) -> list[Input]:
    if isinstance(inputs, str | Mapping) or not isinstance(inputs, Iterable):
        raise InputError(f"A batch must be a list of texts or dicts, not a {type(inputs).__name__}.")
    return list(inputs)
