"""Go programs: their names when they are stripped, and their stacks against their own unwinder."""

import os
import re
import subprocess
from collections import Counter

import pytest

from support.corpus import EXHAUSTIVE
from support.programs import record_under_qemu
from testbed.client import recording
from testbed.paths import ROOT

COMPILERS = os.environ.get("AUXTRACE_GO", "go").split(":")
EXTERNAL = "-linkmode=external -extld=aarch64-linux-gnu-gcc"
BUILDS = {
    "plain": ("exe", ""),
    "stripped": ("exe", "-s -w"),
    "pie": ("pie", "-s -w"),
    "external": ("exe", f"-s -w {EXTERNAL}"),
    "external-pie": ("pie", f"-s -w {EXTERNAL}"),
    "lld-pie": ("pie", f"-s -w {EXTERNAL} -extldflags=-B{{lld}}"),
}
FORMS = list(BUILDS) if EXHAUSTIVE else ["plain", "pie", "lld-pie"]

pytestmark = pytest.mark.slow


def build(go, form, directory):
    """With a clock that stands still, the runtime preempts no goroutine."""
    mode, flags = BUILDS[form]
    for name in "ld", "ld.gold":  # Go asks for gold by name
        (directory / name).symlink_to("/usr/bin/ld.lld")
    environment = {"GOARCH": "arm64", "CC": "aarch64-linux-gnu-gcc", "GO111MODULE": "off"}
    environment["CGO_ENABLED"] = str(int(EXTERNAL in flags))
    environment["GOCACHE"] = str(ROOT / "build-cache/go")
    command = [go, "build", "-tags=faketime", "-gcflags=-l", f"-buildmode={mode}"]
    command += [
        "-ldflags=-compressdwarf=false " + flags.format(lld=directory),
        "-o",
        directory / "goroutines",
    ]
    source = ROOT / "tests/programs/goroutines.go"
    subprocess.run([*command, source], env=os.environ | environment, check=True)
    return directory / "goroutines"


@pytest.fixture(scope="module", params=[(go, form) for go in COMPILERS for form in FORMS], ids=str)
def run(request, tmp_path_factory):
    """The recording's directory, and the program's own rows. tools/record refuses signals."""
    directory = tmp_path_factory.mktemp("go")
    program = build(*request.param, directory)
    environment = os.environ | {"GODEBUG": "asyncpreemptoff=1", "GOMAXPROCS": "1", "GOGC": "off"}
    record_under_qemu(program, directory / "rows", env=environment)
    return directory, [line.split() for line in (directory / "rows").read_text().splitlines()]


def judge(shown, truth, sample):
    frames = sample["callchain"][1:]
    chain = [frame["ip"] for frame in frames if (frame["sym"] or "").startswith("main.")]
    if chain != truth[: len(chain)] or (sample["rooted"] and chain != truth):
        return "false"
    is_enough = sample["rooted"] if shown == "all" else len(chain) >= int(shown)
    return "right" if is_enough else "short"


def test_every_checkpoint_has_the_runtimes_own_backtrace(auxtrace, run):
    directory, rows = run
    choice = ["--itrace=i1ig256", "--symbols", "main.checkpoint"]
    samples = auxtrace.json("samples", *choice, "-i", *recording(directory))
    samples = sorted((s for s in samples if s["type"] == "instruction"), key=lambda s: s["time"])
    # A function starts again when its stack has grown, so its first instruction will not do.
    runs = Counter(s["symoff"] for s in samples)
    once = max(offset for offset, count in runs.items() if count == len(rows))
    entries = [s for s in samples if s["symoff"] == once]
    assert len(entries) == len(rows) > 40
    verdicts = [(row[0], judge(row[1], row[2:], sample)) for row, sample in zip(rows, entries)]
    assert [verdict for verdict in verdicts if verdict[1] != "right"] == []
    assert not any(s["rooted"] for row, s in zip(rows, entries) if row[0] == "collected")


def test_the_call_graph_has_each_goroutine_and_the_scheduler_apart(auxtrace, run):
    folded = auxtrace.run("export", "--format", "folded", "-i", *recording(run[0])).stdout
    paths = [re.sub(r"\.abi0", "", line) for line in folded.splitlines()]
    assert any(re.search(r"main\.nest;.*;main\.grow;main\.checkpoint", path) for path in paths)
    assert any(";runtime.mcall;runtime.park_m;runtime.schedule;" in path for path in paths)
    assert not [path for path in paths if re.search(r"main\..*;runtime\.schedule\b", path)]
    assert not [path for path in paths if re.search(r"gogo;.*main\.", path)]
    roots = {path.split(";")[1] for path in paths if path.count(";") > 1}
    assert "[unknown callers]" in roots and not roots & {"runtime.gopark", "main.checkpoint"}
