"""Runs token sequences through a causal LM, under a token budget."""

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from lc_topksd.arrays import Floats
from lc_topksd.errors import ModelError
from lc_topksd.forking import renewed_after_fork
from lc_topksd.lm.local import architectures
from lc_topksd.lm.local.attention import is_tiled
from lc_topksd.lm.local.batch_executor import BatchExecutor
from lc_topksd.lm.local.transfer import start_download
from lc_topksd.lm.local.tree import build_tree
from lc_topksd.lm.local.tree_executor import TreeExecutor
from lc_topksd.lm.local.tree_parallel import partition_tree, run_partitions
from lc_topksd.lm.scorers.requests import Request
from lc_topksd.torch_threads import safe_after_fork

_CPU_TOKEN_BUDGET = 768  # The activations of a longer chunk leave the cache.
_DENSE_TOKEN_BUDGET = 2048  # The cost of a dense mask is quadratic in the chunk's length.
_TILED_TOKEN_BUDGET = 16_384  # A pass launches the same number of kernels whatever its length.

# One lock for each model, since several engines may share a model.
_locks = renewed_after_fork(weakref.WeakKeyDictionary[torch.nn.Module, threading.Lock])


class Engine:
    """Scores requests as one prefix tree where the architecture allows, and in plain batches otherwise.

    A call holds the model only while it queues work. It then synchronises with the device once, while a
    call in another thread may already queue its own.

    Args:
        model: A loaded transformers model. It is left as it was found.
        token_budget: The most tokens in one pass.

    Attributes:
        token_budget: The current budget. It halves when memory runs out, and doubles back toward the
            initial one after each call in which it did not.
        computed_tokens: How many tokens have gone through the model.
        computed_logits: At how many positions logits were computed.
    """

    def __init__(self, model: Any, token_budget: int | None = None) -> None:
        self.model = model
        self.token_budget = token_budget or _get_default_budget(model)
        self.tree_limit = architectures.tree_limit(model.config)
        self.computed_tokens = 0
        self.computed_logits = 0
        self._max_token_budget = self.token_budget

    def log_probabilities(self, requests: Sequence[Request]) -> Floats:
        """The summed log-probability of each request's scored tokens."""
        return self.readings(requests)[:, 0]

    def readings(self, requests: Sequence[Request]) -> Floats:
        """For each request, that sum, and at how many of its scored tokens another token is likelier."""
        in_tree: list[int] = []
        in_batches: list[int] = []
        for index, request in enumerate(requests):
            if request.scored_count > 0:
                (in_tree if request.token_count <= self.tree_limit else in_batches).append(index)
        totals = np.zeros((len(requests), 2))
        if not (in_tree or in_batches):
            return totals

        tree, spans = build_tree([requests[index] for index in in_tree])
        batches = BatchExecutor(self.model, [requests[index] for index in in_batches])
        with _use_evaluation_mode(self.model), safe_after_fork():
            partitions = [TreeExecutor(self.model, part) for part in partition_tree(tree, self.model)]
            wait_for_readings = start_download(self._run_executors(partitions, batches))
        readings = wait_for_readings()

        totals[in_tree] = spans.sum_by_request(readings[: len(tree.targets)])
        totals[in_batches] = batches.sum_by_request(readings[len(tree.targets) :])
        if np.isnan(totals).any():
            raise ModelError(f"The model gave NaN scores in {self.model.dtype}. Try float32 or bfloat16.")
        return totals

    def _run_executors(self, partitions: Sequence[TreeExecutor], batches: BatchExecutor) -> torch.Tensor:
        """Queue all work, and return the readings of all targets on the device."""
        initial_budget = self.token_budget
        run_partitions(partitions, self._run_chunk)
        while not batches.is_done:
            self._run_chunk(batches)
        if self.token_budget == initial_budget:
            self.token_budget = min(2 * initial_budget, self._max_token_budget)
        executors: list[TreeExecutor | BatchExecutor] = [*partitions, batches]
        self.computed_tokens += sum(executor.computed_tokens for executor in executors)
        self.computed_logits += sum(executor.computed_logits for executor in executors)
        return torch.cat([readings for executor in executors for readings in executor.readings])

    def _run_chunk(self, executor: TreeExecutor | BatchExecutor) -> None:
        """Run one chunk, and retry with half the token budget each time memory runs out."""
        while True:
            budget = self.token_budget
            try:
                return executor.run_chunk(budget)
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if budget == 1:
                    raise ModelError(
                        "The model ran out of memory on its smallest batch. Use a smaller model or k, "
                        "bfloat16, or several cards."
                    ) from error
            self.token_budget = min(self.token_budget, budget // 2)


def _get_default_budget(model: Any) -> int:
    if architectures.input_device(model).type == "cpu":
        return _CPU_TOKEN_BUDGET
    return _TILED_TOKEN_BUDGET if is_tiled(model) else _DENSE_TOKEN_BUDGET


@contextlib.contextmanager
def _use_evaluation_mode(model: torch.nn.Module) -> Iterator[None]:
    """Hold a model's lock with dropout off, and then put each of its modules back in the mode it had."""
    with _locks().setdefault(model, threading.Lock()):
        training = [module for module in model.modules() if module.training]
        try:
            for module in training:
                module.training = False
            yield
        finally:
            for module in training:
                module.training = True


def _is_out_of_memory(error: Exception) -> bool:
    # Only CUDA raises a class of its own. On the CPU and on MPS, the message is the only sign.
    has_message = "out of memory" in str(error) or "can't allocate memory" in str(error)
    return has_message or isinstance(error, torch.OutOfMemoryError | MemoryError)
