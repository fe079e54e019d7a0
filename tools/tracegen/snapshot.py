"""Writes Arm snapshot directories, the input of OpenCSD's `trc_pkt_lister`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .config import Config
from .recording import Chunk, sink_bytes

_CORES = {"a": "ARM-AA64", "r": "Cortex-R52", "m": "Cortex-M55"}


class Buffer(NamedTuple):
    name: str
    cpus: Sequence[int]
    data: bytes


def buffers_of(config: Config, chunks: Sequence[Chunk]) -> list[Buffer]:
    """One framed buffer for all CPUs, or a raw one for each."""
    cpus = sorted({cpu for cpu, _ in chunks})
    if config.framed:
        return [Buffer("ETR", cpus, sink_bytes(config, chunks))] if cpus else []
    return [
        Buffer(f"TRBE_{cpu}", [cpu], sink_bytes(config, (c for c in chunks if c[0] == cpu)))
        for cpu in cpus
    ]


def _write_ini(path: Path, sections: Mapping[str, Mapping[str, str]]) -> None:
    lines = []
    for section, values in sections.items():
        lines += [f"[{section}]", *(f"{key}={value}" for key, value in values.items()), ""]
    path.write_text("\n".join(lines))


def write_snapshot(
    directory: Path, config: Config, buffers: Sequence[Buffer], memory: Mapping[int, bytes]
) -> None:
    """`memory` gives the bytes at each address, the same for every core."""
    directory.mkdir(parents=True, exist_ok=True)
    dumps = {}
    for index, (address, data) in enumerate(memory.items()):
        file = f"memory_{address:x}.bin"
        (directory / file).write_bytes(data)
        dumps[f"dump{index}"] = {"file": file, "address": hex(address), "length": hex(len(data))}

    trace = {"trace_buffers": {"buffers": ",".join(buffer.name for buffer in buffers)}}
    source_buffers, core_sources = {}, {}
    for name, cpus, data in buffers:
        (directory / f"{name}.bin").write_bytes(data)
        layout = "coresight" if config.framed else "source_data"
        trace[name] = {"name": name, "file": f"{name}.bin", "format": layout}
        for cpu in cpus:
            core, source = f"cpu_{cpu}", f"{config.protocol}_{cpu}"
            source_buffers[source], core_sources[core] = name, source
            device = {"name": core, "class": "core", "type": _CORES[config.core_kind]}
            _write_ini(directory / f"{core}.ini", {"device": device, "regs": {}, **dumps})
            device = {"name": source, "class": "trace_source", "type": config.protocol.upper()}
            registers = {key: hex(value) for key, value in config.registers(cpu).items()}
            _write_ini(directory / f"{source}.ini", {"device": device, "regs": registers})
    trace |= {"source_buffers": source_buffers, "core_trace_sources": core_sources}
    _write_ini(directory / "trace.ini", trace)

    devices = [*core_sources, *source_buffers]
    _write_ini(
        directory / "snapshot.ini",
        {
            "snapshot": {"version": "1.0"},
            "device_list": {f"device{i}": f"{name}.ini" for i, name in enumerate(devices)},
            "trace": {"metadata": "trace.ini"},
        },
    )
