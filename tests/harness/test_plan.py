"""`reproduce --plan`."""

import re
from types import SimpleNamespace

import pytest

from lc_topksd import ModelError
from lc_topksd.hub import ModelListing, fetch_listing
from support import SAMPLE, WordEmbeddings
from topksd_eval.papers.planning import REFERENCE_FLOPS, estimate_plan
from topksd_eval.papers.reproduce import Reproduction
from topksd_eval.run.models import Resources

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("method", ["random", "random+mdl"])
def test_the_token_estimate_is_close_to_the_computed_count(tiny_lm, tmp_path, empty_cache, method):
    empty_cache()
    overrides = {"model": tiny_lm, "tasks": ["tickets"], "methods": [method], "seeds": [0], "limit": 6}
    overrides |= {"data_dir": str(SAMPLE.parent), "rule": "line-mean"}
    reproduction = Reproduction("topksd-table3", overrides, Resources(embeddings=WordEmbeddings()), tmp_path)
    [cost] = estimate_plan(reproduction.evaluations, None).runs
    [scorer] = reproduction.evaluations["main"].models.scorers
    assert not scorer.is_loaded
    reproduction.run()
    assert cost.token_count == pytest.approx(scorer.engine.computed_tokens, rel=0.15)


def test_a_gated_model_is_planned_from_its_public_listing(cli, data_dir, monkeypatch, capsys):
    def refuse(name, *_):
        raise ModelError(f"{name} is gated.")

    sizes = {"model-1-of-2.safetensors": 10e9, "model-2-of-2.safetensors": 6e9, "original/all.pth": 16e9}
    files = [SimpleNamespace(rfilename=name, size=size) for name, size in sizes.items()]
    info = SimpleNamespace(siblings=files, gated="manual", safetensors=SimpleNamespace(total=8e9))
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: info)
    for target in "hub.hub_file", "lm.local.loading.load_config", "lm.local.loading.load_tokenizer":
        monkeypatch.setattr(f"lc_topksd.{target}", refuse)
    printed = []
    monkeypatch.setattr("topksd_cli.terminal.show_table", lambda *table: printed.append(table))

    errors = cli("reproduce", "topksd-table3", "--task", "sst2", "--data-dir", data_dir, "--plan", fails=True)
    (_, _, [[_, model, tokens, memory, hours]], _), (_, _, downloads, notes) = printed
    assert memory == "17.6 GB"
    assert float(hours) == pytest.approx(
        16e9 * int(tokens.replace(",", "")) / REFERENCE_FLOPS / 3600, abs=0.006
    )
    assert [model, "16.0 GB", "yes"] in downloads
    assert "hf auth login" in notes[0]
    assert len(re.findall(r"^Error: \S+ is gated\.$", errors, re.MULTILINE)) == 2


def test_the_listing_of_a_real_model():
    listing = fetch_listing("distilbert/distilgpt2")
    assert listing == ModelListing(pytest.approx(353e6, rel=0.01), pytest.approx(88e6, rel=0.1), False)
