"""How long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how much is done, and the total."""


def silent(activity: str, done: int, total: int) -> None:
    """Report nothing."""
