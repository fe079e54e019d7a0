"""`auxtrace calls` sums up the records that `samples --calls` gives."""

import math
from collections import defaultdict

import pytest

from support.feed import Feed
from testbed.client import reference


def duration(call):
    return call["exit_time"] - call["entry_time"]


@pytest.fixture(scope="module")
def given(traces):
    return ["-i", *reference(traces, "emulated/threads"), "--time", ",1000.72"]


@pytest.fixture(scope="module")
def records(auxtrace, given):
    calls = [s for s in auxtrace.json("samples", "--calls", *given) if s["type"] == "call"]
    assert len(calls) > 1000
    return calls


def test_each_row_sums_up_its_functions_records(auxtrace, given, records):
    by_function = defaultdict(list)
    for call in records:
        by_function[call["sym"], call["dso"]].append(call)
    rows = auxtrace.json("calls", "--histogram", *given)
    assert sum(row["calls"] for row in rows) == len(records)
    assert [row["total"] for row in rows] == sorted((row["total"] for row in rows), reverse=True)

    names = [(row["sym"], row["dso"]) for row in rows]
    for row in (row for row in rows if row["sym"] and names.count((row["sym"], row["dso"])) == 1):
        calls = by_function[row["sym"], row["dso"]]
        times = sorted(map(duration, calls))
        ranks = [1, math.ceil(len(times) / 2), math.ceil(len(times) * 99 / 100), len(times)]
        assert [row[key] for key in ("min", "p50", "p99", "max")] == [times[n - 1] for n in ranks]
        assert row["total"] == sum(times)
        assert row["off_cpu"] == sum(call.get("off_cpu", 0) for call in calls)
        assert row["measured"] == sum(c["entry_measured"] and c["exit_measured"] for c in calls)
        assert row["partial"] == sum(not (c["call_seen"] and c["return_seen"]) for c in calls)
        assert sum(bucket["calls"] for bucket in row["histogram"]) == len(times)
        for bucket in row["histogram"]:
            assert bucket["calls"] == sum(bucket["from"] <= time <= bucket["to"] for time in times)


def test_the_slowest_calls_come_first(auxtrace, given, records):
    times = sorted(map(duration, records), reverse=True)
    assert list(map(duration, auxtrace.json("calls", "--slowest", 50, *given))) == times[:50]
    rows = auxtrace.json("calls", "--min-duration", f"{times[200]}ns", *given)
    assert sum(row["calls"] for row in rows) == sum(time >= times[200] for time in times)


@pytest.mark.parametrize("name", ["emulated/calls", "emulated/unwind"])
def test_a_slow_call_has_the_callers_that_its_stack_had(auxtrace, traces, name):
    given = ["-i", *reference(traces, name), "-S", "checkpoint"]
    samples = auxtrace.json("samples", "--itrace=i1g4096", *given)
    entries = [sample for sample in samples if sample.get("symoff") == 0]
    calls = auxtrace.json("calls", "--slowest", 1000, *given)

    def chains(rows):
        return sorted(
            ([str(frame["sym"]) for frame in row["callchain"]], row["rooted"]) for row in rows
        )

    assert calls and chains(calls) == chains(entries)


def test_text_marks_estimates(auxtrace, given):
    table = auxtrace.run("calls", *given).stdout.splitlines()
    assert table[0].split()[:6] == ["Calls", "Min", "p50", "p99", "Max", "Total"]
    assert table[1].split()[1] == "~" and "estimated" in table[-2]


def test_trace_without_timestamps_has_no_durations(auxtrace, daemon):
    Feed(daemon, "x").run(3)
    for options in [], ["--min-duration", "1h"]:
        result = auxtrace.run("calls", "--socket", daemon.socket, *options, status=1)
        assert "timestamps" in result.stderr and not result.stdout


def test_a_capture_that_is_not_there_is_an_error(auxtrace, daemon):
    result = auxtrace.run("calls", "--socket", daemon.socket, "--capture", "absent", status=1)
    assert "no capture named 'absent'" in result.stderr
