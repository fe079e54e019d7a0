"""Fixtures for the tests of `auxtrace forward`, which push to a stand-in for Pyroscope."""

import os
from contextlib import ExitStack
from functools import cache

import pytest

from support.pyroscope import Pyroscope
from support.running import LOOPBACK_ONLY, Running
from testbed.client import recording
from testbed.daemon import NO_SILENCE_TIMEOUT
from tracegen.scenario import Scenario


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(NO_SILENCE_TIMEOUT + "[limits]\nexited_threads = 1\n")


@pytest.fixture
def server():
    with Pyroscope() as server:
        yield server


@pytest.fixture
def forward(auxtrace_path, daemon, server):
    """Starts the forwarder, and returns once it has first listed the daemon's captures."""
    with ExitStack() as stack:

        def start(*options, daemon=daemon):
            command = [auxtrace_path, "forward", "--socket", daemon.socket, "--url", server.url]
            running = stack.enter_context(Running(*command, "--json", "--interval", 0.02, *options))
            running.await_log("forwarding")
            return running

        yield start


@pytest.fixture
def once(auxtrace, daemon):
    def run(url, *options, status=0, daemon=daemon):
        command = ["forward", "--socket", daemon.socket, "--url", url, "--once", *options]
        return auxtrace.run(*command, status=status, env=os.environ | LOOPBACK_ONLY)

    return run


@pytest.fixture
def forward_file(auxtrace, server):
    def run(*arguments, status=0):
        command = ["forward", "--url", server.url, "--interval", 0.02, "-i", *arguments]
        return auxtrace.run(*command, status=status, env=os.environ | LOOPBACK_ONLY)

    return run


@pytest.fixture(scope="session")
def call_tree(tmp_path_factory):
    """`call_tree(depth, width)` is a recording in which each function calls `width` others."""

    @cache
    def write(depth, width):
        names = [[f"f{level}_{n}" for n in range(width)] for level in range(depth)]
        calls = ["".join(f"    bl {name}\n" for name in level) for level in names] + [""]
        text = f"program app\nmain:\n{calls[0]}    b.eq main\n"
        for level, callees in zip(names, calls[1:], strict=True):
            text += "".join(f"{name}:\n{callees}    ret\n" for name in level)
        directory = tmp_path_factory.mktemp("tree")
        Scenario(text + "events\n    start main\n    not-taken\n").write("ete", directory)
        return recording(directory)

    return write
