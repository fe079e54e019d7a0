"""A reference recording that starts mid-run, with a sample made from its own backtraces."""

import csv
import struct

import pytest

from common import patched
from forms import SAMPLE, PerfFile, kind_of, record
from support.tiers import slow
from tracegen.perfdata import Record

CALLCHAIN, USER = 1 << 5, 2**64 - 512


def with_sample(content, row):
    attribute, ids = content.events[1]
    fields = struct.unpack_from("<Q", attribute, 24)[0]
    chain = [USER, *(int(ip, 16) for ip in [row["checkpoint"], *row["frames"].split(",")])]
    tid = int(row["tid"])
    body = ids[:8] + struct.pack("<QiiQI4x", chain[1], tid, tid, int(row["time"]), int(row["cpu"]))
    body += struct.pack(f"<{len(chain) + 1}Q", len(chain), *chain)
    at = [kind_of(data) for data in content.records].index(Record.AUXTRACE)
    sampled = content.changed([*content.records[:at], record(SAMPLE, body), *content.records[at:]])
    sampled.events[1] = patched(attribute, 24, "<Q", fields | CALLCHAIN), ids
    return sampled


@pytest.mark.parametrize("sampled", [0, 41, *slow(6, 12, 14, 43, 75)])
def test_stacks_are_whole_from_the_sample_on(auxtrace, traces, tmp_path, sampled):
    case = traces / "emulated/calls-attach"
    with open(case / "stacks.tsv") as table:
        rows = list(csv.DictReader((line.lstrip("#") for line in table), delimiter="\t"))
    content = with_sample(PerfFile((case / "perf.data").read_bytes()), rows[sampled])
    (tmp_path / "perf.data").write_bytes(content.as_file())
    source = ["-i", tmp_path / "perf.data", "--symfs", case.parent / "symfs"]
    samples = auxtrace.json("samples", "--itrace=i1ig256", "--symbols=checkpoint", *source)
    entries = [s for s in samples if s["type"] == "instruction" and s["symoff"] == 0]
    assert len(entries) == len(rows)
    for index, (row, entry) in enumerate(zip(rows, entries)):
        truth = [f"0x{ip}" for ip in row["frames"].split(",")]
        shown = truth if index >= sampled else truth[: row["origins"].count("T")]
        chain = [frame["ip"] for frame in entry["callchain"][1:]]
        assert (chain, entry["rooted"]) == (shown, index >= sampled), index
