"""Holds the trace writer against OpenCSD, so that it cannot share a mistake with our decoder."""

import re
import struct
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from support.corpus import SCENARIOS
from tracegen import readback
from tracegen.config import PROTOCOLS, Config
from tracegen.errors import WriterError
from tracegen.lister import decode_snapshot, list_buffer
from tracegen.packets import Context, PacketWriter, Place
from tracegen.perfdata import Record
from tracegen.random_execution import random_config, random_execution
from tracegen.scenario import Scenario
from tracegen.snapshot import buffers_of, write_snapshot
from tracegen.truth import Branch, Break, Element, Range, instruction_count, taken_branches
from tracegen.walker import Walker

LOOP = """
program app
main:
    bl leaf
    b.ne main
    blr x1
leaf:
    ret
events
    start main
"""


def comparable(elements: list[Element], config: Config) -> list[Element]:
    """Drops what the trace cannot show: a final break, and threads that it does not name."""
    if elements[-1:] == [Break()]:
        elements = elements[:-1]
    if (config.context_id or config.vmid) and not config.blank_ids:
        return elements
    return [e if isinstance(e, Break) else e._replace(tid=None) for e in elements]


def assert_opencsd_agrees(walker: Walker, directory: Path) -> None:
    config = walker.recording.config
    assert any(walker.truth.values())
    for index, excerpt in enumerate(walker.excerpts):
        snapshot, buffers = directory / str(index), buffers_of(config, excerpt.chunks)
        write_snapshot(snapshot, config, buffers, excerpt.memory)
        streams = decode_snapshot(snapshot, buffers)
        for cpu in walker.recording.units:
            decoded = streams[cpu].elements if cpu in streams else []
            assert comparable(decoded, config) == comparable(excerpt.truth[cpu], config)


def packet_listing(walker: Walker, directory: Path) -> str:
    config, excerpt = walker.recording.config, walker.excerpts[0]
    buffers = buffers_of(config, excerpt.chunks)
    write_snapshot(directory, config, buffers, excerpt.memory)
    return "".join(list_buffer(directory, buffer.name, "-decode") for buffer in buffers)


@pytest.mark.parametrize(
    "scenario, protocol",
    [pytest.param(s, p, id=f"{Path(s.name).stem}-{p}") for s in SCENARIOS for p in s.protocols],
)
def test_scenario_decodes_to_its_truth(scenario: Scenario, protocol: str, tmp_path: Path) -> None:
    assert_opencsd_agrees(scenario.run(protocol), tmp_path)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("seed", range(12))
def test_random_execution_decodes_to_its_truth(seed: int, protocol: str, tmp_path: Path) -> None:
    assert_opencsd_agrees(random_execution(seed, random_config(seed, protocol)), tmp_path)


def test_random_executions_use_every_packet_form(tmp_path: Path) -> None:
    config = Config(merged_targets=True, sync_period=256, timestamp_period=0)
    listing = "".join(
        packet_listing(random_execution(seed, config), tmp_path / str(seed)) for seed in range(6)
    )
    expected = {f"ATOM_F{number}" for number in range(1, 7)}
    expected |= {"ADDR_MATCH", "ADDR_S_IS0", "ADDR_S_IS1", "ADDR_L_32IS0", "ADDR_L_32IS1"}
    expected |= {"ADDR_L_64IS0", "ADDR_CTXT_L_32IS0", "ADDR_CTXT_L_64IS0", "ADDR_CTXT_L_64IS1"}
    expected |= {"CTXT", "EXCEPT", "EXCEPT_RTN", "OVERFLOW", "TIMESTAMP", "TRACE_ON"}
    assert expected <= set(re.findall(r"\bI_(\w+) :", listing))
    assert "[addr also prev br tgt]" in listing


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_run_of_atoms(protocol: str, tmp_path: Path) -> None:
    runs = [f"{bits:06b}" for bits in range(64)] + ["1" * count + "0" for count in range(30)]
    events = [
        " " + "".join("taken;" if bit == "1" else "not-taken;" for bit in run) + "irq; eret"
        for run in runs
    ]
    text = "options sparse-timestamps\n"
    text += "program app\nmain:\n .rept 999\n b.ne .+4\n .endr\nevents\n start main\n"
    assert_opencsd_agrees(Scenario(text + "\n".join(events)).run(protocol), tmp_path)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_timestamps_of_every_length(protocol: str, tmp_path: Path) -> None:
    config, random = Config(protocol), Random(0)
    packets = PacketWriter(config)
    counters = [0x0123456789ABCDEF]
    for bits in range(1, 65):
        counters.append(counters[-1] ^ (1 << bits - 1 | random.getrandbits(bits - 1)))
    for counter in counters:
        if counter in (counters[0], counters[20]):
            packets.sync()
            packets.address_with_context(Place(0x1000), Context(0, True, 1))
        packets.timestamp(counter)
    buffers = buffers_of(config, [(0, packets.take())])
    write_snapshot(tmp_path, config, buffers, {0x1000: bytes(4)})
    assert [counter for _, counter in decode_snapshot(tmp_path, buffers)[0].timestamps] == counters


def test_return_stack_leaves_out_return_targets(tmp_path: Path) -> None:
    text = LOOP + "    repeat 20: taken"
    plain = packet_listing(Scenario(text).run("ete"), tmp_path / "plain")
    short = packet_listing(Scenario("options return-stack" + text).run("ete"), tmp_path / "short")
    assert len(re.findall(r"I_ADDR_(S|MATCH)", plain)) == 20
    assert len(re.findall(r"I_ADDR_(S|MATCH)", short)) == 0


def test_sync_period_sets_the_distance_between_sync_points(tmp_path: Path) -> None:
    scenario = Scenario("options sync=100" + LOOP + "    repeat 500: taken")
    listing = packet_listing(scenario.run("ete"), tmp_path)
    starts = [int(index) for index in re.findall(r"Idx:(\d+);.*I_ASYNC", listing)]
    assert len(starts) > 5
    assert all(100 <= later - earlier <= 125 for earlier, later in zip(starts, starts[1:]))


@pytest.mark.parametrize("options, least, most", [("", 25, 35), ("sparse-timestamps", 1, 5)])
def test_timestamps_are_dense(options: str, least: int, most: int, tmp_path: Path) -> None:
    walker = Scenario(f"options {options}{LOOP}    repeat 100: taken").run(
        "ete"
    )  # 300 instructions
    assert least <= packet_listing(walker, tmp_path).count("I_TIMESTAMP") <= most


def trace_records(options: str, events: str, protocol: str, directory: Path) -> str:
    """What the kernel wrote about the trace event and switches, with the CPU if a record has it."""
    Scenario(f"options cpus=0,1 {options}{LOOP}    {events}").write(protocol, directory)
    names = {Record.ITRACE_START: ("start", 8), Record.AUX: ("aux", 24), Record.EXIT: ("exit", 24)}
    names |= {Record.SWITCH: ("switch", 0), Record.SWITCH_CPU_WIDE: ("wide", 8)}
    words = []
    for kind, body in readback.records(directory / "perf.data"):
        if kind in names:
            name, size = names[Record(kind)]
            words.append(f"{name}{body[-16]}" if len(body) == size + 32 else name)
        elif kind == Record.AUXTRACE:
            words.append("copy{1}:{0}".format(*struct.unpack_from("<28xii", body)))
    return " ".join(words)


TWO_THREADS = "taken; thread 101; cpu 1; switch 101; start main; taken; cpu 0; exit; cpu 1; exit"


@pytest.mark.parametrize(
    "options, protocol, expected",
    [
        ("", "etm4", "wide0 wide0 start0 start1 wide1 wide1 exit0 exit1 aux1 copy1:-1"),
        ("task", "etm4", "start0 start1 switch exit aux1 exit copy1:100"),
        ("task", "ete", "start0 start1 switch aux0 exit aux1 exit copy0:100 copy1:100"),
        ("task sample-cpu", "etm4", "start0 start1 switch1 exit0 aux1 exit1 copy1:100"),
        ("per-thread", "ete", "start0 start1 switch aux0 exit aux1 exit copy-1:100 copy-1:101"),
        (
            "per-thread perf-6.1",
            "ete",
            "start start switch aux exit aux exit copy-1:100 copy-1:101",
        ),
    ],
)
def test_records_are_those_of_perf(
    options: str, protocol: str, expected: str, tmp_path: Path
) -> None:
    assert trace_records(options, TWO_THREADS, protocol, tmp_path) == expected


def test_a_switch_between_followed_threads_does_not_stop_the_event(tmp_path: Path) -> None:
    events = "taken; irq; thread 101; switch 101; eret; taken"
    assert trace_records("task", events, "ete", tmp_path) == "start0 switch switch aux0 copy0:100"


@pytest.mark.parametrize("event", ["buffer truncated", "wrap; taken; buffer"])
def test_nothing_is_traced_between_a_truncated_record_and_its_copy(event: str) -> None:
    def traced(events: str) -> int:
        truth = Scenario(f"{LOOP}    taken; {event}; {events}").run("etm4").truth[0]
        return instruction_count(truth)

    assert traced("taken") == traced("drain") == traced("drain; taken") - 3


def test_truth_ends_at_the_last_waypoint() -> None:
    text = "program app\nmain:\n nop\n b 1f\n 1: nop\n nop\n nop\nevents\n start main; step 4"
    truth = Scenario(text).run("ete").truth[0]
    assert truth == [Range(100, "A64", 0x400000, 0x400008, 2, 4, True)]
    assert list(taken_branches(truth)) == [Branch(100, 0x400004, 0)]


def test_a_wrong_trace_is_noticed(tmp_path: Path) -> None:
    walker = Scenario(LOOP + "    taken; not-taken").run("ete")
    other = Scenario(LOOP + "    taken; taken").run("ete")
    walker.excerpts[0] = replace(walker.excerpts[0], chunks=other.excerpts[0].chunks)
    with pytest.raises(AssertionError):
        assert_opencsd_agrees(walker, tmp_path)


@pytest.mark.parametrize(
    "event, message",
    [
        ("run main+8", "'b.ne 400000' at main+4 needs `taken` or `not-taken`"),
        ("not-taken; step", "'blr x1' at main+8 needs a target"),
        ("run nowhere", "no label 'nowhere'"),
        ("not-taken; indirect 0x10", "thread 100 has no instruction at 0x10"),
        ("jump main", "there is no event 'jump'"),
        ("start", "start: missing a required argument: 'address'"),
        ("switch 7", "there is no thread 7"),
        ("barrier", "raw trace has no barriers"),
    ],
)
def test_an_impossible_event_names_its_line(event: str, message: str) -> None:
    with pytest.raises(WriterError, match=re.escape(f"scenario:11: {message}")):
        Scenario(f"{LOOP}    {event}").run("ete")
