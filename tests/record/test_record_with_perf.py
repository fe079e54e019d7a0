"""`auxtrace record` and real perf, with a software event in the trace event's place."""

import os
import shlex
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from standin import Machine
from support.tiers import slow
from testbed.daemon import wait_until
from testbed.reference import peer
from testbed.varlink import TIMEOUT

SOFTWARE_PMU = 1


@pytest.fixture(scope="module", params=["installed", *slow("newest")])
def real_perf(request):
    path = shutil.which("perf") if request.param == "installed" else peer("perf")
    trial = [path, "record", "-o", "-", "-e", "cpu-clock", "-a", "true"]
    if not path or subprocess.run(trial, capture_output=True).returncode != 0:
        pytest.skip(f"needs the {request.param} perf, and the right to record whole CPUs")
    return path


def pipe_start():
    """Describes a trace unit, which perf will not. perf's own header becomes a record's body."""
    registers = 0x841, 0x10, 0x28000EA1, 0x4100F423, 0x20001088, 0, 0xCC
    words = 3, 1, 1, 0, 0x4040404040404040, 0, len(registers), *registers
    info = struct.pack(f"<IHH{len(words)}Q", 70, 0, 8 + 8 * len(words), *words)
    return b"PERFILE2" + struct.pack("<Q", 16) + info + struct.pack("<IHH", 127, 0, 8 + 16)


@pytest.fixture
def start(real_perf, auxtrace_path, daemon, tmp_path):
    """perf gets the agent's own arguments. To it, cs_etm is another name for the CPU clock."""
    machine = Machine(tmp_path, cpus=os.cpu_count())
    (machine.sysfs / "devices/cs_etm/type").write_text(f"{SOFTWARE_PMU}\n")
    online = Path("/sys/devices/system/cpu/online").read_text()
    (machine.sysfs / "devices/system/cpu/online").write_text(online)
    (tmp_path / "start").write_bytes(pipe_start())
    machine.perf.write_text(
        f"#!/bin/sh\ncd {shlex.quote(str(tmp_path))}\n"
        f'[ "$1" = version ] || cat start\n[ "$AGENT_HEARS" ] || exec 2>>messages\n'
        # It refuses snapshot mode without trace hardware, but still takes the command.
        'for word; do shift; [ "$word" = --snapshot=e ] || set -- "$@" "$word"; done\n'
        f'exec {real_perf} "$@"\n'
    )

    def start(*arguments, wrapper=(), socket=daemon.socket, **options):
        command = [*wrapper, auxtrace_path, "record", "--socket", socket, "--capture", "c"]
        command += ["--perf", machine.perf, *arguments]
        return subprocess.Popen(command, env=os.environ | machine.environment, **options)

    return start


def messages(tmp_path):
    path = tmp_path / "messages"
    return path.read_text() if path.exists() else ""


@pytest.mark.parametrize("target", ["-C 0 --user", *slow("-a", "-p {}")])
def test_perf_takes_the_options_and_the_commands(start, daemon, tmp_path, target):
    # A small budget could all go to the sideband of whatever else this machine is running.
    with start(*target.format(os.getpid()).split(), "--budget", "25") as process:
        try:
            wait_until(
                lambda: process.poll() is not None
                or messages(tmp_path).count("Event trace enabled") >= 2,
                "there have been three bursts",
            )
            process.send_signal(signal.SIGINT)
            assert process.wait(TIMEOUT) == 0, messages(tmp_path)
        finally:
            process.kill()
    said = messages(tmp_path)
    for event in "trace", "stacks":
        assert f"Event {event} enabled" in said and f"Event {event} disabled" in said
    assert "failed" not in said and "WARNING: event" not in said
    assert 0 < daemon.status("c")["traced_share"] < 1


def test_perf_knows_the_option_for_snapshots(real_perf):
    command = [real_perf, "record", "-o", "-", "-e", "cpu-clock", "--snapshot=e", "true"]
    result = subprocess.run(command, capture_output=True, timeout=TIMEOUT)
    assert result.returncode == 0 or b"No AUX area tracing to snapshot" in result.stderr


@pytest.mark.parametrize("target", ["-a", *slow("-p {}")])
def test_perf_answers_the_commands_for_a_snapshot(start, auxtrace, daemon, tmp_path, target):
    with start(*target.format(os.getpid()).split(), "--keep-only") as process:
        try:
            wait_until(lambda: "Events enabled" in messages(tmp_path), "tracing has begun")
            for _ in range(2):
                auxtrace.run("clip", "--socket", daemon.socket, "--capture", "c", "--last", "all")
            process.send_signal(signal.SIGINT)
            assert process.wait(TIMEOUT) == 0, messages(tmp_path)
        finally:
            process.kill()
    # Once at the start, for each clip, and at the end.
    assert messages(tmp_path).count("Event trace disabled") >= 4
    assert "failed" not in messages(tmp_path)


@pytest.mark.slow
def test_a_command_is_followed_from_its_start(start, daemon, tmp_path):
    script = "import time\nwhile time.process_time() < 0.6: pass\nraise SystemExit(3)"
    with start("--", sys.executable, "-c", script) as process:
        assert process.wait(TIMEOUT) == 3, messages(tmp_path)
    assert "Events enabled" in messages(tmp_path) and "failed" not in messages(tmp_path)
    assert daemon.status("c")["state"] == "closed"


@pytest.mark.parametrize("options, status", [(["--user"], 0), ([], 1)], ids=["user", "kernel"])
def test_without_privilege_only_user_code_can_be_traced(start, tmp_path, options, status):
    if os.geteuid() != 0 or Path("/proc/sys/kernel/perf_event_paranoid").read_text() != "2\n":
        pytest.skip("needs root's privileges to drop, and perf_event_paranoid=2")
    wrapper = "env", "AGENT_HEARS=1", "setpriv", "--bounding-set=-all", "--inh-caps=-all"
    arguments = *options, "--", "touch", tmp_path / "ran"
    with start(*arguments, wrapper=wrapper, stderr=subprocess.PIPE, text=True) as process:
        said = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == status, said
    assert (tmp_path / "ran").exists() == (status == 0)
    assert ("no permission to trace the kernel" in said) == (status == 1)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_threads_that_end_on_other_cpus_do_not_pile_up(start, start_daemon, tmp_path):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")
    script = """
import os, time
os.sched_setaffinity(0, {0})
for _ in range(5000):
    if os.fork() == 0:
        os.sched_setaffinity(0, {1})
        os._exit(0)
    os.wait()
    time.sleep(0.002)
"""
    daemon = start_daemon("[user]\nthreads = 4K\n")
    with start("-C", "0", "--user", socket=daemon.socket) as process:
        try:
            wait_until(lambda: "Events enabled" in messages(tmp_path), "tracing has begun")
            subprocess.run([sys.executable, "-c", script], check=True)
            process.terminate()
            assert process.wait(TIMEOUT) == 0
        finally:
            process.kill()
