"""The timings of `make gpu-check`. The models have the papers' shapes, and random weights."""

import copy
import importlib.util
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from benchmarks.gpu import workload
from benchmarks.harness import build_null_engine, time_preset
from benchmarks.measuring import compared, heading, medians, row
from benchmarks.operations import count_operations, matmul_rate
from benchmarks.random_models import GPT2_XL, LLAMA_3_8B, build_random_model
from benchmarks.synthetic import HashedWords
from lc_topksd import Scorer
from lc_topksd.lm.local.engine import Engine
from lc_topksd.lm.local.loading import resolve_dtype
from lc_topksd.lm.local.model_patches import patch_model
from topksd_eval.run.models import Resources

GOAL = 0.65  # Of the card's rate in one large matrix product.
# Each model's type and shape, and for each of its presets its query count on an H100.
MODELS = {
    "Llama-3-8B": ("llama", LLAMA_3_8B, {"topksd-table2": 400, "topksd-table3": 120}),
    "GPT2-XL": ("gpt2", GPT2_XL, {"self-adaptive-table1": 200}),
}
_H100_FLOPS = 800e12


def scale_count(count, rate):
    """Shrink a workload for a card that is slower than an H100, so that it takes no longer."""
    return max(round(count * min(rate / _H100_FLOPS, 1)), 2)


def patch_copy(model):
    """Return the model as the scorer would load it. It shares its weights with `model`."""
    patched = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    patch_model(patched)
    return patched


def time_presets(name, model, tokenizer, query_counts, data_directory, rate):
    """Print a row for each preset, and return the shares of `rate` that they reach."""
    engine = Engine(model)
    resources = Resources(model.device.type, embeddings=HashedWords())
    shares = []
    with tempfile.TemporaryDirectory() as model_directory:
        model.config.save_pretrained(model_directory)
        tokenizer.save_pretrained(model_directory)
        for preset, full_count in query_counts.items():
            query_count = scale_count(full_count, rate)
            overrides = {"model": model_directory, "tasks": [workload.TASK], "data_dir": data_directory}
            overrides |= {"seeds": [0], "limit": query_count}
            time_preset(preset, overrides | {"limit": 2}, resources, engine)  # Warms up.
            host = time_preset(
                preset, overrides, Resources("cpu", embeddings=HashedWords()), build_null_engine()
            )
            whole = time_preset(preset, overrides, resources, engine)
            shares.append(
                count_operations(model, whole.token_count, whole.logit_count) / whole.seconds / rate
            )
            row(
                f"{preset}, {name}, {query_count} queries",
                f"{whole.seconds:.1f} s",
                f"{whole.token_count / whole.seconds:,.0f}",
                f"{shares[-1]:.0%}",
                f"{host.seconds / whole.seconds:.0%}",
            )
    return shares


def compare_with_lm_eval(name, plain_model, model, tokenizer, data_directory, rate):
    """Return the cells of a row for each workload. Both sides take text and use the same weights."""
    from lm_eval.models.huggingface import HFLM

    from benchmarks.lm_eval_peer import score_with_peer, tune_batch_size

    peer = HFLM(plain_model, tokenizer=tokenizer)
    two_labels = workload.build_prompt_groups(data_directory, scale_count(256, rate))
    many_labels = workload.build_prompt_groups(
        data_directory, scale_count(4, rate), workload.build_many_labels(data_directory)
    )
    tune_batch_size(
        peer, two_labels[: scale_count(128, rate)], (8, 32, 64) if plain_model.device.type == "cuda" else (8,)
    )
    rows = []
    for work, groups in ("2 labels of one token", two_labels), ("77 labels", many_labels):
        scorers = [Scorer(model, tokenizer=tokenizer) for _ in range(3)]  # Each has tokenized nothing yet.
        for scorer in scorers:
            scorer.score_choices([["Load the tokenizer.", "Load the model."]])
        scores = {}
        ours, theirs = medians(
            lambda groups=groups, scores=scores, scorers=scorers: scores.update(
                ours=np.concatenate(scorers.pop().score_choices(groups))
            ),
            lambda groups=groups, scores=scores: scores.update(theirs=score_with_peer(peer, groups)),
        )
        gap = np.abs(scores["ours"] - scores["theirs"]).mean()
        rows.append((f"{name}, {work}, {len(groups)} prompts", ours, theirs, peer.batch_size, f"{gap:.2f}"))
    return rows


def measure_speed(data_directory, tokenizer_directory, device="cuda", models=MODELS, matrix_size=8192):
    dtype = getattr(torch, resolve_dtype(None, device))
    rate = matmul_rate(device, dtype, matrix_size)
    print(f"\nOne large matrix product in {dtype} runs at {rate / 1e12:.0f} TFLOP/s.")
    has_peer = importlib.util.find_spec("lm_eval") is not None
    shares, peer_rows = [], []
    heading("`reproduce`", "Time", "Tokens a second", "Share of the rate", "Host's share of the time")
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, TOPKSD_CACHE=scratch):
        if data_directory is None:
            data_directory = str(Path(scratch, "data"))
            workload.write_synthetic_task(data_directory)
        tokenizer = workload.build_tokenizer(tokenizer_directory, data_directory)
        for name, (model_type, shape, query_counts) in models.items():
            plain_model = build_random_model(model_type, shape, device, dtype)
            model = patch_copy(plain_model)
            shares += time_presets(name, model, tokenizer, query_counts, data_directory, rate)
            if has_peer:
                peer_rows += compare_with_lm_eval(name, plain_model, model, tokenizer, data_directory, rate)
            del plain_model, model
    print(f"\n{sum(share >= GOAL for share in shares)} of {len(shares)} runs reach the goal of {GOAL:.0%}.")
    if not has_peer:
        print("lm-evaluation-harness is not installed, so it was not compared.")
        return
    heading("Scoring", "lc-topksd", "lm-eval", "Ratio", "Its batch size", "Mean gap")
    for cells in peer_rows:
        compared(*cells)
