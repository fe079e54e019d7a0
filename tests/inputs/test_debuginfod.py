"""Downloads by build ID, from servers that these tests start on loopback."""

import json
import shutil
import socket
import subprocess
import threading
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from common import INSTRUCTIONS, KERNEL_INSTRUCTIONS, PROGRAM, USER_INSTRUCTIONS, missing, objcopy
from file_server import FileServer
from forms import PerfFile
from support.programs import build_preload
from support.tiers import slow
from testbed.daemon import wait_until
from testbed.varlink import TIMEOUT
from tracegen.elf import Elf
from tracegen.perfdata import Origin
from tracegen.scenario import Scenario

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
    command = ["env", "LD_PRELOAD=" + build_preload("loopback_only", Path()), *command]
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


@pytest.mark.parametrize("listens, cause", [(False, "refused"), *slow((True, "too slow"))])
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


@pytest.fixture
def files(run, recording):
    with FileServer() as server:
        yield server


def warnings(status):
    return [line for line in status["stderr"].splitlines() if "warning" in line]


def record_with_libraries(count):
    """Maps that many libraries before the program. Returns the URL paths of their downloads."""
    walker = Scenario(PROGRAM.replace("program app", "program app unannounced")).run("etm4")
    app, perf = walker.images[0], walker.recording.perf
    build_ids = [(index + 1).to_bytes(20, "big") for index in range(count)]
    for index, build_id in enumerate(build_ids):
        perf.mmap2(Origin(100, 100), 1 << 32 | index << 12, 4096, 0, f"/lib/{index}", build_id)
    perf.mmap2(Origin(100, 100), app.address, 4096, app.file_offset, app.path, app.elf.build_id())
    walker.write(Path())
    return {f"/buildid/{build_id.hex()}/executable" for build_id in build_ids}


@pytest.mark.slow
def test_one_slow_answer_costs_only_that_file_and_is_not_cached_as_a_miss(
    decode, files, monkeypatch
):
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "3")
    record_with_libraries(30)
    files.add("symfs/bin/app")
    files.held = {files.add("symfs/vmlinux"), files.add("symfs/vmlinux", "debuginfo")}
    status = decode("perf.data", "--debuginfod", files.url)
    assert missing(status) == ["[kernel.kallsyms]"]
    assert status["instructions"] == USER_INSTRUCTIONS
    assert warnings(status) and all("[kernel.kallsyms]" in line for line in warnings(status))
    files.release()
    assert decode("perf.data", "--debuginfod", files.url)["instructions"] == INSTRUCTIONS


@pytest.mark.unsanitized
def test_a_download_closes_no_other_threads_file(decode, files, monkeypatch):
    """libdebuginfod 0.188 closes a descriptor twice in each query."""
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "10")
    libraries = record_with_libraries(200)
    files.add("symfs/bin/app")
    monkeypatch.setenv("LD_PRELOAD", build_preload("slow_fclose", Path.cwd()))
    status = decode("perf.data", *KERNEL, "--debuginfod", files.url)
    assert (status["instructions"], warnings(status)) == (INSTRUCTIONS, [])
    assert libraries <= set(files.requests)


def test_a_broken_answer_costs_only_that_file(decode, files):
    files.add("symfs/bin/app")
    files.broken = {files.add("symfs/vmlinux")}
    assert missing(decode("perf.data", "--debuginfod", files.url)) == ["[kernel.kallsyms]"]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["perf.data", "-"])
def test_a_slow_server_gets_to_deliver_the_kernel(decode, files, source):
    files.add("symfs/bin/app")
    files.held = {files.add("symfs/vmlinux", "debuginfo")}
    threading.Timer(7, files.release).start()
    piped = PerfFile(Path("perf.data").read_bytes()).as_pipe()  # whose writer has gone by then
    status = decode(source, "--debuginfod", files.url, piped=piped)
    assert (status["instructions"], warnings(status)) == (INSTRUCTIONS, [])
    assert len(list(Path("downloads").glob("*/"))) == len(files.files)


@pytest.mark.slow
@pytest.mark.parametrize("passes_checks", [False, True])
def test_a_silent_server_is_not_asked_for_each_of_many_files(
    decode, files, monkeypatch, passes_checks
):
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
    files.held, files.holds_all = record_with_libraries(300), not passes_checks
    status = decode("perf.data", *KERNEL, "--debuginfod", files.url)
    assert 0 < len(files.requests) < 30
    assert f"without debuginfod at {files.url}: it is too slow" in warnings(status)[-1]
    assert len(warnings(status)) == (5 if passes_checks else 1)


@pytest.mark.slow
def test_a_silent_server_does_not_hide_a_living_one(decode, files, port, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "3")
    port.listen(128)
    record_with_libraries(12)
    files.add("symfs/vmlinux")
    files.add("symfs/bin/app")
    status = decode("perf.data", "--debuginfod", f"{url_of(port)} {files.url}")
    assert status["instructions"] == INSTRUCTIONS
    (warning,) = warnings(status)
    assert "one of the servers does not answer" in warning


def test_earlier_downloads_need_no_server(decode, files, port):
    files.add("symfs/vmlinux")
    files.add("symfs/bin/app")
    decode("perf.data", "--debuginfod", files.url)
    status = decode("perf.data", "--debuginfod", url_of(port))
    assert (status["instructions"], warnings(status)) == (INSTRUCTIONS, [])


@pytest.fixture
def live(auxtrace_path, files):
    """Gives a function that writes a round to an open pipe, and returns new symbols by image."""
    rounds = "    repeat 1000: buffer; drain; svc; eret; taken\n"
    Scenario(PROGRAM + rounds).write("etm4", Path())
    content = PerfFile(Path("perf.data").read_bytes())

    @contextmanager
    def live(*options):
        command = [auxtrace_path, "samples", "--json", "--itrace=i1", "-i", "-", *options]
        unwritten, seen = iter(content.rounds()), set()

        def read():
            for sample in map(json.loads, child.stdout):
                if sample["type"] == "instruction":
                    seen.add((sample["dso"], sample["sym"]))

        def feed_until(wanted):
            while wanted not in seen:
                child.stdin.write(next(unwritten))
                child.stdin.flush()
                reader.join(TIMEOUT / 1000)
            return seen

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*command, "--debuginfod", files.url], **pipes) as child:
            reader = threading.Thread(target=read)
            reader.start()
            try:
                child.stdin.write(content.pipe_start())
                yield feed_until
                files.release()
                child.stdin.close()
                assert child.wait(TIMEOUT) == 0
            finally:
                child.kill()
                reader.join()

    return live


IN_KERNEL, IN_PROGRAM = ("[kernel.kallsyms]", "svc_vector"), ("/bin/app", "work")


def strip_program():
    objcopy("--only-keep-debug", "symfs/bin/app", "app.debug")
    objcopy("--strip-all", "symfs/bin/app")


def test_a_live_pipe_goes_on_during_a_download_and_then_uses_it(live, files):
    files.add("symfs/bin/app")
    files.held = {files.add("symfs/vmlinux")}
    with live() as feed_until:
        assert IN_KERNEL not in feed_until(IN_PROGRAM)
        files.release()
        feed_until(IN_KERNEL)


def test_a_late_program_gets_its_symbols(live, files):
    strip_program()
    files.add("app.debug", "debuginfo")
    files.held = {files.add("symfs/bin/app")}
    with live(*KERNEL) as feed_until:
        feed_until(IN_KERNEL)
        files.release()
        feed_until(IN_PROGRAM)


def test_a_slow_debug_file_does_not_keep_code_from_a_live_pipe(live, files):
    strip_program()
    files.held = {files.add("app.debug", "debuginfo")}
    with live("--symfs", "symfs") as feed_until:
        feed_until(("/bin/app", None))


@pytest.mark.slow
def test_a_push_ends_although_a_download_does_not(run, decode, daemon, files):
    files.add("symfs/bin/app")
    files.held = {files.add("symfs/vmlinux")}
    piped = PerfFile(Path("perf.data").read_bytes()).as_pipe()
    result = run("push", "-", "--socket", daemon.socket, "--debuginfod", files.url, piped=piped)
    assert "missing image [kernel.kallsyms]" in result.stderr
    files.release()
    assert decode("perf.data", "--debuginfod", files.url)["instructions"] == INSTRUCTIONS
