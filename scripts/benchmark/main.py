"""Options, timing and the table."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

from benchmark import runners
from benchmark.inputs import Inputs
from benchmark.remote import RemoteError
from benchmark.runners import Runner
from benchmark.workloads import GROUPS, Workload, tool

ROOT = Path(__file__).resolve().parents[2]


class WrongOutputError(Exception):
    """A run printed something other than the native run did."""


@dataclass
class Result:
    native_seconds: float
    slowdowns: list[float]


def parse_options(description: str | None) -> argparse.Namespace:
    listing = "\n".join(f"{group}: {' '.join(names)}" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(
        description=description,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="workloads or groups (default: all)")
    add("--repeats", type=int, default=3, metavar="N", help="pairs of runs (default: 3)")
    add("--trace-size", type=int, default=1 << 20, metavar="BYTES", help="default: 1 MiB")
    add("--no-valgrind", action="store_true", help="leave out the comparison with Valgrind")
    add("--server", type=Path, metavar="PATH", help="use this binary and build none")
    options = parser.parse_args()
    if unknown := set(options.names).difference(GROUPS, *GROUPS.values()):
        parser.error(f"no such workload: {' '.join(sorted(unknown))}\n{listing}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    return options


def build_server() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/tracestub"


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


def print_row(label: str, *cells: str) -> None:
    print(f"{label:<16}" + "".join(f"{cell:>11}" for cell in cells), flush=True)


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


def main(description: str | None) -> None:
    options = parse_options(description)
    server = options.server.resolve() if options.server else build_server()
    columns: dict[str, Runner] = {"traced": partial(runners.traced, server, options.trace_size)}
    if not options.no_valgrind:
        columns["valgrind"] = partial(runners.valgrind, tool("valgrind"))

    wanted = set(options.names or GROUPS)
    succeeded = True
    with tempfile.TemporaryDirectory() as directory:
        inputs = Inputs(Path(directory))
        for group, workloads in GROUPS.items():
            chosen = {name: run for name, run in workloads.items() if wanted & {name, group}}
            if chosen:
                print()
                print_row(group, "native", *columns)
                succeeded &= report(chosen, inputs, columns, options.repeats)
    sys.exit(0 if succeeded else 1)
