"""auxtrace report, and the other queries that rest on the call graph or on history."""

import json
import subprocess
from collections import Counter

import pytest

from support.corpus import EMULATED
from support.exports import (
    RETPOLINE,
    TREE,
    exporter,
    query,
    read_folded,
    read_timeline,
    recursion,
    with_leaf_named,
    written,
)
from support.feed import Feed
from support.running import Running
from support.tiers import slow


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return written(TREE, tmp_path_factory.mktemp("tree"))


def test_tree(auxtrace, tree):
    assert auxtrace.run("report", "-i", *tree).stdout == (
        "# 30 instructions\n"
        "Children     Self       Calls  Function\n"
        " 100.00%                       app\n"
        " 100.00%   13.33%           0    main  (app)\n"
        "  66.67%   33.33%           2      right  (app)\n"
        "  20.00%   20.00%           2        svc_vector  ([kernel.kallsyms])\n"
        "  13.33%   13.33%           2        leaf  (app)\n"
        "  20.00%   13.33%           1      left  (app)\n"
        "   6.67%    6.67%           1        leaf  (app)\n"
    )


def test_limits_say_what_they_hide(auxtrace, tree):
    small = auxtrace.run("report", "-i", *tree, "--percent-limit", "15").stdout
    assert "leaf" not in small and "svc_vector" in small
    assert small.endswith("# 2 more under 15%: see --percent-limit\n")
    deep = auxtrace.run("report", "-i", *tree, "--max-depth", "1").stdout
    assert "leaf" not in deep and "right" in deep
    assert deep.endswith("# more below depth 1: see --max-depth\n")


def test_flat(auxtrace, tree):
    rows = auxtrace.json("report", "-i", *tree, "--flat")
    assert [(row["sym"], row["self"], row["total"]) for row in rows] == [
        ("right", 10, 20),
        ("leaf", 6, 6),
        ("svc_vector", 6, 6),
        ("main", 4, 30),
        ("left", 4, 6),
    ]
    wanted = {"tid": 100, "comm": "app", "dso": "/bin/app", "start": "0x400034", "calls": 3}
    assert rows[1] | wanted == rows[1]
    text = auxtrace.run("report", "-i", *tree, "--flat").stdout
    assert "  20.00%   20.00%           3  leaf  (app)\n" in text


def test_callers(auxtrace, tree):
    rows = auxtrace.json("report", "-i", *tree, "--callers", "leaf")
    assert [(row["depth"], row["sym"], row["total"], row["calls"]) for row in rows] == [
        (0, "leaf", 6, 3),
        (1, "right", 4, 2),
        (2, "main", 4, 2),
        (1, "left", 2, 1),
        (2, "main", 2, 1),
    ]
    common = auxtrace.run("report", "-i", *tree, "--callers", "leaf", "--percent-limit", 50).stdout
    assert "right" in common and "# 2 more under 50% of the function" in common
    absent = auxtrace.run("report", "-i", *tree, "--callers", "lea")
    assert absent.stdout == "" and "no function named 'lea' ran" in absent.stderr


def test_a_return_without_a_call_is_a_jump(auxtrace, tmp_path):
    rows = auxtrace.json("report", "-i", *written(RETPOLINE, tmp_path))
    assert [row["sym"] for row in rows] == ["main", "thunk", "thunk", "foo", "bar"]
    assert [row["parent"] for row in rows] == [None] + [row["id"] for row in rows[:-1]]


def test_functions_with_no_symbol(auxtrace, tmp_path):
    """Only left has unwinding information to tell its bounds."""
    text = TREE.replace("left:\n", "left:\n    .cfi_startproc\n")
    source = written(text.replace("right:\n", "    .cfi_endproc\nright:\n"), tmp_path)
    subprocess.run(["aarch64-linux-gnu-strip", tmp_path / "symfs/bin/app"], check=True)
    stacks = read_folded(auxtrace.run("export", "--format", "folded", "-i", *source).stdout)
    assert stacks["app;[app];app+0x400010"] == 4 and stacks["app;[app];app+0x400010;[app]"] == 2
    export = exporter(auxtrace, tmp_path)
    slices = read_timeline(export("timeline", "-i", *source).read_text())[100]
    assert {f"app;{each.path}" for each in slices if "gap" not in each.categories} == set(stacks)
    (left,) = {stack.split(";")[2] for stack in stacks if "+0x" in stack}
    calls = query(export("sqlite", "-i", *source), "SELECT symbol, insn_count FROM calls_view")
    assert (left, 6) in calls


def test_deep_recursion_counts_once(auxtrace, tmp_path):
    source = ["-i", *written(recursion(16000), tmp_path)]
    assert auxtrace.json("report", *source)[-1]["depth"] == 16000
    down, main = auxtrace.json("report", *source, "--flat")
    assert (down["calls"], down["self"], down["total"]) == (16000, 47999, 47999)
    assert main["total"] == 48001
    root, itself, *_ = auxtrace.json("report", *source, "--callers", "down")
    assert (root["total"], itself["sym"], itself["calls"]) == (47999, "down", 15999)
    assert len(auxtrace.run("report", *source).stdout.splitlines()) < 50


def test_filters_keep_the_callers(auxtrace, tree):
    rows = auxtrace.json("report", "-i", *tree, "--symbols", "svc_vector")
    assert [(row["sym"], row["self"]) for row in rows] == [
        ("main", 0),
        ("right", 0),
        ("svc_vector", 6),
    ]


def test_a_name_with_commas_is_one_filter(auxtrace, tmp_path):
    name = "map<int, int>::at(int, long)"
    source = with_leaf_named(name, tmp_path)
    rows = auxtrace.json("report", "-i", *source, "--flat", "-S", f"operator<,{name}, left")
    assert {row["sym"]: row["self"] for row in rows if row["self"]} == {name: 6, "left": 4}


def test_commas_need_no_space_after_them(auxtrace, tmp_path):
    source = with_leaf_named("map<int, int>::operator,(int, long)", tmp_path)
    names = "cut<short,operator<<,map<int,int>::operator,(int,long),left"
    rows = auxtrace.json("report", "-i", *source, "--flat", "-S", names)
    assert sorted(row["self"] for row in rows if row["self"]) == [4, 6]


def test_an_empty_answer_says_why(auxtrace, tree):
    assert "passes the filters" in auxtrace.run("report", "-i", *tree, "--pid", 7).stderr
    for command in "report", "export --format llvm":
        result = auxtrace.run(*command.split(), "-i", tree[0], status=1)
        assert "no instruction was decoded" in result.stderr


@pytest.mark.parametrize("command", ["report", "stacks", "export --format folded"])
def test_an_answer_from_a_daemon_says_what_was_lost(auxtrace, daemon, command):
    Feed(daemon, "whole").run()
    Feed(daemon, "lossy").run(truncated=True)
    errors = auxtrace.run(*command.split(), "--socket", daemon.socket).stderr
    assert "gaps in lossy: " in errors and "1 truncated" in errors and "whole" not in errors


def test_spans_of_time_add_up(auxtrace, tree):
    def counts(*options):
        rows = auxtrace.json("report", "-i", *tree, "--flat", *options)
        return Counter({row["sym"]: row["self"] for row in rows})

    early, late = counts("--time", ",0.0000025"), counts("--time", "0.000002501,")
    assert early["left"] == 4 and late["left"] == 0 and late["svc_vector"] == 3
    assert early + late == counts() == counts("--cpu", "0")
    assert counts("--cpu", "1") == {}


def test_stacks_at_a_time(auxtrace, tree):
    samples = auxtrace.json("samples", "-i", *tree, "--itrace=i1g")
    last_at = {s["time"]: s for s in samples if s["type"] == "instruction"}
    in_kernel = [time for time, sample in last_at.items() if sample["sym"] == "svc_vector"]
    (stack,) = auxtrace.json("stacks", "-i", *tree, "--at", f"0.{in_kernel[0]:09}")
    assert [frame["sym"] for frame in stack["callchain"]] == ["svc_vector", "right", "main"]
    assert auxtrace.json("stacks", "-i", *tree, "--at", "0") == []
    assert auxtrace.json("stacks", "-i", *tree, "--at", "9") == auxtrace.json("stacks", "-i", *tree)


def test_call_records(auxtrace, tree):
    records = auxtrace.json("samples", "-i", *tree, "--calls", "--itrace=Z")
    assert {record["type"] for record in records} == {"call", "gap"}
    calls = [(r["sym"], r["depth"], r["instructions"]) for r in records if r["type"] == "call"]
    right = [("leaf", 2, 2), ("svc_vector", 2, 3), ("right", 1, 10)]
    assert calls == [("leaf", 2, 2), ("left", 1, 6), *right, *right, ("main", 0, 30)]


HISTORY = [
    "report --json --time 0.000002501,",
    "report --json --cpu 0",
    "stacks --json --at 0.000002003",
    "stacks --json --time 0.000002001,0.000002003",
    "export --format timeline",
]


def test_answers_about_a_span_have_the_id_of_their_capture(auxtrace, daemon, tree):
    where = ["--socket", daemon.socket]
    (pushed,) = auxtrace.json("push", *tree, *where)
    for command in "stacks --at 0.000002003", "stacks --last all", "status --last 1us":
        assert {line["id"] for line in auxtrace.json(*command.split(), *where)} == {pushed["id"]}


@pytest.mark.parametrize("command", HISTORY)
def test_history_of_a_running_daemon(auxtrace, daemon, tree, command):
    where = ["--socket", daemon.socket, "--capture", "one"]
    words = [auxtrace.program, *command.split(), *where]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, text=True, **pipes) as watcher:
        try:
            assert " one" in watcher.stderr.readline()
            auxtrace.run("push", *tree, *where)
            answer, _ = watcher.communicate(timeout=60)
        finally:
            watcher.kill()
    assert watcher.returncode == 0 and "main" in answer
    assert answer == auxtrace.run(*command.split(), "-i", *tree, "--capture", "one").stdout
    assert auxtrace.run(*command.split(), *where).stdout == answer


def test_samples_says_that_a_capture_has_closed(auxtrace, daemon, tree):
    target = ["--socket", daemon.socket, "--capture", "x"]
    auxtrace.run("push", *tree, *target)
    with Running(auxtrace.program, "samples", *target) as samples:
        samples.await_log("subscribed to x, which has closed")
        auxtrace.run("push", *tree, *target)
        assert "leaf" in samples.finish()


def test_captures_add_up(auxtrace, daemon, tree):
    for name in "one", "two":
        auxtrace.run("push", *tree, "--socket", daemon.socket, "--capture", name)
    assert "# 60 instructions" in auxtrace.run("report", "--socket", daemon.socket).stdout
    rows = auxtrace.json("report", "--socket", daemon.socket, "--flat")
    assert [row["capture"] for row in rows if row["sym"] == "main"] == ["one", "two"]


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ("report --flat --callers main", "not both"),
        ("report --percent-limit nan", "--percent-limit"),
        ("report --max-depth -1", "--max-depth"),
        ("export --format timeline --inline", "--inline is for"),
        ("stacks --at soon", "--at"),
        ("stacks --at 1 --time 1,2", "leave out --time"),
    ],
)
def test_wrong_usage(auxtrace, tree, arguments, complaint):
    assert complaint in auxtrace.run(*arguments.split(), "-i", *tree, status=2).stderr


def reference_functions(directory):
    rows = [line.split("\t") for line in (directory / "functions.tsv").read_text().splitlines()[1:]]
    counts = Counter()
    for tid, dso, start, name, instructions in rows:
        if name != "[unknown]":
            counts[int(tid), dso, int(start, 16)] += int(instructions)
    return counts


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["unwind", *slow(*sorted(set(EMULATED) - {"unwind"}))])
def test_counts_of_the_reference_traces(auxtrace, traces, name):
    directory = traces / "emulated" / name
    source = ["-i", directory / "perf.data", "--symfs", traces / "emulated/symfs"]
    manifest = json.loads((directory / "manifest.json").read_text())
    folded = read_folded(auxtrace.run("export", "--format", "folded", *source).stdout)
    assert sum(folded.values()) == manifest["totals"]["instructions"]

    counts = Counter()
    for row in auxtrace.json("report", "--flat", *source):
        if row["start"]:
            counts[row["tid"], row["dso"], int(row["start"], 16)] += row["self"]
    reference = reference_functions(directory)
    assert reference and {key: counts[key] for key in reference} == reference
