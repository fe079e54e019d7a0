"""The vdso comes from this machine's memory only if the recording is from this machine."""

import base64
import ctypes
import os
import re
import struct
import subprocess
import time
from pathlib import Path

import pytest

from common import INSTRUCTIONS, PROGRAM, missing, objcopy
from forms import PerfFile
from tracegen.config import Config
from tracegen.elf import Elf
from tracegen.perfdata import Origin, PerfData
from tracegen.scenario import Scenario

HOST, RELEASE, ARCHITECTURE, CPU_ID, MEMORY = 3, 4, 6, 9, 10
GONE = 2**22 + 1
"""No process has this pid."""
KERNEL_ID = bytes(range(20))


def text(value):
    return struct.pack("<I128s", 128, value.encode())


@pytest.fixture
def vdso():
    """This process's: its address and its bytes."""
    lines = re.findall(r"(\w+)-(\w+) .*\[vdso\]", Path("/proc/self/maps").read_text())
    if not lines:
        pytest.skip("needs a kernel that maps a vdso")
    start, end = (int(number, 16) for number in lines[0])
    return start, ctypes.string_at(start, end - start)


@pytest.fixture(autouse=True)
def sysfs(tmp_path, monkeypatch):
    """Gives the running kernel a known build ID, after another note, and the CPU an Arm ID."""
    notes = struct.pack("<III8s4s", 6, 3, 3, b"Linux", b"abc")
    notes += struct.pack("<III4s", 4, 20, 3, b"GNU") + KERNEL_ID
    midr = "devices/system/cpu/cpu0/regs/identification/midr_el1"
    for name, content in ("kernel/notes", notes), (midr, b"0x00000000413fd0c1\n"):
        (tmp_path / "sys" / name).parent.mkdir(parents=True)
        (tmp_path / "sys" / name).write_bytes(content)
    monkeypatch.setenv("SYSFS_PATH", str(tmp_path / "sys"))


@pytest.fixture
def sent(run, relay, vdso):
    """Records a vdso's mapping as perf would on this machine, and returns the images sent."""

    def sent(form, features={}, kernel=None, written=None, options=(), seconds=0, **mapping):
        mapping = {"pid": GONE, "start": 0x7F00000000, "size": len(vdso[1])} | mapping
        perf = PerfData(Config(), [0])
        if kernel:
            perf.kernel_mmap(0xFFFF800080000000, 4096, kernel)
        origin = Origin(mapping["pid"], mapping["pid"], seconds * 10**9 + 1)
        perf.mmap2(origin, mapping["start"], mapping["size"], 0, "[vdso]")
        perf.write(Path("perf.data"))
        content, own = PerfFile(Path("perf.data").read_bytes()), os.uname()
        memory = int(Path("/proc/meminfo").read_text().split()[1])
        content.features |= {HOST: text(own.nodename), RELEASE: text(own.release)}
        content.features |= {ARCHITECTURE: text(own.machine), MEMORY: struct.pack("<Q", memory)}
        content.features |= {CPU_ID: text("0x00000000410fd0c0")} | features
        content.features = {bit: value for bit, value in content.features.items() if value}
        Path("perf.data").write_bytes(content.as_file())
        if written:
            os.utime("perf.data", (written, written))
        source = "-" if form == "pipe" else "perf.data"
        with relay:
            run(
                "push",
                source,
                *options,
                "--socket",
                relay.path,
                "--base64",
                piped=content.as_pipe(),
            )
        calls = relay.parameters("AddImage")
        return [base64.b64decode(call["bytes"]["data"]) for call in calls if "bytes" in call]

    return sent


def before_boot():
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - 100


@pytest.mark.parametrize("form", ["file", "pipe"])
@pytest.mark.parametrize("kernel", [None, KERNEL_ID])
def test_the_traced_machine_has_the_vdso_of_a_process_that_has_gone(sent, vdso, form, kernel):
    assert sent(form, kernel=kernel) == [vdso[1]]


@pytest.mark.parametrize("form", ["file", "pipe"])
@pytest.mark.parametrize(
    "difference",
    [
        {"features": {HOST: text("another-host")}},
        {"features": {HOST: None}},
        {"features": {RELEASE: text("6.1.0-another")}},
        {"features": {RELEASE: None}},
        {"features": {ARCHITECTURE: text("another")}},
        {"features": {CPU_ID: text("0x00000000410fd490")}},
        {"features": {MEMORY: struct.pack("<Q", 4096)}},
        {"kernel": b"\xab" * 20},
        {"seconds": 10**9},
        {"size": 1 << 20},
        {"start": 0xF7000000},
    ],
    ids="host no-host release no-release architecture cpu memory build uptime size 32-bit".split(),
)
def test_no_other_machine_or_kernel_gets_it(sent, form, difference):
    assert sent(form, **difference) == []


def test_a_file_from_an_earlier_boot_needs_the_kernels_build_id(sent, vdso):
    assert sent("file", written=before_boot()) == []
    assert sent("file", written=before_boot(), kernel=KERNEL_ID) == [vdso[1]]


def test_a_live_pipe_that_names_no_host_takes_it_from_the_traced_process(sent, vdso):
    if subprocess.run(["head", "-c0", f"/proc/{os.getpid()}/mem"]).returncode != 0:
        pytest.skip("needs the right to read another process's memory")
    start, content = vdso
    assert sent("pipe", {HOST: None}, pid=os.getpid(), start=start) == [content]
    assert sent("pipe", {HOST: None}, pid=os.getpid(), start=start + (1 << 30)) == []
    assert sent("pipe", {HOST: text("another-host")}, pid=os.getpid(), start=start) == []


def test_the_symfs_comes_first_and_saved_code_has_the_vdso(sent, vdso):
    sent("file", options=["--save-code", "code"])
    assert sent("file", {HOST: text("another-host")}, options=["--symfs", "code"]) == [vdso[1]]
    Path("code/[vdso]").write_bytes(vdso[1] + b"other")
    assert sent("file", options=["--symfs", "code"])[0] == vdso[1] + b"other"


def test_a_packages_vdso_is_refused_if_the_kernel_patches_it(decode):
    scenario = PROGRAM.replace("program app", "program app unannounced at=0x7f00000000")
    walker = Scenario(scenario.replace("options", "options perf-6.1")).run("etm4")
    app = walker.images[0]
    place = app.address, 4096, app.file_offset
    walker.recording.perf.mmap2(Origin(100, 100), *place, "[vdso]", app.elf.build_id())
    walker.write(Path())
    build_id = Elf(app.elf.data, "app").build_id().hex()
    packaged = f"symfs/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    os.renames("symfs/bin/app", packaged)
    assert decode("perf.data", "--symfs", "symfs")["instructions"] == INSTRUCTIONS
    Path("sites").write_bytes(bytes(12))
    objcopy("--add-section=.altinstructions=sites", packaged)
    status = decode("perf.data", "--symfs", "symfs")
    assert missing(status) == ["[vdso]"] and "lacks the patches" in status["stderr"]
    os.renames(packaged, f".debug/.build-id/{build_id[:2]}/{build_id[2:]}/vdso")
    assert decode("perf.data", "--symfs", "symfs")["instructions"] == INSTRUCTIONS
