"""Cortex-M trace, by ETMv4 and ETMv3: the instructions, edges and stacks must be those that ran.

AUXTRACE_SEEDS=500 tries more random firmware than the default few.
"""

import os

import pytest

from support.tiers import slow
from tracegen.cortex_m import (
    CHAINED,
    Core,
    Edge,
    firmware,
    m_config,
    random_firmware,
    random_m_config,
    random_run,
)
from tracegen.packets import Context, PacketWriter, Place
from tracegen.snapshot import buffers_of, write_snapshot

pytestmark = [pytest.mark.arm64, pytest.mark.concurrent]

SEEDS = [0, 1, *slow(*range(2, int(os.environ.get("AUXTRACE_SEEDS", 8))))]
STACK_FLAGS = {"call", "return", "interrupt", "syscall", "async"}
UNITS = [("etm4", "auto"), ("etm4", "opencsd"), ("etm3", "auto")]
BOARD = """
main:       bl work
  again:    b main
work:       nop
  struck:   add.w r0, r1, #1
  done:     bx lr
systick:    nop
  ticked:   bx lr
irq0:       bl leaf
  served:   pop {r4, pc}
leaf:       bx lr
pendsv:     msr psp, r0
  switched: bx lr
other_task: bl work
            b other_task
"""


class Seen:
    def __init__(self, samples):
        self.losses = [s["reason"] for s in samples if s["type"] == "gap" and s["lost"]]
        self.chains = [
            [int(frame["ip"], 16) for frame in s["callchain"]]
            for s in samples
            if s["type"] == "instruction"
        ]
        self.addresses = [chain[0] for chain in self.chains]
        self.edges = [
            Edge(int(s["ip"], 16), int(s["addr"], 16), frozenset(s["flags"]) & STACK_FLAGS)
            for s in samples
            if s["type"] == "branch" and not {"trace_begin", "trace_end"} & set(s["flags"])
        ]


@pytest.fixture
def decode(auxtrace, tmp_path):
    """Takes a core, or an image and its trace. The snapshot names the ELF file as its dump."""

    def decode(core, decoder="auto", trace=None, has_names=True):
        directory = tmp_path / "board"
        if trace is None:
            image = core.image
            core.write_snapshot(directory)
        else:
            image, config = core, m_config()
            write_snapshot(directory, config, buffers_of(config, [(0, trace)]), {})
            (directory / "firmware.elf").write_bytes(image.elf.data)
        if has_names:
            with open(directory / "cpu_0.ini", "a") as ini:
                ini.write("[dump_elf]\nfile=firmware.elf\n")
        options = ["--itrace=bi1g64", "--decoder", decoder]
        return Seen(auxtrace.json("samples", "-i", directory, *options))

    return decode


def assert_exact(seen, core):
    assert seen.losses == []
    assert seen.addresses == [chain[0] for chain in core.chains]
    assert seen.edges == core.edges[:-1]  # the last ends the trace
    assert seen.chains == core.chains


def assert_short_but_never_wrong(seen, core):
    """Of tasks. Handlers are shown over the task that last ran, even once it is switched out."""
    assert seen.addresses == [chain[0] for chain in core.chains] and seen.losses == []
    pairs = [pair for *pair, depth in zip(seen.chains, core.chains, core.depths) if depth == 0]
    assert [chain for chain, _ in pairs] == [true[: len(chain)] for chain, true in pairs]
    assert any(len(chain) > 1 for chain, _ in pairs) == any(len(true) > 1 for _, true in pairs)


@pytest.mark.parametrize("seed", SEEDS)
def test_armv8_1_m(decode, seed):
    core = random_run(seed, random_m_config(seed, "etm4"), random_firmware(seed, is_armv8=True))
    assert_exact(decode(core, has_names=seed % 2), core)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("protocol, decoder", UNITS)
def test_armv7_m(decode, seed, protocol, decoder):
    config = random_m_config(seed, protocol)
    core = random_run(seed, config, random_firmware(seed, is_armv8=False))
    assert_exact(decode(core, decoder), core)


@pytest.mark.slow
def test_trace_that_is_decoded_in_several_pieces(decode):
    config = m_config(timestamps=True, sync_period=32)
    core = random_run(1, config, random_firmware(1, is_armv8=True), steps=60_000)
    assert_exact(decode(core), core)
    assert len(core.trace) > 100_000


@pytest.mark.parametrize("seed", SEEDS)
def test_opencsd_invents_nothing_where_it_cannot_follow(decode, seed):
    core = random_run(seed, m_config(sync_period=32), random_firmware(seed, is_armv8=True))
    seen = decode(core, "opencsd")
    true_edges = iter((edge.source, edge.target) for edge in core.edges)
    true_addresses = iter(chain[0] for chain in core.chains)
    # Without the exception's start, a tail chain's return leads straight to the next handler.
    edges = [edge[:2] for edge in seen.edges if not {"return", "interrupt"} <= edge.flags]
    assert all(edge in true_edges for edge in edges)
    assert all(address in true_addresses for address in seen.addresses)
    assert seen.addresses and bool(seen.losses) == (len(seen.addresses) < len(core.chains))


@pytest.mark.parametrize("protocol, decoder", UNITS)
def test_a_tail_chain_runs_nothing_between_its_handlers(decode, protocol, decoder):
    core = Core(m_config(protocol), firmware(BOARD), "main")
    core.run_to("struck")
    core.interrupt("systick")
    core.run_to("ticked")
    core.leave_exception(chains_to="irq0")
    core.run_to("again")
    core.step()
    seen, at = decode(core, decoder), core.image.labels
    assert_exact(seen, core)
    assert [at["leaf"], at["served"], at["struck"], at["again"]] in seen.chains


def spelt(image, *steps):
    """ETMv4 trace. A label is an address, a number an exception, and bytes are as they are."""
    packets, trace = PacketWriter(m_config()), b""
    packets.sync()
    packets.address_with_context(Place(image.labels[steps[0]], True), Context(0, False, 0))
    for step in steps[1:]:
        if isinstance(step, bytes):
            trace += packets.take() + step
        elif isinstance(step, int):
            packets.exception(step, False)
        else:
            packets.address(step if isinstance(step, Place) else Place(image.labels[step], True))
    return trace + packets.take()


TAKEN, RETURNED = b"\xf7", b"\xf7\x07"
EXC_RETURN, FNC_RETURN = Place(0xFFFFFFF8, True), Place(0xFEFFFFFE, True)


@pytest.fixture(params=["auto", "opencsd"])
def labels_run(request, decode):
    """Each instruction that has a label, with the labels of its frames; and the losses."""

    def labels_run(*steps):
        image = firmware(BOARD)
        names = {address: name for name, address in image.labels.items()}
        seen = decode(image, request.param, spelt(image, *steps))
        chains = [chain for chain in seen.chains if chain[0] in names]
        return [" ".join(names[address] for address in chain) for chain in chains] + seen.losses

    return labels_run


def test_a_tail_chain_from_a_handler_whose_start_was_not_seen(labels_run):
    seen = labels_run("systick", RETURNED, 16, CHAINED, "leaf", RETURNED, "done", TAKEN)
    assert seen == ["systick", "ticked", "leaf", "done"]


def test_an_exception_that_arrives_while_another_is_entered(labels_run):
    late = 15, "struck", 16, CHAINED, "leaf", RETURNED, 15, CHAINED, "systick", RETURNED, "struck"
    seen = labels_run("work", *late, TAKEN)
    assert seen == ["work", "leaf struck", "systick struck", "ticked struck", "struck", "done"]


@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
def test_a_return_to_another_handler_is_followed_by_that_handlers_own(decode, decoder):
    """No core state comes with either address. The padding lets the decoder read whole batches."""
    image = firmware(BOARD)
    inner = 15, "leaf", "systick", RETURNED, "leaf", TAKEN
    outer = 16, "struck", "irq0", TAKEN, *inner, "served", RETURNED, "struck", TAKEN
    seen = decode(image, decoder, spelt(image, "work", *outer, b"\x70" * 100))
    names = {address: name for name, address in image.labels.items()}
    returns = [(names[edge.source], edge.flags) for edge in seen.edges if "return" in edge.flags]
    assert returns == [
        ("ticked", {"return", "interrupt"}),
        ("leaf", {"return"}),
        ("served", {"return", "interrupt"}),
    ]


@pytest.mark.parametrize("marker", [EXC_RETURN, FNC_RETURN])
def test_a_special_value_is_no_place_that_code_ran(labels_run, marker):
    seen = labels_run("work", 15, "struck", "leaf", TAKEN, marker, b"\x07", "struck", TAKEN)
    assert seen == ["work", "leaf struck", "struck", "done"]


def test_an_instruction_that_was_interrupted_part_way_counts_once(labels_run):
    inside = Place(firmware(BOARD).labels["struck"] + 2, True)
    seen = labels_run("work", 15, inside, "leaf", RETURNED, "struck", TAKEN)
    assert seen == ["work", "leaf struck", "struck", "done"]


def test_saving_the_floating_point_registers_leaves_no_frame(labels_run):
    assert labels_run("work", 25, "struck", "struck", TAKEN) == ["work", "struck", "done"]


def test_a_reset_leaves_no_frame_and_says_nothing_of_what_ran(labels_run):
    seen = labels_run("main", TAKEN, 1, "done", "leaf", TAKEN)
    assert seen == ["main", "leaf", "elided"]


def test_a_core_that_acts_on_branch_futures_is_not_followed(labels_run):
    assert labels_run("main", TAKEN, b"\x00\x07", TAKEN) == ["main", "unsupported"]


def test_no_walk_starts_from_a_tail_chain_through_a_large_flash(decode):
    image = firmware(BOARD + "filler: .fill 600000, 2, 0xbf00")
    steps = "work", 15, "struck", "leaf", RETURNED, 16, CHAINED, "leaf", RETURNED, "struck", TAKEN
    for decoder in "auto", "opencsd":
        seen = decode(image, decoder, spelt(image, *steps))
        assert (len(seen.addresses), seen.losses) == (5, [])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("protocol", ["etm4", "etm3"])
def test_no_task_gets_the_callers_of_another(decode, protocol, seed):
    config, image = random_m_config(seed, protocol), random_firmware(seed, is_armv8=False)
    core = random_run(seed, config, image, tasks=True)
    assert_short_but_never_wrong(decode(core), core)


@pytest.mark.parametrize("protocol, decoder", UNITS)
def test_tasks_that_wait_at_one_place_are_not_taken_for_each_other(decode, protocol, decoder):
    core = Core(m_config(protocol), firmware(BOARD), "main")
    waiting = core.new_task("other_task")
    for _ in range(4):
        core.run_to("struck")
        core.interrupt("pendsv")
        core.run_to("switched")
        core.frames, waiting = waiting, core.frames
        core.leave_exception()
        core.step()
    core.run_to("work")
    assert_short_but_never_wrong(decode(core, decoder), core)
