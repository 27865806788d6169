"""The first stage of a method: what it declares, what it is given, and what it returns."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from lc_topksd.arrays import Floats, Ints, Mask
from lc_topksd.errors import InputError
from lc_topksd.examples import digest
from lc_topksd.pool import Pool

FLOAT32_ERROR = 4e-6  # Well above the rounding error of a float32 dot product of unit vectors.

Need = Literal["labels", "outputs", "vectors", "lm", "true label"]
"""What a stage reads: the examples' labels, outputs or vectors, a local LM, or the query's true label."""

State = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Query:
    """A text to select for.

    Attributes:
        text: The query's input fields, joined as they are embedded.
        vector: Its unit vector.
        fields: The query in the shape of an example, without a label.
        allowed: For each row of the pool, whether it may be chosen. None means that all may.
    """

    text: str
    vector: Floats
    fields: Mapping[str, Any] = field(default_factory=dict)
    allowed: Mask | None = None


@dataclass(frozen=True)
class Scores:
    """One query's score for every row of the pool. Higher is better. Most stages give only `rough`.

    Attributes:
        rough: A score for each row. If `exact` is given, these only decide which rows it is asked about.
        exact: Computes the precise scores of some rows.
        error: How far `rough` may be from `exact`.
        reserved: Labels that each get at least one example, as positions in `pool.labels`.
        probabilities: An estimate of the query's label, in the order of `pool.labels`.
        shown_by: Computes other scores for the chosen rows, which then decide their order in the prompt.
        eligible: The only rows that the stage would show, even if they are fewer than k.
        finer: Computes these scores again with a smaller error, for when too many rows are within this one.
    """

    rough: Floats
    exact: Callable[[Ints], Floats] | None = None
    error: float = 0.0
    reserved: Sequence[int] = ()
    probabilities: Floats | None = None
    shown_by: Callable[[Ints], Floats] | None = None
    eligible: Mask | None = None
    finer: "Callable[[], Scores] | None" = None

    def plus(self, bonuses: Floats) -> "Scores":
        """These scores with a bonus for each row."""
        exact, finer = self.exact or self.rough.__getitem__, self.finer
        return Scores(
            self.rough + bonuses,
            lambda rows: exact(rows) + bonuses[rows],
            self.error,
            finer=finer and (lambda: finer().plus(bonuses)),
        )


class Stage:
    """What first and second stages both declare.

    Attributes:
        name: Its name in the registry, in results and in a store. Default: the name of the class.
        needs: What it reads. See `Need`.
    """

    name: ClassVar[str]
    needs: ClassVar[tuple[Need, ...]] = ("vectors",)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):  # A subclass is another method, and must not pass for its parent.
            cls.name = cls.__name__


class FirstStage(Stage, ABC):
    """Scores a whole pool for each query. The pipeline then applies filters, label quotas and the order.

    Write one as a frozen dataclass whose fields are its options, all of them JSON values.

    Attributes:
        searches_index: Whether it can rank just the rows that Chroma's approximate index finds.
        shows_examples: False for a method that selects nothing.
        state_name: The name under which a store keeps what `fit` returns. None if it fits nothing.
        stands_in_for: A stage that needs labels, and whose place this one takes where examples have outputs.
    """

    searches_index: ClassVar[bool] = False
    shows_examples: ClassVar[bool] = True
    state_name: ClassVar[str | None] = None
    stands_in_for: ClassVar["type[FirstStage] | None"] = None
    _state: State | None = None

    @abstractmethod
    def scores(self, pool: Pool, queries: Sequence[Query], k: int) -> Iterator[Scores]:
        """Yield the scores for each query, of which the best `k` rows will be shown."""

    def candidate_scores(self, pool: Pool, queries: Sequence[Query], k: int, count: int) -> Iterator[Scores]:
        """The scores when a second stage will choose `k` of the best `count` rows. Usually just `scores`."""
        return self.scores(pool, queries, k)

    def space(self, pool: Pool, rows: Ints, query: Query) -> tuple[Floats, Floats]:
        """The vectors of `rows` and of the query, in the space where this stage measures nearness."""
        return pool.table[rows], query.vector

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that build this stage again. Fields with `compare=False` are not among them."""
        if dataclasses.is_dataclass(self):
            return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.init and f.compare}
        if vars(self).keys() - {"_state"}:
            raise InputError(f"Make {type(self).__name__} a frozen dataclass, with its options as fields.")
        return {}

    def with_options(self, **offered: Any) -> Self:
        """This stage with those of the offered values that are among its options."""
        own = self.options
        changes = {name: value for name, value in offered.items() if name in own and own[name] != value}
        return dataclasses.replace(self, **changes) if changes else self  # type: ignore[type-var]

    def fit(self, pool: Pool) -> State:
        """Learn from a pool that is not empty. Return arrays of numbers or text: they are never pickled."""
        return {}

    def with_state(self, arrays: State) -> Self:
        """A copy that uses what `fit` returned, perhaps for the pool as it was a few edits ago."""
        stage = copy.copy(self)
        object.__setattr__(stage, "_state", arrays)
        return stage

    def state(self, pool: Pool) -> State:
        """The arrays given to `with_state`. Without any, those of `fit`, which runs once for each pool."""
        if self._state is not None:
            return self._state
        return pool.derived(("state", type(self), digest(self.options)), lambda: self.fit(pool))


@dataclass(frozen=True)
class ZeroShot(FirstStage):
    """Selects no examples."""

    name = "zero-shot"
    needs = ()
    shows_examples = False

    def scores(self, pool: Pool, queries: Sequence[Query], k: int) -> Iterator[Scores]:
        """Prefer no row."""
        return (Scores(np.zeros(len(pool))) for _ in queries)


def random_source(*material: object) -> np.random.Generator:
    """A generator that depends on nothing but `material`, such as a seed and a query."""
    return np.random.default_rng(int(digest(material), 16))
