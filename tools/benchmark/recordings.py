"""The recordings that are measured: given ones, and those that the benchmark makes itself."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from testbed.paths import ROOT

_SOURCE = ROOT / "examples/programs/workload.c"
_CACHE = ROOT / "build-cache/bench"
_BYTES_PER_ROUND = 60_000


class Recording(NamedTuple):
    name: str
    data: Path
    symfs: Path | None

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
