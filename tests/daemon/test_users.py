"""Users are kept apart. Taking another user's ID needs root."""

import os
import re
import signal

import pytest

from support.silent_mount import silent_file
from testbed.agent import Capture, mmap, open_for, unit
from testbed.daemon import NO_TIMEOUTS, wait_until
from testbed.load import BRANCHES_PER_ROUND, Feeder, branches_in, loop, rounds
from testbed.varlink import VarlinkError

ALICE, BOB, WATCHERS = 61001, 61002, 61003

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to connect as other users")


def connect_as(daemon, uid, gid=None, groups=()):
    """The kernel notes who connects, so the connection stays that user's."""
    daemon.directory.chmod(0o755)
    own_gid, own_groups = os.getegid(), os.getgroups()
    try:
        os.setgroups(groups)
        os.setegid(gid or uid)
        os.seteuid(uid)
        return daemon.connect()
    finally:
        os.seteuid(0)
        os.setegid(own_gid)
        os.setgroups(own_groups)


def seen_by(connection):
    return [(s["capture"], s["uid"]) for s in connection.call("GetStatus")["captures"]]


@needs_root
def test_a_user_sees_only_their_own_captures(daemon):
    bob = connect_as(daemon, BOB)
    bobs_samples = [connect_as(daemon, BOB).subscribe(**which) for which in ({}, {"capture": "a"})]
    observed = connect_as(daemon, BOB).more("Observe", capture="a")
    next(observed)
    alices = Feeder(connect_as(daemon, ALICE), "a").feed(3)
    wait_until(lambda: daemon.status("a")["bytes"]["queued"] == 0, "it is decoded")
    assert seen_by(bob) == []
    assert bob.call("GetStacks") == {"stacks": []} and bob.call("GetProfile") == {"profiles": []}
    for method in "GetStatus", "GetStacks", "GetProfile":
        with pytest.raises(VarlinkError, match="NoSuchCapture"):
            bob.call(method, capture="a")
    with pytest.raises(VarlinkError, match="NoSuchCapture"):
        bob.call("CloseCapture", id=alices.capture.id)
    with pytest.raises(VarlinkError, match="NoSuchCapture"):
        bob.call("GetChanges", id=alices.capture.id)

    Feeder(bob, "a").feed(1).close()  # the name is free for each
    assert alices.close()["samples"]["matched"] == 0
    assert len(branches_in(bobs_samples[1])) == BRANCHES_PER_ROUND
    assert next(observed)["status"]["uid"] == BOB
    assert seen_by(bob) == [("a", BOB)]
    assert seen_by(daemon.connect()) == [("a", ALICE), ("a", BOB)]


@needs_root
def test_a_user_cannot_use_up_anothers_bookmarks(start_daemon):
    daemon = start_daemon(f"[daemon]\ngroup = {WATCHERS}")
    capture = Capture(connect_as(daemon, ALICE), "a")
    replies = [connect_as(daemon, ALICE).call("GetChanges", id=capture.id) for _ in range(9)]
    assert ["bookmark" in reply for reply in replies] == [True] * 8 + [False]
    assert "bookmark" in connect_as(daemon, BOB, gid=WATCHERS).call("GetChanges", id=capture.id)


@needs_root
def test_the_configured_group_sees_all(start_daemon):
    daemon = start_daemon(f"[daemon]\ngroup = {WATCHERS}")
    Capture(connect_as(daemon, ALICE), "a")
    assert seen_by(connect_as(daemon, BOB, gid=WATCHERS)) == [("a", ALICE)]
    assert seen_by(connect_as(daemon, BOB, groups=[7, WATCHERS])) == [("a", ALICE)]
    assert seen_by(connect_as(daemon, BOB, groups=[7])) == []
    daemon.config.write_text("")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in daemon.log, "it has reloaded")
    assert seen_by(connect_as(daemon, BOB, gid=WATCHERS)) == []


@needs_root
def test_one_user_at_a_limit_costs_another_nothing(start_daemon):
    daemon = start_daemon("[user]\ncaptures = 1\nconnections = 2\n[overall]\ncaptures = 2")
    alice = [connect_as(daemon, ALICE) for _ in range(3)]
    with pytest.raises(VarlinkError, match=r"\[user\] connections"):
        alice[2].reply()
    Capture(alice[0], "a").close()
    bob = connect_as(daemon, BOB)
    for name in "bc":
        Capture(bob, name).close()
    assert seen_by(daemon.connect()) == [("a", ALICE), ("c", BOB)]


def captures_left_when_bobs_ends(start_daemon):
    """Alice has 12 captures and Bob has one, all of one size, and they start together."""
    daemon = start_daemon(NO_TIMEOUTS + "[limits]\nqueue_mark = 64M", ["--workers", 1])
    gate = daemon.connect()
    gate.subscribe(lossless=True, itrace="i1")
    feeders = [Feeder(connect_as(daemon, ALICE), f"a{n}").feed(2000) for n in range(12)]
    feeders.append(Feeder(connect_as(daemon, BOB), "b").feed(2000))
    daemon.connect().subscribe(itrace="i1g16", filter={"symbols": ["none"]})
    gate.close()
    size = feeders[-1].close()["bytes"]["received"]
    left = sum(status["bytes"]["queued"] for status in daemon.call("GetStatus")["captures"])
    return left / size


@needs_root
def test_many_captures_get_a_user_no_more_of_the_workers(start_daemon):
    # Shared by capture, all would end together. If the machine stalls in Bob's turn, he is charged
    # for that time, so one trial can be unlucky.
    assert any(captures_left_when_bobs_ends(start_daemon) > 6 for _ in range(3))


@needs_root
@pytest.mark.parametrize("method", ["AddAux", "AddImage", "GetStatus"])
def test_a_file_that_never_answers_holds_up_only_its_user(start_daemon, method):
    daemon = start_daemon(NO_TIMEOUTS + "[user]\ndescriptors = 8", ["--workers", 1])
    alices = [Feeder(connect_as(daemon, ALICE), f"a{n}").capture for n in range(8)]
    place = {"format": "raw", "bytes": {"fd": 0, "size": 100}}
    fields = {"AddAux": place | {"cpu": 0}, "AddImage": place | {"path": "p"}}.get(method)
    with silent_file() as fd:
        if fd is None:
            pytest.skip("cannot mount a FUSE file system")
        for capture in alices:
            capture.connection.send(method, fields and fields | {"id": capture.id}, [fd])
        status = Feeder(connect_as(daemon, BOB), "b").feed().close()
        assert status["branches"] == BRANCHES_PER_ROUND
        with pytest.raises(VarlinkError, match=r"\[user\] descriptors = 8"):
            connect_as(daemon, ALICE).call("GetStatus", fds=[fd])
    for capture in alices:
        assert ("error" in capture.connection.receive()) == bool(fields)
        assert capture.close()["state"] == "closed"


@needs_root
def test_an_upload_never_stands_in_for_another_users_image(daemon):
    image, build_id = loop().images[0], "ab" * 20
    named = {"path": image.path, "build_id": build_id}

    def capture_with(connection, code):
        capture = Capture(connection, "a")
        capture.call("AddUnits", units=[unit(loop().recording.config, 0)])
        capture.call("AddSideband", records=[mmap("", image.address, len(image.code), 0) | named])
        if code:
            capture.send("AddImage", code, format="raw", **named)
        capture.send("AddAux", rounds(1), format="raw", cpu=0)
        return capture

    forged = capture_with(connect_as(daemon, BOB), b"\x00\x00\x00\x14" * 4)
    alice = connect_as(daemon, ALICE)
    without = capture_with(alice, None).close()
    assert without["instructions"] == 0 and without["missing_images"][0]["build_id"] == build_id
    assert capture_with(alice, image.code).close()["branches"] == BRANCHES_PER_ROUND
    assert "wrong_image" in forged.close()["gaps"]


HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\x7f\r\nforged"


@pytest.mark.parametrize(
    "command",
    [
        "status",
        "stacks",
        "report",
        "status --json",
        "stacks --json",
        "report --json",
        "export --format folded",
        "export --format flamegraph",
    ],
)
def test_names_put_no_control_sequence_on_a_terminal(daemon, auxtrace, command):
    capture = open_for(daemon.connect(), HOSTILE, loop(), labels={HOSTILE: HOSTILE})
    image = loop().images[0]
    records = [{"type": "comm", "pid": 100, "tid": 100, "comm": HOSTILE, "position": 1}]
    records.append(mmap(HOSTILE, image.address, len(image.code), 0) | {"pid": 100, "position": 15})
    capture.call("AddSideband", records=records)
    for position in 10, 20:
        capture.send("AddAux", rounds(1), format="raw", cpu=0, position=position)
    capture.close()
    result = auxtrace.run(*command.split(), "--socket", daemon.socket)
    assert "title" in result.stdout
    for text in result.stdout, result.stderr, daemon.log:
        assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f]|^forged", text, re.M), repr(text)


def test_names_in_samples_are_escaped_on_the_wire(daemon):
    subscriber = daemon.connect()
    subscriber.subscribe()
    Feeder(daemon.connect(), HOSTILE).feed().close()
    text = subscriber.receive_bytes().decode()
    assert "title" in text and not re.search("[\0-\x09\x0b-\x1f\x7f-\x9f]", text)
