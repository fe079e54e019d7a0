"""Times whole commands, start-up included: auxtrace beside perf, and one worker beside two."""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from testbed.client import Client

from .recordings import Recording
from .report import MIB, Report


class Work(NamedTuple):
    auxtrace: str
    perf: str
    clock_floor: float
    cpu_floor: float | None = None


_EVERY_100000 = "script --itrace=i100000i -F tid,ip,sym"
WORKS = {
    "status": Work("status", _EVERY_100000, 10),
    "folded": Work("export --format folded", _EVERY_100000, 35, 20),
    "branches": Work("samples --itrace=b --json", "script --itrace=b", 6),
    "callchains": Work(
        "samples --itrace=i1000ig16l64 --json",
        "script --itrace=i1000il64 -F tid,ip,sym,brstack",
        10,
    ),
}


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float
    """The peak resident memory of the largest process."""


def measure(command: Sequence[object]) -> Usage:
    # GNU time, because a child of this process would inherit its peak memory.
    with tempfile.NamedTemporaryFile("r") as usage:
        words = ["/usr/bin/time", "-o", usage.name, "-f", "%U %S %M", *map(str, command)]
        start = time.perf_counter()
        subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
        seconds = time.perf_counter() - start
        user, system, kibibytes = map(float, usage.read().split())
    return Usage(seconds, max(user + system, 0.01), kibibytes * 1024)


def medians(runs: Sequence[tuple[Sequence[object], int]]) -> list[Usage]:
    """Runs each command its number of times. They take turns, so noise falls on all alike."""
    usages: list[list[Usage]] = [[] for _ in runs]
    for turn in range(max(count for _, count in runs)):
        for (command, count), found in zip(runs, usages):
            if turn < count:
                found.append(measure(command))
    return [Usage._make(median(column) for column in zip(*found)) for found in usages]


class Commands(NamedTuple):
    report: Report
    client: Client
    works: Sequence[Work]
    runs: int

    def throughput(self, recording: Recording, perf: str | None, peer_runs: int) -> None:
        """`peer_runs` is for perf and OpenCSD, which are slow."""
        (status,) = self.client.json("status", *recording.arguments)
        megabytes, millions = status["bytes"]["received"] / 1e6, status["instructions"] / 1e6
        perf_usages: dict[str, Usage] = {}

        def cells(name: str, usage: Usage) -> list[str]:
            times = [f"{usage.seconds:.3f}", f"{usage.cpu_seconds:.2f}"]
            rates = [f"{megabytes / usage.seconds:.1f}", f"{millions / usage.seconds:.0f}"]
            return [f"`{name}`", *times, f"{usage.peak_bytes / MIB:.0f}", *rates]

        def ratios(usage: Usage, work: Work, judged: bool) -> list[str]:
            if not (base := perf_usages.get(work.perf)):
                return ["", ""]
            clock, cpu = (work.clock_floor, work.cpu_floor) if judged else (None, None)
            return [
                self.report.at_least(base.seconds / usage.seconds, clock),
                self.report.at_least(base.cpu_seconds / usage.cpu_seconds, cpu),
            ]

        def rows() -> Iterator[list[str]]:
            for work in self.works:
                command = self._command(work, recording)
                runs = [(command, self.runs), ([*command, "--decoder", "opencsd"], peer_runs)]
                if perf and work.perf not in perf_usages:
                    runs.append(([perf, *work.perf.split(), *recording.arguments], peer_runs))
                native, opencsd, *others = medians(runs)
                for usage in others:
                    perf_usages[work.perf] = usage
                    yield [*cells(f"perf {work.perf}", usage), "", ""]
                yield cells(f"auxtrace {work.auxtrace}", native) + ratios(native, work, True)
                yield cells("… --decoder opencsd", opencsd) + ratios(opencsd, work, False)

        title = f"{recording.name}: {megabytes:.1f} MB, {millions:.0f} million instructions"
        head = ["Command", "Clock, s", "CPU, s", "Peak, MiB", "MB/s", "Million instructions/s"]
        self.report.table(title, [*head, "Against perf, clock", "Against perf, CPU"], rows())

    def workers(self, recordings: Sequence[Recording]) -> None:
        def row(recording: Recording, work: Work) -> list[str]:
            command = self._command(work, recording)
            one, two = medians([([*command, "--workers", count], self.runs) for count in (1, 2)])
            times = [f"{usage.seconds:.3f}" for usage in (one, two)]
            gain = self.report.at_least(one.seconds / two.seconds, 1.5)
            return [recording.name, f"`{work.auxtrace}`", *times, gain]

        head = ["Recording", "Command", "One worker, s", "Two workers, s", "Gain"]
        rows = (row(recording, work) for recording in recordings for work in self.works)
        self.report.table("Workers", head, rows)

    def _command(self, work: Work, recording: Recording) -> list[object]:
        return [self.client.program, *work.auxtrace.split(), *recording.arguments]
