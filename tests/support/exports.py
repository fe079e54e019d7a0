"""Readers for what `auxtrace export` writes, and recordings that several tests export."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from testbed.client import Client, recording
from tracegen.scenario import Scenario

TREE = """
program app
main:
    bl left
    bl right
    bl right
    b.eq main
left:
    stp x29, x30, [sp, #-16]!
    bl leaf
    ldp x29, x30, [sp], #16
    ret
right:
    stp x29, x30, [sp, #-16]!
    bl leaf
    svc #0
    ldp x29, x30, [sp], #16
    ret
leaf:
    nop
    ret

events
    start main
    run right; time 2000
    svc; eret
    run right; time 3000
    svc; eret
    not-taken
"""

TREE_FOLDED = {
    "app;main": 4,
    "app;main;left": 4,
    "app;main;left;leaf": 2,
    "app;main;right": 10,
    "app;main;right;leaf": 4,
    "app;main;right;svc_vector": 6,
}

RETPOLINE = """
program app
main:
    bl thunk
    b.eq main
thunk:
    bl inside
    nop
  inside:
    ret
foo:
    bl bar
    b.eq foo
bar:
    ret

events
    start main
    return foo
    not-taken
"""

GAPS = """
options user-only

program app
main:
    bl wait
    b.eq main
    bl wait
wait:
    svc #0
    b.eq wait
    ret

events
    start main
    svc; time 5000; eret; not-taken
    not-taken; overflow; time 9000; svc; eret; resume
    not-taken
"""

SLOW_REQUEST = """
options sparse-timestamps

program app
main:
    bl handle
    bl log
    b.ne main
handle:
    bl parse
    bl fetch
    ret
parse:
    nop
    ret
fetch:
    bl read
    ret
read:
    svc #0
    ret
log:
    ret

program other later at=0x500000
spin:
    nop
    b.ne spin

kernel
svc_vector:
    bl schedule
    eret
irq_vector:
    bl schedule
    eret
schedule:
    isb
    ret

events
    process 200 other
    start main
    svc; eret; taken
    svc; switch 200; return svc_vector+4; eret spin
    taken; time 5001000; taken; irq; switch 100; eret
    not-taken
"""
"""Two calls of `handle`. In the second, `read` sleeps for 5 ms while thread 200 runs."""


def recursion(depth: int) -> str:
    return f"""
program app
main:
    bl down
    b.eq main
down:
    b.eq bottom
    bl down
  bottom:
    ret

events
    start main
    repeat {depth - 1}: not-taken
    taken
    not-taken
"""


def written(text: str, directory: Path) -> list[object]:
    """Writes a scenario, and returns the arguments that name its recording."""
    Scenario(text).write("etm4", directory)
    return recording(directory)


def with_leaf_named(name: str, directory: Path) -> list[object]:
    """TREE, with a name for its leaf that no assembler would take."""
    placeholder = "x" * len(name.encode())
    arguments = written(TREE.replace("leaf", placeholder), directory)
    program = directory / "symfs/bin/app"
    program.write_bytes(program.read_bytes().replace(placeholder.encode(), name.encode()))
    return arguments


def exporter(auxtrace: Client, directory: Path) -> Callable[..., Path]:
    """Gives `export(FORMAT, ARGUMENT...)`, which returns the file."""

    def export(name: str, *arguments: object) -> Path:
        auxtrace.run("export", "--format", name, *arguments, "-o", directory / name)
        return directory / name

    return export


def read_folded(text: str) -> dict[str, int]:
    pairs = [line.rsplit(" ", 1) for line in text.split("\n")[:-1]]
    stacks = {stack: int(count) for stack, count in pairs}
    assert len(stacks) == len(pairs), "a stack is repeated"
    return stacks


@dataclass
class Slice:
    path: str
    start: int
    end: int
    categories: list[str]


def read_timeline(text: str) -> dict[int, list[Slice]]:
    """Each thread's slices, in order of their start. They must nest, and time must not fall."""
    slices: dict[int, list[Slice]] = defaultdict(list)
    stacks: dict[int, list[Slice]] = defaultdict(list)
    clocks: Counter[int] = Counter()
    for event in json.loads(text, parse_float=Decimal)["traceEvents"]:
        if event["ph"] == "M":
            continue
        tid, time = event["tid"], int(event["ts"] * 1000)
        assert time >= clocks[tid]
        clocks[tid], stack = time, stacks[tid]
        if event["ph"] == "B":
            path = f"{stack[-1].path};{event['name']}" if stack else event["name"]
            stack.append(Slice(path, time, time, event["cat"].split(",")))
            slices[tid].append(stack[-1])
        else:
            assert event["ph"] == "E" and stack[-1].path.endswith(event["name"])
            stack.pop().end = time
    assert not any(stacks.values())
    return slices


PERFETTO_DEPTH = 512


def read_as_perfetto(text: str) -> list[tuple[int, int]]:
    """The start and end of each slice that Perfetto's importer keeps of one thread.

    It drops a slice that begins too deep. An end goes to the innermost open slice with its name
    and, if it gives one, its category.
    """
    kept: list[Slice] = []
    stack: list[Slice] = []
    for event in json.loads(text, parse_float=Decimal)["traceEvents"]:
        time, category = int(event.get("ts", 0) * 1000), [event.get("cat")]
        if event["ph"] == "B" and len(stack) < PERFETTO_DEPTH:
            stack.append(Slice(event["name"], time, -1, category))
            kept.append(stack[-1])
        elif event["ph"] == "E":
            for depth in reversed(range(len(stack))):
                if stack[depth].path == event["name"]:
                    if category in ([None], stack[depth].categories):
                        stack.pop(depth).end = time
                        break
    return [(each.start, each.end) for each in kept]


CALL_PATHS = """
WITH RECURSIVE paths(id, path) AS (
  SELECT 1, NULL
  UNION ALL
  SELECT p.id, coalesce(paths.path || ';', '') || s.name
  FROM paths JOIN call_paths p ON p.parent_id = paths.id JOIN symbols s ON s.id = p.symbol_id)
SELECT path, count(*), sum(insn_count) FROM calls JOIN paths ON paths.id = call_path_id
GROUP BY path
"""


def query(database: Path, sql: str) -> list[Any]:
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
        return connection.execute(sql).fetchall()


def read_counted(text: str) -> list[dict[tuple[int, ...], int]]:
    """The counted sections of the llvm and autofdo formats."""
    lines = iter(line for line in text.splitlines() if line and not line.startswith("//"))
    sections = []
    for size in lines:
        entries = [next(lines).replace(">", "").split(":") for _ in range(int(size))]
        sections.append({tuple(int(a, 16) for a in key.split("-")): int(n) for key, n in entries})
    return sections


def read_bolt(text: str, kind: str) -> dict[tuple[int, ...], int]:
    """Leaves out branches from outside the binary."""
    rows = [line.split() for line in text.splitlines() if line[0] == kind and "X:" not in line]
    return {(int(row[1], 16), int(row[2], 16)): int(row[3]) for row in rows}


def by_instruction(ranges: dict[tuple[int, ...], int]) -> Counter[int]:
    """Turns counts of ranges into counts of instructions, which in A64 are four bytes each."""
    counts: Counter[int] = Counter()
    for (first, last), count in ranges.items():
        for address in range(first, last + 4, 4):
            counts[address] += count
    return counts
