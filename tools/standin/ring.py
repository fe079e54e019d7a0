"""One CPU's buffers between the kernel and perf: one for records, and one for trace."""

import struct
from collections import Counter
from collections.abc import Callable

from .records import LOST, record
from .truth import Truth


class Ring:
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

    def write_trace(self, data: bytes, instructions: Counter[int] | None = None) -> None:
        self._trace.append(data)
        if instructions:
            self._instructions.update(instructions)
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
