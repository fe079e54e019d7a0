"""perf.data files that are wrong, cut short or damaged."""

import gzip
import random
import shutil
import struct

import pytest

from common import (
    DATA_SECTION,
    INSTRUCTIONS,
    PROGRAM,
    assert_no_crash,
    damaged,
    info_offset,
    offsets_of,
    patched,
)
from forms import LOST, PerfFile, sample_record
from tracegen.config import Config
from tracegen.perfdata import Origin, PerfData, Record
from tracegen.scenario import Scenario


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda data: b"", "empty"),
        (lambda data: b"some text\n", "not a perf.data file"),
        (lambda data: b"\x7fELF" + data, "an ELF file"),
        (lambda data: b"BZh" + data, "bzip2"),
        (lambda data: bytes(257) + b"ustar" + data, "a tar archive"),
        (lambda data: data[7::-1] + data[8:], "big-endian"),
        (lambda data: data[:50], "cut short at offset 50"),
        (lambda data: data[:200], "cut short"),
        (lambda data: patched(data, 16, "<Q", 0), "header is damaged"),
        (lambda data: patched(data, info_offset(data), "<I", 99), "perf inject may have taken"),
        (lambda data: patched(data, info_offset(data) + 8, "<I", 1), "Intel PT"),
        (lambda data: patched(data, info_offset(data) + 8, "<I", 4), "Arm SPE"),
        (lambda data: patched(data, info_offset(data) + 16, "<Q", 3), "version 3"),
        (lambda data: patched(data, info_offset(data) + 24, "<I", 2), "damaged at trace unit 1"),
        (lambda data: patched(data, info_offset(data) + 40, "<Q", 7), "unknown kind 0x7"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(run, recording, change, cause):
    recording.write_bytes(change(recording.read_bytes()))
    message = run("status", "-i", recording, status=1).stderr
    assert f"{recording}: " in message
    assert cause in message


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("absent", "absent: No such file"),
        ("-", "standard input: the input is empty"),
        ("/dev/null", "not a regular file"),
        ("symfs", "no snapshot.ini"),
        ("perf.data --symfs absent", "--symfs absent: no such directory"),
        ("perf.data -k symfs", "--vmlinux symfs: no such file"),
    ],
)
def test_a_wrong_path_is_refused(run, recording, arguments, cause):
    assert cause in run("status", "-i", *arguments.split(), status=1).stderr


def test_the_capture_is_named_after_the_input(decode, recording, tmp_path):
    shutil.copy(recording, "boot.data")
    assert decode("boot.data")["capture"] == "boot.data"
    assert decode("perf.data")["capture"] == decode(".")["capture"] == tmp_path.name


@pytest.mark.parametrize("into_record", [0, 4, 20, 48])
def test_a_file_cut_in_its_records_decodes_what_came_before(decode, recording, into_record):
    data = recording.read_bytes()
    end = offsets_of(data, Record.AUXTRACE)[1] + into_record
    recording.write_bytes(data[:end])
    status = decode(recording, "--symfs", "symfs")
    assert f"cut short at offset {end}" in status["stderr"]
    assert status["instructions"] == INSTRUCTIONS // 2
    assert status["gaps"]["truncated"] == 1


def test_a_file_cut_in_its_trace_decodes_part_of_it(decode, recording):
    data = recording.read_bytes()
    recording.write_bytes(data[: offsets_of(data, Record.FINISHED_ROUND)[1] - 40])
    status = decode(recording, "--symfs", "symfs")
    assert INSTRUCTIONS // 2 < status["instructions"] < INSTRUCTIONS


def test_a_file_without_its_features_decodes_whole(decode, recording):
    data = recording.read_bytes()
    data = data[: sum(struct.unpack_from("<QQ", data, DATA_SECTION))]
    killed = patched(data, DATA_SECTION + 8, "<Q", 0)
    for content, warning in (data, "details of the machine are missing"), (killed, "no data size"):
        recording.write_bytes(content)
        status = decode(recording, "--symfs", "symfs")
        assert warning in status["stderr"]
        assert status["instructions"] == INSTRUCTIONS


def test_reading_stops_at_an_impossible_record(decode, recording):
    data = recording.read_bytes()
    offset = offsets_of(data, Record.FINISHED_ROUND)[0]
    recording.write_bytes(patched(data, offset + 6, "<H", 0))
    status = decode(recording, "--symfs", "symfs")
    assert f"damaged at offset {offset}" in status["stderr"]
    assert status["instructions"] == INSTRUCTIONS // 2


def test_short_and_lost_records_are_warnings(decode, tmp_path):
    walker = Scenario(PROGRAM).run("etm4")
    walker.recording.perf.record(Record.MMAP2, bytes(40))
    walker.recording.perf.kernel_record(LOST, struct.pack("<QQ", 1, 37), Origin())
    walker.write(tmp_path)
    status = decode("perf.data", "--symfs", "symfs")
    assert "too short for their type: 1" in status["stderr"]
    assert "dropped 37 records" in status["stderr"]
    assert status["instructions"] == INSTRUCTIONS


def test_a_recording_without_trace_still_opens(decode, tmp_path):
    PerfData(Config(), [0]).write(tmp_path / "perf.data")
    status = decode("perf.data")
    assert "holds no trace" in status["stderr"]
    assert status["instructions"] == 0


def test_a_recording_of_something_else_says_what_it_holds(run, recording):
    content = PerfFile(recording.read_bytes())
    content.records = [sample_record(Origin(7, 7, 1))] * 3
    content.features[12] = content.features[12].replace(b"cs_etm//", b"cycles:P")
    recording.write_bytes(content.as_file())
    for source, piped in (recording, b""), ("-", content.as_pipe()):
        message = run("status", "-i", source, status=1, piped=piped).stderr
        assert "no CoreSight trace, but 3 samples of cycles:P, dummy" in message


def test_a_packed_file_that_is_cut_short_is_decoded_up_to_there(decode, recording):
    data = recording.read_bytes()
    recording.write_bytes(gzip.compress(data, 0)[: offsets_of(data, Record.AUXTRACE)[1]])
    status = decode(recording, "--symfs", "symfs")
    assert "its gzip data is cut short at offset" in status["stderr"]
    assert status["instructions"] == INSTRUCTIONS // 2


def test_damaged_compressed_records_are_located(run, recording):
    data = PerfFile(recording.read_bytes()).compressed(81).as_file()
    offset = offsets_of(data, 81)[0]
    recording.write_bytes(patched(data, offset + 8, "<I", 0))
    assert f"damaged at offset {offset}: zstd says" in run("status", "-i", recording).stderr


@pytest.mark.parametrize("form", ["file", "compressed", "pipe"])
def test_random_damage_to_a_recording_never_crashes(run, recording, form):
    generator, content = random.Random(form), PerfFile(recording.read_bytes())
    data = content.compressed(83).as_file() if form == "compressed" else content.as_file()
    source = "-" if form == "pipe" else recording
    for _ in range(40):
        recording.write_bytes(damaged(content.as_pipe() if form == "pipe" else data, generator))
        piped = recording.read_bytes()
        assert_no_crash(run("samples", "-i", source, "--symfs", "symfs", status=None, piped=piped))
