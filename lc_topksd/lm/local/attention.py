"""Attention over a chunk of a prefix tree, in time that is linear in the chunk's length.

In depth-first order, a tile of consecutive nodes attends only to itself and to the ancestors of its first
node. Those keys are gathered, and the tiles with similar key counts run as one batch.

The keys of a chunk are the ancestors of its first node, followed by its own nodes. All indices here count
those keys.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from lc_topksd.arrays import Ints
from lc_topksd.lm.local.transfer import upload_indices

TILED = "lc_topksd_tiled"


class _TileShape(NamedTuple):
    """How a device type's tiles are sized.

    Attributes:
        row_count: The nodes in a tile.
        key_multiple: A tile's ancestors are padded to a multiple of this.
        max_batch_keys: The limit on the gathered keys of one batch, which bounds its memory.
    """

    row_count: int
    key_multiple: int
    max_batch_keys: int


# A CPU pays for each padded key, and an accelerator for each further batch.
_CPU_TILES = _TileShape(row_count=64, key_multiple=16, max_batch_keys=1 << 11)
_ACCELERATOR_TILES = _TileShape(row_count=128, key_multiple=128, max_batch_keys=1 << 16)


class _TileBatch[T](NamedTuple):
    """Tiles with the same padded key count.

    Attributes:
        tiles: Shape (tiles,). Each tile's index in the chunk.
        rows: Shape (tiles, rows). Its nodes. The chunk's last tile is padded with its last node.
        keys: Shape (tiles, keys). The keys that it gathers.
        key_ends: Shape (tiles, keys). The end of each key's subtree, or 0 for padding.
    """

    tiles: T
    rows: T
    keys: T
    key_ends: T


def use_tiled_attention(model: Any) -> None:
    """Switch a model from torch's attention to the tiled form of it."""
    AttentionInterface.register(TILED, _attend)
    AttentionMaskInterface.register(TILED, sdpa_mask)
    model.set_attn_implementation(TILED)


def is_tiled(model: Any) -> bool:
    """Whether `use_tiled_attention` was applied. Other models get a dense mask, at a quadratic cost."""
    return bool(model.config._attn_implementation == TILED)


def build_attention_inputs(
    ends: Ints, ancestor_count: int, model: Any, device: torch.device
) -> dict[str, Any]:
    """Return the model's keyword arguments that let each node attend only to itself and its ancestors.

    Args:
        ends: For each key of the chunk, the end of its subtree.
        ancestor_count: How many of the keys precede the chunk's own nodes.
        model: The model that will take the arguments.
        device: The device of its inputs.
    """
    if is_tiled(model):
        # transformers builds no mask of its own if it is given one with four dimensions.
        placeholder = torch.empty(1, 1, 0, 0, device=device, dtype=model.dtype)
        return {"attention_mask": placeholder, "tiles": _Tiles(ends, ancestor_count, device)}
    [key_ends] = upload_indices([ends[None]], device)
    keys = torch.arange(len(ends), device=device)[None]
    return {"attention_mask": _build_mask(keys[:, ancestor_count:], keys, key_ends, model.dtype)}


def _build_mask(
    rows: torch.Tensor, keys: torch.Tensor, key_ends: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    """Return the additive mask of shape (tiles, 1, rows, keys)."""
    rows = rows[:, None, :, None]
    is_hidden = (rows < keys[:, None, None]) | (rows >= key_ends[:, None, None])
    return torch.zeros_like(is_hidden, dtype=dtype).masked_fill_(is_hidden, torch.finfo(dtype).min)


def _plan_batches(ends: Ints, ancestor_count: int, shape: _TileShape) -> Iterator[_TileBatch[Ints]]:
    """Split the chunk's nodes into tiles, and group the tiles by their padded key count."""
    row_count = min(shape.row_count, len(ends) - ancestor_count)
    by_key_count: dict[int, list[tuple[int, Ints]]] = {}
    keys: Ints = np.arange(ancestor_count)
    for tile, first in enumerate(range(ancestor_count, len(ends), row_count)):
        own_keys = np.arange(first, min(first + row_count, len(ends)))
        keys = np.concatenate([keys[ends[keys] > first], own_keys])
        by_key_count.setdefault(len(keys) + -len(keys) % shape.key_multiple, []).append((tile, keys))

    for key_count, group in by_key_count.items():
        batch_size = max(shape.max_batch_keys // key_count, 1)
        for start in range(0, len(group), batch_size):
            members = group[start : start + batch_size]
            tiles = np.array([tile for tile, _ in members])
            rows = np.minimum(
                ancestor_count + tiles[:, None] * row_count + np.arange(row_count), len(ends) - 1
            )
            padded_keys = np.zeros((len(members), key_count), np.int64)
            key_ends = np.zeros_like(padded_keys)
            for index, (_, keys) in enumerate(members):
                padded_keys[index, : len(keys)] = keys
                key_ends[index, : len(keys)] = ends[keys]
            yield _TileBatch(tiles, rows, padded_keys, key_ends)


class _GatherPlan(NamedTuple):
    """A `_TileBatch` as the layers on one device use it."""

    tiles: torch.Tensor
    query_rows: torch.Tensor
    keys: torch.Tensor
    mask: torch.Tensor


class _Tiles:
    """The tiles of one chunk. Their masks are built on each device once, and shared by its layers."""

    def __init__(self, ends: Ints, ancestor_count: int, device: torch.device) -> None:
        shape = _CPU_TILES if device.type == "cpu" else _ACCELERATOR_TILES
        batches = list(_plan_batches(ends, ancestor_count, shape))
        tensors = upload_indices([array for batch in batches for array in batch], device)
        field_count = len(_TileBatch._fields)
        self._batches = [
            _TileBatch(*tensors[start : start + field_count]) for start in range(0, len(tensors), field_count)
        ]
        self._ancestor_count = ancestor_count
        self._plans: dict[torch.device, list[_GatherPlan]] = {}
        self.tile_count = sum(len(batch.tiles) for batch in batches)
        self.row_count = batches[0].rows.shape[1]

    def get_plans(self, query: torch.Tensor, group_size: int) -> Sequence[_GatherPlan]:
        """Return the batches on the device of `query`, for `group_size` query heads to each key head."""
        if query.device not in self._plans:
            self._plans[query.device] = [
                self._build_plan(batch, query, group_size) for batch in self._batches
            ]
        return self._plans[query.device]

    def _build_plan(
        self, batch: _TileBatch[torch.Tensor], query: torch.Tensor, group_size: int
    ) -> _GatherPlan:
        tiles, rows, keys, key_ends = (tensor.to(query.device) for tensor in batch)
        mask = _build_mask(rows.repeat_interleave(group_size, dim=1), keys, key_ends, query.dtype)
        return _GatherPlan(tiles, (rows - self._ancestor_count).flatten(), keys.flatten(), mask)


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    tiles: _Tiles | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """The attention function for transformers. Its inputs have the shape (1, heads, tokens, head size).

    The query heads that share a key head are stacked as further rows. With a mask, not every fused kernel
    takes grouped heads, and this form needs no repeated keys.
    """
    if tiles is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scale = options.get("scaling")
    _, head_count, node_count, head_size = query.shape
    key_head_count = key.shape[1]
    group_size = head_count // key_head_count
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    tile_shape = tiles.row_count, key_head_count, group_size, head_size
    output = query.new_empty(tiles.tile_count, *tile_shape)
    for plan in tiles.get_plans(query, group_size):
        batch_size = len(plan.tiles)
        key_shape = batch_size, -1, key_head_count, head_size
        tile_queries = query.index_select(0, plan.query_rows).view(batch_size, *tile_shape)
        stacked_queries = tile_queries.transpose(1, 2).flatten(2, 3)
        tile_keys = key.index_select(0, plan.keys).view(key_shape).transpose(1, 2)
        tile_values = value.index_select(0, plan.keys).view(key_shape).transpose(1, 2)
        attended = _run_fused_attention(stacked_queries, tile_keys, tile_values, plan.mask, scale)
        output[plan.tiles] = attended.unflatten(2, (tiles.row_count, group_size)).transpose(1, 2)
    return output.view(1, -1, head_count, head_size)[:, :node_count], None


def _run_fused_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, scale: float | None
) -> torch.Tensor:
    """`scaled_dot_product_attention`, but with the memory-efficient kernel wherever that applies.

    On an H100, torch would choose cuDNN, which builds a plan for each new shape, and batches have hundreds
    of shapes. `sdpa_kernel` would change that choice for the whole process.
    """
    if query.is_cuda:
        parameters = torch.backends.cuda.SDPAParams(query, key, value, mask, 0.0, False, False)
        if torch.backends.cuda.can_use_efficient_attention(parameters):
            kernel = torch.ops.aten._scaled_dot_product_efficient_attention
            bias = mask.expand(-1, query.shape[1], -1, -1)
            output: torch.Tensor = kernel(query, key, value, bias, False, scale=scale)[0]
            return output
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
