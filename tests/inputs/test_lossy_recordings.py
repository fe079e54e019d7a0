"""Reference recordings with trace lost at random places: stacks get short, but never false."""

import csv
import random
import struct

import pytest

from forms import PerfFile
from support.corpus import EXHAUSTIVE
from tracegen.perfdata import Record

BARRIER = struct.pack("<I", 0x7FFFFFFF) * 4
NAMES = ["unwind", "threads", "compat32"]  # framed, as only that has barriers
SEEDS = range(25 if EXHAUSTIVE else 1)


def with_losses(content, chance):
    def lose(data):
        data = bytearray(data)
        for _ in range(len(data) // chance.choice([20_000, 60_000, 200_000])):
            at = 48 + 16 * chance.randrange((len(data) - 48) // 16)
            data[at : at + 16] = BARRIER
        return [bytes(data)]

    return content.mapped(Record.AUXTRACE, lose)


def true_chain(row):
    """Without the frames that no call made."""
    frames = zip(row["frames"].split(","), row["origins"])
    return [int(ip, 16) & ~1 for ip, origin in frames if origin != "S"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", NAMES)
def test_losses_make_no_false_frame(auxtrace, traces, tmp_path, name, seed):
    case = traces / "emulated" / name
    with open(case / "stacks.tsv") as table:
        rows = list(csv.DictReader((line.lstrip("#") for line in table), delimiter="\t"))
    content = with_losses(PerfFile((case / "perf.data").read_bytes()), random.Random(seed))
    (tmp_path / "perf.data").write_bytes(content.as_file())
    source = ["-i", tmp_path / "perf.data", "--symfs", case.parent / "symfs"]
    samples = auxtrace.json("samples", "--itrace=i1ig4096", "--symbols=checkpoint", *source)
    entries = [s for s in samples if s["type"] == "instruction" and s["symoff"] == 0]
    unrooted = []
    for entry in entries:
        own = (row for row in rows if int(row["tid"]) == entry["tid"])
        row = min(own, key=lambda row, time=entry["time"]: abs(int(row["time"]) - time))
        truth, frames = true_chain(row), entry["callchain"][1:]
        if len(frames) == len(truth) + 1 and frames[-1]["sym"] == "_start":
            frames.pop()  # the AArch32 unwinder leaves it out
        chain = [int(frame["ip"], 16) for frame in frames]
        assert chain == (truth if entry["rooted"] else truth[: len(chain)]), row["label"]
        unrooted += [] if entry["rooted"] else [row["label"]]
    assert any(not label.startswith("fiber-") for label in unrooted)  # those are without any loss


@pytest.mark.parametrize("name", NAMES)
def test_without_losses_stacks_are_rooted(auxtrace, traces, name):
    case = traces / "emulated" / name
    source = ["-i", case / "perf.data", "--symfs", case.parent / "symfs"]
    samples = auxtrace.json("samples", "--itrace=i1ig4096", "--symbols=checkpoint", *source)
    entries = [s for s in samples if s["type"] == "instruction" and s["symoff"] == 0]
    short = [entry for entry in entries if not entry["rooted"]]
    with open(case / "stacks.tsv") as table:
        assert len(short) == sum("\tfiber-" in line for line in table) < len(entries)
