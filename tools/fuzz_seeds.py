"""The inputs that each fuzzer starts from, made by the trace writer."""

import itertools
import json
import re
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from random import Random

from testbed import saved
from testbed.agent import chunks_of, mmap, raw_trace, unit
from testbed.client import Client
from testbed.daemon import Daemon
from testbed.paths import PROGRAMS, ROOT
from testbed.varlink import Json, inline
from tracegen.config import PROTOCOLS, Config
from tracegen.cortex_m import random_firmware, random_m_config, random_run
from tracegen.elf import AARCH64, Elf, core_file
from tracegen.frames import format_frames, through_port
from tracegen.go_tables import LAYOUTS, MAGIC, write_stripped
from tracegen.images import Image, assemble_module
from tracegen.packets import Context, PacketWriter, Place
from tracegen.patched_kernel import FEATURES, KEYS, KernelRun, random_code, random_kernel
from tracegen.random_execution import random_config, random_execution, random_images
from tracegen.recording import sink_bytes
from tracegen.scenario import Scenario
from tracegen.snapshot import buffers_of, write_snapshot
from tracegen.walker import FIRST_TID, Walker

_KINDS = {"etm3": 0, "ptm": 1, "etm4": 2, "ete": 3}
_REGISTERS = ("TRCCONFIGR", "TRCIDR0", "TRCIDR1", "TRCIDR2", "TRCIDR8", "TRCDEVARCH")
_REGIONS = 4


def _field(data: bytes) -> bytes:
    return struct.pack("<H", len(data)) + data


def trace_case(
    protocol: str,
    registers: Iterable[int],
    memory: Mapping[int, bytes],
    trace: bytes,
    profile: str = "a",
) -> bytes:
    """As tests/fuzz/trace_case.c reads it. ETMv3 and PTM have ETMCR, ETMCCER and ETMIDR."""
    values = [*registers, 0, 0, 0][: len(_REGISTERS)]
    has_clock = len(trace) % 2 << 4
    kind = _KINDS[protocol] | "arm".index(profile) << 2 | has_clock
    head = struct.pack("<B6IH", kind, *values, len(trace) // 2)
    regions = [*memory.items(), *[(0, b"")] * _REGIONS][:_REGIONS]
    return head + b"".join(struct.pack("<Q", at) + _field(code) for at, code in regions) + trace


def _case(config: Config, memory: Mapping[int, bytes], trace: bytes, **changes: int) -> bytes:
    registers = config.registers(0) | changes
    return trace_case(config.protocol, (registers.get(r, 0) for r in _REGISTERS), memory, trace)


def _executions(protocols: Iterable[str] = PROTOCOLS) -> Iterator[tuple[Config, Walker]]:
    for protocol in protocols:
        for seed in range(3):
            config = random_config(seed, protocol)
            yield config, random_execution(seed, config, steps=300)


def _memory(walker: Walker) -> dict[int, bytes]:
    return {image.address: image.code for image in walker.images}


def _speculative(trace: bytes, random: Random) -> bytes:
    """Puts commits, cancels and mispredicts after some atoms, whether or not they fit."""
    extras = (b"\x2d\x01", b"\x2d\x03", b"\x2e\x01", b"\x2f\x02", b"\x30", b"\x35", b"\x14", b"")
    return b"".join(
        bytes((byte,)) + (random.choice(extras) if 0xF6 <= byte <= 0xFE else b"") for byte in trace
    )


def _older_protocols() -> Iterator[bytes]:
    """ETMv3 and PTM: A-sync, I-sync, and then atoms and short branch addresses."""
    random = Random(0)
    program = random_images(2)[0]
    memory = {program.address: program.code}
    for protocol, etmidr in ("etm3", 0x410CF250), ("ptm", 0x411CF312):
        for etmcr in 0, 0x1000C000, 0x20001000, 0x7000D000:
            address, context = struct.pack("<I", program.address), bytes(4 if etmcr & 0xC000 else 0)
            start = (
                context + b"\x21" + address if protocol == "etm3" else address + b"\x01" + context
            )
            packets = (b"\x84", b"\x88", b"\xc4", b"\x86", b"\x03", b"\x09", b"\x42\x05", b"\x76")
            body = b"".join(random.choices(packets, k=40))
            trace = (bytes(5) + b"\x80\x08" + start + body) * 2
            yield trace_case(protocol, (etmcr, 0x34C01AC2, etmidr), memory, trace)


def _boards() -> Iterator[tuple[Config, Image, bytes]]:
    for seed, protocol in enumerate(("etm4", "etm3") * 2):
        config, image = random_m_config(seed, protocol), random_firmware(seed, seed == 0)
        yield config, image, random_run(seed, config, image, steps=300, tasks=seed > 1).finish()


def _packets() -> Iterator[bytes]:
    for config, walker in _executions():
        memory, trace = _memory(walker), raw_trace(walker, 0)
        yield _case(config, memory, trace)
        with_q = config.registers(0)["TRCIDR0"] & ~(1 << 29) | 3 << 15
        yield _case(config, memory, _speculative(trace, Random(0)), TRCIDR8=16, TRCIDR0=with_q)
    yield from _older_protocols()
    for config, image, trace in _boards():
        names = ("ETMCR", "ETMCCER", "ETMIDR") if config.protocol == "etm3" else _REGISTERS
        registers = (config.registers(0).get(name, 0) for name in names)
        yield trace_case(config.protocol, registers, {image.address: image.code}, trace, "m")


def _batches() -> Iterator[bytes]:
    """As tests/fuzz/fuzz_batches.c reads them: a byte of choices, and then packets."""
    for choices, (_, walker) in enumerate(_executions()):
        yield bytes((choices,)) + raw_trace(walker, 0)
    yield b"\x03\xd4\x02" + b"\x81" * 9 + b"\x9e" + bytes(range(8)) + b"\x0c\x02\x96\x80\x02\x91"


def _frames() -> Iterator[bytes]:
    for config, walker in _executions(["etm4"]):
        frames = sink_bytes(config, chunks_of(walker))
        yield _case(config, _memory(walker), frames)
        yield _case(config, _memory(walker), through_port(frames, idle=0.1))


def _compiled(*flags: str) -> bytes:
    """A small program with DWARF, inlined functions and a C++ name."""
    source = """
        static inline int twice(volatile int *n) { return *n ? *n * 2 : 1; }
        int leaf(volatile int *n) __asm__("_ZN4fuzz4leafIiEET_PVi");
        __attribute__((noinline)) int leaf(volatile int *n) { return twice(n) + twice(n + 1); }
        void _start(volatile int *n) { for (;;) *n = leaf(n) + twice(n); }
    """
    with tempfile.TemporaryDirectory() as directory:
        command = ["aarch64-linux-gnu-gcc", "-g", "-O1", "-nostdlib", *flags, "-oa.out", "-xc", "-"]
        subprocess.run(command, input=source.encode(), cwd=directory, check=True)
        return Path(directory, "a.out").read_bytes()


def before_image(config: Config, walker: Walker) -> bytes:
    """The start of an input to the fuzzer of images. The walker's ELF file follows it."""
    image = walker.images[0]
    case = _case(config, {image.address: b""}, raw_trace(walker, 0))
    return struct.pack("<BI", 0, image.file_offset) + _field(case)


def _go_images() -> Iterator[bytes]:
    for version, layout in itertools.product(MAGIC, LAYOUTS):
        with tempfile.TemporaryDirectory() as directory:
            walker, path = write_stripped(version, layout, Path(directory))
            yield before_image(Config("ete"), walker) + path.read_bytes()


def _images() -> Iterator[bytes]:
    yield from _go_images()
    for config, walker in _executions(["ete"]):
        yield before_image(config, walker) + walker.images[0].elf.data
    config, program = Config("ete"), _compiled("-static", "-fasynchronous-unwind-tables")
    (code,) = Elf(program, "a.out").code_segments()
    (entry,) = struct.unpack_from("<Q", program, 24)
    shared, module = _compiled("-shared", "-fPIC", "-Wl,-z,max-page-size=16"), _compiled("-c")
    for data, start in (program, entry), (shared, code.address + 0x300), (module, code.address):
        packets = PacketWriter(config)
        packets.sync()
        for _ in range(3):
            packets.address_with_context(Place(start), Context(0, True, 1))
            packets.atoms("EENENE")
        case = _field(_case(config, {code.address: b""}, packets.take()))
        yield from (struct.pack("<BI", is_debug, 0) + case + data for is_debug in (0, 1))


def _kernels() -> Iterator[bytes]:
    """As tests/fuzz/fuzz_kernel.c reads them: a file, memory, or both."""
    configs = Config("ete"), Config("ete", return_stack=True, speculation=8, mispredicts=True)
    for seed, config in enumerate(configs):
        linked, booted = random_kernel(seed), random_kernel(seed, {"booted", *FEATURES})
        run = KernelRun(random_kernel(seed, {"booted", *FEATURES, *KEYS}), config, seed)
        run.call(3, interrupts=0.01)
        run.walker.finish()
        memory = {image.address: image.code for image in (booted, run.walker.images[0])}
        case = _field(_case(config, memory, raw_trace(run.walker, 0)))
        for parts, offset in (2, linked.file_offset), (3, linked.file_offset), (1, 0):
            yield struct.pack("<BI", parts, offset) + case + linked.elf.data
        for parts in 6, 7:
            yield struct.pack("<BI", parts, 0) + case + assemble_module(random_code(seed, ()))


def _running_kernels() -> Iterator[bytes]:
    """As tests/fuzz/fuzz_kcore.c reads them."""
    text = 0xFFFF800080000000
    table = struct.pack("<iiqiiq", -16, -8, 64, -28, -8, 49)
    names = {0: "T _text", 8: "t f", 16: "D _etext", 48: "D __stop___jump_table"}
    kallsyms = "".join(f"{text + at:x} {name}\n" for at, name in names.items())
    kallsyms += f"{text + 16:x} D __start___jump_table\n1000 t g\t[m]\n1010 t prog\t[bpf]\n"
    for modules in b"", b"m 4096 0 - Live 0x1000 (O)\nn 8192 1 m, Loading 0x2000\n":
        kcore = core_file({text: bytes(16) + table, 0x1000: bytes(32)})
        yield _field(kallsyms.encode()) + _field(modules) + _field(kcore)


def _stack_samples() -> Iterator[bytes]:
    """As tests/fuzz/fuzz_unwind.c reads them: a chain of frame records through the program."""
    for config, walker in _executions(["ete"]):
        program = walker.images[0]
        case = _field(_case(config, _memory(walker), raw_trace(walker, 0)))
        returns = [at + 4 for at, kind in program.instructions.items() if "bl" in kind.text][:6]
        is_a64 = program.elf.machine == AARCH64
        layout, sp = "<QQ" if is_a64 else "<II", 0x7000
        step = struct.calcsize(layout)
        stack = b"".join(struct.pack(layout, sp + step * n, at) for n, at in enumerate(returns, 1))
        for mode in (0, 3) if is_a64 else (1, 2):
            registers = struct.pack("<5Q", program.address, sp, program.address + 4, sp, sp)
            samples = [struct.pack("<BH", mode, at) + registers + _field(stack) for at in (1, 600)]
            yield case + b"".join(samples)


def _requests() -> Iterator[bytes]:
    config, walker = next(_executions())
    program, thread = walker.images[0], {"pid": FIRST_TID, "tid": FIRST_TID}
    clock = {"shift": "0x1", "mult": "0x2", "zero": "0x0", "cycles": "0x0", "mask": "0xffffffff"}
    child = {"pid": 7, "tid": 7, "parent_pid": FIRST_TID, "parent_tid": FIRST_TID, "position": 1100}
    records = [
        mmap(program.path, program.address, len(program.code), 0) | thread,
        mmap("kernel", 0x1000, 64, 0) | {"anchor": "_text", "anchor_address": "0x1000"},
        {"type": "comm", "comm": "app", "exec": True} | thread,
        {"type": "switch_in", "cpu": 0, "position": 5} | thread,
        {"type": "switch_out", "cpu": 0, "position": 1500} | thread,
        {"type": "poke", "address": "0x1000"} | inline(b"\x1f\x20\x03\xd5"),
        {"type": "service", "pid": FIRST_TID, "service": "a.service"},
        {"type": "fork"} | child,
        {"type": "exit", "pid": 7, "tid": 7, "position": 1200},
    ]
    image = {"path": program.path, "format": "raw", "bytes": inline(program.code), "key": "k"}
    marks = {"sideband": 9000, "trace": 9000, "cpus": [{"cpu": 0, "trace": 9001}]}
    aux = {"format": "raw", "bytes": inline(raw_trace(walker, 0)), "cpu": 0, "position": 9000}
    stack = {"position": 1010, "callchain": [hex(program.address)] * 2} | thread
    feeding: list[tuple[str, Json]] = [
        ("OpenCapture", {"name": "a", "labels": {"k": "v"}, "clock": clock, "live": True}),
        ("AddUnits", {"id": 1, "units": [unit(config, 0)]}),
        ("AddSideband", {"id": 1, "records": records}),
        ("AddImage", {"id": 1, "symbols": [{"name": "f", "offset": 0, "size": 8}]} | image),
        ("AddStackSamples", {"id": 1, "samples": [stack]}),
        ("AddAux", {"id": 1, "truncated": True, "watermarks": marks} | aux),
        ("SetWatermarks", {"id": 1, "watermarks": marks}),
        ("SetWallClock", {"id": 1, "position": 5, "time": 1 << 60}),
        ("CloseCapture", {"id": 1}),
    ]
    chosen = {"capture": "a", "filter": {"pids": [100], "comms": ["app"], "symbols": ["f"]}}
    triggers = [
        {"type": "enter", "symbol": "f", "name": "in"},
        {"type": "slow", "symbol": "f", "duration": 1},
        {"type": "crash"},
        {"type": "loss"},
    ]
    endings: list[tuple[str, Json]] = [
        ("GetStatus", chosen),
        ("Subscribe", {"captures": [{"id": 1}, {"name": "b"}], "sets_pace": True}),
        ("AwaitClosing", {"after": 0}),
        ("ListDropped", {"after": 0}),
        ("GetStacks", chosen | {"naming": {"demangle": False, "srcline": True}}),
        ("GetProfile", chosen | {"parts": {"blocks": True, "edges": True}}),
        ("GetProfile", chosen | {"parts": {"time": True}, "sum": {"min_ppm": 9, "weight": "time"}}),
        ("GetProfile", {"sum": {"threads": "by_comm", "captures": True, "flat": True}}),
        ("Subscribe", chosen | {"itrace": "crg4l4i10", "lossless": True}),
        ("Observe", {"capture": "a", "stacks_at": 5, "filter": {"time_from": 1, "time_to": 9}}),
        ("org.varlink.service.GetInterfaceDescription", {"interface": "org.auxtrace"}),
        ("Subscribe", {"capture": "a", "history": True, "waits": True, "filter": {"last": 900}}),
        ("GetStacks", {"capture": "a", "at": 1100}),
        ("GetProfile", {"capture": "a", "filter": {"time_from": 1100, "inside": ["f"]}}),
        ("GetStatus", {"clips": True}),
        ("OpenView", {"capture": "a", "filter": {"time_to": 9000, "cpus": [0]}}),
        ("Clip", {"capture": "a", "time_from": 1100, "time_to": 9000, "name": "c"}),
        ("SaveCapture", {"capture": "a", "time_to": 9000}),
        ("DropCapture", {"captures": [{"id": 1}]}),
        ("Watch", {"capture": "a", "triggers": triggers, "before": 50, "after": 5, "count": 2}),
    ]
    part = {"table": "files", "columns": ["path", "build_id", "image"], "texts": ["/a"]}
    loading: list[tuple[str, Json]] = [
        ("OpenCapture", {"name": "a", "saved_version": 1, "timed": True}),
        ("AddSaved", {"id": 1, "part": part, "data": inline(struct.pack("<3q", 1, 0, 0))}),
        ("AddSaved", {"id": 1, "last": True}),
    ]
    keeping = [("OpenCapture", {"name": "a", "clock": clock, "keep_only": True}), *feeding[1:]]

    def message(method: str, parameters: Json) -> bytes:
        name = method if "." in method else f"org.auxtrace.{method}"
        call = {
            "method": name,
            "parameters": parameters,
            "more": method in ("Subscribe", "Observe", "OpenView", "SaveCapture", "Watch"),
        }
        return json.dumps(call, separators=(",", ":")).encode() + b"\0"

    for ending in endings:
        yield message(*ending)
        yield b"".join(message(*call) for call in (*feeding, ending))
    for calls in loading, [*keeping, ("Clip", {"capture": "a", "time_from": 1100})]:
        yield b"".join(message(*call) for call in calls)


def _recordings(symfs_owner: Path) -> Iterator[bytes]:
    """The last one leaves its images in symfs_owner/symfs."""
    names = ("thread-from-buffer", "wrapped-buffer", "thread-from-vmid", "fork-exec-exit")
    for name in names:
        scenario = Scenario.load(ROOT / f"tests/scenarios/{name}.scenario")
        for protocol in scenario.protocols:
            scenario.write(protocol, symfs_owner)
            yield (symfs_owner / "perf.data").read_bytes()


_SAVED_SCENARIOS = (
    "interworking",
    "thread-from-buffer",
    "two-libraries-without-timestamps",
    "wrap-overwrites-a-whole-cpu",
    "stacks/callback-from-missing-code",
    "stacks/go-signals",
    "stacks/hooked-returns",
    "stacks/longjmp",
    "stacks/nested-exceptions",
    "stacks/own-personality",
    "stacks/signal-user-only",
    "stacks/swapcontext",
)


def _without_filler(path: Path) -> bytes:
    """Drops the repeated syncs, which would take most of the time and of the mutations."""
    content = saved.SavedFile(path.read_bytes())
    trace = content.parts[content.parts.index(content.part("chunks")) + 1]
    rest, trace.data = trace.data, bytearray()
    for index, row in enumerate(content.rows("chunks")):
        size = row["bytes"]
        chunk, rest = re.sub(rb"(?s)(\0{11}\x80.{1,40}?)\1+", rb"\1", rest[:size]), rest[size:]
        content.set("chunks", index, bytes=len(chunk))
        trace.data += chunk
    return bytes(content)


def _saved_captures(programs: Path) -> Iterator[bytes]:
    """Most begin at a checkpoint in the middle of a scenario."""
    yield from map(_without_filler, sorted((ROOT / "tests/inputs/saved").glob("*.auxtrace")))
    client = Client(programs / "auxtrace")
    with Daemon(programs / "auxtraced", saved.CONFIG) as daemon:
        for name in _SAVED_SCENARIOS:
            text = (ROOT / f"tests/scenarios/{name}.scenario").read_text()
            events = saved.events_of(text)
            events.insert(len(events) // 2, saved.CHECKPOINT)
            protocol = Scenario(text).protocols[-1]
            with tempfile.TemporaryDirectory() as temporary:
                directory = Path(temporary)
                span = saved.write_with_checkpoint(
                    saved.with_events(text, events), protocol, directory
                )
                if "timestamps" in name:
                    span = ""
                yield _without_filler(saved.save_span(client, daemon, directory, span))


def _files_in(directory: str) -> bytes:
    files = sorted(Path(directory).iterdir())
    return b"".join(b"@@file %s\n%s" % (f.name.encode(), f.read_bytes()) for f in files)


def _snapshots() -> Iterator[bytes]:
    for config, walker in list(_executions())[2:4]:
        with tempfile.TemporaryDirectory() as directory:
            buffers = buffers_of(config, chunks_of(walker))
            write_snapshot(Path(directory), config, buffers, _memory(walker))
            yield _files_in(directory)
    for config, image, trace in _boards():
        elf = b"@@file elf\n" + image.elf.data
        yield elf + b"@@file core\nm7@@file bare\n" + trace
        yield elf + b"@@file trace-id\n2@@file bare\n" + through_port(format_frames([(2, trace)]))
        with tempfile.TemporaryDirectory() as directory:
            buffers = buffers_of(config, [(0, trace)])
            write_snapshot(Path(directory), config, buffers, {image.address: image.code})
            with open(Path(directory, "cpu_0.ini"), "a") as ini:
                ini.write("[dump_elf]\nfile=elf\n")
            yield elf + _files_in(directory)


def _answers() -> Iterator[bytes]:
    """A sample and a profile, each alone and in its reply."""
    place = {"ip": "0x10", "sym": 'a"\\\U0001f600', "symoff": 4, "dso": None}
    frame = place | {"inlined": [{"sym": "b", "srcline": "b.c:1"}]}
    sample = {"type": "branch", "time": 10**10, **place, "flags": ["call"], "callchain": [frame]}
    tree = {"tid": 1, "parents": [-1, 0], "functions": [0, 0], "calls": "0,1", "unrooted": [0]}
    tree |= {"nanoseconds": [3, 1234567], "hidden_parents": [-1, 1], "hidden_nodes": [1, 2]}
    profile = {
        "labels": {"a": "b"},
        "images": [{"path": "/a", "segments": [{"offset": "0x0", "size": "0x8"}]}],
        "locations": [{"image": 0, "start": "0x4", "names": 0, "inlined": [{"sym": "b"}]}],
        "names": [{"signature": "f()", "aliases": ["g"]}],
        "threads": [tree | {"block_nodes": [1], "block_locations": [0]}],
        "edges": [{"image": 0, "ranges": [{"first": "0x4"}], "branches": [{"kind": "call"}]}],
    }
    for value in sample, profile, {"parameters": {"profiles": [profile], "status": {}}}:
        yield json.dumps(value).encode()
    line = json.dumps(sample, separators=(",", ":"))
    yield b'{"continues":true,"parameters":{"samples":[\n%s\n]}}' % line.encode()
    reply = {"parameters": {"shared": {"offset": 100, "size": len(line) + 1, "dropped": 0}}}
    yield f"{json.dumps(reply):99}\0{line}\n".encode()


_MAKERS: dict[str, Callable[[Path], Iterator[bytes]]] = {
    "batches": lambda _: _batches(),
    "frames": lambda _: _frames(),
    "image": lambda _: _images(),
    "kcore": lambda _: _running_kernels(),
    "kernel": lambda _: _kernels(),
    "key_values": lambda _: iter(
        [b"\xef\xbb\xbf[a]\r\nb = 'c' ; d\r\n# e\n", b'f(g:1)="h"\ni:\xc2\xa0j\rk']
    ),
    "opencsd": lambda _: _packets(),
    "perf": _recordings,
    "process_text": lambda _: iter(
        [b"0::/a.slice/b.service/docker-%064x.scope\n" % 1, b"1000 c f\r\n0x2000\t4 g h"]
    ),
    "replay": lambda _: _packets(),
    "request": lambda _: _requests(),
    "scanner": lambda _: _answers(),
    "snapshot": lambda _: _snapshots(),
    "spelling": lambda _: iter(
        [b"get(const char *a)\nget(char const*)", b"a<b>::operator<\nc.cold"]
    ),
    "unwind": lambda _: _stack_samples(),
}
HARNESSES = tuple(sorted((*_MAKERS, "saved")))


def write_seeds(harness: str, directory: Path, programs: Path = PROGRAMS) -> list[Path]:
    """Fills directory/seeds. The images that they name, if any, go in directory/symfs."""
    (directory / "seeds").mkdir(parents=True, exist_ok=True)
    paths = []
    seeds = _saved_captures(programs) if harness == "saved" else _MAKERS[harness](directory)
    for index, seed in enumerate(seeds):
        paths.append(directory / "seeds" / str(index))
        paths[-1].write_bytes(seed)
    return paths


def findings(harness: str) -> list[Path]:
    """Inputs that once broke the harness."""
    return sorted((ROOT / "tests/fuzz/findings").glob(f"{harness}-*"))
