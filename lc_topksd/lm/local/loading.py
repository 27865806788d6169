"""Loads a causal LM onto a device, in a sensible dtype."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from lc_topksd.checks import check_choice
from lc_topksd.errors import ModelError
from lc_topksd.lm.local.architectures import input_device
from lc_topksd.lm.local.model_patches import patch_model
from lc_topksd.torch_threads import safe_after_fork

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
SPREAD = "auto"  # The device name that spreads a model over all cards.


def resolve_device(device: str | None) -> str:
    """The device asked for, or else the best one. Under torchrun each process takes its own card."""
    if device is None:
        if torch.cuda.is_available():
            return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
        return "mps" if torch.backends.mps.is_available() else "cpu"
    if device != SPREAD:
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise ModelError(
                f"The device {device!r} is not available: {str(error).splitlines()[0]}"
            ) from error
    return device


def is_cuda(device: str) -> bool:
    """Whether a model that is loaded onto `device` runs on CUDA cards."""
    return device.startswith(("cuda", SPREAD)) and torch.cuda.is_available()


def resolve_dtype(dtype: str | None, device: str) -> str:
    """The dtype asked for, or else half precision on CUDA and float32 elsewhere."""
    if dtype is not None:
        check_choice("dtype", dtype, _DTYPES)
        return dtype
    if is_cuda(device):
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    return "float32"


@contextlib.contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError, torch.OutOfMemoryError) as error:
        raise ModelError(f"Cannot load {name!r} as a causal LM: {str(error).splitlines()[0]}") from error


def load_config(name: str) -> Any:
    """The model's configuration."""
    with _loading(name):
        return AutoConfig.from_pretrained(name)


def load_tokenizer(name: str) -> Any:
    """The model's tokenizer."""
    with _loading(name):
        return AutoTokenizer.from_pretrained(name)


def count_parameters(name: str) -> int:
    """Count the model's parameters without downloading them."""
    config = load_config(name)
    with _loading(name), torch.device("meta"):
        return int(AutoModelForCausalLM.from_config(config).num_parameters())


def weight_bytes(name: str, dtype: str) -> int:
    """How much memory the weights take. 0 for quantised ones, whose shapes cannot tell."""
    if getattr(load_config(name), "quantization_config", None):
        return 0
    return count_parameters(name) * _DTYPES[dtype].itemsize


def free_bytes(device: str) -> int:
    """How much memory the device has left."""
    import psutil

    if device.startswith("cuda"):
        return torch.cuda.mem_get_info(device)[0]
    cards = range(torch.cuda.device_count()) if device == SPREAD else ()
    return int(psutil.virtual_memory().available) + sum(torch.cuda.mem_get_info(card)[0] for card in cards)


def load_model(name: str, device: str, dtype: str) -> Any:
    """The model with its weights, made faster for scoring."""
    with _loading(name), safe_after_fork():
        model = AutoModelForCausalLM.from_pretrained(name, dtype=_DTYPES[dtype], device_map=device)
        # transformers also loads encoders here. The flag alone proves nothing: GPT-NeoX has it off too.
        if not getattr(model.config, "is_decoder", True) and _sees_later_tokens(model):
            raise ModelError(f"{name!r} is an encoder, not a causal LM.")
    patch_model(model)
    return model


@torch.inference_mode()
def _sees_later_tokens(model: Any) -> bool:
    """Whether changing the second token changes the logits at the first, which no causal LM allows."""
    first, second = (
        model(input_ids=torch.tensor([[5, last]], device=input_device(model))).logits[0, 0] for last in (6, 7)
    )
    return not torch.allclose(first, second, equal_nan=True)
