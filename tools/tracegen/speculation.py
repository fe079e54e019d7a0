"""Packets that a decoder must see through: speculation, cycle counts and events."""

from random import Random

from .config import Config
from .packets import PacketWriter, Place

_COMMIT, _CANCEL, _CANCEL_AND_MISPREDICT, _MISPREDICT = b"\x2d", b"\x2e", b"\x2f", b"\x30"
_FLIPPED = {"E": "N", "N": "E"}


def _count(value: int) -> bytes:
    """Encodes a count, seven bits to a byte."""
    return bytes((value,)) if value < 0x80 else bytes((value & 0x7F | 0x80,)) + _count(value >> 7)


class SpeculatingWriter(PacketWriter):
    """Adds seeded speculation. Once that is resolved, the trace says what a plain one would."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._random = Random(0)
        self._depth = 0

    def atoms(self, atoms: str) -> None:
        limit, random = self._config.speculation, self._random
        while atoms:
            size = random.randint(1, limit // 2 or 32)
            group, atoms = atoms[:size], atoms[size:]
            if self._config.cycle_counts and random.random() < 0.2:
                self._count_cycles()
            if limit and random.random() < 0.1:
                self._add_with_wrong_path(group)
            else:
                self._add(group)

    def exception(self, number: int, at_branch_target: bool) -> None:
        self._make_room(1)
        super().exception(number, at_branch_target)

    def exception_return(self) -> None:
        if self._config.core_kind == "m":
            self._make_room(1)
        super().exception_return()

    def function_return(self) -> None:
        self._make_room(1)
        super().function_return()

    def sync(self) -> None:
        self._commit(self._depth)
        super().sync()

    def trace_on(self) -> None:
        self._commit(self._depth)
        super().trace_on()

    def overflow(self) -> None:
        self._commit(self._depth)
        super().overflow()

    def take(self) -> bytes:
        self._commit(self._depth)
        return super().take()

    def _add(self, atoms: str) -> None:
        self._make_room(len(atoms))
        super().atoms(atoms)

    def _make_room(self, count: int) -> None:
        """Makes room for `count` elements. Going past the limit commits the oldest."""
        limit = self._config.speculation
        excess = self._depth + count - limit
        if limit and excess > 0 and self._random.random() < 0.8:
            self._commit(self._random.randint(excess, self._depth))
        self._depth = min(self._depth + count, limit)

    def _commit(self, count: int) -> None:
        if count == 0:
            return
        self._depth -= count
        if not self._config.cycle_counts:
            self._emit(_COMMIT + _count(count))
        elif count <= 4:
            self._emit(bytes((0x10 | count - 1 << 2 | 1,)))
        elif count <= 16:
            self._emit(bytes((0x0C, count - 1 << 4 | 7)))
        else:
            self._emit(b"\x0e" + _count(count) + _count(300))

    def _add_with_wrong_path(self, group: str) -> None:
        """Writes the group, and a path after or before it that is then cancelled."""
        random = self._random
        wrong = "".join(random.choices("EN", k=random.randint(1, self._config.speculation // 2)))
        if self._config.mispredicts and random.random() < 0.7:
            self._add(group[:-1] + _FLIPPED[group[-1]])
            if random.random() < 0.5:
                self._emit(_MISPREDICT)
            else:
                self._cancel(wrong, _CANCEL_AND_MISPREDICT)
        else:
            self._cancel(wrong, _CANCEL)
            self._add(group)

    def _cancel(self, wrong: str, header: bytes) -> None:
        # What is older than the newest half of the limit is all that may be committed.
        excess = self._depth + len(wrong) - self._config.speculation
        self._commit(max(excess, 0))
        super().atoms(wrong)
        if self._random.random() < 0.5:
            self.address(Place(self._history[0].address ^ 0x40, self._history[0].thumb))
        self._emit(header + _count(len(wrong)))

    def _count_cycles(self) -> None:
        event = bytes((0x70 | self._random.randint(1, 15),))
        counts = [b"\x0e" + _count(1000), b"\x0f", b"\x0c\x09", b"\x12"]
        self._emit(event if self._config.speculation else self._random.choice([event, *counts]))
