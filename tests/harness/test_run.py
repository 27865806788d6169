"""What a run measures and writes."""

import json
from collections import Counter

import numpy as np
import pytest

import lc_topksd
from lc_topksd.lm.local.engine import Engine
from lc_topksd.methods.registry import FIRST_STAGES, SECOND_STAGES
from lc_topksd.prompts.scored import ScoredPrompt
from literal import entropy, plain_label_scores, softmax
from support import SMALL_LM, WordEmbeddings, made_up, read_lines, tickets, write_lines
from topksd_eval import evaluate
from topksd_eval.data import load_task
from topksd_eval.data.task import Task
from topksd_eval.run.models import Models, Resources
from topksd_eval.run.settings import Settings, Variant
from topksd_eval.run.trial import Trial


@pytest.mark.slow
def test_the_result_files_agree_with_the_selector_and_a_plain_pass(cli, tmp_path, plain_lm):
    printed = cli(
        "run", "--model", SMALL_LM, "--k", 2, "--limit", 4, "--methods", "topk-sd,guided,knn", "--out", "out"
    )
    train, test, lines = tickets(), tickets("test"), read_lines(tmp_path / "out" / "predictions.jsonl")
    for method, kind in (
        ("topk-sd", lc_topksd.TopKSDExampleSelector),
        ("guided", lc_topksd.GuidedExampleSelector),
    ):
        selector = kind.from_examples(train, k=2)
        for line in (line for line in lines if line["method"] == method):
            assert [train[row] for row in line["demonstrations"]] == selector.select_examples(
                test[line["index"]]
            )
            assert line["gold"] == test[line["index"]]["label"]
    first = lines[0]
    context = "".join(
        "Ticket: {text} Team: {label}\n".format(**train[row]) for row in first["demonstrations"]
    )
    prompts = [f"{context}Ticket: {test[first['index']]['text']} Team: {label}" for label in first["scores"]]
    np.testing.assert_allclose(
        list(first["scores"].values()), plain_label_scores(*plain_lm, prompts), atol=1e-3
    )
    assert first["predicted"] == max(first["scores"], key=first["scores"].get)
    for result in json.loads((tmp_path / "out" / "results.json").read_text())["results"]:
        own = [line for line in lines if line["method"] == result["method"]]
        shown = [[train[row]["label"] for row in line["demonstrations"]] for line in own]
        hits = np.array(shown) == np.array([[line["gold"]] for line in own])
        votes = [Counter(sorted(labels)).most_common(1)[0][0] for labels in shown]
        assert result["accuracy"] == np.mean([line["predicted"] == line["gold"] for line in own])
        assert result["vote_accuracy"] == np.mean(
            [v == line["gold"] for v, line in zip(votes, own, strict=True)]
        )
        assert (result["label_consistency"], result["label_coverage"]) == (
            hits.mean(),
            hits.any(axis=1).mean(),
        )
        assert f"{100 * result['accuracy']:.1f} ±" in printed
    assert result["accuracy"] == result["vote_accuracy"]


@pytest.mark.slow
def test_every_method_on_a_text_a_pair_and_a_multiple_choice_task(data_dir, tiny_lm, tmp_path):
    methods = [
        *(name for name, kind in FIRST_STAGES.items() if "outputs" not in kind.needs),
        *(f"topk-sd+{second}" for second in SECOND_STAGES),
        "bm25+mdl",
        "dpp+mdl",
        "random+dpp",
    ]
    tasks = ["sst5", "rte", "commonsense_qa"]
    run = evaluate(
        tasks=tasks,
        data_dir=data_dir,
        model=tiny_lm,
        methods=methods,
        k=[2],
        window=2,
        candidates=4,
        limit=2,
        out=tmp_path,
    )
    assert len(run.results) == 3 * len(methods)
    for p in run.predictions:
        assert p.predicted is not None
        assert len(set(p.demonstrations)) == (0 if p.method == "zero-shot" else 2)


@pytest.mark.slow
def test_every_task(data_dir, tiny_lm, tmp_path):
    run = evaluate(
        tasks=Task.bundled(),
        data_dir=data_dir,
        model=tiny_lm,
        methods=["topk-sd"],
        limit=2,
        out=tmp_path,
    )
    assert [result["task"] for result in run.results if result["accuracy"] is not None] == Task.bundled()


@pytest.mark.slow
def test_corpus_level_methods_and_the_oracle(plain_lm, tmp_path, monkeypatch):
    rows = [
        row
        for row in sorted(tickets(), key=lambda row: len(row["text"]))
        if row["label"] in ("billing", "product")
    ]
    for split, some in ("train", rows[:20]), ("test", rows[20:26]):
        write_lines(tmp_path / "two" / f"{split}.jsonl", some)
    (tmp_path / "two.toml").write_text('inputs = ["text"]\n[templates.own]\nline = "{text} => {label}"\n')
    settings = Settings.of(model=SMALL_LM, window=3, limit=4, candidates=6)
    trial = Trial(
        load_task(str(tmp_path / "two.toml"), tmp_path),
        settings,
        0,
        Models(settings, Resources()),
        Resources.progress,
    )

    def distribution(subset, query):
        context = "".join("{text} => {label}\n".format(**rows[row]) for row in subset)
        prompts = [f"{context}{query['text']} => {label}" for label in ("billing", "product")]
        return softmax(plain_label_scores(*plain_lm, prompts))

    orders, held = trial.first_stage(Variant("mi", 2)).draw(trial.pool)
    assert not set(held) & set(np.concatenate(orders))
    found = np.array([[distribution(order[:2], rows[row]) for row in held] for order in orders])
    gold = [rows[row]["label"] == "product" for row in held]
    merits = {
        "random-validation": [np.mean(each.argmax(axis=1) == gold) for each in found],
        "global-e": [entropy(np.bincount(each.argmax(axis=1)) / 4) for each in found],
        "mi": [entropy(each.mean(axis=0)) - np.mean([entropy(one) for one in each]) for each in found],
    }
    for method, merit in merits.items():
        assert [p.demonstrations for p in trial.predict([Variant(method, 2)], [0, 1])] == [
            list(orders[np.argmax(merit)][:2])
        ] * 2
    windows, subsets_of = [], lc_topksd.MDL.subsets

    def watched(mdl, shortlist):
        windows.append([[shortlist.rows[i] for i in subset] for subset in subsets_of(mdl, shortlist)])
        return subsets_of(mdl, shortlist)

    monkeypatch.setattr(lc_topksd.MDL, "subsets", watched)
    for position in range(3):
        [p], subsets = trial.predict([Variant("topk+oracle", 2)], [position]), windows[-1]
        assert p.is_right == any(
            distribution(s, rows[20 + p.index]).argmax() == (p.gold == "product") for s in subsets
        )


@pytest.mark.slow
def test_nothing_is_embedded_or_scored_twice(tiny_lm, tmp_path, monkeypatch, empty_cache):
    empty_cache()
    calls, score = [], Engine.readings
    monkeypatch.setattr(
        Engine, "readings", lambda *arguments: calls.append(len(arguments[1])) or score(*arguments)
    )
    settings = {"model": tiny_lm, "limit": 2, "methods": ["topk-sd+mdl"], "window": 4}
    evaluate(embeddings=WordEmbeddings(), out=tmp_path / "first", **settings)
    assert calls == [2 * 4 * 6]  # Queries, subsets and labels.
    again = WordEmbeddings()
    evaluate(embeddings=again, out=tmp_path / "second", **settings)
    evaluate(embeddings=again, out=tmp_path / "sweep", model=None, limit=2, lam=[0.2, 0.4])
    assert len(calls) == 1
    assert all("invoice 4017" in text for text in again.embedded)


def test_a_test_rows_own_text_is_kept_out_and_counted(cli, tmp_path):
    train = write_lines(tmp_path / "train.jsonl", tickets()[:30])
    leaked = tickets()[4] | {"text": tickets()[4]["text"].upper() + "!"}
    test = write_lines(tmp_path / "test.jsonl", [leaked, {"text": "hello", "label": "greeting"}])
    common = "run", "--train", train, "--test", test, "--model", "none", "--methods", "topk,bm25"
    printed = cli(*common, "--out", "safe")
    assert "the examples include a copy of 1 query" in printed
    assert '"greeting", which the pool lacks' in printed
    cli(*common, "--keep-copies", "--out", "paper")
    for out, expected in ("safe", False), ("paper", True):
        lines = [line for line in read_lines(tmp_path / out / "predictions.jsonl") if line["index"] == 0]
        assert [(4 in line["demonstrations"], len(line["demonstrations"])) for line in lines] == [
            (expected, 8)
        ] * 2


def test_a_lone_file_is_split_by_label_with_copies_on_one_side(tmp_path):
    rows = made_up(60, "aab") * 2
    run = evaluate(
        train=write_lines(tmp_path / "all.jsonl", rows),
        model=None,
        embeddings=WordEmbeddings(),
        methods=["topk"],
        out=tmp_path / "out",
    )
    assert Counter(p.gold for p in run.predictions) == {"a": 16, "b": 8}
    assert not any(p.copies for p in run.predictions)


def test_capped_and_balanced_pools_and_swapped_labels():
    def trial(**options):
        settings = Settings.of(model=None, **options)
        models = Models(settings, Resources(embeddings=WordEmbeddings()))
        return Trial(load_task("tickets", None), settings, 0, models, Resources.progress)

    assert len(trial(pool_size=50).pool) == 50
    assert np.bincount(trial(balanced_pool=16).pool.codes).tolist() == [3] * 6
    prompts = ScoredPrompt.of(trial(swap_labels=True).prompt).choices(
        [{"text": "x", "label": "account"}], {"text": "y"}, ["account"]
    )
    assert prompts.texts == ["Ticket: x Team: billing\nTicket: y Team: account"]


@pytest.mark.slow
def test_one_bad_row_is_counted_and_long_prompts_are_shortened(tiny_lm, tmp_path):
    train = write_lines(
        tmp_path / "train.jsonl", [row | {"text": row["text"] + " pad" * 300} for row in made_up(6)]
    )
    test = write_lines(
        tmp_path / "test.jsonl", [{"text": "long " * 2000, "label": "a"}, {"text": "a0", "label": "a"}]
    )
    run = evaluate(train=train, test=test, model=tiny_lm, methods=["topk"], out=tmp_path / "out")
    assert "does not fit" in run.predictions[0].error
    assert len(run.predictions[1].demonstrations) == 3
    assert [(result["errors"], result["shortened"]) for result in run.results] == [(1, 1)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--task sst3", "sst2"),
        ("--methods topk+best", "no method"),
        ("--k 0", "k: "),
        ("--lam 2", "from 0 to 1"),
        ("--methods topk+mdl", "needs an LLM that scores"),
        ("--task sst2 --data-dir nowhere", "no file"),
        ("--train missing.csv", "no file"),
        ("--template nope", "no template"),
    ],
)
def test_a_mistake_is_named(cli, flags, cause):
    assert cause in cli("run", "--model", "none", *flags.split(), fails=True)
