"""Frames as a trace port sends them, with sync words and halfwords among them."""

from random import Random

import pytest

from support.packets import NOP, SELF, START, PacketCapture, a64
from tracegen.frames import BARRIER, SYNC_WORD, format_frames, through_port

SHORT, LONG = 300, 150_000


def frames(atoms):
    """A sync point, and then laps of one instruction, with another sync point every 500."""
    laps = bytes.fromhex(START) + b"\xf7" * min(atoms, 500)
    return format_frames([(1, laps * max(1, atoms // 500))])


@pytest.fixture
def decode(daemon):
    def decode(data, sizes=()):
        capture = PacketCapture(daemon, letters="e")
        capture.map(a64(SELF, NOP))
        for size in sizes:
            capture.send("AddAux", data[:size], format="framed", cpu=0, partial=True)
            data = data[size:]
        losses = capture.run(data, "framed")
        return capture.status["instructions"], losses

    return decode


@pytest.mark.parametrize("atoms", [SHORT, LONG])
@pytest.mark.parametrize(
    "port",
    [
        {"period": 4},
        {"period": 1, "words": 3},
        {"period": 4095},
        {"period": 10**6},
        {"period": 64, "idle": 0.3},
        {"period": 2, "words": 4, "idle": 0.01},
        {"period": 0, "idle": 0.1},
    ],
    ids="often idle-words seldom once halfwords like-barriers only-halfwords".split(),
)
def test_syncs_cost_nothing(decode, atoms, port):
    assert decode(through_port(frames(atoms), **port)) == (atoms, [])


@pytest.mark.parametrize("atoms", [SHORT, LONG])
@pytest.mark.parametrize("seed", range(3))
def test_cutting_changes_nothing(decode, atoms, seed):
    data, random = through_port(frames(atoms), idle=0.1), Random(seed)
    sizes = [random.choice((1, 2, 3, 5, 16, len(data) // 30)) for _ in range(25)]
    assert decode(data, sizes) == (atoms, [])


@pytest.mark.parametrize("lead", range(1, 16, 3))
def test_a_capture_may_start_anywhere_in_a_frame(decode, lead):
    data = through_port(frames(SHORT))
    assert decode(frames(SHORT)[-32 - lead :] + data) == (SHORT, [])


@pytest.mark.parametrize("lost", [1, 2, 6])
def test_frames_that_have_lost_bytes_are_a_gap_and_are_not_decoded(decode, lost):
    data = through_port(frames(500) * 2)
    hit = data.index(SYNC_WORD, 100) + len(SYNC_WORD)
    before = 8 * 15 - len(bytes.fromhex(START)) - 1
    assert decode(data[:hit] + data[hit + lost :]) == (before + 500, ["truncated"])


def test_a_barrier_in_a_sinks_memory_is_still_a_loss(decode):
    assert decode(frames(SHORT) + BARRIER + frames(SHORT)) == (2 * SHORT, ["truncated"])


@pytest.mark.parametrize("atoms", [SHORT, LONG])
@pytest.mark.parametrize("damage", [SYNC_WORD, SYNC_WORD * 2, b"\xff\x7f"])
def test_damage_that_looks_like_a_sync_moves_no_frame(decode, atoms, damage):
    assert decode(frames(SHORT) + damage.ljust(16, b"\0") + frames(atoms))[0] == SHORT + atoms
