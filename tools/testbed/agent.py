"""Feeds a capture through the protocol itself, as an agent other than auxtrace would."""

from collections.abc import Iterable, Iterator
from typing import Any

from tracegen.config import Config, trace_id
from tracegen.images import Image
from tracegen.recording import Chunk
from tracegen.walker import FIRST_TID, Walker

from .varlink import Connection, Json, inline, memory_file

A_SYNC = bytes(11) + b"\x80"


class Capture:
    """Opens a capture. The keywords are OpenCapture's."""

    def __init__(self, connection: Connection, name: str, /, **options: Any) -> None:
        self.connection = connection
        self.id: int = connection.call("OpenCapture", name=name, **options)["id"]

    def call(self, method: str, /, **parameters: Any) -> Json:
        return self.connection.call(method, id=self.id, **parameters)

    def send(self, method: str, data: bytes, /, base64: bool = False, **parameters: Any) -> None:
        """Calls AddAux or AddImage with the data as its bytes."""
        if base64:
            self.call(method, bytes=inline(data), **parameters)
            return
        with memory_file(data) as fd:
            self.call(method, fds=[fd], bytes={"fd": 0, "size": len(data)}, **parameters)

    def add_process(self, images: Iterable[Image], pid: int, tids: Iterable[int] = ()) -> None:
        """Says that a process with these images and further threads ran from the start."""
        records = [{"type": "comm", "pid": pid, "tid": tid, "comm": "app"} for tid in (pid, *tids)]
        for image in images:
            place = mmap(image.path, image.address, len(image.code), image.file_offset)
            records.append(place if image.role == "kernel" else place | {"pid": pid})
            self.send("AddImage", image.elf.data, path=image.path)
        self.call("AddSideband", records=records)

    def close(self) -> Json:
        """Returns the status, once everything is decoded."""
        status: Json = self.call("CloseCapture")["status"]
        return status


def unit(config: Config, cpu: int, **changes: Any) -> Json:
    """The writer's trace unit, as AddUnits takes it."""
    registers = {name: hex(value) for name, value in config.registers(cpu).items()}
    fields = {"protocol": config.protocol, "cpu": cpu, "trace_id": trace_id(cpu)}
    return fields | {"registers": registers} | changes


def mmap(path: str, address: int, length: int, offset: int) -> Json:
    numbers = {"address": hex(address), "length": hex(length), "offset": hex(offset)}
    return {"type": "mmap", "path": path} | numbers


def cut_at_syncs(trace: bytes, sizes: Iterable[int]) -> Iterator[bytes]:
    """Cuts raw trace into pieces that decode by themselves, each at least the next size."""
    start = 0
    for size in sizes:
        end = trace.find(A_SYNC, start + size)
        if end < 0:
            break
        yield trace[start:end]
        start = end
    yield trace[start:]


def chunks_of(walker: Walker) -> list[Chunk]:
    """All that the walker's trace units wrote, in order."""
    return [chunk for excerpt in walker.excerpts for chunk in excerpt.chunks]


def raw_trace(walker: Walker, cpu: int) -> bytes:
    """All that one trace unit wrote."""
    return b"".join(data for source, data in chunks_of(walker) if source == cpu)


def open_for(connection: Connection, name: str, walker: Walker, /, **options: Any) -> Capture:
    """A capture that lacks only the walker's trace. The walker must have a single process."""
    capture = Capture(connection, name, **options)
    config = walker.recording.config
    capture.call("AddUnits", units=[unit(config, cpu) for cpu in walker.recording.units])
    capture.add_process(walker.images, FIRST_TID, walker.threads.keys() - {FIRST_TID})
    return capture
