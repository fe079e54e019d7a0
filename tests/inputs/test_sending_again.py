"""The client sends code again when the daemon has released it, and remembers little itself."""

import struct
import subprocess
from pathlib import Path

import pytest

from common import SYMFS
from forms import PerfFile
from support.build_host import (
    CONFIG,
    LIBRARY,
    LIBRARY_ADDRESS,
    LIBRARY_CODE,
    SECOND,
    Job,
    counted,
    counts_of,
)
from testbed.daemon import wait_until
from testbed.varlink import TIMEOUT
from tracegen.images import assemble
from tracegen.packets import Context, PacketWriter, Place
from tracegen.perfdata import Origin, PerfData

SMALL = "[user]\nimage_bytes = 2M\n"


def install(path, content):
    Path("symfs" + path).parent.mkdir(parents=True, exist_ok=True)
    Path("symfs" + path).write_bytes(content)


class Recording(PerfData):
    """A build host's perf.data, with a round for each process."""

    def __init__(self):
        super().__init__(CONFIG, [0])
        self.time, self.pid, self.offset = SECOND, 100, 0
        library = assemble("libshared.so", "shared: nop; ret", "a64", LIBRARY_ADDRESS, "library")
        install(LIBRARY, library.elf.data)
        self.comm(self.now(1), "shell")
        self.mmap2(self.now(1), LIBRARY_ADDRESS, len(LIBRARY_CODE), library.file_offset, LIBRARY)

    def now(self, pid):
        self.time += 10
        return Origin(pid, pid, self.time)

    def start(self):
        self.pid += 1
        self.fork(self.now(1), self.pid, self.pid)
        return self.pid

    def add_trace(self, pid, trace):
        trace += b"\x70" * (-len(trace) % 8)
        self.aux(self.now(pid), self.offset, len(trace))
        self.auxtrace(trace, self.offset, 0, cpu=0)
        self.offset += len(trace)

    def end(self, pid):
        self.exit(self.now(pid))
        self.time += SECOND
        self.finished_round()

    def run(self, job, has_build_id=True):
        install(job.path, job.content)
        pid = self.start()
        self.mmap2(self.now(pid), *job.place, job.path, job.build_id if has_build_id else None)
        self.add_trace(pid, job.trace(pid))
        self.end(pid)

    def content(self):
        self.write(Path("perf.data"))
        return PerfFile(Path("perf.data").read_bytes())


def push(run, daemon, recording, source):
    piped = recording.content().as_pipe()
    options = "--socket", daemon.socket, "--capture", "host"
    return run("push", source, *SYMFS, *options, piped=piped if source == "-" else b"").stderr


@pytest.mark.parametrize("source", ["-", "perf.data"])
@pytest.mark.parametrize("has_build_id", [True, False])
def test_a_released_binary_is_sent_again(run, start_daemon, source, has_build_id):
    daemon, recording, jobs = start_daemon(SMALL), Recording(), [Job(n) for n in range(30)] * 3
    for job in jobs:
        recording.run(job, has_build_id)
    assert "not using" not in push(run, daemon, recording, source)
    assert counted(daemon, "host") == counts_of(jobs)
    assert daemon.status("host")["released_images"] > 60


def test_a_binary_that_found_no_room_is_tried_again(run, start_daemon):
    daemon, recording = start_daemon(SMALL), Recording()
    first, second = (Job(number, padding=1_200_000) for number in range(2))
    install(first.path, first.content)
    holder = recording.start()
    recording.mmap2(recording.now(holder), *first.place, first.path, first.build_id)
    recording.run(second)
    recording.end(holder)
    small = [Job(2, padding=0)] * 6
    for job in *small, second:
        recording.run(job)
    assert "image_bytes" in push(run, daemon, recording, "-")
    assert counted(daemon, "host") >= counts_of([*small, second])


def jitdump_of(name, padding):
    code = bytes.fromhex("1f2003d500000054") + bytes(padding)  # nop; b.eq .
    fields = struct.pack("<II4Q", 1, 1, 0x9000000, 0x9000000, len(code), 1)
    body = fields + name.encode() + b"\0" + code
    header = struct.pack("<6IQQ", 0x4A695444, 1, 40, 183, 0, 1, 1, 0)
    return header + struct.pack("<IIQ", 0, 16 + len(body), 2) + body


def test_jit_code_gives_way(run, start_daemon):
    daemon, recording = start_daemon(SMALL), Recording()
    for number in range(60):
        path, pid, writer = f"/run/jit-{number}.dump", recording.start(), PacketWriter(CONFIG)
        install(path, jitdump_of(f"compiled{number}", 100_000))
        recording.mmap2(recording.now(pid), 0x8000000, 4096, 0, path)
        writer.sync()
        writer.address_with_context(Place(0x9000000, False), Context(0, True, pid))
        writer.atoms("N")
        recording.add_trace(pid, writer.take())
        recording.end(pid)
    push(run, daemon, recording, "-")
    assert counted(daemon, "host") == {(f"/run/jit-{n}.dump", f"compiled{n}"): 2 for n in range(60)}


def received_beyond(daemon, count):
    """How many bytes of trace have come, if that is more than `count`."""
    received = sum(s["bytes"]["received"] for s in daemon.call("GetStatus")["captures"])
    return received > count and received


@pytest.mark.slow
@pytest.mark.unsanitized
def test_the_client_forgets_what_it_has_looked_for(heap, run, auxtrace_path, daemon):
    recording, job, sizes = Recording(), Job(0), []
    for step in range(3):
        pid = recording.start()
        for number in range(5000 * step, 5000 * step + 5000):
            other = Job(number + 1)
            recording.mmap2(recording.now(pid), *job.place, other.path, other.build_id)
        recording.end(pid)
        recording.run(job)
    content = recording.content()
    command = auxtrace_path, "push", "-", *SYMFS, "--socket", daemon.socket, "--capture", "host"
    with subprocess.Popen(command, stdin=subprocess.PIPE, **heap.options) as client:
        client.stdin.write(content.pipe_start())
        rounds, received = content.rounds(), 0
        for step in range(3):
            client.stdin.write(b"".join(rounds[2 * step :][:2]))
            client.stdin.flush()
            received = wait_until(lambda: received_beyond(daemon, received), "it is sent")
            sizes.append(heap.bytes_in_use())
        client.stdin.close()
        assert client.wait(TIMEOUT) == 0
    assert (sizes[2] - sizes[1]) / 5000 < 20
