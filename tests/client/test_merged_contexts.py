"""A profile that reaches profile_bytes merges its coldest call paths, and loses no count."""

from collections import Counter

import pytest

from support.exports import TREE, TREE_FOLDED, read_folded, written
from support.feed import Feed
from support.pprof import Pprof
from testbed.daemon import NO_SILENCE_TIMEOUT, Daemon, wait_until

LEVELS, FAN_OUT = 6, 5
_FUNCTIONS = "".join(
    f"f{level}:\n" + f"    bl f{level + 1}\n" * FAN_OUT + "    ret\n" for level in range(LEVELS)
)
BUSHY = f"""
program app
main:
    bl f0
    svc #0
    b.eq main
{_FUNCTIONS}f{LEVELS}:
    ret

program web later
serve:
    bl parse
    b.eq serve
parse:
    ret

events
    process 200 web
    start main
    svc; switch 200; eret serve
    not-taken
"""
"""Each of app's calls has a path of its own."""


@pytest.fixture(scope="module")
def bushy(tmp_path_factory):
    return written(BUSHY, tmp_path_factory.mktemp("bushy"))


@pytest.fixture(scope="module")
def tight(auxtraced_path, auxtrace, bushy, tmp_path_factory):
    small = written(TREE, tmp_path_factory.mktemp("small"))
    with Daemon(auxtraced_path, "[user]\nprofile_bytes = 512K") as daemon:
        for name, source in ("big", bushy), ("small", small):
            auxtrace.run("push", *source, "--socket", daemon.socket, "--capture", name)
        yield daemon


@pytest.fixture(scope="module")
def big(tight):
    return "--socket", tight.socket, "--capture", "big"


@pytest.mark.parametrize("weight", ["instructions", "time"])
def test_own_counts_and_totals_are_exact(auxtrace, big, bushy, weight):
    def flat(*source):
        rows = auxtrace.json("report", "--flat", "--weight", weight, *source)
        return {row["sym"]: (row["self"], row["calls"]) for row in rows}, rows

    (merged, merged_rows), (whole, whole_rows) = flat(*big), flat("-i", *bushy)
    assert merged.pop("[merged]") == (0, 0) and merged == whole
    assert [row["total"] for row in merged_rows if row["sym"] == "main"] == [
        row["total"] for row in whole_rows if row["sym"] == "main"
    ]


@pytest.mark.parametrize(
    "command",
    [
        "report",
        "report --per-thread",
        "report --inline",
        "report --json",
        "report --flat --percent-limit=0",
        f"report --callers=f{LEVELS}",
        "export --format=folded",
        "export --format=flamegraph",
    ],
)
def test_every_output_has_the_frame_and_names_the_limit(auxtrace, big, command):
    result = auxtrace.run(*command.split(), *big)
    assert "[merged]" in result.stdout
    assert "limit profile_bytes" in result.stderr and "under [merged]" in result.stderr


def test_pprof_has_the_stacks_of_folded(auxtrace, big, tmp_path):
    auxtrace.run("export", "--format=pprof", *big, "-o", tmp_path / "pprof")
    stacks = +Pprof((tmp_path / "pprof").read_bytes()).counts["instructions"]
    folded = Counter()
    for stack, count in read_folded(auxtrace.run("export", "--format=folded", *big).stdout).items():
        folded[tuple(stack.split(";")[1:])] += count
    assert stacks == folded and any("[merged]" in stack for stack in stacks)


def test_a_plain_client_gets_the_frame(tight):
    (profile,) = tight.call("GetProfile", capture="big")["profiles"]
    index = profile["locations"].index({"sym": "[merged]"})
    (tree,) = (tree for tree in profile["threads"] if index in tree["functions"])
    assert all(tree["functions"][node] != index for node in tree["unrooted"])


def test_other_processes_and_captures_are_untouched(auxtrace, tight, big, bushy):
    web = "export", "--format=folded", "--pid=200"
    assert auxtrace.run(*web, *big).stdout == auxtrace.run(*web, "-i", *bushy).stdout
    small = auxtrace.run("export", "--format=folded", "--socket", tight.socket, "--capture=small")
    assert read_folded(small.stdout) == TREE_FOLDED and "limit" not in small.stderr
    assert tight.status("small")["limits"] == {}


def test_merged_outermost_frames_are_not_unknown_callers(auxtrace, start_daemon, tmp_path):
    """Each loss starts a new path from the top, so most of those are cold."""
    names = [f"g{number}" for number in range(60)]
    functions = "".join(f"{name}:\n    bl f{LEVELS - 3}\n    br x0\n" for name in names)
    text = f"program app\nmain:\n    br x0\n{functions}{_FUNCTIONS}f{LEVELS}:\n    ret\n"
    events = "".join(f"    indirect {name}; overflow; resume\n" for name in names)
    source = written(f"{text}events\n    start main\n{events}", tmp_path)
    daemon = start_daemon("[user]\nprofile_bytes = 32K")
    auxtrace.run("push", *source, "--socket", daemon.socket)
    stacks = auxtrace.run("export", "--format=folded", "--socket", daemon.socket).stdout
    assert "\napp;[merged];" in f"\n{stacks}" and "[unknown callers];[merged]" not in stacks


def test_exited_bytes_is_named_with_exited_threads(auxtrace, start_daemon):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[limits]\nexited_bytes = 1\n")
    feed = Feed(daemon, "live", live=True)
    for tid in range(101, 105):
        feed.sideband("comm", tid, comm="worker")
        feed.run(tid=tid)
        feed.end_thread(tid)
    feed.run()
    wait_until(lambda: daemon.status("live")["limits"], "a thread is merged")
    said = auxtrace.run("report", "--per-thread", "--socket", daemon.socket).stderr
    assert "limit exited_threads" in said and "exited_bytes" in said


def test_only_large_closed_captures_make_room(auxtrace, start_daemon, tmp_path):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[user]\nprofile_bytes = 512K")
    small = written(TREE, tmp_path)
    auxtrace.run("push", *small, "--socket", daemon.socket, "--capture", "small")
    feed = Feed(daemon, "crowded", live=True)
    for tid in range(101, 400):
        feed.sideband("fork", tid, parent_pid=100, parent_tid=100)
        feed.run(tid=tid)
    auxtrace.run("push", *small, "--socket", daemon.socket, "--capture", "second")
    assert "dropped to make room" not in daemon.log
    feed.capture.close()
    auxtrace.run("push", *small, "--socket", daemon.socket, "--capture", "third")
    assert "dropped to make room" in daemon.log
