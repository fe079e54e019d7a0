"""What one run of the stand-in perf really did."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Command(NamedTuple):
    seconds: float
    """Since recording began."""
    text: str


@dataclass
class Truth:
    argv: list[str]
    commands: list[Command] = field(default_factory=list)
    seconds: float = 0
    """How long it recorded."""
    traced_seconds: float = 0
    """How long perf had the trace event enabled, as a mean over the traced CPUs."""
    instructions: Counter[int] = field(default_factory=Counter)
    """For each thread, how many instructions can be decoded from the records that were written."""
    bytes_written: int = 0
    trace_bytes: int = 0
    """The part of `bytes_written` that is trace."""
    lost_records: int = 0
    """Records that were dropped because a CPU's ring was full."""
    lost_instructions: int = 0
    """Instructions whose trace was overwritten, cut off from a sync point or left without an AUX
    record. Those that ran while the kernel had the event disabled are not counted."""
    truncations: int = 0
    """Times that the kernel disabled the event for lack of room."""
    collisions: int = 0
    """Times that a TRBE reached its limit, and missed a lap until it was restarted."""

    def save(self, path: Path) -> None:
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(vars(self)))
        unfinished.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Truth":
        fields = json.loads(path.read_text())
        fields["commands"] = [Command(*command) for command in fields["commands"]]
        fields["instructions"] = Counter({int(t): n for t, n in fields["instructions"].items()})
        return cls(**fields)
