"""The benchmark's command line."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from subprocess import SubprocessError

from testbed.client import Client
from testbed.paths import PROGRAMS

from . import agent, forwarding, history, memory, perf, recordings
from .commands import WORKS, Commands
from .live import Live, Program
from .recordings import REFERENCE_NAMES, Recording
from .repeats import Repeats, Unsuitable
from .report import MIB, Report

PARTS = (
    *WORKS,
    "pprof",
    "workers",
    "memory",
    "pushes",
    "forward",
    "latency",
    "scaling",
    "record",
    "history",
    "queries",
    "firings",
)
_ONLY_ON = {
    "branches": ["bench"],
    "callchains": ["bench"],
    "pushes": ["shell"],
    "forward": ["python", "shell"],
    "queries": ["python", "shell"],
}
"""The parts that do not take every reference recording."""


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measure auxtrace beside perf and its targets, and print Markdown tables.",
        epilog="example: ./dev bench --part report --perf-times times.json bench shell",
    )
    add = parser.add_argument
    names = ", ".join(REFERENCE_NAMES)
    add("given", metavar="RECORDING", nargs="*", help=f"a path, or one of {names}; default: those")
    add("--symfs", metavar="DIR", type=Path, help="default: a symfs/ near the recording")
    add("--part", action="append", choices=PARTS, help="may be repeated; default: all")
    add("--runs", metavar="N", type=int, default=5, help="runs for each median (5)")
    add("--perf", metavar="PATH", help="a perf that decodes CoreSight, or `none`")
    add("--perf-runs", metavar="N", type=int, default=1, help="runs for each median of perf (1)")
    add("--perf-times", metavar="FILE", type=Path, help="keep perf's times here, and reuse them")
    add("--workers", metavar="N", help="for the commands that are timed")
    add("--decoder", metavar="NAME", help="the same")
    add("--pushes", metavar="N", type=int, default=200, help="into one capture (200)")
    add("--megabytes", metavar="N", type=float, default=32, help="of its own recordings (32)")
    add("--held", metavar="N", type=float, default=256, help="MiB of history to query (256)")
    add("--seconds", metavar="N", type=float, default=30, help="to record each machine (30)")
    options = parser.parse_intermixed_args()
    if min(options.runs, options.perf_runs) < 1 or options.pushes < 2 or options.megabytes < 0.25:
        parser.error("it needs at least one run, two pushes and 0.25 megabytes")
    for name in options.given:
        if name not in REFERENCE_NAMES and not Path(name).exists():
            parser.error(f"there is no {name}")
    return options


def _machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {' '.join([platform.machine(), *models[:1]])}"


def _inputs(options: argparse.Namespace, report: Report, part: str) -> list[Recording]:
    names = options.given or _ONLY_ON.get(part, REFERENCE_NAMES)
    wanted = [name for name in names if name in REFERENCE_NAMES]
    reference = recordings.reference() if wanted else {}
    if absent := ", ".join(name for name in wanted if name not in reference):
        if options.given:
            raise RuntimeError(f"the reference material is not there for {absent}")
        report.note(f"The reference material is not there for {absent}, so `{part}` uses its own.")
        protocols = [True] if part in _ONLY_ON else [True, False]
        return [recordings.three_threads(options.megabytes, ete) for ete in protocols]
    return [
        reference[name] if name in wanted else Recording.given(Path(name).resolve(), options.symfs)
        for name in names
    ]


def _can_repeat(recording: Recording, report: Report) -> bool:
    try:
        Repeats(recording.data)
    except Unsuitable as reason:
        report.note(f"{recording.name} cannot be repeated in one capture, as {reason}.")
        return False
    return True


def _parts(options: argparse.Namespace, report: Report) -> dict[str, Callable[[], None]]:
    client, size, runs = Client(PROGRAMS / "auxtrace"), options.megabytes, options.runs
    flags = [f"--{key}={value}" for key in ("workers", "decoder") if (value := vars(options)[key])]
    commands = Commands(report, client, runs, flags)
    live = Live(report, PROGRAMS / "auxtraced", runs)
    inputs, held = partial(_inputs, options, report), int(options.held * MIB)

    def repeatable(part: str) -> list[Recording]:
        return [recording for recording in inputs(part) if _can_repeat(recording, report)]

    @cache
    def peer() -> perf.Perf | None:
        found, about = perf.find(options.perf, options.perf_runs, options.perf_times)
        report.note(about)
        return found

    def beside_perf(work: str) -> None:
        commands.beside_perf(work, inputs(work), peer())

    return {
        **{work: partial(beside_perf, work) for work in WORKS},
        "pprof": lambda: commands.pprof(inputs("pprof")),
        "workers": lambda: commands.workers(inputs("workers")),
        "memory": lambda: memory.peaks(report, client, inputs("memory")),
        "pushes": lambda: memory.pushes(report, client, repeatable("pushes"), options.pushes),
        "forward": lambda: forwarding.measure(report, client, repeatable("forward"), runs),
        "latency": lambda: live.latency(Program(recordings.one_thread(size))),
        "scaling": lambda: live.scaling(Program(recordings.one_thread(size / 256))),
        "record": lambda: agent.measure(report, options.seconds),
        "history": lambda: history.costs(report, client, inputs("history"), runs),
        "queries": lambda: history.queries(report, client, repeatable("queries"), held),
        "firings": lambda: history.firings(report, client, Program(recordings.one_thread(size))),
    }


def main() -> int:
    options, report = _parse_options(), Report()
    os.environ["DEBUGINFOD_URLS"] = ""  # otherwise the times would include downloads
    load = f"with a load of {os.getloadavg()[0]:.1f}"
    report.note(f"On {_machine()}, {load}. Runs for each time: {options.runs}.")
    parts, failed = _parts(options, report), []
    for name in options.part or PARTS:
        try:
            parts[name]()
        except (AssertionError, OSError, RuntimeError, ValueError, SubprocessError) as error:
            complaints = (getattr(error, "stderr", None) or b"").decode(errors="replace")
            print(f"bench: {name}: {error}\n{complaints}".rstrip(), file=sys.stderr)
            failed.append(name)
    report.note(f"Targets missed: {report.misses}.")
    if failed:
        report.note(f"**Parts that failed: {', '.join(failed)}.**")
    return 1 if failed else 0
