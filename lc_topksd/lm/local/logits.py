"""From a model's last hidden states or logits to the readings of some tokens, always in float32.

A token's reading is two numbers: its log-probability, and 1 if another token is likelier or else 0. Both
add up over the tokens of a text.

Logits are never rounded to half precision. GPT-2's are near -100, where bfloat16 has steps of 0.5.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from lc_topksd.lm.local.architectures import rescale_logits
from lc_topksd.torch_products import linear

# The vocabulary is processed in slices: on a CPU to stay in its cache, and elsewhere to bound the memory.
_CPU_SLICE_SIZE = 2048
_ACCELERATOR_SLICE_SIZE = 16_384


def read_logits(logits: torch.Tensor, rows: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the reading of each of `targets` at its row of `logits`. The shape is (targets, 2)."""
    return _read_slices(iter([logits.float()]), rows.to(logits.device), targets.to(logits.device))


def read_hidden_states(
    model: Any, states: torch.Tensor, rows: torch.Tensor, targets: torch.Tensor
) -> torch.Tensor:
    """Like `read_logits`, but apply the model's output layer to `states`, one vocabulary slice at a time."""
    head = model.get_output_embeddings()
    states, rows, targets = (tensor.to(head.weight.device) for tensor in (states, rows, targets))
    slices = (
        rescale_logits(model.config, logits) for logits in _compute_slices(states, head.weight, head.bias)
    )
    return _read_slices(slices, rows, targets)


class Float32Logits(TorchFunctionMode):
    """Makes a model's own forward pass give float32 logits in this thread, without changing the model."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._head = model.get_output_embeddings()

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        # The weight is looked up on each call, because accelerate replaces an offloaded one.
        if func is torch.nn.functional.linear and args[1] is getattr(self._head, "weight", None):
            states, weight, *_ = args
            if type(weight) is torch.nn.Parameter and weight.dtype != torch.float32:
                slices = _compute_slices(states.flatten(0, -2), weight, self._head.bias)
                return torch.cat(list(slices), dim=1).unflatten(0, states.shape[:-1])
        return func(*args, **kwargs or {})


def _compute_slices(
    states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> Iterator[torch.Tensor]:
    """Yield the float32 logits of consecutive slices of the vocabulary."""
    slice_size = _CPU_SLICE_SIZE if states.is_cpu else _ACCELERATOR_SLICE_SIZE
    for start in range(0, len(weight), slice_size):
        logits = _multiply_to_float32(states, weight[start : start + slice_size])
        yield logits if bias is None else logits.add_(bias[start : start + slice_size])


def _multiply_to_float32(states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Return `states @ weight.T`, accumulated and stored in float32."""
    if weight.dtype != torch.float32 and weight.device.type in ("cuda", "meta"):
        # This runs at the half-precision rate. torch implements `out_dtype` for neither the CPU nor MPS.
        return torch.mm(states.to(weight.dtype), weight.T, out_dtype=torch.float32)
    return linear(states.float(), weight.float(), None)


def _read_slices(slices: Iterator[torch.Tensor], rows: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Reduce consecutive vocabulary slices to readings. Each slice is overwritten."""
    target_logits = torch.zeros_like(targets, dtype=torch.float32)
    maxima, sums = [], []
    start = 0
    for logits in slices:
        columns = targets - start
        # Each later slice overwrites the targets that lie in it or after it, so the right one comes last.
        candidates = logits[rows, columns.clamp(0, logits.shape[1] - 1)]
        target_logits = torch.where(columns >= 0, candidates, target_logits)
        maxima.append(logits.amax(dim=1))
        sums.append(logits.sub_(maxima[-1][:, None]).exp_().sum(dim=1))
        start += logits.shape[1]
    slice_maxima = torch.stack(maxima)
    maximum = slice_maxima.amax(dim=0)
    log_sum = (torch.stack(sums) * (slice_maxima - maximum).exp()).sum(dim=0).log()
    margins = target_logits - maximum[rows]
    return torch.stack([margins - log_sum[rows], (margins < 0).float()], dim=1)
