"""Runs requests that cannot form a prefix tree through a model, in batches of whole sequences."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lc_topksd.arrays import Floats
from lc_topksd.lm.local import architectures
from lc_topksd.lm.local.logits import Float32Logits, read_logits
from lc_topksd.lm.local.transfer import upload_indices
from lc_topksd.lm.scorers.requests import Request, Tokens
from lc_topksd.pool import rows_by

_MAX_PADDING_SHARE = 0.1  # Of a batch's longest sequence.


class BatchExecutor:
    """One model's progress through some requests. Its attributes are those of `TreeExecutor`.

    Sequences are padded on the right, where no token of a causal model can see it, so they need no mask.
    """

    def __init__(self, model: Any, requests: Sequence[Request]) -> None:
        self.readings: list[torch.Tensor] = []
        self.computed_tokens = 0
        self.computed_logits = 0
        self._model = model
        self._requests = requests
        self._target_requests: list[int] = []
        self._by_inputs = rows_by(request.tokens[:-1] for request in requests)
        self._pending = sorted(self._by_inputs, key=len, reverse=True)

    @property
    def is_done(self) -> bool:
        """Whether every request has been run."""
        return not self._pending

    @torch.inference_mode()
    def run_chunk(self, token_budget: int) -> None:
        """Run the longest pending sequences: at least one, and at most `token_budget` tokens of several."""
        batch = self._select_batch(token_budget)
        width = len(batch[0])
        requests = [(row, index) for row, inputs in enumerate(batch) for index in self._by_inputs[inputs]]
        first_position = min(self._requests[index].start for _, index in requests) - 1
        kept_count = width - first_position
        rows: list[int] = []
        targets: list[int] = []
        target_requests: list[int] = []
        for row, index in requests:
            request = self._requests[index]
            first_row = row * kept_count + request.start - 1 - first_position
            rows += range(first_row, first_row + request.scored_count)
            targets += request.tokens[request.start :]
            target_requests += [index] * request.scored_count

        padded = np.array([inputs + inputs[-1:] * (width - len(inputs)) for inputs in batch])
        device = architectures.input_device(self._model)
        tokens, read_rows, read_targets = upload_indices([padded, np.array(rows), np.array(targets)], device)
        can_skip = "logits_to_keep" in inspect.signature(self._model.forward).parameters
        options = {"logits_to_keep": kept_count} if can_skip else {}
        with Float32Logits(self._model):
            logits = self._model(input_ids=tokens, use_cache=False, **options).logits
        self.readings.append(read_logits(logits[:, -kept_count:].flatten(0, 1), read_rows, read_targets))

        self._target_requests += target_requests
        self.computed_tokens += padded.size
        self.computed_logits += logits.shape[0] * logits.shape[1]
        del self._pending[: len(batch)]

    def sum_by_request(self, readings: Floats) -> Floats:
        """Add up the concatenated `readings` to shape (requests, 2)."""
        totals = np.zeros((len(self._requests), 2))
        np.add.at(totals, self._target_requests, readings)
        return totals

    def _select_batch(self, token_budget: int) -> list[Tokens]:
        width = len(self._pending[0])
        padding_share = (
            0 if architectures.has_length_dependent_rope(self._model.config) else _MAX_PADDING_SHARE
        )
        candidates = self._pending[: max(token_budget // width, 1)]
        return [inputs for inputs in candidates if width - len(inputs) <= padding_share * width]
