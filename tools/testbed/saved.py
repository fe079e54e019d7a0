"""Makes saved captures that begin at a checkpoint, and takes saved captures apart."""

import json
import re
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tracegen.scenario import Scenario

from .client import Client, recording
from .daemon import Daemon
from .varlink import Json

CONFIG = "[limits]\nhistory = 256K\n"
"""For a daemon that takes a checkpoint after every full chunk."""
CHECKPOINT = "repeat 3000: sync"
"""An event that fills two chunks, without changing what runs."""

_EVENTS = re.compile(r"^events\n((?:[ #].*\n|\n)*)", re.M)
_LARGEST_BLOCK = 128 << 10


def events_of(scenario: str) -> list[str]:
    lines = (line.partition("#")[0].strip() for line in _EVENTS.findall(scenario)[0].split("\n"))
    pieces = (re.findall(r"repeat.*|[^; ][^;]*", line) for line in lines)
    return [event for events in pieces for event in events]


def with_events(scenario: str, events: list[str]) -> str:
    return _EVENTS.sub("events\n" + "".join(f"    {event}\n" for event in events), scenario)


def write_with_checkpoint(scenario: str, protocol: str, directory: Path) -> str:
    """Records a scenario that has the CHECKPOINT event. Returns the span after that, for --time."""
    events = events_of(scenario)
    before = Scenario(with_events(scenario, events[: events.index(CHECKPOINT) + 1]))
    Scenario(scenario).write(protocol, directory)
    return f"{(before.run(protocol).recording.now + 1) / 1e9:.9f},"


def save_span(client: Client, daemon: Daemon, directory: Path, span: str, *options: str) -> Path:
    """Pushes the recording in the directory with these options, and saves a span of it there."""
    capture = "--socket", daemon.socket, "--capture", directory.name
    client.run("push", *recording(directory), *capture, *options)
    client.run("save", *capture, *(["--time", span] if span else []), "-o", directory / "saved")
    return directory / "saved"


@dataclass
class Part:
    fields: Json
    data: bytearray

    def as_record(self) -> bytes:
        """A zstd frame may hold its bytes as they are."""
        text = json.dumps(self.fields).encode()
        rest, frame = text + self.data, b"\x28\xb5\x2f\xfd\x00\x38"
        while rest:
            block, rest = rest[:_LARGEST_BLOCK], rest[_LARGEST_BLOCK:]
            frame += (len(block) << 3 | (not rest)).to_bytes(3, "little") + block
        return struct.pack("<III", len(text), len(self.data), len(frame)) + frame


class SavedFile:
    """As proto/saved-format.md describes it. Cells are left as the numbers that the file has."""

    def __init__(self, content: bytes) -> None:
        magic, self.version = struct.unpack_from("<8sI", content)
        assert magic == b"AUXSAVED"
        sizes, packed, at = [], b"", 12
        while (header := struct.unpack_from("<III", content, at))[2]:
            sizes.append(header[:2])
            packed += content[at + 12 :][: header[2]]
            at += 12 + header[2]
        plain = subprocess.run(["zstd", "-d"], input=packed, capture_output=True, check=True).stdout
        records = []
        for json_size, data_size in sizes:
            data = bytearray(plain[json_size:][:data_size])
            records.append(Part(json.loads(plain[:json_size]), data))
            plain = plain[json_size + data_size :]
        self.head, *self.parts = records

    def __bytes__(self) -> bytes:
        records = b"".join(part.as_record() for part in (self.head, *self.parts))
        return struct.pack("<8sI", b"AUXSAVED", self.version) + records + bytes(12)

    def part(self, table: str) -> Part:
        (part,) = (part for part in self.parts if part.fields.get("table") == table)
        return part

    def columns(self) -> dict[str, list[str]]:
        """By table, for those that have rows."""
        return {part.fields["table"]: part.fields["columns"] for part in self.parts if part.fields}

    def rows(self, table: str) -> list[dict[str, int]]:
        columns = self.part(table).fields["columns"]
        rows = struct.iter_unpack(f"<{len(columns)}q", self.part(table).data)
        return [dict(zip(columns, row)) for row in rows]

    def set(self, table: str, row: int, **cells: int) -> None:
        part = self.part(table)
        columns = part.fields["columns"]
        for name, cell in cells.items():
            struct.pack_into("<q", part.data, 8 * (row * len(columns) + columns.index(name)), cell)
