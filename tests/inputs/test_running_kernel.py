"""A live pipe keeps up with a kernel that changes. Files in proc/ stand in for that kernel."""

import fcntl
import json
import struct
import subprocess
import termios
import time

import pytest

from common import SYMFS
from forms import KSYMBOL
from patching import (
    MODULE_ADDRESS,
    finish,
    kernel_record,
    losses,
    share_decoded,
    unbroken_pieces,
    write_kcore,
)
from support.tiers import slow
from testbed.daemon import wait_until
from testbed.varlink import TIMEOUT
from tracegen.images import assemble, assemble_kernel
from tracegen.patched_kernel import KernelRun

ROUNDS = 8
"""For each state of the kernel: enough for a change to be dated, with some to spare."""


def twins(is_on):
    """The trace cannot tell the branch from a taken CBZ, so only the memory can."""
    return f"{'b 1f' if is_on else 'nop'}; cbz x0, 1f; nop; 1: nop"


def loaded(name, is_on):
    return assemble(
        name, f"{name}_work: {twins(is_on)}; ret", address=MODULE_ADDRESS, role="kernel"
    )


def play_rounds(run, indirect=None):
    for _ in range(ROUNDS):
        run.call(4, indirect)
        run.play("buffer; drain")


@pytest.fixture
def pipe(run, auxtrace_path):
    """Pipes a recording round by round. changes[N] is called, and piped, before state N."""

    def is_drained(file):
        return fcntl.ioctl(file, termios.FIONREAD, bytes(4)) == bytes(4)

    def pipe(content, changes):
        command = auxtrace_path, "samples", "--json", "-i", "-", *SYMFS, "--kcore", "proc/kcore"
        with (
            open("samples", "w+") as output,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output) as child,
        ):
            child.stdin.write(content.pipe_start())
            for index, data in enumerate(content.rounds()):
                change = changes.get(index / ROUNDS)
                child.stdin.write(((change and change()) or b"") + data)
                child.stdin.flush()
                wait_until(lambda: is_drained(child.stdin), "the round is read")
                time.sleep(0.1 if index else 1)
            child.stdin.close()
            assert child.wait(TIMEOUT) == 0
            output.seek(0)
            return [json.loads(line) for line in output]

    return pipe


def branches_from(samples, address):
    return sum(source == address for piece in unbroken_pieces(samples) for source, _ in piece)


@pytest.mark.parametrize("with_vmlinux", [True, *slow(False)])
def test_a_rewritten_instruction_is_a_gap_and_then_known(pipe, with_vmlinux):
    off, on = (assemble_kernel(f"svc_vector: {twins(is_on)}; eret") for is_on in (False, True))
    run = KernelRun(off)
    for kernel in off, on, off:
        run.patch(kernel)
        play_rounds(run)
    content = finish(run, off if with_vmlinux else None)
    write_kcore(off)
    samples = pipe(content, {1: lambda: write_kcore(on), 2: lambda: write_kcore(off)})
    assert share_decoded(samples, run) > 0.6
    assert losses(samples) == {"unknown_patch"}
    site = off.labels["svc_vector"]
    assert 0 < branches_from(samples, site) < 4 * ROUNDS
    assert any(source == site + 4 for source, _ in unbroken_pieces(samples)[-1])


@pytest.mark.slow
def test_a_key_is_noticed_at_once_in_more_code_than_a_round_can_compare(pipe):
    def kernel(is_on):
        table = ".balign 8; 2: .long svc_vector - ., 1b - .; .quad _text - ."
        return assemble_kernel(f"svc_vector: {twins(is_on)}; eret\ntable: {table}")

    def write(image):
        table = image.labels["table"] + -image.labels["table"] % 8
        bounds = f"{table:x} D __start___jump_table\n{table + 16:x} D __stop___jump_table\n"
        write_kcore(image, symbols=bounds)
        with open("proc/kcore", "r+b") as file:  # the one segment's size
            file.seek(64 + 32)
            file.write(struct.pack("<Q", size))
            file.truncate(size + 4096)

    size, off = 96 << 20, kernel(False)
    run = KernelRun(off)
    for image in off, kernel(True):
        run.patch(image)
        play_rounds(run)
    content = finish(run)
    content.records = [
        data.replace(
            struct.pack("<QQ", off.address, len(off.code)), struct.pack("<QQ", off.address, size)
        )
        for data in content.records
    ]
    write(off)
    offset = 64 + 56 + 4

    def flip():
        with open("proc/kcore", "r+b") as file:
            file.seek(offset)
            file.write(kernel(True).code[4:8])

    samples = pipe(content, {1: flip})
    assert share_decoded(samples, run) > 0.6
    assert branches_from(samples, off.labels["svc_vector"]) > 0


@pytest.mark.slow
def test_modules_come_and_go_at_one_address(pipe):
    kernel = assemble_kernel("svc_vector: blr x1; eret\nidle: ret")
    first, second = loaded("first", False), loaded("second", True)
    run = KernelRun(kernel)
    play_rounds(run, kernel.labels["idle"])
    for module in first, second:
        run.patch(module)
        play_rounds(run, MODULE_ADDRESS)
    content = finish(run)
    write_kcore(kernel)
    changes = {
        1: lambda: write_kcore(kernel, {"first": first}),
        2: lambda: write_kcore(kernel, {"second": second}),
    }
    samples = pipe(content, changes)
    assert share_decoded(samples, run) > 0.7
    names = [(s["dso"], s["sym"]) for s in samples if s.get("flags") == ["return"]]
    assert names.count(("[first]", "first_work")) == 4 * ROUNDS
    assert names[-1] == ("[second]", "second_work")


@pytest.mark.slow
def test_a_bpf_program_is_read_when_it_is_announced_and_then_watched(pipe):
    kernel = assemble_kernel("svc_vector: blr x1; eret\nidle: ret")
    run = KernelRun(kernel)
    play_rounds(run, kernel.labels["idle"])
    loaded_at = run.walker.recording.now
    for is_on in False, True:
        run.patch(loaded("bpf", is_on))
        play_rounds(run, MODULE_ADDRESS)
    content = finish(run)
    write_kcore(kernel)

    def load(is_on):
        write_kcore(kernel, {"bpf": loaded("bpf", is_on)})
        body = struct.pack("<QIHH", MODULE_ADDRESS, 20, 1, 0) + b"bpf_work\0"
        return None if is_on else kernel_record(KSYMBOL, body, loaded_at)

    samples = pipe(content, {1: lambda: load(False), 2: lambda: load(True)})
    assert share_decoded(samples, run) > 0.7
    assert losses(samples) == {"unknown_patch"}
    assert branches_from(samples, MODULE_ADDRESS) > 0
    assert branches_from(samples, MODULE_ADDRESS + 4) > 0
