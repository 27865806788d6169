"""`run`, `reproduce` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from topksd_cli import flags


def run(
    context: Context,
    tasks: flags.Tasks = None,
    data_dir: flags.DataDir = None,
    train: flags.Train = None,
    test: Annotated[
        flags.Text,
        Option(metavar="FILE", help="The examples to test on. Default: a fifth of --train, set aside."),
    ] = None,
    text_columns: flags.TextColumns = None,
    label_column: flags.LabelColumn = None,
    output_column: flags.OutputColumn = None,
    no_header: flags.NoHeader = False,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    methods: flags.Methods = None,
    k: flags.Ks = None,
    lam: flags.Lams = None,
    seeds: flags.Seeds = None,
    limit: flags.Limit = None,
    order: Annotated[
        flags.Text,
        Option(metavar="NAME", help="The order of examples in a prompt: nearest_first or nearest_last."),
    ] = None,
    candidates: Annotated[
        int | None,
        Option(
            metavar="N", help="How many examples a second stage, such as +mdl, chooses from. Default: 30."
        ),
    ] = None,
    window: Annotated[
        int | None,
        Option(metavar="N", help="How many sets of examples a second stage compares. Default: 10."),
    ] = None,
    ask_below: flags.AskBelow = None,
    calibration_calls: flags.CalibrationCalls = None,
    model: flags.Model = None,
    chat_template: flags.ChatTemplate = False,
    chat_model: flags.ChatModel = None,
    concurrency: flags.Concurrency = 8,
    ranking_model: Annotated[
        flags.Text, Option(metavar="NAME", help="The LLM that a second stage uses. Default: --model.")
    ] = None,
    embedder: flags.Embedder = None,
    template: flags.Template = None,
    rule: Annotated[
        flags.Text,
        Option(
            metavar="NAME",
            help="How a label is scored from log-probabilities: the sum or mean over its tokens, "
            "line-mean over the query's line, or prompt-mean over the whole prompt. Default: sum.",
        ),
    ] = None,
    ranking_rule: Annotated[
        flags.Text, Option(metavar="NAME", help="The same for a second stage. Default: --rule.")
    ] = None,
    max_prompt_tokens: Annotated[
        int | None, Option(metavar="N", help="Drop the farthest examples until a scored prompt has N tokens.")
    ] = None,
    pool_size: flags.PoolSize = None,
    balanced_pool: Annotated[
        int | None, Option(metavar="N", help="Use about N training examples, the same number of each label.")
    ] = None,
    swap_labels: Annotated[
        bool,
        Option(
            "--swap-labels", help="Give the prompt's examples wrong labels, to see if the LLM follows them."
        ),
    ] = False,
    keep_copies: Annotated[
        bool,
        Option("--keep-copies", help="Keep duplicate examples, and allow a copy of the query in its prompt."),
    ] = False,
    device: flags.Device = None,
    dtype: flags.Dtype = None,
    out: flags.Out = None,
) -> None:
    """Compare ways to select examples, on a task or your file.

    With no flags, it compares topk with topk-sd on a built-in sample of support tickets. Each prompt has 8
    examples, and the small model SmolLM2-135M-Instruct answers.
    """
    from topksd_cli import terminal
    from topksd_eval.report.tables import summary
    from topksd_eval.run import distributed
    from topksd_eval.run.models import Resources
    from topksd_eval.run.runner import Evaluation
    from topksd_eval.run.settings import Settings

    with terminal.progress_bars() as progress:
        settings = Settings.of(**flags.given_settings(context))
        evaluation = Evaluation(settings, Resources(device, concurrency, progress), out)
        terminal.remark([evaluation.describe()])
        finished = evaluation.run()
    if distributed.place()[0] == 0:
        table = summary(finished)
        terminal.show_table(table.title, table.columns, table.rows, table.notes)
        terminal.say(*(f"Data of {task}: {credit}." for task, credit in finished.record["credits"].items()))
        terminal.say(f"Results are in {finished.folder} ({finished.record['environment']['seconds']:.0f} s).")


def reproduce(
    context: Context,
    preset: Annotated[
        flags.Text,
        Argument(help="Which experiment to run: its name or a .toml file. Leave it out to list them."),
    ] = None,
    model: flags.Model = None,
    embedder: flags.Embedder = None,
    tasks: flags.Tasks = None,
    methods: flags.Methods = None,
    data_dir: flags.DataDir = None,
    limit: flags.Limit = None,
    seeds: flags.Seeds = None,
    lam: flags.Lams = None,
    pool_size: flags.PoolSize = None,
    device: flags.Device = None,
    dtype: flags.Dtype = None,
    out: flags.Out = None,
    plan: Annotated[
        bool, Option("--plan", help="Only check the models and data, and estimate tokens, memory and hours.")
    ] = False,
) -> None:
    """Repeat a paper's experiment.

    The results are printed beside the published ones, with all that differs from the paper.
    """
    from topksd_cli import terminal
    from topksd_cli.plan_table import show_plan
    from topksd_eval.papers.planning import estimate_plan
    from topksd_eval.papers.reproduce import Preset, Reproduction
    from topksd_eval.report.views import preset_view
    from topksd_eval.run import distributed
    from topksd_eval.run.models import Resources

    if preset is None:
        titles = [[name, Preset.read(name).title] for name in Preset.bundled()]
        terminal.show_table("Presets", ["name", "what it runs"], titles)
        return
    with terminal.progress_bars() as progress:
        reproduction = Reproduction(
            preset, flags.given_settings(context), Resources(device, progress=progress), out
        )
        terminal.remark(evaluation.describe() for evaluation in reproduction.evaluations.values())
        if plan:
            show_plan(estimate_plan(reproduction.evaluations, dtype))
            reproduction.check()
            return
        view = preset_view(reproduction.run())
    if distributed.place()[0] == 0:
        terminal.say(view.title)
        for table in view.tables:
            terminal.show_table(table.title, table.columns, table.rows, table.notes)
        terminal.say("", *view.notes, f"For plots and single queries: topksd-eval report {reproduction.out}")


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="The --out folders of finished runs.")],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to write the report. Default: report/ in the first folder."),
    ] = None,
) -> None:
    """Turn finished runs into an HTML report with plots."""
    from topksd_cli import terminal
    from topksd_eval.report.writing import write_report

    terminal.say(*map(str, write_report(folders, out or folders[0] / "report")))
