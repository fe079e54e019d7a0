"""What processes have used, to the microsecond, and with every process that they started."""

import ctypes
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import IO, NamedTuple

_LIBC = ctypes.CDLL(None)
_PR_SET_CHILD_SUBREAPER = 36


class Usage(NamedTuple):
    clock_seconds: float
    cpu_seconds: float
    system_seconds: float
    """Only as exact as the kernel's tick, by which it divides the CPU time."""
    own_seconds: float
    """The CPU time of the command's first process."""
    page_faults: float
    written_bytes: float


def own_cpu_seconds(pid: int) -> float:
    """For all of a process's threads. /proc gives the same only in steps of 10 ms."""
    clock = ctypes.c_int()
    if error := _LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def family_cpu_seconds(pid: int) -> float:
    """The same for a running process together with its helpers, past and present."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    seconds = own_cpu_seconds(pid) + (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            seconds += sum(family_cpu_seconds(int(child)) for child in children.read_text().split())
    return seconds


def written_bytes(pid: int) -> int:
    """What a process has given to write(), with the children that it has waited for."""
    (count,) = re.findall(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())
    return int(count)


def measure(command: Sequence[object], output: IO[bytes] | None = None) -> Usage:
    """Waits for every child of this process, so there must be no other at the time."""
    # A helper that outlives its parent then becomes our child, and its time is not lost.
    if _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) != 0:
        raise OSError("cannot adopt the processes that a command leaves behind")
    words, stdout = [str(word) for word in command], output or subprocess.DEVNULL
    with tempfile.TemporaryFile() as errors:
        written, start = written_bytes(os.getpid()), time.perf_counter()
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=stdout, stderr=errors)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        clock, own = time.perf_counter() - start, own_cpu_seconds(process.pid)
        _, status, first = os.wait4(process.pid, 0)
        process.returncode, usages = os.waitstatus_to_exitcode(status), [first]
        with suppress(ChildProcessError):
            while True:
                usages.append(os.wait4(-1, 0)[2])
        errors.seek(0)
        complaints = errors.read()
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, words, stderr=complaints[-2000:])
    return Usage(
        clock,
        sum(usage.ru_utime + usage.ru_stime for usage in usages),
        sum(usage.ru_stime for usage in usages),
        own,
        sum(usage.ru_minflt + usage.ru_majflt for usage in usages),
        written_bytes(os.getpid()) - written - len(complaints),
    )


def in_turns(commands: Sequence[Sequence[object]], runs: int) -> list[Sequence[Usage]]:
    """The runs of each command. They take turns, so that noise falls on all alike."""
    return [*zip(*([measure(command) for command in commands] for _ in range(runs)))]


def medians(runs: Sequence[Usage]) -> Usage:
    return Usage._make(median(column) for column in zip(*runs))


def peak_bytes(command: Sequence[object]) -> int:
    """The peak resident memory of the command's largest process."""
    # GNU time, because a child of this process would inherit its peak memory.
    with tempfile.NamedTemporaryFile("r") as figure:
        measure(["/usr/bin/time", "-o", figure.name, "-f", "%M", *command])
        return int(figure.read()) << 10
