"""What AddImage and AddSideband take, and their limits, through a real daemon."""

import base64
import contextlib
import os
import random
import struct

import pytest

from support.probe import BASE, PID, Probe
from support.programs import build
from testbed.agent import Capture, mmap
from testbed.varlink import VarlinkError, memory_file
from tracegen.images import assemble

NOP, RET = bytes.fromhex("1f2003d5"), bytes.fromhex("c0035fd6")
KERNEL = 0xFFFF800080000000
SYMTAB, RELA, SECTION_SIZE = 2, 4, 32


def places(samples):
    return [(s.get("reason", s.get("sym")), s.get("symoff")) for s in samples]


def refused(error, text=""):
    return pytest.raises(VarlinkError, match=f"org.auxtrace.{error}.*{text}")


def test_raw_memory_can_have_names(daemon):
    probe = Probe(daemon)
    symbols = [
        {"name": "last", "offset": 16},
        {"name": "__alias", "offset": 0},
        {"name": "beyond", "offset": 400},
        {"name": "sized", "offset": 8, "size": 4},
        {"name": "first", "offset": 0},
    ]
    probe.map("jit", BASE, 24, pid=PID)
    probe.send("AddImage", RET * 6, path="jit", format="raw", symbols=symbols)
    assert places(probe.at(range(0, 24, 4))) == [
        ("first", 0),
        ("first", 4),
        ("sized", 0),
        (None, None),
        ("last", 0),
        ("last", 4),
    ]


def test_names_need_no_code(daemon):
    probe = Probe(daemon)
    probe.map("perf.map", BASE, 64, offset=BASE, pid=PID)
    symbols = [{"name": "jitted", "offset": BASE + 16, "size": 16}]
    probe.send("AddImage", b"", base64=True, path="perf.map", format="raw", symbols=symbols)
    (gap,) = probe.at([20])
    assert (gap["reason"], gap["sym"], gap["symoff"]) == ("missing_image", "jitted", 4)
    assert [image["path"] for image in probe.status["missing_images"]] == ["perf.map"]


@pytest.mark.parametrize(
    "parameters, field",
    [
        ({}, "bytes"),
        ({"bytes": {"data": ""}, "symbols": []}, "symbols"),
        ({"bytes": {"data": ""}, "format": "raw", "debug": {"data": ""}}, "debug"),
        ({"bytes": {"data": ""}, "format": "raw", "symbols": [{"name": "f"}]}, "symbols[0].offset"),
    ],
)
def test_a_malformed_image_is_refused(daemon, parameters, field):
    with refused("InvalidField") as error:
        Capture(daemon.connect(), "c").call("AddImage", path="p", **parameters)
    assert error.value.parameters["field"] == field


def test_a_key_outlasts_its_capture(start_daemon):
    daemon = start_daemon("[user]\ncaptures = 1\n")
    first = Capture(daemon.connect(), "first")
    with refused("NoSuchImage"):
        first.call("AddImage", path="a", key="k")
    symbols = [{"name": "kept", "offset": 0}]
    first.send("AddImage", RET, path="a", key="k", format="raw", symbols=symbols)
    first.close()

    probe = Probe(daemon)
    assert [status["capture"] for status in daemon.call("GetStatus")["captures"]] == ["probe"]
    probe.map("b", BASE, 4, pid=PID)
    probe.call("AddImage", path="b", key="k")
    assert places(probe.at([0])) == [("kept", 0)]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be a second user")
def test_a_key_is_one_users(daemon):
    Capture(daemon.connect(), "c").send("AddImage", RET, path="a", key="k", format="raw")
    daemon.directory.chmod(0o755)
    os.seteuid(65534)
    try:
        connection = daemon.connect()
    finally:
        os.seteuid(0)
    with refused("NoSuchImage"):
        Capture(connection, "c").call("AddImage", path="a", key="k")


def capture_with_keys(daemon):
    """Its images take under three quarters of 1M, so it is not dropped before room is needed."""
    capture = Capture(daemon.connect(), "first")
    for key in "abc":
        capture.send("AddImage", key.encode() * 240_000, path=key, key=key, format="raw")
    return capture


def known_keys(capture, keys):
    known = ""
    for key in keys:
        with contextlib.suppress(VarlinkError):
            capture.call("AddImage", path=key, key=key)
            known += key
    return known


def test_the_least_recently_used_key_makes_room(start_daemon):
    daemon = start_daemon("[user]\nimage_bytes = 1M\n")
    capture = capture_with_keys(daemon)
    capture.call("AddImage", path="a", key="a")
    capture.close()

    capture = Capture(daemon.connect(), "second")
    capture.send("AddImage", b"d" * 400_000, path="d", format="raw")
    assert known_keys(capture, "abc") == "ac"


@pytest.mark.parametrize("section", ["user", "overall"])
def test_an_image_that_is_refused_costs_no_keys(start_daemon, section):
    capture = capture_with_keys(start_daemon(f"[{section}]\nimage_bytes = 1M\n"))
    with refused("LimitExceeded", rf"\[{section}\] image_bytes"):
        capture.send("AddImage", b"d" * 400_000, path="d", format="raw")
    assert known_keys(capture, "abc") == "abc"


@pytest.mark.parametrize("section", ["user", "overall"])
def test_keys_that_fill_the_limit_themselves_give_way(start_daemon, section):
    capture = Capture(start_daemon(f"[{section}]\nimage_bytes = 1M\n").connect(), "c")
    keys = [f"{number:04000}" for number in range(300)]
    for key in keys:
        capture.send("AddImage", RET, path="a", key=key, format="raw")
    capture.send("AddImage", b"d" * 400_000, path="d", format="raw")
    assert known_keys(capture, [keys[0], keys[-1]]) == keys[-1]


def test_images_count_once_against_their_limit(start_daemon):
    connection = start_daemon("[user]\nimage_bytes = 1M\n").connect()
    for name in "abcdef":
        Capture(connection, name).send("AddImage", bytes(400_000), path="p", format="raw")
    with refused("LimitExceeded", r"\[user\] image_bytes"):
        Capture(connection, "g").send("AddImage", bytes(700_000), path="p", format="raw")


def comm(tid, name="app", **fields):
    return {"type": "comm", "pid": tid, "tid": tid, "comm": name} | fields


def switch(position):
    return {"type": "switch_in", "pid": 1, "tid": 1 + position % 2, "cpu": 0, "position": position}


@pytest.mark.parametrize(
    "limit, record, watermark",
    [
        ("threads", lambda n: comm(n + 1), 0),
        ("threads", lambda n: comm(n + 1), 1 << 40),
        ("mappings", lambda n: mmap("lib", 4096 * n, 4096, 0) | {"pid": 1}, 0),
        ("mappings", lambda n: mmap("lib", 4096 * n, 4096, 0) | {"pid": 1}, 1 << 40),
        ("mappings", lambda n: comm(1, f"name {n}"), 0),
        ("mappings", lambda n: comm(1, f"name {n}"), 1 << 40),
        ("mappings", switch, 0),  # those before a watermark can be forgotten
    ],
)
def test_sideband_is_refused_past_its_limit(start_daemon, limit, record, watermark):
    capture = Capture(start_daemon(f"[user]\n{limit} = 1000\n").connect(), "c")
    capture.call("SetWatermarks", watermarks={"sideband": watermark})
    with refused("LimitExceeded", rf"\[user\] {limit} = 1000"):
        for accepted in range(0, 1100, 10):
            records = [{"position": 1} | record(accepted + n) for n in range(10)]
            capture.call("AddSideband", records=records)
    assert accepted >= 100
    assert capture.close()["state"] == "closed"


@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
def test_the_kernel_follows_the_exception_level(start_daemon, decoder):
    probe = Probe(start_daemon(flags=["--decoder", decoder]))
    for path, level, code in ("host", 2, RET + RET + RET), ("guest", 1, NOP + RET):
        probe.map(path, KERNEL, len(code), exception_level=level)
        probe.send("AddImage", code, path=path, format="raw")
    for level, offset in (2, 0), (1, 0), (2, 8), (1, 8):
        probe.visit([KERNEL + offset], level=level)
    ran = [sample.get("reason") or sample["dso"] for sample in probe.samples()]
    assert ran == ["host", "guest", "guest", "host", "missing_image"]


def poke(address, code, **fields):
    data = base64.b64encode(code).decode()
    return {"type": "poke", "address": hex(address), "data": data} | fields


@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
def test_a_poke_changes_later_code_and_keeps_its_names(start_daemon, decoder):
    probe = Probe(start_daemon(flags=["--decoder", decoder]), naming={"insn": True})
    probe.map("kernel", KERNEL, 20)
    symbols = [{"name": "f", "offset": 0}, {"name": "g", "offset": 12}]
    probe.send("AddImage", NOP * 2 + RET + NOP + RET, path="kernel", format="raw", symbols=symbols)
    jump_to_g = struct.pack("<I", 0x14000002)
    probe.sideband(poke(KERNEL + 4, jump_to_g, position=20), poke(KERNEL + 4, NOP, position=40))
    for position, atoms in (10, "E"), (30, "EE"), (50, "E"):
        probe.visit([KERNEL], atoms, level=1, position=position)
    samples = probe.samples()
    straight = [("f", 0), ("f", 4), ("f", 8)]
    assert places(samples) == straight + [("f", 0), ("f", 4), ("g", 0), ("g", 4)] + straight
    assert {sample["dso"] for sample in samples} == {"kernel"}
    assert [sample["insn"] for sample in samples[3:5]] == [NOP.hex(), None]


@pytest.mark.parametrize(
    "record, field",
    [
        ({"type": "poke", "address": "0x10"}, "data"),
        ({"type": "poke", "address": "0x10", "data": "?"}, "data"),
        (poke(2**64 - 2, NOP), "data"),
        (comm(1, data="AAAA"), "data"),
        (mmap("k", 0, 4, 0) | {"exception_level": 4}, "exception_level"),
        (mmap("k", 0, 4, 0) | {"exception_level": 1, "pid": 1}, "exception_level"),
    ],
)
def test_a_malformed_kernel_record_is_refused(daemon, record, field):
    with refused("InvalidField") as error:
        Capture(daemon.connect(), "c").call("AddSideband", records=[record])
    assert error.value.parameters["field"] == f"records[0].{field}"


MODULE = """
.section .text.first, "ax"; .balign {alignment}
.global entry, helper
entry: bl helper; nop; bl printk; ret
.section .init.text, "ax"
init: nop; ret
.section .text.second, "ax"; .balign 64
helper: ret
"""
VENEERS = '.section .plt, "ax", %nobits; .zero 1'


def module(directory, text):
    command = "aarch64-linux-gnu-as m.s -o m.ko && aarch64-linux-gnu-objcopy -R .text m.ko"
    build(directory, command, m_s=text)
    return (directory / "m.ko").read_bytes()


@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
@pytest.mark.parametrize("before, start", [("", 0), (VENEERS, 4096)])
def test_a_module_is_laid_out_and_linked(start_daemon, tmp_path, decoder, before, start):
    probe = Probe(start_daemon(flags=["--decoder", decoder]))
    probe.map("m.ko", KERNEL, 8192)
    probe.send("AddImage", module(tmp_path, before + MODULE.format(alignment=4096)), path="m.ko")
    probe.visit([KERNEL + start], "EE", level=1)
    probe.visit([KERNEL + start + 4], "EE", level=1)
    assert [(s.get("reason") or s["sym"], int(s["ip"], 16) - KERNEL) for s in probe.samples()] == [
        ("entry", start),
        ("helper", start + 64),
        ("entry", start + 4),
        ("missing_image", start + 8),
    ]


def test_a_module_whose_layout_is_uncertain_is_refused(daemon, tmp_path):
    uncertain = module(tmp_path, VENEERS + MODULE.format(alignment=4))
    with refused("BadInput", "--kcore"):
        Capture(daemon.connect(), "c").send("AddImage", uncertain, path="m.ko")


def section_header(data, kind):
    """Where the header of the first section of this type is."""
    (table,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
    headers = range(table, table + 64 * count, 64)
    return next(at for at in headers if struct.unpack_from("<I", data, at + 4) == (kind,))


def test_a_module_with_unreadable_relocations_is_refused(daemon, tmp_path):
    data = bytearray(module(tmp_path, MODULE.format(alignment=4)))
    struct.pack_into("<Q", data, section_header(data, RELA) + SECTION_SIZE, 24 << 20)
    with refused("BadInput", "relocations"):
        Capture(daemon.connect(), "c").send("AddImage", bytes(data), path="m.ko")


def test_damaged_elf_files_are_taken_or_refused(daemon, tmp_path):
    source = "main:\n .cfi_startproc\n bl other\n .cfi_endproc\nother:\n ret"
    originals = [assemble("lib", source, role="library").elf.data]
    originals.append(module(tmp_path, MODULE.format(alignment=4)))
    capture, generator, outcomes = Capture(daemon.connect(), "c"), random.Random(1), set()
    for attempt in range(600):
        data = bytearray(originals[attempt % 2])
        for _ in range(4):
            at = generator.randrange(-1200, 200) % len(data)
            data[at] = generator.choice([0, 1, 0x7F, 0xFF, generator.randrange(256)])
        try:
            capture.send("AddImage", bytes(data), path=str(attempt))
            outcomes.add("taken")
        except VarlinkError as error:
            outcomes.add(error.name.rpartition(".")[2])
    assert outcomes - {"LimitExceeded"} == {"taken", "BadInput"}


def test_a_sparse_file_cannot_take_more_than_the_limit(start_daemon):
    data = bytearray(assemble("app", "main:\n ret").elf.data)
    struct.pack_into("<Q", data, section_header(data, SYMTAB) + SECTION_SIZE, 24 << 25)
    capture = Capture(start_daemon("[user]\nimage_bytes = 4M\n").connect(), "c")
    with memory_file(data) as fd, refused("LimitExceeded", "image_bytes"):
        os.ftruncate(fd, 8 << 30)
        capture.call("AddImage", fds=[fd], path="p", bytes={"fd": 0, "size": 8 << 30})
