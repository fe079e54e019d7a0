"""Makes trace that visits chosen addresses, to see what the daemon knows of the code there."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from testbed.agent import Capture, mmap, unit
from testbed.daemon import Daemon
from testbed.varlink import Json
from tracegen.config import Config
from tracegen.elf import AARCH64, Elf
from tracegen.packets import Context, PacketWriter, Place

PID = 100
BASE = 0x40000000
_CONFIG = Config(timestamps=False)


class Probe(Capture):
    """A capture of one thread, with a subscriber. The keywords are Subscribe's."""

    def __init__(self, daemon: Daemon, **subscription: Any) -> None:
        subscription = {"itrace": "i1", "lossless": True} | subscription
        self._samples = daemon.connect().subscribe(capture="probe", **subscription)
        super().__init__(daemon.connect(), "probe", timed=False)
        self.call("AddUnits", units=[unit(_CONFIG, 0)])
        self.sideband({"type": "comm", "pid": PID, "tid": PID, "comm": "app"})
        self.aarch64 = True

    def sideband(self, *records: Json) -> None:
        self.call("AddSideband", records=records)

    def map(self, path: str, address: int, length: int, offset: int = 0, **fields: Any) -> None:
        self.sideband(mmap(path, address, length, offset) | fields)

    def load(self, file: Path, **parameters: Any) -> None:
        """Maps an ELF file's code BASE above its linked address."""
        elf = Elf(file.read_bytes(), file.name)
        self.aarch64 = elf.machine == AARCH64
        for code in elf.code_segments():
            self.map(file.name, BASE + code.address, code.size, code.offset, pid=PID)
        self.send("AddImage", elf.data, path=file.name, **parameters)

    def visit(
        self, addresses: Iterable[int], atoms: str = "E", level: int = 0, position: int = 1
    ) -> None:
        """Starts trace at each address, for as long as the atoms last. Bit 0 means Thumb."""
        writer = PacketWriter(_CONFIG)
        for address in addresses:
            writer.sync()
            writer.trace_on()
            place = Place(address & ~1, bool(address & 1))
            writer.address_with_context(place, Context(level, self.aarch64, PID))
            writer.atoms(atoms)
        self.send("AddAux", writer.take(), format="raw", cpu=0, position=position)

    def samples(self) -> list[Json]:
        """Closes the capture. Leaves out pauses."""
        self.connection.send("CloseCapture", {"id": self.id})
        samples = [sample for sample in self._samples if sample.get("lost", True)]
        self.status: Json = self.connection.reply()["status"]
        return samples

    def at(self, addresses: Iterable[int]) -> list[Json]:
        """Closes the capture, and gives a sample for each linked address."""
        addresses = [BASE + address for address in addresses]
        self.visit(addresses)
        by_ip = {sample.get("ip"): sample for sample in self.samples()}
        return [by_ip[hex(address & ~1)] for address in addresses]
