"""What Linux perf itself writes, and how it reads the forms that the other tests write."""

import base64
import ctypes
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from common import SYMFS
from forms import PerfFile
from support.tiers import slow
from testbed.paths import ROOT
from testbed.reference import peer
from tracegen.elf import Elf
from tracegen.perfdata import Record
from two_cpus import MIGRATING, write


@pytest.fixture(scope="session", params=["installed", *slow("newest")])
def each_perf(request, perf):
    if request.param == "installed":
        return Path(perf)
    return peer("perf") or pytest.skip("needs the newest perf, in $AUXTRACE_PEERS")


@pytest.mark.parametrize("options", [[], ["--build-ids"], ["--buildid-all"]])
def test_what_perf_inject_writes_gives_the_plain_samples(samples, perf, options):
    write()
    plain = samples("perf.data", *SYMFS)
    command = [perf, "inject", *options, "-i", "perf.data", "-o"]
    subprocess.run([*command, "other.data"], check=True)
    assert samples("other.data", *SYMFS) == plain
    assert samples("-", *SYMFS, piped=subprocess.check_output([*command, "-"])) == plain


@pytest.mark.parametrize("options", [["--buildid-mmap", "-z"], *slow([], ["--buildid-mmap"])])
def test_every_mapping_of_code_that_perf_records_is_sent(run, relay, perf, options):
    command = [perf, "record", "-N", "-e", "cpu-clock", *options, "-o", "-", "true"]
    recorded = subprocess.run(command, capture_output=True)
    if recorded.returncode != 0:
        pytest.skip("needs the right to run perf record")
    command = [perf, "script", "--show-mmap-events", "-i", "-"]
    listing = subprocess.run(command, input=recorded.stdout, capture_output=True).stdout.decode()
    expected = set(re.findall(r"PERF_RECORD_MMAP2? \S+ \[(0x\w+)\(", listing))
    content = write()
    metadata = content.records[content.index(Record.AUXTRACE_INFO)]
    with relay:
        piped = recorded.stdout[:16] + metadata + recorded.stdout[16:]
        run("push", "-", *SYMFS, "--socket", relay.path, "--base64", piped=piped)
    sent = [record for call in relay.parameters("AddSideband") for record in call["records"]]
    assert {record.get("address") for record in sent} >= expected != set()


@pytest.mark.parametrize("form", ["pipe", "zstd"])
def test_perf_reads_our_forms_as_it_does_the_plain_one(run, perf, form):
    def sideband(data):
        Path("other.data").write_bytes(data)
        command = [perf, "script", "-i", "other.data", "--show-mmap-events", "--show-task-events"]
        return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout

    content = write()
    for kind in Record.AUXTRACE_INFO, Record.AUXTRACE:
        content = content.mapped(kind, lambda _: [])
    plain = sideband(content.as_file())
    assert b"/bin/tool" in plain
    compressed = content.compressed(81, piece_size=4096)
    assert sideband(content.as_pipe() if form == "pipe" else compressed.as_file()) == plain


@pytest.mark.parametrize("protocol", ["etm4", "ete"])
@pytest.mark.parametrize("options", ["", "task", "task sample-cpu", "per-thread", "perf-6.1"])
def test_perf_reads_the_writers_records(run, each_perf, options, protocol):
    content = write(options, protocol, MIGRATING)
    for kind in Record.AUXTRACE_INFO, Record.AUXTRACE:  # not every perf is built to read these
        content = content.mapped(kind, lambda _: [])
    Path("other.data").write_bytes(content.as_file())
    dump = subprocess.check_output([each_perf, "report", "-D", "-i", "other.data"], text=True)
    assert re.findall(r"^(\d+) \d+ .*RECORD_ITRACE_START pid: 100", dump, re.MULTILINE)[0] == "2"
    (mapping,) = re.findall(r"^(\d+) 1\d\d\d .*RECORD_MMAP2 100/100.* /bin/app", dump, re.MULTILINE)
    assert (mapping == "2") == (options not in ("task", "per-thread"))
    build_id = Elf(Path("symfs/bin/app").read_bytes(), "app").build_id().hex()
    assert (f"<{build_id}>" in dump) == (options != "perf-6.1")


@pytest.mark.slow
def test_every_record_that_perf_compresses_is_read(run, perf):
    command = [perf, "record", "-z", "-N", "-e", "cpu-clock:u", "-F", "9000", "-m", "2"]
    command += ["-o", "perf.data"]
    workload = sys.executable, "-c", "sum(range(3_000_000))"
    if subprocess.run([*command, *workload], capture_output=True).returncode != 0:
        pytest.skip("needs the right to run perf record")
    count = subprocess.run(
        [perf, "script", "-i", "perf.data", "-F", "ip"], capture_output=True
    ).stdout.count(b"\n")
    assert count > 0
    assert f"but {count} samples of cpu-clock" in run("status", "-i", "perf.data", status=1).stderr


# The manual's commands, with a software event that has the trace event's name.

MANUAL = (ROOT / "docs/recording.md").read_text()
NEEDS_HARDWARE = {"-S", "--filter"}


class Manual:
    """Runs commands in the current directory. `images` has what auxtrace last sent, by path."""

    def __init__(self, perf, run, relay):
        self.perf, self.run, self._relay = perf, run, relay
        self.images = {}
        content = write()
        self._metadata = content.records[content.index(Record.AUXTRACE_INFO)]
        os.remove("perf.data")

    def record(self, words):
        """Adds what perf would for a trace event: all build IDs, and the trace units."""
        command = [self.perf, "record", "--buildid-all", *words]
        if "-" in words:
            output = subprocess.check_output(command)
            return output[:16] + self._metadata + output[16:]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        path = Path("perf.data/data" if "--kcore" in words else "perf.data")
        content = PerfFile(path.read_bytes())
        content.features[18] = bytes(8)  # an index of no trace, which makes perf archive take all
        path.write_bytes(content.changed([self._metadata, *content.records]).as_file())

    def push(self, *arguments, piped=b""):
        with self._relay:
            self.run("push", *arguments, "--socket", self._relay.path, "--base64", piped=piped)
        calls = [call for call in self._relay.parameters("AddImage") if "bytes" in call]
        self.images = {call["path"]: base64.b64decode(call["bytes"]["data"]) for call in calls}

    def follow(self, block):
        for line in block.strip().splitlines():
            words = shlex.split(line)
            if words[:2] == ["perf", "record"]:
                self.record(words[2:])
            elif words[:2] == ["perf", "archive"]:
                # An unpacked perf would look for its script, and then itself, in the wrong place.
                unpacked = self.perf.parent.parent / "root/usr/lib/perf-core/perf-archive"
                command = ["bash", unpacked] if unpacked.exists() else [self.perf, "archive"]
                path = {"PATH": f"{self.perf.parent}:{os.environ['PATH']}"}
                subprocess.run([*command, *words[2:]], env=os.environ | path, check=True)
            elif words[:3] == ["auxtrace", "status", "-i"]:
                self.run(*words[1:])
                self.push(*words[3:])
            else:
                subprocess.run(line, shell=True, check=True)


@pytest.fixture
def manual(each_perf, run, relay, tmp_path, monkeypatch):
    pmu = tmp_path / "sys/bus/event_source/devices/cs_etm"
    for name in "format", "sinks":
        (pmu / name).mkdir(parents=True)
    (pmu / "type").write_text("1\n")  # software, whose event 0 is the CPU's clock
    (pmu / "sinks/tmc_etr0").write_text("0x1\n")
    for name in "devices", "kernel":
        (tmp_path / "sys" / name).symlink_to(f"/sys/{name}")
    shutil.copy(shutil.which("true"), "program")
    probe = [each_perf, "record", "-N", "-e", "cpu-clock", "-a", "-o", "-", "true"]
    if subprocess.run(probe, capture_output=True).returncode != 0:
        pytest.skip("needs the right to run perf record -a")
    monkeypatch.setenv("SYSFS_PATH", str(tmp_path / "sys"))
    return Manual(each_perf, run, relay)


def own_vdso():
    ((start, end),) = re.findall(r"(\w+)-(\w+) .*\[vdso\]", Path("/proc/self/maps").read_text())
    return ctypes.string_at(int(start, 16), int(end, 16) - int(start, 16))


def table_commands():
    commands = re.findall(r"\| `perf record (.*)` \|$", MANUAL, re.MULTILINE)
    return [command for command in commands if NEEDS_HARDWARE.isdisjoint(command.split())]


@pytest.mark.slow
@pytest.mark.parametrize("command", table_commands())
def test_the_manuals_recordings_have_their_code_on_the_traced_machine(manual, command):
    words = shlex.split(command.replace("PID", str(os.getpid())))
    if not os.access("/proc/kcore", os.R_OK):
        words = [word for word in words if word != "--kcore"]
    manual.record(words)
    shutil.rmtree(".debug", ignore_errors=True)  # perf 6.1's copy of the vdso
    if "-a" in words:  # an empty symfs leaves out the files of every other process
        os.mkdir("empty")
        manual.push("perf.data", "--symfs", "empty")
    else:
        manual.push("perf.data")
        program = os.path.realpath(sys.executable if "-p" in words else "program")
        assert manual.images[program] == Path(program).read_bytes()
    assert manual.images["[vdso]"] == own_vdso()


@pytest.mark.slow
def test_a_pipe_has_the_vdso_of_a_program_that_has_gone(manual):
    manual.push("-", piped=manual.record(["-e", "cs_etm//u", "-o", "-", "./program"]))
    assert manual.images["[vdso]"] == own_vdso()


@pytest.mark.slow
@pytest.mark.parametrize("heading", ["On another machine", "Without auxtrace"])
def test_the_manuals_ways_to_another_machine(manual, heading, monkeypatch):
    (section,) = [text for text in MANUAL.split("\n### ") if text.startswith(heading)]
    here, there = re.findall(r"(?:^    .*\n)+", section, re.MULTILINE)
    if "perf record" not in here:
        manual.record(shlex.split(table_commands()[0]))
    manual.follow(here)
    program, content = os.path.realpath("program"), Path("program").read_bytes()
    os.remove(program)
    os.renames("trace.tar.gz", "other/trace.tar.gz")
    monkeypatch.chdir("other")
    monkeypatch.setenv("HOME", os.getcwd())
    *unpacking, decoding = there.splitlines()
    manual.follow("\n".join(unpacking))
    recording = PerfFile(Path("perf.data").read_bytes())
    recording.features[3] = recording.features[3][:4] + b"~" + recording.features[3][5:]  # the host
    Path("perf.data").write_bytes(recording.as_file())
    manual.push("perf.data")
    assert manual.images.keys().isdisjoint({program, "[vdso]"})
    manual.follow(decoding)
    assert (manual.images[program], manual.images["[vdso]"]) == (content, own_vdso())
    assert any("/libc" in path for path in manual.images)


@pytest.mark.parametrize("form", ["file", *slow("pipe")])
def test_a_reference_recording_in_the_form_of_perf_7_2(decode, traces, shared_tools, form):
    source = traces / "emulated/calls-trbe"
    reshape = [sys.executable, shared_tools / "reshape", "perf72", source]
    piped = subprocess.check_output([*reshape, "-" if form == "pipe" else "out/reshaped"])
    symfs = "--symfs", traces / "emulated/symfs"
    status = decode("-" if form == "pipe" else "out/reshaped", *symfs, piped=piped)
    totals = json.loads((source / "manifest.json").read_text())["totals"]
    for count in "instructions", "branches", "exceptions":
        assert status[count] == totals[count]
    assert status["missing_images"] == []
