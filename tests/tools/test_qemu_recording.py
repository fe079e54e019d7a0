"""Records real programs under QEMU, and holds OpenCSD and auxtrace against QEMU's own log."""

import hashlib
import json
import subprocess
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from support.tiers import slow
from testbed.client import Client, recording
from testbed.paths import ROOT
from tracegen import readback
from tracegen.config import Config
from tracegen.lister import Stream, decode_snapshot
from tracegen.perfdata import Record
from tracegen.snapshot import Buffer, write_snapshot
from tracegen.truth import Branch, Break, Element, Range, taken_branches

PROGRAMS = ROOT / "examples/programs"


class Recorded(NamedTuple):
    directory: Path
    protocol: str
    cpus: int

    def truth(self, *fields: str) -> dict[int, Any]:
        threads = json.loads((self.directory / "truth.json").read_text())["threads"]
        return {thread["tid"]: [thread[field] for field in fields] for thread in threads}


def compile_program(source: Path, directory: Path, *flags: str) -> Path:
    program = directory / source.stem
    command = ["aarch64-linux-gnu-gcc", "-O2", "-pthread", str(source), *flags]
    subprocess.run([*command, "-o", str(program)], check=True)
    return program


def compile_text(text: str, directory: Path, *flags: str, name: str = "program") -> Path:
    headers = "dlfcn pthread signal stdlib sys/mman unistd".split()
    source = directory / f"{name}.c"
    source.write_text("".join(f"#include <{header}.h>\n" for header in headers) + text)
    return compile_program(source, directory, *flags)


def run_record_command(directory: Path, *arguments: object) -> "subprocess.CompletedProcess[str]":
    command = [str(word) for word in (ROOT / "tools/record", "-o", directory, *arguments)]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)


def record(
    program: Path, *arguments: object, protocol: str = "etm4", cpus: int = 2, form: str = ""
) -> Recorded:
    options = ["--cpus", cpus, *(["--ete"] if protocol == "ete" else []), *form.split()]
    result = run_record_command(program.parent, *options, "--", program, *arguments)
    assert result.returncode == 0, result.stderr
    return Recorded(program.parent, protocol, cpus)


@pytest.fixture(scope="module", params=["etm4", *slow("ete")])
def demo(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Recorded:
    program = compile_program(PROGRAMS / "demo.c", tmp_path_factory.mktemp("demo"))
    return record(program, protocol=request.param)


def decode_with_opencsd(recorded: Recorded) -> dict[int, Stream]:
    """Uses nothing but the files that tools/record wrote."""
    data, symfs = recorded.directory / "perf.data", recorded.directory / "symfs"
    memory = {
        start: (symfs / path.lstrip("/")).read_bytes()[offset:][:size]
        for start, size, offset, path in readback.mappings(data)
    }
    config = Config(recorded.protocol)
    buffers = [Buffer(f"ring{cpu}", [cpu], ring) for cpu, ring in readback.rings(data).items()]
    if config.framed:  # whichever CPU drains the shared sink gets the trace of all
        trace = b"".join(trace for _, trace in readback.buffers(data))
        buffers = [Buffer("sink", range(recorded.cpus), trace)]
    write_snapshot(recorded.directory / "snapshot", config, buffers, memory)
    return decode_snapshot(recorded.directory / "snapshot", buffers)


def in_time_order(streams: Iterable[Stream]) -> list[Element]:
    """Merges CPUs: each unbroken piece of trace goes by the timestamp at its start."""
    pieces = []
    for stream in (stream for stream in streams if stream.elements):
        breaks = [index for index, element in enumerate(stream.elements) if element == Break()]
        starts = [0, *(index + 1 for index in breaks)]
        for start, end in zip(starts, [*breaks, len(stream.elements)]):
            latest = bisect_right(stream.timestamps, start, key=lambda stamp: stamp[0]) - 1
            pieces.append((stream.timestamps[latest][1], stream.elements[start:end]))
    pieces.sort(key=lambda piece: piece[0])
    return [element for _, elements in pieces for element in (*elements, Break())]


def branch_summary(branches: Iterable[Branch]) -> dict[int | None, list[object]]:
    lines = defaultdict(list)
    for tid, source, target in branches:
        lines[tid].append(b"%x %x\n" % (source, target))
    return {tid: [len(x), hashlib.sha256(b"".join(x)).hexdigest()] for tid, x in lines.items()}


def assert_opencsd_finds_the_truth(recorded: Recorded) -> None:
    elements = in_time_order(decode_with_opencsd(recorded).values())
    counts: Counter[int | None] = Counter()
    for element in elements:
        if isinstance(element, Range):
            counts[element.tid] += element.instructions
    assert {tid: [count] for tid, count in counts.items()} == recorded.truth("instructions")
    assert branch_summary(taken_branches(elements)) == recorded.truth("branches", "branches_sha256")


def query(auxtrace: Client, recorded: Recorded, decoder: str, *arguments: str) -> list[Any]:
    return auxtrace.json(*arguments, "-i", *recording(recorded.directory), "--decoder", decoder)


@pytest.mark.slow
def test_opencsd_decodes_the_demo_to_the_truth(demo: Recorded) -> None:
    assert_opencsd_finds_the_truth(demo)


def test_the_demo_has_two_threads_and_several_buffers(demo: Recorded) -> None:
    counts = Counter(kind for kind, _ in readback.records(demo.directory / "perf.data"))
    assert list(demo.truth()) == [1000, 1001]
    assert (counts[Record.FORK], counts[Record.EXIT]) == (1, 2)
    assert counts[Record.FINISHED_ROUND] >= 3 and counts[Record.AUX] >= 3


@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
def test_auxtrace_status_equals_the_truth(demo: Recorded, decoder: str, auxtrace: Client) -> None:
    (status,) = query(auxtrace, demo, decoder, "status")
    truth = json.loads((demo.directory / "truth.json").read_text())
    threads = {t["tid"]: [t["instructions"]] for t in status["threads"] if t["instructions"]}
    assert threads == demo.truth("instructions")
    assert status["instructions"] == truth["instructions"]
    assert status["branches"] == truth["branches"]
    assert status["missing_images"] == []


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
def test_auxtrace_branches_equal_the_truth(demo: Recorded, decoder: str, auxtrace: Client) -> None:
    branches = [
        Branch(sample["tid"], int(sample["ip"], 16), int(sample["addr"], 16))
        for sample in query(auxtrace, demo, decoder, "samples", "--itrace=b")
        if sample["type"] == "branch" and not {"trace_begin", "trace_end"} & set(sample["flags"])
    ]
    assert branch_summary(branches) == demo.truth("branches", "branches_sha256")


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["etm4", "ete"])
@pytest.mark.parametrize("form", ["", "--sample-cpu --perf 6.1", "-a --timestamp-period 0"])
def test_every_form_decodes_to_the_truth(
    form: str, protocol: str, auxtrace: Client, tmp_path: Path
) -> None:
    program = compile_program(PROGRAMS / "workload.c", tmp_path, "-static")
    recorded = record(program, 1, 3, protocol=protocol, form=form)
    (status,) = query(auxtrace, recorded, "auto", "status")
    threads = {t["tid"]: [t["instructions"]] for t in status["threads"] if t["instructions"]}
    assert threads == recorded.truth("instructions")
    assert {reason for reason, count in status["gaps"].items() if count} <= {"filter", "stopped"}


@pytest.mark.slow
def test_the_demo_is_a_followed_task_with_dense_timestamps(demo: Recorded) -> None:
    records = list(readback.records(demo.directory / "perf.data"))
    copies = [body for kind, body in records if kind == Record.AUXTRACE]
    assert {int.from_bytes(body[28:32], "little") for body in copies} == {1000}
    assert {Record.SWITCH, Record.SWITCH_CPU_WIDE} & dict(records).keys() == {Record.SWITCH}
    timestamps = sum(len(stream.timestamps) for stream in decode_with_opencsd(demo).values())
    instructions = sum(count for (count,) in demo.truth("instructions").values())
    assert 10 <= instructions / timestamps < 20


@pytest.mark.slow
def test_static_program_with_more_threads_than_cpus(tmp_path: Path) -> None:
    recorded = record(compile_program(PROGRAMS / "workload.c", tmp_path, "-static"), 1, 3)
    assert len(recorded.truth()) == 3
    assert_opencsd_finds_the_truth(recorded)


def test_truth_of_a_program_short_enough_to_count(tmp_path: Path) -> None:
    source = tmp_path / "count.s"
    loop = "mov x0, #3; 1: subs x0, x0, #1; isb; b.ne 1b"
    source.write_text(f".global _start; _start: {loop}; mov x8, #93; svc #0\n")
    recorded = record(compile_program(source, tmp_path, "-static", "-nostdlib", "-Ttext=0x500000"))
    digest = hashlib.sha256(b"50000c 500004\n" * 2).hexdigest()
    assert recorded.truth("instructions", "branches", "branches_sha256") == {1000: [12, 2, digest]}
    assert_opencsd_finds_the_truth(recorded)


def test_one_thread_gives_the_same_recording_each_time(tmp_path: Path) -> None:
    text = "volatile int v; int main(void) { for (int i = 0; i < 30000; i++) v += i % 3; }"
    program = compile_text(text, tmp_path, "-static")
    assert len({(record(program).directory / "perf.data").read_bytes() for _ in range(3)}) == 1


def test_threads_that_come_and_go_and_a_late_library(tmp_path: Path) -> None:
    compile_text("void *run(void *x) { return x; }", tmp_path, "-shared", "-fPIC", name="plugin")
    text = """
        static volatile int spins;
        static void *spin(void *unused) { for (;;) spins++; }
        int main(void) {
            pthread_t thread;
            void *run = dlsym(dlopen("./plugin", RTLD_NOW), "run");
            for (int i = 0; i < 3; i++) {
                pthread_create(&thread, NULL, run, NULL);
                pthread_join(thread, NULL);
            }
            pthread_create(&thread, NULL, spin, NULL);
            while (spins < 100) continue;
        }
    """
    recorded = record(compile_text(text, tmp_path, "-no-pie"), protocol="ete", cpus=1)
    assert len(recorded.truth()) == 5
    assert_opencsd_finds_the_truth(recorded)


@pytest.mark.parametrize("protocol", ["etm4", "ete"])
@pytest.mark.parametrize(
    "code, instructions, branches",
    [("ldr x1, [x0]", 2, 0), ("str x1, [x0]", 2, 0), ("blr x0", 3, 1)],
    ids=["load", "store", "fetch"],
)
def test_a_fault_ends_the_trace_before_the_instruction_that_did_not_run(
    code: str, instructions: int, branches: int, protocol: str, tmp_path: Path
) -> None:
    source = tmp_path / "fault.s"
    source.write_text(f".global _start; _start: mov x0, #0; ldr x1, [sp]; {code}; nop; svc #0\n")
    program = compile_program(source, tmp_path, "-static", "-nostdlib")
    recorded = record(program, protocol=protocol, form="--faults")
    assert recorded.truth("instructions", "branches") == {1000: [instructions, branches]}
    elements = in_time_order(decode_with_opencsd(recorded).values())
    assert sum(e.instructions for e in elements if isinstance(e, Range)) == instructions
    assert [kind for kind, _ in readback.records(tmp_path / "perf.data")].count(Record.EXIT) == 1


def test_a_raised_signal_is_no_fault(tmp_path: Path) -> None:
    program = compile_text("int main(void) { raise(SIGSEGV); }", tmp_path, "-static")
    result = run_record_command(tmp_path, "--faults", "--", program)
    assert result.returncode == 1
    assert "killed by signal 11" in result.stderr


@pytest.mark.parametrize(
    "body, message",
    [
        ("fork();", "the program forks"),
        ('execl("absent", "absent", NULL);', "the program calls exec"),
        ("signal(SIGUSR1, exit); raise(SIGUSR1);", "the program handles a signal"),
        ("raise(SIGKILL);", "killed by signal 9"),
        ("return *(volatile int *)8;", "recorded only with --faults"),
        (
            "unsigned *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);"
            "*code = 0xd65f03c0; ((void (*)(void))code)();",
            "generated or modified code",
        ),
    ],
    ids=["fork", "exec", "signal handler", "killed", "fault", "generated code"],
)
def test_what_cannot_be_traced_is_refused(body: str, message: str, tmp_path: Path) -> None:
    program = compile_text(f"int main(void) {{ {body} }}", tmp_path, "-static")
    result = run_record_command(tmp_path, "--", program)
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "perf.data").exists()


@pytest.mark.parametrize(
    "contents, message",
    [
        (b"#!/bin/sh\n", "is not an ELF file"),
        (b"\x7fELF\x02", "is cut short"),
        (b"\x7fELF\x02" + bytes(59), "is not an AArch64 program"),
    ],
    ids=["script", "short", "other machine"],
)
def test_a_file_of_the_wrong_kind_is_named(contents: bytes, message: str, tmp_path: Path) -> None:
    (tmp_path / "file").write_bytes(contents)
    result = run_record_command(tmp_path, "--", "file")
    assert (result.returncode, result.stderr) == (1, f"record: file {message}\n")
