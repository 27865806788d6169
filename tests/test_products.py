"""Products in oneDNN equal torch's usual ones, and are used only where they suit."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from langchain_huggingface import HuggingFaceEmbeddings

from benchmarks.random_models import tiny_model
from lc_topksd.embedders.embedder import Embedder
from lc_topksd.lm.local.model_patches import patch_model
from lc_topksd.torch_products import linear

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN.")


@pytest.fixture(scope="module", autouse=True)
def heights():
    """The number of rows in each product that oneDNN is given, on a CPU that claims to have AVX-512."""
    seen, multiply = [], torch.ops.mkldnn._linear_pointwise
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
        patch.setattr(
            torch.ops.mkldnn, "_linear_pointwise", lambda x, *rest: seen.append(len(x)) or multiply(x, *rest)
        )
        yield seen


@given(batch=st.integers(1, 3), length=st.integers(0, 40), has_bias=st.booleans(), transposed=st.booleans())
def test_any_shape_gives_the_usual_product(heights, batch, length, has_bias, transposed):
    source = torch.Generator().manual_seed(0)
    states, weight = torch.randn(batch, length, 12, generator=source), torch.randn(20, 12, generator=source)
    weight, bias = weight.T.contiguous().T if transposed else weight, weight[:, 0] if has_bias else None
    heights.clear()
    with torch.inference_mode():
        product = linear(states, weight, bias)
    torch.testing.assert_close(product, torch.nn.functional.linear(states, weight, bias))
    assert [height % 16 for height in heights] == [0] * (batch * length >= 16)


def test_few_shapes_are_compiled_and_little_is_wasted(heights):
    counts = range(512, 4097, 7)
    heights.clear()
    with torch.inference_mode():
        for count in counts:
            linear(torch.ones(count, 2), torch.ones(2, 2), None)
    assert len(set(heights)) <= 3 * 16 + 1
    assert all(count <= height < 1.07 * count for count, height in zip(counts, heights, strict=True))


@pytest.mark.slow
def test_a_named_embedder_uses_it_and_gives_the_usual_vectors(heights):
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", ["My parcel has not arrived", "Wrong bill"] * 4
    heights.clear()
    usual = Embedder(HuggingFaceEmbeddings(model_name=name, model_kwargs={"device": "cpu"})).documents(texts)
    assert not heights
    torch.testing.assert_close(Embedder(name, device="cpu").documents(texts), usual)
    assert heights


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
def test_a_model_uses_it_to_score_and_can_still_be_trained_or_halved(heights, model_type):
    model, tokens = tiny_model(model_type), torch.arange(3, 24)[None]
    expected = model(tokens).logits
    patch_model(model)
    heights.clear()
    with torch.inference_mode():
        torch.testing.assert_close(model(tokens).logits, expected, atol=1e-4, rtol=1e-4)
    assert set(heights) == {32}

    heights.clear()
    model(tokens).logits.sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())
    with torch.inference_mode():
        assert model.bfloat16()(tokens).logits.dtype == torch.bfloat16
    assert not heights
