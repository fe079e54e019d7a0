"""ETMv4 and ETE packets, with the compression state that runs from one to the next."""

from functools import lru_cache
from typing import NamedTuple

from .config import Config


class Place(NamedTuple):
    """An address, and whether the code there is T32."""

    address: int
    thumb: bool = False


class Context(NamedTuple):
    exception_level: int
    aarch64: bool
    tid: int


def _atom_headers() -> dict[str, int]:
    """Every group of atoms, oldest first, that fits one packet."""
    headers = {"NEEE": 0xDC, "NNNN": 0xDD, "NENE": 0xDE, "ENEN": 0xDF}
    headers |= {"NEEEE": 0xF5, "NNNNN": 0xD5, "NENEN": 0xD6, "ENENE": 0xD7}
    for length, base in (1, 0xF6), (2, 0xD8), (3, 0xF8):
        for bits in range(1 << length):
            headers["".join("NE"[bits >> i & 1] for i in range(length))] = base | bits
    for count in range(21):
        headers["E" * (count + 3) + "E"] = 0xC0 | count
        headers["E" * (count + 3) + "N"] = 0xE0 | count
    return headers


_ATOM_HEADERS = _atom_headers()


@lru_cache(maxsize=1 << 16)
def encode_atoms(atoms: str) -> bytes:
    """Packs a string of E and N, taking the longest format each time."""
    packets = bytearray()
    start = 0
    while start < len(atoms):
        end = start + (24 if atoms.startswith("EEEEE", start) else 5)
        group = atoms[start:end]
        while group not in _ATOM_HEADERS:
            group = group[:-1]
        packets.append(_ATOM_HEADERS[group])
        start += len(group)
    return bytes(packets)


def _long_address(place: Place, size: int) -> bytes:
    address = place.address
    if place.thumb:
        low = (address >> 1 & 0x7F) | (address & 0xFF00)
    else:
        low = (address >> 2 & 0x7F) | (address >> 9 & 0x7F) << 8
    return (address & ~0xFFFF | low).to_bytes(8, "little")[:size]


class PacketWriter:
    """Appends packets to a buffer. Atoms wait for the next packet, so that they pack well."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._buffer = bytearray()
        self._taken_size = 0
        self._atoms = ""
        self._reset_compression()

    def _reset_compression(self) -> None:
        self._history = (Place(0), Place(0), Place(0))
        self._timestamp = 0
        self._context: Context | None = None

    @property
    def size(self) -> int:
        """Bytes written so far, those already taken included."""
        return self._taken_size + len(self._buffer)

    def take(self) -> bytes:
        """Removes and returns the bytes written since the last call."""
        self._emit(b"")
        data = bytes(self._buffer)
        self._taken_size += len(data)
        self._buffer.clear()
        return data

    def _emit(self, packet: bytes) -> None:
        if self._atoms:
            self._buffer += encode_atoms(self._atoms)
            self._atoms = ""
        self._buffer += packet

    def atoms(self, atoms: str) -> None:
        self._atoms += atoms
        if len(self._atoms) >= 96:
            self._emit(b"")

    def sync(self) -> None:
        """Alignment synchronisation and Trace Info."""
        self._emit(bytes(11) + b"\x80\x01\x01\x00")
        self._reset_compression()

    def trace_on(self) -> None:
        self._emit(b"\x04")
        self._context = None

    def overflow(self) -> None:
        self._emit(b"\x00\x05")

    def exception_return(self) -> None:
        if self._config.protocol == "etm4":
            self._emit(b"\x07")

    def function_return(self) -> None:
        self._emit(b"\x05")

    def exception(self, number: int, at_branch_target: bool) -> None:
        """The preferred return address must follow."""
        info = (number & 0x1F) << 1 | (0x40 if at_branch_target else 0x01)
        self._emit(bytes((0x06, info) if number < 32 else (0x06, info | 0x80, number >> 5)))

    def timestamp(self, counter: int) -> None:
        """Sends only as many low bits as have changed."""
        groups = max(1, -(-(counter ^ self._timestamp).bit_length() // 7))
        payload = [counter >> 7 * i & 0x7F | 0x80 for i in range(min(groups, 8))]
        if groups > 8:
            payload.append(counter >> 56)
        else:
            payload[-1] &= 0x7F
        self._emit(bytes((0x02, *payload)))
        self._timestamp = counter

    def address(self, place: Place) -> None:
        """The shortest packet that gives this address."""
        history = self._history
        address, thumb = place
        changed = address ^ history[0].address
        shift = 1 if thumb else 2
        if place in history:
            packet = bytes((0x90 + history.index(place),))
        elif changed >> shift + 7 == 0:
            packet = bytes((0x95 + thumb, address >> shift & 0x7F))
        elif changed >> shift + 15 == 0:
            low = address >> shift & 0x7F | 0x80
            packet = bytes((0x95 + thumb, low, address >> shift + 7 & 0xFF))
        elif self._fits_32_bits(address):
            packet = bytes((0x9A + thumb,)) + _long_address(place, 4)
        else:
            packet = bytes((0x9D + thumb,)) + _long_address(place, 8)
        self._emit(packet)
        self._history = (place, history[0], history[1])

    def address_with_context(self, place: Place, context: Context) -> None:
        header, size = (0x82, 4) if self._fits_32_bits(place.address) else (0x85, 8)
        address = bytes((header + place.thumb,)) + _long_address(place, size)
        self._emit(address + self._context_payload(context))
        self._history = (place, *self._history[:2])

    def context(self, context: Context) -> None:
        self._emit(b"\x81" + self._context_payload(context))

    def _fits_32_bits(self, address: int) -> bool:
        # Decoders carry the upper half over only while they know the state to be AArch64.
        in_aarch64 = self._context is not None and self._context.aarch64
        upper = address >> 32
        return upper == self._history[0].address >> 32 and (upper == 0 or in_aarch64)

    def _context_payload(self, context: Context) -> bytes:
        non_secure = 0x20
        info = context.exception_level | context.aarch64 << 4 | non_secure
        is_new_thread = self._context is None or self._context.tid != context.tid
        self._context = context
        if is_new_thread and (self._config.vmid or self._config.context_id):
            info |= 0x40 if self._config.vmid else 0x80
            tid = 0 if self._config.blank_ids else context.tid
            return bytes((info,)) + tid.to_bytes(4, "little")
        return bytes((info,))
