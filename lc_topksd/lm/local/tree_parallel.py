"""Runs partitions of a tree at the same time on the CPU, each in its own thread.

This is faster than giving all cores to one pass, where they synchronise after every operation.
"""

import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import numpy as np
import torch

from lc_topksd import torch_threads
from lc_topksd.lm.local.architectures import is_on_cpu
from lc_topksd.lm.local.tree import PrefixTree
from lc_topksd.lm.local.tree_executor import TreeExecutor

_MAX_PARTITIONS = 8  # Each partition holds a chunk's activations in memory.
_MIN_PARTITION_NODES = 128  # Below this node count, a partition is bound by memory bandwidth.
_MAX_IMBALANCE = 1.15  # The largest partition over an even share. Above it, the wait cancels the gain.


def partition_tree(tree: PrefixTree, model: Any) -> list[PrefixTree]:
    """Split `tree` into as many partitions as can share both its nodes and torch's threads evenly."""
    if not (is_on_cpu(model) and torch_threads.can_limit()):
        return [tree]
    thread_count = torch.get_num_threads()
    for count in range(min(thread_count, _MAX_PARTITIONS, len(tree) // _MIN_PARTITION_NODES), 1, -1):
        if thread_count % count == 0:
            partitions = _split_tree(tree, count)
            if max(map(len, partitions)) <= _MAX_IMBALANCE * len(tree) / count:
                return partitions
    return [tree]


def run_partitions(executors: Sequence[TreeExecutor], run_chunk: Callable[[TreeExecutor], None]) -> None:
    """Finish each executor on its share of the cores. An error or Ctrl-C stops all after their chunk."""
    stop = threading.Event()

    def finish_partition(executor: TreeExecutor) -> None:
        while not (executor.is_done or stop.is_set()):
            run_chunk(executor)

    if len(executors) == 1:
        finish_partition(executors[0])
        return
    thread_count = torch.get_num_threads() // len(executors)

    def run_worker(executor: TreeExecutor) -> None:
        with torch_threads.limited_to(thread_count):
            finish_partition(executor)

    with ThreadPoolExecutor(len(executors), "lc-topksd partition") as workers:
        try:
            for future in as_completed([workers.submit(run_worker, executor) for executor in executors]):
                future.result()
        finally:
            stop.set()


def _split_tree(tree: PrefixTree, count: int) -> list[PrefixTree]:
    """Cut near even shares of the nodes, where few ancestors have to be computed on both sides."""
    nodes = np.arange(len(tree))
    even_cuts = (len(tree) * index / count for index in range(1, count))
    cuts = {int((np.abs(nodes - even_cut) + tree.depths / 2).argmin()) for even_cut in even_cuts}
    return [tree.extract_subtree(*bounds) for bounds in itertools.pairwise(sorted({0, *cuts, len(tree)}))]
