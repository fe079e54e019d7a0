"""Code that a process compiles as it runs: jitdump files and perf-PID.map."""

import ctypes
import mmap
import os
import random
import struct
import subprocess
from pathlib import Path

import pytest

from common import SYMFS, assert_no_crash, damaged, missing, patched
from forms import PerfFile, renamed
from tracegen.perfdata import Clock, Record
from tracegen.scenario import Scenario

ADDRESS = 0x7000000
CREATED, REWRITTEN = 2000, 50000
"""When the dump is mapped, and when `second` takes the place of `first`."""
SCENARIO = """
program app
main:
    blr x0
    b.eq main

library one at={address:#x} later
first: nop; b.eq first; ret

library two at={address:#x} later
second: b.eq second; nop; nop; ret

library dump at=0x9000000 later
unused: ret

events
    process {pid} app; switch {pid}
    time {created}; mmap dump; mmap one
    start main; indirect first; taken; not-taken; taken
    time {rewritten}; mmap two
    indirect second; taken; not-taken; not-taken
"""


class Program:
    """Records two libraries in turn at one address, and then disguises them as JIT code."""

    def __init__(self, samples, pid=200, address=ADDRESS, options="", only_first=False):
        text = SCENARIO.format(pid=pid, address=address, created=CREATED, rewritten=REWRITTEN)
        text = text.partition(f"time {REWRITTEN}")[0] if only_first else text
        walker = Scenario(f"options attached {options}\n{text}").write("etm4", Path())
        self.code = {image.name: image.code[:-4] for image in walker.images}
        self.samples = samples
        self.plain = self.flow()
        self.content = PerfFile(Path("perf.data").read_bytes())

    def disguise(self, dump_path, memory=b"//anon"):
        def rename(data):
            name = data[72:-32].rstrip(b"\0")
            new = {b"/lib/one": memory, b"/lib/two": memory, b"/lib/dump": dump_path}
            return [renamed(data, new.get(name, name))] if new.get(name, name) else []

        self.content = self.content.mapped(Record.MMAP2, rename)
        Path("perf.data").write_bytes(self.content.as_file())

    def flow(self, source="perf.data", **keywords):
        (thread,) = self.samples(source, *SYMFS, itrace="b", **keywords).values()
        keys = "type", "ip", "sym", "symoff", "addr", "addr_sym"
        return [[sample.get(key) for key in keys] for sample in thread]


def entry(kind, time, body):
    return struct.pack("<IIQ", kind, 16 + len(body), time) + body


def load(time, index, name, code, address=ADDRESS):
    fields = struct.pack("<II4Q", 1, 1, address, address, len(code), index)
    return entry(0, time, fields + name.encode() + b"\0" + code)


def jitdump(created, *entries, flags=0):
    return struct.pack("<6IQQ", 0x4A695444, 1, 40, 183, 0, 1, created, flags) + b"".join(entries)


def both(program, clock=lambda time: time + 10**12, flags=0):
    first = load(clock(CREATED + 5), 1, "first", program.code["one"])
    second = load(clock(REWRITTEN + 1), 2, "second", program.code["two"])
    return jitdump(clock(CREATED + 1), first, entry(2, 0, bytes(19)), second, flags=flags)


@pytest.fixture
def program(samples):
    program = Program(samples)
    program.disguise(b"/run/jit-1.dump")
    os.mkdir("symfs/run")
    return program


def test_jit_code_is_a_named_gap_until_its_dump_is_there(program, decode):
    status = decode("perf.data", *SYMFS)
    assert missing(status) == ["//anon"]
    assert "/run/jit-1.dump is missing" in status["stderr"]
    assert "supply it with a jitdump" in status["stderr"]
    assert ["gap", hex(ADDRESS)] in [sample[:2] for sample in program.flow()]


@pytest.mark.parametrize("place", ["symfs/run/jit-1.dump", "jit-1.dump"])
def test_a_jitdump_gives_the_code_of_each_moment(program, place):
    Path(place).write_bytes(both(program))
    assert {"first", "second"} <= {sample[2] for sample in program.plain}
    assert program.flow() == program.plain


@pytest.mark.parametrize("memory", [b"/memfd:doublemapper (deleted)", b"[heap]", b"/SYSV00000000"])
def test_a_jitdump_gives_the_code_of_any_memory_with_no_file(samples, memory):
    program = Program(samples)
    program.disguise(b"/run/jit-1.dump", memory)
    Path("jit-1.dump").write_bytes(both(program))
    assert program.flow() == program.plain


def test_a_jitdump_on_the_hardware_counter_and_from_a_pipe(program):
    Path("symfs/run/jit-1.dump").write_bytes(both(program, Clock().counter, flags=1))
    assert program.flow() == program.flow("-", piped=program.content.as_pipe()) == program.plain


def test_a_function_that_moves_keeps_its_code(program):
    size = len(program.code["two"])
    move = struct.pack("<II5Q", 1, 1, ADDRESS, 0x5000, ADDRESS, size, 2)
    first = load(CREATED, 1, "first", program.code["one"])
    second = load(CREATED, 2, "second", program.code["two"], address=0x5000)
    dump = jitdump(CREATED + 1, first, second, entry(1, REWRITTEN + 1, move))
    Path("jit-1.dump").write_bytes(dump)
    assert program.flow() == program.plain


def test_rewritten_code_that_cannot_be_dated_is_a_gap(samples, decode):
    program = Program(samples)
    program.disguise(b"/run/jit-1.dump")
    program.content = program.content.mapped(Record.TIME_CONV, lambda _: [])
    Path("perf.data").write_bytes(program.content.as_file())
    Path("jit-1.dump").write_bytes(both(program, Clock().counter, flags=1))
    assert missing(decode("perf.data", *SYMFS)) == ["[anon:rewritten]"]


def test_a_damaged_jitdump_is_located_and_never_crashes(program, decode, run):
    whole = both(program)
    offset = whole.index(entry(2, 0, bytes(19)))
    Path("jit-1.dump").write_bytes(patched(whole, offset + 4, "<I", 3))
    assert f"jit-1.dump: damaged at offset {offset}" in decode("perf.data", *SYMFS)["stderr"]
    assert program.flow()[:4] == program.plain[:4]
    generator = random.Random(1)
    for _ in range(25):
        Path("jit-1.dump").write_bytes(damaged(whole, generator))
        assert_no_crash(run("samples", "-i", "perf.data", *SYMFS))


def test_a_map_names_the_gap(samples, decode):
    program = Program(samples, only_first=True)
    program.disguise(b"")
    Path("perf-200.map").write_text(f"junk\n{ADDRESS:x} c LFoo;::bar (I)V\r\n0x10 0x4 other\n")
    assert ["gap", hex(ADDRESS), "LFoo;::bar (I)V", 0] in [sample[:4] for sample in program.flow()]
    assert missing(decode("perf.data", *SYMFS)) == ["/tmp/perf-200.map"]


@pytest.mark.parametrize(
    "text",
    ["{} c it", "\ufeff{} c it\n", "{}\tc\tit\n", "0x{} 0xc it\n10 4 b", "10 4 {1}\n{0} c it\n"],
)
def test_a_map_as_people_write_it(samples, text):
    program = Program(samples, only_first=True)
    program.disguise(b"")
    Path("perf-200.map").write_text(text.format(f"{ADDRESS:x}", "long" * 100_000))
    assert ["gap", hex(ADDRESS), "it", 0] in [sample[:4] for sample in program.flow()]


def test_a_map_with_carriage_returns_for_line_ends_gets_a_warning(samples, run):
    Program(samples, only_first=True).disguise(b"")
    Path("perf-200.map").write_text(f"{ADDRESS:x} c its_name\r10 4 other\r")
    result = run("samples", "-i", "perf.data", *SYMFS)
    assert result.stderr.count("perf-200.map: skipping lines with a carriage return") == 1
    assert "its_name" not in result.stdout


def test_a_map_of_a_running_process_leads_to_its_code(samples):
    if subprocess.run(["head", "-c0", f"/proc/{os.getpid()}/mem"]).returncode != 0:
        pytest.skip("needs the right to read another process's memory")
    access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    with mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, access) as memory:
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        program = Program(samples, os.getpid(), address, only_first=True)
        program.disguise(b"")
        memory.write(program.code["one"])
        os.mkdir("symfs/tmp")
        Path(f"symfs/tmp/perf-{os.getpid()}.map").write_text(f"{address:x} c first\n")
        assert program.flow("-", piped=program.content.as_pipe()) == program.plain
