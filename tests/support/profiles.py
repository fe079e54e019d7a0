"""Reads the protocol's profiles plainly, to hold the daemon's sums against."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from testbed.varlink import Json

Path = tuple[Any, ...]
"""What stands for a tree, and then a (function, site) for each frame, outermost first."""

COUNTS = "calls", "instructions", "nanoseconds"
UNKNOWN_CALLERS = (None, None, "[unknown callers]")


def place(profile: Json, index: int) -> tuple[Any, str | None, str | None] | None:
    """A location's file, address and sym."""
    if index < 0:
        return None
    location = profile["locations"][index]
    image = profile["images"][location["image"]] if "image" in location else None
    return (
        image and (image["path"], image["build_id"]),
        location.get("address"),
        location.get("sym"),
    )


def paths_of(profile: Json, tree: Json, owner: Any, sites: bool = True) -> list[Path]:
    paths: list[Path] = []
    for node, parent in enumerate(tree["parents"]):
        above = paths[parent] if parent >= 0 else (owner,)
        if node in tree["unrooted"]:
            above += ((UNKNOWN_CALLERS, None),)
        site = place(profile, tree["sites"][node]) if sites else None
        paths.append((*above, (place(profile, tree["functions"][node]), site)))
    return paths


def counts_by_path(
    profiles: Iterable[Json], owner: Callable[[Json], Any], sites: bool = True
) -> dict[Path, Counter[str]]:
    """The own counts of every path, and of all that lead to one."""
    counts: dict[Path, Counter[str]] = defaultdict(Counter)
    for profile in profiles:
        for tree in profile["threads"]:
            for node, path in enumerate(paths_of(profile, tree, owner(tree), sites)):
                counts[path].update({name: tree[name][node] for name in COUNTS if name in tree})
                counts[path[:2]].update({})
    return dict(counts)


def totals_by_path(counts: dict[Path, Counter[str]]) -> dict[Path, Counter[str]]:
    """With its callees: each path's instructions, nanoseconds and number of nodes."""
    totals: dict[Path, Counter[str]] = defaultdict(Counter)
    for path, own in counts.items():
        for end in range(1, len(path) + 1):
            totals[path[:end]].update(
                nodes=1, instructions=own["instructions"], nanoseconds=own["nanoseconds"]
            )
    return dict(totals)


def hidden_by_path(profile: Json, owner: Callable[[Json], Any]) -> dict[Path, Counter[str]]:
    hidden = {}
    for tree in profile["threads"]:
        paths = [*paths_of(profile, tree, owner(tree)), (owner(tree),)]
        for row, parent in enumerate(tree["hidden_parents"]):
            names = "nodes", "instructions", "nanoseconds"
            hidden[paths[parent]] = Counter({name: tree[f"hidden_{name}"][row] for name in names})
    return hidden
