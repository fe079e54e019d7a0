"""Recordings, written event by event, of threads that spin under one of two callers.

A thread that is seen to spin again looks the same under either caller. So its stack can be whole
only if nothing of the thread was missed.
"""

import json
import struct
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from forms import FEATURE, PerfFile
from tracegen.config import Config, trace_id
from tracegen.frames import format_frames
from tracegen.images import assemble
from tracegen.packets import Context, PacketWriter, Place
from tracegen.perfdata import AuxFlag, Clock, Origin, PerfData

MILLISECOND = 1_000_000
WHOLE, SHORT = ["spin", "work", "main"], ["spin"]
_CPU_COUNTS = 7
_IRQ = 14


@cache
def _program():
    return assemble("app", "main:\n bl work\nwork:\n bl spin\nspin:\n b.eq spin\n")


class Spinning:
    """`perf record` of user code. Each call takes a microsecond. The keywords are Config's."""

    def __init__(self, cpus=2, online=None, sink="trbe", threads=(100, 200), **config):
        self.config = Config("ete" if sink == "trbe" else "etm4", user_only=True, **config)
        self.perf = PerfData(self.config, range(cpus), Clock(0, 1, 0))
        self.perf.record(FEATURE, struct.pack("<QII", _CPU_COUNTS, *[online or cpus] * 2))
        self.time = 1000 * MILLISECOND
        self.instructions = Counter()
        self._on = defaultdict(int)
        self._sinks = defaultdict(list)
        self._offsets = Counter()
        self._target = threads[0] if self.config.follows_tasks else -1
        program = _program()
        place = program.address, len(program.code), program.file_offset
        for tid in threads:
            self.perf.comm(Origin(tid, tid, 0, 0), "app")
            self.perf.mmap2(Origin(tid, tid, 0, 0), *place, program.path)

    def _now(self, cpu):
        self.time += 1000
        return Origin(self._on[cpu], self._on[cpu], self.time, cpu)

    def wait(self, milliseconds):
        self.time += int(milliseconds * MILLISECOND)

    def switch(self, cpu, tid, starts=False):
        """The idle task is 0. If perf follows tasks, `starts` says that its event starts too."""
        before, follows_tasks = self._on[cpu], self.config.follows_tasks
        if before or not follows_tasks:
            self.perf.switch(self._now(cpu), True, tid, tid)
        self._on[cpu] = tid
        if starts:
            self.start(cpu)
        if tid or not follows_tasks:
            self.perf.switch(self._now(cpu), False, before, before)

    def fork(self, cpu, child):
        self.perf.fork(self._now(cpu), child, child)

    def start(self, *cpus):
        for cpu in cpus:
            self.perf.itrace_start(self._now(cpu))

    def run(self, cpu, enters=False, laps=1, named=None, has_id=True):
        """Spins until an interrupt. If `enters`, the thread first calls its way there."""
        config = self.config if has_id else replace(self.config, context_id=False)
        labels, packets, tid = _program().labels, PacketWriter(config), self._on[cpu]
        packets.sync()
        packets.trace_on()
        first = Place(labels["main" if enters else "spin"])
        packets.address_with_context(first, Context(0, True, named or tid))
        packets.timestamp(self._now(cpu).time)
        packets.atoms("E" * (2 * enters + laps))
        packets.exception(_IRQ, False)
        packets.address(Place(labels["spin"]))
        packets.timestamp(self._now(cpu).time)
        self.instructions[tid] += 2 * enters + laps
        self._sinks[None if self.config.framed else cpu].append((trace_id(cpu), packets.take()))

    def drain(self, cpu, flags=AuxFlag.NONE, prefix=b""):
        """Empties the CPU's sink into its buffer, and has perf read that."""
        pieces = self._sinks.pop(None if self.config.framed else cpu, [])
        data = format_frames(pieces) if self.config.framed else b"".join(p for _, p in pieces)
        data = prefix + data + b"\x70" * (-len(data) % 8)
        self.perf.aux(self._now(cpu), self._offsets[cpu], len(data), flags)
        self.perf.auxtrace(data, self._offsets[cpu], cpu, cpu, self._target)
        self._offsets[cpu] += len(data)
        self.perf.finished_round()

    def idle_rounds(self, count=3):
        for _ in range(count):
            self.perf.comm(self._now(0)._replace(pid=1, tid=1), "init")
            self.perf.finished_round()

    def write(self):
        """Writes perf.data and symfs/ here, and returns the recording."""
        program = _program()
        path = Path("symfs" + program.path)
        if not path.exists():  # a push that is under way may be reading it
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(program.elf.data)
        self.perf.write(Path("perf.data"))
        return PerfFile(Path("perf.data").read_bytes())


def story(samples, tid):
    """The callchain of each of the thread's samples in `spin`, and its gaps other than pauses."""
    told = []
    for sample in samples:
        sample = json.loads(sample) if isinstance(sample, (str, bytes)) else sample
        if sample["tid"] != tid:
            continue
        if sample["type"] == "instruction" and sample["sym"] == "spin":
            told.append([frame["sym"] for frame in sample["callchain"]])
        elif sample["type"] == "gap" and sample["reason"] not in ("filter", "stopped"):
            told.append(sample["reason"])
    return told
