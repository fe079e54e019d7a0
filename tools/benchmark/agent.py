"""`auxtrace record` on stand-ins for two large machines: losses, delay and the daemon's load."""

import os
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from standin import Machine
from testbed.daemon import Daemon
from testbed.paths import PROGRAMS
from testbed.process import cpu_seconds, resident_bytes
from testbed.varlink import Json

from .report import MIB, Report

_BUDGET = 10
_OLDEST_SECONDS = 2
_PAUSES = ("filter", "stopped", "untraced")
_LOAD: dict[str, Any] = {"rate": 1_000_000, "jobs_per_second": 5}
_MACHINES: dict[str, dict[str, Any]] = {
    "ETR, 64 CPUs": {"sink": "etr", "cpus": 64, "idle": range(12), "quiet": range(12, 16)},
    "TRBE, 192 CPUs": {"sink": "trbe", "cpus": 192, "idle": range(40), "quiet": range(40, 48)},
}
_HEAD = [
    "Machine",
    "Traced",
    "Daemon's CPU",
    "Oldest sample",
    "Samples",
    "Dropped",
    "Losses",
    "False stacks",
    "Whole stacks",
    "Instructions",
    "Peak memory",
]


@dataclass
class _Seen:
    samples: int = 0
    false: int = 0
    whole: int = 0
    oldest: float = 0

    def add(self, machine: Machine, sample: Json) -> None:
        self.samples += 1
        self.oldest = max(self.oldest, machine.age(sample))
        self.false += not machine.is_true_stack(sample)
        self.whole += sample["callchain"][-1]["sym"] in ("_start", "thread_start")


def _record(machine: Machine, daemon: Daemon, seconds: float) -> _Seen:
    samples, seen = daemon.connect().subscribe(capture="bench", itrace="i100000g"), _Seen()
    command = [str(PROGRAMS / "auxtrace"), "record", "-a", "--user", "--capture", "bench"]
    command += ["--socket", str(daemon.socket), "--perf", str(machine.perf)]
    environment = os.environ | machine.environment
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as agent:
        timer = threading.Timer(seconds, agent.terminate)
        timer.start()
        try:
            for sample in samples:
                if sample["type"] == "instruction":
                    seen.add(machine, sample)
        finally:
            timer.cancel()
    if agent.returncode != 0 or seen.samples == 0:
        raise RuntimeError(f"auxtrace record gave {seen.samples} samples, and {agent.returncode}")
    return seen


def _row(report: Report, name: str, seconds: float) -> list[str]:
    with tempfile.TemporaryDirectory() as directory, Daemon(PROGRAMS / "auxtraced") as daemon:
        machine = Machine(Path(directory), **_LOAD, **_MACHINES[name])
        began = time.monotonic()
        seen = _record(machine, daemon, seconds)
        load = 100 * cpu_seconds(daemon.process.pid) / (time.monotonic() - began)
        status, truth = daemon.status("bench"), machine.truth()
        peak = resident_bytes(daemon.process.pid, peak=True)
    losses = sum(count for reason, count in status["gaps"].items() if reason not in _PAUSES)
    missed = abs(truth.instructions.total() - status["instructions"])
    return [
        name,
        f"{status['traced_share']:.1%}",
        report.at_most(load, _BUDGET, "%"),
        report.at_most(seen.oldest, _OLDEST_SECONDS, " s"),
        f"{seen.samples:,}",
        report.none(status["samples"]["dropped"]),
        f"{losses:,}, of which unexplained: {report.none(abs(losses - truth.collisions))}",
        report.none(seen.false),
        f"{seen.whole / seen.samples:.0%}",
        f"{status['instructions']:,}, of which wrong: {report.none(missed)}",
        f"{peak / MIB:.0f} MiB",
    ]


def measure(report: Report, seconds: float) -> None:
    title = f"`auxtrace record -a` for {seconds:g} s"
    report.table(title, _HEAD, (_row(report, name, seconds) for name in _MACHINES))
