"""Whatever a server's limits, it gets every instruction once, and one profile blocks no other."""

import json
import time
from collections import Counter

import pytest

from support.corpus import EMULATED, EXHAUSTIVE
from support.feed import ROUND_TOTAL, Feed, rounds
from support.pprof import Pprof
from support.pyroscope import Limits
from testbed.daemon import wait_until

SERVER = "bench-dense bench-retstack go python shell untraced-cpu untraced-cpu-blind".split()
RECORDINGS = [f"emulated/{name}" for name in EMULATED] + [f"server/{name}" for name in SERVER]
SELECTION = ["emulated/threads", "emulated/unwind"]
"""AUXTRACE_EXHAUSTIVE=1 takes all."""


@pytest.fixture
def exported(auxtrace, tmp_path):
    def export(*source):
        auxtrace.run("export", "--format", "pprof", "-i", *source, "-o", tmp_path / "pprof")
        return Pprof((tmp_path / "pprof").read_bytes())

    return export


@pytest.mark.unsanitized
def test_a_large_profile_is_cut_to_the_default_limits(forward_file, exported, call_tree, server):
    source = call_tree(3, 32)
    whole = exported(*source)
    assert whole.sample_count > 2 * server.limits.samples
    forward_file(*source)
    assert not server.refusals
    for kind in "instructions", "calls":
        assert server.total(kind) == +whole.counts[kind]


@pytest.mark.parametrize(
    "limits, cause",
    [
        (Limits(samples=40), "samples"),
        (Limits(size=2000), "size"),
        (Limits(burst=6000), "rate"),
        (Limits(rate=30_000, burst=10_000), "rate"),
    ],
)
def test_it_adapts_to_lower_limits(forward_file, exported, call_tree, server, limits, cause):
    source = call_tree(3, 9)
    server.limits = limits
    forward_file(*source)
    assert server.total() == exported(*source).counts["instructions"]
    assert set(server.refusals) == {cause} and server.refusals[cause] < len(server.kept) + 5


def run_services(daemon, count):
    feed = Feed(daemon, "live")
    for pid in range(200, 200 + count):
        feed.sideband("fork", pid, pid=pid, parent_pid=100, parent_tid=100)
        feed.sideband("service", pid, pid=pid, service=f"unit{pid}")
        feed.run(tid=pid)


def test_many_services_share_a_request(once, daemon, server):
    run_services(daemon, 20)
    once(server.url)
    assert (server.requests, len(server.kept), server.total()) == (1, 20, rounds(20))


@pytest.mark.parametrize("names_failures", [True, False])
@pytest.mark.parametrize("limits", [Limits(burst=1500, rate=50_000), Limits(samples=3)])
def test_a_request_that_is_taken_in_part(once, daemon, server, limits, names_failures):
    run_services(daemon, 10)
    small = Feed(daemon, "small")
    small.stop_in_leaf()
    server.limits, server.names_failures = limits, names_failures
    once(server.url, "--interval", 0.02)
    assert server.total(capture="live") == rounds(10) and server.refusals
    assert server.total(capture="small").total() == small.instructions


def test_a_deep_stack_keeps_both_its_ends(forward_file, exported, call_tree, server):
    source = call_tree(1100, 1)
    forward_file(*source)

    def by_ends(stacks):
        ends = Counter()
        for stack, count in stacks.items():
            ends[stack[:400], stack[-400:]] += count
        return ends

    assert by_ends(server.total()) == by_ends(exported(*source).counts["instructions"])
    (deepest,) = (stack for stack in server.total() if stack[-1] == "f1099_0")
    assert "[frames left out]" in deepest


def test_it_adapts_after_an_answer_that_left_a_doubt(forward_file, exported, call_tree, server):
    source = call_tree(3, 9)
    server.limits, server.answers = Limits(burst=6000), [503]
    forward_file(*source)
    assert server.total() == exported(*source).counts["instructions"]


@pytest.mark.parametrize("answers", [[], [503]])
@pytest.mark.parametrize("hours", [30, -2])
def test_a_time_that_is_refused_becomes_a_label(once, daemon, server, hours, answers):
    server.answers += answers
    then = time.time() - hours * 3600
    for name in "first", "second":
        feed = Feed(daemon, name)
        feed.capture.call("SetWallClock", position=feed.position, time=int(then * 1e9))
        feed.run()
    assert "traced_hour" in once(server.url, "--interval", 0.02).stderr
    assert server.total(traced_hour=time.strftime("%Y-%m-%dT%HZ", time.gmtime(then))) == rounds(2)


def test_labels_past_the_limits_do_not_lose_the_profile(once, daemon, server):
    labels = {f"key{n:02}": "\N{EURO SIGN}" * (1000 if n == 0 else 1) for n in range(40)}
    Feed(daemon, "rich", labels=labels).run()
    assert "the last 16 labels of rich are left out" in once(server.url).stderr
    assert server.total() == rounds(1) and not server.refusals


@pytest.mark.parametrize("status", [400, 429, 500])
def test_a_profile_that_always_fails_blocks_no_other(forward, daemon, server, status):
    server.otherwise = lambda push: status if push.labels["capture"] == "bad" else 200
    Feed(daemon, "bad").run(5)
    running = forward("--drain", 0.1)
    good = Feed(daemon, "good")
    for count in range(1, 4):
        good.run()
        wait_until(lambda: server.total() == rounds(count), "it is pushed")  # noqa: B023
    accounts = json.loads(running.stop())
    assert accounts["dropped"]["instructions"] + accounts["kept"]["instructions"] == 5 * ROUND_TOTAL


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("name", RECORDINGS if EXHAUSTIVE else SELECTION)
def test_reference_recordings_arrive_whole(forward_file, auxtrace, traces, server, name):
    source = [traces / name / "perf.data", "--symfs", (traces / name).parent / "symfs"]
    forward_file(*source)
    assert set(server.refusals) <= {"age"}
    expected = Counter()
    for row in auxtrace.json("report", "--flat", "-i", *source):
        expected[row["comm"]] += row["self"]
    assert sum((push.pprof.by_label["comm"] for push in server.kept), Counter()) == expected
    (status,) = auxtrace.json("status", "-i", *source)
    assert server.total().total() == status["instructions"]
