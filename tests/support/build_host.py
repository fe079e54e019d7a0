"""A machine that builds programs and runs each, as trace and sideband with known counts."""

import hashlib
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from support.programs import build, output_of
from testbed.agent import Capture, mmap, unit
from testbed.daemon import Daemon, wait_until
from testbed.varlink import Connection, Json, VarlinkError
from tracegen.config import Config
from tracegen.elf import Elf
from tracegen.packets import Context, PacketWriter, Place

CONFIG = Config(protocol="ete", timestamps=False, user_only=True)
LIBRARY, LIBRARY_ADDRESS = "/lib/libshared.so", 0x7000000
LIBRARY_CODE = bytes.fromhex("1f2003d5c0035fd6")  # nop; ret
SECOND = 10**9

_SOURCE = """
.file 1 "job.c"
.macro function name, line
.type \\name, %function
\\name: .loc 1 \\line
.endm
.global main
function main, 10
{calls}
    bl fast_copy
    blr x0
    bl _Z6finishv
{steps}
function fast_copy, 30
    ret
.size fast_copy, 4
function pick_copy, 40
    adr x0, fast_copy
    ret
.size pick_copy, 8
function _Z6finishv, 50
    b.eq _Z6finishv
    ret
{unused}
function padding, 60
ret
.fill {padding}
"""


@cache
def _template(steps: int, unused: int, padding: int) -> tuple[Elf, dict[str, int]]:
    source = _SOURCE.format(
        calls="\n".join(f"bl step{n}" for n in range(steps)),
        steps="\n".join(f"function step{n}, 20\nnop\nret" for n in range(steps)),
        unused="\n".join(f"function unused{n}, 70\nret" for n in range(unused)),
        padding=padding,
    )
    with tempfile.TemporaryDirectory() as name:
        link = "aarch64-linux-gnu-ld --build-id -e main job.o -o job"
        build(Path(name), f"aarch64-linux-gnu-as job.s -o job.o && {link}", job_s=source)
        rows = map(str.split, output_of("aarch64-linux-gnu-nm", f"{name}/job").splitlines())
        addresses = {row[2]: int(row[0], 16) for row in rows}
        # ld cannot link DWARF that names an ifunc.
        ifunc = f"copy=.text:{addresses['pick_copy'] - addresses['main']},global,indirect-function"
        output_of("aarch64-linux-gnu-objcopy", "--add-symbol", ifunc, f"{name}/job")
        return Elf(Path(name, "job").read_bytes(), "job"), addresses


class Job(NamedTuple):
    """One program. Its `main` calls some steps, an ifunc's code, the library, and `finish`."""

    number: int
    steps: int = 2
    unused: int = 0
    padding: int = 100_000

    @property
    def path(self) -> str:
        return f"/build/{self.number}/job"

    @property
    def build_id(self) -> bytes:
        return hashlib.sha1(b"%d" % self.number).digest()

    @property
    def content(self) -> bytes:
        elf, _ = _template(*self[1:])
        return elf.data.replace(elf.build_id() or b"", self.build_id)

    @property
    def place(self) -> tuple[int, int, int]:
        """The address, size and offset of its code."""
        (code,) = _template(*self[1:])[0].code_segments()
        return code.address, code.size, code.offset

    @property
    def counts(self) -> Counter[tuple[str, str]]:
        """The instructions of one run, by file and function."""
        own = {"main": self.steps + 3, "fast_copy": 1, "finish": 1}
        own |= {f"step{n}": 2 for n in range(self.steps)}
        counts = {(self.path, name): count for name, count in own.items()}
        return Counter(counts | {(LIBRARY, "shared"): 2})

    def trace(self, tid: int) -> bytes:
        main = _template(*self[1:])[1]["main"]
        writer = PacketWriter(CONFIG)
        writer.sync()
        writer.trace_on()
        writer.address_with_context(Place(main, False), Context(0, True, tid))
        for call in range(1, self.steps + 3):
            writer.atoms("E")
            if call == self.steps + 2:
                writer.address(Place(LIBRARY_ADDRESS, False))
            writer.atoms("E")
            writer.address(Place(main + 4 * call, False))
        writer.atoms("EN")
        return writer.take()


def counts_of(jobs: Any) -> Counter[tuple[str, str]]:
    total: Counter[tuple[str, str]] = Counter()
    for job in jobs:
        total.update(job.counts)
    return total


def counted(daemon: Daemon, capture: str, **parameters: Any) -> Counter[tuple[str, str]]:
    """What the daemon's profile has, in the form of Job.counts."""
    (profile,) = daemon.call("GetProfile", capture=capture, **parameters)["profiles"]
    counts: Counter[tuple[str, str]] = Counter()
    for tree in profile["threads"]:
        for function, instructions in zip(tree["functions"], tree["instructions"]):
            place = profile["locations"][function]
            if instructions:
                counts[profile["images"][place["image"]]["path"], place["sym"]] += instructions
    return counts


class Host(Capture):
    """An agent with a shell that maps the library. Without `renews`, it sends each file once."""

    def __init__(
        self,
        daemon: Daemon,
        name: str = "host",
        renews: bool = True,
        connection: Connection | None = None,
        cpus: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(connection or daemon.connect(), name, **options)
        self.daemon, self.name, self.renews = daemon, name, renews
        self.position, self.pid = SECOND, 100
        self.uploads: Counter[Job] = Counter()
        self.call("AddUnits", units=[unit(CONFIG, cpu) for cpu in range(cpus)])
        symbols = [{"name": "shared", "offset": 0}]
        self.send("AddImage", LIBRARY_CODE, path=LIBRARY, format="raw", symbols=symbols)
        self.record("comm", 1, comm="shell")
        self.record("mmap", 1, **mmap(LIBRARY, LIBRARY_ADDRESS, len(LIBRARY_CODE), 0))

    def record(self, kind: str, process: int, **fields: Any) -> None:
        self.position += 10
        record = {"type": kind, "pid": process, "tid": process, "position": self.position}
        self.call("AddSideband", records=[record | fields])

    def has(self, job: Job) -> bool:
        try:
            self.call("RenewImage", path=job.path, build_id=job.build_id.hex())
        except VarlinkError as error:
            assert error.name == "org.auxtrace.NoSuchImage"
            return False
        return True

    def upload(self, job: Job, content: bytes | None = None) -> None:
        build_id = job.build_id.hex()
        self.send(
            "AddImage", content or job.content, path=job.path, build_id=build_id, key=build_id
        )
        self.uploads[job] += 1

    def map(self, job: Job, pid: int) -> None:
        if not (self.has(job) if self.renews else job in self.uploads):
            self.upload(job)
        self.record("mmap", pid, build_id=job.build_id.hex(), **mmap(job.path, *job.place))

    def start(self, job: Job) -> int:
        self.pid += 1
        self.record("fork", self.pid, parent_pid=1, parent_tid=1)
        self.map(job, self.pid)
        return self.pid

    def add_trace(self, trace: bytes, cpu: int = 0, position: int | None = None) -> None:
        self.position += 10
        marks = {"sideband": self.position}
        position = position or self.position
        self.send("AddAux", trace, format="raw", cpu=cpu, position=position, watermarks=marks)

    def pass_time(self) -> None:
        """Moves on until processes that have exited can be forgotten, as far as CPU 0 goes."""
        self.position += SECOND
        self.add_trace(bytes(11) + b"\x80")

    def run(self, job: Job, traced: bool = True) -> int:
        pid = self.start(job)
        if traced:
            self.add_trace(job.trace(pid))
        self.record("exit", pid)
        self.pass_time()
        return pid

    def settle(self) -> Json:
        """The status, once all is decoded."""
        wait_until(lambda: not self.daemon.status(self.name)["bytes"]["queued"], "it is decoded")
        return self.daemon.status(self.name)
