"""Fixtures for the tests of inputs, and of finding code."""

import json
import shutil
import subprocess

import pytest

from common import PROGRAM, thread_samples
from relay import Relay
from testbed.varlink import TIMEOUT
from tracegen.scenario import Scenario


@pytest.fixture
def run(auxtrace_path, tmp_path, monkeypatch):
    """Runs auxtrace in tmp_path, which is also its home. It must exit with `status`."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "downloads"))
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, stderr=subprocess.PIPE, piped=b""):
        result = subprocess.run(
            [auxtrace_path, *arguments],
            input=piped,
            stdout=subprocess.PIPE,
            stderr=stderr,
            timeout=TIMEOUT,
        )
        result.stdout, result.stderr = result.stdout.decode(), (result.stderr or b"").decode()
        assert status in (None, result.returncode), result.stderr
        return result

    return run


@pytest.fixture
def decode(run):
    """Returns an input's status, with what was said on stderr as one more key."""

    def decode(source, *options, **keywords):
        result = run("status", "--json", "-i", source, *options, **keywords)
        return json.loads(result.stdout) | {"stderr": result.stderr}

    return decode


@pytest.fixture
def recording(tmp_path):
    Scenario(PROGRAM).write("etm4", tmp_path)
    return tmp_path / "perf.data"


@pytest.fixture
def relay(daemon, tmp_path_factory):
    return Relay(tmp_path_factory.mktemp("relay") / "socket", daemon.socket)


@pytest.fixture
def samples(run):
    """Returns each thread's samples: branches with their callchains, and gaps."""

    def samples(source, *options, itrace="bg", **keywords):
        result = run("samples", "--json", f"--itrace={itrace}", "-i", source, *options, **keywords)
        return thread_samples(map(json.loads, result.stdout.splitlines()))

    return samples


@pytest.fixture(scope="session")
def perf():
    return shutil.which("perf") or pytest.skip("needs Linux perf on the PATH")
