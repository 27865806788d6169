"""The checks of `make gpu-check` that can fail. They need only torch and transformers."""

import copy

import numpy as np
import torch

from benchmarks.measuring import heading, row
from benchmarks.random_models import (
    LLAMA_3_8B,
    branching_requests,
    build_long_model,
    build_long_requests,
    build_random_model,
    plain_score,
    tiny_model,
)
from lc_topksd.lm.local.architectures import TREE_MODEL_TYPES
from lc_topksd.lm.local.engine import Engine
from lc_topksd.lm.local.model_patches import patch_model
from lc_topksd.lm.scorers.requests import Request

DTYPES = torch.float32, torch.bfloat16, torch.float16
_MAX_OFFSET_ERROR = 2e-3  # Far above the error of float32 logits, and far below that of float16 ones.


def measure_errors(model_type, device, dtype):
    """Return the largest errors of the engine and of plain passes, against float32 on the CPU."""
    model = build_long_model(model_type)
    requests = [*branching_requests(), *(each for each in build_long_requests() if each.start > 1)]
    counts = np.array([request.scored_count for request in requests]) ** 0.5  # Errors add up over tokens.
    expected = np.array([plain_score(model, each.tokens, each.start) for each in requests])
    moved = copy.deepcopy(model).to(device, dtype)
    plain = [plain_score(moved, each.tokens, each.start) for each in requests]
    scores = [Engine(moved, 300).log_probabilities(requests)]
    patch_model(moved)
    scores += [Engine(moved, budget).log_probabilities(requests) for budget in (50, 1024)]
    return (np.abs(scores - expected) / counts).max(), (np.abs(plain - expected) / counts).max()


def find_wrong_architectures(device, model_types, dtypes=DTYPES):
    """Return those whose error is more than the dtype's rounding, which the plain passes show."""
    heading("Largest error: engine (plain passes)", *dtypes)
    wrong = []
    for model_type in model_types:
        errors = [measure_errors(model_type, device, dtype) for dtype in dtypes]
        row(model_type, *(f"{engine:.0e} ({plain:.0e})" for engine, plain in errors))
        if any(not engine <= 3 * plain + 1e-3 for engine, plain in errors):
            wrong.append(model_type)
    return wrong


def measure_offset_error(model_type, device, dtype):
    """Return how far scores move when all logits are lowered by 100, to where GPT-2's are.

    A softmax ignores such an offset, unless the logits were rounded.
    """
    model = tiny_model(model_type, {"tie_word_embeddings": False})
    with torch.no_grad():  # The first feature of every last hidden state becomes 10.
        model.transformer.ln_f.weight[0] = 0
        model.transformer.ln_f.bias[0] = 10
    model.to(device, dtype)
    scores = []
    for weight in 0, -10:
        model.lm_head.weight.data[:, 0] = weight
        scores.append(Engine(model).log_probabilities(branching_requests()))
    return np.abs(scores[0] - scores[1]).max()


def keeps_float32_logits(device):
    """Check the tree with GPT-2, and plain batches with BLOOM."""
    errors = [measure_offset_error(name, device, dtype) for name in ("gpt2", "bloom") for dtype in DTYPES[1:]]
    print(f"\nIn half precision, lowering all logits by 100 moved scores by at most {max(errors):.0e}.")
    return all(error < _MAX_OFFSET_ERROR for error in errors)


def build_unshared_requests(prompt_count, vocabulary_size, length=250):
    """Prompts as long as SST-2's, that share nothing, each with two labels of one token."""
    prompts = np.random.default_rng(0).integers(10, vocabulary_size, (prompt_count, length)).tolist()
    return [Request(tuple(prompt), (label,), length) for prompt in prompts for label in (4, 5)]


def queues_without_waiting():
    """Whether a call of several chunks makes none of the synchronisations that torch can detect."""
    engines = []
    for model_type in "llama", "gpt2", "gptj":  # The architectures of the papers' models.
        model = build_long_model(model_type).to("cuda", torch.bfloat16)
        patch_model(model)
        engines.append(Engine(model, 200))
    torch.cuda.set_sync_debug_mode("error")
    try:
        for engine in engines:
            engine.log_probabilities(build_long_requests())
    except RuntimeError as error:
        print(f"A chunk waited for the card: {error}")
        return False
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return True


def recovers_from_full_memory():
    """Take away most of the card, so that the first passes really fail, and then give it back."""
    shape = LLAMA_3_8B | {"num_hidden_layers": 2, "vocab_size": 1000}
    model = build_random_model("llama", shape, "cuda", torch.float32)
    patch_model(model)
    requests = build_unshared_requests(32, 1000)
    expected = Engine(model, 256).log_probabilities(requests)
    engine = Engine(model, 8192)
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + 400e6
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.mem_get_info()[1])
    try:
        scores = engine.log_probabilities(requests)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    lowered_budget = engine.token_budget
    for _ in range(8):
        engine.log_probabilities(requests[:2])
    print(f"With 400 MB free, the token budget fell from 8192 to {lowered_budget}.", end=" ")
    print(f"With the memory back, it rose to {engine.token_budget}.")
    return lowered_budget < 8192 == engine.token_budget and np.allclose(scores, expected, atol=1e-2)


def find_failures():
    """Run every check on the card, and describe each one that fails."""
    failures = [f"{name} is wrong" for name in find_wrong_architectures("cuda", sorted(TREE_MODEL_TYPES))]
    if not keeps_float32_logits("cuda"):
        failures.append("logits are rounded to half precision")
    if not queues_without_waiting():
        failures.append("a chunk waits for the card")
    if not recovers_from_full_memory():
        failures.append("no recovery from full memory")
    return failures
