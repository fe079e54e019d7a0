"""The recordings that are measured: the reference ones, given ones, and the benchmark's own."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from testbed.client import Client
from testbed.paths import ROOT
from testbed.reference import unpacked_traces
from testbed.varlink import Json

_SOURCE = ROOT / "examples/programs/workload.c"
_CACHE = ROOT / "build-cache/bench"
_BYTES_PER_ROUND = 60_000

Targets = dict[str, tuple[float, ...]]
"""By part: a floor and perhaps a goal or, for `memory`, a ceiling in MiB."""

_REFERENCE: dict[str, Targets] = {
    "emulated/bench": {
        "report": (80, 130),
        "branches": (15,),
        "callchains": (30,),
        "workers": (1.7,),
        "memory": (64,),
    },
    "server/bench-dense": {"report": (50, 100)},
    "server/bench-retstack": {"report": (50, 100)},
    "server/python": {"report": (20, 50), "memory": (200,)},
    "server/go": {"report": (20, 50)},
    "server/shell": {"report": (20, 50), "memory": (200,)},
}
REFERENCE_NAMES = [Path(folder).name for folder in _REFERENCE]


class Recording(NamedTuple):
    name: str
    data: Path
    symfs: Path | None
    targets: Targets = {}

    @classmethod
    def given(cls, path: Path, symfs: Path | None) -> "Recording":
        """Without `symfs`, takes a directory of that name beside the file or beside its folder."""
        data = path / "perf.data" if (path / "perf.data").is_file() else path
        nearby = (folder / "symfs" for folder in data.parents[:2] if (folder / "symfs").is_dir())
        name = data.parent.name if data.name == "perf.data" else data.name
        return cls(name, data, symfs or next(nearby, None))

    @property
    def arguments(self) -> list[object]:
        """The arguments that name this recording to both perf and auxtrace."""
        return ["-i", self.data, *(["--symfs", self.symfs] if self.symfs else [])]

    def status(self, client: Client) -> Json:
        (status,) = client.json("status", *self.arguments)
        return status


def reference() -> dict[str, Recording]:
    """Those of the reference recordings that are there, by name."""
    traces = unpacked_traces()
    found = [
        Recording.given(traces / folder, None)._replace(targets=targets)
        for folder, targets in _REFERENCE.items()
        if traces and (traces / folder / "perf.data").is_file()
    ]
    return {recording.name: recording for recording in found}


def workload(name: str, megabytes: float, threads: int, cpus: int, ete: bool) -> Recording:
    """A recording of the example workload with about this much trace. It is made only once."""
    rounds = max(1, round(megabytes * 1e6 / _BYTES_PER_ROUND / threads))
    command = ["--cpus", str(cpus), *["--ete"] * ete, "--", "./workload", str(rounds), str(threads)]
    command = ["--all-cpus", "--timestamp-period", "0", *command]
    inputs = [_SOURCE, *sorted(ROOT.glob("tools/tracegen/*.py"))]
    digest = hashlib.sha256(b"".join([repr(command).encode(), *map(Path.read_bytes, inputs)]))
    directory = _CACHE / digest.hexdigest()[:16]
    if not (directory / "truth.json").exists():
        print(f"bench: recording {megabytes:g} MB of the workload under QEMU", file=sys.stderr)
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        for step in (
            ["aarch64-linux-gnu-gcc", "-O2", "-pthread", str(_SOURCE), "-o", "workload"],
            [str(ROOT / "tools/record"), "-o", ".", *command],
        ):
            subprocess.run(step, cwd=directory, stdout=subprocess.DEVNULL, check=True)
    return Recording(name, directory / "perf.data", directory / "symfs")


def three_threads(megabytes: float, ete: bool) -> Recording:
    return workload(f"workload, {'raw ETE' if ete else 'framed ETMv4'}", megabytes, 3, 2, ete)


def one_thread(megabytes: float) -> Recording:
    return workload("workload, one stream and one thread", megabytes, 1, 1, ete=True)
