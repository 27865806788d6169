"""Models with random weights, and requests that branch. They need no download."""

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from lc_topksd.lm.scorers.requests import Request

TINY = {
    "vocab_size": 50,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
ROTARY = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 64}
SPECIAL = {
    "granite": {**ROTARY, "logits_scaling": 3.0},
    "gpt2": {"n_positions": 40},
    "gptj": {"rotary_dim": 4, "n_positions": 40},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3},
}

LLAMA_3_8B = {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
GPT2_XL = {"n_embd": 1600, "n_layer": 48, "n_head": 25}


def build_random_model(model_type, shape, device, dtype):
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **shape), dtype=dtype).eval()


def build_long_model(model_type):
    """A tiny model whose window holds `build_long_requests`."""
    options = SPECIAL.get(model_type, ROTARY)
    window_key = "n_positions" if "n_positions" in options else "max_position_embeddings"
    return tiny_model(model_type, options | {window_key: 256})


def build_long_requests():
    """Requests that span several attention tiles."""
    source = np.random.default_rng(0)
    prompts = [(3, 4, *source.integers(3, 50, length).tolist()) for length in (150, 140, 30, 160, 100)]
    labels = (7,), (8, 9)
    return [Request(prompt, label, start) for prompt in prompts for label in labels for start in (1, 30)]


def tiny_model(model_type, options=None):
    torch.manual_seed(0)
    options = SPECIAL.get(model_type, ROTARY) if options is None else options
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **TINY, **options)).eval()


def branching_requests():
    source = np.random.default_rng(0)
    stem = source.integers(3, 50, 12).tolist()
    prompts = [stem[:shared] + source.integers(3, 50, 12).tolist() for shared in (0, 5, 12, 12)]
    labels = [[7], [8], [8, 9, 10], [8, 9, 11]]
    return [
        Request(tuple(prompt), tuple(label), len(prompt) - back)
        for back in (0, 3)
        for prompt in prompts
        for label in labels
    ]


@torch.inference_mode()
def plain_score(model, tokens, start):
    """One pass with all its logits. Only the scored positions are normalised."""
    ids = torch.tensor([tokens], device=model.device)
    logits = model(ids, use_cache=False).logits[0, start - 1 : -1].float()
    return logits.log_softmax(-1).gather(1, ids[0, start:, None]).sum().item()
