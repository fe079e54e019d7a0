"""The benchmark's command line."""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from testbed.client import Client
from testbed.paths import PROGRAMS
from testbed.reference import peer

from . import agent, recordings
from .commands import WORKS, Commands
from .live import Live, Program
from .recordings import Recording
from .report import Report

PARTS = ("throughput", "workers", "latency", "memory", "scaling", "record")


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measure auxtrace beside perf and OpenCSD, and print Markdown tables.",
        epilog="example: ./dev bench --part throughput --work folded perf.data --symfs rootfs",
    )
    add = parser.add_argument
    add("given", metavar="RECORDING", nargs="*", type=Path, help="default: ones that it makes")
    add("--symfs", metavar="DIR", type=Path, help="default: a symfs/ near the recording")
    add("--part", action="append", choices=PARTS, help="may be repeated; default: all")
    add("--work", action="append", choices=WORKS, help="commands to time; default: all")
    add("--perf", metavar="PATH", help="a perf that decodes CoreSight, or `none`")
    add("--runs", metavar="N", type=int, default=5, help="runs for each median (5)")
    add("--peer-runs", metavar="N", type=int, default=3, help="the same for perf and OpenCSD (3)")
    add("--megabytes", metavar="N", type=float, default=32, help="of its own recordings (32)")
    add("--seconds", metavar="N", type=float, default=30, help="to record each machine (30)")
    options = parser.parse_args()
    if min(options.runs, options.peer_runs) < 1 or options.megabytes < 0.25:
        parser.error("it needs at least one run, and 0.25 megabytes")
    for path in options.given:
        if not path.exists():
            parser.error(f"there is no {path}")
    return options


def _find_perf(named: str | None) -> tuple[str | None, str]:
    """A perf that can decode CoreSight, if there is one, and a sentence about it."""
    perf = named or str(peer("perf") or "") or shutil.which("perf")
    if not perf or perf == "none":
        return None, "No perf was run."
    about = subprocess.check_output([perf, "version", "--build-options"], text=True)
    version = about.splitlines()[0]
    if re.search(r"libopencsd: \[ *OFF", about):
        return None, f"No perf was run, as {version} here was built without OpenCSD."
    return perf, f"The peer is {version}."


def _machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {' '.join([platform.machine(), *models[:1]])}"


def _run(options: argparse.Namespace, report: Report) -> None:
    client, size = Client(PROGRAMS / "auxtrace"), options.megabytes
    works = [WORKS[name] for name in options.work or WORKS]
    commands = Commands(report, client, works, options.runs)
    live = Live(report, client, PROGRAMS / "auxtraced", options.runs)
    parts = options.part or PARTS

    def inputs() -> list[Recording]:
        given = [Recording.given(path.resolve(), options.symfs) for path in options.given]
        return given or [recordings.three_threads(size, ete) for ete in (True, False)]

    report.note(f"On {_machine()}. Figures are medians of {options.runs} runs.")
    if "throughput" in parts:
        perf, about = _find_perf(options.perf)
        report.note(f"{about} Figures for perf and OpenCSD are medians of {options.peer_runs}.")
        for recording in inputs():
            commands.throughput(recording, perf, options.peer_runs)
    if "workers" in parts:
        commands.workers([*inputs(), recordings.one_thread(size)])
    if "latency" in parts:
        live.latency(Program(recordings.one_thread(size)))
    if "memory" in parts:
        live.memory(inputs())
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
    except (OSError, RuntimeError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    report.note(f"Targets missed: {report.misses}.")
    return 0
