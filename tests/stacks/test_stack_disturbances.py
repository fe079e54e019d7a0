"""Wherever a scenario's program is disturbed, its own instructions keep their callchains."""

import random

import pytest

import tracegen.scenario
from support.corpus import EXHAUSTIVE
from testbed.client import by_thread, recording
from testbed.paths import ROOT
from tracegen.instructions import Kind
from tracegen.walker import Walker

HANDLER_AT = 0x70000000
EXTRAS = f"""
library signals at={HANDLER_AT:#x}
extra_handler:
    bl extra_leaf
    ret
extra_leaf:
    ret
extra_trampoline:
    nop
    svc #0
    nop
"""
NAMES = """
    a32-returns child-on-its-own-stack cxx-exception emulated-instruction fork-inherits longjmp
    longjmp-into-recursion look-alike-fibers retpoline return-as-a-jump signal swapcontext
    t32-returns tail-calls-and-stubs thunk-returns-for-its-caller hooked-returns own-personality
    go-stack-growth
""".split()
FORMS = ["", "user-only", "return-stack", "user-only merged-targets", "per-thread"]


class Disturbed(Walker):
    """Calls `disturb(walker, n)` before the program's nth instruction."""

    disturb = None
    count = 0
    is_busy = False

    def step(self, taken=None, target=None):
        if not self.is_busy and not self.in_kernel:
            self.is_busy = True
            self.disturb(self.count)
            self.is_busy = False
            self.count += 1
        super().step(taken, target)

    def through(self, kind, target=None):
        self.run_until(lambda instruction: instruction.kind == kind)
        self.step(target=target)

    def interrupt(self):
        self.exception("irq")
        self.through(Kind.EXCEPTION_RETURN)

    def fault_twice(self):
        for name in "fault", "data-fault":
            self.exception(name)
            self.through(Kind.EXCEPTION_RETURN)

    def new_buffer(self):
        self.exception("irq")
        self.through(Kind.ISB)
        self.end_buffers()
        self.through(Kind.EXCEPTION_RETURN)

    def migration(self):
        self.exception("irq")
        self.through(Kind.ISB)
        self.migrate(1 - self.cpu_number)
        self.through(Kind.EXCEPTION_RETURN)

    def signal(self):
        labels = next(image.labels for image in self.images if image.name == "signals")
        interrupted = self.instruction.address
        self.exception("irq")
        self.through(Kind.EXCEPTION_RETURN, labels["extra_handler"])
        self.thread.return_addresses.append(labels["extra_trampoline"])
        self.interrupt()
        self.run_until(lambda instruction: instruction.address == labels["extra_trampoline"])
        self.interrupt()
        self.through(Kind.SVC)
        self.through(Kind.EXCEPTION_RETURN, interrupted)


@pytest.fixture
def play(auxtrace, monkeypatch, tmp_path, name, form):
    """`play(disturb)` gives the walker, and each thread's (callchain, rooted) in the program."""
    text = (ROOT / f"tests/scenarios/stacks/{name}.scenario").read_text()
    scenario = tracegen.scenario.Scenario(f"options cpus=0,1 {form}\n{text}{EXTRAS}", name)
    monkeypatch.setattr(tracegen.scenario, "Walker", Disturbed)

    def play(disturb):
        monkeypatch.setattr(Disturbed, "disturb", disturb)
        walker = scenario.write("ete" if len(name) % 2 else "etm4", tmp_path)
        samples = auxtrace.json("samples", "--itrace=i1ig64", "-i", *recording(tmp_path))
        own = [s for s in samples if s["type"] == "instruction" and is_own(int(s["ip"], 16))]
        return walker, {
            thread: [([frame["ip"] for frame in s["callchain"]], s["rooted"]) for s in samples]
            for thread, samples in by_thread(own).items()
        }

    return play


def is_own(address):
    return address < 1 << 63 and not 0 <= address - HANDLER_AT < 0x1000


def cases():
    """Each scenario in one form, or in all."""
    chosen = [(name, FORMS[i % len(FORMS)]) for i, name in enumerate(NAMES)]
    return [(name, form) for name in NAMES for form in FORMS] if EXHAUSTIVE else chosen


@pytest.mark.parametrize("name, form", cases())
def test_what_loses_no_trace_changes_no_callchain(play, name, form):
    _, calm = play(lambda walker, n: None)
    assert calm
    for kind in "interrupt", "fault_twice", "new_buffer", "migration", "signal":
        _, disturbed = play(lambda walker, n: getattr(walker, kind)())
        # An exception also shows the instructions after the last branch.
        assert {t: chains[: len(calm[t])] for t, chains in disturbed.items()} == calm, kind


@pytest.mark.parametrize("name, form", cases())
def test_a_loss_only_shortens_callchains(play, name, form):
    walker, calm = play(lambda walker, n: walker.interrupt())
    chance = random.Random(name + form)
    starts = range(walker.count - 1)
    for start in starts if EXHAUSTIVE and not form else chance.sample(starts, 3):
        end = min(start + chance.choice([1, 1, 2, 5]), walker.count - 1)
        lost = []

        def disturb(walker, n):
            if n == end:
                walker.resume()
            walker.interrupt()
            if n == start:
                walker.overflow()
            lost.append((walker.thread.tid, start <= n < end))

        for thread, chains in play(disturb)[1].items():
            were_lost = [is_lost for tid, is_lost in lost if tid == thread[0]]
            kept = [truth for truth, is_lost in zip(calm[thread], were_lost) if not is_lost]
            assert len(chains) == len(kept), (start, end)
            for (chain, rooted), (truth, is_whole) in zip(chains, kept):
                assert chain == truth[: len(chain)], (start, end)
                assert not rooted or (is_whole and chain == truth), (start, end)
