"""Callchains against the traced program's own unwinder."""

import subprocess
from collections import Counter

import pytest

from support.corpus import EXHAUSTIVE
from support.programs import record_under_qemu
from support.tiers import slow
from testbed.client import recording
from testbed.paths import ROOT

GCC, CLANG = "aarch64-linux-gnu-g++", "clang++ --target=aarch64-linux-gnu -fuse-ld=lld"
BUILDS = [f"{GCC} -O2 -s", *slow(f"{CLANG} -O2 -s")]
ROUNDS = "1"
if EXHAUSTIVE:
    ROUNDS = "4"
    BUILDS += [
        f"{GCC} -O0",
        f"{GCC} -Os -static -DSTATIC",
        f"{GCC} -O3 -fno-omit-frame-pointer -mbranch-protection=standard -D_FORTIFY_SOURCE=2",
        f"{CLANG} -O0 -fno-plt",
        f"{CLANG} -Oz -static -DSTATIC",
    ]


def judge(label, truth, sample):
    chain = [int(frame["ip"], 16) for frame in sample["callchain"][1:]]
    if label.startswith("fiber"):
        truth = truth[:-1]  # makecontext wrote it, and no call
    if chain != truth[: len(chain)] or (sample["rooted"] and chain != truth):
        return "false"
    if label == "fiber-resumed":  # the fibers look alike
        return "right" if chain else "short"
    return "right" if chain == truth and (sample["rooted"] or label == "fiber-start") else "short"


@pytest.mark.parametrize("build", BUILDS)
def test_every_checkpoint_has_the_programs_own_backtrace(auxtrace, tmp_path, build):
    program = tmp_path / "backtraces"
    source = ROOT / "tests/programs/backtraces.cc"
    subprocess.run(
        [*build.split(), "-w", "-pthread", "-rdynamic", source, "-o", program], check=True
    )
    lines = record_under_qemu(program, len(build), ROUNDS)
    rows = [line.split() for line in lines.splitlines()]
    calls = auxtrace.json(
        "samples", "--itrace=i1ig256", "--symbols", "checkpoint", "-i", *recording(tmp_path)
    )
    entries = [s for s in calls if s["type"] == "instruction" and s["ip"] == rows[0][1]]
    assert len(entries) == len(rows) > 30
    verdicts = Counter(
        (label, judge(label, [int(ip, 16) for ip in frames[1:] if ip != "0"], sample))
        for (label, _, *frames), sample in zip(rows, sorted(entries, key=lambda s: s["time"]))
    )
    assert [verdict for verdict in verdicts if verdict[1] != "right"] == []
