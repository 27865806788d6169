"""Keeps what a first stage has fitted saved and fresh, without making selections wait for it."""

import concurrent.futures.process  # noqa: F401 A fit may import it, which fails once the script has ended.
import contextlib
import logging
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from lc_topksd.errors import StoreError
from lc_topksd.examples import digest
from lc_topksd.forking import renewed_after_fork
from lc_topksd.methods.stage import FirstStage
from lc_topksd.store.commits import Snapshot
from lc_topksd.store.shelf import Shelf

logger = logging.getLogger(__name__)

_INSTANT_ROWS = 200  # So few are fitted in about the time of one call to a hosted embedder.
_STALE_SHARE = 0.01
_ORIGIN = "fitted on"


@dataclass(frozen=True)
class _Fit:
    """A stage with its state, and the `_origin` of the snapshot that it was fitted on."""

    stage: FirstStage
    origin: list[str]

    def serves(self, snapshot: Snapshot, stale_share: float) -> bool:
        (generation, version, labels, edits), now = self.origin, _origin(snapshot)
        is_close = labels == now[2] and abs(int(edits) - int(now[3])) < stale_share * len(snapshot.pool)
        return generation == now[0] and (version == now[1] or is_close)


def _origin(snapshot: Snapshot) -> list[str]:
    head = snapshot.head
    return [head.header.generation, head.version, digest(snapshot.pool.labels), str(head.edits)]


class FittedStage:
    """A first stage with its state, which is fitted again once the labels or 1% of the rows have changed."""

    def __init__(self, stage: FirstStage, shelf: Shelf) -> None:
        self._stage, self._shelf = stage, shelf
        self._name = f"{stage.state_name}.{digest(stage.options)[:8]}"
        self._fit: _Fit | None = None
        self._considered: object = None
        self._fitting = renewed_after_fork(threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedStage, (self._stage, self._shelf)

    def current(self, snapshot: Snapshot) -> FirstStage:
        """The stage for a snapshot. It waits only if there is no state yet, or if a fit is instant."""
        fit, is_small = self._fit, len(snapshot.pool) <= _INSTANT_ROWS
        if fit is None or fit.origin[0] != snapshot.head.header.generation:
            return self.update(snapshot, may_lag=True)
        if is_small and fit.origin[1] != snapshot.head.version:  # The shelf is left alone, as it may hang.
            fit = self._fit = _Fit(self._stage.with_state(self._stage.fit(snapshot.pool)), _origin(snapshot))
        if snapshot.head.version not in (fit.origin[1], self._considered) and not self._fitting().locked():
            self._considered = snapshot.head.version
            if not fit.serves(snapshot, _STALE_SHARE):
                threading.Thread(target=self._update_quietly, args=(snapshot,), name="lc-topksd fit").start()
        return fit.stage

    def update(self, snapshot: Snapshot, may_lag: bool = False) -> FirstStage:
        """Fit now, unless that is done. With `may_lag`, a large pool's fit may be a few edits old."""
        stale_share = _STALE_SHARE if may_lag and len(snapshot.pool) > _INSTANT_ROWS else 0
        with self._fitting():
            fit = self._saved()
            if not (fit and fit.serves(snapshot, stale_share)):
                state = self._stage.fit(snapshot.pool)
                fit = _Fit(self._stage.with_state(state), _origin(snapshot))
                with contextlib.suppress(StoreError):
                    self._shelf.save_arrays(self._name, {**state, _ORIGIN: np.array(fit.origin)})
            self._fit = fit
            return fit.stage

    def _saved(self) -> _Fit | None:
        with contextlib.suppress(StoreError, KeyError, TypeError):  # Another release may save other arrays.
            if state := self._shelf.arrays(self._name):
                origin = state.pop(_ORIGIN).tolist()
                return _Fit(self._stage.with_state(state), origin)
        return None

    def _update_quietly(self, snapshot: Snapshot) -> None:
        try:
            self.update(snapshot, may_lag=True)
        except Exception:
            if threading.main_thread().is_alive():
                logger.exception("%s could not be fitted again. The last fit stays in use.", self._stage.name)
