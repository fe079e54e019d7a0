"""ETMv3 packets, in their longest forms."""

from .packets import Place


class Etm3Writer:
    """Appends packets to a buffer. Atoms wait for the next packet, so that they share a header."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._executed = 0

    def take(self) -> bytes:
        self._emit(b"")
        return bytes(self._buffer)

    def _emit(self, packet: bytes) -> None:
        if self._executed:
            self._buffer.append(0x80 | self._executed << 2)
        self._executed = 0
        self._buffer += packet

    def sync(self, place: Place, is_periodic: bool = False) -> None:
        info = b"\x01" if is_periodic else b"\x21"
        self._emit(bytes(5) + b"\x80\x08" + info + sum(place).to_bytes(4, "little"))

    def atom(self, is_executed: bool = True) -> None:
        """In ETMv3, every instruction has an atom."""
        if not is_executed:
            self._buffer.append(0xC0 | self._executed << 2)
            self._executed = 0
            return
        if self._executed == 15:
            self._emit(b"")
        self._executed += 1

    def exception_exit(self) -> None:
        self._emit(b"\x76")

    def branch(self, place: Place, exception: int = 0, cancels: bool = False) -> None:
        """With an exception, the place is its handler."""
        bits = place.address >> (1 if place.thumb else 2)
        packet = [bits << 1 & 0x7E | 0x81, *(bits >> low & 0x7F | 0x80 for low in (6, 13, 20))]
        packet.append(bits >> 27 | (0x10 if place.thumb else 0x08) | (0x40 if exception else 0))
        if exception:
            packet.append((exception & 0xF) << 1 | cancels << 5 | (exception > 15) << 7)
        if exception > 15:
            packet.append(exception >> 4)
        self._emit(bytes(packet))
