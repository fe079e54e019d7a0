"""Fixtures for every test. docs/development.md lists them."""

import gc
import os
import re
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support", "testbed")

from support.heap import HeapMeter  # noqa: E402
from testbed.client import Client  # noqa: E402
from testbed.daemon import Daemon  # noqa: E402
from testbed.paths import PROGRAMS, ROOT, SHARED  # noqa: E402
from testbed.reference import unpacked_traces  # noqa: E402

SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "detect_stack_use_after_return=1:exitcode=86",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1:exitcode=86",
    "TSAN_OPTIONS": f"halt_on_error=1:exitcode=86:suppressions='{ROOT}/tests/support/races.supp'",
}


def pytest_configure():
    # A shell's background job ignores SIGINT, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    # Tests parse millions of JSON objects, and Python would scan its whole heap again and again.
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"auxtrace_path", "auxtraced_path"} & set(item.fixturenames):
            item.add_marker("product")
        if "auxtraced_path" in item.fixturenames:
            item.add_marker("concurrent")


@pytest.fixture(scope="session")
def sanitizer_reports():
    """Where every process reports, even a private daemon whose exit status nobody sees."""
    with tempfile.TemporaryDirectory(prefix="reports-") as name:
        os.chmod(name, 0o1777)  # some tests change user
        for variable, options in SANITIZER_OPTIONS.items():
            os.environ[variable] = f"{options}:log_path={name}/report:{os.getenv(variable, '')}"
        os.environ["G_SLICE"] = "always-malloc"
        os.environ["G_DEBUG"] = "fatal-criticals"
        # No test can reach the system's daemon, or a server, by mistake.
        os.environ["DEBUGINFOD_URLS"] = ""
        os.environ["AUXTRACE_SOCKET"] = f"{name}/absent"
        yield Path(name)


@pytest.fixture(autouse=True)
def no_sanitizer_report(sanitizer_reports):
    yield
    reports = ""
    for path in sanitizer_reports.glob("report.*"):
        reports += path.read_text(errors="replace")
        path.unlink()
    # LeakSanitizer says this of a process that a test killed during its leak check.
    if re.sub(r"==\d+==Unable to get registers from thread \d+\.\n", "", reports):
        pytest.fail(reports, pytrace=False)


@pytest.fixture(autouse=True)
def state_home(monkeypatch):
    """Where the forwarder keeps its state by default, which is never the user's own."""
    with tempfile.TemporaryDirectory(prefix="state-") as name:
        monkeypatch.delenv("STATE_DIRECTORY", raising=False)
        monkeypatch.setenv("XDG_STATE_HOME", name)
        yield Path(name)


def built(name):
    if not (PROGRAMS / name).exists():
        pytest.fail(f"there is no {PROGRAMS / name}: run ./dev build", pytrace=False)
    return PROGRAMS / name


@pytest.fixture(scope="session")
def auxtrace_path(sanitizer_reports):
    return built("auxtrace")


@pytest.fixture(scope="session")
def auxtraced_path(sanitizer_reports):
    return built("auxtraced")


@pytest.fixture(scope="session")
def auxtrace(auxtrace_path):
    """The client: `auxtrace.run(ARGUMENT...)` and `auxtrace.json(ARGUMENT...)`."""
    return Client(auxtrace_path)


@pytest.fixture
def start_daemon(auxtraced_path):
    """`start_daemon(config="", flags=())` gives a Daemon, which is checked after the test."""
    with ExitStack() as daemons:
        yield lambda *arguments, **options: daemons.enter_context(
            Daemon(auxtraced_path, *arguments, **options)
        )


@pytest.fixture
def daemon(start_daemon):
    """A real daemon with the default configuration, listening on `daemon.socket`."""
    return start_daemon()


@pytest.fixture
def heap(tmp_path):
    """A HeapMeter. Name it before `start_daemon`, so that it outlives the daemon."""
    with HeapMeter(tmp_path) as meter:
        yield meter


@pytest.fixture(scope="session")
def traces():
    """The directory of the reference traces: emulated/, snapshots/, damaged/ and perf/."""
    return unpacked_traces() or pytest.skip(f"needs the reference traces of {SHARED}")


@pytest.fixture(scope="session")
def shared_tools():
    if not (SHARED / "tools").is_dir():
        pytest.skip(f"needs the tools of {SHARED}")
    return SHARED / "tools"
