"""A small program with known counts, fed to a daemon a round at a time."""

import signal
from collections import Counter
from functools import cache
from typing import Any

from testbed.agent import Capture, mmap, raw_trace, unit
from testbed.daemon import Daemon, wait_until
from tracegen.scenario import Scenario
from tracegen.walker import Walker

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J"
"""A function's name. Unescaped, it would run a script in a page and clear a terminal."""

_PLACEHOLDER = "h" * len(HOSTILE)
_PROGRAM = f"""options no-timestamps no-context-id per-thread
program app
main:
    bl work
    bl {_PLACEHOLDER}
    b.eq main
work:
    bl leaf
    nop
    ret
leaf:
    nop
    nop
    nop
    b.eq leaf
    ret
{_PLACEHOLDER}:
    nop
    ret
events
    start main
"""
ROUND: dict[tuple[str, ...], int] = {
    ("main",): 3,
    ("main", "work"): 3,
    ("main", "work", "leaf"): 5,
    ("main", HOSTILE): 2,
}
"""The instructions of one round of `main`, by call path, outermost first."""
ROUND_TOTAL = sum(ROUND.values())


def rounds(count: int) -> Counter[tuple[str, ...]]:
    return Counter({stack: count * instructions for stack, instructions in ROUND.items()})


@cache
def _walk(program: str, events: str) -> Walker:
    return Scenario(f"{program}    {events}\n").run("ete")


class Feed:
    """An open capture, whose process is 100. Keywords are OpenCapture's."""

    _program = _PROGRAM

    def __init__(self, daemon: Daemon, name: str, /, **options: Any) -> None:
        self.daemon, self.name = daemon, name
        self.capture = Capture(daemon.connect(), name, **options)
        self.position = 0
        self.instructions = 0
        walker = _walk(self._program, "not-taken")
        self.capture.call("AddUnits", units=[unit(walker.recording.config, 0)])
        self.image = next(image for image in walker.images if image.role == "program")
        data = self.image.elf.data.replace(_PLACEHOLDER.encode(), HOSTILE.encode())
        self.capture.send("AddImage", data, path=self.image.path)
        self.map(self.image.path, 100)
        self.sideband("comm", 100, comm="app")

    def map(self, path: str, pid: int) -> None:
        place = mmap(path, self.image.address, len(self.image.code), self.image.file_offset)
        self.position += 10
        self.capture.call("AddSideband", records=[place | {"pid": pid, "position": self.position}])

    def sideband(self, kind: str, tid: int, pid: int = 100, **fields: Any) -> None:
        self.position += 10
        record = {"type": kind, "pid": pid, "tid": tid, "position": self.position}
        self.capture.call("AddSideband", records=[record | fields])

    def end_thread(self, tid: int, pid: int = 100) -> None:
        """Reports the thread's exit, and moves time on until the daemon may retire it."""
        self.sideband("exit", tid, pid)
        self.position += 300_000_000

    def _send(self, events: str, instructions: int, **parameters: Any) -> None:
        """Sends the trace of these events, and returns once the daemon has replayed it."""
        self.position += 10
        self.instructions += instructions
        watermarks = {"sideband": self.position, "trace": self.position + 1}
        parameters |= {"position": self.position, "watermarks": watermarks}
        trace = raw_trace(_walk(self._program, events), 0)
        self.capture.send("AddAux", trace, format="raw", **parameters)
        wait_until(self._is_replayed, "the trace is replayed")

    def _is_replayed(self) -> bool:
        status = self.daemon.status(self.name)
        replayed = sum(thread["instructions"] for thread in status["threads"])
        return bool(replayed == self.instructions and status["bytes"]["queued"] == 0)

    def run(self, count: int = 1, tid: int = 100, **parameters: Any) -> None:
        """Feeds `count` rounds of `main`. Keywords are AddAux's."""
        self._send(f"repeat {count}: not-taken; taken", count * ROUND_TOTAL, tid=tid, **parameters)

    def stop_in_leaf(self, tid: int = 100) -> None:
        self._send("not-taken", 6, tid=tid)

    def run_missing_code(self, path: str) -> None:
        self.sideband("comm", 900, pid=900, comm="other")
        self.map(path, 900)
        self._send("not-taken", 0, tid=900)


_WIDTH = 18
_LEVELS = [[f"f{level}_{n}" for n in range(_WIDTH)] for level in range(3)]
TREE_CONTEXTS = _WIDTH + _WIDTH**2 + _WIDTH**3
TREE_TOTAL = 2 * TREE_CONTEXTS + 1


def _tree_program() -> str:
    calls = ["".join(f"    bl {name}\n" for name in level) for level in _LEVELS] + [""]
    text = f"tree:\n{calls[0]}    b.eq tree\n"
    for level, callees in zip(_LEVELS, calls[1:], strict=True):
        text += "".join(f"{name}:\n{callees}    ret\n" for name in level)
    return _PROGRAM.replace("events\n", f"{text}events\n")


class TreeFeed(Feed):
    """Its program also has `tree`, under which are thousands of calling contexts."""

    _program = _tree_program()

    def run_tree(self, tid: int) -> None:
        self._send("start tree; not-taken", TREE_TOTAL, tid=tid)

    def merge_cold_contexts(self) -> None:
        """Lowers the daemon's budget until it has done that."""
        config = self.daemon.config.read_text()
        self.daemon.config.write_text(f"{config}\n[user]\nprofile_bytes = 256K\n")
        self.daemon.process.send_signal(signal.SIGHUP)

        def are_merged() -> bool:
            (profile,) = self.daemon.call("GetProfile", capture=self.name)["profiles"]
            return all(len(tree["parents"]) < TREE_CONTEXTS for tree in profile["threads"])

        wait_until(are_merged, "they are merged")
