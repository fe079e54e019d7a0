"""The benchmark's command line."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from testbed.client import Client
from testbed.paths import PROGRAMS

from . import agent, memory, perf, recordings
from .commands import WORKS, Commands
from .live import Live, Program
from .recordings import REFERENCE_NAMES, Recording
from .report import Report

PARTS = (*WORKS, "pprof", "workers", "memory", "latency", "scaling", "record")
_ONLY_ON = {"branches": ["bench"], "callchains": ["bench"]}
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
    add("--megabytes", metavar="N", type=float, default=32, help="of its own recordings (32)")
    add("--seconds", metavar="N", type=float, default=30, help="to record each machine (30)")
    options = parser.parse_intermixed_args()
    if min(options.runs, options.perf_runs) < 1 or options.megabytes < 0.25:
        parser.error("it needs at least one run, and 0.25 megabytes")
    for name in options.given:
        if name not in REFERENCE_NAMES and not Path(name).exists():
            parser.error(f"there is no {name}")
    return options


def _machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {' '.join([platform.machine(), *models[:1]])}"


def _inputs(options: argparse.Namespace, part: str, report: Report) -> list[Recording]:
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


def _run(options: argparse.Namespace, report: Report) -> None:
    client, size = Client(PROGRAMS / "auxtrace"), options.megabytes
    flags = [f"--{key}={value}" for key in ("workers", "decoder") if (value := vars(options)[key])]
    commands = Commands(report, client, options.runs, flags)
    live = Live(report, PROGRAMS / "auxtraced", options.runs)
    parts = options.part or PARTS

    def inputs(part: str) -> list[Recording]:
        return _inputs(options, part, report)

    load = f"with a load of {os.getloadavg()[0]:.1f}"
    report.note(f"On {_machine()}, {load}. Times are medians of {options.runs} runs.")
    if flags:
        report.note(f"The commands that are timed get `{' '.join(flags)}`.")
    if works := [name for name in WORKS if name in parts]:
        peer, about = perf.find(options.perf, options.perf_runs, options.perf_times)
        report.note(about)
        for name in works:
            commands.beside_perf(name, inputs(name), peer)
    if "pprof" in parts:
        commands.pprof(inputs("pprof"))
    if "workers" in parts:
        commands.workers(inputs("workers"))
    if "memory" in parts:
        memory.peaks(report, client, inputs("memory"))
    if "latency" in parts:
        live.latency(Program(recordings.one_thread(size)))
    if "scaling" in parts:
        live.scaling(Program(recordings.one_thread(size / 256)))
    if "record" in parts:
        agent.measure(report, options.seconds)


def main() -> int:
    options, report = _parse_options(), Report()
    os.environ["DEBUGINFOD_URLS"] = ""  # otherwise the times would include downloads
    try:
        _run(options, report)
    except subprocess.CalledProcessError as error:
        print(f"bench: {error}\n{(error.stderr or b'').decode(errors='replace')}", file=sys.stderr)
        return 1
    except (OSError, RuntimeError, json.JSONDecodeError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    report.note(f"Targets missed: {report.misses}.")
    return 0
