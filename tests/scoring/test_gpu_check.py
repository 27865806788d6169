"""Each check of `make gpu-check` passes on the right code and fails on a planted fault."""

import importlib.metadata

import numpy as np
import pytest
import torch

from benchmarks.gpu import __main__ as gpu_check
from benchmarks.gpu import correctness
from lc_topksd.lm.local import logits, tree_executor


@pytest.mark.slow
def test_a_wrong_attention_mask_is_caught(monkeypatch):
    dtypes = torch.float32, torch.bfloat16
    assert correctness.find_wrong_architectures("cpu", ["llama", "gpt2"], dtypes) == []
    build_inputs = tree_executor.build_attention_inputs
    monkeypatch.setattr(
        tree_executor,
        "build_attention_inputs",
        lambda ends, *rest: build_inputs(np.full_like(ends, 9999), *rest),
    )
    assert correctness.find_wrong_architectures("cpu", ["llama"], dtypes[1:]) == ["llama"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("model_type", ["gpt2", "bloom"])
def test_logits_are_not_rounded_to_half_precision(model_type, dtype):
    assert correctness.measure_offset_error(model_type, "cpu", dtype) < 1e-3


def test_rounded_logits_are_caught(monkeypatch):
    assert correctness.keeps_float32_logits("cpu")
    monkeypatch.setattr(logits, "_multiply_to_float32", lambda states, weight: (states @ weight.T).float())
    assert not correctness.keeps_float32_logits("cpu")


def test_an_old_transformers_is_named_before_anything_runs(monkeypatch):
    get_version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: "5.17.0" if name == "transformers" else get_version(name)
    )
    monkeypatch.setattr("sys.argv", ["gpu-check"])
    with pytest.raises(SystemExit, match=r"transformers has version 5\.17\.0\. Run: pip install"):
        gpu_check.main()
