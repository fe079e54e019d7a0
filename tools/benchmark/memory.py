"""The daemon's memory: its peak on a recording."""

from collections.abc import Sequence

from testbed.client import Client
from testbed.daemon import Daemon
from testbed.paths import PROGRAMS
from testbed.process import resident_bytes

from .recordings import Recording
from .report import MIB, Report
from .usage import peak_bytes


def peaks(report: Report, client: Client, recordings: Sequence[Recording]) -> None:
    def row(recording: Recording) -> list[str]:
        with Daemon(PROGRAMS / "auxtraced") as daemon:
            client.run("push", *recording.arguments[1:], "--socket", daemon.socket)
            pushed = resident_bytes(daemon.process.pid, peak=True)
            client.run("report", "--socket", daemon.socket)
            reported = resident_bytes(daemon.process.pid, peak=True)
        private = peak_bytes([client.program, "report", *recording.arguments])
        (ceiling,) = recording.targets.get("memory", [None])
        judged = [report.at_most(size / MIB, ceiling, " MiB") for size in (reported, private)]
        return [recording.name, f"{pushed / MIB:.1f} MiB", *judged]

    head = ["Recording", "The daemon, after `push`", "After `report` too"]
    report.table("Peak memory", [*head, "The largest process of `report -i`"], map(row, recordings))
