"""Recordings by perf and simpleperf, and the emulated ones through a pipe. They may be absent."""

import csv
import json
import os
import subprocess
from pathlib import Path

import pytest

from common import missing, thread_samples
from forms import PerfFile
from support.tiers import slow

NAMES = {
    "simpleperf_ete_raw_loop": "etm_test_loop",
    "simpleperf_etm_loop": "etm_test_loop",
    "simpleperf_etm_loop_v0_unfiltered": "etm_test_loop",
    "simpleperf_kernel": "rq_stats.ko",
    "simpleperf_missing_aux": None,
    "sort_multi_thread": "sort",
    "sort_single_thread": "sort",
}


@pytest.mark.parametrize("name", NAMES)
def test_a_recording_opens_without_its_programs_and_names_them(decode, traces, name):
    named = [Path(path).name for path in missing(decode(traces / "perf" / name))]
    assert NAMES[name] in named if NAMES[name] else not named


@pytest.mark.parametrize("name", NAMES)
def test_with_its_programs_a_recording_gives_the_known_counts(decode, traces, name):
    programs = Path(os.environ.get("AUXTRACE_TRACED_PROGRAMS") or pytest.skip("needs the programs"))
    is_sort = name.startswith("sort")
    options = (
        ["--buildid-dir", programs / name] if is_sort else ["--symfs", programs / "simpleperf"]
    )
    with open(traces / "perf" / name / "expected.tsv") as table:
        expected = {
            int(row["trace_id"], 16): [int(row[key]) for key in ("instructions", "taken_branches")]
            + [int(row["exceptions"])]
            for row in csv.DictReader(table, delimiter="\t")
        }
    if name == "simpleperf_kernel":
        # The known answer runs a module's unrelocated branch as `b .`, three times. Relocated, it
        # leads to wakeup_user, whose 14 instructions take the other two atoms.
        expected[0x1C][0] += 14 - 2
    streams = decode(traces / "perf" / name, *options)["streams"]
    counts = {s["trace_id"]: [s["instructions"], s["branches"], s["exceptions"]] for s in streams}
    assert {trace_id: each for trace_id, each in counts.items() if any(each)} == expected


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "name", ["threads-trbe", *slow("calls-lossy", "threads", "unwind-perthread")]
)
def test_piped_samples_equal_the_files(auxtrace_path, traces, name):
    def threads(source, piped=b""):
        options = "--symfs", traces / "emulated/symfs", "--itrace=i2000g8", "--json"
        command = [auxtrace_path, "samples", "-i", source, *options]
        lines = subprocess.run(command, input=piped, capture_output=True, check=True).stdout
        return thread_samples(map(json.loads, lines.splitlines()))

    path = traces / "emulated" / name / "perf.data"
    expected = threads(path)
    assert expected and threads("-", PerfFile(path.read_bytes()).as_pipe()) == expected
