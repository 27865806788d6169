"""What a run does differently on a CUDA card. The card is simulated, and the model runs on the CPU."""

import threading
from dataclasses import asdict

import pytest

from lc_topksd import ModelError, Scorer
from lc_topksd.lm.local.engine import Engine
from support import WordEmbeddings
from topksd_eval import evaluate
from topksd_eval.papers.reproduce import Reproduction
from topksd_eval.run import scheduling
from topksd_eval.run.models import Models, Resources


@pytest.fixture
def run_evaluation(tiny_lm, tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr("topksd_eval.run.runner._PROMPTS_PER_BLOCK", 4)
    monkeypatch.setattr(scheduling, "_BLOCKS_PER_BATCH", 2)

    def run(name, is_on_cuda, methods=("topk", "random")):
        empty_cache()
        monkeypatch.setattr(Models, "uses_only_cuda", is_on_cuda)
        settings = {"methods": list(methods), "limit": 10, "k": [2], "candidates": 4, "window": 2}
        return evaluate(model=tiny_lm, embeddings=WordEmbeddings(), out=tmp_path / name, **settings)

    return run


def intercept_calls(monkeypatch, on_call):
    """Call `on_call` with the index of each call to the engine, before that call."""
    readings, calls = Engine.readings, []

    def intercepted(engine, requests):
        calls.append(None)
        on_call(len(calls) - 1)
        return readings(engine, requests)

    monkeypatch.setattr(Engine, "readings", intercepted)
    return calls


@pytest.mark.slow
def test_pipelined_predictions_equal_sequential_ones(run_evaluation):
    methods = "topk", "votek", "topk+mdl", "topk-sd+cone", "mi"
    expected, actual = (run_evaluation(str(flag), flag, methods).predictions for flag in (False, True))
    for ours, theirs in zip(actual, expected, strict=True):
        assert asdict(ours) == asdict(theirs) | {"scores": pytest.approx(theirs.scores, abs=1e-4)}


@pytest.mark.slow
def test_the_next_batch_is_prepared_while_one_is_scored(run_evaluation, monkeypatch):
    both_prepared = threading.Barrier(2, timeout=60)
    calls = intercept_calls(monkeypatch, lambda index: index and both_prepared.wait())
    run_evaluation("out", is_on_cuda=True)
    assert len(calls) == 3  # The first block, and two batches of two.


@pytest.mark.slow
def test_a_failed_pipelined_run_resumes(run_evaluation, monkeypatch, tmp_path):
    def fail_after_first_call(index):
        if index:
            raise ModelError("The card failed.")

    with monkeypatch.context() as patch:
        intercept_calls(patch, fail_after_first_call)
        with pytest.raises(ModelError, match="The card failed"):
            run_evaluation("out", is_on_cuda=True)
    assert [path.name for path in (tmp_path / "out" / "blocks").iterdir()] == ["0.jsonl"]
    calls = intercept_calls(monkeypatch, lambda _: None)
    assert len(run_evaluation("out", is_on_cuda=False).predictions) == 20
    assert len(calls) == 4


@pytest.mark.parametrize(
    ("preset", "has_cuda", "overrides", "dtype", "differences"),
    [
        ("topksd-table3", True, {}, "bfloat16", ["dtype: bfloat16, with logits in float32 (paper: float32)"]),
        ("topksd-table3", True, {"dtype": "float32"}, "float32", []),
        ("topksd-table3", True, {"dtype": "float16"}, "float16", ["dtype: float16 (paper: float32)"]),
        ("topksd-table3", False, {}, "float32", []),
        ("topksd-figure4b", True, {}, "float32", []),
        (
            "self-adaptive-table1",
            True,
            {},
            "bfloat16",
            ["dtype: bfloat16, with logits in float32 (paper: not stated)"],
        ),
    ],
)
def test_presets_use_half_precision_on_cuda_and_say_so(
    monkeypatch, data_dir, preset, has_cuda, overrides, dtype, differences
):
    monkeypatch.setattr(Scorer, "device", "cuda:0" if has_cuda else "cpu")
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_cuda)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda **_: True)
    overrides = overrides | {"tasks": ["sst2"], "data_dir": str(data_dir)}
    reproduction = Reproduction(preset, overrides, Resources(), None)
    assert reproduction.evaluations["main"].settings.dtype == dtype
    assert [each for each in reproduction.differences if each.startswith("dtype")] == differences
