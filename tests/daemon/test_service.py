"""The daemon as a service: signals, its socket, what it tells systemd, and restarts."""

import itertools
import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support.silent_mount import silent_file
from testbed.agent import Capture, open_for
from testbed.client import recording
from testbed.daemon import NO_TIMEOUTS, wait_until
from testbed.load import BRANCHES_PER_ROUND, Feeder, branches_in, loop, rounds
from testbed.varlink import TIMEOUT, VarlinkError


def reload(daemon, config):
    lines = daemon.log.count("configuration")
    daemon.config.write_text(config)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.log.count("configuration") > lines, "it has read the file")


def test_sighup_applies_a_good_configuration_and_ignores_a_bad_one(start_daemon):
    daemon = start_daemon("[user]\ncaptures = 1")
    feeder = Feeder(daemon.connect(), "a").feed()
    reload(daemon, "[user]\ncaptures = 9\nstreams = many")
    assert f"{daemon.config}:3: streams" in daemon.log
    with pytest.raises(VarlinkError, match="captures = 1"):
        Capture(daemon.connect(), "b")
    reload(daemon, "[user]\ncaptures = 2\n[daemon]\ndecoder = opencsd\nworkers = 7")
    assert Feeder(daemon.connect(), "b").close()["streams"][0]["decoder"] == "opencsd"
    assert "only with a restart" in daemon.log
    assert feeder.feed().close()["branches"] == 2 * BRANCHES_PER_ROUND


def test_sigterm_decodes_and_delivers_what_it_has(start_daemon):
    daemon = start_daemon(NO_TIMEOUTS)
    named, every = (daemon.connect().subscribe(lossless=True, capture=name) for name in ("a", None))
    capture = open_for(daemon.connect(), "a", loop())
    capture.send("AddAux", rounds(50), format="raw", cpu=0, position=10)  # no watermark yet

    def until_the_end(samples):
        seen = []
        with pytest.raises(EOFError):
            seen.extend(samples)
        return seen

    with ThreadPoolExecutor() as threads:
        readers = threads.submit(list, named), threads.submit(until_the_end, every)
        daemon.process.terminate()
        assert [len(branches_in(r.result())) for r in readers] == [50 * BRANCHES_PER_ROUND] * 2
    assert daemon.process.wait(TIMEOUT) == 0
    assert not daemon.socket.exists() and "not drained" not in daemon.log


@pytest.mark.parametrize(
    "drain, lossless, signals", [("200ms", True, 1), ("1h", True, 2), ("1h", False, 1)]
)
def test_a_subscriber_that_never_reads_cannot_keep_it_alive(start_daemon, drain, lossless, signals):
    daemon = start_daemon(f"{NO_TIMEOUTS}drain = {drain}")
    daemon.connect().subscribe(lossless=lossless)
    Feeder(daemon.connect(), "a").feed(100)
    for _ in range(signals):
        daemon.process.terminate()
        wait_until(lambda: "draining" in daemon.log, "it drains")
    assert daemon.process.wait(TIMEOUT) == 0


@pytest.mark.slow
@pytest.mark.unsanitized  # it leaves threads behind
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount a file system")
def test_a_file_that_never_answers_cannot_keep_it_alive(start_daemon):
    daemon = start_daemon("[times]\ndrain = 100ms")
    with silent_file() as fd:
        if fd is None:
            pytest.skip("cannot mount a FUSE file system")
        daemon.connect().call("GetStatus", fds=[fd])
        daemon.process.terminate()
        wait_until(lambda: "a job does not end" in daemon.log, "it gives up")
    assert daemon.process.wait(TIMEOUT) == 1


@contextmanager
def running(*command, **options):
    with subprocess.Popen([str(word) for word in command], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def successor(daemon, program):
    command = program, "--socket", daemon.socket, "--config", daemon.config
    with running(*command, stderr=subprocess.PIPE) as process:
        assert "listening" in process.stderr.readline()
        yield process


def crash(daemon):
    daemon.process.kill()
    daemon.process.wait()


def test_a_stale_socket_is_replaced(daemon, auxtraced_path):
    crash(daemon)
    assert daemon.socket.exists()
    with successor(daemon, auxtraced_path):
        assert daemon.call("GetStatus") == {"captures": []}


@pytest.mark.parametrize(
    "name, reason", [("socket", "is listening there"), ("auxtraced.conf", "not a socket")]
)
def test_a_live_socket_or_a_file_is_left_alone(daemon, auxtraced_path, name, reason):
    path = daemon.directory / name
    command = [auxtraced_path, "--socket", path, "--config", daemon.config]
    before = path.stat().st_ino
    second = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert second.returncode == 1 and reason in second.stderr
    assert path.stat().st_ino == before


def test_socket_mode(start_daemon):
    assert start_daemon("[daemon]\nsocket_mode = 0660").socket.stat().st_mode & 0o777 == 0o660


def test_it_tells_systemd_how_it_is(start_daemon, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("n") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path)
        manager.settimeout(TIMEOUT)
        daemon = start_daemon(env=os.environ | {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "2000000"})
        notices = (manager.recv(4096).decode().split("\n")[0] for _ in itertools.count())
        changes = (notice for notice in notices if notice != "WATCHDOG=1")
        assert [next(notices) for _ in range(3)] == ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]
        daemon.process.send_signal(signal.SIGHUP)
        assert [next(changes), next(changes)] == ["RELOADING=1", "READY=1"]
        daemon.process.terminate()
        assert next(changes) == "STOPPING=1"
        assert daemon.process.wait(TIMEOUT) == 0


def test_lines_for_the_journal_carry_their_priority(auxtraced_path, tmp_path):
    with open(tmp_path / "log", "w") as log:
        status = os.fstat(log.fileno())
        environment = os.environ | {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        command = [auxtraced_path, "--config", tmp_path / "absent"]
        subprocess.run(command, stderr=log, env=environment)
        elsewhere = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (tmp_path / "log").read_text().startswith("<3>")
    assert elsewhere.stderr.startswith("auxtraced: ")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_push_fails_clearly_if_the_daemon_goes(start_daemon, auxtrace_path, tmp_path, how):
    daemon = start_daemon(f"{NO_TIMEOUTS}drain = 100ms")
    daemon.connect().subscribe(lossless=True)
    Feeder(daemon.connect(), "filler").feed(100)
    wait_until(lambda: daemon.status("filler")["bytes"]["queued"], "the subscriber is behind")
    wait_until(lambda: daemon.status("filler")["samples"]["queued"] > 4000, "it holds all up")
    loop().write(tmp_path)
    command = auxtrace_path, "push", *recording(tmp_path), "--socket", daemon.socket
    with running(*command, stderr=subprocess.PIPE) as push:
        wait_until(lambda: len(daemon.call("GetStatus")["captures"]) == 2, "it has begun")
        daemon.process.send_signal(how)
        assert push.wait(TIMEOUT) in ((1,) if how == signal.SIGKILL else (0, 1))
        assert ("daemon closed the connection" in push.stderr.read()) == (push.returncode == 1)
    daemon.process.wait(TIMEOUT)


def following(auxtrace_path, daemon, *options):
    command = auxtrace_path, "samples", "--socket", daemon.socket, *options
    return running(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_samples_fails_if_the_daemon_goes(daemon, auxtrace_path):
    with following(auxtrace_path, daemon) as samples:
        assert "subscribed" in samples.stderr.readline()
        crash(daemon)
        assert samples.wait(TIMEOUT) == 1
        assert "daemon closed the connection" in samples.stderr.read()


def test_samples_can_reconnect_and_marks_the_gap(daemon, auxtrace_path, auxtraced_path):
    with following(auxtrace_path, daemon, "--reconnect", "--json", "--capture", "a") as samples:
        assert "subscribed" in samples.stderr.readline()
        crash(daemon)
        gap = json.loads(samples.stdout.readline())
        assert gap == dict.fromkeys(("cpu", "pid", "tid", "comm", "time")) | {
            "type": "gap",
            "capture": "a",
            "reason": "disconnected",
            "lost": True,
        }
        with successor(daemon, auxtraced_path):
            assert "waiting" in samples.stderr.readline()
            assert "subscribed again" in samples.stderr.readline()
            Feeder(daemon.connect(), "a").feed().close()
            assert len(branches_in(map(json.loads, samples.stdout))) == BRANCHES_PER_ROUND
            assert samples.wait(TIMEOUT) == 0


def test_samples_stops_waiting_when_its_reader_leaves(daemon, auxtrace_path):
    with following(auxtrace_path, daemon, "--reconnect") as samples:
        assert "subscribed" in samples.stderr.readline()
        crash(daemon)
        assert "disconnected" in samples.stdout.readline()
        samples.stdout.close()
        assert samples.wait(TIMEOUT) == 0


@pytest.mark.unsanitized
def test_it_starts_without_the_libraries_that_it_may_not_need(auxtraced_path):
    libraries = subprocess.check_output(["ldd", auxtraced_path], text=True)
    assert "libjansson" in libraries
    assert not any(name in libraries for name in ("opencsd", "stdc++", "systemd"))
