"""Several processes under torchrun or `accelerate launch`. They need no shared disk."""

import atexit
import datetime
import os
from typing import Any

from lc_topksd.extras import require


def place() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def from_all[T](value: T) -> list[T]:
    """Wait for every process, and return each one's value."""
    if place()[1] == 1:
        return [value]
    require("local", "A run of several processes", "torch")
    from torch import distributed

    if not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=datetime.timedelta(days=7))
        atexit.register(distributed.destroy_process_group)
    values: list[Any] = [None] * place()[1]
    distributed.all_gather_object(values, value)
    return values
