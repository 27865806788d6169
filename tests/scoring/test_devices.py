"""Where the weights are, and in which form. No test here needs a card."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, LlamaConfig

from benchmarks.random_models import branching_requests, plain_score, tiny_model
from lc_topksd import Scorer
from lc_topksd.cache import DiskCache
from lc_topksd.hub import model_revision
from lc_topksd.lm.cached import CachedScorer
from lc_topksd.lm.local import attention
from lc_topksd.lm.local.engine import Engine
from lc_topksd.lm.local.model_patches import patch_model
from topksd_eval.run.models import Models, Resources
from topksd_eval.run.settings import Settings

FIRST = ["model.embed_tokens", "model.rotary_emb", "model.layers.0"]
LAST = ["model.layers.1", "model.norm", "lm_head"]


def device_map(first, last):
    return dict.fromkeys(FIRST, first) | dict.fromkeys(LAST, last)


@pytest.mark.parametrize("places", [("cpu", "disk"), ("disk", "cpu")])
def test_a_model_that_is_partly_on_disk_scores_as_a_whole_one(places, tmp_path):
    whole, requests = tiny_model("llama"), branching_requests()
    whole.save_pretrained(tmp_path / "model")
    split = AutoModelForCausalLM.from_pretrained(
        tmp_path / "model", device_map=device_map(*places), offload_folder=tmp_path / "disk"
    )
    assert any(weight.is_meta for weight in split.parameters())
    patch_model(split)
    expected = [plain_score(whole, each.tokens, each.start) for each in requests]
    for budget in 7, 512:
        np.testing.assert_allclose(Engine(split, budget).log_probabilities(requests), expected, atol=1e-3)


def test_an_offloaded_output_layer_gives_float32_logits(tmp_path):
    tiny_model("llama").save_pretrained(tmp_path / "model")
    offloading = {"device_map": device_map("cpu", "disk"), "offload_folder": tmp_path / "disk"}
    whole, split = (
        Engine(AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype=torch.bfloat16, **options))
        for options in ({}, offloading)
    )
    requests = branching_requests()
    np.testing.assert_allclose(
        split.log_probabilities(requests), whole.log_probabilities(requests), atol=1e-4
    )


def test_concurrent_first_calls_load_the_weights_once(tiny_lm):
    scorer = Scorer(tiny_lm)
    with ThreadPoolExecutor(4) as threads:
        engines = list(threads.map(lambda _: scorer.engine, range(4)))
    assert len(set(engines)) == 1


def test_scores_cached_by_the_first_engine_are_not_reused(tiny_lm, empty_cache):
    empty_cache()
    scorer = CachedScorer(tiny_lm, dtype="bfloat16")
    pair = "The film was", " good"
    old_cache = DiskCache("scores", tiny_lm, f"{model_revision(tiny_lm)} bfloat16", False)
    old_cache.get_or_compute([("continuation", pair)], lambda keys: [{keys[0]: np.ones(1).tobytes()}])
    assert scorer.score_continuations([pair])[0] < 0


class OneDevice(TorchFunctionMode):
    """Marks each tensor with a make-believe card, and refuses to mix two cards as torch does."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        given = tree_leaves([arguments, options])
        cards = {each.card for each in given if isinstance(each, torch.Tensor) and hasattr(each, "card")}
        if function is torch.Tensor.to and isinstance(arguments[-1], torch.device):
            return arguments[0].clone()  # All cards are "cpu" here, so a move removes the mark.
        assert len(cards) <= 1, f"{function.__name__} got tensors on two cards"
        result = function(*arguments, **options or {})
        for each in tree_leaves(result):
            if isinstance(each, torch.Tensor) and cards:
                each.card = min(cards)
        return result


def spread_over_two_cards(model):
    """As accelerate does: a module's weights are on its card, and its tensor arguments are moved there."""

    def moved(tensor, card):
        copied = tensor.clone()
        copied.card = card
        return copied

    for name, card in {"": 0, **device_map(0, 1)}.items():
        module = model.get_submodule(name)
        for weight in module.parameters():
            weight.card = card
        move = functools.partial(tree_map_only, torch.Tensor, functools.partial(moved, card=card))
        module.register_forward_pre_hook(lambda _, *given, move=move: move(given), with_kwargs=True)
    return model


def test_no_operation_mixes_the_tensors_of_two_cards(monkeypatch):
    monkeypatch.setattr("lc_topksd.lm.local.tree_parallel.is_on_cpu", lambda _: False)
    model, requests = spread_over_two_cards(tiny_model("llama")), branching_requests()
    patch_model(model)
    # The attention plans are cached by device, and both simulated cards have the same one.
    get_plans = attention._Tiles.get_plans
    monkeypatch.setattr(
        attention._Tiles, "get_plans", lambda tiles, *rest: tiles._plans.clear() or get_plans(tiles, *rest)
    )
    with OneDevice():
        Engine(model, 16).log_probabilities(requests)
        with pytest.raises(AssertionError, match="two cards"):
            model(input_ids=torch.tensor([[3, 4]]), logits_to_keep=torch.tensor([1]))


def test_the_tree_uses_no_operation_that_mps_lacks_before_torch_2_8():
    model = tiny_model("llama")
    patch_model(model)
    with torch.profiler.profile() as profile:
        Engine(model, 16).log_probabilities(branching_requests())
    used = {event.name for event in profile.events()}
    assert "aten::index_put_" in used
    assert not {"aten::index_copy_", "aten::index_copy"} & used


@pytest.mark.slow
def test_a_4_bit_checkpoint_is_not_taken_for_its_full_size(tiny_lm, tmp_path, monkeypatch):
    torch.manual_seed(0)
    shape = LlamaConfig(vocab_size=50257, hidden_size=64, intermediate_size=128, num_hidden_layers=2)
    whole = AutoModelForCausalLM.from_config(shape).eval()
    whole.save_pretrained(tmp_path / "whole")
    four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    quantised = AutoModelForCausalLM.from_pretrained(tmp_path / "whole", quantization_config=four_bits)
    quantised.save_pretrained(tmp_path / "4-bit")
    (tokenizer := AutoTokenizer.from_pretrained(tiny_lm)).save_pretrained(tmp_path / "4-bit")

    monkeypatch.setattr("lc_topksd.lm.local.loading.free_bytes", lambda _: 10_000_000)
    full, small = (Models(Settings(model=str(tmp_path / name)), Resources()) for name in ("whole", "4-bit"))
    assert ("needs about" in full.obstacles()[0], small.obstacles()) == (True, [])
    prompts = [["The film was good", "The film was very dull"]]
    expected = Scorer(whole, tokenizer=tokenizer).score_choices(prompts)
    np.testing.assert_allclose(small.scorers[0].score_choices(prompts), expected, atol=0.1)
