"""Reference recordings of a kernel that differs from its vmlinux. Without them, these skip."""

import json
import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from support.tiers import slow

pytestmark = pytest.mark.unsanitized

KERNEL_EDGE = re.compile(r'"ip":"0x(ffff\w{12})".*?"addr":"0x(\w\w+)"')


@pytest.fixture
def distro(traces):
    if not (traces / "server-distro").exists():
        pytest.skip("needs the server-distro recordings")
    return traces / "server-distro"


def source(case, data="perf.data"):
    return "-i", case / data, "--symfs", case.parent / "symfs"


def false_edges(auxtrace, case, *options):
    """Edges from the kernel that are reported more often than they ran."""
    command = "zstd", "-dc", case / "flow.tsv.zst"
    truth = Counter()
    for row in subprocess.check_output(command, text=True).splitlines()[1:]:
        _, _, kind, start, target, resume = row.split("\t")[:6]
        if kind not in ("begin", "end", "switch"):
            truth[resume if kind in ("irq", "ifault", "dfault", "trap") else start, target] += 1
    choice = "--json", "--itrace=b", "--dsos", "[kernel.kallsyms]"
    lines = auxtrace.run("samples", *choice, *options).stdout
    reported = Counter(KERNEL_EDGE.findall(lines))
    assert reported.total() > 100_000
    return reported - truth


@pytest.mark.parametrize(
    "check, decoder", [("stacks", "auto"), *slow(("flow", "auto"), ("counts", "opencsd"))]
)
def test_kpti_is_exact_from_kcore_and_vmlinux(distro, shared_tools, auxtrace_path, check, decoder):
    case = distro / "calls-kpti"
    options = "--vmlinux", case / "vmlinux", "--decoder", decoder
    command = sys.executable, shared_tools / "score", check, case, "--", *options
    environment = os.environ | {"AUXTRACE": str(auxtrace_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_kcore_alone_names_the_trampoline_and_keeps_stacks_rooted(distro, auxtrace):
    case = distro / "calls-kpti"
    (status,) = auxtrace.json("status", *source(case))
    (image,) = status["missing_images"]
    assert image["path"] == "[kernel.trampoline]"
    assert image["gaps"] == status["gaps"]["missing_image"]
    tid = json.loads((case / "manifest.json").read_text())["command_tid"]
    samples = auxtrace.json("samples", *source(case), "--itrace=i1000ig256", "--tid", str(tid))
    samples = [sample for sample in samples if sample["type"] == "instruction"]
    first = next(index for index, sample in enumerate(samples) if sample["rooted"])
    in_kernel = [sample for sample in samples[first:] if sample["dso"] == "[kernel.kallsyms]"]
    assert len(in_kernel) > 100
    assert all(sample["rooted"] for sample in in_kernel)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, is_stripped", [("calls-kcore", False), ("calls-kcore", True), ("calls-kpti", False)]
)
def test_an_unpatched_vmlinux_alone(distro, auxtrace, tmp_path, name, is_stripped):
    case, vmlinux = distro / name, distro / name / "vmlinux"
    (tmp_path / "perf.data").write_bytes((case / "perf.data/data").read_bytes())
    if is_stripped:
        subprocess.run(["aarch64-linux-gnu-strip", "-o", tmp_path / "bare", vmlinux], check=True)
        vmlinux = tmp_path / "bare"
    options = *source(case, tmp_path / "perf.data"), "--vmlinux", vmlinux
    assert not false_edges(auxtrace, case, *options)
    statuses = [auxtrace.json("status", *options, "--workers", n)[0] for n in (1, 5)]
    assert statuses[0]["threads"] == statuses[1]["threads"]
    ran = json.loads((case / "manifest.json").read_text())["totals"]["instructions"]
    assert 0.99 * ran < statuses[0]["instructions"] <= ran
    assert set(statuses[0]["gaps"]) == {"stopped", "unknown_patch"}


@pytest.mark.slow
@pytest.mark.parametrize("key", ["perf_sched_events", "sched_clock_running", "init_on_free"])
def test_a_flipped_key_gives_no_false_edge(traces, shared_tools, auxtrace, tmp_path, key):
    case, flipped = traces / "emulated/threads-trbe", tmp_path / "vmlinux"
    flip = shared_tools / "reshape", "--flip", key, traces / "emulated/symfs/vmlinux", flipped
    subprocess.run([sys.executable, *flip], check=True)
    assert not false_edges(auxtrace, case, *source(case), "--vmlinux", flipped)
    (status,) = auxtrace.json("status", *source(case), "--vmlinux", flipped)
    assert set(status["gaps"]) <= {"stopped", "unknown_patch"}


def test_a_trampoline_whose_alias_only_the_trace_shows(traces, auxtrace):
    case = traces / "field/kpti-trampoline"
    (status,) = auxtrace.json("status", "-i", case / "perf.data", "--symfs", case / "symfs")
    assert status["gaps"] == {"stopped": 1}
