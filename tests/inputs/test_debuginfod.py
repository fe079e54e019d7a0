"""Downloads by build ID, from servers that these tests start on loopback."""

import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

from common import KERNEL_INSTRUCTIONS, missing
from support.daemon import wait_until
from support.paths import ROOT
from writer.elf import Elf

KERNEL = "-k", "symfs/vmlinux"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def port():
    """A socket on loopback that is bound, and does not listen."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def url_of(bound):
    return f"http://127.0.0.1:{bound.getsockname()[1]}"


def serves(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()
    except OSError:
        return False
    return True


def listeners(number):
    """The addresses with this local port, as /proc writes them."""
    rows = (
        row for table in Path("/proc/net").glob("tcp*") for row in table.read_text().split("\n")
    )
    ends = (row.split()[1].split(":") for row in rows if ":" in row)
    return {address for address, port in ends if int(port, 16) == number}


@pytest.fixture
def server(run, recording, port):
    """Debian's debuginfod, with a stripped program and its debug file."""
    program = shutil.which("debuginfod") or pytest.skip("needs debuginfod")
    Path("served").mkdir()
    for option, name in ("--only-keep-debug", "app.debug"), ("--strip-all", "app"):
        command = ["aarch64-linux-gnu-objcopy", option, "symfs/bin/app", f"served/{name}"]
        subprocess.run(command, check=True)
    url, number = url_of(port), port.getsockname()[1]
    port.close()
    command = [program, "-F", "-d", ":memory:", "-c", "1", "-p", str(number), "served"]
    shim = ["cc", "-shared", "-fPIC", ROOT / "tests/programs/loopback_only.c", "-o", "loopback.so"]
    subprocess.run(shim, check=True)
    command = ["env", "LD_PRELOAD=./loopback.so", *command]
    build_id = Elf(Path("served/app").read_bytes(), "app").build_id().hex()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            for kind in "executable", "debuginfo":
                wait_until(lambda: serves(f"{url}/buildid/{build_id}/{kind}"), "it has scanned")
            assert listeners(number) <= {"0100007F", "0000000000000000FFFF00000100007F"}
            yield url
        finally:
            child.kill()


def test_a_program_and_its_symbols_are_downloaded(samples, decode, server, monkeypatch):
    plain = samples("perf.data", "--symfs", "symfs")
    assert samples("perf.data", *KERNEL, "--debuginfod", server) == plain
    monkeypatch.setenv("DEBUGINFOD_URLS", server)
    status = decode("perf.data")
    assert missing(status) == ["[kernel.kallsyms]"]
    assert "warning" not in status["stderr"]
    assert "/bin/app" in missing(decode("perf.data", "--debuginfod", ""))


@pytest.mark.parametrize("listens, cause", [(False, "refused"), (True, "too slow")])
def test_a_server_that_fails_gives_one_warning_and_gaps(
    decode, recording, port, monkeypatch, listens, cause
):
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
    if listens:
        port.listen()
    status = decode(recording, *KERNEL, "--debuginfod", url_of(port))
    (warning,) = (line for line in status["stderr"].splitlines() if "warning" in line)
    assert f"without debuginfod at {url_of(port)}" in warning and cause in warning
    assert status["gaps"]["missing_image"] > 0
    assert status["instructions"] == KERNEL_INSTRUCTIONS
