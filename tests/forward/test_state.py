"""The forwarder's state: each instruction is stored once, or is counted as dropped."""

import json
import math
import random
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from support.feed import ROUND_TOTAL, Feed, rounds
from testbed.daemon import NO_SILENCE_TIMEOUT, wait_until

VERSION_1 = Path(__file__).with_name("state-1.sql")
"""A dump of a state that holds one unsent profile of 3 rounds, and its capture. Never change it."""
OPEN_IN_VERSION_1 = Path(__file__).with_name("baseline-1.json")
"""What version 1 stored for an open capture that had run 3 rounds. Never change it."""


def test_a_restart_repeats_nothing_and_misses_nothing(forward, daemon, server):
    feed, closed = Feed(daemon, "live"), Feed(daemon, "closed")
    closed.run(100)
    closed.capture.close()
    for count in 1, 2, 4:
        feed.run(count)
        forward().stop()
    assert server.total() == rounds(107)


def test_nor_does_a_kill_at_any_moment(forward, daemon, server):
    chance = random.Random(1)
    server.otherwise = lambda _: chance.choice([200, "keep and hang up", 503])
    feed = Feed(daemon, "live")
    for _ in range(8):
        running = forward("--interval", 0.01)
        for _ in range(chance.randint(0, 6)):
            feed.run()
        running.process.kill()
        running.process.wait()
    server.otherwise = 200
    assert json.loads(forward().stop())["dropped"]["profiles"] == 0
    assert server.total() == rounds(feed.instructions // ROUND_TOTAL)


def test_what_could_not_be_sent_waits_for_the_next_run(once, daemon, server):
    Feed(daemon, "live").run(3)
    server.otherwise = 503
    accounts = json.loads(once(server.url, "--drain", 0.1, "--json", status=1).stdout)
    assert accounts["kept"] == {"profiles": 1, "instructions": 3 * ROUND_TOTAL}
    server.otherwise = 200
    for _ in range(2):
        once(server.url)
        assert server.total() == rounds(3)


def run_and_close(daemon, name, count):
    feed = Feed(daemon, name)
    feed.run(count)
    feed.capture.close()


def test_a_capture_is_fetched_as_it_closes(forward, start_daemon, server):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[user]\ncaptures = 1\n")
    running = forward("--interval", 1000, daemon=daemon)
    for count in range(1, 5):
        run_and_close(daemon, f"job{count}", 1)
        wait_until(lambda: server.total() == rounds(count), "it is pushed")  # noqa: B023
    assert json.loads(running.stop())["dropped"]["profiles"] == 0


def test_captures_that_were_evicted_meanwhile_are_counted(once, start_daemon, server):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[user]\ncaptures = 1\n")
    feed = Feed(daemon, "half")
    feed.run(1)
    once(server.url, daemon=daemon)
    feed.run(2)
    feed.capture.close()
    run_and_close(daemon, "unseen", 4)
    run_and_close(daemon, "last", 8)
    result = once(server.url, "--json", daemon=daemon, status=1)
    assert json.loads(result.stdout)["dropped"] == {"profiles": 2, "instructions": 6 * ROUND_TOTAL}
    assert "the daemon dropped the capture unseen" in result.stderr
    assert server.total() == rounds(1 + 8)
    once(server.url, daemon=daemon)


def test_two_with_one_purpose_do_not_run_at_once(forward, once, daemon, server, tmp_path):
    Feed(daemon, "live").run()
    forward()
    assert "another forward is using it" in once(server.url, status=1).stderr
    once(server.url, "--capture", "live", "--tag", "copy=1")
    once(server.url, "--state", tmp_path / "own", "--tag", "copy=2")
    assert server.total(copy="1") == server.total(copy="2") == rounds(1)


def test_it_is_private_and_in_the_units_directory(once, daemon, server, tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    once(server.url)
    (state,) = tmp_path.iterdir()
    assert state.stat().st_mode & 0o777 == 0o600


def restore(path, changes=""):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(VERSION_1.read_text() + changes)


def test_version_1_opens_whole(once, server, tmp_path):
    restore(tmp_path / "state")
    server.limits.age = server.limits.ahead = math.inf
    result = once(server.url, "--state", tmp_path / "state", "--json")
    assert server.total(capture="job", service_name="app") == rounds(3)
    assert json.loads(result.stdout)["sent"] == {"profiles": 1, "instructions": 3 * ROUND_TOTAL}


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return [*database.execute("PRAGMA user_version"), *database.iterdump()]


def test_version_1_goes_on_with_its_open_capture(once, daemon, server, tmp_path):
    feed = Feed(daemon, "live")
    feed.run(3 + 4)
    opened = daemon.status("live")["opened"]
    baseline = json.loads(OPEN_IN_VERSION_1.read_text())
    baseline["status"]["opened"] = opened
    (image,) = daemon.call("GetProfile")["profiles"][0]["images"]
    baseline["profile"]["images"][0]["build_id"] = image["build_id"]  # it varies with the linker
    text, state = tmp_path / "baseline", tmp_path / "state"
    text.write_text(json.dumps(baseline))
    packed = subprocess.check_output(["zstd", "-c", text])
    restore(state, f"INSERT INTO captures VALUES (1, {opened}, x'{packed.hex()}');")
    server.limits.age = server.limits.ahead = math.inf
    once(server.url, "--state", state)
    assert server.total(capture="live") == rounds(4) and server.total(capture="job") == rounds(3)
    assert dump(state)[0] == (2,)
    feed.run(1)
    once(server.url, "--state", state)
    assert server.total(capture="live") == rounds(5) and server.total(capture="job") == rounds(3)


@pytest.mark.parametrize(
    "changes, message",
    [
        ("PRAGMA user_version = 1000;", "a later version"),
        ("PRAGMA application_id = 7;", "another program's database"),
        ("UPDATE captures SET baseline = x'1f8b';", "it is damaged"),
        ("UPDATE pieces SET labels = '[';", "it is damaged"),
        ("DROP TABLE doubts;", "no such table"),
    ],
)
def test_a_state_that_cannot_be_read_is_left_alone(once, server, tmp_path, changes, message):
    state = tmp_path / "state"
    restore(state, changes)
    before = dump(state)
    assert message in once(server.url, "--state", state, status=1).stderr
    assert dump(state) == before
    with closing(sqlite3.connect(state)) as database:
        assert database.execute("SELECT count(*) FROM pieces").fetchone() == (1,)


def test_a_damaged_profile_is_counted_as_dropped(once, server, tmp_path):
    restore(tmp_path / "state", "UPDATE pieces SET profile = x'00';")
    result = once(server.url, "--state", tmp_path / "state", "--json", status=1)
    assert json.loads(result.stdout)["dropped"] == {"profiles": 1, "instructions": 3 * ROUND_TOTAL}


def test_a_file_that_is_no_database_is_left_alone(once, server, tmp_path):
    (tmp_path / "notes").write_text("mine\n" * 100)
    assert "not a database" in once(server.url, "--state", tmp_path / "notes", status=1).stderr
    assert (tmp_path / "notes").read_text() == "mine\n" * 100


def test_the_order_of_options_makes_no_other_state(once, daemon, server):
    Feed(daemon, "a").run()
    Feed(daemon, "b").run()
    once(server.url, "--capture", "a", "--capture", "b", "--pid", "100,7")
    result = once(server.url, "--capture", "b", "--capture", "a", "--pid", "7,100,7", "--json")
    assert json.loads(result.stdout)["sent"]["profiles"] == 0 and server.total() == rounds(2)


def test_a_daemon_that_may_have_taken_counts_with_it_is_mentioned(
    forward, once, daemon, server, start_daemon
):
    running = forward()
    daemon.process.kill()
    daemon.process.wait()
    running.await_log("if the daemon was killed")
    running.stop()
    daemon.socket.unlink()
    daemon.socket.symlink_to(start_daemon().socket)
    assert "the daemon is a new one" in once(server.url).stderr


@pytest.mark.parametrize("minutes, is_sent", [(0, True), (50, False)])
def test_an_old_profile_that_may_be_stored_is_not_dated_anew(
    once, server, tmp_path, minutes, is_sent
):
    now = int(time.time())
    changes = f"UPDATE pieces SET time = {(now - 90 * 60) * 10**9};"
    restore(tmp_path / "state", f"{changes} INSERT INTO doubts VALUES (1, {now - 60 * minutes});")
    once(server.url, "--state", tmp_path / "state", status=0 if is_sent else 1)
    assert server.total() == +rounds(3 * is_sent)
