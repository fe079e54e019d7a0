"""Demangling, PLT entries, debug files, source lines and disassembly, through a real daemon."""

import json
import os
import random
import re
import signal
from pathlib import Path

import pytest

from support.probe import BASE, PID, Probe
from support.programs import build, output_of
from testbed.client import recording
from testbed.paths import ROOT
from testbed.varlink import VarlinkError, inline
from tracegen.scenario import Scenario

RET = bytes.fromhex("c0035fd6")
HEADER = """
static inline __attribute__((always_inline)) int square(int x) { return x * x + 3; }
static inline __attribute__((always_inline)) int twice(int x)
{
    int sum = 0;
    for (int i = 0; i < x; i++) {
        int part = square(i ^ sum);
        sum += part;
    }
    return sum;
}
"""
PROGRAM = """
#include "inner/math.h"
int outside(int);
int other(int);
static __attribute__((noinline)) int hidden(int x) { return outside(x) + square(x); }
#ifdef __cplusplus
namespace shapes {
template <int N> struct Box {
    __attribute__((always_inline)) int area(int x) { return N * twice(x); }
};
int measure(int x) { return Box<7>().area(hidden(x)); }
}
#endif
int work(int x)
{
    if (__builtin_expect(x > 100, 0))
        return other(twice(x));
    return hidden(twice(x + 1));
}
"""
GCC = "aarch64-linux-gnu-gcc"
CLANG = "clang --target=aarch64-linux-gnu -fuse-ld=lld"
ARM_CLANG = "clang --target=armv7a-linux-gnueabihf"


def library(directory, compiler=GCC, flags="-g"):
    (directory / "inner").mkdir()
    (directory / "inner/math.h").write_text(HEADER)
    command = f"{compiler} -O2 {flags} -fPIC -shared -nostdlib -Wl,--build-id main.c -o lib.so"
    build(directory, command, main_c=PROGRAM)
    return directory / "lib.so"


def functions(file):
    rows = (line.split() for line in output_of("llvm-nm", "-S", file).splitlines())
    return {
        row[3]: range(int(row[0], 16), int(row[0], 16) + int(row[1], 16), 4)
        for row in rows
        if len(row) == 4 and row[2] in "tT" and int(row[1], 16)
    }


def helpers_of(daemon):
    lists = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
    return [int(pid) for children in lists for pid in children.read_text().split()]


def named(daemon, names, **subscription):
    """What functions of these names are called in samples."""
    probe = Probe(daemon, **subscription)
    symbols = [{"name": name, "offset": 4 * index} for index, name in enumerate(names)]
    probe.map("jit", BASE, 4 * len(names), pid=PID)
    probe.send("AddImage", RET * len(names), path="jit", format="raw", symbols=symbols)
    probe.visit(range(BASE, BASE + 4 * len(names), 4))
    return [sample["sym"] for sample in probe.samples()]


MANGLED = {
    "_ZN6shapes3BoxILi7EE4areaEi": "shapes::Box<7>::area",
    "_ZN5GuardD2Ev@plt": "Guard::~Guard@plt",
    "_ZN4core3ptr13drop_in_place17h0123456789abcdefE": "core::ptr::drop_in_place",
    "_RNvNtCs1234_7mycrate3foo3bar": "mycrate::foo::bar",
    '_ZN3a"b1cEv': 'a"b::c',
    "_Znonsense": "_Znonsense",
    "main": "main",
}


def test_names_are_demangled(daemon):
    assert named(daemon, list(MANGLED)) == list(MANGLED.values())


def test_those_who_do_not_ask_start_no_helper(daemon, tmp_path):
    assert named(daemon, list(MANGLED), naming={"demangle": False}) == list(MANGLED)
    file = library(tmp_path)
    probe = Probe(daemon)
    probe.load(file)
    assert "srcline" not in probe.at(functions(file)["work"])[0]
    assert helpers_of(daemon) == []
    assert not re.search("libdw|libcapstone", Path(f"/proc/{daemon.process.pid}/maps").read_text())


@pytest.mark.parametrize("spelling", ["_ZN5GuardD2Ev@plt", "Guard::~Guard@plt"])
def test_a_filter_takes_either_spelling(daemon, spelling):
    assert named(daemon, list(MANGLED), filter={"symbols": [spelling]}) == ["Guard::~Guard@plt"]


def test_names_that_explode_stay_mangled(daemon):
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    doubling = "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    names = [f"_ZN1fI1aI1bE{doubling}EEv", "_RNvMINvC1a1bFGZZZZZZZZZ_EuEu1c", "_ZN1a1bEv"]
    assert named(daemon, names) == names[:2] + ["a::b"]


def test_a_helper_that_has_gone_is_replaced(daemon):
    assert named(daemon, ["_ZN1a1bEv"]) == ["a::b"]
    (helper,) = helpers_of(daemon)
    os.kill(helper, signal.SIGKILL)
    assert named(daemon, ["_ZN1c1dEv"]) == ["c::d"]
    assert len(helpers_of(daemon)) == 1


@pytest.mark.parametrize(
    "compiler, flags",
    [
        (GCC, ""),
        (GCC, "-mbranch-protection=standard -Wl,-z,pac-plt"),
        (CLANG, ""),
        (f"{ARM_CLANG} -fuse-ld=lld", "-marm"),
        (f"{ARM_CLANG} --ld-path=/usr/bin/arm-linux-gnueabihf-ld", "-marm"),
        (f"{ARM_CLANG} --ld-path=/usr/bin/arm-linux-gnueabihf-ld", "-marm -Wl,--long-plt"),
    ],
)
def test_calls_through_the_plt_are_named(daemon, tmp_path, compiler, flags):
    file = library(tmp_path, compiler, flags)
    probe = Probe(daemon, itrace="b")
    probe.load(file)
    code = functions(file)
    probe.visit([BASE + at for at in (*code["hidden"], *code["work"])], atoms="EE")
    calls = [s for s in probe.samples() if s.get("sym") and "@" in (s.get("addr_sym") or "")]
    assert {(s["sym"], s["addr_sym"], s["addr_symoff"]) for s in calls} == {
        ("hidden", "outside@plt", 0),
        ("work", "other@plt", 0),
    }


def symbolized(file, addresses):
    """llvm-symbolizer's frames, innermost first, with names cut as the daemon cuts them."""
    text = output_of("llvm-symbolizer", "--output-style=JSON", "-e", file, *map(hex, addresses))
    return [
        [
            (frame["FunctionName"].partition("(")[0], f"{frame['FileName']}:{frame['Line']}")
            for frame in answer["Symbol"]
        ]
        for answer in json.loads(text)
    ]


def frames_of(sample):
    inner = [(frame["sym"], frame["srcline"]) for frame in sample["inlined"]]
    return inner + [(sample["sym"], sample["srcline"])]


@pytest.mark.parametrize(
    "compiler, flags",
    [
        (GCC, "-g"),
        (GCC, "-gdwarf-4 -gz"),
        (GCC, "-g -fdebug-prefix-map=$PWD=/src"),
        (CLANG, "-g -ffunction-sections"),
        (CLANG, "-gdwarf-4 -x c++"),
        (f"{ARM_CLANG} -fuse-ld=lld", "-g -marm"),
    ],
)
def test_lines_equal_llvm_symbolizers(daemon, tmp_path, compiler, flags):
    file = library(tmp_path, compiler, flags)
    addresses = [address for code in functions(file).values() for address in code]
    probe = Probe(daemon, naming={"srcline": True, "inline": True})
    probe.load(file)
    expected = symbolized(file, addresses)
    assert max(map(len, expected)) >= 3
    assert [frames_of(sample) for sample in probe.at(addresses)] == expected

    probe = Probe(daemon, naming={"srcline": True})
    probe.load(file)
    assert [s["srcline"] for s in probe.at(addresses)] == [frames[0][1] for frames in expected]


def test_a_return_address_has_the_line_of_its_call(daemon, tmp_path):
    file = library(tmp_path)
    probe = Probe(daemon, itrace="i1g4", naming={"srcline": True, "inline": True})
    probe.load(file)
    probe.visit([BASE + functions(file)["hidden"][0]], atoms="EE")
    caller = probe.samples()[-1]["callchain"][1]
    assert [frames_of(caller)] == symbolized(file, [int(caller["ip"], 16) - BASE - 4])


SPLIT = "llvm-objcopy --only-keep-debug lib.so lib.debug && llvm-objcopy -S lib.so stripped.so"


def test_a_debug_file_gives_names_and_lines(daemon, tmp_path):
    file = library(tmp_path)
    build(tmp_path, SPLIT)
    hidden = functions(file)["hidden"]
    probe = Probe(daemon, naming={"srcline": True, "inline": True})
    probe.load(tmp_path / "stripped.so")
    assert {(s["sym"], s["srcline"], s["inlined"]) for s in probe.at(hidden)} == {(None,) * 3}

    probe = Probe(daemon, naming={"srcline": True, "inline": True})
    probe.load(tmp_path / "stripped.so", debug=inline((tmp_path / "lib.debug").read_bytes()))
    assert [frames_of(sample) for sample in probe.at(hidden)] == symbolized(file, hidden)


def test_the_wrong_debug_file_is_refused(daemon, tmp_path):
    library(tmp_path)
    build(
        tmp_path, f"{SPLIT} && {GCC} -shared -nostdlib -Wl,--build-id=0xabcd1234 main.c -o other.so"
    )
    probe = Probe(daemon)
    with pytest.raises(
        VarlinkError, match="build ID is abcd1234, but its debug file's is [0-9a-f]{40}"
    ):
        probe.load(tmp_path / "other.so", debug=inline((tmp_path / "lib.debug").read_bytes()))
    with pytest.raises(VarlinkError, match="a debug file, with no code"):
        probe.load(tmp_path / "lib.debug")


def test_mini_debug_info_adds_to_the_dynamic_symbols(daemon, tmp_path):
    code = functions(library(tmp_path))
    build(
        tmp_path,
        f"{SPLIT} && llvm-objcopy -S --keep-symbol hidden lib.debug mini && xz mini && "
        "llvm-objcopy --add-section .gnu_debugdata=mini.xz stripped.so",
    )
    probe = Probe(daemon)
    probe.load(tmp_path / "stripped.so")
    assert [s["sym"] for s in probe.at([code["hidden"][1], code["work"][1]])] == ["hidden", "work"]


def test_dwarf_cannot_make_the_daemon_open_a_file(daemon, tmp_path):
    file = library(tmp_path, GCC, "-g -gsplit-dwarf")
    (split,) = tmp_path.glob("*.dwo")
    split.unlink()
    os.mkfifo(split)  # opening it would wait for ever
    probe = Probe(daemon, naming={"srcline": True, "inline": True})
    probe.load(file)
    assert "main.c:" in probe.at(functions(file)["hidden"])[0]["srcline"]


@pytest.mark.unsanitized
def test_damaged_dwarf_costs_only_lines(daemon, tmp_path):
    file = library(tmp_path)
    good, work = file.read_bytes(), functions(file)["work"]
    sections = re.findall(r"\.debug_\w+ +\w+ +\w+ (\w+) (\w+)", output_of("readelf", "-SW", file))
    dwarf = [int(start, 16) + at for start, size in sections for at in range(int(size, 16))]
    generator = random.Random(1)
    for _ in range(20):
        damaged = bytearray(good)
        for at in generator.sample(dwarf, 8):
            damaged[at] = generator.randrange(256)
        file.write_bytes(damaged)
        probe = Probe(daemon, naming={"srcline": True, "inline": True})
        probe.load(file)
        assert {sample["sym"] for sample in probe.at(work)} == {"work"}


LINE_BOMB = """
.global work; work: ret; .size work, 4
.section .debug_abbrev  // a unit with a range and a line table
.byte 1, 0x11, 0, 0x11, 0x01, 0x12, 0x0b, 0x10, 0x17, 0, 0, 0
.section .debug_info
.word 21; .hword 4; .word 0; .byte 8, 1; .quad work; .byte 4; .word 0
.section .debug_line
.word 2f - 1f; 1: .hword 4; .word 15; .byte 4, 1, 1, 0, 1, 1, 0; .asciz "a.c"; .byte 0, 0, 0, 0
.byte 0, 9, 2; .quad work
.byte 1; .fill {rows}, 1, 2; .byte 0, 1, 1; 2:
"""


@pytest.mark.unsanitized
def test_dwarf_that_takes_too_much_memory_is_given_up(daemon, tmp_path):
    command = f"{GCC} -shared -nostdlib -Wl,--compress-debug-sections=zlib a.s -o lib.so"
    for rows, srcline in (2, "a.c:1"), (10_000_000, None):
        build(tmp_path, command, a_s=LINE_BOMB.format(rows=rows))
        probe = Probe(daemon, naming={"srcline": True})
        probe.load(tmp_path / "lib.so")
        (sample,) = probe.at(functions(tmp_path / "lib.so")["work"])
        assert (sample["sym"], sample["srcline"]) == ("work", srcline)


@pytest.mark.parametrize(
    "aarch64, thumb, insn, disasm",
    [
        (True, 0, "04000094", "bl #0x40000010"),
        (True, 0, "ffffffff", None),
        (False, 0, "1eff2fe1", "bx lr"),
        (False, 1, "7047", "bx lr"),
        (False, 1, "bde81080", "pop.w {r4, pc}"),
    ],
)
def test_instructions_are_disassembled(daemon, aarch64, thumb, insn, disasm):
    probe = Probe(daemon, naming={"insn": True, "disasm": True})
    probe.aarch64 = aarch64
    probe.map("code", BASE, 8, pid=PID)
    probe.send("AddImage", bytes.fromhex(insn) + RET, path="code", format="raw")
    (sample,) = probe.at([thumb])
    assert (sample["insn"], sample["disasm"]) == (insn, disasm)


@pytest.fixture(scope="module")
def inlining(tmp_path_factory):
    """A recording of three instructions, whose program is replaced by a compiled one."""
    directory = tmp_path_factory.mktemp("inlining")
    source = "static inline int square(int x) { return x * x; }\n"
    source += "int main(int x)\n{\n    return square(x) ^ 1;\n}\n"
    scenario = "program app\nmain:\n nop\n nop\n ret\nevents\n start main; return 0x400000"
    Scenario(scenario).write("etm4", directory)
    note = output_of("readelf", "-n", directory / "symfs/bin/app").split()[-1]
    layout = "SECTIONS { . = 0x400000; .text : { *(.text*) } .note : { *(.note.gnu.build-id) } }"
    flags = f"-O2 -g -fdebug-prefix-map=$PWD=/src -static -nostdlib -Wl,--build-id=0x{note}"
    command = f"{GCC} {flags} -T layout.ld -z max-page-size=4096 main.c -o symfs/bin/app"
    build(directory, command, main_c=source, layout_ld=layout)
    return ["samples", "-i", *recording(directory), "--itrace=i1"]


def lines_of(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines() if "gap:" not in line]


def test_lines_are_printed_as_perf_prints_them(auxtrace, inlining):
    assert lines_of(auxtrace.run(*inlining, "-F", "ip,sym,srcline"))[:2] == [
        "400000 main",
        "/src/main.c:1",
    ]
    assert lines_of(auxtrace.run(*inlining, "-F", "ip,sym,srcline", "--inline"))[:5] == [
        "400000 main",
        "400000 square (inlined)",
        "/src/main.c:1",
        "400000 main",
        "/src/main.c:4",
    ]


def test_json_has_details_only_if_asked(auxtrace, inlining):
    plain = auxtrace.json(*inlining)[0]
    detailed = auxtrace.json(*inlining, "-F", "+srcline,+insn,+disasm", "--inline")[0]
    assert detailed == plain | {
        "srcline": "/src/main.c:4",
        "inlined": [{"sym": "square", "srcline": "/src/main.c:1"}],
        "insn": "007c001b",
        "disasm": "mul w0, w0, w0",
    }
    assert not {"srcline", "inlined", "insn", "disasm"} & set(plain)


def test_an_untaken_branch_is_not_disassembled(auxtrace, tmp_path):
    scenario = ROOT / "tests/scenarios/interrupt-after-untaken-branch.scenario"
    Scenario.load(scenario).write("etm4", tmp_path)
    arguments = ["--itrace=b", "-F", "comm,ip,sym,insn,disasm"]
    assert lines_of(auxtrace.run("samples", "-i", *recording(tmp_path), *arguments)) == [
        "app 0 [unknown]",
        "app 4000fc main insn: 1f 20 03 d5 nop",
        "app ffff800080000018 irq_vector insn: e0 03 9f d6 eret",
        "app 400100 main insn: a0 ff ff 54 b.eq #0x4000f4",
    ]


def test_calls_are_printed(auxtrace, tmp_path):
    scenario = "program app\nmain:\n bl leaf\n b.eq main\nleaf:\n nop\n ret\nevents\n"
    Scenario(scenario + " start main; not-taken").write("etm4", tmp_path)
    result = auxtrace.run("samples", "-i", *recording(tmp_path), "--calls", "-F", "event,ip,sym")
    assert [re.sub(r", ~?\d+ ns", "", line) for line in lines_of(result)] == [
        "call: 400008 leaf depth 1, 2 instructions",
        "call: 400000 main depth 0, 4 instructions, call not seen, return not seen",
    ]
