"""What the tests of a kernel that rewrites itself share."""

import os
import struct
from pathlib import Path

from forms import BUILD_IDS, PerfFile, padded, record
from tracegen.elf import core_file
from tracegen.images import KERNEL_ADDRESS
from tracegen.perfdata import Record
from tracegen.truth import taken_branches

MODULE_ADDRESS = KERNEL_ADDRESS - 0x100000


def finish(run, vmlinux=None):
    """Writes the recording, with no build IDs and only this vmlinux, and returns its content."""
    run.walker.finish()
    run.walker.write(Path())
    os.remove("symfs/vmlinux")
    if vmlinux:
        Path("symfs/vmlinux").write_bytes(vmlinux.elf.data)
    content = PerfFile(Path("perf.data").read_bytes())
    del content.features[BUILD_IDS]
    Path("perf.data").write_bytes(content.as_file())
    return content


def kernel_record(kind, body, time=1):
    return record(kind, padded(body) + struct.pack("<iiQQQ", 0, 0, time, 0, 2), misc=1)


def add_module(content, path, size):
    body = struct.pack("<iiQQQ", -1, 0, MODULE_ADDRESS, size, 0) + path.encode() + b"\0"
    content.records.insert(content.index(Record.ITRACE_START), kernel_record(Record.MMAP, body))
    Path("perf.data").write_bytes(content.as_file())


def write_kcore(kernel, modules=None, size=None, symbols=""):
    """In proc/, in place. `modules` are images by name; `size` cuts the kernel's text short."""
    modules = modules or {}
    memory = {kernel.address: kernel.code[:size]}
    memory |= {image.address: image.code for image in modules.values()}
    owners = {"": kernel} | {f"\t[{name}]": image for name, image in modules.items()}
    symbols += "".join(
        f"{address:x} t {label}{owner}\n"
        for owner, image in owners.items()
        for label, address in image.labels.items()
        if address - image.address < len(memory[image.address])
    )
    listed = "".join(
        f"{name} {len(image.code)} 0 - Live {image.address:#x}\n"
        for name, image in modules.items()
        if name != "bpf"
    )
    os.makedirs("proc", exist_ok=True)
    files = {"kcore": core_file(memory), "kallsyms": symbols.encode(), "modules": listed.encode()}
    for name, data in files.items():
        with open(os.open(f"proc/{name}", os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(data)
            file.truncate()


def true_branches(run):
    branches = taken_branches(run.walker.truth[0])
    return [(branch.source, branch.target) for branch in branches if branch.target]


def unbroken_pieces(samples):
    """The branches between one loss and the next, without exception entries."""
    found = [[]]
    for sample in samples:
        flags = set(sample.get("flags", ()))
        if sample["type"] == "gap" and sample["lost"]:
            found.append([])
        elif sample["type"] == "branch" and not (
            "call" in flags and flags & {"syscall", "interrupt"}
        ):
            edge = int(sample["ip"], 16), int(sample["addr"], 16)
            found[-1] += [edge] if all(edge) else []
    return found


def share_decoded(samples, run):
    """Asserts that each piece ran just so, after the one before. Gives the share reported."""

    def text(edges):
        return "".join(f"{source:x}>{target:x} " for source, target in edges)

    truth, at = text(true_branches(run)), 0
    for piece in unbroken_pieces(samples):
        at = truth.find(text(piece), at)
        assert at >= 0, f"this never ran: {text(piece)}"
        at += len(text(piece))
    return sum(map(len, unbroken_pieces(samples))) / len(true_branches(run))


def losses(samples):
    return {sample["reason"] for sample in samples if sample["type"] == "gap" and sample["lost"]}
