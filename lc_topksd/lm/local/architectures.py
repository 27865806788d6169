"""What differs between architectures: which can run a prefix tree, and where their parts are."""

import sys
from typing import Any

import torch

from lc_topksd.lm.local.attention import TILED

# These obey a 4-D attention mask and explicit positions, and the tests compare each with plain passes.
# Models with ALiBi, local attention or recurrent state do not. Any model not listed gets plain passes.
TREE_MODEL_TYPES = frozenset(
    {
        "gemma",
        "gemma2",
        "gemma3_text",
        "gpt2",
        "gpt_neox",
        "gptj",
        "granite",
        "llama",
        "mistral",
        "olmo2",
        "opt",
        "phi",
        "phi3",
        "qwen2",
        "qwen3",
        "smollm3",
    }
)


def context_window(config: Any) -> int:
    """How many tokens the model can read."""
    config = config.get_text_config()
    sizes = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next((size for size in sizes if size), sys.maxsize)


def input_device(model: Any) -> torch.device:
    """Where inputs go. Offloaded weights are on "meta", and accelerate moves the inputs for them."""
    devices = (weight.device for weight in model.parameters() if not weight.is_meta)
    return next(devices, torch.device("cpu" if hasattr(model, "_hf_hook") else "meta"))


def is_on_cpu(model: Any) -> bool:
    """Whether all weights are in the CPU's memory."""
    return all(weight.is_cpu for weight in model.parameters())


def tree_limit(config: Any) -> int:
    """The longest prompt, in tokens, that gets the same score in a tree as alone. 0 rules trees out."""
    takes_any_mask = config._attn_implementation in ("sdpa", "eager", TILED)
    if config.model_type not in TREE_MODEL_TYPES or not takes_any_mask:
        return 0
    rope = getattr(config, "rope_parameters", None) or {}
    limits = [
        context_window(config),
        # The tree's mask replaces the model's own, so a sliding window would be ignored.
        getattr(config, "sliding_window", None),
        # Past this length, every position's rotation depends on the longest prompt of the pass.
        rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None,
    ]
    return int(min(limit for limit in limits if limit))


def has_length_dependent_rope(config: Any) -> bool:
    """Whether the rotation of every position may depend on the length of the pass, padding included."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    by_layer_type = [each for each in rope.values() if isinstance(each, dict)]
    return any(each.get("rope_type") in ("dynamic", "longrope") for each in (rope, *by_layer_type))


def has_plain_head(model: Any) -> bool:
    """Whether the output layer's weights can be used directly: they are neither quantised nor offloaded."""
    head = model.get_output_embeddings()
    is_offloaded = hasattr(head, "_hf_hook") and head.weight.is_meta
    return type(head) is torch.nn.Linear and type(head.weight) is torch.nn.Parameter and not is_offloaded


def rescale_logits(config: Any, logits: torch.Tensor) -> torch.Tensor:
    """Apply in place what the models of `TREE_MODEL_TYPES` do after their output layer."""
    if config.model_type == "granite":
        logits.div_(config.logits_scaling)
    if config.model_type in ("gemma2", "gemma3_text") and (cap := config.final_logit_softcapping):
        logits.div_(cap).tanh_().mul_(cap)
    return logits


def last_feed_forward(model: Any) -> torch.nn.Module | None:
    """The last block's MLP. No attention follows it, so it matters only where logits are read."""
    blocks = getattr(model.base_model, "layers", None) or getattr(model.base_model, "h", None)
    return getattr(blocks[-1], "mlp", None) if blocks else None
