"""Tables of how much tracing slows programs, beside `valgrind --tool=none`."""

from __future__ import annotations

import subprocess
import tempfile
import time
from dataclasses import dataclass
from statistics import geometric_mean, median

from benchmark import runners
from benchmark.inputs import Inputs
from benchmark.remote import RemoteError
from benchmark.runners import Runner
from benchmark.table import WrongOutputError, print_row
from benchmark.workloads import Workload


@dataclass
class Result:
    native_seconds: float
    slowdowns: list[float]


def timed(runner: Runner, command: list[str]) -> tuple[float, bytes]:
    """Returns the wall time and the output."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        runner(command, output)
        seconds = time.perf_counter() - start
        output.seek(0)
        return seconds, output.read()


def measure(command: list[str], columns: dict[str, Runner], repeats: int) -> Result:
    # The first run also warms the page cache.
    _, expected = timed(runners.native, command)
    natives: list[float] = []
    ratios: dict[str, list[float]] = {name: [] for name in columns}
    for _ in range(repeats):
        for name, runner in columns.items():
            natives.append(timed(runners.native, command)[0])
            seconds, output = timed(runner, command)
            if output != expected:
                raise WrongOutputError(f"the {name} output differs from the native one")
            ratios[name].append(seconds / natives[-1])
    return Result(median(natives), [median(column) for column in ratios.values()])


def report(
    workloads: dict[str, Workload], inputs: Inputs, columns: dict[str, Runner], repeats: int
) -> bool:
    """Prints a row for each workload, and returns whether all of them ran correctly."""
    rows = []
    for name, workload in workloads.items():
        try:
            result = measure(workload(inputs), columns, repeats)
        except (RemoteError, WrongOutputError, subprocess.CalledProcessError) as error:
            print_row(name, f"FAILED: {error}")
            continue
        print_row(name, f"{result.native_seconds:.3f} s", *map("{:.2f}x".format, result.slowdowns))
        rows.append(result.slowdowns)
    # A mean of only the survivors would flatter.
    complete = len(rows) == len(workloads)
    if complete:
        means = map(geometric_mean, zip(*rows, strict=True))
        print_row("geometric mean", "", *map("{:.2f}x".format, means))
    return complete
