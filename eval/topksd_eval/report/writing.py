"""Markdown, CSV, plots and one HTML page, from the folders of finished runs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lc_topksd.extras import require
from lc_topksd.files.writing import replacing, write_cells
from topksd_eval.report.contents import Contents
from topksd_eval.report.markdown import markdown
from topksd_eval.report.tables import model_name
from topksd_eval.run.results import Run

_CSV_KEYS = (
    *("task", "method", "k", "lam", "seed", "n", "accuracy", "macro_f1", "vote_accuracy"),
    *("label_consistency", "label_coverage", "similarity", "errors", "no_label"),
)
_LATER_KEYS = ("output_overlap", "template_share", "template_coverage", "log_probability", "asked_llm")


def write_report(folders: Sequence[Path], out: Path) -> list[Path]:
    """Write the report on some folders, and return its files."""
    require("plots", "A report", "jinja2", "matplotlib")
    from topksd_eval.report.page import page
    from topksd_eval.report.plots import Plotter

    contents = Contents.read(folders)
    plotter, html = Plotter(contents.colours), out / "report.html"
    figures = [figure for view in contents.views for figure in view.figures]
    images = [out / f"figure-{number}.png" for number in range(1, len(figures) + 1)]
    with replacing(out / "report.md") as file:
        file.write(markdown(contents, iter(image.name for image in images), html.name))
    for figure, image in zip(figures, images, strict=True):
        plotter.save(figure, image)
    with replacing(html) as file:
        file.write(page(contents, plotter))
    columns = ["run", "model", *_CSV_KEYS, "accuracy_low", "accuracy_high", *_LATER_KEYS, "embedder"]
    write_cells(out / "results.csv", [columns, *_csv_rows(contents.runs)])
    return [html, out / "report.md", out / "results.csv", *images]


def _csv_rows(runs: Mapping[str, Run]) -> Iterator[list[str]]:
    for name, run in runs.items():
        for result in run.results:
            cells = [name, model_name(run), *(result[key] for key in _CSV_KEYS)]
            cells += result["intervals"]["accuracy"] or [None, None]
            cells += [*(result[key] for key in _LATER_KEYS), run.embedder]
            yield ["" if cell is None else str(cell) for cell in cells]
