"""The benchmark must measure what it says that it does. Nothing here asserts on speed."""

import json
import os
import subprocess
import sys

import pytest

from benchmark.recordings import Recording
from benchmark.repeats import Repeats, Unsuitable
from benchmark.report import Report
from testbed.client import by_thread, recording
from testbed.paths import ROOT
from tracegen.config import Config
from tracegen.random_execution import random_execution
from tracegen.scenario import Scenario

FORKING = """options sync=64
program app
main:
    svc #0
    bl work
    b.eq main
work:
    b.eq work
    ret
events
    start main
    svc; fork 101; eret
    repeat 40: taken; taken; not-taken; taken; svc; eret
    not-taken; taken
    svc; switch 101; eret
    time 300000000
    repeat 40: taken; not-taken; taken; svc; eret
    not-taken; taken
    svc; exit; switch 100; eret
    not-taken; not-taken
"""


@pytest.fixture
def forking(tmp_path):
    Scenario(FORKING).write("ete", tmp_path / "forking")
    return tmp_path / "forking"


@pytest.fixture
def bench(auxtrace_path):
    def run(*arguments, status=0, **environment):
        command = [str(word) for word in (ROOT / "tools/bench", "--runs", 1, *arguments)]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=600, env=os.environ | environment
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


def fake_perf(directory, script):
    """A perf that runs this for `perf script`, and notes each time that it does."""
    path = directory / "perf"
    path.write_text(
        '#!/bin/sh\n[ "$1" = version ] && exec echo perf version 0\n'
        f'echo "$2" >>"$0.runs"\n{script}\n'
    )
    path.chmod(0o755)
    return path


ONE_SAMPLE = "echo '  100  400000 main'"


def test_the_time_of_a_helper_that_outlives_its_command_is_counted():
    helper = (
        "import os, time\nparent = os.getpid()\n"
        "if os.fork() == 0:\n"
        "    while os.getppid() == parent or time.process_time() < 0.1: pass"
    )
    code = "import json, sys; from benchmark.usage import measure\n"
    code += "print(json.dumps(measure(sys.argv[1:])._asdict()))"
    command = [sys.executable, "-c", code, sys.executable, "-c", helper]
    usage = json.loads(subprocess.check_output(command, cwd=ROOT / "tools"))
    assert usage["own_seconds"] > 0
    assert usage["cpu_seconds"] - usage["own_seconds"] > 0.099


def test_only_a_floor_can_be_missed():
    report = Report()
    assert report.at_least(20, 20, 50) == "20.0× (at least 20, goal 50)"
    assert report.at_least(50, 20, 50) == "50.0× (at least 20, goal 50 reached)"
    assert report.at_least(3) == "3.00×" and report.misses == 0
    assert report.at_least(19, 20, 50) == "**19.0× (missed: at least 20, goal 50)**"
    assert report.misses == 1


@pytest.mark.parametrize(
    "part, script, complaint",
    [
        ("report", "echo no decoder >&2; exit 1", "no decoder"),
        ("report", "echo 'Warning: 5 instruction trace errors'", "gave 0 samples"),
        ("report", f"for n in 1 2 3 4 5; do {ONE_SAMPLE}; done", "gave 5 samples"),
        ("branches", ONE_SAMPLE, " bytes for "),
    ],
)
def test_a_perf_that_does_not_decode_gives_no_ratio(
    bench, forking, tmp_path, part, script, complaint
):
    result = bench("--part", part, "--perf", fake_perf(tmp_path, script), forking, status=1)
    assert complaint in result.stderr
    assert "×" not in result.stdout and f"Parts that failed: {part}." in result.stdout


@pytest.mark.slow
def test_times_are_reused_only_for_the_same_perf_and_recording(bench, forking, tmp_path):
    perf = fake_perf(tmp_path, ONE_SAMPLE)

    def run():
        options = ["--part", "report", "--perf", perf, "--perf-times", tmp_path / "times"]
        output = bench(*options, forking).stdout
        assert "×" in output
        return "(reused)" in output, len((tmp_path / "perf.runs").read_text().split())

    assert [run(), run()] == [(False, 1), (True, 1)]
    os.utime(forking / "perf.data", (1, 1))
    assert run() == (False, 2)
    fake_perf(tmp_path, f"{ONE_SAMPLE} # another build")
    assert run() == (False, 3)


def branches(auxtrace, *source):
    samples = auxtrace.json("samples", "--itrace=b", "-i", *source)
    return by_thread(sample for sample in samples if sample["type"] == "branch")


def test_a_repeat_is_the_same_run_later_and_with_fresh_ids(auxtrace, forking, tmp_path):
    repeats = Repeats(forking / "perf.data")
    (tmp_path / "pipe").write_bytes(b"".join(repeats.whole() for _ in range(3)))
    once = branches(auxtrace, *recording(forking))
    thrice = branches(auxtrace, tmp_path / "pipe", "--symfs", forking / "symfs")

    def path(samples):
        return [(s["comm"], s["ip"], s["sym"], s["addr"], s["flags"]) for s in samples]

    assert path(thrice.pop((100, None))) == 3 * path(once[100, None])
    assert sorted(tid for tid, _ in thrice) == [101, 203, 305]
    original, end = once[101, None], 0
    for (tid, _), child in sorted(thrice.items()):
        assert path(child) == path(original) and {s["pid"] for s in child} == {tid}
        assert len({new["time"] - old["time"] for new, old in zip(child, original)}) == 1
        assert child[0]["time"] > end
        end = child[-1]["time"]


@pytest.mark.slow
def test_repeats_of_a_real_program_have_its_profile(auxtrace, traces, tmp_path):
    source = Recording.given(traces / "emulated/calls-trbe", None)
    repeats = Repeats(source.data)
    (tmp_path / "pipe").write_bytes(b"".join(repeats.whole() for _ in range(3)))

    def profile(data):
        options = ["--format", "folded", "--comms", "calls", "-i", data, "--symfs", source.symfs]
        lines = auxtrace.run("export", *options).stdout.splitlines()
        return {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in lines)}

    once = profile(source.data)
    assert len(once) > 100
    assert profile(tmp_path / "pipe") == {stack: 3 * count for stack, count in once.items()}


def test_framed_trace_is_not_repeated(tmp_path):
    random_execution(0, Config("etm4"), steps=50).write(tmp_path)
    with pytest.raises(Unsuitable, match="framed"):
        Repeats(tmp_path / "perf.data")


@pytest.mark.slow
@pytest.mark.unsanitized
def test_without_the_reference_material_it_uses_its_own_recordings(bench, tmp_path):
    parts = "report branches callchains pprof workers memory pushes forward history queries".split()
    options = ["--perf", "none", "--megabytes", 0.25, "--pushes", 3, "--held", 1]
    options += [f"--part={part}" for part in parts]
    output = bench(*options, AUXTRACE_TRACES="", AUXTRACE_SHARED=str(tmp_path)).stdout
    assert output.count("The reference material is not there") == len(parts)
    tables = output.split("### ")[1:]
    assert len(tables) == len(parts) and all("| workload, raw ETE |" in table for table in tables)
