"""What the Chroma collection holds, and how far the examples have moved on since. Chroma is not asked."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lc_topksd.arrays import Floats, unit
from lc_topksd.pool import Pool
from lc_topksd.store.commits import Head

DRIFT_TOLERANCE = 1e-3
"""How far a centroid may move before its label's rows are rewritten."""
CLOSING_TOLERANCE = 0.02
"""The same when a selector or a command ends. A few edits would otherwise have it rewrite whole labels."""


@dataclass(frozen=True)
class IndexState:
    """What a finished refresh put into the collection.

    Attributes:
        stamp: It is also in the collection's metadata, until another refresh begins.
        page: The ledger's last page that the collection reflects.
        centroids: By label, those that the vectors were pulled toward.
        drift: The furthest that a label's true centroid is from that one.
    """

    stamp: str = ""
    generation: str = ""
    lam: float = -1
    page: str = ""
    centroids: Mapping[str, Floats] = field(default_factory=dict)
    drift: float = 0.0

    def pages_behind(self, head: Head, lam: float) -> Sequence[str] | None:
        """The pages that the collection lacks, or None if any row of it may be wrong."""
        return (
            head.pages_after(self.page)
            if (self.generation, self.lam) == (head.header.generation, lam)
            else None
        )


@dataclass(frozen=True)
class Target:
    """What the collection should hold.

    Attributes:
        state: Without a stamp, which the refresh adds.
        ids: Those of all examples.
        moved: The size of each label whose vectors need a new centroid.
    """

    state: IndexState
    ids: set[str]
    moved: Mapping[str, int]


def target_for(head: Head, pools: Iterable[Pool], old: IndexState, lam: float, tolerance: float) -> Target:
    """Go through all examples. A label keeps its old centroid if the true one is within `tolerance`."""
    sums: dict[str, Floats] = {}
    sizes, ids = Counter[str](), set[str]()
    for pool in pools:
        for label, own in zip(pool.labels, pool.label_sums, strict=True):
            sums[label] = sums.get(label, 0) + own
        sizes.update(entry.label for entry in pool.entries)
        ids.update(entry.id for entry in pool.entries)
    centroids = {label: unit(total) for label, total in sums.items()}
    known = old.centroids if old.generation == head.header.generation else {}
    drifts = {label: float(np.linalg.norm(centroids[label] - known[label])) for label in sums.keys() & known}
    near = {label: drift for label, drift in drifts.items() if drift <= tolerance}
    state = IndexState(
        generation=head.header.generation,
        lam=lam,
        page=head.pages[-1] if head.pages else "",
        centroids=centroids | {label: known[label] for label in near},
        drift=max(near.values(), default=0.0),
    )
    return Target(state, ids, {label: size for label, size in sizes.items() if lam < 1 and label not in near})
