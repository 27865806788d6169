"""Every architecture scores as plain forward passes do, on the fast path or off it."""

import copy
import re
import threading
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.random_models import (
    ROTARY,
    branching_requests,
    build_long_model,
    build_long_requests,
    tiny_model,
)
from lc_topksd import ModelError
from lc_topksd.lm.local import attention
from lc_topksd.lm.local.architectures import TREE_MODEL_TYPES
from lc_topksd.lm.local.engine import Engine
from lc_topksd.lm.local.model_patches import patch_model
from lc_topksd.lm.scorers.requests import Request
from literal import plain_log_probability

LONGROPE = {
    "original_max_position_embeddings": 20,
    "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4},
}
OFF_THE_FAST_PATH = [
    ("mistral", {**ROTARY, "sliding_window": 6}),
    ("mistral", {**ROTARY, "sliding_window": 22}),
    ("gemma2", {**ROTARY, "sliding_window": 6}),
    ("qwen2", {**ROTARY, "sliding_window": 6, "use_sliding_window": True, "max_window_layers": 1}),
    ("phi3", {**ROTARY, **LONGROPE}),
    ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "window_size": 6}),
    ("bloom", {}),
    ("mpt", {}),
    ("falcon", {"alibi": True}),
    ("mamba", {}),
]


def sped_up(model):
    """A copy of the model, as the scorer would have loaded it."""
    model = copy.deepcopy(model)
    patch_model(model)
    return model


def assert_plain_scores(model, requests, budget):
    expected = [plain_log_probability(model, request.tokens, request.start) for request in requests]
    for engine in Engine(model, budget), Engine(sped_up(model), budget):
        np.testing.assert_allclose(engine.log_probabilities(requests), expected, atol=1e-3)
    return engine


@pytest.mark.parametrize("budget", [7, 512])
@pytest.mark.parametrize("model_type", sorted(TREE_MODEL_TYPES))
@pytest.mark.slow
def test_the_tree_is_right_and_computes_each_prefix_once(model_type, budget):
    requests = branching_requests()
    engine = assert_plain_scores(tiny_model(model_type), requests, budget)
    prefixes = {tuple(r.tokens[:end]) for r in requests for end in range(1, len(r.tokens))}
    assert engine.computed_tokens == len(prefixes)


@pytest.mark.parametrize(("model_type", "options"), OFF_THE_FAST_PATH)
@pytest.mark.slow
def test_windows_alibi_and_recurrent_state_get_correct_scores(model_type, options):
    assert_plain_scores(tiny_model(model_type, options), branching_requests(), 64)


@pytest.fixture
def two_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(usual)


@pytest.mark.parametrize("model_type", sorted(TREE_MODEL_TYPES))
@pytest.mark.slow
def test_long_prompts_are_right_in_tiles_and_lanes(two_threads, monkeypatch, model_type):
    model, seen = build_long_model(model_type), set()
    fast, requests = sped_up(model), build_long_requests()
    expected = [plain_log_probability(model, request.tokens, request.start) for request in requests]
    fast.get_input_embeddings().register_forward_pre_hook(lambda *_: seen.add(thread_counts()))
    attend, heights = torch.nn.functional.scaled_dot_product_attention, []
    monkeypatch.setattr(
        "torch.nn.functional.scaled_dot_product_attention",
        lambda query, *rest, **options: heights.append(query.shape[2]) or attend(query, *rest, **options),
    )
    np.testing.assert_allclose(Engine(fast, 200).log_probabilities(requests), expected, atol=1e-3)
    assert seen == {frozenset({1})}
    group_size = 4 // getattr(model.config, "num_key_value_heads", 4)
    assert max(heights) <= 64 * group_size if model.config._attn_implementation == "sdpa" else not heights


def thread_counts():
    """The calling thread's limits, in torch, OpenMP and MKL."""
    return frozenset(
        map(int, re.findall(r"(?:num|max)_threads\(\) : (\d+)", torch.__config__.parallel_info()))
    )


def test_lanes_leave_other_threads_their_cores(two_threads, monkeypatch):
    model, inside, outside = build_long_model("llama"), [], []

    def ask_here_and_in_a_new_thread(*_):
        inside.append(thread_counts())
        thread = threading.Thread(target=lambda: outside.append(thread_counts()))
        thread.start()
        thread.join()

    model.base_model.register_forward_hook(ask_here_and_in_a_new_thread)
    monkeypatch.delattr(torch, "set_num_threads")  # Even a call that is undone at once would be a race.
    Engine(model, 100).log_probabilities(build_long_requests())
    monkeypatch.undo()
    assert len(outside) > 2
    assert (set().union(*inside), set().union(*outside), thread_counts()) == ({1}, {2}, {2})


def test_a_failing_lane_fails_the_call(two_threads):
    model = build_long_model("llama")
    run_out_of_memory_above(model, 0)
    with pytest.raises(ModelError, match="out of memory"):
        Engine(model).log_probabilities(build_long_requests())


def test_only_logits_that_are_read_are_computed():
    engine = Engine(tiny_model("llama"))
    engine.log_probabilities([Request.from_tokens([*range(3, 30), label], 27) for label in (4, 5, 6)])
    assert engine.computed_logits == 1


@pytest.fixture(scope="module")
def llama():
    return tiny_model("llama")


def token_tuples(min_size):
    return st.lists(st.integers(3, 4), min_size=min_size, max_size=5).map(tuple)


@given(
    parts=st.lists(st.tuples(token_tuples(1), token_tuples(0), st.integers(0, 9)), max_size=10),
    budget=st.integers(1, 30),
    tile_shape=st.builds(attention._TileShape, st.integers(1, 5), st.integers(1, 4), st.integers(1, 24)),
)
@pytest.mark.slow
def test_any_tree_under_any_budget_and_tile_shape(llama, parts, budget, tile_shape):
    requests = [Request(head, tail, 1 + start % len(head + tail)) for head, tail, start in parts]
    with mock.patch.object(attention, "_CPU_TILES", tile_shape):
        assert_plain_scores(llama, requests, budget)


@pytest.mark.parametrize("model_type", sorted(TREE_MODEL_TYPES))
@pytest.mark.slow
def test_the_patches_for_accelerators_keep_the_scores(model_type):
    model = tiny_model(model_type)
    for name, weight in model.named_parameters():
        if "norm" in name:  # The initial ones would hide a wrong formula.
            torch.nn.init.normal_(weight)
    requests = branching_requests()
    expected = Engine(model).log_probabilities(requests)
    weights = model.state_dict()
    patch_model(model.to("meta"))
    model.to_empty(device="cpu").load_state_dict(weights)
    for name, buffer in tiny_model(model_type).named_buffers():
        model.get_buffer(name).copy_(buffer)
    np.testing.assert_allclose(Engine(model).log_probabilities(requests), expected, atol=1e-3)


def run_out_of_memory_above(model, tokens):
    def refuse(_, inputs):
        if inputs[0].shape[0] * inputs[0].shape[1] > tokens:
            raise torch.OutOfMemoryError("CUDA out of memory")

    # In the second block, so that the first has already written to the cache.
    blocks = getattr(model.base_model, "layers", None) or model.base_model.h
    return blocks[1].input_layernorm.register_forward_pre_hook(refuse)


@pytest.mark.parametrize(("model_type", "options"), [("llama", None), ("bloom", {})])
def test_the_budget_shrinks_when_memory_runs_out(model_type, options):
    model = tiny_model(model_type, options)
    run_out_of_memory_above(model, 30)
    assert assert_plain_scores(model, branching_requests(), 512).token_budget < 64


def test_the_budget_recovers_once_memory_is_free():
    model = tiny_model("llama")
    engine = Engine(model, 512)
    with run_out_of_memory_above(model, 30):
        engine.log_probabilities(branching_requests())
    assert engine.token_budget < 64
    for _ in range(6):
        engine.log_probabilities(branching_requests())
    assert engine.token_budget == 512


def test_plain_passes_batch_prompts_of_similar_length():
    model, batch_shapes = tiny_model("bloom", {}), []
    requests = [Request.from_tokens(range(3, end), 20) for end in (44, 43, 42, 30)]
    assert_plain_scores(model, requests, 512)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: batch_shapes.append(ids[0].shape))
    Engine(model).log_probabilities(requests)
    assert batch_shapes == [(3, 40), (1, 26)]


def test_padding_does_not_change_a_rotation_that_depends_on_the_length():
    requests = [Request.from_tokens(range(3, end), 5) for end in (24, 25, 26)]
    engine = Engine(tiny_model("phi3", {**ROTARY, **LONGROPE}))
    alone = [engine.log_probabilities([request])[0] for request in requests]
    np.testing.assert_allclose(engine.log_probabilities(requests), alone, atol=1e-3)


def test_memory_that_never_suffices_is_a_clear_error():
    model = tiny_model("llama")
    run_out_of_memory_above(model, 0)
    with pytest.raises(ModelError, match="out of memory"):
        Engine(model).log_probabilities(branching_requests())
