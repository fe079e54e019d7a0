"""The two kinds of sink, as one CPU's trace event sees them."""

from collections import deque
from typing import NamedTuple

from tracegen.frames import BARRIER, format_frames

from .clock import NEVER
from .options import PAGE_SIZE
from .records import RAW, TRUNCATED
from .ring import Ring, Stretch, decodable
from .truth import Truth

_FRAME_SIZE, _FRAME_DATA = 16, 14
_SMALLEST_ETR_BUFFER = 1 << 20
_TRBE_ALIGNMENT = 64
_IGNORE_PACKET = b"\x70"
TRBE_LEAST_ROOM = 256
"""Enough for one lap and all that can surround it."""

_WITHOUT_LOW_BIT = bytes(byte & 0xFE for byte in range(256))
_LOW_BIT_MOVED = [bytes((byte & 1) << bit for byte in range(256)) for bit in range(8)]


class Drained(NamedTuple):
    trace: bytes
    flags: int
    stretches: list[Stretch]


class Trbe:
    """Writes straight into its CPU's ring, up to a limit at which it interrupts."""

    format_flag = RAW

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._trace = bytearray()
        self._stretches: list[Stretch] = []
        self.room = 0

    def start(self) -> bool:
        """Returns false if the ring has no room."""
        ring = self._ring
        if ring.overwrites:  # the limit is then the ring's end
            self.room = ring.aux_size - ring.aux_head % ring.aux_size
            if self.room < TRBE_LEAST_ROOM:
                self.fill()
                self.room = ring.aux_size
            return True
        end = ring.aux_head + ring.aux_room
        self._pad(min(-ring.aux_head % _TRBE_ALIGNMENT, ring.aux_room))
        while True:
            self.room = min(end - end % PAGE_SIZE, ring.aux_wakeup) - ring.aux_head
            if self.room <= 0:
                self._pad(end - ring.aux_head)
                return False
            if self.room >= TRBE_LEAST_ROOM:
                return True
            self._pad(self.room)

    def write(self, trace: bytes, tid: int, instructions: int, has_sync: bool) -> None:
        self._stretches.append(Stretch(len(self._trace), 0, tid, instructions, has_sync))
        self._trace += trace
        self.room -= len(trace)

    def fill(self) -> None:
        """Pads up to the limit. Hardware would cut a packet, but then no count would be certain."""
        self._trace += _IGNORE_PACKET * self.room

    def stop(self) -> Drained:
        drained = Drained(bytes(self._trace), RAW, self._stretches)
        self._trace, self._stretches = bytearray(), []
        return drained

    def _pad(self, size: int) -> None:
        if size:
            self._ring.write_trace(_IGNORE_PACKET * size)


class _Piece(NamedTuple):
    """Trace of one source that fills whole formatter frames, or its last few bytes."""

    trace_id: int
    trace: bytes
    frames: int
    tid: int = 0
    instructions: int = 0
    has_sync: bool = False


class Etr:
    """A circular buffer of formatter frames that several CPUs share. It has no interrupt."""

    def __init__(self, aux_size: int, truth: Truth) -> None:
        self.users = 0
        self._truth = truth
        self._capacity = max(aux_size, _SMALLEST_ETR_BUFFER) // _FRAME_SIZE
        self._pieces: deque[_Piece] = deque()
        self._frames = 0
        self._has_wrapped = False

    def add(self, piece: _Piece) -> None:
        self._pieces.append(piece)
        self._frames += piece.frames
        if self._frames >= self._capacity:
            self._has_wrapped = True
            self._drop_pieces_before_last(self._capacity)

    def drain(self, room: int) -> Drained:
        is_truncated = self._has_wrapped or self._frames * _FRAME_SIZE > room
        kept = min(self._frames, self._capacity, room // _FRAME_SIZE)
        self._drop_pieces_before_last(kept)
        # The barrier overwrites the oldest frame that is kept.
        gone = self._frames - kept + is_truncated
        trace = _frame(self._pieces)[gone * _FRAME_SIZE :]
        stretches = self._stretches(gone, len(BARRIER) * is_truncated)
        self._pieces.clear()
        self._frames, self._has_wrapped = 0, False
        if is_truncated:
            return Drained(BARRIER + trace if kept else b"", TRUNCATED, stretches)
        return Drained(trace, 0, stretches)

    def _drop_pieces_before_last(self, frames: int) -> None:
        while self._pieces and self._frames - self._pieces[0].frames >= frames:
            piece = self._pieces.popleft()
            self._frames -= piece.frames
            self._truth.lost_instructions += piece.instructions

    def _stretches(self, first_frame: int, first_offset: int) -> list[Stretch]:
        stretches, frame = [], -first_frame
        for piece in self._pieces:
            offset, has_sync = first_offset + frame * _FRAME_SIZE, piece.has_sync and frame >= 0
            stretches.append(
                Stretch(offset, piece.trace_id, piece.tid, piece.instructions, has_sync)
            )
            frame += piece.frames
        traced = sum(piece.instructions for piece in self._pieces)
        self._truth.lost_instructions += traced - decodable(stretches).total()
        return stretches


def _frame(pieces: deque[_Piece]) -> bytes:
    """Makes formatter frames. Each starts with its trace ID, so that all have one layout.

    That lets us set byte N of every frame in one operation, which Python does quickly.
    """
    data = b"".join(piece.trace.ljust(piece.frames * _FRAME_DATA) for piece in pieces)
    count = len(data) // _FRAME_DATA
    frames = bytearray(count * _FRAME_SIZE)
    frames[::_FRAME_SIZE] = b"".join(bytes((p.trace_id << 1 | 1,)) * p.frames for p in pieces)
    low_bits = 0
    for position in range(1, 1 + _FRAME_DATA):
        column = data[position - 1 :: _FRAME_DATA]
        if position % 2 == 0:
            low_bits |= int.from_bytes(column.translate(_LOW_BIT_MOVED[position // 2]), "little")
            column = column.translate(_WITHOUT_LOW_BIT)
        frames[position::_FRAME_SIZE] = column
    frames[_FRAME_SIZE - 1 :: _FRAME_SIZE] = low_bits.to_bytes(count, "little")

    end = 0
    for piece in pieces:
        end += piece.frames * _FRAME_SIZE
        if len(piece.trace) % _FRAME_DATA:
            padded = format_frames([(piece.trace_id, piece.trace)])
            frames[end - _FRAME_SIZE : end] = padded[:_FRAME_SIZE]
    return bytes(frames)


class EtrPort:
    """One CPU's way into a shared ETR."""

    format_flag = 0
    room = NEVER

    def __init__(self, ring: Ring, etr: Etr, trace_id: int) -> None:
        self._ring, self._etr, self._trace_id = ring, etr, trace_id
        self._unframed = b""
        self._ring_room = 0

    def start(self) -> bool:
        # The driver looks at the room only when the event starts. Later reads by perf add none.
        self._ring_room = self._ring.aux_room
        self._etr.users += 1
        return True

    def write(self, trace: bytes, tid: int, instructions: int, has_sync: bool) -> None:
        trace = self._unframed + trace
        frames = len(trace) // _FRAME_DATA
        trace, self._unframed = trace[: frames * _FRAME_DATA], trace[frames * _FRAME_DATA :]
        self._etr.add(_Piece(self._trace_id, trace, frames, tid, instructions, has_sync))

    def stop(self) -> Drained:
        if self._unframed:
            self._etr.add(_Piece(self._trace_id, self._unframed, 1))
            self._unframed = b""
        self._etr.users -= 1
        if self._etr.users:
            return Drained(b"", 0, [])
        drained = self._etr.drain(self._ring_room)
        # In snapshot mode, only the barrier shows that the sink wrapped.
        return drained._replace(flags=0) if self._ring.overwrites else drained
