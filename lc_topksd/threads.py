"""Threads: how many can run at once, and calls that may hang without their caller hanging too."""

import collections
import contextlib
import contextvars
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """The cores that this process may use, also in a container with a CPU quota.

    joblib knows too, but importing it is slow and sets an environment variable.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # No such file, or "max" for no quota.
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def in_background[T](work: Callable[[], T]) -> "Future[T]":
    """Start work on a thread that will not keep the process from ending."""
    outcome: Future[T] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            outcome.set_result(context.run(work))
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="lc-topksd", daemon=True).start()
    except RuntimeError:  # From Python 3.12, an exit handler cannot start threads.
        run()
    return outcome


def side_by_side[T](calls: Iterable[Callable[[], T]], most: int, seconds: float) -> Iterator[T | None]:
    """Yield each call's result in order, or None for one that took too long. At most `most` run at once.

    Calls start only while the caller waits here, so an error or a Ctrl-C stops the work at once.
    """
    waiting, started = iter(calls), collections.deque[Future[T]]()
    deadlines: dict[Future[T], float] = {}
    while True:
        deadlines = {
            call: end for call, end in deadlines.items() if not call.done() and end > time.monotonic()
        }
        while len(deadlines) < most and (work := next(waiting, None)):
            started.append(in_background(work))
            deadlines[started[-1]] = time.monotonic() + seconds
        if not started:
            return
        if started[0] in deadlines:
            left = min(deadlines.values()) - time.monotonic()
            wait(deadlines, None if left == math.inf else left, FIRST_COMPLETED)
        else:
            first = started.popleft()
            yield first.result() if first.done() else None
