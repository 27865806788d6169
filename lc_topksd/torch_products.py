"""Multiplies by a layer's weights in oneDNN, where that is faster than torch's usual way.

torch does float32 products in MKL, which uses AVX-512 only on Intel's CPUs. oneDNN uses it on AMD's too.
"""

from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

_FEWEST_ROWS = 16  # With fewer, the time goes into reading the weights, and MKL starts sooner.


def linear(states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """The result of `torch.nn.functional.linear`."""
    count = states.shape[:-1].numel()
    if count < _FEWEST_ROWS or torch.is_grad_enabled() or not _suits_onednn(states, weight):
        return torch.nn.functional.linear(states, weight, bias)
    padded = torch.nn.functional.pad(states.reshape(count, -1), (0, 0, 0, _spare_rows(count)))
    bias = bias if bias is None else bias.contiguous()  # oneDNN would silently ignore its strides.
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(padded, weight, bias, "none", [], "")
    return product[:count].view(*states.shape[:-1], -1)


def use_faster_products(model: torch.nn.Module) -> None:
    """Make a model's plain layers call `linear`."""
    for layer in model.modules():
        if type(layer) in _FASTER and _suits_onednn(layer.weight):
            layer.__class__ = _FASTER[type(layer)]


def _spare_rows(count: int) -> int:
    """oneDNN compiles and keeps code for each number of rows. Rounding up leaves 16 for each doubling."""
    return -count % max(_FEWEST_ROWS, (1 << count.bit_length()) // 32)


def _suits_onednn(*tensors: Any) -> bool:
    return bool(
        all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)  # Not quantised.
        and all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.enabled
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


class _Linear(torch.nn.Linear):
    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return linear(states, self.weight, self.bias)


class _Conv1D(Conv1D):
    """GPT-2's linear layer, whose weights are transposed."""

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return linear(states, self.weight.T, self.bias)


_FASTER: dict[type, type[torch.nn.Module]] = {torch.nn.Linear: _Linear, Conv1D: _Conv1D}
