"""As a rule the forwarder reads only what is new. A whole reading must repeat none of that."""

import json
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing

import pytest

from support.feed import ROUND_TOTAL, TREE_TOTAL, Feed, TreeFeed, rounds
from testbed.daemon import wait_until


def await_push(server, instructions):
    wait_until(lambda: server.total().total() == instructions, "it is pushed")


def reading_sizes(state):
    with closing(sqlite3.connect(state)) as database:
        rows = database.execute("SELECT length(profile) FROM readings ORDER BY number")
        return [size for (size,) in rows]


def start_process(feed, pid, name):
    feed.sideband("fork", pid, pid=pid, parent_pid=100, parent_tid=100)
    feed.sideband("comm", pid, pid=pid, comm=name)


def test_an_interval_stores_only_what_is_new(forward, daemon, server, tmp_path):
    feed = TreeFeed(daemon, "live")
    feed.run()
    start_process(feed, 200, "large")
    feed.run_tree(200)
    running = forward("--state", tmp_path / "state", "--skip-existing")
    for count in 1, 2, 3:
        feed.run()
        await_push(server, count * ROUND_TOTAL)
    running.stop()
    whole, *changes = reading_sizes(tmp_path / "state")
    assert len(changes) >= 3 and max(changes) < 1024 < whole
    feed.capture.close()
    forward("--state", tmp_path / "state").stop()
    assert reading_sizes(tmp_path / "state") == [] and server.total() == rounds(3)


@pytest.mark.slow
def test_the_state_does_not_grow_with_the_intervals(forward, daemon, server, tmp_path):
    """The large trees are read and stored, but their names keep them from the server."""
    feed = TreeFeed(daemon, "live")
    running = forward("--state", tmp_path / "state", "--comms", "app", "--lines")
    intervals = 60
    for count in range(1, intervals + 1):
        start_process(feed, 200 + count, "large")
        feed.run_tree(200 + count)
        feed.end_thread(200 + count, 200 + count)
        feed.run()
        await_push(server, count * ROUND_TOTAL)
    running.stop()
    assert server.total() == rounds(intervals)
    whole, *changes = reading_sizes(tmp_path / "state")
    assert whole > 1024, "the first was empty, so this has replaced it"
    assert sum(changes[:-1]) <= (256 << 10) + 4 * whole


@pytest.mark.parametrize("options", [[], ["--lines"]])
def test_contexts_that_were_merged_meanwhile_are_not_sent_again(once, daemon, server, options):
    feed = TreeFeed(daemon, "live")
    for pid, name in (200, "cold"), (300, "again"):
        start_process(feed, pid, name)
        feed.run_tree(pid)
    once(server.url, *options)
    sent = server.total(service_name="cold")
    feed.merge_cold_contexts()
    feed.run(2)
    feed.run_tree(300)
    once(server.url, *options)
    assert server.total(service_name="cold") == sent and sent.total() == TREE_TOTAL
    assert server.total(service_name="app") == rounds(2)

    def by_function(stacks):
        return sum((Counter({stack[-1]: count}) for stack, count in stacks.items()), Counter())

    assert by_function(server.total(service_name="again")) == by_function(sent + sent)


def test_a_thread_is_followed_through_its_names_and_its_merging(forward, once, daemon, server):
    feed = Feed(daemon, "live")
    running = forward()
    for pid in 200, 201, 202:
        start_process(feed, pid, "sh")
        feed.run(4, tid=pid)
        await_push(server, feed.instructions)
        feed.sideband("comm", pid, pid=pid, comm="ls")
        feed.run(1, tid=pid)
        await_push(server, feed.instructions)
        feed.end_thread(pid, pid)
    running.stop()
    for pid in 300, 301, 302:
        start_process(feed, pid, "sh")
        feed.run(2, tid=pid)
        feed.end_thread(pid, pid)
    feed.run()
    assert daemon.status("live")["limits"]["exited_threads"] >= 4
    once(server.url)
    assert server.total(service_name="sh") == rounds(3 * 4 + 3 * 2)
    assert server.total(service_name="ls") == rounds(3)


def test_other_options_repeat_nothing(once, daemon, server):
    feed = Feed(daemon, "live")
    for options in [], ["--lines"], ["--lines", "--no-demangle"], []:
        feed.run()
        once(server.url, *options)
    assert server.total() == rounds(4)


class TimedFeed(Feed):
    _program = Feed._program.replace("no-timestamps ", "")


def test_other_options_lose_no_time(once, auxtrace, daemon, server):
    feed = TimedFeed(daemon, "live", clock={"shift": "0x0", "mult": "0x1", "zero": "0x0"})
    once(server.url)
    feed.position += 10**9
    feed.run(100)
    for options in ["--lines"], []:
        once(server.url, *options)
    rows = auxtrace.json("report", "--socket", daemon.socket, "--flat", "--weight", "time")
    assert server.total("cpu").total() == sum(row["self"] for row in rows) > 0


def give_lines_to_the_stored_reading(state):
    """As if the program had had DWARF, and the daemon had released it since."""
    with closing(sqlite3.connect(state)) as database, database:
        ((packed,),) = database.execute("SELECT profile FROM readings")
        reading = json.loads(subprocess.check_output(["zstd", "-dc"], input=packed))
        locations = reading["locations"]
        for location in locations:
            location["srcline"] = "app.c:1"
        locations.append({"image": 0, "address": "0x400001", "srcline": "app.c:2"})
        for tree in reading["threads"]:
            nodes = range(len(tree["parents"]))
            tree["block_nodes"] = [*nodes]
            tree["block_locations"] = [len(locations) - 1 for _ in nodes]
            tree["block_instructions"] = tree["instructions"]
        text = state.with_name("reading")
        text.write_text(json.dumps(reading))
        packed = subprocess.check_output(["zstd", "-c", text])
        database.execute("UPDATE readings SET profile = ?", [packed])


def test_code_that_has_lost_its_lines_is_not_sent_again(once, daemon, server, tmp_path):
    feed, options = Feed(daemon, "live"), ["--lines", "--state", tmp_path / "state"]
    start_process(feed, 200, "old")
    feed.run(5, tid=200)
    once(server.url, *options)
    give_lines_to_the_stored_reading(tmp_path / "state")
    feed.run(2)
    feed.run(1, tid=200)
    once(server.url, *options)
    assert server.total(service_name="old") == rounds(6)
    assert server.total(service_name="app") == rounds(2)


def test_it_needs_no_bookmark(forward, daemon, server):
    feed = Feed(daemon, "live")
    while "bookmark" in daemon.connect().call("GetChanges", id=feed.capture.id):
        pass
    forward()
    for count in 1, 2, 3:
        feed.run(count)
        await_push(server, feed.instructions)
    assert server.total() == rounds(6)


@pytest.mark.parametrize("damage", ["UPDATE readings SET profile = x'00'", "DELETE FROM readings"])
def test_damaged_readings_are_refused(once, daemon, server, tmp_path, damage):
    Feed(daemon, "live").run()
    once(server.url, "--state", tmp_path / "state")
    with closing(sqlite3.connect(tmp_path / "state")) as database:
        database.executescript(damage)
    assert "it is damaged" in once(server.url, "--state", tmp_path / "state", status=1).stderr
    assert server.total() == rounds(1)
