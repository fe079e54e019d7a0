"""A program that maps plain memory over its own text, to have it on huge pages."""

import pytest

from common import missing
from forms import PerfFile, renamed
from tracegen.perfdata import Record
from tracegen.scenario import Scenario

MOVED = """
program app
main:
    svc #0
    nop
    b.eq main

program copy later
copy:
    svc #0
    nop
    b.eq copy

events
    start main
    svc; mmap copy; eret
    not-taken
"""


def write(recording, name):
    Scenario(MOVED).write("etm4", recording.parent)
    content = PerfFile(recording.read_bytes())
    changed = content.mapped(
        Record.MMAP2, lambda data: [renamed(data, name.encode()) if b"/bin/copy" in data else data]
    )
    recording.write_bytes(changed.as_file())


@pytest.mark.parametrize(
    "name", ["//anon", "/anon_hugepage (deleted)", "/mnt/huge/libhugetlbfs.tmp.a1 (deleted)"]
)
def test_moved_text_is_decoded_from_its_file(samples, decode, recording, name):
    write(recording, name)
    assert missing(decode(recording, "--symfs", "symfs")) == []
    (thread,) = samples(recording, "--symfs", "symfs", itrace="i1").values()
    assert [s["sym"] for s in thread if s.get("dso") == "/bin/app"][:3] == ["main"] * 3


def test_another_file_in_its_place_is_not(decode, recording):
    write(recording, "/bin/other")
    assert missing(decode(recording, "--symfs", "symfs")) == ["/bin/other"]
