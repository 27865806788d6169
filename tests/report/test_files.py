"""Plots, Markdown, CSV and the terminal; and folders that an earlier release wrote."""

import csv
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

from support import read_lines, write_lines
from topksd_cli import terminal
from topksd_eval.report.contents import Contents
from topksd_eval.report.glossary import COLUMNS
from topksd_eval.report.markdown import markdown_table
from topksd_eval.report.plots import Plotter
from topksd_eval.report.tables import Table, summary
from topksd_eval.run.results import Run

FORMAT_1 = Path(__file__).parent / "format-1"
SWEEP = {"random": "1000", "topk": "1100", "topk-sd lam=0.5": "1110", "topk-sd lam=0.7": "1111"}


def figures(run):
    return {figure.title: figure for figure in Contents.read([run.folder]).views[0].figures}


def points(series):
    return sorted((x, y.value) for x, y in series.points)


def test_the_lam_plot_has_a_line_for_each_other_method(scripted):
    panel = figures(scripted({"t": SWEEP}))["Accuracy by lam"].panels["t"]
    assert points(panel["topk-sd"]) == [(0.5, 0.75), (0.7, 1)]
    assert (panel["random"].level.value, panel["topk"].level.value) == (0.25, 0.5)


def test_the_consistency_plot_draws_the_best_method_highest(scripted):
    panel = figures(scripted({"t": SWEEP}))["Accuracy against consistency"].panels["t"]
    assert {name: points(series) for name, series in panel.items()} == {
        "random": [(25, 0.25)],
        "topk": [(50, 0.5)],
        "topk-sd": [(75, 0.75), (100, 1)],
    }


def test_accuracy_is_plotted_against_the_share_of_llm_calls(scripted):
    run = scripted({"t": {"random": "1000", "topk": "1100", "classifier": "1110"}})
    figure = figures(run)["Accuracy against LLM calls"]
    assert {name: points(series) for name, series in figure.panels["t"].items()} == {
        "topk": [(100, 0.5)],
        "classifier": [(0, 0.75), (25, 0.75)],
    }
    assert figure.caption.endswith("Too far behind to show: random.")


@pytest.mark.slow
def test_a_method_has_one_colour_in_all_plots(scripted):
    contents = Contents.read([scripted({"t": {"classifier": "1110", "mine": "1101", **SWEEP}}).folder])
    drawings = [Plotter(contents.colours).drawing(figure) for figure in contents.views[0].figures]
    pairs = {(name.split()[0], colour) for each in drawings for name, (colour, _) in each.legend.items()}
    assert (len(drawings), len(pairs), len({colour for _, colour in pairs})) == (3, 5, 5)
    for drawing in drawings:
        drawn = set(re.findall(r"var\(--colour-(\d)\)", drawing.panels["t"]))
        assert drawn == {str(colour) for colour, _ in drawing.legend.values()}


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_users_text_stays_text_in_csv_markdown_and_plots(cli, scripted, tmp_path):
    task = "=1+1|$x^$ <b>中\x1b[2J"
    scripted({task: SWEEP | {"_$\\frac$": "1010"}}, embedder="[e](x)")
    cli("report", "run")
    with (tmp_path / "run" / "report" / "results.csv").open(encoding="utf-8-sig") as file:
        assert {row["task"] for row in csv.DictReader(file)} == {f"'{task}"}
    html = (
        MarkdownIt().enable("table").render((tmp_path / "run/report/report.md").read_text(encoding="utf-8"))
    )
    assert "<h1>Example selection report</h1>\n<p><strong>On =1+1|$x^$ &lt;b&gt;中�[2J, topk-sd" in html
    assert "<td>_$\\frac$</td>" in html
    assert all(link.startswith("report.html#") for link in re.findall('href="(.*?)"', html))


@pytest.mark.parametrize(
    "text",
    ["- a", "---", "+ a", "1. a", "# a", "> a", "![a](b)", "[a]: b", "`a` *b* _c_ ~~d~~", "a | b \\", "&lt;"],
)
def test_markdown_shows_text_as_it_is(text):
    tokens = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .parse(markdown_table(Table(text, [text], [[text]], [text])))
    )
    shown = [[(part.type, part.content) for part in token.children] for token in tokens if token.children]
    assert shown == [[("text", text)]] * 4


def test_run_defines_its_columns_and_ends_with_the_answer(scripted):
    table = summary(scripted({"t": {"topk": "1" * 10 + "0" * 30, "classifier": "1" * 40}}))
    assert all(f"{column}: {COLUMNS[column]}" in "\n".join(table.notes) for column in table.columns[2:])
    assert table.notes[-2].startswith("On t, classifier is best")


def test_a_narrow_terminal_splits_a_table_and_no_figure(scripted, capsys, monkeypatch):
    table = summary(scripted({"t": SWEEP | {"classifier": "1110"}}))
    monkeypatch.setenv("COLUMNS", "70")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    terminal.show_table(table.title, table.columns, table.rows, table.notes)
    printed = re.sub(r"\x1b\[\d+m", "", capsys.readouterr().out)
    assert max(map(len, printed.splitlines())) <= 70
    for row in table.rows:
        lines = " ".join(line for line in printed.splitlines() if f" {row[1]} " in line)
        assert all(cell in lines for cell in row)


def test_users_text_stays_text_in_the_terminal(capsys):
    text = "[/red]\x1b[2J"
    terminal.show_table(text, [text], [[text]], [text])
    with terminal.progress_bars() as progress:
        progress(text, 1, 1)
    assert "".join(capsys.readouterr()).count("[/red]\\x1b[2J") == 5


def test_a_log_gets_a_line_of_progress_each_minute_while_the_work_runs(capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(terminal, "time", clock)
    with terminal.progress_bars() as progress:
        for done in range(7):
            clock.monotonic = lambda seconds=25 * done: seconds
            progress("Evaluating", done, 1000)
        assert capsys.readouterr().err.splitlines() == ["Evaluating: 3 of 1,000", "Evaluating: 6 of 1,000"]


@pytest.mark.parametrize("folder", ["run", "preset"])
def test_a_folder_of_format_1_gives_the_figures_that_it_stored(folder):
    stored = json.loads((FORMAT_1 / folder / "results.json").read_text())["results"]
    for then, now in zip(stored, Run.read(FORMAT_1 / folder).results, strict=True):
        rates = {key: value for key, value in then.items() if not isinstance(value, dict)}
        assert {key: now[key] for key in rates} == pytest.approx(rates)


@pytest.mark.slow
def test_folders_of_format_1_open_in_report(cli, tmp_path):
    written = cli("report", FORMAT_1 / "run", FORMAT_1 / "preset", "--out", "out").split()
    assert [(tmp_path / name).stat().st_size > 0 for name in written] == [True] * 7
    text = (tmp_path / "out" / "report.md").read_text(encoding="utf-8")
    for part in "| topk | 66.7 ±30.2 |", "repeat-nearest", "Figure 4b", "## The most confused labels":
        assert part in text


def test_predictions_of_an_unknown_shape_are_refused_with_their_file(cli, scripted):
    path = scripted({"t": SWEEP}).folder / "predictions.jsonl"
    write_lines(path, [line | {"new": 1} for line in read_lines(path)])
    assert "predictions.jsonl is damaged, or a newer release" in cli("report", "run", fails=True)
