"""What is measured. An everyday workload takes up to a second natively, times the scale."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable

from benchmark.inputs import SOURCES, Inputs

Workload = Callable[[Inputs], list[str]]

PYTHON = "/usr/bin/python3"
AWK_WORD_COUNT = "{ for (i = 1; i <= NF; i++) if (!seen[$i]++) n++ } END { print n, NR }"


def tool(name: str) -> str:
    """Prefers the distribution's program: a version manager's stand-in is a shell script."""
    path = shutil.which(name, path="/usr/bin:/bin") or shutil.which(name)
    if not path:
        raise SystemExit(f"{name} is not installed: install it, or leave out what needs it")
    return path


def source(name: str) -> str:
    return str(SOURCES / name)


def cc1plus(inputs: Inputs) -> list[str]:
    path = subprocess.check_output([tool("g++"), "-print-prog-name=cc1plus"], text=True).strip()
    unit = inputs.preprocessed("containers.cpp")
    return [path, "-quiet", "-O1", "-fpreprocessed", unit, "-o", "-"]


def sqlite3(inputs: Inputs) -> list[str]:
    script = [f".read '{source('orders.sql')}'", "drop table orders"]
    return [tool("sqlite3"), ":memory:", *script * inputs.scale]


def node(_: Inputs) -> list[str]:
    """Prefers the one on the PATH, since the distribution's is old."""
    ask = [shutil.which("node") or tool("node"), "--print", "process.execPath"]
    return [subprocess.check_output(ask, text=True).strip(), source("collatz.js")]


def stress(mode: str) -> Workload:
    return lambda inputs: [inputs.executable("stress.c"), mode]


EVERYDAY: dict[str, Workload] = {
    "python3": lambda inputs: [PYTHON, source("markov.py"), inputs.text(2)],
    "xz": lambda inputs: [tool("xz"), "-T1", "--stdout", inputs.text(2)],
    "sqlite3": sqlite3,
    "gzip": lambda inputs: [tool("gzip"), "-9", "--no-name", "--stdout", inputs.text(12)],
    "bzip2": lambda inputs: [tool("bzip2"), "--stdout", inputs.text(12)],
    "sort": lambda inputs: [tool("sort"), "--parallel=1", "-f", "-k2", *[inputs.text(24)] * 2],
    "perl": lambda inputs: [tool("perl"), source("concordance.pl"), inputs.text(12)],
    "cc1plus": cc1plus,
    "awk": lambda inputs: [tool("awk"), AWK_WORD_COUNT, inputs.text(24), inputs.text(12)],
    "sed": lambda inputs: [tool("sed"), "-E", r"s/(\w+) (\w+)/\2 \1/g", inputs.text(6)],
}

# Each of these leans on one cost of translation, so they stay out of the headline mean.
HARD_CASES: dict[str, Workload] = {
    "start-up": lambda _: [PYTHON, "-c", "pass"],
    "two-threads": stress("two-threads"),
    "system-calls": stress("system-calls"),
    "signals": stress("signals"),
    "thread-churn": stress("thread-churn"),
    "node-jit": node,
}

GROUPS = {"everyday": EVERYDAY, "hard-cases": HARD_CASES}
