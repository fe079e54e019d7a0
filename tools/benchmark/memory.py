"""The daemon's memory: its peak on a recording, and its growth as one program runs again."""

from collections.abc import Iterator, Sequence

from testbed.client import Client
from testbed.daemon import NO_HISTORY, Daemon
from testbed.paths import PROGRAMS
from testbed.process import resident_bytes

from .recordings import Recording
from .repeats import Repeats, pipe_to
from .report import MIB, Report
from .usage import peak_bytes

_GROWTH_CEILING = 1.1


def peaks(report: Report, client: Client, recordings: Sequence[Recording]) -> None:
    def daemon_peak(recording: Recording, config: str) -> int:
        with Daemon(PROGRAMS / "auxtraced", config) as daemon:
            client.run("push", *recording.arguments[1:], "--socket", daemon.socket)
            client.run("report", "--socket", daemon.socket)
            return resident_bytes(daemon.process.pid, peak=True)

    def row(recording: Recording) -> list[str]:
        bare, by_default = daemon_peak(recording, NO_HISTORY), daemon_peak(recording, "")
        private = peak_bytes([client.program, "report", *recording.arguments])
        (ceiling,) = recording.targets.get("memory", [None])
        judged = [report.at_most(size / MIB, ceiling, " MiB") for size in (bare, private)]
        return [recording.name, f"{by_default / MIB:.1f} MiB", *judged]

    head = ["Recording", "The daemon, after `push` and `report`", "With no history"]
    report.table("Peak memory", [*head, "The largest process of `report -i`"], map(row, recordings))


def _after_each_push(
    client: Client, recording: Recording, count: int
) -> Iterator[tuple[int, int, str]]:
    """The daemon's resident and peak bytes, and the limits that the capture has reached."""
    each, repeats = recording.status(client)["instructions"], Repeats(recording.data)
    with Daemon(PROGRAMS / "auxtraced") as daemon, pipe_to(daemon, client, recording) as pipe:
        pid = daemon.process.pid
        for done in range(1, count + 1):
            pipe.write(repeats.whole())
            status = pipe.await_decoded(done * each)
            if status["instructions"] != done * each:
                raise RuntimeError(f"{status['instructions']:,} instructions of {done * each:,}")
            yield resident_bytes(pid), resident_bytes(pid, peak=True), ", ".join(status["limits"])


def pushes(report: Report, client: Client, recordings: Sequence[Recording], count: int) -> None:
    """Compares the last push with the one that is a tenth of the way there."""
    base = max(1, count // 10)

    def rows(recording: Recording) -> Iterator[list[str]]:
        for done, (resident, peak, limits) in enumerate(
            _after_each_push(client, recording, count), 1
        ):
            cells = [recording.name, str(done), f"{resident / MIB:.1f}", f"{peak / MIB:.1f}"]
            if done == base:
                base_resident, base_peak = resident, peak
            if done == count:
                growths = resident / base_resident, peak / base_peak
                yield [*cells, limits, *(report.at_most(g, _GROWTH_CEILING) for g in growths)]
            elif done in (1, base, count // 2):
                yield [*cells, limits, "", ""]

    head = ["Recording", "Pushes", "Resident, MiB", "Peak, MiB", "Limits reached"]
    head += [f"Resident, against {base}", f"Peak, against {base}"]
    table = (row for recording in recordings for row in rows(recording))
    report.table(
        "The daemon's memory, with one recording again and again in a capture", head, table
    )
