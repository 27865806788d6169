"""The entry point. Commands import what they need when they run, so that --help is instant."""

import io
import os
import sys
import warnings
from typing import Annotated

import typer

import lc_topksd
from lc_topksd.errors import ModelCheckError, TopKSDError
from topksd_cli import classify, evaluation, own_data, store

app = typer.Typer(
    help="Measure and manage few-shot example selection.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    evaluation.run,
    own_data.tune,
    own_data.audit,
    classify.classify,
    evaluation.reproduce,
    evaluation.report,
):
    app.command()(command)
app.add_typer(store.app, name="store")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lc-topksd {lc_topksd.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Declare the options that come before a command."""


def _say(kind: str, message: object) -> None:
    from topksd_cli.terminal import printable

    print(f"{kind}: {printable(str(message))}", file=sys.stderr)


def _set_up_process() -> None:
    """Make the process-wide settings that the library, as a guest in other programs, must not."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():  # In a log, each step of such a bar would stay.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: _say("Note", message)
    # Once a large block has been freed, glibc keeps smaller ones for reuse instead of returning them to
    # the system. That speeds up a local LM, which frees its buffers after every layer. See mallopt(3).
    bytes(31 << 20)


def main() -> None:
    """Run a command. A user's mistake ends it with a message, and no traceback."""
    _set_up_process()
    try:
        app(prog_name="topksd-eval")
    except (TopKSDError, OSError) as error:
        for message in error.args if isinstance(error, ModelCheckError) else [error]:
            _say("Error", message)
        sys.exit(1)
