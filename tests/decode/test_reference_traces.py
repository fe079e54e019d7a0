"""Scores the product on reference traces with known answers. Without those, these tests skip."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from support.corpus import EXHAUSTIVE, SHORT_EMULATED
from support.tiers import slow
from testbed.daemon import wait_until

pytestmark = pytest.mark.concurrent

DECODERS = ["auto", "opencsd"]
VARIED = ["calls-lossy", "compat32-retstack", "threads"]
"""These stand for the rest where all would take too long. AUXTRACE_EXHAUSTIVE=1 takes all."""


def cases(names, selection, decoders=DECODERS):
    chosen = names if EXHAUSTIVE else selection
    return [(name, decoder) for name in chosen for decoder in decoders]


@pytest.fixture
def score(shared_tools, auxtrace_path):
    def score(check, directories, *options):
        command = [sys.executable, shared_tools / "score", check, *directories, "--", *options]
        environment = os.environ | {"AUXTRACE": str(auxtrace_path)}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert result.stdout.endswith(f"\n{len(directories)} passed, 0 failed\n")

    return score


@pytest.mark.parametrize(
    "name, decoder",
    cases(SHORT_EMULATED, SHORT_EMULATED, ["auto"])
    + slow(*cases(SHORT_EMULATED, VARIED, ["opencsd"])),
)
def test_counts(score, traces, name, decoder):
    score("counts", [traces / "emulated" / name], "--decoder", decoder)


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["bench", "bench-etr"])
def test_counts_of_long_recordings(score, traces, name):
    score("counts", [traces / "emulated" / name])


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "name, decoder",
    cases(SHORT_EMULATED, VARIED, ["auto"]) + cases(SHORT_EMULATED, VARIED[1:2], ["opencsd"]),
)
def test_flow(score, traces, name, decoder):
    score("flow", [traces / "emulated" / name], "--decoder", decoder)


@pytest.mark.arm64
@pytest.mark.parametrize("decoder", DECODERS)
def test_snapshots(score, traces, decoder):
    snapshots = sorted(traces.glob("snapshots/*/"))
    if decoder == "auto":
        snapshots.remove(traces / "snapshots/ete_ip")
    score("snapshots", snapshots, "--decoder", decoder)


def test_native_does_not_guess_a_target_that_the_trace_left_out(auxtrace, traces):
    """OpenCSD counts 9,131 more here, by walking through branches: see docs/accuracy.md."""
    (status,) = auxtrace.json("status", "-i", traces / "snapshots/ete_ip")
    counts = [status[key] for key in ("instructions", "branches", "exceptions")]
    assert counts == [15742 - 9131, 441, 9]
    assert status["gaps"]["damaged"] == 2  # after the branches at 0x1a86f8 and 0x1aa944


def test_native_is_the_default_for_etm4_and_ete(auxtrace, traces):
    decoders = defaultdict(set)
    for source in [*traces.glob("snapshots/*/"), traces / "emulated/threads-user/perf.data"]:
        for stream in auxtrace.json("status", "-i", source)[0]["streams"]:
            decoders[stream["protocol"]].add(stream["decoder"])
    assert decoders["etm4"] == decoders["ete"] == {"native"}
    assert decoders["etm3"] == decoders["ptm"] == {"opencsd"}


def test_a_mismatched_image_is_reported(auxtrace, traces):
    (status,) = auxtrace.json("status", "-i", traces / "damaged/juno_r1_1")
    assert status["gaps"]["wrong_image"] > 0


@pytest.mark.slow
@pytest.mark.unsanitized
def test_the_number_of_workers_changes_no_sample(auxtrace, traces):
    source = ["-i", traces / "emulated/threads/perf.data", "--symfs", traces / "emulated/symfs"]

    def digests(workers):
        threads = defaultdict(hashlib.sha256)
        choice = ["--itrace=ci500g8l4", "--json", "--workers", workers]
        for line in auxtrace.run("samples", *source, *choice).stdout.splitlines():
            cpu, tid = re.search(r'"cpu":(\w+),"pid":\w+,"tid":(\w+)', line).groups()
            threads[tid, cpu if tid in ("0", "null") else None].update(line.encode())
        return {thread: digest.hexdigest() for thread, digest in threads.items()}

    one = digests(1)
    assert len(one) > 3
    assert one == digests(2) == digests(8)


@pytest.mark.parametrize(
    "source", ["damaged/juno_r1_1", "perf/simpleperf_etm_loop_v0_unfiltered/perf.data"]
)
def test_gaps_keep_their_place_among_streams_with_no_timestamps(auxtrace, traces, source):
    def by_thread(workers):
        choice = ["--calls", "--itrace=i50g", "--workers", workers]
        samples = auxtrace.json("samples", "-i", traces / source, *choice)
        return sorted(samples, key=lambda sample: sample["track"])

    one = by_thread(1)
    assert any(sample["type"] == "gap" for sample in one)
    assert all(by_thread(workers) == one for workers in range(2, 9))


@pytest.mark.parametrize("check", ["counts", "stacks"])
@pytest.mark.parametrize("name", ["untraced-cpu", "untraced-cpu-blind"])
def test_threads_that_visit_an_untraced_cpu(score, traces, name, check):
    score(check, [traces / "server" / name])


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("check", ["counts", "stacks"])
@pytest.mark.parametrize("name", ["bench-dense", "bench-retstack", "go", "python", "shell"])
def test_servers(score, traces, name, check):
    score(check, [traces / "server" / name])


@pytest.mark.slow
@pytest.mark.unsanitized
def test_go_needs_no_symbols(auxtrace, score, traces, tmp_path):
    server, program = traces / "server", "symfs/bin/goroutines"
    shutil.copytree(server / "go", tmp_path / "go")
    shutil.copytree(server / "symfs", tmp_path / "symfs")
    subprocess.run(["aarch64-linux-gnu-strip", tmp_path / program], check=True)
    assert (tmp_path / program).stat().st_size < (server / program).stat().st_size
    score("stacks", [tmp_path / "go"])

    def counts(folder):
        source = ["-i", folder / "go/perf.data", "--symfs", folder / "symfs"]
        paths = Counter()
        for line in auxtrace.run("export", "--format", "folded", *source).stdout.splitlines():
            path, count = line.rsplit(" ", 1)
            paths[path.rpartition(";")[2].removesuffix(".abi0")] += int(count)
        return paths

    assert counts(tmp_path) == counts(server)


REAL_FORMS = [
    ("threads-trbe", "task"),
    ("threads-trbe", "task,container"),
    ("threads-trbe", "task,idle-cpu"),
    ("calls-trbe", "perf72"),
    ("calls-trbe", "quiet-cpu"),
]


@pytest.mark.parametrize("name, form", REAL_FORMS)
def test_files_as_real_perf_writes_them(score, shared_tools, traces, tmp_path, name, form):
    reshape = [sys.executable, shared_tools / "reshape", form, traces / "emulated" / name]
    subprocess.run([*reshape, tmp_path / name], check=True)
    score("counts", [tmp_path / name])


@pytest.mark.slow
@pytest.mark.parametrize("name, form", REAL_FORMS)
def test_pipes_as_real_perf_writes_them(auxtrace_path, daemon, shared_tools, traces, name, form):
    recording, expected = traces / "emulated" / name, Counter()
    for thread in json.loads((recording / "manifest.json").read_text())["threads"]:
        expected[thread["tid"]] += thread["user_instructions"] + thread["kernel_instructions"]

    def replayed():
        counts = Counter()
        for status in daemon.call("GetStatus")["captures"]:
            for thread in status["threads"]:
                counts[thread["tid"]] += thread["instructions"]
        return counts

    push = [auxtrace_path, "push", "-", "--socket", daemon.socket, "--symfs"]
    with subprocess.Popen([*push, recording.parent / "symfs"], stdin=subprocess.PIPE) as agent:
        reshape = [sys.executable, shared_tools / "reshape", form, recording, "-"]
        subprocess.run(reshape, stdout=agent.stdin, check=True)
        wait_until(lambda: replayed() == expected, "all is replayed while the pipe is open")
    assert agent.returncode == 0 and replayed() == expected
