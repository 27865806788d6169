"""How many of gpt2's answers change in bfloat16. On a CPU, a GPU's rounding is emulated."""

import contextlib
from unittest import mock

import numpy as np
import torch

from benchmarks.measuring import heading, row
from benchmarks.workloads import prompt_groups, trial_of
from lc_topksd.lm.cached import CachedScorer

MODEL = "openai-community/gpt2"
QUERY_COUNT = 500


def accumulate_in_float32(function):
    """Wrap a product so that it computes in float32 and rounds its result once, as a GPU does."""

    def wrapped(first, *arguments, **options):
        widened = [each.float() if isinstance(each, torch.Tensor) else each for each in (first, *arguments)]
        return function(*widened, **options).to(first.dtype)

    return wrapped


@contextlib.contextmanager
def emulate_gpu_products():
    """Most CPUs have no bfloat16 instructions, and torch's own emulation of them is very slow."""
    functional = torch.nn.functional
    attend = accumulate_in_float32(functional.scaled_dot_product_attention)
    with (
        mock.patch.object(torch, "addmm", accumulate_in_float32(torch.addmm)),
        mock.patch.object(functional, "scaled_dot_product_attention", attend),
    ):
        yield


def main(data_dir, scratch):
    exact, half = (CachedScorer(MODEL, dtype=dtype) for dtype in ("float32", "bfloat16"))
    heading("Task", "Queries", "Answers changed", "Exact ties", "Mean error of the margin")
    for task in "sst2", "trec":
        groups = prompt_groups(trial_of(task, data_dir), QUERY_COUNT)
        expected = np.array(exact.score_choices(groups))
        with emulate_gpu_products() if half.device == "cpu" else contextlib.nullcontext():
            actual = np.array(half.score_choices(groups))
        changed_count = np.count_nonzero(actual.argmax(axis=1) != expected.argmax(axis=1))
        tie_count = np.count_nonzero(np.diff(np.sort(actual)[:, -2:]) == 0)
        best_two = expected.argsort()[:, -2:]
        margin_errors = np.diff(np.take_along_axis(actual - expected, best_two, axis=1))
        row(task, len(groups), changed_count, tie_count, f"{np.abs(margin_errors).mean():.3f}")
