"""Arm snapshot directories."""

import random
import re

import pytest

from common import INSTRUCTIONS, PROGRAM, USER_INSTRUCTIONS, assert_no_crash, damaged, missing
from tracegen.config import Config
from tracegen.scenario import Scenario
from tracegen.snapshot import buffers_of, write_snapshot


def make_snapshot(directory, protocol):
    walker = Scenario(PROGRAM.replace("buffer; drain", "")).run(protocol)
    config, (excerpt,) = Config(protocol=protocol), walker.excerpts
    write_snapshot(directory, config, buffers_of(config, excerpt.chunks), excerpt.memory)
    return directory


@pytest.fixture
def snapshot(tmp_path):
    return make_snapshot(tmp_path / "board", "etm4")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


@pytest.mark.parametrize("protocol, sink", [("etm4", "ETR"), ("ete", "TRBE_0")])
@pytest.mark.parametrize("member", [".", "snapshot.ini"])
def test_a_snapshot_decodes(decode, tmp_path, protocol, sink, member):
    status = decode(make_snapshot(tmp_path / "board", protocol) / member)
    assert (status["capture"], status["instructions"]) == ("board", INSTRUCTIONS)
    streams = [(stream["sink"], stream["trace_id"], stream["cpu"]) for stream in status["streams"]]
    assert streams == [(sink, 0x10, 0)]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: re.sub(r"(?m)^(\[.*\]|\w+=|(class|format)=.*)", lambda m: m[0].upper(), text),
        lambda text: text.replace("type=ETM4", "type=etm4.1"),
        lambda text: re.sub(r"(?m)^(\w+)=(.*)", r"  \1 = \2  ; why", text),
        lambda text: f"# {'long ' * 2000}\n; comment\n{text}",
        lambda text: re.sub(r"(?m)^(TRC\w+)", r"\1(id:0x4,size:32)", text),
        lambda text: re.sub(r"(?m)^(TRC\w+)", r"\1(0x004)", text),
        lambda text: re.sub(r"(dump|device)\d+", r"\1", text),
        lambda text: re.sub(r"=(0x\w+)", lambda m: f"={int(m[1], 16)}", text),
        lambda text: re.sub(r"(?m)^length=.*", "", text),
        lambda text: text.replace("file=", "file=.\\"),
        lambda text: text.replace("file=", "file=C:\\Users\\me\\"),
        lambda text: re.sub(r"\w+\.(ini|bin)", lambda m: m[0].swapcase(), text),
        lambda text: re.sub(r"=(.+)", r'="\1"', text),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("buffers=ETR", "buffers=ETR,"),
    ],
)
def test_ini_files_as_people_save_them(decode, snapshot, change):
    before = [path.read_bytes() for path in snapshot.glob("*.ini")]
    for path in snapshot.glob("*.ini"):
        changed = change(path.read_text())
        path.write_bytes(changed if isinstance(changed, bytes) else changed.encode())
    assert before != [path.read_bytes() for path in snapshot.glob("*.ini")]
    assert decode(snapshot)["instructions"] == INSTRUCTIONS


def test_damaged_utf_16_is_refused_with_its_cause(run, snapshot):
    path = snapshot / "trace.ini"
    path.write_bytes(path.read_text().encode("utf-16") + b"\x00\xdc")
    assert "trace.ini: damaged UTF-16" in run("status", "-i", snapshot, status=1).stderr


def test_raw_trace_needs_no_trace_id(decode, tmp_path):
    snapshot = make_snapshot(tmp_path / "board", "ete")
    (source,) = (path for path in snapshot.glob("*.ini") if "TRCTRACEIDR" in path.read_text())
    source.write_text(re.sub(r"(TRCTRACEIDR.*)=.*", r"\1=0", source.read_text()))
    status = decode(snapshot)
    assert (status["streams"][0]["trace_id"], status["instructions"]) == (0, INSTRUCTIONS)


@pytest.mark.parametrize("stray, copies", [(b"", 1), (b"\x02" * 6, 2)])
def test_a_dstream_capture_has_syncs_and_footers_among_its_frames(decode, snapshot, stray, copies):
    frame_sync, halfword_sync = b"\xff\xff\xff\x7f", b"\xff\x7f"
    frames = re.findall(b"(.{6})(.{10})", (snapshot / "ETR.bin").read_bytes(), re.S)
    whole = b"".join(frame_sync * 40 + head + halfword_sync + tail for head, tail in frames)
    port = b"\x21" * 35 + (whole + stray) * copies
    blocks = [port[at : at + 504] for at in range(0, len(port), 504)]
    assert len(blocks) > 1
    (snapshot / "ETR.bin").write_bytes((b"\x21" * 8).join(blocks))
    edit(snapshot / "trace.ini", "=coresight", "=dstream_coresight")
    status = decode(snapshot)
    assert status["instructions"] == INSTRUCTIONS * copies
    assert status["gaps"].get("truncated", 0) == copies - 1


def test_a_buffer_may_be_in_several_files(decode, snapshot):
    data = (snapshot / "ETR.bin").read_bytes()
    (snapshot / "a.bin").write_bytes(data[:37])
    (snapshot / "b.bin").write_bytes(data[37:])
    edit(snapshot / "trace.ini", "ETR.bin", "a.bin, b.bin")
    assert decode(snapshot)["instructions"] == INSTRUCTIONS


def test_dumps_may_be_parts_of_a_file_and_the_first_wins(decode, snapshot):
    program, kernel = (path.read_bytes() for path in sorted(snapshot.glob("memory_*.bin")))
    (snapshot / "all.bin").write_bytes(bytes(64) + program + kernel)
    core = snapshot / "cpu_0.ini"
    edit(core, "memory_400000.bin", "all.bin\noffset=64")
    edit(core, "memory_ffff800080000000.bin", f"all.bin\noffset={64 + len(program)}")
    core.write_text(core.read_text() + "[dump9]\nfile=all.bin\naddress=0x400000\nlength=64\n")
    assert decode(snapshot)["instructions"] == INSTRUCTIONS


def test_a_missing_dump_is_named(decode, snapshot):
    (snapshot / "memory_ffff800080000000.bin").unlink()
    status = decode(snapshot)
    assert missing(status) == ["memory_ffff800080000000.bin"]
    assert status["instructions"] == USER_INSTRUCTIONS


def test_the_cores_type_gives_the_profile(run, relay, snapshot):
    edit(snapshot / "cpu_0.ini", "ARM-AA64", "Cortex-R52")
    with relay:
        run("push", snapshot, "--socket", relay.path)
    assert relay.parameters("AddUnits")[0]["units"][0]["profile"] == "r"


@pytest.mark.parametrize(
    "file, old, new, cause",
    [
        ("snapshot.ini", "cpu_0.ini", "gone.ini", "gone.ini: No such file"),
        ("snapshot.ini", "metadata=", "other=", "snapshot.ini: the snapshot holds no trace"),
        ("snapshot.ini", "version=1.0", "version", "snapshot.ini: line 2"),
        ("snapshot.ini", "version", "v\0e\0", "UTF-16"),
        ("trace.ini", "ETR.bin", "gone.bin", "gone.bin: No such file"),
        ("snapshot.ini", "cpu_0.ini", "", "line 5: device0 names no file"),
        ("trace.ini", "etm4_0=ETR", "etm4_0=ETF", "no buffer is named 'ETF'"),
        ("etm4_0.ini", "name=etm4_0", "name=other", "no device is named 'etm4_0'"),
        ("trace.ini", "file=ETR.bin", "file=", "file is empty"),
        ("cpu_0.ini", "length=", "length\u00a0=", "no-break space"),
        ("trace.ini", "coresight", "dstream", "'dstream'"),
        ("trace.ini", "[ETR]", "[ETB]", "[ETR] is missing"),
        ("etm4_0.ini", "TRCIDR2", "TRCIDR3", "etm4_0.ini: [regs] has no TRCIDR2"),
        ("etm4_0.ini", "type=ETM4", "type=STM", "no buffer holds instruction trace"),
        ("cpu_0.ini", "address=0x", "address=0y", "address is '0y400000'"),
    ],
)
def test_a_wrong_snapshot_is_refused_with_its_cause(run, snapshot, file, old, new, cause):
    edit(snapshot / file, old, new)
    assert cause in run("status", "-i", snapshot, status=1).stderr


def test_random_damage_to_a_snapshot_never_crashes(run, snapshot):
    generator = random.Random(1)
    for path in sorted(snapshot.glob("*.ini")) * 15:
        original = path.read_bytes()
        path.write_bytes(damaged(original, generator).replace(b"\0", b"9"))
        assert_no_crash(run("samples", "-i", snapshot, status=None))
        path.write_bytes(original)
