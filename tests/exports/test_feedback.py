"""The llvm, autofdo and bolt exports, and the compilers and optimisers that read them."""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from support.exports import TREE, by_instruction, read_bolt, read_counted, written
from support.programs import build, record_under_qemu
from support.tiers import slow
from testbed.client import recording
from testbed.paths import ROOT

LOOP = """
options user-only

program app
main:
    nop
  again:
    b.eq out
    b.ne again
    blr x1
    b again
  out:
    b.eq main

library libx.so at=0x7000000
far:
    ret

events
    start main
    not-taken; taken
    not-taken; not-taken; indirect far
    not-taken; overflow; taken; taken; resume
    not-taken
"""
MAIN, AGAIN, SECOND, CALL, BACK, OUT = range(0x400000, 0x400018, 4)


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    return ["-i", *written(LOOP, tmp_path_factory.mktemp("loop"))]


def export(auxtrace, name, *arguments):
    return auxtrace.run("export", "--format", name, *arguments).stdout


def bolt_ranges(text):
    return Counter(read_bolt(text, "F")) + Counter(read_bolt(text, "r"))


def test_llvm_has_link_addresses_and_no_branch_that_leaves(auxtrace, loop):
    result = auxtrace.run("export", "--format", "llvm", *loop, "--dsos", "app")
    ranges, branches = read_counted(result.stdout)
    assert ranges == {
        (MAIN, AGAIN): 1,
        (AGAIN, AGAIN): 2,
        (SECOND, SECOND): 2,
        (CALL, CALL): 1,
        (BACK, BACK): 1,
        (OUT, OUT): 1,
    }
    assert branches == {(SECOND, AGAIN): 1, (BACK, AGAIN): 1}
    assert "/bin/app: 6 ranges cover 9 of the 10 decoded instructions (90.0%)" in result.stderr


def test_autofdo_has_file_offsets(auxtrace, loop):
    linked = read_counted(export(auxtrace, "llvm", *loop, "--dsos", "app"))[0]
    ranges, addresses, branches = read_counted(export(auxtrace, "autofdo", *loop, "--dsos", "app"))
    program = (loop[-1] / "bin/app").read_bytes()
    shift = MAIN - program.index(bytes.fromhex("1f2003d5"))  # the nop
    assert shift != 0 and addresses == {}
    assert ranges == {(a - shift, b - shift): count for (a, b), count in linked.items()}
    assert branches[CALL - shift, 0] == 1 and len(branches) == 3


def test_bolt_runs_through_untaken_branches_but_not_gaps(auxtrace, loop):
    ranges = bolt_ranges(export(auxtrace, "bolt", *loop, "--dsos", "app"))
    linked = read_counted(export(auxtrace, "llvm", *loop, "--dsos", "app"))[0]
    assert by_instruction(ranges) == by_instruction(linked)
    fell = by_instruction({(first, last - 4): count for (first, last), count in ranges.items()})
    assert fell == {MAIN: 1, AGAIN: 2, SECOND: 1}


def test_bolt_has_calls_from_other_files(auxtrace, loop):
    *_, entry = export(auxtrace, "bolt", *loop, "--dsos", "libx.so").splitlines()
    (far,) = read_counted(export(auxtrace, "llvm", *loop, "--dsos", "libx.so"))[0]
    assert entry == f"B X:0 {far[0]:x} 1 0"
    assert "X:" not in export(auxtrace, "bolt", *loop, "--dsos", "app")


STEPS = """
options user-only

program app
main:
    b.eq after_far
    blr x1
  after_far:
    b.eq after_near
    bl near
  after_near:
    svc #0
  after_svc:
    nop
  interrupted:
    b.eq main
near:
    nop
callback:
    ret

library libx.so at=0x7000000 {state}
far:
    blr x2
  back:
    ret

events
    start main
    repeat 3: {round}
    taken; taken; svc; eret; not-taken
""".replace(
    "{round}",
    "not-taken; indirect far; indirect callback; not-taken; svc; eret; "
    "run interrupted; irq; eret; taken",
)


@pytest.mark.parametrize("state", ["", "missing"])
def test_steps_that_are_no_branch_of_the_binary(auxtrace, tmp_path, state):
    source = ["-i", *written(STEPS.format(state=state), tmp_path), "--dsos", "app"]
    _, _, after_far, _, after_near, after_svc, interrupted, near, callback = range(
        MAIN, MAIN + 36, 4
    )
    text = export(auxtrace, "bolt", *source)
    returns = Counter()
    for (first, _), count in read_bolt(text, "r").items():
        returns[first] += count
    assert returns == {after_far: 3, after_near: 3}
    fell = by_instruction({(a, b - 4): count for (a, b), count in bolt_ranges(text).items()})
    assert (fell[after_near], fell[after_svc], fell[interrupted], fell[near]) == (4, 4, 0, 0)
    assert f"B X:0 {callback:x} 6 0" in text.splitlines()  # half of them fell into it
    assert read_counted(export(auxtrace, "llvm", *source))[1][1, callback] == 6


def test_the_binary_must_be_picked(auxtrace, loop, tmp_path):
    refusal = auxtrace.run("export", "--format", "llvm", *loop, status=1).stderr
    assert "pick with --dsos from /bin/app, /lib/libx.so" in refusal
    refusal = auxtrace.run("export", "--format", "bolt", *loop, "--dsos", "x", status=1).stderr
    assert "no decoded code passes" in refusal
    alone = written("options user-only\n" + TREE, tmp_path)
    assert read_counted(export(auxtrace, "llvm", "-i", *alone))[0]


def test_captures_add_up(auxtrace, daemon, loop):
    for name in "one", "two":
        auxtrace.run("push", *loop[1:], "--socket", daemon.socket, "--capture", name)
    once = read_counted(export(auxtrace, "llvm", *loop, "--dsos", "app"))
    twice = read_counted(export(auxtrace, "llvm", "--socket", daemon.socket, "--dsos", "app"))
    assert twice == [{key: 2 * count for key, count in section.items()} for section in once]


def test_published_answers(auxtrace, traces):
    symfs = Path(os.environ.get("AUXTRACE_TRACED_PROGRAMS", "/nonexistent"), "simpleperf")
    if not symfs.is_dir():
        pytest.skip("needs the programs")
    case = traces / "perf/simpleperf_etm_loop"
    source = ["-i", case / "perf.data", "--symfs", symfs]
    # simpleperf gives every indirect branch the target 0. The return at 1088 stays in the binary
    # and in the trace: it goes back to after the call at 10a0, where the next range starts.
    published = (case / "autofdo.txt").read_text()
    assert "\n10a0->1054:1\n" in published and "\n10a4-10b0:1\n" in published
    assert export(auxtrace, "autofdo", *source) == published.replace("1088->0:", "1088->10a4:")
    ours, theirs = export(auxtrace, "bolt", *source), (case / "bolt.txt").read_text()
    assert by_instruction(bolt_ranges(ours)) == by_instruction(read_bolt(theirs, "F"))
    inside = {edge: count for edge, count in read_bolt(theirs, "B").items() if edge[1]}
    assert read_bolt(ours, "B") == inside | {(0x1088, 0x10A4): 1}
    assert any(first <= 0x106C < last for first, last in bolt_ranges(ours))


# A real program, through the real consumers.

SOURCE = ROOT / "examples/programs/workload.c"


def run(*command):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout


def llvm(name):
    return shutil.which(name, path="/usr/lib/llvm-22/bin") or pytest.skip(f"needs LLVM 22's {name}")


@pytest.fixture(scope="module", params=["-pie", *slow("-no-pie")])
def program(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("workload") / "workload"
    flags = ["-O2", "-gdwarf-4", "-pthread", "-Wl,--emit-relocs", request.param]
    run("aarch64-linux-gnu-gcc", *flags, SOURCE, "-o", path)
    record_under_qemu(path, 1, 2)
    return path


def feedback(auxtrace, program, name):
    path = program.with_suffix(f".{name}")
    source = ["-i", *recording(program.parent), "--dsos", program.name]
    export(auxtrace, name, *source, "-o", path)
    return path


def self_counts(auxtrace, program):
    counts = Counter()
    source = ["-i", *recording(program.parent), "--dsos", program.name]
    for row in auxtrace.json("report", "--flat", *source):
        counts[row["sym"]] += row["self"]
    return counts


def test_ranges_are_what_ran(auxtrace, program):
    source = ["-i", *recording(program.parent), "--dsos", program.name]
    starts = {row["sym"]: row["start"] for row in auxtrace.json("report", "--flat", *source)}
    samples = auxtrace.json("samples", *source, "--itrace=i1", "--symbols", "insert_node,work")
    ran = Counter(int(starts[s["sym"]], 16) + s["symoff"] for s in samples if s["type"] != "gap")
    counts = by_instruction(read_counted(feedback(auxtrace, program, "llvm").read_text())[0])
    assert ran and {address: counts[address] for address in ran} == ran
    assert counts.total() == self_counts(auxtrace, program).total()
    assert counts == by_instruction(bolt_ranges(feedback(auxtrace, program, "bolt").read_text()))


def test_inlined_functions_take_their_share(auxtrace, program):
    source = ["-i", *recording(program.parent), "--dsos", program.name, "--inline"]
    rows = auxtrace.json("report", *source)
    names = {row["id"]: row["sym"] for row in rows}
    inlined = [row for row in rows if row.get("inlined") and row["self"] > 0]
    assert ("grow_tree", "next_random") in {(names[row["parent"]], row["sym"]) for row in inlined}
    assert sum(row["self"] for row in rows) == self_counts(auxtrace, program).total()


def hottest_function(profile):
    totals = re.findall(r"^(\w+):(\d+):\d+$", profile.read_text(errors="replace"), re.MULTILINE)
    return max(totals, key=lambda total: int(total[1]))[0]


@pytest.mark.unsanitized
def test_llvm_profgen_and_clang(auxtrace, program):
    profgen, clang, profile = llvm("llvm-profgen"), llvm("clang"), program.with_suffix(".prof")
    ranges = f"--unsymbolized-profile={feedback(auxtrace, program, 'llvm')}"
    run(profgen, f"--binary={program}", ranges, "--use-offset=0", "--format=text", "-o", profile)
    assert hottest_function(profile) == self_counts(auxtrace, program).most_common(1)[0][0]
    rows = auxtrace.json("report", "--flat", "-i", *recording(program.parent))
    calls = sum(row["calls"] for row in rows if row["sym"] == "compare_keys")
    assert calls > 0 and re.search(rf"^compare_keys:\d+:{calls}$", profile.read_text(), re.M)
    flags = ["--target=aarch64-linux-gnu", "-O2", "-g", "-S", "-emit-llvm", "-o", "-"]
    code = run(clang, *flags, f"-fprofile-sample-use={profile}", SOURCE)
    assert re.search(r'"function_entry_count", i64 [1-9]\d\d', code)


@pytest.mark.unsanitized
def test_create_llvm_prof(auxtrace, program):
    tool = shutil.which("create_llvm_prof") or pytest.skip("needs AutoFDO's create_llvm_prof")
    ranges, profile = feedback(auxtrace, program, "autofdo"), program.with_suffix(".afdo")
    files = [f"--binary={program}", f"--profile={ranges}", f"--out={profile}"]
    run(tool, "--profiler=text", "--format=text", *files)
    assert hottest_function(profile) == self_counts(auxtrace, program).most_common(1)[0][0]


@pytest.mark.unsanitized
def test_perf2bolt(auxtrace, program):
    perf2bolt, data = llvm("perf2bolt"), program.with_suffix(".fdata")
    log = run(perf2bolt, program, "--pa", "-p", feedback(auxtrace, program, "bolt"), "-o", data)
    assert "traces mismatching disassembled function contents: 0" in log
    rows = [line.split() for line in data.read_text().splitlines()]
    calls = [int(row[7]) for row in rows if row[1] == "grow_tree/1" and row[4] == "insert_node/1"]
    assert sum(calls) == 2 * 512
    (callback,) = [int(row[7]) for row in rows if row[4] == "compare_keys/1"]
    rows_of_report = auxtrace.json("report", "--flat", "-i", *recording(program.parent))
    assert callback == sum(row["calls"] for row in rows_of_report if row["sym"] == "compare_keys")
    assert any(row[1] == row[4] and int(row[5], 16) == int(row[2], 16) + 4 for row in rows)


CALLS = """#include <stdlib.h>
volatile int v, rounds = 1000;
__attribute__((noinline)) void near(void) { v++; }
__attribute__((noinline)) void calls(int i)
{
    if (__builtin_expect(i >= 0, 1))
        srand48(i);
    v++;
    if (__builtin_expect(i % 4 != 0, 1))
        near();
    v++;
}
int main(void)
{
    for (int i = -1; i < rounds; i++)
        calls(i);
}
"""


def bolt_log(auxtrace, program, *options):
    data, output = program.with_suffix(".fdata"), program.with_suffix(".bolted")
    run(llvm("perf2bolt"), program, "--pa", "-p", feedback(auxtrace, program, "bolt"), "-o", data)
    return run(llvm("llvm-bolt"), program, "--data", data, "-o", output, *options)


@pytest.mark.unsanitized
def test_bolt_counts_the_step_after_a_call(auxtrace, tmp_path):
    compiler = "aarch64-linux-gnu-gcc -O1 -Wl,--emit-relocs"
    command = f"{compiler} main.c -o app && {ROOT}/tools/record -o . -- ./app"
    build(tmp_path, command, main_c=CALLS)
    log = bolt_log(auxtrace, tmp_path / "app", "--print-cfg", "--print-only=calls")
    steps = re.findall(r"\tbl\t(\w+).*\n +Successors: \S+ \(mispreds: 0, count: (\d+)\)", log)
    assert steps == [("srand48", "1000"), ("near", "751")]
    assert "CFG discontinuity 0.00%" in log


@pytest.mark.unsanitized
def test_bolt_finds_the_flow_whole(auxtrace, program):
    log = bolt_log(auxtrace, program)
    assert "CFG discontinuity 0.00%" in log and "CFG flow conservation gap 0.00% (weighted)" in log
