"""The systemd units: their hardening, and that the daemon can work within it."""


import re
import signal
import socket
import subprocess

import pytest

from testbed.client import recording
from testbed.daemon import wait_until
from testbed.paths import BUILD, ROOT
from testbed.varlink import TIMEOUT, Connection
from tracegen.config import Config
from tracegen.random_execution import random_execution

SERVICE = BUILD / "systemd/auxtraced.service"
SOCKET = ROOT / "systemd/auxtraced.socket"


def settings(unit, key):
    return re.findall(rf"^{key}=(.*)", unit.read_text(), re.M)


def analyze(*arguments):
    command = ["systemd-analyze", "--no-pager", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def test_the_service_is_rated_two_or_lower():
    report = analyze("security", "--offline=true", SERVICE).stdout
    (exposure,) = re.findall(r"Overall exposure level for \S+: ([\d.]+)", report)
    assert float(exposure) <= 2.0


def test_the_service_can_tell_its_users_apart():
    assert settings(SERVICE, "PrivateUsers") == []


def test_the_units_are_valid(auxtraced_path, tmp_path):
    installed = settings(SERVICE, "ExecStart")[0]
    (tmp_path / SERVICE.name).write_text(
        SERVICE.read_text().replace(installed, str(auxtraced_path))
    )
    (tmp_path / SOCKET.name).write_text(SOCKET.read_text())
    result = analyze("verify", "--man=no", tmp_path / SERVICE.name, tmp_path / SOCKET.name)
    assert result.returncode == 0 and "auxtraced" not in result.stderr, result.stderr


def test_the_socket_is_where_the_client_looks(auxtrace):
    (path,) = settings(SOCKET, "ListenStream")
    assert f" {path})" in auxtrace.run("status", "--help").stdout


def system_calls(names):
    """Expands systemd's groups, such as @file-system."""
    calls = {name for name in names if name[0] != "@"}
    if groups := [name for name in names if name[0] == "@"]:
        members = re.findall(r"^ +([@\w-]+)$", analyze("syscall-filter", *groups).stdout, re.M)
        calls |= system_calls(members)
    return calls


def allowed_calls():
    allowed = set()
    for line in settings(SERVICE, "SystemCallFilter"):
        calls = system_calls(line.lstrip("~").split())
        allowed = allowed - calls if line.startswith("~") else allowed | calls
    return allowed


def exercise(path, auxtrace, directory):
    """Both ways of sending bytes, a subscription, and every query."""
    random_execution(0, Config()).write(directory)
    with Connection(path) as subscriber:
        naming = dict.fromkeys(("srcline", "inline", "disasm"), True)
        samples = subscriber.subscribe(capture="x", itrace="bi9g4l4", naming=naming)
        for options in ["--capture", "x"], ["--base64"]:
            auxtrace.run("push", *recording(directory), "--socket", path, *options)
        assert sum(bool(sample.get("disasm")) for sample in samples) > 1000
        for query in "GetStatus", "GetStacks", "GetProfile":
            assert all(subscriber.call(query).values())


@pytest.mark.unsanitized
@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
def test_socket_activation_within_the_system_call_filter(
    auxtraced_path, auxtrace, tmp_path_factory, decoder
):
    directory = tmp_path_factory.mktemp("unit")
    path, log, config = directory / "socket", directory / "strace", directory / "conf"
    config.write_text(f"[daemon]\nsocket = {directory}/unused\ngroup = root\ndecoder = {decoder}\n")
    command = ["systemd-socket-activate", "-l", path, "-E", f"NOTIFY_SOCKET={directory}/notify"]
    command += ["-E", "WATCHDOG_USEC=400000"]
    # With -D the daemon keeps this process ID, which is the one that the socket is passed to.
    command += ["strace", "-D", "-f", "-o", log, auxtraced_path, "--config", config]

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{directory}/notify")
        manager.settimeout(TIMEOUT)

        def await_notice(word):
            while word not in manager.recv(4096).decode().split("\n"):
                pass

        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            try:
                assert "Listening" in daemon.stderr.readline()
                Connection(path).close()
                await_notice("READY=1")
                await_notice("WATCHDOG=1")
                manager.shutdown(socket.SHUT_RD)  # or notices that nobody reads would block it
                daemon.send_signal(signal.SIGHUP)
                exercise(path, auxtrace, directory)
            finally:
                daemon.terminate()
            assert daemon.wait(TIMEOUT) == 0
    assert not (directory / "unused").exists()

    end = rf"^{daemon.pid} +\+\+\+ exited"
    wait_until(lambda: re.search(end, log.read_text(), re.M), "strace has written all")
    used, allowed = set(re.findall(r"^\d+ +(\w+)\(", log.read_text(), re.M)), allowed_calls()
    assert {"accept4", "recvmsg"} <= used and not {"mount", "setuid", "mlock"} & allowed
    assert used - allowed == set()
    assert set(re.findall(r"\bsocket(?:pair)?\((\w+)", log.read_text())) == {"AF_UNIX"}
    assert not re.search(r"PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC|O_CREAT", log.read_text())


def test_the_agents_unit_is_valid_and_its_options_are_right_usage(auxtrace, tmp_path):
    unit = BUILD / "systemd/auxtrace-record.service"
    program, *arguments = settings(unit, "ExecStart")[0].split()
    (tmp_path / unit.name).write_text(unit.read_text().replace(program, str(auxtrace.program)))
    (tmp_path / SOCKET.name).write_text(SOCKET.read_text())
    result = analyze("verify", "--man=no", tmp_path / unit.name)
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr
    assert arguments == ["record", "$OPTIONS"]
    options = settings(unit, "Environment")[0].removeprefix("OPTIONS=").split()
    refusal = auxtrace.run("record", *options, status=1, env={"SYSFS_PATH": str(tmp_path)})
    assert "no trace hardware" in refusal.stderr
