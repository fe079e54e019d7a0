"""Random programs, randomly run: both decoders must find what ran, however the bytes are cut.

AUXTRACE_SEEDS=500 tries more than the default few.
"""

import os
from collections import defaultdict
from dataclasses import replace
from random import Random

import pytest

from support.tiers import slow
from testbed.agent import chunks_of, cut_at_syncs, open_for, raw_trace
from testbed.client import by_thread, recording
from tracegen.config import PROTOCOLS
from tracegen.random_execution import random_config, random_execution
from tracegen.recording import sink_bytes
from tracegen.truth import Range, taken_branches

DECODERS = ("auto", "opencsd")
SEEDS = [0, 1, 2, 3, *slow(*range(4, int(os.environ.get("AUXTRACE_SEEDS", 12))))]

pytestmark = [pytest.mark.arm64, pytest.mark.concurrent]


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture
def walker(seed):
    return random_execution(seed, random_config(seed, PROTOCOLS[seed % 2]))


def true_instructions(walker):
    """The addresses that ran, for each thread on each CPU."""
    sizes = {at: found.size for image in walker.images for at, found in image.instructions.items()}
    addresses = defaultdict(list)
    for cpu, elements in walker.truth.items():
        for run in (element for element in elements if isinstance(element, Range)):
            address = run.start
            while address < run.end:
                addresses[cpu, run.tid].append(address)
                address += sizes[address]
    return addresses


def true_branches(walker):
    edges = defaultdict(list)
    for cpu, elements in walker.truth.items():
        for tid, source, target in taken_branches(elements):
            if target:
                edges[cpu, tid].append((source, target))
    return edges


def instructions(samples):
    addresses = defaultdict(list)
    for sample in samples:
        if sample["type"] == "instruction":
            addresses[sample["cpu"], sample["tid"]].append(int(sample["ip"], 16))
    return addresses


def branches(samples):
    """Without exception entries, and edges with an end outside the trace."""
    edges = defaultdict(list)
    for sample in (sample for sample in samples if sample["type"] == "branch"):
        flags, edge = set(sample["flags"]), (int(sample["ip"], 16), int(sample["addr"], 16))
        if all(edge) and not ("call" in flags and flags & {"syscall", "interrupt"}):
            edges[sample["cpu"], sample["tid"]].append(edge)
    return edges


def comparable(samples):
    """OpenCSD drops the timestamps and Trace On just before a break, which date and name gaps."""
    return by_thread(sample | {"time": None} for sample in samples if sample["type"] != "gap")


def test_both_decoders_find_the_truth(walker, auxtrace, tmp_path):
    walker.write(tmp_path)
    native, opencsd = (
        auxtrace.json("samples", "-i", *recording(tmp_path), "--itrace=bi1g4", "--decoder", decoder)
        for decoder in DECODERS
    )
    for samples in native, opencsd:
        assert instructions(samples) == true_instructions(walker)
        assert branches(samples) == true_branches(walker)
    # Without times, the decoders can put a loss on either side of another CPU's run.
    if walker.recording.config.timestamps:
        assert comparable(native) == comparable(opencsd)


def test_native_sees_through_all_speculation(seed, auxtrace, tmp_path):
    config = random_config(seed, PROTOCOLS[seed % 2])
    config = replace(
        config,
        speculation=(2, 8, 40, 8, 200)[seed % 5],
        mispredicts=True,
        cycle_counts=seed % 4 < 2,
    )
    walker = random_execution(seed, config)
    walker.write(tmp_path)
    found = auxtrace.json("samples", "-i", *recording(tmp_path), "--itrace=bi1")
    assert instructions(found) == true_instructions(walker)
    assert branches(found) == true_branches(walker)


def sizes(random):
    while True:
        yield random.choice((1, 2, 7, 16, 17, 60, 400))


def in_parts(data, random):
    start = 0
    for size in sizes(random):
        yield data[start : start + size], start + size < len(data)
        start += size
        if start >= len(data):
            return


def decode(daemon, walker, buffers, random=None):
    """Sends each (cpu, bytes) as an AUX buffer: whole, or with `random` in parts."""
    connection = daemon.connect()
    capture = open_for(connection, "random", walker)
    samples = daemon.connect().subscribe(capture="random", itrace="bi1g4")
    layout = "framed" if walker.recording.config.framed else "raw"
    for position, (cpu, data) in enumerate(buffers, 1):
        whose = {"format": layout, "cpu": cpu, "position": position}
        for part, partial in in_parts(data, random) if random else [(data, False)]:
            capture.send("AddAux", part, base64=len(part) < 20, partial=partial, **whose)
    capture.close()
    return list(samples)


@pytest.mark.parametrize("decoder", DECODERS)
def test_cutting_changes_nothing(seed, walker, decoder, start_daemon):
    daemon, random = start_daemon(flags=["--decoder", decoder]), Random(seed)
    config, truth = walker.recording.config, true_instructions(walker)
    traces = {cpu: raw_trace(walker, cpu) for cpu in walker.recording.units}
    if config.framed:
        whole = [(0, sink_bytes(config, chunks_of(walker)))]
    else:
        whole = list(traces.items())
    uncut = decode(daemon, walker, whole)
    assert instructions(uncut) == truth
    assert by_thread(decode(daemon, walker, whole, random)) == by_thread(uncut)

    # A new buffer is a break in the trace, so it costs an edge, but no instruction.
    pieces = [
        (cpu, sink_bytes(config, [(cpu, piece)]))
        for cpu, trace in traces.items()
        for piece in cut_at_syncs(trace, sizes(random))
    ]
    assert instructions(decode(daemon, walker, pieces, random)) == truth
