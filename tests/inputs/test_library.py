"""libauxtrace as it is installed, and the examples."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from common import INSTRUCTIONS, PROGRAM
from support.programs import output_of
from testbed.daemon import wait_until
from testbed.paths import BUILD, ROOT
from testbed.varlink import TIMEOUT
from tracegen.scenario import Scenario

OK, UNREACHABLE, LOST, REFUSED = 0, 1, 2, 7


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    output_of("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root)
    return root


def installed(root, name):
    (path,) = root.rglob(name)
    return path


@pytest.mark.unsanitized
def test_the_c_agent_builds_against_the_installed_library_and_pushes(root, daemon, tmp_path):
    walker = Scenario(PROGRAM.replace("svc #0", "nop").replace("svc; eret; ", "")).run("ete")
    (tmp_path / "trace.bin").write_bytes(b"".join(data for _, data in walker.excerpts[-1].chunks))
    (tmp_path / "memory.bin").write_bytes(walker.images[0].code)
    shutil.copy(ROOT / "examples/agent.c", tmp_path)
    environment = os.environ | {
        "PKG_CONFIG_LIBDIR": str(installed(root, "auxtrace.pc").parent),
        "PKG_CONFIG_SYSROOT_DIR": str(root),
        "LD_LIBRARY_PATH": str(installed(root, "libauxtrace.so.0").parent),
        "AUXTRACE_SOCKET": str(daemon.socket),
    }
    options = {"cwd": tmp_path, "env": environment}
    flags = output_of("pkg-config", "--cflags", "--libs", "auxtrace", **options).split()
    output_of("cc", "-Wall", "-Wpedantic", "-Werror", "agent.c", "-o", "agent", *flags, **options)
    status = json.loads(output_of("./agent", "trace.bin", "memory.bin", "0x400000", **options))
    ranges = walker.excerpts[-1].truth[0]
    assert status["instructions"] == sum(getattr(each, "instructions", 0) for each in ranges) > 0
    assert status == daemon.status("board")


def test_the_library_exports_its_header_and_nothing_else(root):
    declared = set(re.findall(r"\b(auxtrace_\w+)\(", installed(root, "auxtrace.h").read_text()))
    listing = output_of("nm", "--dynamic", "--defined-only", installed(root, "libauxtrace.so.0"))
    exported = {line.split()[2] for line in listing.splitlines() if line.split()[1] != "A"}
    later = "renew_image", "set_all_watermarks", "set_traced_time", "set_wall_clock"
    later += "open_keep_only", "poll_snapshots"
    versions = {f"auxtrace_{name}": "0.2" for name in later}
    assert exported == {f"{name}@@AUXTRACE_{versions.get(name, '0.1')}" for name in declared}


@pytest.fixture
def call(root):
    """Calls a function on one agent, and gives OK or the result and the message."""
    library = ctypes.CDLL(installed(root, "libauxtrace.so.0"))
    library.auxtrace_agent_new.restype = ctypes.c_void_p
    library.auxtrace_message.restype = ctypes.c_char_p
    agent = ctypes.c_void_p(library.auxtrace_agent_new())

    def call(name, *arguments):
        result = getattr(library, f"auxtrace_{name}")(agent, *arguments)
        return result and (result, library.auxtrace_message(agent).decode())

    yield call
    library.auxtrace_agent_free(agent)


@pytest.mark.unsanitized
def test_failures_have_a_result_and_a_message(call, daemon):
    capture = (ctypes.c_char_p * 4)(b"name")
    assert call("open", capture) == (REFUSED, "the agent is not connected")
    assert call("connect", bytes(daemon.directory / "absent"))[0] == UNREACHABLE
    assert call("connect", bytes(daemon.socket)) == OK
    assert call("close") == (REFUSED, "the agent has no open capture")
    assert call("open", capture) == OK
    assert call("open", capture) == (REFUSED, "the agent has an open capture already")
    assert call("set_cpu_watermark", -5, ctypes.c_int64(1))[0] == REFUSED
    assert call("set_cpu_watermark", 0, ctypes.c_int64(1)) == OK
    daemon.process.kill()
    daemon.process.wait()
    assert call("close") == (LOST, "the daemon closed the connection")
    assert call("socket")[0] == -1


@pytest.mark.unsanitized
def test_a_new_connection_starts_with_an_empty_batch(call, daemon):
    a_thread_exits = (ctypes.c_int32 * 32)(3, 1, 1)

    def fill_most_of_a_batch():
        return {call("add_sideband", a_thread_exits) for _ in range(600)}

    def reopen(name):
        assert call("connect", bytes(daemon.socket)) == OK
        assert call("open", (ctypes.c_char_p * 4)(name)) == OK

    reopen(b"first")
    assert fill_most_of_a_batch() == {OK}
    reopen(b"second")
    daemon.process.kill()  # from here on, sending a batch fails
    daemon.process.wait()
    assert fill_most_of_a_batch() == {OK}
    assert (LOST, "the daemon closed the connection") in fill_most_of_a_batch()


@pytest.mark.unsanitized
def test_a_query_waits_for_the_snapshot_that_it_has_asked_for(call, daemon, auxtrace_path):
    wanted = ctypes.c_int64(-1)

    def poll(taken):
        return call("poll_snapshots", ctypes.c_int64(taken), ctypes.byref(wanted))

    assert call("connect", bytes(daemon.socket)) == OK
    assert poll(0) == (REFUSED, "the agent has no open capture")
    assert call("open", (ctypes.c_char_p * 4)(b"decoded")) == OK
    assert poll(0)[0] == REFUSED and wanted.value == -1
    assert call("close") == OK
    assert call("open_keep_only", (ctypes.c_char_p * 4)(b"kept")) == OK
    assert poll(0) == OK and wanted.value == 0
    command = [auxtrace_path, "clip", "--socket", daemon.socket, "--capture", "kept"]
    with subprocess.Popen([*command, "--last", "all", "--name", "cut"]) as clip:
        wait_until(lambda: poll(0) == OK and wanted.value == 1, "a snapshot is wanted")
        assert clip.poll() is None
        assert poll(1) == OK and wanted.value == 1
        assert clip.wait(TIMEOUT) == 0
    assert daemon.status("cut")["clip_of"] == "kept"


def test_the_python_subscriber_counts_calls(run, daemon, recording, monkeypatch):
    monkeypatch.setenv("AUXTRACE_SOCKET", str(daemon.socket))
    command = [sys.executable, "-S", ROOT / "examples/subscriber.py", "example"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as subscriber:
        assert subscriber.stderr.readline() == "subscribed\n"
        pushed = run("push", recording, "--symfs", "symfs", "--capture", "example")
        assert f"{INSTRUCTIONS} instructions" in pushed.stdout
        lines = subscriber.communicate(timeout=TIMEOUT)[0].splitlines()
    assert sorted(lines) == ['6 "svc_vector"', '6 "work"']
