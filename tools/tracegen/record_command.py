"""The command line of tools/record: runs a program under QEMU and writes its recording."""

import argparse
import contextlib
import fcntl
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .config import MAX_CPUS, PERF_VERSIONS, Config
from .errors import WriterError
from .guest_files import GuestFiles
from .qemu_log import LOG_ITEMS, LogReader
from .tracer import Tracer

_CROSS_SYSROOT = Path("/usr/aarch64-linux-gnu")
_PIPE_SIZE = 1 << 20

_DESCRIPTION = """\
Run an AArch64 Linux program under qemu-aarch64, and write what it executed as
user-only CoreSight trace: DIR/perf.data, DIR/symfs/ and DIR/truth.json.

Threads and shared libraries work. A program that forks, calls exec, handles a
signal, is killed by one, or generates code is refused. With --faults, it may
get SIGSEGV from a bad access, and die of it or handle it. A handler that
returns needs an SA_RESTORER, since there is no vdso."""
_EXAMPLE = """\
example:
  aarch64-linux-gnu-gcc -O2 -pthread examples/programs/demo.c -o /tmp/demo
  tools/record -o /tmp/recording -- /tmp/demo
  auxtrace stacks -i /tmp/recording/perf.data --symfs /tmp/recording/symfs"""


def _start_qemu(
    command: Sequence[str], sysroot: Path, faults: bool, log: int
) -> "subprocess.Popen[bytes]":
    # QEMU's disassembler knows every branch instruction of this core, but not of newer ones.
    qemu = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", str(sysroot)]
    if faults:  # only with one instruction to a block does the log show which one faulted
        qemu.append("-singlestep")
    qemu += ["-d", LOG_ITEMS, "-D", f"/dev/fd/{log}", "--", *command]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a fault would leave two core files
    try:
        return subprocess.Popen(qemu, pass_fds=[log])
    except FileNotFoundError:
        raise WriterError("qemu-aarch64 is missing: install qemu-user") from None


def _trace_program(command: Sequence[str], sysroot: Path, faults: bool, tracer: Tracer) -> int:
    """Returns the program's exit status, which is negative if it died of a fault."""
    reader = LogReader(tracer, is_stepping=faults)
    read_end, write_end = os.pipe()
    with contextlib.suppress(PermissionError):  # a small pipe is only slower
        fcntl.fcntl(read_end, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
    with open(read_end, "rb", buffering=0) as log:
        try:
            qemu = _start_qemu(command, sysroot, faults, write_end)
        finally:
            os.close(write_end)
        try:
            while data := log.read(_PIPE_SIZE):
                reader.feed(data)
                tracer.take_whole_turns()
                if len(data) < _PIPE_SIZE // 16:
                    time.sleep(0.003)  # QEMU writes line by line: waking for each costs both sides
        except BaseException:
            qemu.kill()
            raise
        finally:
            status = qemu.wait()
    if status < 0 and not reader.died_of_fault:
        raise WriterError(f"the program was killed by signal {-status}")
    if not (reader.process_exited or reader.died_of_fault):
        raise WriterError(f"QEMU's log ends before the program does (exit status {status})")
    tracer.finish()
    return status


def record(
    command: Sequence[str], directory: Path, config: Config, cpus: int, sysroot: Path, faults: bool
) -> str:
    """Writes nothing unless the whole run could be traced. Returns a summary."""
    program = Path(command[0])
    files = GuestFiles(program, sysroot)
    tracer = Tracer(files, program.name, config, cpus)
    directory.mkdir(parents=True, exist_ok=True)
    status = _trace_program(command, sysroot, faults, tracer)

    truth = tracer.truth()
    files.write_symfs(directory / "symfs")
    tracer.recording.perf.write(directory / "perf.data")
    (directory / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")
    threads = len(truth["threads"])
    summary = f"{truth['instructions']:,} instructions in {threads} thread{'s' * (threads > 1)}"
    summary += f" written to {directory / 'perf.data'}"
    if status < 0:
        return f"{summary}; the program died of a fault"
    return summary + (f"; the program exited with status {status}" if status else "")


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="record",
        usage="%(prog)s [OPTION...] -- PROGRAM [ARG...]",
        description=_DESCRIPTION,
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "-o",
        dest="output",
        metavar="DIR",
        type=Path,
        default="recording",
        help="where to write (%(default)s)",
    )
    add("--ete", action="store_true", help="raw ETE for each CPU, not framed ETMv4 in one buffer")
    add("--cpus", metavar="N", type=int, default=2, help="CPUs to put the threads on (2)")
    add("-a", "--all-cpus", action="store_true", help="as perf record -a, not following the task")
    add("--sample-cpu", action="store_true", help="as perf's option: all sideband has its CPU")
    add("--faults", action="store_true", help="record bad accesses too, which is slower")
    add(
        "--perf",
        choices=PERF_VERSIONS,
        default=Config.perf_version,
        help="whose defaults (%(default)s)",
    )
    add(
        "--timestamp-period",
        metavar="N",
        type=int,
        default=Config.timestamp_period,
        help="instructions between timestamps (%(default)s), or 0 for very few",
    )
    add(
        "--sysroot",
        metavar="DIR",
        type=Path,
        default=_CROSS_SYSROOT,
        help="where shared libraries are looked for first (%(default)s)",
    )
    add("command", metavar="PROGRAM", nargs="+", help="the program's path, and its arguments")
    options = parser.parse_args()
    if not 1 <= options.cpus <= MAX_CPUS:
        parser.error(f"--cpus must be from 1 to {MAX_CPUS}")
    if options.timestamp_period < 0:
        parser.error("--timestamp-period must not be negative")

    config = Config(
        "ete" if options.ete else "etm4",
        user_only=True,
        timestamp_period=options.timestamp_period,
        task=not options.all_cpus,
        sample_cpu=options.sample_cpu,
        perf_version=options.perf,
    )
    try:
        summary = record(
            options.command, options.output, config, options.cpus, options.sysroot, options.faults
        )
    except (WriterError, OSError) as error:
        print(f"record: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(f"record: {summary}", file=sys.stderr)
    return 0
