"""Runs a prefix tree through a model, one chunk of nodes at a time, without waiting for the device."""

from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from lc_topksd.arrays import Ints
from lc_topksd.lm.local import architectures, model_patches
from lc_topksd.lm.local.attention import build_attention_inputs
from lc_topksd.lm.local.logits import Float32Logits, read_hidden_states, read_logits
from lc_topksd.lm.local.transfer import upload_indices
from lc_topksd.lm.local.tree import PrefixTree

type _LayerStates = dict[int, list[torch.Tensor]]
"""By layer, the keys and the values of some nodes. Each has the shape (1, nodes, heads, head size)."""


class TreeExecutor:
    """One model's progress through one tree.

    A chunk that fails changes nothing, so it can be retried with fewer nodes.

    Attributes:
        readings: For each finished chunk, the readings (see `logits`) of its targets, on the device.
        computed_tokens: How many nodes have gone through the model.
        computed_logits: At how many of them logits were computed.
    """

    def __init__(self, model: Any, tree: PrefixTree) -> None:
        self.readings: list[torch.Tensor] = []
        self.computed_tokens = 0
        self.computed_logits = 0
        self._model = model
        self._tree = tree
        self._device = architectures.input_device(model)
        self._ancestors: Ints = np.empty(0, dtype=np.int64)  # Those of the next node.
        self._ancestor_states: _LayerStates = {}

    @property
    def is_done(self) -> bool:
        """Whether every node has been run."""
        return self.computed_tokens == len(self._tree)

    @torch.inference_mode()
    def run_chunk(self, token_budget: int) -> None:
        """Run at most `token_budget` more nodes, and keep the keys and values that later nodes attend to."""
        tree = self._tree
        start = self.computed_tokens
        remaining_count = len(tree) - start
        # The chunks are equally long, because a short last one would leave the device half idle.
        chunk_count = -(-remaining_count // token_budget)
        end = start + -(-remaining_count // chunk_count)

        keys = np.concatenate([self._ancestors, np.arange(start, end)])
        next_ancestors = np.flatnonzero(tree.ends[keys] > end)
        scored = tree.find_targets(start, end)
        positions, rows = np.unique(tree.predictors[scored] - start, return_inverse=True)
        if not len(positions):  # A model's forward pass must compute logits at some position.
            positions = np.zeros(1, np.int64)
        host_arrays = (
            tree.tokens[None, start:end],
            tree.depths[None, start:end],
            next_ancestors,
            positions,
            rows,
        )
        tokens, depths, kept_keys, read_positions, read_rows, targets = upload_indices(
            [*host_arrays, tree.targets[scored]], self._device
        )

        cache = _AncestorCache(self._ancestor_states, kept_keys)
        key_ends = tree.ends[keys] - start + len(self._ancestors)
        inputs = build_attention_inputs(key_ends, len(self._ancestors), self._model, self._device)
        inputs |= {"input_ids": tokens, "position_ids": depths, "cache": cache, "use_cache": True}
        with model_patches.skip_unread_positions(read_positions, end - start):
            if architectures.has_plain_head(self._model):
                states = self._model.base_model(**inputs).last_hidden_state[0]
                read_states = states[read_positions.to(states.device)]
                readings = read_hidden_states(self._model, read_states, read_rows, targets)
            else:
                # Not a tensor: accelerate would move that to the first card, and the states are on the last.
                with Float32Logits(self._model):
                    logits = self._model(**inputs, logits_to_keep=positions).logits[0]
                readings = read_logits(logits, read_rows, targets)

        self.readings.append(readings)
        self._ancestors = keys[next_ancestors]
        self._ancestor_states = cache.kept_states
        self.computed_tokens = end
        self.computed_logits += len(positions)


class _AncestorCache(DynamicCache):
    """Prepends the ancestors' keys and values in each layer, and keeps only the next chunk's ancestors."""

    def __init__(self, ancestor_states: _LayerStates, kept_keys: torch.Tensor) -> None:
        super().__init__()
        self.kept_states: _LayerStates = {}
        self._ancestor_states = ancestor_states
        self._kept_keys = kept_keys

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, layer_idx: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        # With the nodes before the heads, each node's values are contiguous, which makes gathering fast.
        states = [key_states.transpose(1, 2), value_states.transpose(1, 2)]
        if self._ancestor_states:
            pairs = zip(self._ancestor_states[layer_idx], states, strict=True)
            states = [torch.cat(pair, dim=1) for pair in pairs]
        if len(self._kept_keys):
            kept_keys = self._kept_keys.to(key_states.device)
            self.kept_states[layer_idx] = [each.index_select(1, kept_keys) for each in states]
        return states[0].transpose(1, 2), states[1].transpose(1, 2)
