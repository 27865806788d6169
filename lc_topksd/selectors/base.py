"""The LangChain selector: one class for every method, over a store that it can edit."""

import asyncio
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any, ClassVar, Self

from langchain_core.example_selectors import BaseExampleSelector

from lc_topksd.checks import Lam, check_count, check_keys, check_lam
from lc_topksd.embedders import EmbeddingsLike
from lc_topksd.errors import InputError
from lc_topksd.examples import Example, Label, as_dicts, file_schema
from lc_topksd.files.writing import write_examples
from lc_topksd.methods import FirstStage, TopKSD
from lc_topksd.methods.auto_lam import choose_lam
from lc_topksd.progress import Progress, silent
from lc_topksd.prompts import OutputPrompt, Prompt
from lc_topksd.selectors import braces
from lc_topksd.selectors.choosing import Chooser, Variables
from lc_topksd.selectors.explanation import Explanation
from lc_topksd.selectors.opening import Keys, MethodLike, chooser_for, existing_store, saved_form, store_for
from lc_topksd.selectors.options import Options
from lc_topksd.store import DEFAULT_COLLECTION
from lc_topksd.store.copying import copy_to
from lc_topksd.store.editor import Editor
from lc_topksd.store.edits import Report
from lc_topksd.store.location import Directory, Location, arguments_for, private_index


class ExampleSelector(BaseExampleSelector):
    """Selects from a store by any method. Make one with `from_examples` or `load`.

    Attributes:
        own_method: The name of the method that a subclass stands for.
        build_report: What `from_examples` added, changed and kept, and which examples have left the source.
    """

    own_method: ClassVar[str | None] = None

    def __init__(self, chooser: Chooser, lam: float) -> None:
        self.build_report = Report()
        self.chooser, self._store, self._lam = chooser, chooser.store, lam
        self._editor = Editor(chooser.store, chooser.options.where, chooser.options.where_keys)
        self._schema = self._store.head().header.schema
        self._own_index = private_index(chooser.store.location.name)
        if chooser.options.search == "index" and lam != (indexed := self._store.head().header.lam):
            raise InputError(f'search="index" needs the lam of the indexed vectors, which is {indexed}.')

    @classmethod
    def from_examples(
        cls,
        examples: Iterable[Mapping[str, Any]],
        embeddings: EmbeddingsLike = None,
        *,
        method: MethodLike = None,
        k: int | None = None,
        lam: Lam | None = None,
        input_keys: Sequence[str] | None = None,
        label_key: str | EllipsisType | None = ...,
        output_key: str | None = None,
        id_key: str | None = None,
        persist_directory: Directory = None,
        client: Any = None,
        collection_name: str = DEFAULT_COLLECTION,
        progress: Progress = silent,
        **options: Any,
    ) -> Self:
        """Create a store, or take into an existing one what has changed in `examples` since the last build.

        Corrections and deletions in the store stay. Settings that are given are saved, and the others kept.

        Args:
            examples: Dicts of JSON values, pandas rows or a DataFrame. Those from `read_examples` need no
                keys: a new store embeds their text, and takes their label or output.
            embeddings: A LangChain `Embeddings`, a model name, or None for the store's own or the default.
            method: A first stage or its name. Default: that of the class, or the store's, or TopK-SD.
            k: How many examples to select. A new store has 8.
            lam: From 0 to 1, where 1 is plain TopK; or "auto" to choose it on the examples. New: 0.7.
            input_keys: The fields that are embedded. Default: all but the answer, the id and filtered fields.
            label_key: The field that holds the label, or None if there is none. A new store has "label".
            output_key: For examples with no class, the field that holds the output, such as SQL.
            id_key: The field that identifies an example. Default: all fields but the label or output.
            persist_directory: Where the store lives. Without it or `client`, it lives in memory.
            client: A chromadb client, such as that of a server.
            collection_name: The store's name in that location.
            progress: Called with an activity, a count and a total.
            **options: See `Options`.
        """
        checked, k, rows = Options.of(options), None if k is None else check_count("k", k), as_dicts(examples)
        stage, keys = (
            cls._method(method),
            Keys(input_keys, label_key, id_key, output_key, file_schema(rows)),
        )
        lam = _own_lam(stage, lam)
        location = Location.of(persist_directory, client, collection_name)
        store, entries = store_for(location, embeddings, rows, keys, checked, stage, lam)
        header = store.latest(news=checked.search == "exact").header
        checked = checked.over(header.options.get("selector", {}))
        # Options or an embedder that do not suit the store are refused before anything is written.
        chooser = chooser_for(store, header, stage, checked, k, None if lam == "auto" else lam)
        editor = Editor(store, checked.where, checked.where_keys)
        if checked.where_keys is not None:  # Before the rows, so that no reader sees them unfiltered.
            editor.save_where_keys(checked.where_keys, may_lift=False, coming=entries)
        report = editor.build(entries, progress)
        given = {"k": k, "method": method and saved_form(chooser.stage)}
        store.configure(lambda _: {name: value for name, value in given.items() if value})
        lam = store.latest().header.lam if lam is None else editor.save_lam(lam)
        selector = cls(chooser_for(store, store.head().header, stage, checked, k, lam), lam)
        selector.build_report = report
        selector.chooser.update_derived_data()
        return selector

    @classmethod
    def load(
        cls,
        persist_directory: Directory = None,
        embeddings: EmbeddingsLike = None,
        *,
        client: Any = None,
        collection_name: str = DEFAULT_COLLECTION,
        method: MethodLike = None,
        k: int | None = None,
        lam: Lam | None = None,
        **options: Any,
    ) -> Self:
        """Open an existing store; never create one. `method`, `k` and `lam` apply to this selector alone."""
        checked, k = Options.of(options), None if k is None else check_count("k", k)
        stage, store = (
            cls._method(method),
            existing_store(persist_directory, client, collection_name, embeddings),
        )
        lam, header = _own_lam(stage, lam), store.latest().header
        checked = checked.over(header.options.get("selector", {}))
        store.embedder(header)
        if lam == "auto":
            lam = choose_lam(store.snapshot().pool, k or header.k) if header.schema.label_key else None
        selector = cls(chooser_for(store, header, stage, checked, k, lam), header.lam if lam is None else lam)
        selector.chooser.warm_up()
        return selector

    @classmethod
    def reembed(
        cls,
        persist_directory: Directory = None,
        embeddings: EmbeddingsLike = None,
        *,
        client: Any = None,
        collection_name: str = DEFAULT_COLLECTION,
        progress: Progress = silent,
        **options: Any,
    ) -> Self:
        """Move a store to another embedder, and open it. The old embedder is not needed."""
        checked, store = Options.of(options), existing_store(persist_directory, client, collection_name)
        store.reembed(embeddings, progress)
        header = store.latest().header
        checked = checked.over(header.options.get("selector", {}))
        selector = cls(chooser_for(store, header, cls.own_method, checked, None, None), header.lam)
        selector.chooser.update_derived_data()
        return selector

    @classmethod
    async def afrom_examples(cls, *arguments: Any, **options: Any) -> Self:
        """`from_examples`, without blocking the event loop."""
        return await asyncio.to_thread(cls.from_examples, *arguments, **options)

    @classmethod
    async def aload(cls, *arguments: Any, **options: Any) -> Self:
        """`load`, without blocking the event loop."""
        return await asyncio.to_thread(cls.load, *arguments, **options)

    def select_examples(self, input_variables: Variables) -> list[Example]:
        """Return the examples for a chain's variables, in prompt order."""
        second_format = braces.second_format(self.chooser.options.escape_braces)
        [choice] = self.chooser.choose([input_variables])
        return braces.escaped(self.chooser.examples(choice), second_format)

    async def aselect_examples(self, input_variables: Variables) -> list[Example]:
        """`select_examples`, without blocking the event loop."""
        return (await self.aselect_examples_batch([input_variables]))[0]

    def select_examples_batch(self, inputs: Iterable[Variables]) -> list[list[Example]]:
        """Select for many queries, which are embedded and searched together."""
        chooser, second_format = self.chooser, braces.second_format(self.chooser.options.escape_braces)
        return [braces.escaped(chooser.examples(choice), second_format) for choice in chooser.choose(inputs)]

    async def aselect_examples_batch(self, inputs: Iterable[Variables]) -> list[list[Example]]:
        """`select_examples_batch`, without blocking the event loop."""
        chooser, second_format = self.chooser, braces.second_format(self.chooser.options.escape_braces)
        return [
            braces.escaped(chooser.examples(each), second_format) for each in await chooser.achoose(inputs)
        ]

    def explain(self, input_variables: Variables) -> Explanation:
        """Return the selection with its ids, scores and label shares."""
        [choice] = self.chooser.choose([input_variables])
        return Explanation.of(*choice)

    async def aexplain(self, input_variables: Variables) -> Explanation:
        """`explain`, without blocking the event loop."""
        return await asyncio.to_thread(self.explain, input_variables)

    @property
    def method(self) -> FirstStage:
        """The first stage."""
        return self.chooser.stage

    @property
    def k(self) -> int:
        """How many examples are selected. Setting it saves it in the store."""
        return self.chooser.options.pipeline.k

    @k.setter
    def k(self, k: int) -> None:
        options = self.chooser.options
        pipeline = dataclasses.replace(options.pipeline, k=check_count("k", k))
        options = dataclasses.replace(options, pipeline=pipeline)
        self._store.configure(lambda _: {"k": pipeline.k})
        self.chooser.options = options

    @property
    def lam(self) -> float:
        """How much of its own vector an example keeps. Setting it saves it in the store."""
        return self._store.head().header.lam if self.chooser.options.search == "index" else self._lam

    @lam.setter
    def lam(self, lam: Lam) -> None:
        self._lam = self._editor.save_lam(check_lam(lam))
        self.chooser.use(self.chooser.stage.with_options(lam=self._lam))

    @property
    def where_keys(self) -> list[str]:
        """The fields that every call must give a value for. Setting it saves them in the store."""
        return self.chooser.options.filter_keys(self._store.head().header.where_keys)

    @where_keys.setter
    def where_keys(self, keys: Sequence[str]) -> None:
        self._editor.save_where_keys(check_keys("where_keys", keys), may_lift=True)
        self.chooser.options = dataclasses.replace(self.chooser.options, where_keys=None)
        self._editor = Editor(self._store, self.chooser.options.where)

    @property
    def input_keys(self) -> list[str]:
        """The fields that are embedded."""
        return list(self._schema.input_keys)

    @property
    def label_key(self) -> str | None:
        """The field that holds the label, if the examples have one."""
        return self._schema.label_key

    @property
    def output_key(self) -> str | None:
        """The field that holds the output, if the examples have one in place of a label."""
        return self._schema.output_key

    @property
    def prompt(self) -> Prompt:
        """The prompt that `topksd-eval tune --store` measured and saved, or else a plain one."""
        keys, saved = self.input_keys, self._store.head().header.options.get("prompt", {})
        if self.label_key is None:
            return OutputPrompt(keys, label_key=self.output_key or "", **saved)
        return Prompt(
            keys, list(self._store.snapshot().pool.label_values().values()), self.label_key, **saved
        )

    @property
    def collection(self) -> Any:
        """The chromadb collection of the current interpolated vectors.

        A selector with another `lam` than the store's gets a collection of its own, in memory.
        """
        if self.lam != self._store.latest().header.lam:
            return self._own_index.collection(self._store.ledger, self.lam)
        self._store.location.upgrade()
        return self._store.index.collection(self._store.ledger, self.lam)

    def query_vector(self, input_variables: Variables) -> list[float]:
        """Return the interpolated query, for a plain query of `collection`."""
        request = self.chooser.read([input_variables])
        vector = TopKSD(self.lam).query_vectors(
            self.chooser.centroids(request), self.chooser.embed(request)[0]
        )
        return list(vector.tolist())

    def add_example(self, example: Mapping[str, Any]) -> str:
        """Add an example, or correct the label of a stored one. Returns its id."""
        return self._editor.add([example])[0]

    def add_examples(self, examples: Iterable[Mapping[str, Any]], progress: Progress = silent) -> list[str]:
        """Add examples, or correct the labels of stored ones. Returns an id for each."""
        return self._editor.add(examples, progress)

    def update_example(self, example_id: str, changes: Mapping[str, Any]) -> str:
        """Change fields of a stored example. Returns its id, which is new if its identity changed."""
        return self._editor.update(check_keys("ids", [example_id])[0], changes)

    def relabel_example(self, example_id: str, label: Label) -> str:
        """Correct a stored example's label. Returns its id."""
        if self.label_key is None:
            raise InputError("These examples have no labels. Change their fields with update_example.")
        return self.update_example(example_id, {self.label_key: label})

    def delete_examples(self, ids: Iterable[str]) -> None:
        """Remove examples. If one id is unknown or outside the selector's filter, none is removed."""
        self._editor.delete(check_keys("ids", ids if isinstance(ids, str) else list(ids)))

    def sync_examples(self, examples: Iterable[Mapping[str, Any]], progress: Progress = silent) -> list[str]:
        """Hold exactly these examples, within the filter and the tenants that they name. Returns ids."""
        ids = self._editor.sync(examples, progress)
        self.chooser.update_derived_data()
        return ids

    def list_examples(self) -> dict[str, Example]:
        """Return every stored example by id, whatever the filters."""
        return {entry.id: entry.example for entry in self._store.entries()}

    def export_examples(self, path: str | os.PathLike[str]) -> int:
        """Write every stored example to a JSON Lines, JSON, CSV or TSV file. Returns how many."""
        return write_examples(path, (entry.example for entry in self._store.entries()))

    def copy_to(self, destination: Any, *, new_name: str | None = None, replace: bool = False) -> int:
        """Copy the whole store, as `copy_store` does. Returns how many examples it holds."""
        name = new_name or self._store.location.name
        return copy_to(self._store, Location.of(**arguments_for(destination), collection_name=name), replace)

    async def aadd_examples(self, examples: Iterable[Mapping[str, Any]]) -> list[str]:
        """`add_examples`, without blocking the event loop."""
        return await asyncio.to_thread(self.add_examples, examples)

    async def adelete_examples(self, ids: Iterable[str]) -> None:
        """`delete_examples`, without blocking the event loop."""
        await asyncio.to_thread(self.delete_examples, ids)

    async def async_examples(self, examples: Iterable[Mapping[str, Any]]) -> list[str]:
        """`sync_examples`, without blocking the event loop."""
        return await asyncio.to_thread(self.sync_examples, examples)

    def close(self) -> None:
        """Let go of the store. If this selector made edits, the collection is brought up to date first."""
        try:
            if self._store.has_written and not (self._store.is_closed or self._store.location.is_private):
                self.chooser.update_derived_data(closing=True)
        finally:
            self._store.close()
            self._own_index.chroma.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._store.count()

    def __bool__(self) -> bool:
        return True  # LangChain tests `if example_selector`, and an empty store is still a selector.

    @classmethod
    def _method(cls, method: MethodLike) -> MethodLike:
        if cls.own_method and method is not None and getattr(method, "name", method) != cls.own_method:
            raise InputError(
                f"{cls.__name__} selects by {cls.own_method}. For another method, use ExampleSelector."
            )
        return cls.own_method if method is None else method


def _own_lam(method: MethodLike, lam: Lam | None) -> Lam | None:
    """The lam that the user gave, as an argument or inside the method."""
    given = getattr(method, "lam", None) if lam is None else lam
    return None if given is None else check_lam(given)
