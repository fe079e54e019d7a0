"""The `crash` trigger, on a program that really faults under QEMU."""

import json
from typing import NamedTuple

import pytest

from support.programs import output_of
from support.running import Running
from support.tiers import slow
from testbed.client import recording
from testbed.paths import ROOT

CALLERS = ["read_price", "add_tax", "check_out"]


class Crash(NamedTuple):
    tid: int
    chain: list[str | None]
    """The innermost frames, from the one that faulted."""


CRASHES = {
    "load": Crash(1000, [*CALLERS, "main"]),
    "call": Crash(1000, [None, *CALLERS, "main"]),
    "thread": Crash(1002, [*CALLERS, "culprit"]),
}
HANDLERS = {"none": set(), "retry": {"open_page"}, "give-up": {"give_up"}}
FORMS = ["", *slow("--ete", "--all-cpus", "--cpus=1")]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    program = tmp_path_factory.mktemp("program") / "faults"
    source = ROOT / "tests/programs/faults.c"
    output_of("aarch64-linux-gnu-gcc", "-O2", "-g", "-pthread", "-static", source, "-o", program)
    return program


@pytest.fixture(params=FORMS, ids=lambda form: form.lstrip("-") or "default")
def record(request, program, tmp_path):
    def record(way):
        options = ["--faults", *request.param.split(), "-o", tmp_path]
        output_of(ROOT / "tools/record", *options, "--", program, way)
        return recording(tmp_path)

    return record


def firings_in_daemon(auxtrace, daemon, recorded):
    capture = ["--socket", daemon.socket, "--capture", "app"]
    with Running(auxtrace.program, "watch", *capture, "--on", "crash", "--json") as watcher:
        watcher.await_log("watching")
        auxtrace.run("push", *recorded, *capture)
        return [json.loads(line) for line in watcher.finish().splitlines()]


@pytest.mark.parametrize("way", ["load", *slow("call", "thread")])
def test_a_fatal_fault_fires_once_and_its_clip_has_the_stack(way, record, auxtrace, daemon):
    recorded, (tid, chain) = record(way), CRASHES[way]
    expected = {"trigger": "crash", "pid": 1000, "tid": tid, "comm": "faults", "sym": chain[0]}

    (from_file,) = auxtrace.json("watch", "-i", *recorded, "--on", "crash")
    assert from_file == from_file | expected | {"clip": None}
    (firing,) = firings_in_daemon(auxtrace, daemon, recorded)
    assert firing == from_file | {"capture": "app", "clip": "app@1"}

    stacks = auxtrace.json("stacks", "--socket", daemon.socket, "--capture", firing["clip"])
    chains = {stack["tid"]: [frame["sym"] for frame in stack["callchain"]] for stack in stacks}
    assert chains.pop(tid)[: len(chain)] == chain
    assert len(chains) == (2 if way == "thread" else 0)
    assert not any("read_price" in other for other in chains.values())


@pytest.mark.parametrize("way", ["retry", *slow("give-up", "none")])
def test_a_program_that_survives_does_not_fire(way, record, auxtrace, daemon):
    recorded = record(way)
    functions = auxtrace.json("report", "-i", *recorded, "--flat", "--percent-limit", 0)
    assert {row["sym"] for row in functions} & {"open_page", "give_up"} == HANDLERS[way]

    assert auxtrace.json("watch", "-i", *recorded, "--on", "crash") == []
    assert firings_in_daemon(auxtrace, daemon, recorded) == []
