import pytest

from lc_topksd.lm.scorers.base import BaseScorer
from support import read_lines
from topksd_eval.papers.reproduce import Preset, Reproduction
from topksd_eval.run.models import Resources
from topksd_eval.run.settings import Settings


@pytest.mark.parametrize("name", Preset.bundled())
@pytest.mark.slow
def test_every_preset_runs_and_reports_at_a_tiny_size(cli, name, data_dir, tiny_lm, tmp_path):
    preset = Preset.read(name)
    model = "none" if preset.settings.get("model") == "none" else tiny_lm
    small = "--model", model, "--embedder", "default", "--data-dir", data_dir, "--limit", 1, "--seeds", 0
    printed = cli("reproduce", name, *small, "--task", "sst2", "--out", "out")
    assert "Differs from the paper in limit: 1" in printed
    first_run = next(iter(preset.runs))
    for (run, row), figures in preset.published_figures().items():
        if run == first_run:
            assert any(
                line.lstrip().startswith(row) and f"[{figures['sst2']:.1f}]" in line
                for line in printed.splitlines()
            )
    cli("report", "out")
    assert (tmp_path / "out" / "report" / "figure-1.png").exists() == (preset.view not in ("table", "vote"))
    for own in preset.runs.values():
        assert Settings.of(**preset.settings | own).variants()


def test_a_lam_chosen_on_the_test_rows_is_marked_beside_a_fixed_one(cli, data_dir):
    small = "--model", "none", "--embedder", "default", "--data-dir", data_dir, "--task", "sst2,banking77"
    printed = cli("reproduce", "topksd-table2", *small)
    assert "topk-sd best lam (chosen on the test rows)" in printed
    assert "topk-sd lam=0.7" in printed
    assert "template: each task's default" in printed


def recorded_prompts(monkeypatch):
    """What the scorer is asked, as (context, line) pairs where it averages over the query's line."""
    pairs, score = [], BaseScorer.score_endings

    def record_and_score(scorer, prompts, rule):
        if rule == "line-mean":
            pairs.extend((choices.prefix, ending) for choices in prompts for ending in choices.endings)
        return score(scorer, prompts, rule)

    monkeypatch.setattr(BaseScorer, "score_endings", record_and_score)
    return pairs


def reproduced(name, task, methods, data_dir, tiny_lm, out):
    small = {"model": tiny_lm, "embedder": "default", "data_dir": str(data_dir), "limit": 1, "seeds": [0]}
    return Reproduction(name, small | {"tasks": [task], "methods": methods}, Resources(), str(out)).run()


@pytest.mark.slow
def test_the_self_adaptive_prompt_is_the_authors(data_dir, tiny_lm, tmp_path, monkeypatch, empty_cache):
    empty_cache()
    pairs = recorded_prompts(monkeypatch)
    outcome = reproduced("self-adaptive-table1", "snli", ["topk"], data_dir, tiny_lm, tmp_path / "a")
    [prediction], train = outcome.runs["main"].predictions, read_lines(data_dir / "snli" / "train.jsonl")
    query = read_lines(data_dir / "snli" / "test.jsonl")[prediction.index]
    words = {"entailment": "Yes", "neutral": "Maybe", "contradiction": "No"}
    shown = [train[row] for row in prediction.demonstrations]
    context = "".join(f"{each['text2']}? {words[each['label']]}, {each['text1']}\n\n" for each in shown)
    assert pairs == [(context, f"{query['text2']}? {word}, {query['text1']}") for word in words.values()]
    settings = outcome.runs["main"].record["settings"]
    assert (settings["order"], settings["max_prompt_tokens"]) == ("nearest_last", 700)
    assert any(difference.startswith("embedder: the paper names none") for difference in outcome.differences)


@pytest.mark.slow
def test_topk_sds_mdl_alone_averages_over_the_line(data_dir, tiny_lm, tmp_path, monkeypatch, empty_cache):
    empty_cache()
    pairs = recorded_prompts(monkeypatch)
    reproduced("topksd-table3", "sst2", ["topk"], data_dir, tiny_lm, tmp_path / "a")
    assert pairs == []
    reproduced("topksd-table3", "sst2", ["topk+mdl"], data_dir, tiny_lm, tmp_path / "b")
    assert len(pairs) == 10 * 2


@pytest.mark.slow
def test_a_plan_is_shown_with_all_that_is_missing(cli, data_dir, tmp_path, capsys):
    missing = "--model", tmp_path / "no-lm", "--embedder", tmp_path / "no-embedder"
    said = cli("reproduce", "topksd-table3", *missing, "--data-dir", data_dir, "--plan", fails=True)
    plan, _, error = said.partition("Error:")
    assert "prompts for" in plan
    assert ("no-lm" in error, "no-embedder" in error) == (True, True)
