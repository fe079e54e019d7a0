"""Whatever a span is asked of, the answer is the one that `-i` gives for it."""

import json
import random
from collections import defaultdict

import pytest
from support.corpus import EXHAUSTIVE, RECORDINGS
from support.held_push import HeldPush
from support.running import Running
from support.tiers import slow
from testbed.client import by_thread, reference, seconds
from testbed.daemon import NO_TIMEOUTS, wait_until

UNTIMED = [name for name in RECORDINGS if name.endswith("-perthread")]
TIMED = [name for name in RECORDINGS if name not in UNTIMED]
QUICK = "emulated/threads"
SLOW = "emulated/calls-lossy emulated/unwind emulated/compat32 server/go".split()
NAMES = [QUICK, *slow(*(name for name in (TIMED if EXHAUSTIVE else SLOW) if name != QUICK))]
ROUNDS = 3 if EXHAUSTIVE else 1
# About how many instructions a span has, so that its samples stay few.
SPAN_INSTRUCTIONS = (2_000, 200_000)


def time_option(span):
    return ["--time", ",".join(map(seconds, span))]


def without_source(row):
    return {key: value for key, value in row.items() if key not in ("capture", "id")}


class Recording:
    def __init__(self, auxtrace, traces, name):
        self.auxtrace, self.random = auxtrace, random.Random(name)
        self.input = reference(traces, name)
        (self.status,) = auxtrace.json("status", "-i", *self.input)
        self.trace_bytes = self.status["bytes"]["received"]
        period = self.status["instructions"] // 2000
        marks = auxtrace.json("samples", "-i", *self.input, f"--itrace=i{period}i", "-F", "time")
        self.times = sorted(mark["time"] for mark in marks if mark["type"] == "instruction")
        self.period = period

    def pick_span(self, within):
        """A span with trace in it. Some are from one time of a sample to another, exactly."""
        times = [time for time in self.times if within["from"] <= time <= within["to"]]
        at = self.random.randrange(len(times))
        low, high = SPAN_INSTRUCTIONS
        steps = low * (high / low) ** self.random.random() / self.period
        following = times[min(at + int(steps) + 1, len(times) - 1)]
        end = times[at] + int((following - times[at]) * min(steps, 1))
        return max(times[at] - self.random.choice([0, 1, 999]), within["from"]), end

    def answers(self, source, span, picks_span=True):
        """Without `picks_span`, the source must hold just that span."""
        picked = [*source, *(time_option(span) if picks_span else [])]
        samples = defaultdict(list)
        for sample in self.auxtrace.json("samples", *picked, "--calls", "--itrace=bi997g64"):
            samples[sample["track"]].append(without_source(sample))
        at = seconds(sum(span) // 2)
        timeline = self.auxtrace.run("export", "--format", "timeline", *picked).stdout
        return {
            "samples": samples,
            "stacks": [
                without_source(row) for row in self.auxtrace.json("stacks", *source, "--at", at)
            ],
            "report": self.auxtrace.run("report", *picked, "--percent-limit", 0).stdout,
            "folded": self.auxtrace.run("export", "--format", "folded", *picked).stdout,
            "timeline": json.loads(timeline),
        }

    def expected(self, span):
        return self.answers(["-i", *self.input], span)


def assert_same(found, expected, what):
    for key in expected:
        is_same = found[key] == expected[key]
        assert is_same, f"{key} differs for {what}"


def check_span_and_its_clip(recording, socket, span, tmp_path):
    auxtrace, expected = recording.auxtrace, recording.expected(span)
    assert expected["samples"] and expected["stacks"]
    source = [*socket, "--capture", "whole"]
    assert_same(recording.answers(source, span), expected, f"history {span}")

    (clip,) = auxtrace.json("clip", *source, *time_option(span))
    of_clip = [*socket, "--capture", clip["clip"]]
    assert_same(recording.answers(of_clip, span, picks_span=False), expected, f"a clip {span}")

    auxtrace.run("save", *source, *time_option(span), "-o", tmp_path / "saved")
    of_file = ["-i", tmp_path / "saved"]
    assert_same(recording.answers(of_file, span, picks_span=False), expected, f"a file {span}")
    return expected


def await_history(recording, daemon):
    """Of an open capture that has all its trace. The very end may wait for it to close."""
    near_end = recording.times[-len(recording.times) // 100]
    wait_until(
        lambda: (daemon.status("whole")["history"]["to"] or 0) >= near_end,
        "nearly all the trace is decoded",
    )
    return daemon.status("whole")["history"] | {"to": near_end}


@pytest.fixture(scope="module", params=NAMES)
def recording(request, auxtrace, traces):
    return Recording(auxtrace, traces, request.param)


def test_open_and_closed_captures(recording, start_daemon, tmp_path):
    daemon = start_daemon(NO_TIMEOUTS)
    socket = ["--socket", daemon.socket]
    with HeldPush(recording.auxtrace.program, daemon, [*recording.input, "--capture", "whole"]):
        history = await_history(recording, daemon)
        spans = [recording.pick_span(history) for _ in range(ROUNDS)]
        expected = [check_span_and_its_clip(recording, socket, span, tmp_path) for span in spans]

    for span, answers in zip(spans, expected, strict=True):
        found = recording.answers([*socket, "--capture", "whole"], span)
        assert_same(found, answers, f"a closed capture {span}")


def test_a_ring_that_has_wrapped(recording, start_daemon, tmp_path):
    limit = recording.trace_bytes * 2 // 3
    daemon = start_daemon(f"[limits]\nhistory = {limit}\n")
    socket = ["--socket", daemon.socket]
    recording.auxtrace.run("push", *recording.input, "--capture", "whole", *socket)

    history = daemon.status("whole")["history"]
    assert history["bytes"] <= limit and history["from"] > recording.times[0]
    for _ in range(ROUNDS):
        check_span_and_its_clip(recording, socket, recording.pick_span(history), tmp_path)


def test_trace_that_was_only_kept(recording, daemon, tmp_path):
    socket = ["--socket", daemon.socket]
    push = ["push", *recording.input, "--capture", "whole", "--keep-only", *socket]
    said = recording.auxtrace.run(*push).stdout

    status = daemon.status("whole")
    assert status["instructions"] == 0
    assert said == "whole: kept the last {0} of {0} bytes of trace\n".format(
        status["history"]["bytes"]
    )
    assert status["history"]["from"] == recording.status["decoded_span"]["from"]
    check_span_and_its_clip(recording, socket, recording.pick_span(status["history"]), tmp_path)


def test_a_span_that_reaches_into_the_future(recording, start_daemon):
    daemon = start_daemon(NO_TIMEOUTS)
    auxtrace, arguments = recording.auxtrace, [*recording.input, "--capture", "whole"]
    span = recording.times[len(recording.times) // 10], recording.times[-len(recording.times) // 10]
    report = ["report", *time_option(span)]

    with HeldPush(auxtrace.program, daemon, arguments, recording.trace_bytes // 2) as push:
        with Running(auxtrace.program, *report, "--socket", daemon.socket) as waiting:
            waiting.await_log("watching")
            push.finish()
            assert waiting.finish() == auxtrace.run(*report, "-i", *recording.input).stdout


def test_the_samples_of_a_span_are_those_of_the_whole_trace(recording):
    span = recording.pick_span(recording.status["decoded_span"])
    ask = ["samples", "-i", *recording.input, "--itrace=i9973g64"]
    wide = span[0], recording.pick_span({"from": span[1], "to": 1 << 62})[1]

    def ordered(samples):
        return sorted(
            json.dumps(sample) for sample in samples if wide[0] <= sample["time"] <= wide[1]
        )

    found = recording.auxtrace.json(*ask, *time_option(wide))
    assert len(found) == len(ordered(found))
    assert ordered(found) == ordered(recording.auxtrace.json(*ask))


@pytest.mark.parametrize("name", slow(*UNTIMED))
def test_trace_with_no_times_is_asked_about_whole(name, auxtrace, traces, daemon, tmp_path):
    given = reference(traces, name)
    source = ["--socket", daemon.socket, "--capture", "whole"]
    auxtrace.run("push", *given, *source)
    auxtrace.run("clip", *source, "--last", "all", "--name", "clip")
    auxtrace.run("save", *source, "-o", tmp_path / "saved")

    def answers(*picked):
        samples = auxtrace.json("samples", *picked, "--itrace=i997g64")
        return {
            "samples": by_thread(map(without_source, samples)),
            "stacks": [without_source(row) for row in auxtrace.json("stacks", *picked)],
            "report": auxtrace.run("report", *picked, "--percent-limit", 0).stdout,
            "timeline": auxtrace.run("export", "--format", "timeline", *picked).stdout,
        }

    expected = answers("-i", *given)
    assert_same(answers(*source, "--last", "all"), expected, "history")
    assert_same(answers(*source[:-1], "clip"), expected, "a clip")
    assert_same(answers("-i", tmp_path / "saved"), expected, "a file")
