"""Runs every scenario through auxtrace, with each protocol and each decoder."""

import json
import subprocess
from pathlib import Path
from typing import Any

import pytest

from support.corpus import SCENARIOS
from tracegen.errors import WriterError
from tracegen.scenario import Scenario


@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
@pytest.mark.parametrize(
    "scenario, protocol",
    [pytest.param(s, p, id=f"{Path(s.name).stem}-{p}") for s in SCENARIOS for p in s.protocols],
)
def test_scenario(
    scenario: Scenario, protocol: str, decoder: str, auxtrace_path: Path, tmp_path: Path
) -> None:
    scenario.write(protocol, tmp_path)
    source = ["-i", f"{tmp_path}/perf.data", "--symfs", f"{tmp_path}/symfs", "--decoder", decoder]
    failures = []
    for expectation in scenario.expectations():
        command = [str(auxtrace_path), *expectation.arguments, *source]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        if result.returncode != 0:
            failures.append(f"{' '.join(command)}\nexit {result.returncode}: {result.stderr}")
        elif differences := expectation.differences(result.stdout):
            failures.append(f"{' '.join(command)}\n{differences}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def test_every_scenario_expects_something() -> None:
    assert SCENARIOS
    assert [scenario.name for scenario in SCENARIOS if not scenario.expectations()] == []


# The rest checks the comparison itself, on samples made here.

PROGRAM = "program app at=0x1000\nmain:\n bl leaf\n nop\nleaf:\n ret\n"
CALL = {"type": "branch", "tid": 100, "ip": "0x1000", "addr": "0x1008", "flags": ["call"]}
GAP = {"type": "gap", "tid": 100, "reason": "overflow", "lost": True}
INSTRUCTION = {
    "type": "instruction",
    "tid": 100,
    "time": 15,
    "ip": "0x1008",
    "period": 1,
    "callchain": [
        {"ip": "0x1008", "sym": "leaf", "symoff": 0},
        {"ip": "0x1004", "sym": "main", "symoff": 4},
    ],
    "rooted": False,
    "branches": [{"from": "0x1000", "to": "0x1008"}],
}


def differences(lines: str, *samples: dict[str, Any], command: str = "samples") -> str:
    body = "".join(f"\n    {line}" for line in lines.split(";"))
    (expectation,) = Scenario(f"{PROGRAM}expect {command}{body}").expectations()
    return expectation.differences("".join(json.dumps(sample) + "\n" for sample in samples))


@pytest.mark.parametrize(
    "sample, right, wrong",
    [
        (CALL, "main -> leaf call", "main -> leaf"),
        (CALL, "0x1000 -> main+8 call", "main -> leaf call indirect"),
        (CALL, "app:main -> leaf call", "main -> leaf+4 call"),
        (CALL, "main -> leaf call tid=100", "main -> leaf call cpu=null"),
        (GAP, "gap overflow", "gap filter"),
        (GAP, "gap overflow lost=true", "gap overflow lost=1"),
        (INSTRUCTION, "instruction leaf period=1", "instruction leaf period=2"),
        (INSTRUCTION, "instruction leaf time=10..15", "instruction leaf time=16..20"),
        (INSTRUCTION, "instruction leaf rooted=false", "instruction leaf rooted=true"),
        (INSTRUCTION, "instruction leaf callchain=leaf,main+4", "instruction leaf callchain=leaf"),
        (INSTRUCTION, "instruction leaf frames=leaf,main+4", "instruction leaf frames=leaf,main"),
        (INSTRUCTION, "instruction leaf branches=main>leaf", "instruction leaf branches="),
    ],
)
def test_each_stated_field_is_compared(sample: dict[str, Any], right: str, wrong: str) -> None:
    assert differences(right, sample) == ""
    assert differences(wrong, sample) != ""


def test_order_counts_only_within_a_thread() -> None:
    lines, other = "main -> leaf call; gap overflow; thread 7; gap overflow", GAP | {"tid": 7}
    assert differences(lines, other, CALL, GAP) == differences(lines, CALL, other, GAP) == ""
    assert "thread 100" in differences(lines, GAP, CALL, other)
    assert "thread 7" in differences(lines, CALL, GAP)
    assert "thread 0 cpu 1" in differences(lines, CALL, GAP, other, GAP | {"tid": 0, "cpu": 1})


def test_dots_stand_for_any_samples() -> None:
    lines = "...; gap overflow; ...; main -> leaf call"
    assert differences(lines, GAP, CALL) == differences(lines, CALL, GAP, CALL, GAP, CALL) == ""
    assert differences(lines, GAP, CALL, GAP) != ""


def test_a_failure_is_a_diff_in_the_words_of_the_scenario() -> None:
    report = differences("main -> leaf call; instruction leaf callchain=leaf", CALL, INSTRUCTION)
    assert report.splitlines()[3:] == [
        " main -> leaf call",
        "-instruction leaf callchain=leaf",
        "+instruction leaf callchain=leaf,main+4",
    ]


def test_status_fields() -> None:
    status = {"branches": 3, "gaps": {"filter": 2}, "missing_images": [{"path": "/lib/x"}]}
    right = "status branches=3 gaps.filter=2 missing_images=/lib/x"
    assert differences(right, status, command="status") == ""
    assert "+status gaps.filter=2" in differences("status gaps.filter=1", status, command="status")


def test_plain_output_is_compared_with_its_indentation() -> None:
    (expectation,) = Scenario(f"{PROGRAM}expect-text report\n    # a\n      b 1").expectations()
    assert expectation.arguments == ["report"]
    assert expectation.differences("# a\n\n  b 1\n") == ""
    assert "+b 1" in expectation.differences("# a\nb 1\n")


@pytest.mark.parametrize("line", ["main -> leaf cal", "main -> lief", "branch main"])
def test_a_misspelt_expectation_is_an_error(line: str) -> None:
    with pytest.raises(WriterError, match="scenario:8: "):
        differences(line)
