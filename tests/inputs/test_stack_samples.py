"""The user stacks of a recording's ordinary samples go to the daemon."""

import base64
import struct
from pathlib import Path

import pytest

from common import at, patched
from forms import PerfFile, sample_record
from tracegen.config import Config
from tracegen.perfdata import PerfData

READ, CALLCHAIN, PERIOD, RAW, BRANCHES = 1 << 4, 1 << 5, 1 << 8, 1 << 10, 1 << 11
REGISTERS_AND_STACK = 3 << 12
KERNEL, USER = 2**64 - 128, 2**64 - 512
MEMORY = bytes(range(24))


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def chain(*entries):
    return words(len(entries), *entries)


def registers(abi, count):
    """Each holds 0x100 times its number. Of the stack's 32 bytes, only MEMORY was readable."""
    values = (number << 8 for number in range(count))
    return words(abi, *values, 32) + MEMORY + words(0, len(MEMORY))


def dump(mode, **values):
    named = {"registers": {name: hex(value << 8) for name, value in values.items()}}
    return named | {"stack": base64.b64encode(MEMORY).decode()} | ({"mode": mode} if mode else {})


CHAIN, SENT_CHAIN = chain(KERNEL, 0xFFFF << 48, USER, 0x10, 0x20), {"callchain": ["0x10", "0x20"]}
A64 = dump(None, pc=32, sp=31, lr=30, x29=29)
BEFORE_REGISTERS = words(1, 5, 2) + chain(KERNEL, 8) + b"\4\0\0\0abcd" + words(1, 1, 2, 3)


@pytest.mark.parametrize("form", ["file", "compressed", "pipe"])
@pytest.mark.parametrize(
    "fields, count, rest, sent",
    [
        (CALLCHAIN, 0, CHAIN, SENT_CHAIN),
        (CALLCHAIN, 0, chain(KERNEL, 0xFFFF << 48), None),
        (CALLCHAIN, 0, CHAIN[:-8], None),
        (REGISTERS_AND_STACK, 33, registers(2, 33), A64),
        (REGISTERS_AND_STACK, 33, registers(1, 33), dump("a32", pc=32, sp=31, lr=30, r7=7, r11=11)),
        (REGISTERS_AND_STACK, 16, registers(1, 16), dump("a32", pc=15, sp=13, lr=14, r7=7, r11=11)),
        (CALLCHAIN | REGISTERS_AND_STACK, 33, CHAIN + words(0, 0), SENT_CHAIN),
        (
            PERIOD | READ | CALLCHAIN | RAW | BRANCHES | REGISTERS_AND_STACK,
            33,
            BEFORE_REGISTERS + registers(2, 33),
            A64,
        ),
    ],
    ids=range(8),
)
def test_a_sample_is_sent_as_its_event_lays_it_out(run, relay, form, fields, count, rest, sent):
    PerfData(Config(), [0]).write(Path("perf.data"))
    content = PerfFile(Path("perf.data").read_bytes())
    attribute, ids = content.events[1]
    attribute = patched(attribute, 24, "<Q", struct.unpack_from("<Q", attribute, 24)[0] | fields)
    content.events[1] = patched(attribute, 80, "<Q", 2**count - 1), ids
    content.records.append(sample_record(at(50, tid=9), rest))
    content = content.compressed(83) if form == "compressed" else content
    Path("perf.data").write_bytes(content.as_file())
    with relay:
        source = "-" if form == "pipe" else "perf.data"
        run("push", source, "--socket", relay.path, piped=content.as_pipe())
    samples = [s for call in relay.parameters("AddStackSamples") for s in call["samples"]]
    assert samples == ([{"position": 50, "pid": 9, "tid": 9} | sent] if sent else [])
