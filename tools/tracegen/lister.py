"""Decodes snapshots with OpenCSD's `trc_pkt_lister`, the reference for the writer."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from .config import trace_id
from .errors import WriterError
from .snapshot import Buffer
from .truth import Break, Element, ExceptionEntry, Range

_ELEMENT = re.compile(r"ID:([0-9a-f]+); OCSD_GEN_TRC_ELEM_(\w+)\((.*)")
_RANGE = re.compile(r"=(\w+):\[(\w+)\] num_i\((\d+)\) last_sz\((\d)\) \(ISA=(\w+)\) ([EN]) +(\S*)")
_EXCEPTION = re.compile(r"pref ret addr:(\w+).*excep num \((\w+)\)")
_THREAD = re.compile(r"(?:CTXTID|VMID)=(\w+)")
_COMPLAINT = re.compile(r".*(OCSD_ERR|ADDR_NACC|I_RESERVED|I_BAD_SEQ|[Ff]atal|[Ee]rror).*")


@dataclass
class Stream:
    """One CPU's decoded trace."""

    elements: list[Element] = field(default_factory=list)
    timestamps: list[tuple[int, int]] = field(default_factory=list)
    """Each counter value, after the number of elements that came before it."""
    tid: int | None = None

    def add(self, kind: str, text: str) -> None:
        if kind == "INSTR_RANGE" and (match := _RANGE.search(text)):
            start, end, count, last_size = (int(number, 0) for number in match.group(1, 2, 3, 4))
            taken = match[6] == "E" and match[7] in ("BR", "iBR")
            self.elements.append(Range(self.tid, match[5], start, end, count, last_size, taken))
        elif kind == "EXCEPTION" and (match := _EXCEPTION.search(text)):
            self.elements.append(ExceptionEntry(self.tid, int(match[2], 0), int(match[1], 0)))
        elif kind == "PE_CONTEXT" and (match := _THREAD.search(text)):
            self.tid = int(match[1], 0)
        elif kind == "TIMESTAMP" and (match := re.search(r"TS=(\w+)", text)):
            self.timestamps.append((len(self.elements), int(match[1], 0)))
        elif kind in ("TRACE_ON", "NO_SYNC") and self.elements[-1:] not in ([], [Break()]):
            self.elements.append(Break())


def list_buffer(snapshot: Path, name: str, mode: str = "-decode_only") -> str:
    """The lister's text for a buffer; with `-decode`, packets are listed too."""
    command = ["trc_pkt_lister", "-ss_dir", ".", "-src_name", name, mode, "-logstdout"]
    try:
        result = subprocess.run(command, cwd=snapshot, capture_output=True, text=True)
    except FileNotFoundError:
        raise WriterError("trc_pkt_lister is missing: install libopencsd-bin") from None
    if result.returncode != 0:
        raise WriterError(f"trc_pkt_lister ended with {result.returncode} on {snapshot}")
    return result.stdout


def decode_snapshot(snapshot: Path, buffers: Iterable[Buffer]) -> dict[int, Stream]:
    """Each CPU's stream. Any complaint from OpenCSD is an error."""
    streams: dict[int, Stream] = defaultdict(Stream)
    for buffer in buffers:
        cpus = {f"{trace_id(cpu):x}": cpu for cpu in buffer.cpus}
        for line in list_buffer(snapshot, buffer.name).splitlines():
            match = _ELEMENT.search(line)
            if match and match[2] != "ADDR_NACC":
                streams[cpus[match[1]]].add(match[2], match[3])
            elif _COMPLAINT.match(line):
                raise WriterError(f"OpenCSD rejects {snapshot}: {line}")
    return dict(streams)
