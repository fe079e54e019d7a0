"""The CoreSight formatter, which interleaves trace sources in 16-byte frames."""

from collections.abc import Iterable
from random import Random

SYNC_WORD, SYNC_HALFWORD = b"\xff\xff\xff\x7f", b"\xff\x7f"
BARRIER = SYNC_WORD * 4
"""What Linux writes between frames where trace was lost."""

_NULL_ID = 0


def format_frames(chunks: Iterable[tuple[int, bytes]]) -> bytes:
    """Frames (trace ID, bytes) chunks in order, and ends with padding under the null ID."""
    data, ids = bytearray(), bytearray()
    for source, chunk in chunks:
        data += chunk
        ids += bytes((source,)) * len(chunk)
    # perf can lose what is in a buffer's last frame, so that frame holds nothing.
    end = len(data) + 15 if data else 0
    data += bytes(32)
    ids += bytes((_NULL_ID,)) * 32

    frames = bytearray()
    position, current = 0, -1
    while position < end:
        flags = 0
        for pair in range(8):
            has_odd_byte = pair < 7
            if ids[position] != current:
                current = ids[position]
                frames.append(current << 1 | 1)
            elif has_odd_byte and ids[position + 1] != current:
                # An ID fits only in an even byte, so it goes first, flagged as delayed.
                current = ids[position + 1]
                frames.append(current << 1 | 1)
                flags |= 1 << pair
            else:
                frames.append(data[position] & 0xFE)
                flags |= (data[position] & 1) << pair
                position += 1
            if has_odd_byte:
                frames.append(data[position])
                position += 1
        frames.append(flags)
    return bytes(frames)


def through_port(frames: bytes, period: int = 4, words: int = 1, idle: float = 0.0) -> bytes:
    """Adds a trace port's sync words before every `period` frames, and some sync halfwords."""
    random, sent = Random(0), bytearray()
    for at in range(0, len(frames), 2):
        if period and at % (16 * period) == 0:
            sent += SYNC_WORD * words
        while random.random() < idle:
            sent += SYNC_HALFWORD
        sent += frames[at : at + 2]
    return bytes(sent)
