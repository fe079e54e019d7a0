"""Writes what the CoreSight drivers show in sysfs."""

import os
import zlib
from pathlib import Path

from .settings import Settings

PMU_TYPE = 9
PMU_DIRECTORY = "bus/event_source/devices/cs_etm"


def sink_id(name: str) -> int:
    """A hash of the sink's name, as the kernel's ID is, though by another function."""
    return zlib.crc32(name.encode())


def unit_registers(settings: Settings) -> dict[str, int]:
    """A trace unit's registers by their sysfs names, in the order of perf's metadata."""
    is_ete = settings.sink == "trbe"
    registers = {
        "trcidr/trcidr0": 0x28000EA1,
        "trcidr/trcidr1": 0x4100FFF0 if is_ete else 0x4100F423,
        "trcidr/trcidr2": 0x20001088,
        "trcidr/trcidr8": 0,
        "mgmt/trcauthstatus": 0xCC,
    }
    return registers | ({"mgmt/trcdevarch": 0x47705A13} if is_ete else {})


def _formats(settings: Settings) -> dict[str, str]:
    formats = {
        "preset": "config:0-3",
        "branch_broadcast": "config:8",
        "cycacc": "config:12",
        "contextid": "config:15" if settings.kernel_at_el2 else "config:14",
        "contextid1": "config:14",
        "contextid2": "config:15",
        "timestamp": "config:28",
        "retstack": "config:29",
        "sinkid": "config2:0-31",
        "configid": "config2:32-63",
    }
    if settings.kernel_version != "6.1":
        formats |= {"timestamp": "config:4-7", "cc_threshold": "config3:0-11"}
    return formats


def _write(directory: Path, files: dict[str, object]) -> None:
    for name, value in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{value}\n")


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))


def write_sysfs(root: Path, settings: Settings) -> None:
    cpus = f"0-{settings.cpus - 1}" if settings.cpus > 1 else "0"
    _write(root / "devices/system/cpu", {name: cpus for name in ("online", "possible", "present")})
    _write(root / "devices/software", {"type": 1})
    _link(root / "bus/event_source/devices/software", root / "devices/software")
    if settings.sink:
        _write_coresight(root, settings)


def _write_coresight(root: Path, settings: Settings) -> None:
    def add_device(name: str, files: dict[str, object]) -> Path:
        directory = root / "devices/platform" / name
        _write(directory, files)
        _link(root / "bus/coresight/devices" / name, directory)
        return directory

    def connect(source: Path, destination: Path, port: int) -> None:
        _link(source / "connections/out:0", destination)
        _link(destination / f"connections/in:{port}", source)

    pmu = root / "devices/cs_etm"
    _write(pmu, {"type": PMU_TYPE, "nr_addr_filters": 8, "perf_event_mux_interval_ms": 4})
    _write(pmu / "format", dict(_formats(settings)))
    _link(root / PMU_DIRECTORY, pmu)

    units: dict[str, list[Path]] = {}
    registers = {name: hex(value) for name, value in unit_registers(settings).items()}
    for cpu in range(settings.cpus):
        name = f"ete{cpu}" if settings.sink == "trbe" else f"etm{cpu}"
        unit = add_device(name, {"cpu": cpu, "enable_source": 0, "ts_source": 1, **registers})
        _link(pmu / f"cpu{cpu}", unit)
        units.setdefault(settings.sink_of(cpu), []).append(unit)

    for index, (name, sources) in enumerate(units.items()):
        _write(pmu / "sinks", {name: f"0x{sink_id(name):016x}"})
        if settings.sink == "trbe":
            add_device(name, {"enable_sink": 0, "align": "40", "flag": 1})
            continue
        etr = add_device(name, {"enable_sink": 0, "buffer_size": "0x100000", "trigger_cntr": "0x0"})
        funnel = add_device(f"funnel{index}", {"funnel_ctrl": "0x300"})
        connect(funnel, etr, 0)
        for port, unit in enumerate(sources):
            connect(unit, funnel, port)
