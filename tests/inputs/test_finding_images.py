"""How the files of programs and libraries are found, checked and sent."""

import base64
import ctypes
import mmap
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from common import (
    DATA_SECTION,
    INSTRUCTIONS,
    KERNEL_INSTRUCTIONS,
    PROGRAM,
    missing,
    objcopy,
    patched,
)
from forms import PerfFile, build_id_entry, renamed
from tracegen.config import Config
from tracegen.elf import Elf
from tracegen.perfdata import Origin, PerfData, Record
from tracegen.scenario import Scenario


def build_id_of(path):
    return Elf(Path(path).read_bytes(), path).build_id().hex()


def cache(image, root=".debug", content=None):
    """Puts a file in a build-ID cache, under the ID of an image in the symfs."""
    build_id = build_id_of(f"symfs/{image}")
    entry = Path(root, ".build-id", build_id[:2], build_id[2:])
    entry.mkdir(parents=True)
    (entry / "elf").write_bytes(content or Path("symfs", image).read_bytes())
    return build_id


OLD_PROGRAM = PROGRAM.replace("options", "options perf-6.1")


@pytest.fixture
def old_recording(tmp_path):
    """Its build IDs are in the header's table, so its mappings have room for inodes."""
    Scenario(OLD_PROGRAM).write("etm4", tmp_path)
    return tmp_path / "perf.data"


@pytest.fixture(params=["recording", "old_recording"])
def any_recording(request):
    return request.getfixturevalue(request.param)


def test_images_are_missing_without_help(decode, recording):
    status = decode(recording)
    assert sorted(missing(status)) == ["/bin/app", "[kernel.kallsyms]"]
    assert status["instructions"] == 0


def test_code_with_no_mapping_is_told_from_a_missing_file(decode, recording):
    assert "maps to nothing" not in decode(recording)["stderr"]
    content = PerfFile(recording.read_bytes()).mapped(Record.MMAP2, lambda _: [])
    recording.write_bytes(content.as_file())
    status = decode(recording, "--symfs", "symfs")
    assert f"{status['gaps']['missing_image']} gaps are at addresses that" in status["stderr"]


def test_a_table_of_build_ids_that_is_cut_off_is_named(decode, old_recording):
    data = old_recording.read_bytes()
    old_recording.write_bytes(data[: sum(struct.unpack_from("<QQ", data, DATA_SECTION))])
    assert "build IDs are missing" in decode(old_recording)["stderr"]


@pytest.mark.parametrize("root, options", [(".debug", []), ("other", ["--buildid-dir", "other"])])
def test_images_come_from_the_build_id_cache(decode, any_recording, root, options):
    cache("bin/app", root)
    cache("vmlinux", root)
    assert decode(any_recording, *options)["instructions"] == INSTRUCTIONS


def test_the_kernel_comes_from_its_option(decode, recording):
    os.rename("symfs/vmlinux", "kernel")
    assert missing(decode(recording, "--symfs", "symfs")) == ["[kernel.kallsyms]"]
    assert decode(recording, "--symfs", "symfs", "-k", "kernel")["instructions"] == INSTRUCTIONS


@pytest.mark.parametrize("impostor", ["symfs/vmlinux", "perf.data"])
def test_a_wrong_image_is_passed_over(decode, recording, tmp_path, impostor):
    build_id = cache("bin/app", content=(tmp_path / impostor).read_bytes())
    status = decode(recording, "--symfs", "symfs")
    assert re.search(f"warning: not using .*{build_id[2:]}/elf: ", status["stderr"])
    assert status["instructions"] == INSTRUCTIONS


def test_a_file_that_the_daemon_refuses_is_sent_once(decode, recording):
    content = PerfFile(recording.read_bytes()).mapped(Record.MMAP2, lambda data: [data] * 3)
    app, x86_64 = Path("symfs/bin/app"), 62
    app.write_bytes(patched(app.read_bytes(), 18, "<H", x86_64))
    said = decode("-", "--symfs", "symfs", piped=content.as_pipe())["stderr"]
    assert said.count("not Arm code") == 1


def test_a_fifo_is_no_image(decode, recording):
    os.remove("symfs/bin/app")
    os.mkfifo("symfs/bin/app")
    assert missing(decode(recording, "--symfs", "symfs")) == ["/bin/app"]


@pytest.mark.parametrize("name", ["absolute", "[sigpage]"])
def test_only_an_absolute_path_is_tried_without_symfs(decode, tmp_path, name):
    walker = Scenario(PROGRAM.replace("program app", "program app unannounced")).run("etm4")
    app = walker.images[0]
    (tmp_path / name).write_bytes(app.elf.data)
    path = str(tmp_path / name) if name == "absolute" else name
    walker.recording.perf.mmap2(Origin(100, 100), app.address, 4096, app.file_offset, path)
    walker.write(tmp_path)
    assert missing(decode("perf.data", "-k", "symfs/vmlinux")) == ([name] if path == name else [])
    assert missing(decode("perf.data", "-k", "symfs/vmlinux", "--symfs", ".")) == (
        [] if path == name else [path]
    )


def test_a_wrong_build_id_is_refused_with_both_named(decode, any_recording):
    traced, other = build_id_of("symfs/bin/app"), build_id_of("symfs/vmlinux")
    shutil.copy("symfs/vmlinux", "symfs/bin/app")
    status = decode(any_recording, "--symfs", "symfs")
    assert f"symfs/bin/app: its build ID is {other}, but {traced} was traced" in status["stderr"]
    assert missing(status) == ["/bin/app"]
    assert status["instructions"] == KERNEL_INSTRUCTIONS


@pytest.mark.parametrize(
    "place",
    [
        "symfs/.debug/.build-id/{id}/elf",
        "symfs/.build-id/{id}",
        "symfs/usr/lib/debug/.build-id/{id}",
        "symfs/usr/lib/.build-id/{id}",
        "symfs/app",
    ],
)
def test_the_build_id_finds_a_file_that_is_not_at_its_path(decode, recording, place):
    build_id = build_id_of("symfs/bin/app")
    os.renames("symfs/bin/app", place.format(id=f"{build_id[:2]}/{build_id[2:]}"))
    assert decode(recording, "--symfs", "symfs")["instructions"] == INSTRUCTIONS


@pytest.mark.parametrize("place", [".debug/.build-id/ab/{rest}/elf", "symfs/ab{rest}/app"])
def test_a_short_build_id_is_padded_in_old_caches_and_in_simpleperfs(decode, old_recording, place):
    Path("note").write_bytes(struct.pack("<III4s", 4, 8, 3, b"GNU") + b"\xab" * 8)
    objcopy("--update-section=.note.gnu.build-id=note", "symfs/bin/app")
    os.renames("symfs/bin/app", place.format(rest="ab" * 7 + "00" * 12))
    content = PerfFile(old_recording.read_bytes())
    content.features[2] = build_id_entry("/bin/app", b"\xab" * 8)
    old_recording.write_bytes(content.as_file())
    assert decode(old_recording, "--symfs", "symfs")["instructions"] == INSTRUCTIONS


def test_a_32_bit_task_does_not_get_the_64_bit_vdso(decode, old_recording):
    content = PerfFile(old_recording.read_bytes())
    content = content.mapped(Record.MMAP2, lambda data: [renamed(data, b"[vdso]")])
    old_recording.write_bytes(content.as_file())
    os.rename("symfs/bin/app", "symfs/[vdso]")
    assert missing(decode(old_recording, "--symfs", "symfs")) == ["[vdso32]"]
    os.rename("symfs/[vdso]", "symfs/[vdso32]")
    assert decode(old_recording, "--symfs", "symfs")["instructions"] == INSTRUCTIONS


def test_a_pipe_may_carry_build_ids(decode, old_recording):
    cache("bin/app")
    cache("vmlinux")
    piped = PerfFile(old_recording.read_bytes()).as_pipe(build_ids=True)
    assert decode("-", piped=piped)["instructions"] == INSTRUCTIONS


def split_off_symbols(link):
    objcopy("--only-keep-debug", "symfs/bin/app", "app.dbg")
    objcopy("--strip-all", *(["--add-gnu-debuglink=app.dbg"] if link else []), "symfs/bin/app")


@pytest.mark.parametrize(
    "place",
    [
        ".debug/.build-id/{id}/debug",
        "symfs/usr/lib/debug/.build-id/{id}.debug",
        "symfs/usr/lib/debug/bin/app.debug",
        "symfs/bin/app.dbg",
        "symfs/bin/.debug/app.dbg",
        "symfs/usr/lib/debug/bin/app.dbg",
    ],
)
def test_symbols_come_from_a_separate_debug_file(samples, recording, place):
    build_id, plain = build_id_of("symfs/bin/app"), samples(recording, "--symfs", "symfs")
    split_off_symbols(link=place.endswith(".dbg"))
    assert samples(recording, "--symfs", "symfs") != plain
    os.renames("app.dbg", place.format(id=f"{build_id[:2]}/{build_id[2:]}"))
    assert samples(recording, "--symfs", "symfs") == plain


def test_without_a_build_id_the_debug_links_checksum_decides(samples, decode, old_recording):
    content = PerfFile(old_recording.read_bytes())
    old_recording.write_bytes(content.as_pipe())
    plain = samples(old_recording, "--symfs", "symfs")
    objcopy("--remove-section=.note.gnu.build-id", "symfs/bin/app")
    split_off_symbols(link=True)
    os.rename("app.dbg", "symfs/bin/app.dbg")
    assert samples(old_recording, "--symfs", "symfs") == plain
    with open("symfs/bin/app.dbg", "ab") as file:
        file.write(b"changed")
    assert (
        "app.dbg: it is not the debug file of"
        in decode(old_recording, "--symfs", "symfs")["stderr"]
    )


def test_an_image_is_uploaded_once_until_it_changes(run, relay, recording):
    def uploads():
        with relay:
            result = run("push", recording, "--symfs", "symfs", "--socket", relay.path, "--base64")
        assert f"decoded {INSTRUCTIONS} instructions" in result.stdout
        return [call["path"] for call in relay.parameters("AddImage") if "bytes" in call]

    assert uploads() == ["[kernel.kallsyms]", "/bin/app"]
    assert uploads() == []
    objcopy("--strip-all", "symfs/bin/app")
    assert uploads() == ["/bin/app"]


@pytest.mark.parametrize("has_build_ids", [True, False])
def test_saved_code_is_a_symfs_for_another_machine(samples, run, old_recording, has_build_ids):
    if not has_build_ids:
        old_recording.write_bytes(PerfFile(old_recording.read_bytes()).as_pipe())
        objcopy("--remove-section=.note.gnu.build-id", "symfs/bin/app")
    plain = samples(old_recording, "--symfs", "symfs")
    split_off_symbols(link=True)
    os.rename("app.dbg", "symfs/bin/app.dbg")
    run("status", "-i", old_recording, "--symfs", "symfs", "--save-code", "code")
    shutil.rmtree("symfs")
    assert samples(old_recording, "--symfs", "code") == plain
    assert samples(old_recording, "--symfs", "code", "--save-code", "code") == plain
    assert samples(old_recording, "--symfs", "code") == plain


def test_a_recorded_path_cannot_lead_out_of_the_saved_code(run, old_recording):
    content = PerfFile(old_recording.read_bytes())
    content = content.mapped(Record.MMAP2, lambda data: [renamed(data, b"/../symfs/bin/app")])
    old_recording.write_bytes(content.as_file())
    run("status", "-i", old_recording, "--symfs", "symfs", "--save-code", "out/code")
    assert os.listdir("out") == ["code"]
    assert Path("out/code/symfs/bin/app").read_bytes() == Path("symfs/bin/app").read_bytes()


def test_code_that_cannot_be_saved_is_an_error(run, recording):
    result = run(
        "status", "-i", recording, "--symfs", "symfs", "--save-code", "perf.data", status=1
    )
    assert "cannot save the code: Not a directory" in result.stderr


# Processes that run on this machine.


@pytest.fixture
def contained(recording):
    """A process whose root directory is the symfs."""
    script = "import os, sys; os.chroot('symfs'); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        if not child.stdout.readline():
            pytest.skip("needs the right to chroot")
        yield child.pid


def with_inode(inode):
    content = PerfFile(Path("perf.data").read_bytes())
    return content.mapped(Record.MMAP2, lambda data: [patched(data, 48, "<Q", inode)])


def images_sent(run, relay, piped):
    with relay:
        run("push", "-", "--socket", relay.path, "--base64", piped=piped)
    calls = relay.parameters("AddImage")
    return [base64.b64decode(call["bytes"]["data"]) for call in calls if "bytes" in call]


def record_as(pid, inode):
    text = OLD_PROGRAM.replace("events", f"events\n    process {pid} app; switch {pid}")
    Scenario(text).write("etm4", Path())
    return with_inode(inode)


def test_a_containers_files_come_from_its_own_root(decode, contained):
    os.link("symfs/vmlinux", "vmlinux")
    content = record_as(contained, os.stat("symfs/bin/app").st_ino)
    assert decode("perf.data", "-k", "vmlinux")["instructions"] == INSTRUCTIONS
    assert decode("-", "-k", "vmlinux", piped=content.as_pipe())["instructions"] == INSTRUCTIONS
    stranger = record_as(contained, 1).as_pipe()
    assert missing(decode("-", "-k", "vmlinux", piped=stranger)) == ["/bin/app"]


def test_a_live_pipe_uses_this_machines_file_only_if_it_has_the_recorded_inode(decode, tmp_path):
    walker = Scenario(OLD_PROGRAM.replace("program app", "program app unannounced")).run("etm4")
    app, path = walker.images[0], tmp_path / "symfs/bin/app"
    walker.recording.perf.mmap2(Origin(100, 100), app.address, 4096, app.file_offset, str(path))
    walker.write(tmp_path)
    for inode, expected in (path.stat().st_ino, []), (1, [str(path)]):
        piped = with_inode(inode).as_pipe()
        assert missing(decode("-", "-k", "symfs/vmlinux", piped=piped)) == expected


def test_the_inode_decides_between_two_build_ids_of_one_path(decode, old_recording):
    for inode, expected in (os.stat("symfs/bin/app").st_ino, []), (1, ["/bin/app"]):
        content = with_inode(inode)
        content.features[2] += build_id_entry("/bin/app", b"\xab" * 20)
        Path("other.data").write_bytes(content.as_file())
        status = decode("other.data", "--symfs", "symfs")
        assert missing(status) == expected
        assert ("several files were at /bin/app" in status["stderr"]) == bool(expected)


def test_a_deleted_file_comes_from_the_process_that_maps_it(run, relay, recording):
    path = os.path.abspath("symfs/bin/app")
    inode, content = os.stat(path).st_ino, Path(path).read_bytes()
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 4096) as memory:
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        size = mmap.PAGESIZE
        os.remove(path)
        way = f"/proc/{os.getpid()}/map_files/{address:x}-{address + size:x}"
        if subprocess.run(["head", "-c0", way], capture_output=True).returncode != 0:
            pytest.skip("needs the right to open another process's mapped files")
        perf = PerfData(Config(), [0])
        perf.mmap2(Origin(os.getpid(), os.getpid()), address, size, 0, f"{path} (deleted)")
        perf.write(recording)
        for recorded, expected in (inode, [content]), (inode + 1, []):
            assert images_sent(run, relay, with_inode(recorded).as_pipe()) == expected
