"""The exports of stacks and of calls, and what all exports have in common."""

import json
import os
import pty
import resource
import signal
import stat
import subprocess
import xml.etree.ElementTree as ElementTree
from collections import Counter

import pytest

from support.corpus import EXHAUSTIVE
from support.exports import (
    CALL_PATHS,
    GAPS,
    PERFETTO_DEPTH,
    RETPOLINE,
    TREE,
    TREE_FOLDED,
    query,
    read_as_perfetto,
    read_folded,
    read_timeline,
    recursion,
    with_leaf_named,
    written,
)
from tracegen.random_execution import random_config, random_execution

FORMATS = "folded pprof flamegraph llvm autofdo bolt timeline perfetto sqlite".split()
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return ["-i", *written(TREE, tmp_path_factory.mktemp("tree"))]


def test_folded(auxtrace, tree):
    assert read_folded(auxtrace.run("export", "--format", "folded", *tree).stdout) == TREE_FOLDED


def test_flamegraph(export, tree):
    frames = ElementTree.parse(export("flamegraph", *tree)).findall(f"{SVG}svg")
    assert [(f.findtext(f"{SVG}text"), f.get("data-left"), f.get("width")) for f in frames] == [
        ("all", "0", "100.0000%"),
        ("app", "0", "100.0000%"),
        ("main", "0", "100.0000%"),
        ("left", "0", "20.0000%"),
        ("leaf", "0", "6.6667%"),
        ("right", "6", "66.6667%"),
        ("leaf", "6", "13.3333%"),
        ("svc_vector", "10", "20.0000%"),
    ]


def test_timeline(export, tmp_path):
    tree = written(f"options sparse-timestamps\n{TREE}", tmp_path)
    slices = read_timeline(export("timeline", "-i", *tree).read_text())[100]
    calls = [s for s in slices if "gap" not in s.categories]
    right = ["main;right", "main;right;leaf", "main;right;svc_vector"]
    assert [s.path for s in calls] == ["main", "main;left", "main;left;leaf", *right, *right]
    assert calls[0].categories[1:] == ["no_call", "no_return"]
    assert calls[1].categories == ["interpolated"]
    assert 2000 <= calls[5].start < calls[5].end < 2100 and 3000 <= calls[8].start < 3100


def test_timeline_after_a_long_uptime(export, tmp_path):
    """As doubles, which is how viewers read them, no end has the time of a beginning."""
    year = 365 * 86400
    late = f"events\n    time {year}000000000"
    text = TREE.replace("events", late).replace("; time ", f"; time {year}00000")
    timeline = json.loads(export("timeline", "-i", *written(text, tmp_path)).read_text())
    assert timeline["otherData"] == {"clock": "time", "origin_seconds": year}
    times = {
        phase: {e["ts"] for e in timeline["traceEvents"] if e["ph"] == phase} for phase in "BE"
    }
    assert 3 < max(times["E"]) < 3.1 and not times["B"] & times["E"]


def test_timeline_of_a_span_keeps_the_calls_across_it(export, tree):
    timeline = export("timeline", *tree, "--time", "0.000002900,0.000003002")
    main, *others = read_timeline(timeline.read_text())[100]
    assert (main.path, main.start, main.end) == ("main", 2900, 3002)
    assert others and all(s.path.startswith("main;right") for s in others)


@pytest.mark.parametrize(
    "options, arguments", [("no-timestamps", []), ("", ["--clock=instructions"])]
)
def test_timeline_in_instructions(export, tmp_path, options, arguments):
    timeline = export(
        "timeline", "-i", *written(f"options {options}\n{TREE}", tmp_path), *arguments
    )
    assert json.loads(timeline.read_text())["otherData"]["clock"] == "instructions"
    spans = [(s.path, s.start, s.end) for s in read_timeline(timeline.read_text())[100]]
    assert spans[:3] == [("main", 0, 30), ("main;left", 1, 7), ("main;left;leaf", 3, 5)]


def test_calls_too_deep_for_perfetto_do_not_end_their_callers_there(export, tmp_path):
    deep = written(recursion(PERFETTO_DEPTH + 10), tmp_path)
    text = export("timeline", "-i", *deep, "--clock=instructions").read_text()
    slices = read_timeline(text)[100]
    shown = [s for s in slices if s.path.count(";") < PERFETTO_DEPTH]
    assert len(slices) - len(shown) >= 10
    assert read_as_perfetto(text) == [(s.start, s.end) for s in shown]
    assert [s for s in slices if "deep" not in s.categories] == shown


def test_a_filtered_call_is_under_its_nearest_kept_caller(export, tree):
    text = export("timeline", *tree, "--symbols", "main,leaf").read_text()
    paths = [each.path for each in read_timeline(text)[100] if "gap" not in each.categories]
    assert paths == ["main"] + ["main;leaf"] * 3


def test_gaps_are_drawn(export, tmp_path):
    source = ["-i", *written(GAPS, tmp_path)]
    slices = read_timeline(export("timeline", *source).read_text())[100]
    pause, loss = [s for s in slices if "gap" in s.categories and s.end - s.start > 100]
    assert (pause.path, pause.categories) == ("main;wait;[not traced: filter]", ["gap"])
    assert pause.start < 1100 and 4900 < pause.end < 5100
    assert (loss.path, loss.categories) == ("[lost: overflow]", ["gap", "lost"])
    assert loss.start < 5100 and 8900 < loss.end < 9100
    gaps = query(export("sqlite", *source), "SELECT reason, lost FROM gaps")
    assert gaps == [("filter", 0), ("overflow", 1), ("stopped", 0)]


def test_sqlite(auxtrace, export, tree):
    database = export("sqlite", *tree)
    assert query(database, "PRAGMA integrity_check") == [("ok",)]
    assert query(database, CALL_PATHS) == [
        ("main", 1, 30),
        ("main;left", 1, 6),
        ("main;left;leaf", 1, 2),
        ("main;right", 2, 20),
        ("main;right;leaf", 2, 4),
        ("main;right;svc_vector", 2, 6),
    ]
    branches = [s for s in auxtrace.json("samples", *tree) if s["type"] == "branch"]
    rows = query(database, "SELECT time, ip_hex, to_ip_hex FROM samples_view WHERE id > 0")
    assert rows == [(s["time"], s["ip"][2:], s["addr"][2:]) for s in branches]
    ends = """SELECT c.symbol, c.flags, a.branch_type_name, a.to_symbol,
        b.branch_type_name, b.symbol
        FROM calls_view c JOIN samples_view a ON a.id = call_id JOIN samples_view b
        ON b.id = return_id WHERE c.id > 0"""
    assert set(query(database, ends)) == {
        ("main", "no call/return", "trace begin", "main", "no branch", "unknown"),
        *((name, "", "call", name, "return", name) for name in ("left", "right", "leaf")),
        ("svc_vector", "", "system call", "svc_vector", "return from system call", "svc_vector"),
    }
    assert ("leaf", "app", 0x400034) in query(
        database, "SELECT name, dso, sym_start FROM symbols_view"
    )
    for (view,) in query(database, "SELECT name FROM sqlite_master WHERE type = 'view'"):
        assert query(database, f"SELECT * FROM {view}")


def test_sqlite_shows_a_return_without_a_call_as_a_jump(export, tmp_path):
    database = export("sqlite", "-i", *written(RETPOLINE, tmp_path))
    assert query(database, CALL_PATHS)[-1][0] == "main;thunk;thunk;foo;bar"
    assert query(database, "SELECT symbol FROM calls_view WHERE flags = 'jump'") == [("foo",)]


@pytest.mark.parametrize("seed", range(6))
def test_calls_agree_with_the_profile(export, tmp_path, seed):
    """The call records and the call graph come by different ways, and must make the same tree."""
    random_execution(seed, random_config(seed, "etm4")).write(tmp_path)
    source = ["-i", tmp_path / "perf.data", "--symfs", tmp_path / "symfs"]
    totals = Counter()
    for stack, count in read_folded(export("folded", *source).read_text()).items():
        frames = stack.replace(";[unknown callers]", "").split(";")[1:]
        for depth in range(len(frames)):
            totals[";".join(frames[: depth + 1])] += count
    assert totals
    rows = query(export("sqlite", *source), CALL_PATHS)
    assert Counter({path: instructions for path, _, instructions in rows}) == totals
    drawn = Counter()
    timeline = read_timeline(export("timeline", *source, "--clock", "instructions").read_text())
    for piece in sum(timeline.values(), []):
        drawn[piece.path] += piece.end - piece.start
    assert drawn == totals


def test_deep_recursion(export, tmp_path):
    source = ["-i", *written(recursion(3000), tmp_path)]
    assert max(map(len, read_folded(export("folded", *source).read_text()))) == 8 + 5 * 3000
    assert export("flamegraph", *source).read_text().count(">down</text>") == 3000
    slices = read_timeline(export("timeline", *source).read_text())[100]
    assert max(piece.path.count(";") for piece in slices) == 3000
    chain = "SELECT count(*) FROM calls WHERE parent_id = id - 1 AND call_id * return_id > 0"
    assert query(export("sqlite", *source), chain) == [(3000,)]


def test_names_stay_text(export, tmp_path):
    name = "<img src=x onerror=f()>]]>&\"');--\n\x1b\uffff"
    source = ["-i", *with_leaf_named(name, tmp_path)]
    shown = name.replace("\n", "\\x0a").replace("\x1b", "\\x1b")
    assert f"app;main;left;{shown.replace(';', ':')}" in read_folded(
        export("folded", *source).read_text()
    )
    texts = ElementTree.parse(export("flamegraph", *source)).iter(f"{SVG}text")
    assert shown.replace("\uffff", "\ufffd") in [text.text for text in texts]
    assert (
        read_timeline(export("timeline", *source).read_text())[100][2].path == f"main;left;{name}"
    )
    assert (name,) in query(export("sqlite", *source), "SELECT name FROM symbols")


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("name", FORMATS)
def test_bytes_do_not_depend_on_the_workers(export, traces, name):
    emulated = traces / "emulated"
    source = ["-i", emulated / "threads/perf.data", "--symfs", emulated / "symfs"]
    if name in ("llvm", "autofdo", "bolt"):
        source += ["--dsos", "libc.so.6"]
    if name == "sqlite" and not EXHAUSTIVE:
        source += ["--dsos", "libc.so.6"]
    alone = export(name, *source, "--workers", "1").read_bytes()
    assert len(alone) > 1000 and export(name, *source, "--workers", "4").read_bytes() == alone


def test_threads_with_the_same_ids_stay_apart(auxtrace, export, traces):
    """Three buffers of one CPU, with no thread IDs."""
    source = ["-i", traces / "snapshots/pauth_lr"]
    (status,) = auxtrace.json("status", *source)
    counts = sorted(thread["instructions"] for thread in status["threads"])
    timeline = read_timeline(export("timeline", *source).read_text())
    assert len(counts) == 3 and sorted(max(s.end for s in t) for t in timeline.values()) == counts
    roots = "SELECT sum(insn_count) FROM calls WHERE id > 0 AND parent_id = 0 GROUP BY thread_id"
    assert sorted(count for (count,) in query(export("sqlite", *source), roots)) == counts


# The output file.


@pytest.fixture
def old(tmp_path):
    """A good file, which must still be the only one in its directory after the test."""
    path = tmp_path / "out/old"
    path.parent.mkdir()
    path.write_text("good")
    yield path
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", FORMATS)
def test_a_failure_keeps_the_old_file(auxtrace, old, name):
    auxtrace.run("export", "--format", name, "--capture", "x", "-o", old, status=1)
    auxtrace.run("export", "--format", name, "--capture", "x", "-o", f"{old}.new", status=1)
    assert old.read_text() == "good"


@pytest.mark.parametrize("name", ["flamegraph", "timeline", "perfetto", "sqlite"])
def test_a_full_disk_keeps_the_old_file(auxtrace, daemon, tree, old, name):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    where = ["--socket", daemon.socket, "--capture", "one"]
    if name == "flamegraph":
        auxtrace.run("push", *tree[1:], *where)
    command = [auxtrace.program, "export", "--format", name, *where, "-o", old]
    with subprocess.Popen(command, preexec_fn=limit, stderr=subprocess.PIPE, text=True) as process:
        if name != "flamegraph":
            assert "subscribed" in process.stderr.readline()
            auxtrace.run("push", *tree[1:], *where)
        assert "auxtrace: cannot " in process.stderr.read()
    assert process.returncode == 1 and old.read_text() == "good"


def test_a_kill_leaves_nothing(auxtrace, daemon, old):
    where = ["--socket", daemon.socket, "--capture", "one"]
    command = [auxtrace.program, "export", "--format", "timeline", *where, "-o", old]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.readline()
        process.send_signal(signal.SIGKILL)
    assert "subscribed" in said and old.read_text() == "good"


def test_success_keeps_the_link_and_the_mode(auxtrace, tree, old, tmp_path):
    old.chmod(0o640)
    (tmp_path / "link").symlink_to("out/old")
    auxtrace.run("export", "--format", "folded", *tree, "-o", tmp_path / "link")
    assert read_folded(old.read_text()) == TREE_FOLDED and stat.S_IMODE(old.stat().st_mode) == 0o640


@pytest.mark.parametrize("path", ["-", "/dev/stdout"])
def test_a_pipe_is_written_as_it_stands(auxtrace, tree, path):
    result = auxtrace.run("export", "--format", "folded", *tree, "-o", path)
    assert read_folded(result.stdout) == TREE_FOLDED


def test_refusals(auxtrace, tree, tmp_path):
    def said(*arguments, status=2, **options):
        return auxtrace.run("export", *tree, *arguments, status=status, **options).stderr

    assert "give --format, with one of folded, pprof" in said()
    assert "'svg' is not one of" in said("--format", "svg")
    assert "is the input" in said("--format", "folded", "-o", tree[1])
    assert "--clock is for" in said("--format", "folded", "--clock", "time")
    assert "No such file" in said("--format", "folded", "-o", tmp_path / "no/file", status=1)
    assert "Is a directory" in said("--format", "folded", "-o", tmp_path, status=1)
    terminal = pty.openpty()
    assert "pprof is not text" in said("--format", "pprof", stdout=terminal[1])
    for fd in terminal:
        os.close(fd)
