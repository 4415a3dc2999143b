"""Input files, made from a fixed seed so that every machine measures the same work."""

from __future__ import annotations

import itertools
import random
import string
import subprocess
from pathlib import Path

SEED = 1
SOURCES = Path(__file__).parent / "programs"


class Inputs:
    """Makes each file in a directory when it is first asked for."""

    def __init__(self, directory: Path, scale: int = 1) -> None:
        self.directory = directory
        self.scale = scale

    def text(self, megabytes: float) -> str:
        """Lines of made-up words, whose frequencies fall off as a language's do."""
        path = self.directory / f"{megabytes}MB.txt"
        if not path.exists():
            rng = random.Random(SEED)
            letters = string.ascii_lowercase
            words = ["".join(rng.choices(letters, k=rng.randint(2, 10))) for _ in range(20_000)]
            weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
            with path.open("w") as file:
                size = 0
                while size < megabytes * self.scale * 1e6:
                    line = rng.choices(words, cum_weights=weights, k=rng.randint(3, 12))
                    size += file.write(" ".join(line) + "\n")
        return str(path)

    def executable(self, source: str, *options: str) -> str:
        return self._compile(source, "gcc", "-O2", "-pthread", *options)

    def preprocessed(self, source: str) -> str:
        return self._compile(source, "g++", "-E", f"-DSCALE={self.scale}")

    def with_many_libraries(self) -> str:
        """A program that needs 100 libraries of half a megabyte, each half noise and half text."""
        program = self.directory / "many-libraries"
        if not program.exists():
            rng, text = random.Random(SEED), Path(self.text(2)).read_bytes()
            (self.directory / "device").mkdir(exist_ok=True)
            libraries = [self.directory / f"device/lib{number}.so" for number in range(100)]
            for library in libraries:
                data = self.directory / "data"
                data.write_bytes(rng.randbytes(250_000) + text[:250_000])
                link = ["gcc", "-shared", f"-Wl,-znoexecstack,-b,binary,{data},-b,elf64-x86-64"]
                subprocess.run([*link, "-o", library], check=True)
            build = ["gcc", SOURCES / "subject.c", "-Wl,--no-as-needed", *libraries]
            subprocess.run([*build, "-o", program], check=True)
        return str(program)

    def _compile(self, source: str, *compiler: str) -> str:
        path = self.directory / Path(source).stem
        if not path.exists():
            subprocess.run([*compiler, SOURCES / source, "-o", path], check=True)
        return str(path)
