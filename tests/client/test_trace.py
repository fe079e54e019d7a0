"""`auxtrace trace`."""

import re

import pytest

from support.exports import GAPS, SLOW_REQUEST, TREE, recursion, with_leaf_named, written
from tracegen.random_execution import random_config, random_execution

NAME_COLUMN = 38


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return ["-i", *written(SLOW_REQUEST, tmp_path_factory.mktemp("slow"))]


@pytest.fixture
def names(auxtrace):
    """Gives the last column of the lines, with its indent."""

    def names(*arguments):
        lines = auxtrace.run("trace", *arguments).stdout.splitlines()
        return [line[NAME_COLUMN:] for line in lines if re.match(r" *\d", line)]

    return names


def test_text(auxtrace, slow):
    assert auxtrace.run("trace", *slow, "--inside", "fetch").stdout == (
        "# app 100/100\n"
        "            Time  Duration   Off CPU  Function\n"
        "     0.000001013     ~8 ns            fetch\n"
        "     0.000001014     ~6 ns              read\n"
        "     0.000001015      4 ns                svc_vector\n"
        "     0.000001016     ~2 ns                  schedule\n"
        "     0.000001030  ~5.00 ms   5.00 ms  fetch\n"
        "     0.000001031  ~5.00 ms   5.00 ms    read\n"
        "     0.000001032   5.00 ms   5.00 ms      svc_vector\n"
        "     0.000001033  ~5.00 ms   5.00 ms        schedule\n"
        "     0.000001036  ~5.00 ms   5.00 ms          [off CPU]\n"
        "# ~ marks durations that are estimated between the trace's timestamps.\n"
    )


def test_each_thread_has_a_heading(auxtrace, slow):
    def headings(*arguments):
        return re.findall(r"^# \w+ \d+/\d+$", auxtrace.run("trace", *slow, *arguments).stdout, re.M)

    assert headings() == ["# app 100/100", "# other 200/200"]
    assert headings("--tid", "200") == ["# other 200/200"]


def test_depth_counts_from_the_outermost_call_shown(names, slow):
    request = ["handle", "  parse", "  fetch"]
    assert names(*slow, "--inside", "handle", "--max-depth", "2") == [
        *request,
        *request,
        "    [off CPU] in read",
    ]
    assert names(*slow, "--tid", "100", "--max-depth", "1") == [
        "main  [start and end not seen]",
        "  [off CPU] in read",
        "  [not traced: stopped]",
    ]


def test_min_duration(auxtrace, names, slow):
    assert names(*slow, "--inside", "handle", "--min-duration", "1ms", "--max-depth", "3") == [
        "handle",
        "  fetch",
        "    read",
        "      [off CPU] in svc_vector",
    ]
    result = auxtrace.run("trace", *slow, "--inside", "parse", "--min-duration", "1s")
    assert result.stdout == "" and "no call took that long" in result.stderr


def test_a_wait_is_inside_the_pause_of_an_untraced_kernel(names, tmp_path):
    source = ["-i", *written(SLOW_REQUEST.replace("options", "options user-only"), tmp_path)]
    pause = ["read", "  [not traced: filter]"]
    assert names(*source, "--inside", "read") == [*pause, *pause, "    [off CPU]"]
    assert names(*source, "--inside", "parse") == ["parse", "parse"]


def test_gaps_and_unseen_ends(auxtrace, names, tmp_path):
    source = ["-i", *written(GAPS, tmp_path)]
    assert names(*source) == [
        "main  [start and end not seen]",
        "  wait",
        "    [not traced: filter]",
        "[lost: overflow]",
        "wait  [start and end not seen]",
        "  [not traced: stopped]",
    ]
    assert names(*source, "--max-depth", "0") == ["[lost: overflow]"]
    pause, loss, end = [line for line in auxtrace.json("trace", *source) if line["type"] == "gap"]
    assert (pause["reason"], pause["lost"], pause["depth"]) == ("filter", False, 2)
    assert (loss["reason"], loss["lost"], loss["depth"]) == ("overflow", True, 0)
    assert 3900 < pause["duration"] < 4100 and 3900 < loss["duration"] < 4100
    assert end["duration"] is None and end["exit_time"] is None


INTERRUPTED_JUMP = """
options user-only

program app
main:
    bl stub
    b.eq main
stub:
    b target
target:
    nop
    ret

events
    start main
    run target; fault; time 5000; eret
    not-taken
"""


def test_a_fault_at_the_target_of_a_jump_is_in_that_function(names, tmp_path):
    source = ["-i", *written(INTERRUPTED_JUMP, tmp_path)]
    assert names(*source, "--inside", "stub") == ["stub", "  target", "    [not traced: filter]"]


def test_a_loss_shows_whatever_the_filter(auxtrace, names, tmp_path):
    text = GAPS.replace("resume\n", "resume\n    not-taken; overflow; resume\n    step 1\n")
    source = ["-i", *written(text.removesuffix("    not-taken\n"), tmp_path), "--inside", "absent"]
    assert names(*source) == ["[lost: overflow], 2 times"]
    assert [line["duration"] for line in auxtrace.json("trace", *source)] == [None, None]


def test_json(auxtrace, slow):
    *_, handle, wait = auxtrace.json("trace", *slow, "--inside", "handle", "--max-depth", "1")
    (record,) = auxtrace.json("calls", *slow, "-S", "handle", "--slowest", "1")
    same = "type pid tid comm cpu sym dso entry_time exit_time off_cpu instructions call_seen"
    assert all(handle[key] == record[key] for key in same.split())
    assert handle["duration"] == record["exit_time"] - record["entry_time"]
    assert (handle["depth"], handle["measured"]) == (0, False)
    assert (wait["type"], wait["depth"], wait["sym"]) == ("wait", 1, "read")
    assert wait["duration"] == wait["exit_time"] - wait["entry_time"] == record["off_cpu"]


@pytest.mark.parametrize("seed", range(4))
def test_it_has_every_call_and_gap_of_the_samples(auxtrace, tmp_path, seed):
    random_execution(seed, random_config(seed, "etm4")).write(tmp_path)
    source = ["-i", tmp_path / "perf.data", "--symfs", tmp_path / "symfs"]

    def facts(lines):
        keys = "type", "tid", "reason", "instructions", "call_seen", "return_seen"
        return sorted(str([line.get(key) for key in keys]) for line in lines)

    lines = [line for line in auxtrace.json("trace", *source) if line["type"] != "wait"]
    assert lines and facts(lines) == facts(auxtrace.json("samples", *source, "--calls"))


def test_a_span_keeps_true_starts_and_cuts_ends(auxtrace, slow):
    lines = auxtrace.json("trace", *slow, "--tid", "100", "--time", "0.002,0.005001008")
    main, handle, *_, wait = lines
    assert (main["sym"], handle["sym"], wait["type"]) == ("main", "handle", "wait")
    assert handle["call_seen"] and handle["entry_time"] == 1026
    assert not handle["return_seen"] and handle["exit_time"] <= 5001009


def test_a_clip_gives_what_the_recording_does(auxtrace, daemon, slow):
    socket = ["--socket", daemon.socket]
    auxtrace.run("push", *slow[1:], *socket, "--capture", "web")
    span = ["--time", "0.000001025,0.005001012"]
    auxtrace.run("clip", *socket, "--capture", "web", *span, "--name", "slow")
    expected = auxtrace.run("trace", *slow, *span, "--inside", "handle").stdout
    assert expected.count("handle") == 1 and "[off CPU]" in expected
    for source in ["slow"], ["web", *span]:
        found = auxtrace.run("trace", *socket, "--capture", *source, "--inside", "handle").stdout
        assert found == expected
    whole = auxtrace.run("trace", *socket, "--capture", "web", "--last", "all").stdout
    assert whole == auxtrace.run("trace", *slow).stdout


def test_a_few_estimated_calls_have_durations(auxtrace, slow):
    lines = auxtrace.json("trace", *slow, "--inside", "parse")
    assert [(line["duration"], line["measured"]) for line in lines] == [(2, False)] * 2


def test_without_timestamps(auxtrace, tmp_path):
    source = ["-i", *written(f"options no-timestamps\n{TREE}", tmp_path)]
    result = auxtrace.run("trace", *source, "--inside", "left")
    assert "no usable timestamps" in result.stderr
    assert result.stdout.splitlines()[1:] == [
        "Instructions  Function",
        "           6  left",
        "           2    leaf",
    ]
    lines = auxtrace.json("trace", *source)
    assert {(line["entry_time"], line["duration"]) for line in lines} == {(None, None)}
    said = auxtrace.run("trace", *source, "--min-duration", "1us", status=1).stderr
    assert "needs usable timestamps" in said


def test_a_deep_stack_stays_narrow(names, tmp_path):
    lines = names("-i", *written(recursion(3000), tmp_path))
    assert lines[32] == "  " * 32 + "down" and lines[3000] == "  " * 32 + "(3000) down"


def test_names_are_escaped(auxtrace, names, tmp_path):
    name = 'a"\x1b[2J\nb'
    source = ["-i", *with_leaf_named(name, tmp_path)]
    assert names(*source)[2] == '    a"\\x1b[2J\\x0ab'
    assert auxtrace.json("trace", *source)[2]["sym"] == name


def test_nothing_to_show(auxtrace, slow):
    result = auxtrace.run("trace", *slow, "--inside", "absent")
    assert result.stdout == "" and "no decoded code passes the filters" in result.stderr


def test_refusals(auxtrace, daemon, slow):
    assert "--max-depth" in auxtrace.run("trace", *slow, "--max-depth", "x", status=2).stderr
    assert "--inline" in auxtrace.run("trace", *slow, "--inline", status=2).stderr
    where = ["--socket", daemon.socket, "--capture", "absent"]
    assert "absent" in auxtrace.run("trace", *where, status=1).stderr
