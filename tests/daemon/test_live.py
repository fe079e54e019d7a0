"""Decoding while trace arrives: watermarks, and several agents, subscribers and workers."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.agent import Capture, open_for, raw_trace, unit
from testbed.client import by_thread, recording
from testbed.daemon import NO_SILENCE_TIMEOUT, wait_until
from tracegen.config import Config
from tracegen.random_execution import random_execution
from tracegen.scenario import Scenario

pytestmark = pytest.mark.concurrent


@pytest.fixture(scope="module")
def walker():
    """Three instructions, of which one is a call, and the last is in `leaf`."""
    program = "program app\nmain:\n nop\n bl leaf\nleaf:\n b.eq leaf\n"
    return Scenario(f"options no-timestamps\n{program}events\n start main; not-taken").run("ete")


def add_trace(capture, walker, position, **parameters):
    trace = raw_trace(walker, 0)
    capture.send("AddAux", trace, format="raw", cpu=0, position=position, **parameters)


def instructions(samples, count):
    wanted = (sample for sample in samples if sample["type"] == "instruction")
    return [(sample["sym"], sample["time"]) for sample in itertools.islice(wanted, count)]


def test_samples_and_stacks_come_while_the_capture_is_open(start_daemon, walker):
    daemon = start_daemon(NO_SILENCE_TIMEOUT)
    samples = daemon.connect().subscribe(itrace="i1")
    capture = open_for(daemon.connect(), "live", walker, live=True)
    for time in 10, 20, 30:
        add_trace(capture, walker, time, watermarks={"sideband": time, "trace": time + 1})
        assert instructions(samples, 3) == [("main", time), ("main", time), ("leaf", time)]
        assert daemon.status("live")["state"] == "open"
    (stack,) = daemon.call("GetStacks", capture="live")["stacks"]
    assert [frame["sym"] for frame in stack["callchain"]][:2] == ["leaf", "main"]


def test_trace_waits_for_the_sideband_that_it_needs(start_daemon, walker):
    daemon = start_daemon(NO_SILENCE_TIMEOUT)
    samples = daemon.connect().subscribe(itrace="i1")
    capture = Capture(daemon.connect(), "live")
    capture.call("AddUnits", units=[unit(walker.recording.config, 0)])
    add_trace(capture, walker, 10, watermarks={"trace": 11})
    assert daemon.status("live")["bytes"]["queued"] == len(raw_trace(walker, 0))
    capture.add_process(walker.images, 100)
    capture.call("SetWatermarks", watermarks={"sideband": 10})
    assert instructions(samples, 3) == [("main", 10), ("main", 10), ("leaf", 10)]
    assert capture.close()["missing_images"] == []


def test_the_highest_watermark_does_not_close_a_capture(daemon, walker):
    capture = open_for(daemon.connect(), "open", walker)
    capture.call("SetWatermarks", watermarks={"sideband": 2**63 - 1, "trace": 2**63 - 1})
    add_trace(capture, walker, 10)
    assert daemon.status("open")["state"] == "open"
    assert capture.close()["instructions"] == 3


def test_a_thread_keeps_its_order_when_one_cpu_reports_late(start_daemon, walker):
    daemon = start_daemon(NO_SILENCE_TIMEOUT)
    samples = daemon.connect().subscribe(itrace="i3")
    capture = open_for(daemon.connect(), "live", walker)
    capture.call("AddUnits", units=[unit(walker.recording.config, 1)])
    trace = raw_trace(walker, 0)
    capture.send("AddAux", trace, format="raw", cpu=1, position=20, watermarks={"sideband": 30})
    add_trace(capture, walker, 10, watermarks={"trace": 30})
    assert instructions(samples, 2) == [("leaf", 10), ("leaf", 20)]


def test_hanging_up_closes_a_capture(daemon, walker):
    replies = daemon.connect().more("Subscribe", capture="live", itrace="i1")
    next(replies)
    capture = open_for(daemon.connect(), "live", walker)
    add_trace(capture, walker, 10)
    capture.connection.close()
    status = list(replies)[-1]["status"]
    assert (status["state"], status["instructions"]) == ("closed", 3)


def test_a_name_means_its_newest_capture(daemon, walker):
    connection = daemon.connect()
    first = open_for(connection, "name", walker)
    first.close()
    samples = daemon.connect().subscribe(capture="name", itrace="i1")
    second = open_for(connection, "name", walker)
    add_trace(second, walker, 10)
    second.close()
    assert daemon.status("name")["id"] == second.id != first.id
    assert len(instructions(samples, 100)) == 3


def test_a_subscriber_that_leaves_costs_the_others_nothing(daemon, walker):
    with daemon.connect() as leaver:
        leaver.subscribe(itrace="b", lossless=True)
        samples = daemon.connect().subscribe(capture="live", itrace="i1")
        capture = open_for(daemon.connect(), "live", walker)
        add_trace(capture, walker, 10, watermarks={"sideband": 10, "trace": 11})
        wait_until(lambda: daemon.status("live")["instructions"], "the first buffer is decoded")
    add_trace(capture, walker, 20)
    capture.close()
    assert len(instructions(samples, 100)) == 6


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """Two recordings, each of three threads that migrate between two CPUs."""
    directories = {}
    for seed, protocol in enumerate(("etm4", "ete")):
        directories[protocol] = tmp_path_factory.mktemp("busy") / protocol
        config = Config(protocol, sync_period=256)
        random_execution(seed, config, steps=20_000).write(directories[protocol])
    return directories


def test_two_agents_and_subscribers_with_different_letters(daemon, auxtrace, busy):
    wishes = [("etm4", "b", []), ("etm4", "i7g8", [100]), ("ete", "cr", []), ("ete", "i50l4", [])]
    with ThreadPoolExecutor(len(wishes) + len(busy)) as threads:
        received = []
        for name, itrace, tids in wishes:
            choice = {"itrace": itrace, "filter": {"tids": tids or None}}
            samples = daemon.connect().subscribe(capture=name, lossless=True, **choice)
            received.append(threads.submit(by_thread, samples))
        pushes = [
            threads.submit(auxtrace.run, "push", *recording(path), "--socket", daemon.socket)
            for path in busy.values()
        ]
    for push in pushes:
        push.result()
    for (name, itrace, tids), samples in zip(wishes, received):
        choice = [f"--itrace={itrace}", *(f"--tid={tid}" for tid in tids)]
        alone = auxtrace.json("samples", "-i", *recording(busy[name]), *choice)
        assert len(alone) > 100
        assert samples.result() == by_thread(alone)


def test_one_subscriber_follows_every_capture(daemon, walker):
    samples = daemon.connect().subscribe(itrace="i3")
    captures = [open_for(daemon.connect(), name, walker) for name in "ab"]
    for capture in captures:
        add_trace(capture, walker, 10)
        capture.close()
    names = (sample["capture"] for sample in samples if sample["type"] == "instruction")
    assert list(itertools.islice(names, 2)) == ["a", "b"]


@pytest.mark.parametrize("protocol", ["etm4", "ete"])
def test_the_number_of_workers_changes_no_sample(auxtrace, busy, protocol):
    source = ["-i", *recording(busy[protocol]), "--itrace=bi13g8l4"]
    one, two, eight = (
        by_thread(auxtrace.json("samples", *source, "--workers", count)) for count in (1, 2, 8)
    )
    assert len(one) >= 3
    assert one == two == eight
