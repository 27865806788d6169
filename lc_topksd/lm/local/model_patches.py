"""Changes that make a model faster and leave its scores the same, up to rounding.

They alter the model, so they are made only to models that this package loaded.
"""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch

from lc_topksd.lm.local.architectures import is_on_cpu, last_feed_forward, tree_limit
from lc_topksd.lm.local.attention import use_tiled_attention
from lc_topksd.torch_products import use_faster_products

# These compute `weight * x / rms(x)`. Gemma's multiplies by `1 + weight`.
_PLAIN_RMS_NORMS = frozenset(
    f"{family}RMSNorm"
    for family in ("Granite", "Llama", "Mistral", "Olmo2", "Phi3", "Qwen2", "Qwen3", "SmolLM3")
)

# The positions whose output is read, and the length of the chunk. Each thread has its own.
_read_positions: ContextVar[tuple[torch.Tensor, int] | None] = ContextVar("read_positions", default=None)


def patch_model(model: Any) -> None:
    """Install faster GELUs, norms, products and attention, and hooks for `skip_unread_positions`."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child).__name__ == "NewGELUActivation":
                setattr(module, name, _SigmoidGELU().eval())
            elif type(child).__name__ in _PLAIN_RMS_NORMS and not child.weight.is_cpu:
                child.__class__ = _FusedRMSNorm
    if not tree_limit(model.config):
        return
    if is_on_cpu(model):
        use_faster_products(model.base_model)
    if model.config._attn_implementation == "sdpa":
        use_tiled_attention(model)
    if (mlp := last_feed_forward(model)) is not None:
        mlp.register_forward_pre_hook(_keep_read_positions)
        mlp.register_forward_hook(_restore_all_positions)


@contextlib.contextmanager
def skip_unread_positions(positions: torch.Tensor, length: int) -> Iterator[None]:
    """Declare that only `positions` of a pass's `length` outputs are read, so the last MLP skips the rest."""
    previous = _read_positions.set((positions, length))
    try:
        yield
    finally:
        _read_positions.reset(previous)


def _keep_read_positions(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
    if (declared := _read_positions.get()) is None:
        return inputs
    [states] = inputs
    positions, _length = declared
    return (states[:, positions.to(states.device)],)


def _restore_all_positions(_: torch.nn.Module, __: object, output: torch.Tensor) -> torch.Tensor:
    if (declared := _read_positions.get()) is None:
        return output
    positions, length = declared
    restored = output.new_zeros(1, length, output.shape[-1])
    restored[:, positions.to(output.device)] = output
    return restored


class _FusedRMSNorm(torch.nn.Module):
    """transformers' RMSNorm as one kernel. Its own has eight, most of which write float32."""

    weight: torch.Tensor
    variance_epsilon: float

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.rms_norm(x, self.weight.shape, self.weight, self.variance_epsilon)


class _SigmoidGELU(torch.nn.Module):
    """GPT-2's GELU with one allocation instead of eight.

    It uses 1 + tanh(y) = 2 sigmoid(2y), because sigmoid is faster than tanh on the CPU.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not x.is_cpu or x.dtype != torch.float32 or x.requires_grad:
            return torch.nn.functional.gelu(x, approximate="tanh")
        slope = math.sqrt(8 / math.pi)
        return torch.addcmul(x.new_tensor(slope), x, x, value=0.044715 * slope).mul_(x).sigmoid_().mul_(x)
