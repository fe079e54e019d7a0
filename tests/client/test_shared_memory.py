"""`samples` reads large batches from the daemon's memory, and does without it where it must."""

import fcntl
import json
import os
import socket
import subprocess
from contextlib import contextmanager

import pytest

from support.exports import written
from support.running import Running
from testbed.daemon import NO_TIMEOUTS
from testbed.load import Feeder
from testbed.varlink import TIMEOUT

LOOP = "program app\nmain:\n b.eq main\nevents\n start main\n repeat 10000: taken\n"
LINE = b'{"type":"branch"}\n'


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    return written(LOOP, tmp_path_factory.mktemp("loop"))


@pytest.mark.parametrize("form", [["--json"], ["--json", "-F", "ip,sym"], []])
def test_the_output_is_the_same_without_it(auxtrace, start_daemon, loop, tmp_path, form):
    daemon = start_daemon(NO_TIMEOUTS + "[limits]\nbacklog = 1M")
    options = ["--capture", "x", "--socket", daemon.socket]
    with Running(auxtrace.program, "samples", "--lossless", *options, *form) as samples:
        samples.await_log("subscribed")
        with Running(auxtrace.program, "push", *loop, *options) as push:
            expected = samples.finish()
            push.finish()
    with open(tmp_path / "output", "w") as file:
        auxtrace.run("samples", "-i", *loop, "--capture", "x", *form, stdout=file)
    assert expected.count("\n") > 10000 and (tmp_path / "output").read_text() == expected


def test_a_reader_that_has_stopped_is_told_what_it_missed(auxtrace, start_daemon):
    daemon = start_daemon("[limits]\nbacklog = 4M\n[times]\npause = 100ms\n")
    options = ["--json", "--capture", "a", "--socket", daemon.socket]
    with Running(auxtrace.program, "samples", *options) as samples:
        samples.await_log("subscribed")
        Feeder(daemon.connect(), "a").feed(300).close()
        lines = samples.finish().splitlines()
        accounts = daemon.status("a")["samples"]
        assert accounts["dropped"] > 0 and len(lines) > accounts["delivered"]
        assert f" {accounts['dropped']} samples were dropped" in samples.log


class Mock:
    """The daemon's end of one connection."""

    def __init__(self, peer):
        self.peer = peer

    def receive_call(self):
        text = b""
        while not text.endswith(b"\0"):
            text += self.peer.recv(1) or pytest.fail("the client has left")
        return json.loads(text[:-1])

    def send(self, fds=(), **message):
        socket.send_fds(self.peer, [json.dumps(message).encode() + b"\0"], fds)

    def confirm(self, seals):
        with open(os.memfd_create("mock", os.MFD_ALLOW_SEALING), "wb", buffering=0) as file:
            file.write(2 * LINE)
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
            self.send([file.fileno()], continues=True, parameters={"samples": []})

    def share(self, **changes):
        shared = {"offset": len(LINE), "size": len(LINE), "dropped": 0} | changes
        self.send(continues=True, parameters={"samples": [], "shared": shared})


@contextmanager
def mocked(auxtrace, path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(TIMEOUT)
        listener.bind(str(path))
        listener.listen()
        command = [auxtrace.program, "samples", "--json", "--socket", path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
            with listener.accept()[0] as peer:
                peer.settimeout(TIMEOUT)
                mock = Mock(peer)
                assert mock.receive_call()["parameters"]["shared_memory"]
                yield mock, child


def test_lines_are_passed_on_and_their_drops_are_counted(auxtrace, tmp_path):
    with mocked(auxtrace, tmp_path / "socket") as (mock, child):
        mock.confirm(fcntl.F_SEAL_SHRINK)
        mock.share(dropped=7)
        mock.send(parameters={"samples": []})
        output, errors = child.communicate(timeout=TIMEOUT)
        assert (child.returncode, output) == (0, LINE) and b"7 samples were dropped" in errors
        assert mock.peer.recv(100).replace(b" ", b"") == b"\n\n"


@pytest.mark.parametrize(
    "seals, changes",
    [
        (0, {}),
        (fcntl.F_SEAL_SHRINK, {"offset": -1}),
        (fcntl.F_SEAL_SHRINK, {"offset": 1 << 40}),
        (fcntl.F_SEAL_SHRINK, {"size": 0}),
        (fcntl.F_SEAL_SHRINK, {"size": len(LINE) - 1}),
        (fcntl.F_SEAL_SHRINK, {"size": len(LINE) + 1}),
        (fcntl.F_SEAL_SHRINK, {"dropped": "many"}),
    ],
)
def test_a_bad_reference_is_an_error(auxtrace, tmp_path, seals, changes):
    with mocked(auxtrace, tmp_path / "socket") as (mock, child):
        mock.confirm(seals)
        mock.share(**changes)
        output, errors = child.communicate(timeout=TIMEOUT)
    assert (child.returncode, output) == (1, b"") and b"not in its shared memory" in errors
