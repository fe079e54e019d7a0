"""Intervals stay exact while the daemon renames and merges the threads that they are of."""

from support.feed import ROUND_TOTAL, Feed, rounds
from testbed.daemon import NO_SILENCE_TIMEOUT, wait_until


def start_process(feed, pid, name):
    feed.sideband("fork", pid, pid=pid, parent_pid=100, parent_tid=100)
    feed.sideband("comm", pid, pid=pid, comm=name)


def have_merged(feed, pid):
    """The daemon keeps one exited thread apart, so another has to follow it."""
    feed.end_thread(pid, pid)
    start_process(feed, pid + 1000, "brief")
    feed.run(tid=pid + 1000)
    feed.end_thread(pid + 1000, pid + 1000)
    feed.run()


def test_threads_that_leave_a_filter_of_ids_take_nothing_with_them(once, daemon, server):
    feed, log = Feed(daemon, "live"), ""
    for tid in range(101, 106):
        feed.sideband("fork", tid, parent_pid=100, parent_tid=100)
        feed.run(tid=tid)
        log += once(server.url, "--pid", 100).stderr
        feed.end_thread(tid)
    assert server.total() == rounds(5) and log.count("limit exited_threads") == 1


def test_nor_do_those_that_leave_a_filter_of_names(once, daemon, server):
    feed = Feed(daemon, "live")
    for pid in 200, 201, 202:
        start_process(feed, pid, "sh")
        feed.run(3, tid=pid)
        once(server.url, "--comms", "sh", "--lines")
        feed.sideband("comm", pid, pid=pid, comm="ls")
        feed.run(tid=pid)
        if pid == 201:
            have_merged(feed, pid)
    assert server.total() == server.total(service_name="sh") == rounds(9)


def test_a_thread_that_is_renamed_and_merged_costs_no_other_service(once, daemon, server):
    feed = Feed(daemon, "live")
    start_process(feed, 200, "sh")
    feed.run(10, tid=200)
    once(server.url)
    feed.run(20)
    feed.sideband("comm", 200, pid=200, comm="boot")
    feed.run(tid=200)
    have_merged(feed, 200)
    once(server.url)
    totals = {name: server.total(service_name=name).total() for name in ("app", "sh", "boot")}
    assert totals == {"app": 21 * ROUND_TOTAL, "sh": 10 * ROUND_TOTAL, "boot": ROUND_TOTAL}


def test_two_filters_are_two_series(once, daemon, server):
    Feed(daemon, "live").run()
    for name in "leaf", "work":
        once(server.url, "--symbols", name)
    totals = {push.labels["filter"]: push.pprof.total for push in server.kept}
    assert totals == {'{"symbols":["leaf"]}': 5, '{"symbols":["work"]}': 3}


def test_a_capture_that_is_too_large_to_fetch_blocks_no_other(
    once, start_daemon, auxtrace, call_tree, server
):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[user]\nmessage_bytes = 200K\n")
    auxtrace.run("push", *call_tree(3, 32), "--socket", daemon.socket, "--capture", "large")
    Feed(daemon, "small").run()
    assert "cannot fetch the capture large" in once(server.url, daemon=daemon, status=1).stderr
    assert server.total() == rounds(1)


def test_a_merged_thread_is_not_subtracted_from_one_with_its_id(forward, once, daemon, server):
    feed = Feed(daemon, "live")
    running = forward("--pid", 100)
    for tid, count in (101, 9), (102, 1), (103, 1):
        feed.sideband("fork", tid, parent_pid=100, parent_tid=100)
        feed.run(count, tid=tid)
        wait_until(lambda: server.total().total() == feed.instructions, "it is pushed")
        feed.end_thread(tid)
    running.stop()
    feed.run(4)
    assert 101 not in [thread["tid"] for thread in daemon.status("live")["threads"]]
    feed.sideband("fork", 101, parent_pid=100, parent_tid=100)
    feed.run(2, tid=101)
    once(server.url, "--pid", 100)
    assert server.total() == rounds(17)
