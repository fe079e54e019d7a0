"""What a daemon holds of a capture's past, and how that is asked about."""

import json
import re
import signal

import pytest

from support.feed import ROUND_TOTAL, Feed
from support.running import Running
from testbed.client import seconds
from testbed.daemon import NO_HISTORY, NO_SILENCE_TIMEOUT, NO_TIMEOUTS, wait_until
from testbed.load import INSTRUCTIONS_PER_ROUND, Feeder
from testbed.paths import BUILD
from testbed.varlink import VarlinkError

SMALL_RING = NO_SILENCE_TIMEOUT + "[limits]\nhistory = 256K\n"


def instructions(text):
    return sum(json.loads(line)["self"] for line in text.splitlines())


def report(auxtrace, daemon, *options, status=0):
    return auxtrace.run(
        "report", "--flat", "--json", "--socket", daemon.socket, *options, status=status
    )


def feed_buffers(daemon, name, buffers, **options):
    """Each buffer has 100 rounds, and they come four to the second."""
    feeder = Feeder(daemon.connect(), name, **options)
    for _ in range(buffers):
        feeder.feed(100)
    wait_until(lambda: daemon.status(name)["history"]["to"] == feeder.position, "it is decoded")
    return feeder


def test_the_last_moments_of_an_open_capture(auxtrace, daemon):
    feed_buffers(daemon, "x", 8)
    for last, buffers in ("0.6s", 3), ("1ms", 1), ("all", 8):
        result = report(auxtrace, daemon, "--last", last)
        assert instructions(result.stdout) == buffers * 100 * INSTRUCTIONS_PER_ROUND
        assert result.stderr == ""
    for last in "1h", "1.9s":
        assert "cut to the trace that x holds" in report(auxtrace, daemon, "--last", last).stderr


@pytest.mark.parametrize("span", ["0.1,0.2", "5,6"])
def test_a_span_outside_the_trace_gets_the_traces_times(auxtrace, daemon, span):
    feed_buffers(daemon, "x", 8).close()
    for command, status in ("report", 0), ("stacks", 0), ("clip", 1):
        result = auxtrace.run(command, "--socket", daemon.socket, "--time", span, status=status)
        assert "outside the trace of x, which is from 0.250000000 to 2.000000000" in result.stderr


def test_a_span_from_before_what_is_held(auxtrace, start_daemon):
    daemon = start_daemon(SMALL_RING)
    feed_buffers(daemon, "x", 100)
    held = daemon.status("x")["history"]
    assert held["from"] > 10**9 and 128 << 10 < held["bytes"] <= 256 << 10

    for command in "report", "samples", "clip", "stacks":
        options = ["--socket", daemon.socket, "--time", "0.5,20"]
        refusal = auxtrace.run(command, *options, status=1).stderr
        assert f"{seconds(held['from'])} to {seconds(held['to'])}" in refusal
    cut = report(auxtrace, daemon, "--last", "1h")
    assert f"it begins at {seconds(held['from'])}" in cut.stderr
    assert cut.stdout == report(auxtrace, daemon, "--last", "all").stdout
    assert cut.stdout == report(auxtrace, daemon, "--time", f"{seconds(held['from'])},25").stdout


def test_a_future_span_is_answered_when_decoding_passes_its_end(auxtrace, start_daemon):
    daemon = start_daemon(SMALL_RING)
    feeder = feed_buffers(daemon, "x", 4)
    options = ["--socket", daemon.socket, "--time", "0.9,25"]
    with Running(auxtrace.program, "report", "--flat", "--json", *options) as waiting:
        waiting.await_log("watching")
        for _ in range(100):
            feeder.feed(100)
        assert instructions(waiting.finish()) == 97 * 100 * INSTRUCTIONS_PER_ROUND
    assert daemon.status("x")["state"] == "open"


@pytest.mark.skipif(
    BUILD.name == "build-tsan", reason="ThreadSanitizer holds a signal back while a read is blocked"
)
@pytest.mark.parametrize("command", ["report --flat --json", "samples --itrace=i301", "clip"])
def test_ctrl_c_gives_the_answer_so_far(auxtrace, daemon, command):
    feeder = feed_buffers(daemon, "x", 2)
    options = ["--socket", daemon.socket, "--capture", "x"]
    with Running(auxtrace.program, *command.split(), *options, "--time", "0.3,1000") as waiting:
        waiting.await_log(" x")
        feeder.feed(1)
        wait_until(lambda: daemon.status("x")["history"]["to"] == feeder.position, "it is decoded")
        waiting.process.send_signal(signal.SIGINT)
        answer = waiting.finish()
        assert "this is the answer so far" in waiting.log
    if command == "clip":
        answer = report(auxtrace, daemon, "--capture", answer.strip()).stdout
    count = answer.count("instructions:") * INSTRUCTIONS_PER_ROUND or instructions(answer)
    assert count == 101 * INSTRUCTIONS_PER_ROUND


def test_a_closed_captures_history_goes_before_an_open_ones(start_daemon):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[user]\nhistory_bytes = 2500K\n")
    feed_buffers(daemon, "older", 40)
    feed_buffers(daemon, "closed", 40).close()
    whole = daemon.status("older")["history"]
    feed_buffers(daemon, "newer", 40)

    held = {name: daemon.status(name)["history"] for name in ("older", "closed", "newer")}
    assert held["older"] == held["newer"] == whole
    assert (held["closed"] or {"bytes": 0})["bytes"] < whole["bytes"]
    assert daemon.status("closed")["instructions"] == 4000 * INSTRUCTIONS_PER_ROUND


def test_a_clip_outlives_its_history_and_its_capture(auxtrace, start_daemon):
    daemon = start_daemon(SMALL_RING)
    socket = ["--socket", daemon.socket]
    feeder = feed_buffers(daemon, "x", 4, labels={"host": "n1"})
    assert auxtrace.run("clip", *socket, "--capture", "x", "--last", "0.3s").stdout == "x@1\n"
    for _ in range(100):
        feeder.feed(100)
    assert "still open" in auxtrace.run("drop", *socket, "--capture", "x", status=1).stderr
    feeder.close()
    assert instructions(report(auxtrace, daemon).stdout) == 10400 * INSTRUCTIONS_PER_ROUND
    auxtrace.run("drop", *socket, "--capture", "x")

    (status,) = auxtrace.json("status", *socket)
    assert status["capture"] == "x@1" and status["state"] == "closed"
    assert (
        status["labels"] == {"host": "n1"}
        and status["instructions"] == 200 * INSTRUCTIONS_PER_ROUND
    )
    assert "leaf" in auxtrace.run("top", "--once", *socket, "--capture", "x@1").stdout
    auxtrace.run("clip", *socket, "--capture", "x@1", "--last", "1ms", "--name", "end")
    assert (
        instructions(report(auxtrace, daemon, "--capture", "end").stdout)
        == 100 * INSTRUCTIONS_PER_ROUND
    )

    feed_buffers(daemon, "x", 1)
    assert auxtrace.run("clip", *socket, "--capture", "x", "--last", "all").stdout == "x@2\n"
    auxtrace.run("drop", *socket, "--capture", "x@1", "--capture", "end")
    assert [status["capture"] for status in auxtrace.json("status", *socket)] == ["x", "x@2"]


def test_clips_have_a_budget(auxtrace, start_daemon):
    daemon = start_daemon("[user]\nclips = 1\n")
    feed_buffers(daemon, "x", 1)
    clip = ["clip", "--socket", daemon.socket, "--last", "all"]
    auxtrace.run(*clip)
    assert "[user] clips" in auxtrace.run(*clip, status=1).stderr
    auxtrace.run("drop", "--socket", daemon.socket, "--capture", "x@1")
    auxtrace.run(*clip)


def test_kept_trace_is_decoded_only_when_it_is_asked_about(auxtrace, start_daemon):
    daemon = start_daemon(SMALL_RING)
    feed_buffers(daemon, "x", 100, keep_only=True)
    status = daemon.status("x")
    assert status["instructions"] == 0 and status["history"]["bytes"] <= 256 << 10

    assert (
        instructions(report(auxtrace, daemon, "--last", "0.3s").stdout)
        == 200 * INSTRUCTIONS_PER_ROUND
    )
    assert 0 < instructions(report(auxtrace, daemon).stdout) < 5000 * INSTRUCTIONS_PER_ROUND
    for command in ["samples"], ["watch", "--on", "crash"]:
        options = ["--socket", daemon.socket, "--capture", "x"]
        assert "only keeps its trace" in auxtrace.run(*command, *options, status=1).stderr


def test_nothing_can_be_kept_without_history(start_daemon):
    daemon = start_daemon(NO_HISTORY)
    with pytest.raises(VarlinkError, match="history is 0"):
        daemon.call("OpenCapture", name="x", keep_only=True)


def test_a_reader_of_history_does_not_hold_up_the_capture(start_daemon):
    daemon = start_daemon(NO_TIMEOUTS)
    feeder = feed_buffers(daemon, "x", 8)
    samples = daemon.connect().subscribe(capture="x", history=True)
    for _ in range(8):
        feeder.feed(100)
    assert feeder.close()["instructions"] == 1600 * INSTRUCTIONS_PER_ROUND
    calls = sum(sample.get("addr_sym") == "leaf" for sample in samples)
    assert calls == 8 * 100 * 100


def test_views_are_counted_and_go_with_their_connection(start_daemon):
    daemon = start_daemon("[user]\nqueries = 1\n")
    feed_buffers(daemon, "x", 1)
    asked = {"capture": "x", "filter": {"last": 1}}
    viewer = daemon.connect()
    (reply,) = viewer.more("OpenView", **asked)
    assert [status["id"] for status in daemon.call("GetStatus")["captures"]] == [1]
    with pytest.raises(VarlinkError, match="queries"):
        daemon.call("GetProfile", **asked)

    viewer.close()
    also = [{"id": reply["ids"][0]}]
    wait_until(
        lambda: len(daemon.call("GetStatus", also=also)["captures"]) == 1, "the view has gone"
    )
    assert daemon.call("GetProfile", **asked)["profiles"]


def test_many_queries_can_await_the_same_capture(start_daemon):
    daemon = start_daemon(NO_TIMEOUTS)
    for name in "abcdefgh":
        asked = {"capture": name, "filter": {"time_from": 1}, "parts": {"blocks": False}}
        watchers = [daemon.connect().more("Observe", **asked) for _ in range(32)]
        assert [next(watcher) for watcher in watchers] == [{}] * 32
        feed_buffers(daemon, name, 1).close()
        for (reply,) in watchers:
            assert reply["status"]["instructions"] == 100 * INSTRUCTIONS_PER_ROUND


def test_a_query_ends_when_its_capture_is_dropped(start_daemon):
    daemon = start_daemon(NO_TIMEOUTS)
    feed_buffers(daemon, "x", 8).close()
    samples = daemon.connect().subscribe(capture="x", history=True)
    daemon.call("DropCapture", capture="x")
    with pytest.raises(VarlinkError, match="has been dropped"):
        list(samples)


def test_inside_keeps_what_ran_during_calls_of_a_function(auxtrace, daemon):
    Feed(daemon, "x").run(3)
    options = ["--socket", daemon.socket, "--last", "all", "--inside", "work"]
    assert instructions(report(auxtrace, daemon, *options[2:]).stdout) == 3 * 8 < 3 * ROUND_TOTAL
    samples = auxtrace.json("samples", *options, "--itrace=i1")
    assert sorted(s["sym"] for s in samples if "sym" in s) == ["leaf"] * 15 + ["work"] * 9
    assert "--inside" in auxtrace.run("export", "--format", "llvm", *options, status=2).stderr


@pytest.mark.parametrize(
    "command, cause",
    [
        ("report --last 5", "with a unit"),
        ("report --last 0s", "above 0"),
        ("report --last 1s --time 1,2", "not both"),
        ("stacks --at 1 --last 1s", "leave out --last"),
        ("clip --capture x", "give the span"),
        ("save --capture x", "-o FILE"),
        ("drop", "--capture"),
        ("report -i perf.data --keep-only", "--keep-only"),
    ],
)
def test_wrong_usage(auxtrace, command, cause):
    assert re.search(cause, auxtrace.run(*command.split(), status=2).stderr)
