"""The second stage of a method: what it is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lc_topksd.arrays import Floats
from lc_topksd.examples import Example, Label
from lc_topksd.methods.stage import Query, Stage


@dataclass(frozen=True)
class Shortlist:
    """A first stage's candidates for one query, best first.

    Attributes:
        rows: The candidates' rows in the pool.
        examples: The candidates themselves.
        vectors: Their unit vectors, in the first stage's space.
        query: What they were chosen for.
        query_vector: Its vector in the same space.
        labels: Every label that the query may have.
        label_key: The field of an example that holds its label.
        k: How many to choose; never more than there are candidates.
        arrange: Applies label quotas and the order to a choice, and returns it as the prompt will show it.
    """

    rows: Sequence[int]
    examples: Sequence[Example]
    vectors: Floats
    query: Query
    query_vector: Floats
    labels: Sequence[Label]
    label_key: str
    k: int
    arrange: Callable[[Sequence[int]], list[int]]


class Reranker(Stage, ABC):
    """A second stage: it chooses k of the first stage's candidates, and their order."""

    @abstractmethod
    def choose(self, shortlist: Shortlist) -> list[int]:
        """Return the positions of at least `shortlist.k` candidates, preferred ones first."""

    def choose_batch(self, shortlists: Sequence[Shortlist]) -> list[list[int]]:
        """Return `choose` of each shortlist. Override it where several queries can share work."""
        return [self.choose(shortlist) for shortlist in shortlists]

    def prompts_per_query(self, candidates: int, k: int) -> int:
        """The LM's work for one query, its answer included, in prompts of k examples. It sizes a run."""
        return 1
