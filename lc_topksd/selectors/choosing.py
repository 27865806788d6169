"""From a chain's variables to a selection. Single, batch, async and explained calls all pass through here."""

import asyncio
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lc_topksd.arrays import Floats
from lc_topksd.errors import EmbedderError, InputError
from lc_topksd.examples import Example, joined_text
from lc_topksd.methods.pipeline import Selection
from lc_topksd.methods.stage import FirstStage, Query
from lc_topksd.pool import Pool
from lc_topksd.selectors.inputs import ChainInput, read_input
from lc_topksd.selectors.options import Options
from lc_topksd.store.commits import Head, Snapshot
from lc_topksd.store.fitted import FittedStage
from lc_topksd.store.index_search import IndexSearch
from lc_topksd.store.server import REQUEST_ROWS
from lc_topksd.store.store import Store

Variables = Mapping[str, Any]
_QUERIES_PER_PASS = 256  # Bounds the memory of their filter masks.


class Choice(NamedTuple):
    """A query's selection, and the pool whose rows it names."""

    pool: Pool
    query: Query
    selection: Selection


class Request(NamedTuple):
    """Queries, read under the filters of the very commit whose examples they will be given."""

    head: Head
    snapshot: Snapshot | None
    inputs: list[ChainInput]

    @property
    def texts(self) -> list[str]:
        """What is embedded for each query."""
        return [each.text for each in self.inputs]

    @property
    def tenant(self) -> str:
        """The first query's filter. Queries under different filters never share a call to the embedder."""
        return repr(self.inputs[0].where)


class Chooser:
    """Runs a method on a store. It is safe to share between threads."""

    def __init__(self, store: Store, stage: FirstStage, options: Options) -> None:
        self.store, self.options = store, options
        self._index_search = IndexSearch(store)
        self.use(stage)

    def use(self, stage: FirstStage) -> None:
        """Select by another stage from now on."""
        if stage is not getattr(self, "stage", None):
            self.stage = stage
            self._fitted = FittedStage(stage, self.store.location.shelf) if stage.state_name else None

    def choose(self, variables: Iterable[Variables]) -> Iterator[Choice]:
        """Select for each query. They are embedded together."""
        request = self.read(variables)
        return self.choices(request, self.embed(request)) if request.inputs else iter(())

    async def achoose(self, variables: Iterable[Variables]) -> list[Choice]:
        """`choose`, with a hosted embedder's own async methods."""
        if self.store.has_local_embedder:  # Then one trip to a thread does it all.
            return await asyncio.to_thread(lambda: list(self.choose(variables)))
        request = await asyncio.to_thread(self.read, variables)
        if not request.inputs:
            return []
        vectors = await self.aembed(request)
        return await asyncio.to_thread(lambda: list(self.choices(request, vectors)))

    def read(self, variables: Iterable[Variables]) -> Request:
        """Find the queries and their filters among chain variables."""
        if isinstance(variables, Mapping | str):
            raise InputError(f"A batch must be a list of dicts, not a {type(variables).__name__}.")
        # The index of a store in format 1 cannot be searched until a write has upgraded it.
        head = self.store.head()
        uses_index = self.options.search == "index" and not self.store.location.is_old
        snapshot = None if uses_index else self.store.snapshot()
        head, listed = snapshot.head if snapshot else head, list(variables)
        keys, where_keys = head.header.schema.input_keys, self.options.filter_keys(head.header.where_keys)
        names = (f"Query {row}" for row in range(len(listed))) if len(listed) != 1 else ["The query"]
        inputs = [
            read_input(v, keys, where_keys, self.options, name) for v, name in zip(listed, names, strict=True)
        ]
        return Request(head, snapshot, inputs)

    def embed(self, request: Request) -> Floats:
        """The queries' vectors."""
        embedder, texts = self.store.embedder(request.head.header), request.texts
        vectors = embedder.query(texts[0], request.tenant) if len(texts) == 1 else embedder.queries(texts)
        return _checked(vectors, request)

    async def aembed(self, request: Request) -> Floats:
        """`embed`, without blocking the event loop."""
        embedder, texts = self.store.embedder(request.head.header), request.texts
        vectors = embedder.aquery(texts[0], request.tenant) if len(texts) == 1 else embedder.aqueries(texts)
        return _checked(await vectors, request)

    def queries(self, pool: Pool, inputs: Sequence[ChainInput], vectors: Floats) -> list[Query]:
        """Embedded inputs, each with the rows that it may see."""
        excludes = self.options.exclude_query
        return [
            Query(each.text, vector, each.fields, pool.allowed(each.where, each.text if excludes else None))
            for each, vector in zip(inputs, vectors, strict=True)
        ]

    def choices(self, request: Request, vectors: Floats) -> Iterator[Choice]:
        """Select for queries that are embedded."""
        inputs, snapshot = request.inputs, request.snapshot
        if snapshot is None:
            yield from (self._nearby(request.head, *each) for each in zip(inputs, vectors, strict=True))
            return
        stage = self.fitted_stage(snapshot)
        for start in range(0, len(inputs), _QUERIES_PER_PASS):
            some = slice(start, start + _QUERIES_PER_PASS)
            yield from self._from_pool(stage, snapshot.pool, inputs[some], vectors[some])

    def examples(self, choice: Choice) -> list[Example]:
        """A selection's examples in prompt order, with the fields that the user asked for."""
        return [self._shown(choice.pool, row) for row in choice.selection.rows]

    def fitted_stage(self, snapshot: Snapshot) -> FirstStage:
        """The first stage, with its fitted state if it has any."""
        return self._fitted.current(snapshot) if self._fitted and len(snapshot.pool) else self.stage

    def centroids(self, request: Request) -> Pool:
        """A pool that has the centroids of the examples."""
        return request.snapshot.pool if request.snapshot else self._index_search.centroids(request.head)

    def warm_up(self) -> None:
        """Do now what the first selection would otherwise wait for."""
        if self.options.search == "exact":
            self.store.latest(news=True)
            self.fitted_stage(self.store.snapshot())

    def update_derived_data(self, closing: bool = False) -> None:
        """Bring the Chroma collection and the saved fit up to date. On `closing`, nearly so is enough."""
        self.store.publish(closing)
        if self._fitted and len((snapshot := self.store.snapshot()).pool):
            self._fitted.update(snapshot, may_lag=closing)

    def _from_pool(
        self, stage: FirstStage, pool: Pool, inputs: Sequence[ChainInput], vectors: Floats
    ) -> list[Choice]:
        options, queries = self.options, self.queries(pool, inputs, vectors)
        return [
            Choice(pool, query, self.within_budget(pool, selection))
            for query, selection in zip(queries, options.pipeline.select(stage, pool, queries), strict=True)
        ]

    def _nearby(self, head: Head, query: ChainInput, vector: Floats) -> Choice:
        """Rank what Chroma's index finds. Search wider once, if copies or label caps leave too few."""
        pipeline, stage = self.options.pipeline, self.stage.with_options(lam=head.header.lam)
        for size in min(2 * pipeline.width, REQUEST_ROWS), REQUEST_ROWS:
            nearby = self._index_search.neighbourhood(head, vector, query.where, size)
            [choice] = self._from_pool(stage, nearby, [query], vector[None])
            if len(choice.selection.rows) == pipeline.k or len(nearby) < size:
                break
        return choice

    def _shown(self, pool: Pool, row: int) -> Example:
        example, keys = pool.entries[row].example, self.options.example_keys
        if keys is None:
            return example
        missing = [key for key in keys if key not in example]
        if missing:
            raise InputError(f"example_keys names {missing}, which the example {pool.entries[row].id} lacks.")
        return {key: example[key] for key in keys}

    def within_budget(self, pool: Pool, selection: Selection) -> Selection:
        """A selection without its least relevant examples, as far as `max_tokens` demands."""
        budget, count = self.options.max_tokens, self.options.count_tokens
        if budget is None:
            return selection
        sizes = [count(joined_text(self._shown(pool, row).values())) for row in selection.rows]
        kept = sorted(range(len(sizes)), key=selection.ranks.__getitem__)
        while sum(sizes[position] for position in kept) > budget:
            kept.pop()
        kept.sort()
        return dataclasses.replace(
            selection,
            rows=[selection.rows[position] for position in kept],
            scores=[selection.scores[position] for position in kept],
            ranks=[selection.ranks[position] for position in kept],
        )


def _checked(vectors: Floats, request: Request) -> Floats:
    if vectors.shape[1] != (size := request.head.header.dimensions):
        raise EmbedderError(
            f"The embedder returned {vectors.shape[1]} dimensions for a query, but the store has {size}."
        )
    return vectors
