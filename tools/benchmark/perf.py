"""Times `perf script`, makes sure that it has decoded the recording, and remembers its times."""

import hashlib
import json
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from testbed.reference import peer
from testbed.varlink import Json

from .recordings import Recording
from .usage import measure


class Script(NamedTuple):
    """Arguments with which perf prints a sample for each `period` of a total in our status."""

    arguments: str
    total: str
    period: int


PROFILE = Script("--itrace=i100000i -F tid,ip,sym", "instructions", 100_000)
BRANCHES = Script("--itrace=b", "branches", 1)
LAST_BRANCHES = Script("--itrace=i1000il64 -F tid,ip,sym,brstack", "instructions", 1000)

_TOLERANCE = 0.05
_LEAST_SAMPLE_BYTES = 50


class Time(NamedTuple):
    cpu_seconds: float
    is_reused: bool


class Perf:
    """`times_file` keeps times from one run of the benchmark to the next."""

    def __init__(self, program: Path, about: str, runs: int, times_file: Path | None) -> None:
        self._program, self._runs, self._file = program, runs, times_file
        # The program may be only a wrapper, so what it says of itself counts too.
        digest = hashlib.sha256(program.read_bytes() + about.encode()).hexdigest()
        self._identity = f"{platform.node()} {digest[:16]}"
        self._times: dict[str, list[float]] = {}
        if times_file and times_file.exists():
            self._times = json.loads(times_file.read_text())
        self._reused = set(self._times)

    def time(self, script: Script, recording: Recording, status: Json) -> Time:
        """`status` is auxtrace's for the recording, and says how many samples are due."""
        if script != PROFILE:
            self.time(PROFILE, recording, status)  # only its samples can be counted
        arguments = ["script", *script.arguments.split(), *map(str, recording.arguments)]
        file = recording.data.stat()
        key = " ".join([self._identity, *arguments, f"{file.st_size}@{file.st_mtime_ns}"])
        times = self._times.setdefault(key, [])
        run = _counted_run if script == PROFILE else _long_run
        while len(times) < self._runs:
            times.append(run([self._program, *arguments], status[script.total] / script.period))
            if self._file:
                self._file.write_text(json.dumps(self._times, indent=1))
        return Time(median(times), key in self._reused)


def _not_decoded(command: list[object], finding: str) -> RuntimeError:
    words = " ".join(map(str, command))
    return RuntimeError(f"there is no ratio, as `{words}` {finding}. Try --perf none.")


def _counted_run(command: list[object], due: float) -> float:
    with tempfile.TemporaryFile() as output:
        usage = measure(command, output)
        output.seek(0)
        samples = sum(bool(re.match(rb" *-?\d+ +[0-9a-f]+ ", line)) for line in output)
    if samples == 0 or abs(samples - due) > 2 + _TOLERANCE * due:
        raise _not_decoded(command, f"gave {samples:,} samples, where {due:,.0f} are due")
    return usage.cpu_seconds


def _long_run(command: list[object], due: float) -> float:
    """The output goes to /dev/null like ours, as a pipe or a file would slow perf down."""
    usage = measure(command)
    if usage.written_bytes < _LEAST_SAMPLE_BYTES * due:
        raise _not_decoded(command, f"gave {usage.written_bytes:,} bytes for {due:,.0f} samples")
    return usage.cpu_seconds


def find(named: str | None, runs: int, times_file: Path | None) -> tuple[Perf | None, str]:
    """A perf that can decode CoreSight, if there is one, and a sentence about it."""
    program = None if named == "none" else shutil.which(named or peer("perf") or "perf")
    if not program and named not in (None, "none"):
        raise RuntimeError(f"there is no program {named}")
    if not program:
        return None, "No perf was run."
    about = subprocess.check_output([program, "version", "--build-options"], text=True)
    version = about.partition("\n")[0]
    if re.search(r"libopencsd: \[ *OFF", about):
        return None, f"No perf was run, as {version} here was built without OpenCSD."
    return Perf(Path(program), about, runs, times_file), f"The peer is {version}."
