"""Triggers fire on exactly what they name, and each firing keeps its trace."""

import json
import signal

import pytest

from support.corpus import EXHAUSTIVE, RECORDINGS
from support.running import Running
from support.tiers import slow
from testbed.client import reference
from testbed.daemon import NO_SILENCE_TIMEOUT, wait_until
from testbed.load import INSTRUCTIONS_PER_ROUND, Feeder

QUICK = "emulated/threads"
SOME = "emulated/calls emulated/unwind-perthread emulated/compat32 server/go".split()
NAMES = [QUICK, *slow(*(name for name in (RECORDINGS if EXHAUSTIVE else SOME) if name != QUICK))]


def watch(auxtrace, daemon, *options):
    running = Running(auxtrace.program, "watch", "--json", "--socket", daemon.socket, *options)
    running.await_log("watching")
    return running


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("name", NAMES)
def test_enter_fires_once_for_each_checkpoint(auxtrace, traces, daemon, name):
    manifest = json.loads((traces / name / "manifest.json").read_text())
    rows = [
        line.split("\t") for line in (traces / name / "stacks.tsv").read_text().splitlines()[1:]
    ]
    trigger = ["--on", "enter:checkpoint", "--on", "enter:main.checkpoint", "--count", 0]
    firings = auxtrace.json("watch", *trigger, "-i", *reference(traces, name))
    assert len(firings) == manifest["totals"]["checkpoints"]
    assert sorted(firing["tid"] for firing in firings) == sorted(int(row[0]) for row in rows)
    assert not any(firing["clip"] for firing in firings)

    with watch(auxtrace, daemon, *trigger, "--capture", "x") as watching:
        auxtrace.run("push", *reference(traces, name), "--socket", daemon.socket, "--capture", "x")
        assert len(lines(watching.finish())) == len(firings)


@pytest.mark.parametrize("name", [name for name in NAMES if "perthread" not in str(name)])
def test_slow_fires_on_the_calls_that_are_slower(auxtrace, traces, name):
    given = ["-i", *reference(traces, name)]
    rows = auxtrace.json("calls", *given)
    fitting = [
        row
        for row in rows
        if row["sym"] and 10 <= row["calls"] <= 20_000 and row["p50"] < row["max"]
    ]
    chosen = {
        row["sym"]: row["p50"]
        for row in fitting[:: max(len(fitting) // 8, 1)]
        if "," not in row["sym"]
    }

    expected = []
    for sym, limit in chosen.items():
        calls = [
            s for s in auxtrace.json("samples", "--calls", "-S", sym, *given) if s["type"] == "call"
        ]
        durations = (
            (s["tid"] or 0, s["exit_time"], s["exit_time"] - s["entry_time"]) for s in calls
        )
        expected += [(f"slow:{sym}:{limit}ns", *call) for call in durations if call[2] > limit]
    triggers = [word for sym, limit in chosen.items() for word in ("--on", f"slow:{sym}:{limit}ns")]
    firings = auxtrace.json("watch", *triggers, "--count", 0, *given)
    found = [(f["trigger"], f["tid"] or 0, f["time"], f["duration"]) for f in firings]
    assert expected and sorted(found) == sorted(expected)


def test_slow_says_what_it_could_not_see(auxtrace, traces):
    trigger = ["-d", "unwind", "--on", "slow:main:10ms", "-i"]
    assert (
        "took at least"
        in auxtrace.run("watch", *trigger, *reference(traces, "emulated/unwind")).stdout
    )
    untimed = auxtrace.run("watch", *trigger, *reference(traces, "emulated/unwind-perthread"))
    assert "no usable timestamps" in untimed.stderr


def test_a_clip_of_a_short_history_knows_its_times(auxtrace, traces, start_daemon):
    daemon = start_daemon("[limits]\nhistory = 1M\n")
    auxtrace.run("push", *reference(traces, "emulated/calls"), "--socket", daemon.socket)
    start = daemon.status("calls")["history"]["from"]
    for offset in range(0, 40_000_000, 4_000_000):
        span = {"time_from": start + offset, "time_to": start + offset + 100_000}
        status = daemon.status(daemon.call("Clip", capture="calls", **span)["clip"])
        assert status["instructions"] == 0 or status["history"]["from"] < span["time_from"] + 1000


def test_a_clip_has_the_whole_slow_call(auxtrace, traces, daemon):
    given, socket = reference(traces, "emulated/calls"), ["--socket", daemon.socket]
    options = ["--on", "slow:checkpoint:2.5ms", "--before", "100us", "--after", "0", "--count", 2]
    with watch(auxtrace, daemon, *options) as watching:
        auxtrace.run("push", *given, *socket, "--capture", "x")
        firings = lines(watching.finish())

    assert [firing["clip"] for firing in firings] == ["x@1", "x@2"]
    for firing in firings:
        clip = [*socket, "--capture", firing["clip"]]
        span = daemon.status(firing["clip"])["span"]
        assert (span["from"], span["to"]) == (
            firing["time"] - firing["duration"] - 100_000,
            firing["time"],
        )
        (call,) = auxtrace.json("calls", *clip, "-S", "checkpoint", "--slowest", 1)
        assert call["exit_time"] - call["entry_time"] == firing["duration"]
        assert call["call_seen"] and call["return_seen"] and call["rooted"]


def test_loss_fires_for_each_gap_that_is_a_loss(auxtrace, traces):
    given = ["-i", *reference(traces, "emulated/calls-lossy")]
    gaps = [s for s in auxtrace.json("samples", "--itrace=e", *given) if s.get("lost")]
    firings = auxtrace.json("watch", "--on", "loss", "--count", 0, *given)

    def key(row):
        return row["time"], row["tid"] or 0, row["reason"]

    assert gaps and sorted(map(key, firings)) == sorted(map(key, gaps))


def test_a_file_gives_its_earliest_firings_that_pass_the_filters(auxtrace, traces):
    ask = ["watch", "--on", "enter:checkpoint", "-i", *reference(traces, QUICK)]
    every = sorted(auxtrace.json(*ask, "--count", 0), key=lambda firing: firing["time"])
    assert auxtrace.json(*ask) == every[:10]
    tid = every[-1]["tid"]
    assert auxtrace.json(*ask, "--tid", tid, "--count", 1000) == [
        f for f in every if f["tid"] == tid
    ]
    assert "no trigger fired" in auxtrace.run(*ask, "--dsos", "other").stderr


def test_a_trigger_is_set_while_its_function_is_already_running(auxtrace, daemon):
    feeder = Feeder(daemon.connect(), "x", live=True).feed(100)
    wait_until(lambda: daemon.status("x")["history"]["to"], "it is decoded")
    with watch(auxtrace, daemon, "--on", "enter:leaf", "--count", 0, "--capture", "x") as watching:
        feeder.feed(2).close()
        firings = lines(watching.finish())
    assert len(firings) == 200 and {firing["time"] for firing in firings} == {feeder.position}


def test_a_storm_neither_stalls_decoding_nor_pushes_out_captures(auxtrace, start_daemon):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[user]\nclips = 20\ncaptures = 2\n")
    Feeder(daemon.connect(), "earlier").feed().close()
    with watch(auxtrace, daemon, "--on", "enter:leaf", "--count", 0, "--capture", "x") as watching:
        watching.process.send_signal(signal.SIGSTOP)
        feeder = Feeder(daemon.connect(), "x", live=True)
        for _ in range(20):
            feeder.feed(100)
        assert feeder.close()["instructions"] == 2000 * INSTRUCTIONS_PER_ROUND
        watching.process.send_signal(signal.SIGCONT)
        firings = lines(watching.finish())
        assert f"{200_000 - len(firings)} firings were missed" in watching.log
        assert "get no clip" in watching.log

    clips = [firing["clip"] for firing in firings if firing["clip"]]
    listed = auxtrace.json("status", "--socket", daemon.socket)
    assert [status["capture"] for status in listed] == ["earlier", "x", *clips] and len(clips) == 10
    assert all(status["instructions"] > 0 for status in listed)
    auxtrace.run("clip", "--socket", daemon.socket, "--capture", "x", "--last", "1s")


@pytest.mark.parametrize(
    "words, cause",
    [
        ("", "give a trigger"),
        ("--on enter:", "is not enter:SYMBOL"),
        ("--on exit:main", "is not enter:SYMBOL"),
        ("--on slow:main", "a function and a duration"),
        ("--on slow:ns::run", "a function and a duration"),
        ("--on slow:main:5", "with a unit"),
        ("--on crash --before soon", "--before"),
        ("--on crash --last 1s", "--last"),
    ],
)
def test_wrong_usage(auxtrace, words, cause):
    assert cause in auxtrace.run("watch", *words.split(), status=2).stderr
