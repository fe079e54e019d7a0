"""One CPU's buffers between the kernel and perf: one for records, and one for trace."""

import struct
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .clock import NEVER
from .records import LOST, record
from .truth import Truth


class Stretch(NamedTuple):
    """Some trace of one unit, among the bytes that a sink has drained."""

    offset: int
    trace_id: int
    tid: int
    instructions: int
    has_sync: bool


def decodable(stretches: Iterable[Stretch], start: int = 0) -> Counter[int]:
    """Counts each thread's instructions, from its unit's first sync point at or after `start`."""
    instructions: Counter[int] = Counter()
    synchronised = set()
    for stretch in stretches:
        if stretch.has_sync and stretch.offset >= start:
            synchronised.add(stretch.trace_id)
        if stretch.trace_id in synchronised:
            instructions[stretch.tid] += stretch.instructions
    return +instructions


class Ring:
    overwrites = False

    def __init__(self, size: int, aux_size: int, truth: Truth, wake: Callable[[], None]) -> None:
        self.wake = wake
        self._size, self._truth = size, truth
        self._records: list[bytes] = []
        self._head = self._tail = self._woken_at = self._lost = 0

        self.aux_size = aux_size
        self.aux_head = self.aux_tail = 0
        self.aux_wakeup = aux_size // 2
        """The head at which perf is next woken."""
        self._trace: list[bytes] = []
        self._instructions: Counter[int] = Counter()

    def write(self, data: bytes, make_trailer: Callable[[], bytes]) -> bool:
        """Returns false if there is no room. A LOST record then precedes the next that fits."""
        if self._lost:
            trailer = make_trailer()
            data = record(LOST, trailer[-8:] + struct.pack("<Q", self._lost) + trailer) + data
        if self._head - self._tail + len(data) >= self._size:
            self._lost += 1
            self._truth.lost_records += 1
            return False
        self._lost = 0
        self._records.append(data)
        self._head += len(data)
        if self._head - self._woken_at > self._size // 2:
            self._woken_at += self._size // 2
            self.wake()
        return True

    def take_records(self) -> bytes:
        """The records' room stays in use until `release_records`."""
        data = b"".join(self._records)
        self._records.clear()
        return data

    def release_records(self, size: int) -> None:
        self._tail += size

    @property
    def aux_room(self) -> int:
        return self.aux_size - 1 - (self.aux_head - self.aux_tail)

    def write_trace(self, data: bytes, stretches: Sequence[Stretch] = ()) -> None:
        self._trace.append(data)
        self._instructions.update(decodable(stretches))
        self.aux_head += len(data)
        if self.aux_head >= self.aux_wakeup:
            watermark = self.aux_size // 2
            self.aux_wakeup = (self.aux_head // watermark + 1) * watermark
            self.wake()

    def take_trace(self) -> tuple[bytes, Counter[int]]:
        """The trace's room stays in use until `aux_tail` is moved."""
        taken = b"".join(self._trace), self._instructions
        self._trace, self._instructions = [], Counter()
        return taken


class SnapshotRing(Ring):
    """The ring of snapshot mode, in which new trace overwrites old."""

    overwrites = True

    def __init__(self, size: int, aux_size: int, truth: Truth, wake: Callable[[], None]) -> None:
        super().__init__(size, aux_size, truth, wake)
        self._drains: deque[tuple[int, bytes, Sequence[Stretch]]] = deque()

    @property
    def aux_room(self) -> int:
        return NEVER

    def write_trace(self, data: bytes, stretches: Sequence[Stretch] = ()) -> None:
        self._drains.append((self.aux_head, data, stretches))
        self.aux_head += len(data)
        while len(self._drains) > 1 and self._drains[1][0] <= self.aux_head - self.aux_size:
            self._truth.lost_instructions += sum(s.instructions for s in self._drains.popleft()[2])

    def take_trace(self) -> tuple[bytes, Counter[int]]:
        """perf compares only places in the ring, so it misses every whole turn since it last read.

        A full ring therefore gives anything from its newest byte to all that it holds.
        """
        size = (self.aux_head - self.aux_tail) % self.aux_size or self.aux_size
        self.aux_tail = self.aux_head - size
        trace, instructions = b"", Counter[int]()
        while self._drains:
            offset, data, stretches = self._drains.popleft()
            start = max(self.aux_tail - offset, 0)
            trace += data[start:]
            instructions.update(decodable(stretches, start))
            self._truth.lost_instructions += sum(stretch.instructions for stretch in stretches)
        self._truth.lost_instructions -= instructions.total()
        return trace, instructions
