"""Runs the auxtrace command."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .varlink import Json

_TIMEOUT = 300


class Client:
    def __init__(self, program: Path) -> None:
        self.program = program

    def run(
        self, *arguments: object, status: int = 0, **options: Any
    ) -> "subprocess.CompletedProcess[str]":
        """Asserts that the command exits with `status`. Other keywords go to subprocess.run."""
        command = [str(word) for word in (self.program, *arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        result = subprocess.run(command, encoding="utf-8", timeout=_TIMEOUT, **options)
        assert result.returncode == status, f"{' '.join(command)}\n{result.stderr}"
        return result

    def json(self, *arguments: object) -> list[Json]:
        """The objects that the command prints with --json."""
        output = self.run(*arguments, "--json").stdout
        return [json.loads(line) for line in output.split("\n") if line]


def recording(directory: Path) -> list[object]:
    """The arguments that name the recording that tracegen wrote in a directory."""
    return [directory / "perf.data", "--symfs", directory / "symfs"]


def reference(traces: Path, name: str) -> list[object]:
    """The same for one of the reference traces, such as "emulated/calls"."""
    directory = traces / name
    return [directory / "perf.data", "--symfs", directory.parent / "symfs"]


def seconds(time: int) -> str:
    """A time in nanoseconds, as the client takes and prints it."""
    return f"{time // 10**9}.{time % 10**9:09}"


def by_thread(samples: Iterable[Json]) -> dict[tuple[int | None, int | None], list[Json]]:
    """Groups samples by thread, as only those are in order. Each CPU has its own idle thread."""
    threads = defaultdict(list)
    for sample in samples:
        threads[sample["tid"], None if sample["tid"] else sample["cpu"]].append(sample)
    return dict(threads)
