"""Where the kernel's code comes from: vmlinux, kcore, modules, what it makes, and a guest's."""

import gzip
import lzma
import os
import struct
import subprocess
from pathlib import Path

import pytest

from common import SYMFS, missing, objcopy, patched
from forms import KSYMBOL, TEXT_POKE, PerfFile, build_id_entry, padded, record, zstd
from tracegen.images import KERNEL_ADDRESS, assemble_kernel
from tracegen.perfdata import Record
from tracegen.scenario import Scenario
from tracegen.walker import Walker

KERNEL_NAME = "[kernel.kallsyms]"
EXTRA = "extra: nop; b.eq extra; nop; ret"
SCENARIO = """
options attached perf-6.1 {options}

program app
main:
    svc #0
    b.eq main

kernel at={address:#x}
svc_vector:
    blr x1
    isb
  patched:
    eret
irq_vector: nop; isb; eret
fault_vector: nop; isb; eret
.balign 4096
extra: nop; b.eq extra; nop; ret

events
    start main
    repeat 2: svc; indirect extra; taken; not-taken; eret; taken
"""
INSTRUCTIONS, EXTRA_INSTRUCTIONS = 22, 12


class Machine:
    """A recording whose kernel has a last function, `extra`, that tests can give to another."""

    def __init__(self, address=KERNEL_ADDRESS, options=""):
        walker = Scenario(SCENARIO.format(address=address, options=options)).write("etm4", Path())
        (self.kernel,) = (image for image in walker.images if image.role == "kernel")
        self.extra = self.kernel.labels["extra"]
        self.extra_code = self.kernel.code[self.extra - address :][:16]
        self.content = PerfFile(Path("perf.data").read_bytes())

    def change_mapping(self, *values):
        """Replaces the address, size and offset of the kernel's record."""
        self.content = self.content.mapped(
            Record.MMAP, lambda data: [patched(data, 16, "<3Q", *values)]
        )
        self.add()

    def end_before_extra(self):
        self.change_mapping(self.kernel.address, 4096, self.kernel.address)

    def add(self, kind=None, body=b"", misc=1):
        """Adds a record from before the trace, and writes the recording."""
        if kind:
            added = record(kind, padded(body) + struct.pack("<iiQQQ", 0, 0, 1, 0, 2), misc)
            self.content.records.insert(self.content.index(Record.ITRACE_START), added)
        Path("perf.data").write_bytes(self.content.as_file())

    def add_mapping(self, name, address, size, offset=0, misc=1):
        self.add(Record.MMAP, struct.pack("<iiQQQ", -1, 0, address, size, offset) + name, misc)

    def add_symbol(self, name):
        self.add(KSYMBOL, struct.pack("<QIHH", self.extra, 16, 1, 0) + name.encode() + b"\0")

    def write_kcore(self, directory, shift=0, extra_name="extra"):
        """As perf's copy: one segment for the text, and one for what is loaded later."""
        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        parts = (self.kernel.address, self.kernel.code[:4096]), (self.extra, self.extra_code)
        header = struct.pack("<4s3B9xHHI", b"\x7fELF", 2, 1, 1, 4, 183, 1)
        header += struct.pack("<3QI6H", 0, 64, 0, 0, 64, 56, len(parts), 0, 0, 0)
        for index, (address, data) in enumerate(parts):
            place = 4096 * (index + 1), address + shift, 0, len(data), len(data), 4096
            header += struct.pack("<II6Q", 1, 7, *place)
        pages = [header, *(data for _, data in parts)]
        (directory / "kcore").write_bytes(b"".join(page.ljust(4096, b"\0") for page in pages))
        labels = {name: at for name, at in self.kernel.labels.items() if name != "patched"}
        lines = [f"{at + shift:x} T {name}\n" for name, at in labels.items()]
        text = "".join(reversed(lines)).replace(" extra", f" {extra_name}\t[module]")
        (directory / "kallsyms").write_text(f"{text}{self.extra + 4:x} d data\n")


@pytest.fixture
def machine(run):
    return Machine()


@pytest.fixture
def flow(samples):
    """Each sample's addresses and symbols, and apart from those the images that it names."""

    def flow(*options, source="perf.data"):
        (thread,) = samples(source, *SYMFS, *options, itrace="b").values()
        keys = "type", "ip", "sym", "symoff", "addr", "addr_sym", "addr_symoff"
        flow.images = {sample.get("dso") for sample in thread} - {None, "/bin/app"}
        return [[sample.get(key) for key in keys] for sample in thread]

    return flow


def test_vmlinux_follows_the_kernel_under_kaslr(run, flow):
    Machine()
    os.rename("symfs/vmlinux", "as-linked")
    machine = Machine(KERNEL_ADDRESS + 0x5A00000)
    plain = flow()
    os.remove("symfs/vmlinux")
    del machine.content.features[2]  # the two links have different build IDs
    machine.add()
    assert flow("-k", "as-linked") == plain != flow()


def test_a_stripped_vmlinux_follows_it_too(run, decode):
    Machine()
    Path("head").write_bytes(bytes(4))
    head = "--add-section=.head.text=head", f"--change-section-address=.head.text={KERNEL_ADDRESS}"
    objcopy("--strip-all", *head, "symfs/vmlinux", "stripped")
    machine = Machine(KERNEL_ADDRESS + 0x5A00000)
    os.remove("symfs/vmlinux")
    del machine.content.features[2]
    machine.add()
    assert decode("perf.data", *SYMFS, "-k", "stripped")["instructions"] == INSTRUCTIONS


def test_code_before_the_start_of_simpleperfs_mapping_is_the_kernels(machine, flow):
    plain = flow()
    add = f"--add-symbol=_stext=.text:{machine.extra - machine.kernel.address},global"
    objcopy(add, "symfs/vmlinux")
    machine.content = machine.content.mapped(Record.MMAP, lambda _: [])
    machine.add_mapping(b"[kernel.kallsyms]_stext\0", machine.extra, 2**64 - 1 - machine.extra)
    assert flow() == plain


def test_the_kernels_build_id_may_be_listed_under_its_vmlinux(machine, decode):
    machine.content.features[2] = build_id_entry("/build/vmlinux", b"\xab" * 20, mode=1)
    machine.content.features[2] += build_id_entry("/m.ko.xz", b"\xcd" * 20, mode=1)
    machine.add()
    status = decode("perf.data", *SYMFS)
    assert f"but {'ab' * 20} was traced" in status["stderr"]
    assert missing(status) == [KERNEL_NAME]


def test_kallsyms_reveals_a_hidden_address(machine, flow, decode):
    plain = flow()
    machine.write_kcore("copy")
    machine.change_mapping(0, 2**64 - 1, 0)
    status = decode("perf.data", *SYMFS, "-k", "symfs/vmlinux")
    assert "hides the kernel's address" in status["stderr"]
    assert missing(status) == [KERNEL_NAME]
    assert flow("--kallsyms", "copy/kallsyms") == plain


@pytest.mark.parametrize(
    "directory, source, options",
    [
        ("recording/kcore_dir", "recording", []),
        ("recording/kcore_dir", "recording/data", []),
        ("copy", "perf.data", ["--kcore", "copy/kcore"]),
        (".debug/[kernel.kcore]/{id}/2026010112000000", "perf.data", []),
    ],
)
def test_kcore_is_preferred_for_the_kernel_and_modules(machine, flow, directory, source, options):
    plain = flow()
    machine.end_before_extra()
    machine.add_mapping(b"[module]\0", machine.extra, 8192)
    machine.write_kcore(directory.format(id=machine.kernel.elf.build_id().hex()))
    os.makedirs("recording", exist_ok=True)
    os.link("perf.data", "recording/data")
    unpatched = machine.kernel.elf.data.replace(machine.kernel.code[:16], bytes(16))
    Path("symfs/vmlinux").write_bytes(unpatched)
    assert flow(*options, source=source) == plain
    assert flow.images == {KERNEL_NAME, "[module]"}


def test_kcore_of_another_boot_is_refused(machine, decode):
    machine.write_kcore("copy", shift=0x200000)
    status = decode("perf.data", *SYMFS, "--kcore", "copy/kcore")
    assert "not using copy/kcore: it is from another boot" in status["stderr"]
    assert status["instructions"] == INSTRUCTIONS


@pytest.mark.parametrize(
    "recorded, stored, pack",
    [
        ("m.ko", "m.ko", bytes),
        ("m.ko.gz", "m.ko.gz", gzip.compress),
        ("m.ko.xz", "m.ko.xz", lzma.compress),
        ("m.ko", "m.ko.zst", zstd),
        ("m.ko.zst", "m.ko", bytes),
    ],
)
def test_modules(machine, flow, decode, recorded, stored, pack):
    plain = flow()
    machine.end_before_extra()
    machine.add_mapping(f"/{recorded}\0".encode(), machine.extra, 4096)
    assert "--symfs or --kcore" in decode("perf.data", *SYMFS)["stderr"]
    source = f".global extra; .type extra, %function; {EXTRA}; .size extra, 16\n"
    subprocess.run(["aarch64-linux-gnu-as", "-o", "m.o"], input=source.encode(), check=True)
    Path("symfs", stored).write_bytes(pack(Path("m.o").read_bytes()))
    assert flow() == plain
    assert flow.images == {KERNEL_NAME, f"/{recorded}"}


@pytest.mark.parametrize("order", [list, reversed])
def test_a_module_ends_where_the_next_begins(machine, decode, order):
    machine.end_before_extra()
    for name, address in order([(b"[low]\0", machine.extra - 64), (b"[high]\0", machine.extra)]):
        machine.add_mapping(name, address, 8192)
    assert missing(decode("perf.data", *SYMFS)) == ["[high]"]


def test_a_text_poke_changes_the_code(machine, flow):
    plain = flow()
    call, nop = machine.kernel.code[4:8], struct.pack("<I", 0xD503201F)
    Path("symfs/vmlinux").write_bytes(machine.kernel.elf.data.replace(call, nop))
    assert flow() != plain
    machine.add(TEXT_POKE, struct.pack("<QHH", machine.kernel.address + 4, 4, 4) + nop + call)
    assert flow() == plain


def bpf_programs(address, code):
    data = struct.pack("<QI4x", address, len(code)) + code
    description = patched(bytes(232), 16, "<I4xQ", len(code), 16)
    description = patched(description, 104, "<IIQQ", 1, 1, 0, 8)
    return struct.pack("<IIIQ", 1, len(description), len(data), 0x19) + description + data


@pytest.mark.parametrize("source", ["recording", "kcore", "poke"])
def test_code_that_the_kernel_makes(machine, flow, decode, source):
    name = 'bpf_prog_6deef7357e7b4530_"odd'
    plain = [[name if field == "extra" else field for field in sample] for sample in flow()]
    machine.end_before_extra()
    machine.add_symbol(name)
    machine.write_kcore("kcore_dir", extra_name="an_earlier_program")
    status = decode("perf.data", *SYMFS)
    assert (missing(status), status["instructions"]) == ([name], INSTRUCTIONS - EXTRA_INSTRUCTIONS)
    if source == "recording":
        machine.content.features[25] = bpf_programs(machine.extra, machine.extra_code)
        machine.add()
    elif source == "kcore":
        machine.write_kcore("kcore_dir", extra_name=name)
    else:
        machine.add(TEXT_POKE, struct.pack("<QHH", machine.extra, 0, 16) + machine.extra_code)
    assert flow() == plain


@pytest.fixture
def guest(run, monkeypatch):
    """The recording's kernel runs at EL1, under a host that has other code at those addresses."""
    context = Walker._context
    monkeypatch.setattr(
        Walker, "_context", lambda self: context(self)._replace(exception_level=int(self.in_kernel))
    )
    machine = Machine(options="vmid")
    os.rename("symfs/vmlinux", "guest")
    Path("symfs/vmlinux").write_bytes(assemble_kernel("host: .rept 1100; b host; .endr").elf.data)
    del machine.content.features[2]
    machine.add()
    return machine


def test_a_guests_trace_is_never_read_against_the_hosts_kernel(guest, decode, flow):
    status = decode("perf.data", *SYMFS)
    assert missing(status) == ["[guest.kernel.kallsyms]"]
    assert "--guestvmlinux" in status["stderr"]
    assert "wrong_image" not in status["stderr"]
    assert decode("perf.data", *SYMFS, "--guestvmlinux", "guest")["instructions"] == INSTRUCTIONS
    assert "extra" in {sample[2] for sample in flow("--guestvmlinux", "guest")}
    assert flow.images == {"[guest.kernel.kallsyms]"}


def test_a_recorded_guest_kernel_is_found_by_its_anchor(guest, decode):
    Path("guest").write_bytes(
        assemble_kernel(SCENARIO.split("#x}")[1].split("events")[0], 1 << 63).elf.data
    )
    address, guest_kernel = guest.kernel.address, 4
    guest.add_mapping(b"[guest.kernel.kallsyms]_text\0", address, 8192, address, guest_kernel)
    assert decode("perf.data", *SYMFS, "--guestvmlinux", "guest")["instructions"] == INSTRUCTIONS


def test_the_host_keeps_its_own_kernel_beside_a_guests(run, flow):
    Machine(options="vmid")
    plain = flow()
    Path("guest").write_bytes(assemble_kernel("guest: .rept 1100; b guest; .endr").elf.data)
    assert flow("--guestvmlinux", "guest") == plain
