"""python -m benchmarks [SUITE ...] [--data-dir DIR]"""

import argparse
import importlib
import os
import platform
import tempfile

SUITES = (
    *(
        "selection",
        "classifier",
        "labelling",
        "scoring",
        "stages",
        "harness",
        "scale",
        "commands",
        "streaming",
    ),
    *("precision", "quality", "estimate", "outputs"),
)

parser = argparse.ArgumentParser(description="Run with nothing else on the machine.")
parser.add_argument("suites", nargs="*", default=["selection", "scoring"], help=f"Of: {', '.join(SUITES)}.")
parser.add_argument("--data-dir", help="DIR/<task>/{train,test}.jsonl. Default: the Hub.")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"There is no suite {unknown.pop()}.")
os.environ.update(
    HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error", ANONYMIZED_TELEMETRY="False"
)
print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for suite in arguments.suites:
    with tempfile.TemporaryDirectory() as scratch:
        print(f"\n## {suite}\n")
        importlib.import_module(f"benchmarks.{suite}").main(arguments.data_dir, scratch)
