"""A small program to record, and helpers that the tests of inputs share."""

import struct
import subprocess

from testbed.client import by_thread
from tracegen.perfdata import Origin, Record

MIB = 1 << 20
SYMFS = "--symfs", "symfs"
DATA_SECTION = 40
"""Where a perf.data header gives the offset and the size of the records."""

PROGRAM = """
options attached

program app
main:
    bl work
    b.eq main
work:
    svc #0
    ret

events
    start main
    repeat 3: svc; eret; taken
    buffer; drain
    repeat 3: svc; eret; taken
"""
USER_INSTRUCTIONS, KERNEL_INSTRUCTIONS = 24, 18
INSTRUCTIONS = USER_INSTRUCTIONS + KERNEL_INSTRUCTIONS


def missing(status):
    return [image["path"] for image in status["missing_images"]]


def objcopy(*arguments):
    subprocess.run(["aarch64-linux-gnu-objcopy", *arguments], check=True)


def patched(data, offset, layout, *values):
    result = bytearray(data)
    struct.pack_into(layout, result, offset, *values)
    return bytes(result)


def offsets_of(data, wanted):
    """Where the records of one type are."""
    offset, size = struct.unpack_from("<QQ", data, DATA_SECTION)
    end, found = offset + size, []
    while offset < end:
        kind, _, size, payload = struct.unpack_from("<IHHQ", data, offset)
        if kind == wanted:
            found.append(offset)
        offset += size + (payload if kind == Record.AUXTRACE else 0)
    return found


def info_offset(data):
    return offsets_of(data, Record.AUXTRACE_INFO)[0]


def damaged(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 3, 10])):
        extreme = generator.choice([bytes(8), b"\xff" * 8, b"\xff" * 7 + b"\x7f"])
        if generator.random() < 0.5:
            offset = generator.randrange(len(data) // 8) * 8
            data[offset : offset + 8] = extreme
        else:
            data[generator.randrange(len(data))] = generator.randrange(256)
    return data[: generator.randrange(len(data))] if generator.random() < 0.2 else data


def assert_no_crash(result):
    assert result.returncode in (0, 1)
    assert all(line.startswith("auxtrace: ") for line in result.stderr.splitlines()), result.stderr
    assert "auxtraced" not in result.stderr


def at(time, cpu=0, tid=7):
    return Origin(tid, tid, time, cpu)


def thread_samples(samples):
    """Each thread's samples, in order. Those of different threads may interleave in any way."""
    return by_thread(sample | {"capture": None} for sample in samples)
