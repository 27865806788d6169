"""The accelerator path on torch's `meta` device, where reading a value or mixing in a CPU tensor raises."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.gpu.correctness import build_unshared_requests
from benchmarks.operations import count_needed_operations
from benchmarks.random_models import LLAMA_3_8B, build_long_model, build_long_requests, build_random_model
from lc_topksd.lm.local.architectures import TREE_MODEL_TYPES
from lc_topksd.lm.local.engine import Engine
from lc_topksd.lm.local.model_patches import patch_model
from lc_topksd.prompts.scored import ScoredPrompt
from support import BENCHMARK_DATA
from topksd_eval.data import load_task
from topksd_eval.data.prompts import task_prompt

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def llama_3_8b():
    model = build_random_model("llama", LLAMA_3_8B, "meta", torch.bfloat16)
    patch_model(model)
    return model


@pytest.fixture
def downloads(monkeypatch):
    """The tensors that the engine copies to the host. Any other copy raises on `meta`."""
    tensors = []

    def record_download(tensor):
        tensors.append(tensor)
        return lambda: np.zeros(tensor.shape)

    monkeypatch.setattr("lc_topksd.lm.local.engine.start_download", record_download)
    return tensors


def count_flops(engine, requests):
    with FlopCounterMode(display=False) as counter:
        engine.readings(requests)
    return counter.get_total_flops()


def test_a_call_of_several_chunks_synchronises_once(llama_3_8b, downloads):
    engine = Engine(llama_3_8b)
    requests = build_unshared_requests(70, 1000)
    engine.readings(requests)
    assert engine.computed_tokens > engine.token_budget
    assert [(each.shape, each.dtype) for each in downloads] == [((len(requests), 2), torch.float32)]


def test_a_synchronisation_inside_a_chunk_raises(llama_3_8b, downloads):
    hook = llama_3_8b.model.layers[0].register_forward_hook(lambda _, __, output: output.sum().item())
    with hook, pytest.raises(RuntimeError, match="meta"):
        Engine(llama_3_8b).readings(build_unshared_requests(1, 1000))


@pytest.mark.parametrize("model_type", sorted(TREE_MODEL_TYPES))
def test_no_tree_architecture_synchronises(model_type, downloads):
    model = build_long_model(model_type).to("meta", torch.bfloat16)
    patch_model(model)
    Engine(model, 400).readings(build_long_requests())
    assert len(downloads) == 1


def test_attention_is_linear_in_the_chunk_length(downloads):
    shape = LLAMA_3_8B | {"num_hidden_layers": 1, "vocab_size": 1000}
    model = build_random_model("llama", shape, "meta", torch.bfloat16)
    patch_model(model)
    requests = build_unshared_requests(64, 1000)
    short_chunks, one_chunk = (count_flops(Engine(model, budget), requests) for budget in (2048, 16_384))
    assert one_chunk == pytest.approx(short_chunks, rel=0.02)


@pytest.mark.benchmark_data
@pytest.mark.parametrize("rule", ["sum", "prompt-mean"])
@pytest.mark.parametrize("task", ["sst2", "banking77"])
def test_counted_operations_are_within_5_percent_of_the_needed(llama_3_8b, scorer, downloads, task, rule):
    dataset = load_task(task, str(BENCHMARK_DATA))
    prompt = ScoredPrompt.of(task_prompt(dataset, None))
    source = np.random.default_rng(0)
    requests = []
    for query in dataset.test.entries[:24]:
        examples = [dataset.train.entries[row].example for row in source.choice(len(dataset.train), 8)]
        requests += scorer.build_requests(prompt.choices(examples, query.example, dataset.labels), rule)[0]
    ratio = count_flops(Engine(llama_3_8b), requests) / count_needed_operations(llama_3_8b, requests)
    print(f"{task}, {rule}: {ratio:.4f}")
    assert 1 <= ratio <= 1.05
