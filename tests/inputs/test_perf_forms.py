"""Every form of a recording gives the samples of its plain form."""

import gzip
import lzma
import os
import struct
import threading
from pathlib import Path

import pytest

from common import DATA_SECTION, SYMFS, at, patched
from forms import (
    ATTRIBUTE,
    FIRST_MAPS,
    HW_ID,
    LOST,
    TRACING_DATA,
    compressed_records,
    kind_of,
    record,
    sample_record,
    zstd,
)
from tracegen.config import trace_id
from tracegen.perfdata import AuxFlag, Clock, Record
from two_cpus import CPUS, MIGRATING, write


@pytest.fixture
def of(samples):
    """The samples of a file with these bytes."""

    def of(data, **keywords):
        Path("other.data").write_bytes(data)
        return samples("other.data", *SYMFS, **keywords)

    return of


def with_metadata(content, version, block):
    """`block` turns a CPU's magic, number and parameters into the words of its block."""

    def change(data):
        words = list(struct.unpack(f"<{len(data) // 8 - 1}Q", data[8:]))
        head, rest = [words[0], version, *words[2:4]], words[4:]
        while rest:
            magic, cpu, count, *rest = rest
            head += block(magic, cpu, rest[:count])
            rest = rest[count:]
        return [record(Record.AUXTRACE_INFO, struct.pack(f"<{len(head)}Q", *head))]

    return content.mapped(Record.AUXTRACE_INFO, change)


def with_hardware_ids(content, value):
    """Version 2, whose metadata has only a wrong guess. Each ID follows its CPU's first start."""
    seen = set()

    def add_id(start):
        cpu = struct.unpack_from("<I", start, len(start) - 16)[0]
        ids = [] if cpu in seen else [record(HW_ID, struct.pack("<Q", value(cpu)) + start[16:])]
        seen.add(cpu)
        return [start, *ids]

    def block(magic, cpu, words):
        return [magic, cpu, len(words), words[0], 1 << 31 | 0x60 + cpu, *words[2:]]

    return with_metadata(content, 2, block).mapped(Record.ITRACE_START, add_id)


def as_snapshots(content):
    """AUX records give their ends, and each copy has all that its ring ever held."""
    history = {}

    def overwrite(data):
        offset, size, flags = struct.unpack_from("<3Q", data, 8)
        return [patched(data, 8, "<3Q", offset + size, size, flags | AuxFlag.OVERWRITE)]

    def from_the_start(data):
        offset, cpu = struct.unpack_from("<Q16xi", data, 16)
        history[cpu] = history.get(cpu, b"")[:offset] + data[48:]
        return [patched(data[:48], 8, "<QQ", len(history[cpu]), 0) + history[cpu]] * 2

    return content.mapped(Record.AUX, overwrite).mapped(Record.AUXTRACE, from_the_start)


def with_short_counter(content):
    """The trace holds only the low bits of the kernel's counter."""
    shift, mult, zero = Clock()
    cycles, mask = 1 << 40, (1 << 40) - 1
    body = struct.pack("<5Q2?6x", shift, mult, (zero - cycles // 2) % 2**64, cycles, mask, 1, 1)
    return content.mapped(Record.TIME_CONV, lambda _: [record(Record.TIME_CONV, body)])


def with_other_records(content):
    lost = record(LOST, struct.pack("<QQiiQQQ", 2, 5, 0, 0, 0, 2, 2))
    tracing_data = record(TRACING_DATA, struct.pack("<I4x", 16)) + b"\xff" * 16
    others = [lost, tracing_data, sample_record(at(0, tid=100)), record(200, bytes(8))]
    return content.mapped(Record.FINISHED_ROUND, lambda data: [*others, data])


def copies_first(content):
    is_copy = [kind_of(data) == Record.AUXTRACE for data in content.records]
    start = content.index(Record.AUXTRACE_INFO) + 1
    rounds = [0]
    for data in content.records:
        rounds.append(rounds[-1] + (kind_of(data) == Record.FINISHED_ROUND))
    order = sorted(range(len(is_copy)), key=lambda i: (i >= start, rounds[i], not is_copy[i]))
    return content.changed(content.records[i] for i in order)


def maps_last(content):
    """As with --delay: the mappings follow the first trace that needs them."""
    maps = [data for data in content.records if kind_of(data) == Record.MMAP2]
    other = content.mapped(Record.MMAP2, lambda _: [])
    other.records.insert(other.index(Record.FINISHED_ROUND) + 1, b"".join(maps))
    return other


def kernel_records_last(content):
    """As from perf inject -b, which sorts them, and passes on the rounds and the trace."""
    return content.changed(sorted(content.records, key=lambda data: kind_of(data) < ATTRIBUTE))


CHANGES = {
    "plain": lambda content: content,
    "zstd": lambda content: content.compressed(81),
    "zstd, second version": lambda content: content.compressed(83),
    "metadata 1 with more": lambda content: with_metadata(
        content, 1, lambda magic, cpu, words: [magic, cpu, len(words) + 1, *words, 99]
    ),
    "global hardware IDs": lambda content: with_hardware_ids(content, trace_id),
    "hardware IDs with a sink": lambda content: with_hardware_ids(
        content, lambda cpu: 1 << 56 | 0xABC << 8 | trace_id(cpu)
    ),
    "zstd with hardware IDs": lambda content: with_hardware_ids(content, trace_id).compressed(83),
    "snapshot mode": as_snapshots,
    "short counter": with_short_counter,
    "other records": with_other_records,
    "copies first": copies_first,
    "maps last": maps_last,
    "the kernel's records last": kernel_records_last,
}


@pytest.mark.parametrize("protocol", ["etm4", "ete"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_form_gives_the_plain_samples_from_a_file_and_a_pipe(samples, of, change, protocol):
    content = CHANGES[change](write(protocol=protocol))
    plain = samples("perf.data", *SYMFS)
    assert {sample["cpu"] for thread in plain.values() for sample in thread} == set(CPUS)
    assert all(len(plain[tid, None]) > 20 for tid in (100, 200))
    assert of(content.as_file()) == plain
    assert samples("-", *SYMFS, piped=content.as_pipe()) == plain


@pytest.mark.parametrize(
    "options",
    ["per-thread", "private-sinks", "no-timestamps", "per-thread no-timestamps no-sideband-times"],
)
def test_other_modes_give_the_same_samples_from_a_pipe(samples, options):
    piped = write(options).as_pipe(build_ids=True)
    plain = samples("perf.data", *SYMFS)
    assert len(plain[100, None]) > 20
    assert samples("-", *SYMFS, piped=piped) == plain


@pytest.mark.parametrize("protocol", ["etm4", "ete"])
def test_a_threads_buffer_may_name_its_cpus_and_their_ids(samples, of, protocol):
    """With hardware IDs, the trace event alone gives the CPU in per-thread mode too."""
    write("per-thread perf-6.1", protocol, MIGRATING)
    plain = samples("perf.data", *SYMFS)
    content = write("per-thread", protocol, MIGRATING)
    content = with_hardware_ids(content, lambda cpu: 1 << 56 | trace_id(cpu))
    threads = of(content.as_file())
    assert samples("-", *SYMFS, piped=content.as_pipe()) == threads
    assert {sample["cpu"] for sample in threads[100, None]} == set(CPUS)
    assert without("cpu", threads) == without("cpu", plain)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress, zstd])
def test_a_whole_file_may_be_packed_and_piped(samples, of, pack):
    content = write()
    plain = samples("perf.data", *SYMFS)
    assert of(pack(content.as_file())) == of(pack(content.as_pipe())) == plain
    assert samples("-", *SYMFS, piped=pack(content.as_file())) == plain


def test_a_named_pipe_and_a_directory(samples):
    piped = write().as_pipe()
    plain = samples("perf.data", *SYMFS)
    os.mkfifo("fifo")
    threading.Thread(target=Path("fifo").absolute().write_bytes, args=[piped], daemon=True).start()
    assert samples("fifo", *SYMFS) == plain
    os.renames("perf.data", "recording/data")
    assert samples("recording", *SYMFS) == plain


@pytest.mark.parametrize("compressed", [False, True])
def test_a_recording_whose_perf_was_killed(samples, of, compressed):
    content = write().compressed(83) if compressed else write()
    content.features.clear()
    assert of(patched(content.as_file(), DATA_SECTION + 8, "<Q", 0)) == samples("perf.data", *SYMFS)


def without(field, threads):
    return {key: [sample | {field: None} for sample in each] for key, each in threads.items()}


def test_metadata_of_version_0_has_no_clock_until_it_is_trusted(samples, of):
    data = with_metadata(write(), 0, lambda magic, cpu, words: [magic, cpu, *words[:7]]).as_file()
    plain = samples("perf.data", *SYMFS)
    assert of(data) != plain
    assert without("time", of(data)) == without("time", plain)
    assert of(data, itrace="bgT") == plain


@pytest.mark.parametrize("options", ["", "private-sinks"])
def test_without_timestamps_each_trace_id_keeps_its_own_state(samples, options):
    write(options)
    plain, timeless = samples("perf.data", *SYMFS), samples("perf.data", *SYMFS, itrace="bgZ")
    assert timeless != plain
    assert without("time", timeless) == without("time", plain)


def test_the_same_id_on_two_sinks_is_two_streams(samples, of, decode, monkeypatch):
    write("private-sinks")
    plain = samples("perf.data", *SYMFS)
    monkeypatch.setattr("tracegen.recording.trace_id", lambda cpu: 1)
    content = with_hardware_ids(write("private-sinks"), lambda cpu: 1 << 56 | cpu << 8 | 1)
    assert of(content.as_file()) == samples("-", *SYMFS, piped=content.as_pipe()) == plain
    streams = decode("other.data")["streams"]
    assert [(s["sink"], s["trace_id"], s["cpu"]) for s in streams] == [("0x2", 1, 2), ("0x5", 1, 5)]


@pytest.mark.parametrize("compressed", [False, True])
def test_simpleperfs_form(samples, of, compressed):
    """No rounds; a long attribute; its own records; first mappings at the end; packed trace."""
    content = write("attached no-timestamps")
    plain = samples("perf.data", *SYMFS)
    maps = b"".join(data for data in content.records if kind_of(data) == Record.MMAP2)
    for kind in Record.MMAP2, Record.TIME_CONV:
        content = content.mapped(kind, lambda _: [])
    content = content.mapped(Record.FINISHED_ROUND, lambda _: [record(32769, bytes(24))])
    content.events = [(attribute + bytes(64), ids) for attribute, ids in content.events]
    content = content.compressed(81, trace_too=True) if compressed else content
    content.features[FIRST_MAPS] = b"".join(compressed_records(maps, 81)) if compressed else maps
    assert of(content.as_file()) == plain
