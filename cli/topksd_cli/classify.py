"""`classify`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from lc_topksd.errors import InputError
from lc_topksd.store import DEFAULT_COLLECTION
from topksd_cli import flags, store


def classify(
    context: Context,
    file: Annotated[
        str, Argument(metavar="FILE", help="The texts to label: CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    ],
    where: store.Where,
    out: Annotated[
        Path, Option(metavar="FILE", help="Where to write the labelled rows: .csv, .tsv, .jsonl or .json.")
    ],
    collection: store.Collection = DEFAULT_COLLECTION,
    text_columns: flags.TextColumns = None,
    no_header: flags.NoHeader = False,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    model: flags.Model = None,
    chat_template: flags.ChatTemplate = False,
    chat_model: flags.ChatModel = None,
    concurrency: flags.Concurrency = 8,
    ask_below: flags.AskBelow = None,
    calibrate: Annotated[
        bool,
        Option(
            "--calibrate",
            help="First test the LLM on up to 400 stored examples, to learn how far to trust it. "
            "The result is saved in the store.",
        ),
    ] = False,
    fallback_label: Annotated[
        flags.Text, Option(metavar="TEXT", help="Give this label to texts that are unlike all examples.")
    ] = None,
    plan: flags.Plan = False,
    max_calls: flags.MaxCalls = None,
    device: flags.Device = None,
    dtype: flags.Dtype = None,
    force: Annotated[bool, Option("--force", help="Replace the --out file if it exists.")] = False,
) -> None:
    """Label the texts in a file, using the examples in a store.

    With --model or --chat-model, that LLM is asked about the texts that the classifier is unsure of. If the
    work is interrupted, the same command goes on where it stopped.
    """
    from lc_topksd import FewShotClassifier
    from lc_topksd.cache import DiskCache
    from lc_topksd.classifier.calibration import DEFAULT_CALLS
    from lc_topksd.classifier.labelling import Tally, labelled_rows, planned_work
    from lc_topksd.classifier.llm import MeteredLLM
    from lc_topksd.classifier.tables import unlabelled_rows
    from lc_topksd.files.writing import write_examples
    from lc_topksd.lm.meter import Meter
    from lc_topksd.store.location import arguments_for
    from topksd_cli import terminal
    from topksd_eval.run.models import named_llm

    if out.is_file() and out.stat().st_size and not (force or plan):
        raise InputError(f"{out} exists. Choose another name, or add --force to replace it.")
    meter = Meter(max_calls, stops=False)
    named = named_llm(model, chat_model, chat_template, device, dtype, concurrency)
    llm = None if named is None else MeteredLLM(named, meter, concurrency)
    settings: dict[str, Any] = {
        "ask_below": ask_below,
        "fallback_label": fallback_label,
        "collection_name": collection,
    }
    classifier = FewShotClassifier.load(llm=llm, **settings, **arguments_for(where))
    rows, tally = unlabelled_rows(file, classifier, flags.wanted(context)), Tally()
    calibration_calls = DEFAULT_CALLS if max_calls is None else min(DEFAULT_CALLS, max_calls)
    terminal.remark(rows.notes)
    if llm or plan:
        calibrating = [f"Calibrating takes up to {calibration_calls} more."] * calibrate
        terminal.say(planned_work(classifier, rows), *calibrating)
    if plan:
        return
    unfinished = out.with_name(f"{out.name}.unfinished")
    with terminal.progress_bars() as progress:
        if calibrate:
            classifier.calibrate(calibration_calls, progress)
        head = classifier.selector.chooser.store.head()
        identity = where, head.version, repr(head.header), settings, llm and llm.cache_identity
        finished = DiskCache(*identity, path=unfinished)
        written = write_examples(out, labelled_rows(classifier, rows, tally, finished, progress))
    unfinished.unlink()
    terminal.say(f"Wrote {written:,} rows to {out}.", *tally.sentences())
    if llm:
        terminal.say(meter.sentence())
