"""Timing, and printing as Markdown."""

import statistics
import subprocess
import sys
import time

RUNS = 3
_PRINT_PEAK = """
import pathlib
print(next(line.split()[1] for line in pathlib.Path("/proc/self/status").open() if line.startswith("VmHWM")))
"""


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def alternating(contenders, inputs):
    """Each contender's median time. They take turns on each input, so that all meet the same noise."""
    times = [[seconds(work, each) for work in contenders] for each in inputs]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def medians(*works):
    """Each piece of work's median time over `RUNS` rounds, in which they take turns."""
    return alternating([lambda _, work=work: work() for work in works], range(RUNS))


def in_new_process(code, *arguments):
    """Seconds and peak megabytes. The peak comes from Linux's /proc, as `ru_maxrss` survives an exec."""
    started = time.perf_counter()
    command = [sys.executable, "-c", code + _PRINT_PEAK, *map(str, arguments)]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - started, int(printed.split()[-1]) / 1000


def duration(value):
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compared(work, ours, theirs, *more):
    row(work, duration(ours), duration(theirs), f"{theirs / ours:.2f}x", *more)
