"""Times whole commands with -i: beside perf, beside each other, and with one worker and two."""

from collections.abc import Sequence
from typing import NamedTuple

from testbed.client import Client

from . import perf
from .recordings import Recording
from .report import Report
from .usage import Usage, in_turns, medians

_PPROF_CEILING = 2


class Work(NamedTuple):
    auxtrace: str
    script: perf.Script


WORKS = {
    "report": Work("report", perf.PROFILE),
    "branches": Work("samples --itrace=b --json", perf.BRANCHES),
    "callchains": Work("samples --itrace=i1000ig16l64 --json", perf.LAST_BRANCHES),
}
_SHARES_HEAD = ["Client, s", "Daemon, s", "In the kernel", "Page faults"]


def _cpu(runs: Sequence[Usage]) -> str:
    seconds = [usage.cpu_seconds for usage in runs]
    return f"{medians(runs).cpu_seconds:.3f} ({min(seconds):.3f} to {max(seconds):.3f})"


def _shares(runs: Sequence[Usage]) -> list[str]:
    """Where the CPU time went. The daemon's share includes its helpers."""
    usage = medians(runs)
    kernel = sum(run.system_seconds for run in runs) / sum(run.cpu_seconds for run in runs)
    seconds = [f"{usage.own_seconds:.3f}", f"{usage.cpu_seconds - usage.own_seconds:.3f}"]
    return [*seconds, f"{kernel:.0%}", f"{usage.page_faults:,.0f}"]


class Commands(NamedTuple):
    report: Report
    client: Client
    runs: int
    flags: Sequence[str]

    def beside_perf(
        self, name: str, recordings: Sequence[Recording], peer: perf.Perf | None
    ) -> None:
        work = WORKS[name]

        def row(recording: Recording) -> list[str]:
            status = recording.status(self.client)  # which also brings the files into memory
            (runs,) = in_turns([self._command(work.auxtrace, recording)], self.runs)
            usage, megabytes = medians(runs), status["bytes"]["received"] / 1e6
            against = ["", ""]
            if peer:
                base = peer.time(work.script, recording, status)
                ratio = base.cpu_seconds / usage.cpu_seconds
                against = [
                    f"{base.cpu_seconds:.2f}{' (reused)' * base.is_reused}",
                    self.report.at_least(ratio, *recording.targets.get(name, ())),
                ]
            size, rate = f"{megabytes:.1f}", f"{megabytes / usage.cpu_seconds:.1f}"
            clock = f"{usage.clock_seconds:.3f}"
            return [recording.name, size, _cpu(runs), rate, *against, clock, *_shares(runs)]

        title = f"{self._name(work.auxtrace)} beside `perf script {work.script.arguments}`"
        head = ["Recording", "Trace, MB", "CPU, s", "MB/s for one core", "perf's CPU, s"]
        head += ["Against perf", "Clock, s", *_SHARES_HEAD]
        self.report.table(title, head, map(row, recordings))

    def pprof(self, recordings: Sequence[Recording]) -> None:
        def row(recording: Recording) -> list[str]:
            works = ["report", "export --format pprof"]
            report, pprof = in_turns([self._command(work, recording) for work in works], self.runs)
            ratio = medians(pprof).cpu_seconds / medians(report).cpu_seconds
            judged = self.report.at_most(ratio, _PPROF_CEILING)
            return [recording.name, _cpu(report), _cpu(pprof), judged, *_shares(pprof)]

        head = ["Recording", "`report`'s CPU, s", "CPU, s", "Against `report`", *_SHARES_HEAD]
        self.report.table(self._name("export --format pprof"), head, map(row, recordings))

    def workers(self, recordings: Sequence[Recording]) -> None:
        def row(recording: Recording) -> list[str]:
            commands = [[*self._command("report", recording), "--workers", n] for n in (1, 2)]
            one, two = map(medians, in_turns(commands, self.runs))
            times = [f"{usage.clock_seconds:.3f} ({usage.cpu_seconds:.3f})" for usage in (one, two)]
            gain = one.clock_seconds / two.clock_seconds
            floor = recording.targets.get("workers", ())
            return [recording.name, *times, self.report.at_least(gain, *floor)]

        head = ["Recording", "One worker: clock (CPU), s", "Two workers", "Gain by the clock"]
        self.report.table(f"{self._name('report')} with two workers", head, map(row, recordings))

    def _name(self, work: str) -> str:
        return f"`{' '.join(['auxtrace', work, *self.flags])}`"

    def _command(self, work: str, recording: Recording) -> list[object]:
        return [self.client.program, *work.split(), *recording.arguments, *self.flags]
