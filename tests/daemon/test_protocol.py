"""Requests, good and bad, on a real daemon's socket."""

import copy
import json
import random
import shutil
import socket
import subprocess

import pytest

from testbed.agent import Capture, mmap, open_for, raw_trace, unit
from testbed.client import recording
from testbed.daemon import wait_until
from testbed.paths import ROOT
from testbed.process import descriptor_count
from testbed.varlink import TIMEOUT, VarlinkError, inline, memory_file
from tracegen.config import Config
from tracegen.scenario import Scenario

LOOP = Scenario(
    """
program app
main:
    bl leaf
    b.eq main
leaf:
    ret
events
    start main
    repeat 9: taken
    not-taken
"""
)
INSTRUCTIONS = 30
UNIT = unit(Config("ete"), 1)
MMAP = mmap("/lib/other", 0x1000, 0x1000, 0)
AUX = {"format": "raw", "cpu": 0, "bytes": inline(b"")}
FEEDING = ("Add", "Set", "Close")
"""The methods that take a capture's id."""


@pytest.fixture(scope="module")
def walker():
    return LOOP.run("ete")


@pytest.fixture
def capture(daemon, walker):
    return open_for(daemon.connect(), "capture", walker)


def assert_still_decodes(capture, walker):
    capture.send("AddAux", raw_trace(walker, 0), format="raw", cpu=0)
    assert capture.close()["instructions"] == INSTRUCTIONS


def refusal(action, *arguments, **keywords):
    """The error's short name, and its parameters."""
    with pytest.raises(VarlinkError) as caught:
        action(*arguments, **keywords)
    return caught.value.name.rpartition(".")[2], caught.value.parameters


def test_the_daemon_serves_its_interface_file(daemon):
    assert "org.auxtrace" in daemon.call("org.varlink.service.GetInfo")["interfaces"]
    served = daemon.call("org.varlink.service.GetInterfaceDescription", interface="org.auxtrace")
    assert served["description"] == (ROOT / "proto/org.auxtrace.varlink").read_text()


@pytest.mark.parametrize(
    "method, parameters, error",
    [
        ("Nothing", {}, "MethodNotFound"),
        ("org.other.GetStatus", {}, "InterfaceNotFound"),
        ("Subscribe", {}, "ExpectedMore"),
        ("GetStatus", {"capture": "absent"}, "NoSuchCapture"),
        ("CloseCapture", {"id": 99}, "NoSuchCapture"),
        ("OpenCapture", {"name": "capture"}, "CaptureExists"),
        ("GetStacks", {"filter": {"time_from": 5}}, "NeedsHistory"),
    ],
)
def test_an_impossible_call_has_an_error_of_its_own(daemon, capture, method, parameters, error):
    assert refusal(daemon.call, method, **parameters)[0] == error


MALFORMED = [
    ("OpenCapture", {}, "name"),
    ("OpenCapture", {"name": 7}, "name"),
    ("OpenCapture", {"name": ""}, "name"),
    ("OpenCapture", {"name": "x", "colour": "red"}, "colour"),
    ("OpenCapture", {"name": "x", "live": "yes"}, "live"),
    ("OpenCapture", {"name": "x", "labels": {"host": 1}}, "labels.host"),
    ("OpenCapture", {"name": "x", "clock": {"shift": "0x1", "mult": "0x1"}}, "clock.zero"),
    ("AddUnits", {"units": UNIT}, "units"),
    ("AddUnits", {"units": [UNIT, None]}, "units[1]"),
    ("AddUnits", {"units": [UNIT | {"protocol": "pt"}]}, "units[0].protocol"),
    ("AddUnits", {"units": [UNIT | {"trace_id": 128}]}, "units[0].trace_id"),
    ("AddUnits", {"units": [UNIT | {"registers": {}}]}, "units[0].registers.TRCCONFIGR"),
    ("AddSideband", {"records": [MMAP, MMAP | {"address": 4096}]}, "records[1].address"),
    ("AddSideband", {"records": [MMAP | {"address": "4096"}]}, "records[0].address"),
    ("AddSideband", {"records": [MMAP | {"length": "0x1" + "0" * 16}]}, "records[0].length"),
    ("AddSideband", {"records": [MMAP | {"position": -1}]}, "records[0].position"),
    ("AddSideband", {"records": [MMAP | {"build_id": "../x"}]}, "records[0].build_id"),
    ("AddSideband", {"records": [{"type": "exit", "pid": 1}]}, "records[0].tid"),
    ("AddSideband", {"records": [{"type": "exit", "pid": 1 << 32, "tid": 1}]}, "records[0].pid"),
    ("AddImage", {"bytes": inline(b"x")}, "path"),
    ("AddImage", {"path": "/x", "format": "pe", "bytes": inline(b"x")}, "format"),
    ("AddAux", AUX | {"format": None}, "format"),
    ("AddAux", AUX | {"bytes": {}}, "bytes"),
    ("AddAux", AUX | {"bytes": {"fd": 0, "size": 1}}, "bytes.fd"),
    ("AddAux", AUX | {"cpu": 5}, "cpu"),
    ("AddAux", AUX | {"position": 1.5}, "position"),
    ("SetWatermarks", {"watermarks": {"cpus": [{"cpu": 0}]}}, "watermarks.cpus[0].trace"),
    ("Subscribe", {"itrace": "bq"}, "itrace"),
    ("Subscribe", {"itrace": "g5000"}, "itrace"),
    ("Subscribe", {"filter": {"tids": [1, "2"]}}, "filter.tids[1]"),
    ("GetStatus", {"capture": ["capture"]}, "capture"),
]


def test_a_malformed_request_names_its_field_and_costs_nothing_else(daemon, capture, walker):
    samples = daemon.connect().subscribe(capture="capture", itrace="i1")
    for method, parameters, field in MALFORMED:
        identity = {"id": capture.id} if method.startswith(FEEDING) else {}
        replies = capture.connection.more(method, **identity, **parameters)
        name, details = refusal(next, replies)
        assert (name, details["field"]) == ("InvalidField", field), (method, parameters)
        assert details["message"]
    assert_still_decodes(capture, walker)
    assert [sample["type"] for sample in samples] == ["instruction"] * INSTRUCTIONS + ["gap"]


@pytest.mark.parametrize(
    "message, field",
    [
        (b"", "message"),
        (b"GET / HTTP/1.1\r\n\r\n", "message"),
        (b'{"method": "org.auxtrace.GetStatus"', "message"),
        (b'{"method": "\xff"}', "message"),
        (b"[]", "message"),
        (b"{}", "method"),
        (b'{"method": "org.auxtrace.GetStatus", "parameters": []}', "parameters"),
        (b'{"method": "org.auxtrace.GetStatus", "more": 1}', "more"),
    ],
)
def test_what_is_no_call_is_refused_and_the_connection_goes_on(capture, walker, message, field):
    capture.connection.send_bytes(message + b"\0")
    name, details = refusal(capture.connection.reply)
    assert (name, details["field"]) == ("InvalidField", field)
    assert_still_decodes(capture, walker)


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], (dict, list)):
            yield from places_in(value[key])


def test_any_value_in_any_field_gets_an_answer(daemon, capture, walker):
    values = [
        None,
        True,
        -1,
        0,
        2**31,
        2**63 - 1,
        0.5,
        "",
        "0x",
        "0x" + "f" * 16,
        "é%n",
        [],
        [{}],
    ]
    generator, stranger, refused = random.Random(0), Capture(daemon.connect(), "stranger"), 0
    for _ in range(1500):
        method, parameters, _ = copy.deepcopy(generator.choice(MALFORMED))
        parameters |= {"id": stranger.id} if method.startswith(FEEDING) else {}
        for holder, key in generator.choices(list(places_in(parameters)) or [({}, 0)], k=2):
            holder[key] = copy.deepcopy(generator.choice(values))
        stranger.connection.send(method, parameters)
        refused += "error" in stranger.connection.receive()
    assert 1000 < refused < 1500
    assert_still_decodes(capture, walker)


def test_a_refused_batch_adds_no_record(capture, walker):
    rename = {"type": "comm", "pid": 100, "tid": 100, "comm": "renamed"}
    refusal(capture.call, "AddSideband", records=[rename, {"type": "exit"}])
    capture.send("AddAux", raw_trace(walker, 0), format="raw", cpu=0)
    assert [thread["comm"] for thread in capture.close()["threads"]] == ["app"]


def test_only_the_opener_feeds_a_capture(daemon, capture, walker):
    assert refusal(daemon.call, "AddAux", id=capture.id, **AUX)[0] == "NoSuchCapture"
    assert refusal(daemon.call, "CloseCapture", id=capture.id)[0] == "NoSuchCapture"
    assert_still_decodes(capture, walker)


def test_calls_may_be_sent_together_or_a_byte_at_a_time(daemon):
    def opening(name, **flags):
        call = {"method": "org.auxtrace.OpenCapture", "parameters": {"name": name}, **flags}
        return json.dumps(call).encode() + b"\0"

    connection = daemon.connect()
    connection.send_bytes(opening("a") + opening("b", oneway=True) + opening("c"))
    for byte in opening("d"):
        connection.send_bytes(bytes([byte]))
    ids = [connection.reply()["id"] for _ in "acd"]
    listed = {s["capture"]: s["id"] for s in connection.call("GetStatus")["captures"]}
    assert sorted(listed) == list("abcd") and ids == [listed[name] for name in "acd"]


def test_a_oneway_call_that_asks_for_more_leaves_the_connection_free(daemon):
    connection = daemon.connect()
    connection.send("Subscribe", oneway=True, more=True)
    connection.send("OpenCapture", {"name": "a"}, oneway=True, more=True)
    assert [status["capture"] for status in connection.call("GetStatus")["captures"]] == ["a"]


def test_a_call_that_asks_to_leave_varlink_is_refused_and_does_nothing(daemon):
    connection = daemon.connect()
    connection.send("OpenCapture", {"name": "a"}, upgrade=True)
    assert connection.receive() == {
        "error": "org.varlink.service.InvalidParameter",
        "parameters": {"parameter": "upgrade"},
    }
    connection.send("GetStatus", upgrade=False)
    assert connection.reply()["captures"] == []


def test_a_client_that_has_said_all_still_gets_its_reply(daemon):
    connection = daemon.connect()
    connection.send("GetStatus")
    connection.socket.shutdown(socket.SHUT_WR)
    assert connection.reply()["captures"] == []


@pytest.mark.parametrize("method", ["Subscribe", "Observe"])
@pytest.mark.parametrize("between", ["GetStatus", "Nothing"])
def test_a_client_that_leaves_with_calls_that_wait_is_let_go(daemon, capture, method, between):
    before = descriptor_count(daemon.process.pid)
    with daemon.connect() as leaver:
        for _ in range(3):
            leaver.send(method, {"capture": "never"}, more=True)
            leaver.send(between)
        assert leaver.receive()["continues"]
    wait_until(lambda: descriptor_count(daemon.process.pid) <= before, "its socket is closed")


def test_an_unfinished_message_holds_nobody_up(daemon, capture, walker):
    daemon.connect().send_bytes(b'{"method": "org.auxtr')
    assert_still_decodes(capture, walker)


def test_bytes_are_taken_from_their_place_in_a_file(capture, walker):
    trace = raw_trace(walker, 0)
    with memory_file(b"other") as other, memory_file(b"\xf7" * 5 + trace + b"\xf7" * 5) as fd:
        place = {"fd": 1, "offset": 5, "size": len(trace)}
        capture.call("AddAux", fds=[other, fd], format="raw", cpu=0, bytes=place)
    status = capture.close()
    assert (status["instructions"], status["bytes"]["received"]) == (INSTRUCTIONS, len(trace))


def test_unreadable_bytes_cost_only_themselves(capture, walker):
    with memory_file(b"short") as fd:
        beyond = AUX | {"bytes": {"fd": 0, "size": 100}}
        assert refusal(capture.call, "AddAux", fds=[fd], **beyond)[0] == "BadInput"
    with socket.socket(socket.AF_UNIX) as no_file:
        details = refusal(capture.call, "AddAux", fds=[no_file.fileno()], **beyond)[1]
        assert details["field"] == "bytes.fd"
    name, details = refusal(capture.call, "AddAux", **AUX | {"bytes": {"data": "!!!!"}})
    assert name in ("BadInput", "InvalidField") and "base64" in details["message"]
    name, details = refusal(capture.send, "AddImage", b"#!/bin/sh\n" * 20, path="/bin/script")
    assert name == "BadInput" and "ELF" in details["message"]
    assert_still_decodes(capture, walker)


def test_descriptors_are_closed_whatever_becomes_of_their_call(daemon, capture):
    before = descriptor_count(daemon.process.pid)
    with memory_file(b"") as fd:
        capture.call("AddAux", fds=[fd, fd], **AUX)
        refusal(capture.call, "AddAux", fds=[fd])
        refusal(capture.call, "Nothing", fds=[fd])
        with daemon.connect() as leaver:
            leaver.call("GetStatus")
            leaver.send_bytes(b"{", [fd])
    wait_until(lambda: descriptor_count(daemon.process.pid) <= before, "the descriptors are closed")


def test_the_daemon_opens_no_path_that_a_client_names(daemon, walker, tmp_path):
    image = walker.images[0]
    (tmp_path / "app").write_bytes(image.elf.data)
    capture = Capture(daemon.connect(), "capture")
    capture.call("AddUnits", units=[unit(walker.recording.config, 0)])
    place = mmap(str(tmp_path / "app"), image.address, len(image.code), image.file_offset)
    capture.call("AddSideband", records=[place])
    capture.send("AddAux", raw_trace(walker, 0), format="raw", cpu=0)
    status = capture.close()
    assert status["instructions"] == 0
    assert [missing["path"] for missing in status["missing_images"]] == [str(tmp_path / "app")]


@pytest.mark.skipif(not shutil.which("varlinkctl"), reason="needs varlinkctl, from systemd 255")
def test_varlinkctl_is_a_client(daemon, auxtrace, tmp_path):
    def varlinkctl(verb, *arguments):
        return ["varlinkctl", "--json=short", *verb.split(), daemon.socket, *arguments]

    def output(*arguments):
        return subprocess.check_output(varlinkctl(*arguments), text=True, timeout=TIMEOUT)

    # It lists methods only if it can parse the whole interface file.
    assert "org.auxtrace.Subscribe" in json.loads(output("list-methods", "org.auxtrace"))
    assert "method OpenCapture(" in output("introspect", "org.auxtrace")

    LOOP.write("etm4", tmp_path)
    follow = varlinkctl("call --more", "org.auxtrace.Subscribe", '{"capture":"x","itrace":"i1"}')
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as follower:
        assert json.loads(follower.stdout.readline().strip("\x1e")) == {"samples": []}
        auxtrace.run("push", *recording(tmp_path), "--socket", daemon.socket, "--capture", "x")
        replies = [json.loads(line.strip("\x1e")) for line in follower.stdout]
    assert follower.returncode == 0
    assert sum(len(reply["samples"]) for reply in replies) == INSTRUCTIONS + 1

    (status,) = json.loads(output("call", "org.auxtrace.GetStatus", "{}"))["captures"]
    assert status["instructions"] == INSTRUCTIONS
