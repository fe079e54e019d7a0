"""By default an answer is whole, or it fails, or it says what it lacks."""

import json
import os
import re
import shutil
import time
from collections import Counter

import pytest

from support.exports import TREE, recursion, written
from support.feed import ROUND_TOTAL, Feed
from support.running import Running, Web
from testbed.daemon import NO_HISTORY, NO_SILENCE_TIMEOUT
from testbed.varlink import TIMEOUT

BRANCHES = 30_000
LOOP = f"program app\nmain:\n b.eq main\nevents\n start main\n repeat {BRANCHES}: taken\n"
EXPORTS = ["pprof", "folded", "flamegraph", "timeline", "sqlite"]


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(NO_SILENCE_TIMEOUT)


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    return written(LOOP, tmp_path_factory.mktemp("loop"))


def follow(auxtrace, daemon, *options):
    """`samples --json`, once it is subscribed."""
    running = Running(auxtrace.program, "samples", "--json", "--socket", daemon.socket, *options)
    running.await_log("subscribed")
    return running


def test_samples_of_a_file_wait_for_a_slow_reader(auxtrace, start_daemon, loop):
    daemon = start_daemon("[limits]\nbacklog = 64K\n")
    with follow(auxtrace, daemon, "--capture", "x") as samples:
        options = [*loop, "--socket", daemon.socket, "--capture", "x"]
        with Running(auxtrace.program, "push", *options) as push:
            types = Counter()
            for number, line in enumerate(samples.process.stdout):
                types[json.loads(line)["type"]] += 1
                if number % 1000 == 0:
                    time.sleep(0.01)
            push.finish()
        assert samples.process.wait(TIMEOUT) == 0
    assert types["branch"] >= BRANCHES and daemon.status("x")["samples"]["dropped"] == 0


@pytest.mark.slow
def test_a_reader_that_takes_less_than_a_page_has_not_stopped(auxtrace, start_daemon, loop):
    daemon = start_daemon("[limits]\nbacklog = 64K\n")
    with follow(auxtrace, daemon, "--capture", "x") as samples:
        options = [*loop, "--socket", daemon.socket, "--capture", "x"]
        with Running(auxtrace.program, "push", *options) as push:
            for _ in range(60):
                os.read(samples.process.stdout.fileno(), 50)
                time.sleep(0.05)
            samples.finish()
            push.finish()
    assert daemon.status("x")["samples"]["dropped"] == 0


def test_a_reader_that_has_stopped_holds_nobody_up_and_is_told(auxtrace, start_daemon, loop):
    daemon = start_daemon("[limits]\nbacklog = 64K\n[times]\npause = 100ms\n")
    with follow(auxtrace, daemon, "--capture", "x") as samples:
        auxtrace.run("push", *loop, "--socket", daemon.socket, "--capture", "x")
        samples.finish()
        dropped = daemon.status("x")["samples"]["dropped"]
        assert dropped > 0 and f" {dropped} samples were dropped" in samples.log


def test_nor_does_any_reader_hold_up_a_live_capture(auxtrace, start_daemon):
    daemon = start_daemon("[limits]\nbacklog = 64K\n[times]\nsilence = 0\npause = 1h\n")
    with follow(auxtrace, daemon, "--capture", "x", "--itrace=i1") as samples:
        feed = Feed(daemon, "x", live=True)
        feed.run(5000)
        assert daemon.status("x")["samples"]["dropped"] > 0
        feed.capture.close()
        samples.finish()


@pytest.mark.parametrize("form", EXPORTS)
@pytest.mark.parametrize("cause", ["filter", "missing code"])
def test_an_empty_export_fails_and_keeps_the_older_file(auxtrace, tmp_path, form, cause):
    source = written(TREE, tmp_path)
    if cause == "missing code":
        shutil.rmtree(tmp_path / "symfs/bin")
        (tmp_path / "symfs/vmlinux").unlink()
    options = ["--pid", 12345] if cause == "filter" else []
    older = tmp_path / "older"
    older.write_text("older")
    result = auxtrace.run(
        "export", "--format", form, "-i", *source, *options, "-o", older, status=1
    )
    assert ("passes the filters" if options else "no instruction was decoded") in result.stderr
    assert older.read_text() == "older"


def test_queries_fail_if_trace_came_and_none_was_decoded(auxtrace, daemon):
    feed = Feed(daemon, "x")
    auxtrace.run("report", "--socket", daemon.socket)
    feed.run_missing_code("/bin/absent")
    for command in "report", "stacks":
        result = auxtrace.run(command, "--socket", daemon.socket, status=1)
        assert "no instruction was decoded" in result.stderr
    with Web(auxtrace.program, "--socket", daemon.socket) as web:
        assert "no instruction was decoded" in web.text("/pprof", 422)


@pytest.mark.parametrize(
    "query",
    [
        "report --time 0,",
        "report --time ,1000",
        "report --cpu 0",
        "samples --time 0,",
        "stacks --at 0.000000001",
        "export --format timeline -o out",
        "export --format sqlite -o out",
    ],
)
def test_history_that_has_gone_by_is_refused(auxtrace, start_daemon, tmp_path, query):
    daemon = start_daemon(NO_HISTORY)
    Feed(daemon, "x").run()
    options = ["--socket", daemon.socket, "--capture", "x"]
    result = auxtrace.run(*query.split(), *options, status=1, cwd=tmp_path)
    assert "keeps no history" in result.stderr and "Raise the daemon's [limits]" in result.stderr
    assert result.stdout == "" and list(tmp_path.iterdir()) == []


def test_a_span_that_is_still_to_come_is_answered(auxtrace, daemon):
    feed = Feed(daemon, "x")
    feed.run(5)
    start = daemon.status("x")["decoded_span"]["to"] + 1
    options = ["--socket", daemon.socket, "--capture", "x", "--time", f"0.{start:09},"]
    with Running(auxtrace.program, "report", "--json", "--flat", *options) as report:
        report.await_log("watching")
        feed.run(2)
        feed.capture.close()
        rows = map(json.loads, report.finish().splitlines())
    assert sum(row["self"] for row in rows) == 2 * ROUND_TOTAL


def test_a_limit_is_named_wherever_it_cut_an_answer(auxtrace, start_daemon, tmp_path):
    daemon = start_daemon("[limits]\nstack_depth = 16\n")
    socket = ["--socket", daemon.socket]
    assert "stack_depth" in auxtrace.run("push", *written(recursion(40), tmp_path), *socket).stderr
    assert re.search(r"Limit: +stack_depth", auxtrace.run("status", *socket).stdout)
    for query in "report", "stacks", "export --format folded":
        assert "limit stack_depth" in auxtrace.run(*query.split(), *socket).stderr
    assert daemon.log.count("stack_depth") == 1


def run_and_exit(feed, names):
    for tid, name in enumerate(names, 101):
        feed.sideband("fork", tid, parent_pid=100, parent_tid=100)
        feed.sideband("comm", tid, comm=name)
        feed.run(tid=tid)
        feed.end_thread(tid)
    feed.capture.close()


def instructions_by_name(result):
    counts = Counter()
    for line in result.stdout.splitlines():
        counts[line.split(";")[0]] += int(line.split()[-1])
    return counts


def test_merged_threads_keep_their_names(auxtrace, start_daemon):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[limits]\nexited_threads = 1\n")
    names = [f"job{n}" for n in range(300)]
    run_and_exit(Feed(daemon, "x"), names)
    result = auxtrace.run("export", "--format", "folded", "--socket", daemon.socket)
    assert instructions_by_name(result) == dict.fromkeys(names, ROUND_TOTAL)
    assert "limit" not in result.stderr
    by_id = auxtrace.run("report", "--per-thread", "--socket", daemon.socket)
    assert "limit exited_threads" in by_id.stderr


def test_names_past_their_limit_say_that_they_were_merged(auxtrace, start_daemon):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[limits]\nexited_threads = 1\nexited_names = 3\n")
    run_and_exit(Feed(daemon, "x"), [f"job{n}" for n in range(10)])
    result = auxtrace.run("export", "--format", "folded", "--socket", daemon.socket)
    counts = instructions_by_name(result)
    assert counts.total() == 10 * ROUND_TOTAL and counts["[merged]"] > 0
    assert "[unknown]" not in counts and "limit exited_names" in result.stderr


def test_several_captures_are_chosen_by_name_or_id(auxtrace, daemon):
    older = Feed(daemon, "a")
    older.run(1)
    older.capture.close()
    for name, count in ("a", 2), ("b", 4), ("c", 8):
        Feed(daemon, name).run(count)

    def rounds_in(*choices):
        options = [word for choice in choices for word in ("--capture", choice)]
        rows = auxtrace.json("report", "--flat", "--socket", daemon.socket, *options)
        return sum(row["self"] for row in rows) / ROUND_TOTAL

    assert rounds_in("a", "b") == rounds_in("b", "a", "a") == 6
    assert rounds_in(f"#{older.capture.id}", "c") == 9
    options = ["--socket", daemon.socket, "--capture", "a", "--capture", "absent"]
    assert "absent" in auxtrace.run("report", *options, status=1).stderr
    options = ["--socket", daemon.socket, "--capture", f"#{older.capture.id}"]
    assert "is closed" in auxtrace.run("samples", *options, status=1).stderr


def test_samples_follow_several_captures_until_all_have_closed(auxtrace, daemon):
    with follow(auxtrace, daemon, "--capture", "a", "--capture", "b") as samples:
        for name in "acb":
            feed = Feed(daemon, name)
            feed.run()
            feed.capture.close()
        names = {json.loads(line)["capture"] for line in samples.finish().splitlines()}
    assert names == {"a", "b"}


@pytest.mark.parametrize(
    "command",
    [
        "push perf.data --capture a --capture b",
        "report -i perf.data --capture a --capture b",
        "report -i one.data --input two.data",
        "report -i perf.data --time 1,2 --time 3,4",
        "report --callers a --callers b",
        "stacks -i perf.data --at 1 --at 2",
    ],
)
def test_a_second_value_does_not_replace_the_first(auxtrace, command):
    assert command.split()[-2] in auxtrace.run(*command.split(), status=2).stderr
