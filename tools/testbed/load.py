"""As much trace as a test needs, made cheaply: a loop with a call in it, over and over."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from tracegen.scenario import Scenario
from tracegen.walker import FIRST_TID, Walker

from .agent import Capture, mmap, open_for, raw_trace
from .varlink import Connection, Json

BRANCHES_PER_ROUND = 299
INSTRUCTIONS_PER_ROUND = 301

_BUFFER_NS = 250_000_000
_LOOP = """
options no-timestamps
program app
main:
    bl leaf
    b.eq main
    b.eq main
leaf:
    ret
events
    start main
    repeat 99: taken
    not-taken; not-taken
"""


@cache
def loop() -> Walker:
    return Scenario(_LOOP).run("ete")


def rounds(count: int, tid: int = FIRST_TID) -> bytes:
    """Trace of the loop. Each round starts with a sync point, and names its thread."""
    old, new = (number.to_bytes(4, "little") for number in (FIRST_TID, tid))
    return raw_trace(loop(), 0).replace(old, new, 1) * count


class Feeder:
    """An agent whose every buffer can be decoded at once. The keywords are OpenCapture's."""

    def __init__(self, connection: Connection, name: str, /, **options: Any) -> None:
        self.capture: Capture = open_for(connection, name, loop(), **options)
        self.position = 0

    def feed(self, count: int = 1, tid: int = FIRST_TID) -> "Feeder":
        self.position += _BUFFER_NS
        marks = {"sideband": self.position, "trace": self.position + 1}
        place: Json = {"cpu": 0, "position": self.position, "watermarks": marks}
        self.capture.send("AddAux", rounds(count, tid), format="raw", **place)
        return self

    def feed_child(self, pid: int) -> None:
        """Feeds one round of a new process, which forks, maps its code again, runs and exits."""
        image, child = loop().images[0], {"pid": pid, "tid": pid}
        records = [
            {"type": "fork", "parent_pid": FIRST_TID, "parent_tid": FIRST_TID} | child,
            {"type": "comm", "comm": "child", "exec": True} | child,
            mmap(image.path, image.address, len(image.code), image.file_offset) | child,
        ]
        records = [r | {"position": self.position + n} for n, r in enumerate(records, 2)]
        records.append({"type": "exit", "position": self.position + _BUFFER_NS + 1} | child)
        self.capture.call("AddSideband", records=records)
        self.feed(tid=pid)

    def close(self) -> Json:
        return self.capture.close()


def branches_in(samples: Iterable[Json]) -> list[tuple[str, str]]:
    """Leaves out the edges that only mark where trace begins and ends."""
    edges = ((s["ip"], s["addr"]) for s in samples if s["type"] == "branch")
    return [edge for edge in edges if "0x0" not in edge]
