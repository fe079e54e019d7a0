"""Counts by source line and by inlined function, held against a sample of every instruction."""

import gzip
import json
import os
import subprocess
from collections import Counter

import pytest

from support.corpus import EXHAUSTIVE
from support.exports import read_folded, written
from support.pprof import Pprof, read_message, read_packed
from support.programs import build
from support.pyroscope import Pyroscope
from support.running import LOOPBACK_ONLY
from testbed.client import recording
from testbed.paths import ROOT

SOURCE = """#include <pthread.h>
volatile int v;
static inline void cheap(void) { v = 1; }
static inline void square(void) { v = v * v; }
static inline void costly(void)
{
    square(); square(); square(); square();
    square(); square(); square(); square();
}
__attribute__((noinline)) void both(void)
{
    cheap();
    costly();
}
void *repeat(void *unused)
{
    for (int i = 0; i < 500; i++)
        both();
    return unused;
}
int main(void)
{
    pthread_t thread;
    pthread_create(&thread, 0, repeat, 0);
    pthread_join(thread, 0);
    return repeat(0) != 0;
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lines")
    compiler = "aarch64-linux-gnu-gcc -O2 -g -fdebug-prefix-map=$PWD=/src -pthread"
    command = f"{compiler} main.c -o app && {ROOT}/tools/record -o . -- ./app"
    build(directory, command, main_c=SOURCE)
    return recording(directory)


def pprof_lines(compressed):
    """Instructions by the lines of their innermost location, innermost first."""
    profile = read_message(gzip.decompress(compressed))
    strings = [text.decode() for text in profile[6]]
    column = [strings[read_message(entry)[1][0]] for entry in profile[1]].index("instructions")
    files = {f[1][0]: strings[sum(f[4])] for f in map(read_message, profile[5])}
    lines = {
        location[1][0]: tuple(
            f"{files[line[1][0]]}:{sum(line[2])}" if files[line[1][0]] else None
            for line in map(read_message, location[4])
        )
        for location in map(read_message, profile[4])
    }
    counts = Counter()
    for sample in map(read_message, profile[2]):
        counts[lines[read_packed(sample[1])[0]]] += read_packed(sample[2])[column]
    return +counts


def sampled_frames(auxtrace, *arguments):
    """Instructions by their (function, line) pairs, innermost first."""
    fields = ["--itrace=i1", "-F", "sym,srcline", "--inline", "--json"]
    command = [auxtrace.program, "samples", *arguments, *fields]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as samples:
        texts = Counter(samples.stdout)
    assert samples.returncode == 0
    counts = Counter()
    for text, count in texts.items():
        if (sample := json.loads(text))["type"] == "instruction":
            frames = [*(sample["inlined"] or []), sample]
            counts[tuple((frame["sym"], frame["srcline"]) for frame in frames)] += count
    return counts


def summed(frames, key):
    counts = Counter()
    for chain, count in frames.items():
        counts[key(chain)] += count
    return counts


def sampled_lines(auxtrace, *arguments):
    frames = sampled_frames(auxtrace, *arguments)
    return summed(frames, lambda chain: tuple(line for _, line in chain))


def exported_lines(auxtrace, directory, *arguments):
    auxtrace.run("export", "--format", "pprof", *arguments, "-o", directory / "pprof")
    return pprof_lines((directory / "pprof").read_bytes())


SQUARE_IN_BOTH = "/src/main.c:4", "/src/main.c:8", "/src/main.c:13"


@pytest.mark.parametrize("filters", ["", "--symbols both", "--dsos app --tid 1001"])
def test_pprof_has_each_lines_count(auxtrace, program, tmp_path, filters):
    source = ["-i", *program, *filters.split()]
    counts = exported_lines(auxtrace, tmp_path, *source)
    assert counts == sampled_lines(auxtrace, *source)
    assert counts[SQUARE_IN_BOTH] > 1000


def test_pprof_has_each_cpus_lines(auxtrace, program, tmp_path):
    """Which CPU runs what differs from one recording to the next, so only the sum is known."""
    total = Counter()
    for cpu in "0", "1":
        source = ["-i", *program, "--cpu", cpu]
        counts = exported_lines(auxtrace, tmp_path, *source)
        assert counts and counts == sampled_lines(auxtrace, *source)
        total += counts
    assert total == exported_lines(auxtrace, tmp_path, "-i", *program)
    assert total[SQUARE_IN_BOTH] > 1000


def test_pprof_gives_a_functions_calls_to_itself(auxtrace, program, tmp_path):
    auxtrace.run("export", "--format", "pprof", "-i", *program, "-o", tmp_path / "pprof")
    calls = summed(+Pprof((tmp_path / "pprof").read_bytes()).counts["calls"], lambda s: s[-1])
    assert (calls["both"], calls["cheap"]) == (1000, 0)


def test_a_closed_capture_keeps_its_lines(auxtrace, daemon, program, tmp_path):
    auxtrace.run("push", *program, "--socket", daemon.socket)
    expected = sampled_lines(auxtrace, "-i", *program)
    for _ in "new", "remembered":
        assert exported_lines(auxtrace, tmp_path, "--socket", daemon.socket) == expected


def test_forward_has_the_same_lines(auxtrace, daemon, program):
    auxtrace.run("push", *program, "--socket", daemon.socket)
    with Pyroscope() as server:
        command = ["forward", "--socket", daemon.socket, "--url", server.url, "--once", "--lines"]
        auxtrace.run(*command, env=os.environ | LOOPBACK_ONLY)
    (push,) = server.kept
    assert pprof_lines(push.profile) == sampled_lines(auxtrace, "-i", *program)


def test_reports_give_inlined_functions_their_own(auxtrace, program):
    source = ["-i", *program, "--dsos", "app", "--inline"]
    own = summed(sampled_frames(auxtrace, *source[:-1]), lambda chain: chain[0][0])
    assert own["square"] == 8 * 4 * 1000 > 10 * own["cheap"] > 0
    for form in [], ["--flat"]:
        counts = Counter()
        for row in auxtrace.json("report", *source, *form):
            counts[row["sym"]] += row["self"]
        assert +counts == own
    callers = auxtrace.json("report", *source, "--callers", "square")
    assert [(row["sym"], row["total"]) for row in callers[:3]] == [
        (name, own["square"]) for name in ("square", "costly", "both")
    ]
    stacks = read_folded(auxtrace.run("export", "--format", "folded", *source).stdout)
    assert sum(n for stack, n in stacks.items() if stack.endswith(";square")) == own["square"]


def test_blocks_are_whole_unless_lines_are_asked_for(auxtrace, daemon, program):
    auxtrace.run("push", *program, "--socket", daemon.socket)

    def blocks(**naming):
        wishes = {"filter": {"symbols": ["both"], "tids": [1001]}, "parts": {"blocks": True}}
        (profile,) = daemon.call("GetProfile", naming=naming, **wishes)["profiles"]
        return profile["threads"][0]["block_instructions"]

    (whole,) = blocks()
    assert len(blocks(srcline=True)) > 2 and sum(blocks(srcline=True)) == whole


CUT = """
program app {architecture}
main:
    .file 1 "/a.c"
    .loc 1 1
    nop
    .loc 1 2
    {wide}
  second:
    nop
    .loc 1 3
    {wide}
    .loc 1 2
    nop
    .loc 1 4
    .rept 300
    nop
    .endr
    .loc 1 5
    beq main

events
    start main
    run second; irq; eret
    taken
    run second; overflow; taken; resume
    not-taken
"""


@pytest.mark.parametrize("architecture, wide", [("", "nop"), ("a32", "nop"), ("t32", "nop.w")])
def test_blocks_that_are_cut_short(auxtrace, tmp_path, architecture, wide):
    scenario = CUT.format(architecture=architecture, wide=wide)
    source = ["-i", *written(scenario, tmp_path), "--dsos", "app"]
    counts = exported_lines(auxtrace, tmp_path, *source)
    assert counts == sampled_lines(auxtrace, *source)
    assert [counts[f"/a.c:{line}",] for line in range(2, 6)] == [6, 2, 600, 2]


@pytest.mark.slow
def test_the_reference_traces(auxtrace, traces, tmp_path):
    cases = sorted(traces.glob("emulated/*/perf.data"))
    if not EXHAUSTIVE:
        cases = [case for case in cases if case.parent.name in ("compat32", "unwind-perthread")]
    assert cases
    for case in cases:
        source = ["-i", case, "--symfs", traces / "emulated/symfs"]
        counts = exported_lines(auxtrace, tmp_path, *source)
        assert len(counts) > 20 and counts == sampled_lines(auxtrace, *source), case
