"""Decodes trace that a test spells out packet by packet, over a few opcodes at 0x1000."""

import struct
from typing import Any

from testbed.agent import A_SYNC, Capture, mmap
from testbed.daemon import Daemon

NOP, RET, ERET, SELF = 0xD503201F, 0xD65F03C0, 0xD69F03E0, 0x14000000
BEQ_SELF, B_NEXT = 0x54000000, 0x14000001
SYNC = A_SYNC.hex() + " 01 00"
AT_0x1000 = "85 00 08 00 00 00 00 00 00 b0 01 00 00 00"
"""An address packet for 0x1000, which also names thread 1 and AArch64."""
START = f"{SYNC} 04 {AT_0x1000}"
REGISTERS = {"TRCCONFIGR": 0x41, "TRCIDR0": 0x28000EA1, "TRCIDR1": 0x4100F403, "TRCIDR2": 0x488}


def a64(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


class PacketCapture(Capture):
    """One capture of ETMv4 trace, with a subscriber to its every instruction."""

    def __init__(
        self,
        daemon: Daemon,
        cpus: int = 1,
        protocol: str = "etm4",
        letters: str = "i1",
        **registers: int,
    ) -> None:
        self.samples = daemon.connect().subscribe(capture="packets", itrace=letters, lossless=True)
        super().__init__(daemon.connect(), "packets", timed=False)
        values = {name: hex(value) for name, value in (REGISTERS | registers).items()}
        fields = {"protocol": protocol, "registers": values}
        units = [fields | {"cpu": cpu, "trace_id": cpu + 1} for cpu in range(cpus)]
        self.call("AddUnits", units=units)

    def map(self, code: bytes, **whose: int) -> None:
        path = f"code{whose}"
        self.send("AddImage", code, path=path, format="raw")
        self.call("AddSideband", records=[mmap(path, 0x1000, len(code), 0) | whose])

    def run(self, trace: bytes, format: str = "raw") -> list[Any]:
        """Each instruction's address, and each loss's reason, thread by thread.

        Only one thread's samples arrive in order, so this sorts by tid, with no tid first.
        """
        self.send("AddAux", trace, format=format, cpu=0)
        self.connection.send("CloseCapture", {"id": self.id})
        self.seen = [s for s in self.samples if s["type"] == "instruction" or s["lost"]]
        self.seen.sort(key=lambda s: -1 if s["tid"] is None else s["tid"])
        self.status = self.connection.reply()["status"]
        flow = [s.get("reason") or int(s["ip"], 16) for s in self.seen]
        return [b for a, b in zip([None, *flow], flow) if a != b or isinstance(b, int)]
