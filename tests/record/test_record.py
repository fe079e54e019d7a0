"""`auxtrace record`, on the stand-in for a machine."""

import json
import os
import re
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from standin import Death, Machine
from support.tiers import slow
from testbed.daemon import wait_until
from testbed.varlink import TIMEOUT

PAUSES = {"filter", "stopped", "untraced"}
SINKS = ["etr", "trbe"]
PMU = "bus/event_source/devices/cs_etm"


class RunningAgent:
    """A running `auxtrace record`, and a subscriber to its capture."""

    def __init__(self, process, daemon, machine, samples):
        self.process, self.daemon, self.machine, self._samples = process, daemon, machine, samples

    def status(self):
        found = self.daemon.call("GetStatus")["captures"]
        return found[0] if found else {"gaps": {}, "instructions": 0}

    def wait_for_stops(self, count):
        """Waits until trace has stopped this many times, counting each CPU's stops."""
        wait_until(lambda: self.status()["gaps"].get("stopped", 0) >= count, "it has drained")

    def finish(self, number=signal.SIGINT, status=0):
        if number:
            self.process.send_signal(number)
        self.output, self.errors = self.process.communicate(timeout=TIMEOUT)
        assert self.process.returncode == status, self.errors
        return self.status()

    def samples(self):
        return [sample for sample in self._samples.result() if sample["type"] == "instruction"]

    def assert_exact(self, timed=True):
        counts = {thread["tid"]: thread["instructions"] for thread in self.status()["threads"]}
        assert counts and counts == +self.machine.truth().instructions
        assert [s for s in self.samples() if not self.machine.is_true_stack(s, timed)] == []


@pytest.fixture
def record(auxtrace_path, daemon, tmp_path):
    """`record(arguments, **settings)`. `prepare` may change the machine first."""

    def record(arguments="", prepare=lambda machine: None, **settings):
        machine = Machine(tmp_path / "machine", **{"rate": 40_000} | settings)
        prepare(machine)
        samples = daemon.connect().subscribe(capture="c", itrace="i997g", lossless=True)
        command = [auxtrace_path, "record", "--socket", daemon.socket, "--capture", "c", "--user"]
        process = subprocess.Popen(
            [*command, "--perf", machine.perf, *shlex.split(arguments)],
            env=os.environ | machine.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        read = stack.enter_context(ThreadPoolExecutor()).submit(list, samples)
        stack.enter_context(process)
        stack.callback(process.kill)
        return RunningAgent(process, daemon, machine, read)

    with ExitStack() as stack:
        yield record


@pytest.mark.parametrize(
    "arguments, settings",
    [
        ("-a", dict(sink="etr", cpus=64, idle=range(4, 63), quiet=[63], jobs_per_second=20)),
        ("-a", dict(sink="trbe", cpus=192, idle=range(4, 191), quiet=[191], jobs_per_second=20)),
        ("", dict(sink="etr", version="6.1", etrs=2)),
        *slow(
            ("", dict(sink="trbe", context_ids=False)),
            ("-C 1,3", dict(sink="trbe", switch_seconds=0.02)),
            ("-C 0-1", dict(sink="etr", version="6.1", switch_seconds=0.02)),
        ),
    ],
)
def test_whole_cpus_are_drained_while_it_runs(record, arguments, settings):
    agent = record(f"{arguments} --budget 50", **settings)
    agent.wait_for_stops(20)
    status = agent.finish()
    agent.assert_exact()
    assert status["live"] and status["gaps"].keys() <= PAUSES and status["gaps"]["untraced"] > 0
    assert agent.output.startswith("c: decoded ")


@pytest.mark.slow
@pytest.mark.parametrize("sink", SINKS)
def test_a_quiet_cpu_is_drained_too(record, sink):
    agent = record("--budget 100", sink=sink, cpus=2, idle=[0], quiet=[1])
    wait_until(lambda: agent.status()["instructions"], "its trace has come")
    agent.finish(signal.SIGTERM)
    agent.assert_exact()


@pytest.mark.unsanitized  # a sanitized daemon spends this budget on the sideband alone
@pytest.mark.parametrize("sink", SINKS)
def test_a_small_budget_gives_bursts_with_true_stacks_and_their_callers(record, sink):
    agent = record("--budget 3", sink=sink, rate=400_000, callers_seconds=0.05)
    wait_until(lambda: agent.status()["instructions"] > 500_000, "there have been bursts")
    agent.wait_for_stops(20)
    status = agent.finish()
    agent.assert_exact()
    assert 0 < status["traced_share"] < 1
    outermost = {sample["callchain"][-1]["sym"] for sample in agent.samples()}
    assert outermost & {"_start", "thread_start"}
    commands = {command.text for command in agent.machine.truth().commands}
    assert {"disable trace", "disable stacks"} <= commands and "disable" not in commands


@pytest.mark.unsanitized  # as above
@pytest.mark.parametrize(
    "settings", [dict(callers_seconds=0.05, takes_samples=False), dict(callers_seconds=1e6)]
)
def test_timestamps_that_are_not_the_kernels_still_give_no_stale_stack(record, settings):
    def forget_the_source(machine):
        for path in machine.sysfs.glob(f"{PMU}/cpu*/ts_source"):
            path.write_text("-1\n")

    # Without times, a stack sample is placed by its instruction alone, and the stand-in's are all
    # at one instruction. So it takes either no samples, or samples whose callers never change.
    settings = settings | dict(version="6.1", rate=400_000, switch_seconds=0.02)
    agent = record("--budget 3", forget_the_source, **settings)
    agent.wait_for_stops(20)
    assert agent.finish()["gaps"]["untraced"] > 0
    agent.assert_exact(timed=False)


@pytest.mark.parametrize("version", ["7.2", *slow("6.1")])
@pytest.mark.parametrize("sink", ["etr", *slow("trbe")])
def test_a_command_keeps_its_output_and_its_status(record, sink, version):
    command = "sh -c 'sleep 1.5; echo out; echo error >&2; exit 7'"
    agent = record(f"-- {command}", sink=sink, version=version, context_ids=False)
    agent.finish(None, status=7)
    agent.assert_exact()
    assert agent.output == "out\n" and agent.errors.startswith("error\n")
    assert "-a" not in agent.machine.truth().argv


def test_a_signal_goes_to_the_command(record):
    agent = record("sleep 600")
    wait_until(lambda: agent.status()["instructions"], "it runs")
    assert agent.finish(signal.SIGTERM, status=128 + signal.SIGTERM)["state"] == "closed"
    agent.assert_exact()


def test_a_process_is_followed_until_it_ends(record):
    with subprocess.Popen(["sleep", "600"]) as process:
        try:
            agent = record(f"-p {process.pid}")
            wait_until(lambda: agent.status()["instructions"], "it is traced")
        finally:
            process.kill()
    assert process.pid in {thread["pid"] for thread in agent.finish(None)["threads"]}
    agent.assert_exact()


@pytest.mark.parametrize(
    "death, cause",
    [
        (Death(2, "failed to write perf data"), "status 255\nauxtrace: perf: failed to write perf"),
        *slow(
            (Death(2, signal=signal.SIGSEGV), "killed by signal 11"),
            (Death(2, status=0), "perf ended with status 0"),
            (Death(2, signal=signal.SIGKILL, mid_record=True), "killed by signal 9"),
        ),
    ],
    ids=["error", "crash", "exit", "mid-record"],
)
def test_when_perf_dies_it_says_why_and_the_trace_is_decoded(record, death, cause):
    agent = record("--budget 100", death=death)
    status = agent.finish(None, status=1)
    assert cause in agent.errors and "Event trace" not in agent.errors
    assert status["state"] == "closed"
    assert status["instructions"] >= agent.machine.truth().instructions.total() > 0


def test_it_ends_with_the_daemon_and_leaves_no_perf(record, daemon):
    agent = record()
    wait_until(lambda: agent.status()["instructions"], "it runs")
    pid = agent.process.pid
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        (perf,) = children.read().split()
    daemon.process.kill()
    daemon.process.wait()
    assert "the daemon closed the connection" in agent.process.communicate(timeout=TIMEOUT)[1]
    assert agent.process.returncode == 1 and not os.path.exists(f"/proc/{perf}")


# What is missing.


@pytest.fixture
def attempt(auxtrace, daemon, tmp_path):
    def attempt(machine, *arguments, status=1, wrapper=(), **environment):
        perf = () if "--perf" in arguments else ("--perf", machine.perf)
        command = [*wrapper, auxtrace.program, "record", "--socket", daemon.socket, *perf]
        environment = os.environ | machine.environment | environment
        result = subprocess.run(
            [*command, *arguments], env=environment, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    return attempt


checking = pytest.mark.parametrize("check", [(), ("--check",)], ids=["record", "check"])


@checking
@pytest.mark.parametrize(
    "removed, advice",
    [("", "CONFIG_CORESIGHT"), ("cpu*", "no CPU has a trace unit"), ("sinks/*", "have no sink")],
)
def test_without_hardware(attempt, tmp_path, check, removed, advice):
    machine = Machine(tmp_path, sink="etr" if removed else None)
    for path in machine.sysfs.glob(f"{PMU}/{removed}") if removed else []:
        path.unlink()
    said = attempt(machine, *check)
    assert "no trace hardware" in said and advice in said and "modprobe" in said


@checking
@pytest.mark.parametrize(
    "script, cause",
    [
        (None, "is not a program"),
        ("echo perf version 5.15.0", "is perf 5.15, which is too old"),
        ("echo 'perf not found for kernel 6.8' >&2; exit 2", "perf not found for kernel 6.8"),
    ],
)
def test_without_perf(attempt, tmp_path, check, script, cause):
    perf = tmp_path / "other-perf"
    if script:
        perf.write_text(f"#!/bin/sh\n{script}\n")
        perf.chmod(0o755)
    said = attempt(Machine(tmp_path), "--perf", perf, *check)
    assert cause in said and "install perf 6.1 or later" in said


@checking
def test_without_permission(attempt, tmp_path, check):
    setting = tmp_path / "proc/sys/kernel/perf_event_paranoid"
    setting.parent.mkdir(parents=True)
    setting.write_text("2\n")
    wrapper = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    machine = Machine(tmp_path, permitted=False)
    said = attempt(machine, *check, wrapper=wrapper, PROC_PATH=str(tmp_path / "proc"))
    assert "no permission to trace whole CPUs" in said and "perf_event_paranoid=0" in said


def test_a_command_is_not_run_if_it_cannot_be_traced(attempt, tmp_path):
    said = attempt(Machine(tmp_path, permitted=False), "touch", tmp_path / "ran")
    assert "perf ended with status 255" in said and not (tmp_path / "ran").exists()


def test_a_command_or_cpu_that_is_not_there(attempt, tmp_path):
    machine = Machine(tmp_path)
    assert "absent: no such program" in attempt(machine, "--", "absent")
    assert "CPU 4 is not online" in attempt(machine, "-C", "3-4")


@pytest.mark.parametrize(
    "arguments",
    ["-a -C 0", "-p 1 true", "-a -- true", "-C x", "-p 0", "--budget 0", "--budget ten", "--shed"]
    + ["--keep-only --budget 5"],
)
def test_wrong_usage(attempt, tmp_path, arguments):
    assert "record --help" in attempt(Machine(tmp_path), *arguments.split(), status=2)


def checked_command(said):
    return shlex.split(re.search(r"^Command +(.*)", said, re.M)[1])


@pytest.mark.skipif(os.geteuid() != 0, reason="needs the right to trace whole CPUs")
def test_check_gives_the_command_that_runs(attempt, record):
    agent = record(cpus=6)
    agent.wait_for_stops(1)
    agent.finish()
    said = attempt(agent.machine, "--check", "--user", status=0)
    assert "6 of 6 CPUs have a trace unit, with shared sinks in memory: tmc_etr0" in said
    assert checked_command(said)[1:] == agent.machine.truth().argv[1:]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs the right to trace whole CPUs")
def test_options_follow_the_machine(attempt, tmp_path):
    machine = Machine(tmp_path, cpus=5)
    (machine.sysfs / PMU / "cpu2").unlink()
    (machine.sysfs / PMU / "cpu0/trcidr/trcidr0").write_text("0xea1\n")
    words = checked_command(attempt(machine, "--check", status=0))
    assert words[words.index("-C") + 1] == "0-1,3-4"
    assert "cs_etm/timestamp=0,name=trace/" in words


@pytest.mark.skipif(os.geteuid() != 0, reason="needs the right to trace whole CPUs")
@pytest.mark.parametrize(
    "release, settings, traced",
    [
        ("6.1.0-40-arm64", dict(sink="etr"), 48),
        ("5.15.0", dict(sink="etr"), 48),
        ("6.1.0-40-arm64", dict(sink="trbe"), 128),
        ("6.3.0-rc1", dict(sink="etr", etrs=2), 110),
        ("6.12.5", dict(sink="etr", etrs=2), 128),
    ],
)
def test_cpus_that_have_no_trace_id_are_left_out(attempt, tmp_path, release, settings, traced):
    setting = tmp_path / "proc/sys/kernel/osrelease"
    setting.parent.mkdir(parents=True)
    setting.write_text(release + "\n")
    machine, proc = Machine(tmp_path, cpus=128, **settings), str(tmp_path / "proc")
    is_limited = traced < 128
    said = attempt(machine, "--check", status=0, PROC_PATH=proc)
    assert (f" -C 0-{traced - 1} " in said, f"from {traced} up" in said) == (is_limited,) * 2
    said = attempt(machine, "--check", "-C", "40-127", status=int(is_limited), PROC_PATH=proc)
    assert (f"leave CPU {traced} out" in said) == is_limited
    absent = str(2**31 - 1)  # so it is not known where it may run
    said = attempt(machine, "--check", "-p", absent, status=int(traced == 48), PROC_PATH=proc)
    assert ("taskset -c 0-47" in said) == (traced == 48)


def test_status_gives_the_traced_share(record, auxtrace, daemon):
    agent = record("--json")
    agent.wait_for_stops(1)
    share = agent.finish()["traced_share"]
    assert json.loads(agent.output)["traced_share"] == share
    text = auxtrace.run("status", "--socket", daemon.socket).stdout
    assert f"  Traced:   {100 * share:.3g}% of the time\n" in text
