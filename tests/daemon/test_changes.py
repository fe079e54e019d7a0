"""GetChanges: a caller's replies add up to the whole profile, whatever happens between them."""

import subprocess
from collections import Counter

import pytest

from support.feed import ROUND_TOTAL, TREE_CONTEXTS, TREE_TOTAL, Feed, TreeFeed, rounds
from testbed.client import recording
from testbed.daemon import NO_SILENCE_TIMEOUT, wait_until
from testbed.varlink import VarlinkError
from tracegen.config import Config
from tracegen.random_execution import random_execution

BOOKMARKS_PER_USER = 8
EVERYTHING = {"blocks": True, "edges": True, "time": True}


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(NO_SILENCE_TIMEOUT + "[limits]\nexited_threads = 1\n")


def stacks_in(profile):
    names = [location.get("sym") for location in profile["locations"]]
    counts = Counter()
    for tree in profile["threads"]:
        stacks = []
        for parent, function in zip(tree["parents"], tree["functions"], strict=True):
            stacks.append((*(stacks[parent] if parent >= 0 else ()), names[function]))
        for stack, count in zip(stacks, tree["instructions"], strict=True):
            counts[stack] += count
    return +counts


def own_counts_in(profile):
    """All that neither kind of merging may change."""
    paths = [image["path"] for image in profile["images"]]
    places = [
        (paths[place["image"]] if "image" in place else None, place.get("address"))
        for place in profile["locations"]
    ]
    counts = Counter()
    for tree in profile["threads"]:
        for column in {"calls", "instructions", "nanoseconds"} & tree.keys():
            for function, count in zip(tree["functions"], tree[column], strict=True):
                counts[column, places[function]] += count
        for place, count in zip(tree["block_locations"], tree["block_instructions"], strict=True):
            counts["block", places[place]] += count
    for edges in profile["edges"]:
        path = paths[edges["image"]]
        for edge in edges["ranges"]:
            counts["range", path, edge["first"], edge["last"]] += edge["count"]
        for edge in edges["branches"]:
            counts["branch", path, edge["from"], edge["to"]] += edge["count"]
    return +counts


class Reader:
    """Follows a capture on a connection of its own."""

    def __init__(self, daemon, capture, **parameters):
        self.connection, self.bookmark = daemon.connect(), None
        self.parameters = {"id": daemon.status(capture)["id"]} | parameters
        self.sum = Counter()

    def call(self, **parameters):
        parameters = self.parameters | {"since": self.bookmark} | parameters
        reply = self.connection.call("GetChanges", **parameters)
        self.bookmark = reply.get("bookmark")
        return reply

    def read(self, **parameters):
        reply = self.call(**parameters)
        return reply["whole"], stacks_in(reply["profile"])

    def add_up(self):
        is_first = self.bookmark is None
        reply = self.call(parts=EVERYTHING)
        assert reply["whole"] == is_first
        self.sum += own_counts_in(reply["profile"])
        return self.sum


def whole_counts(daemon, capture):
    (profile,) = daemon.call("GetProfile", capture=capture, parts=EVERYTHING)["profiles"]
    return own_counts_in(profile)


def test_each_reader_gets_what_is_new_to_it(daemon):
    feed = Feed(daemon, "live")
    first, second = Reader(daemon, "live"), Reader(daemon, "live")
    assert first.read() == (True, {})
    feed.run(2)
    assert first.read() == (False, rounds(2))
    assert first.call()["profile"]["threads"] == []
    feed.sideband("comm", 101, comm="helper")
    feed.run(3, tid=101)
    assert second.read() == (True, rounds(5))
    feed.run(1)
    feed.capture.close()
    assert first.read() == (False, rounds(4))
    assert second.read() == (False, rounds(1))
    assert first.read() == (False, {})


def test_a_reply_has_nothing_of_the_contexts_that_did_not_run(daemon):
    feed = TreeFeed(daemon, "live")
    feed.run_tree(100)
    reader = Reader(daemon, "live")
    assert len(reader.read()[1]) == TREE_CONTEXTS + 1
    feed.run()
    profile = reader.call(parts={"blocks": True})["profile"]
    assert sum(stacks_in(profile).values()) == ROUND_TOTAL
    assert len(profile["threads"][0]["parents"]) < 10 and len(profile["locations"]) < 20


def test_after_a_reply_that_was_missed_comes_the_whole(daemon):
    feed = Feed(daemon, "live")
    reader = Reader(daemon, "live")
    reader.read()
    feed.run(1)
    reader.connection.send(
        "GetChanges", reader.parameters | {"since": reader.bookmark}, oneway=True
    )
    assert reader.read() == (True, rounds(1))
    feed.run(2)
    assert Reader(daemon, "live").read(since=reader.bookmark) == (True, rounds(3))
    assert reader.read() == (False, rounds(2))
    assert reader.read(since=None) == (True, rounds(3))


def test_so_it_does_after_a_reply_that_was_too_large(start_daemon):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[user]\nmessage_bytes = 200K\n")
    feed = TreeFeed(daemon, "live")
    reader = Reader(daemon, "live")
    reader.read()
    feed.run(2)
    for tid in range(101, 105):
        feed.sideband("comm", tid, comm="helper")
        feed.run_tree(tid)
    with pytest.raises(VarlinkError, match="LimitExceeded"):
        reader.read()
    assert reader.read(filter={"tids": [100]}) == (True, rounds(2))


def test_from_now_and_last(daemon):
    feed = Feed(daemon, "live")
    feed.run(5)
    reader = Reader(daemon, "live")
    assert reader.call(from_now=True).keys() == {"whole", "bookmark"}
    feed.run(2)
    since = reader.bookmark
    assert reader.read(last=True) == (False, rounds(2)) and reader.bookmark is None
    assert reader.read(since=since, last=True) == (True, rounds(7))


def test_a_thread_waits_until_the_filter_takes_it(daemon):
    feed = Feed(daemon, "live")
    reader = Reader(daemon, "live", filter={"comms": ["later"], "symbols": ["leaf"]})
    feed.run(2)
    assert reader.read() == (True, {})
    feed.sideband("comm", 100, comm="later")
    feed.run(1)
    assert reader.read() == (False, {("main", "work", "leaf"): 15})


def test_a_reader_too_many_gets_whole_profiles(daemon):
    feed = Feed(daemon, "live")
    Feed(daemon, "other")
    readers = [Reader(daemon, "live") for _ in range(BOOKMARKS_PER_USER)]
    assert all(reader.call()["bookmark"] for reader in readers)
    assert Reader(daemon, "other").call()["bookmark"]
    feed.run()
    late = Reader(daemon, "live")
    assert late.read(from_now=True) == late.read() == (True, rounds(1)) and not late.bookmark
    readers[0].connection.close()
    wait_until(lambda: late.call().get("bookmark"), "the bookmark is released")
    assert readers[1].read() == (False, rounds(1))


def test_a_bookmark_does_not_keep_its_capture(start_daemon):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[user]\ncaptures = 1\nstreams = 1\n")
    for _ in range(3):
        feed = Feed(daemon, "job")
        feed.run()
        reader = Reader(daemon, "job")
        assert reader.read() == (True, rounds(1))
        feed.capture.close()
    Feed(daemon, "last")
    with pytest.raises(VarlinkError, match="NoSuchCapture"):
        reader.read()


@pytest.mark.unsanitized
@pytest.mark.parametrize("ending", ["hang up", "last"])
def test_a_bookmarks_memory_is_given_back(heap, start_daemon, ending):
    daemon = start_daemon(NO_SILENCE_TIMEOUT, **heap.options)
    feed = TreeFeed(daemon, "live")
    tally_bytes = 8 * TREE_CONTEXTS
    for _ in range(4):  # until the graph has stopped growing
        feed.run_tree(100)
    whole_counts(daemon, "live")
    before = heap.bytes_in_use()
    readers = [Reader(daemon, "live") for _ in range(BOOKMARKS_PER_USER)]
    for reader in readers:
        reader.call(from_now=True)
    feed.run_tree(100)
    whole_counts(daemon, "live")
    assert heap.bytes_in_use() > before + len(readers) * tally_bytes
    for reader in readers:
        if ending == "last":
            reader.call(last=True)
        else:
            reader.connection.close()
    wait_until(lambda: heap.bytes_in_use() < before + len(readers) * tally_bytes, "it is freed")


@pytest.mark.parametrize(
    "parameters, error",
    [
        ({"id": 99}, "NoSuchCapture"),
        ({"id": None}, "InvalidField"),
        ({"since": -1}, "InvalidField"),
        ({"capture": "live"}, "InvalidField"),
        ({"filter": {"cpus": [0]}}, "NeedsHistory"),
        ({"filter": {"time_from": 1}}, "NeedsHistory"),
    ],
)
def test_a_call_that_is_refused_leaves_the_bookmark(daemon, parameters, error):
    feed = Feed(daemon, "live")
    reader = Reader(daemon, "live")
    reader.read()
    feed.run()
    with pytest.raises(VarlinkError, match=error):
        reader.read(**parameters)
    assert reader.read() == (False, rounds(1))


def test_threads_that_are_merged_between_readings_count_once(daemon):
    """Readers of different periods have read the thread, those that it joins, both or neither."""
    feed = Feed(daemon, "live")
    readers = {period: Reader(daemon, "live") for period in (1, 2, 3, 5, 7, 11)}
    for step in range(1, 37):
        tid = 101 + step // 3
        if step % 3 == 0 or step == 1:
            feed.sideband("fork", tid, parent_pid=100, parent_tid=100)
            feed.sideband("comm", tid, comm=f"worker{tid % 2}")
        feed.run(step, tid=tid)
        if step % 3 == 2:
            feed.end_thread(tid)
        for period, reader in readers.items():
            if step % period == 0:
                assert reader.add_up() == whole_counts(daemon, "live")
    assert daemon.status("live")["limits"]["exited_threads"] > 5


def test_contexts_that_are_merged_between_readings_count_once(daemon):
    feed = TreeFeed(daemon, "live")
    readers = [Reader(daemon, "live") for _ in range(3)]
    readers[0].add_up()
    feed.run_tree(100)
    readers[1].add_up()
    feed.merge_cold_contexts()
    readers[2].add_up()
    feed.run_tree(100)
    whole = whole_counts(daemon, "live")
    assert sum(n for (kind, *_), n in whole.items() if kind == "instructions") == 2 * TREE_TOTAL
    assert [reader.add_up() for reader in readers] == [whole] * 3


def test_a_bookmark_leaves_an_ended_thread_that_another_has_yet_to_read(daemon):
    feed = TreeFeed(daemon, "live")
    feed.run()
    leaving, staying = Reader(daemon, "live"), Reader(daemon, "live")
    leaving.add_up()
    staying.add_up()
    feed.run_tree(100)
    feed.capture.close()
    leaving.call(last=True)
    assert staying.add_up() == whole_counts(daemon, "live")


@pytest.mark.parametrize("seed", range(2))
def test_readings_during_a_push_add_up(auxtrace, daemon, tmp_path, seed):
    random_execution(seed, Config()).write(tmp_path)
    command = [auxtrace.program, "push", *recording(tmp_path), "--socket", daemon.socket]
    with subprocess.Popen([*command, "--capture", "pushed"]) as push:
        wait_until(lambda: daemon.call("GetStatus")["captures"], "it opens", meanwhile=push.poll)
        reader = Reader(daemon, "pushed")
        while push.poll() is None:
            reader.add_up()
    assert push.returncode == 0
    assert reader.add_up() == whole_counts(daemon, "pushed") != {}
