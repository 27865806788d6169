"""Helps a forked child, such as a web worker, which inherits its parent's locks but not its threads.

Process ids are compared, so no fork hook is registered in the host's process.
"""

import os
from collections.abc import Callable

_FIRST_PROCESS = os.getpid()


def renewed_after_fork[T](make: Callable[[], T]) -> Callable[[], T]:
    """Return a function that calls `make` once in each process, and gives that result from then on."""
    made: dict[int, T] = {}

    def get() -> T:
        process = os.getpid()
        return made[process] if process in made else made.setdefault(process, make())

    return get


def is_forked() -> bool:
    """Whether this process is a fork of the one that imported this package."""
    return os.getpid() != _FIRST_PROCESS
