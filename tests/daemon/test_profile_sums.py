"""What GetProfile and Observe sum and prune, held against the plain profile."""

from collections import Counter, defaultdict

import pytest

from support.exports import TREE, written
from support.profiles import counts_by_path, hidden_by_path, paths_of, place, totals_by_path
from testbed.daemon import Daemon
from testbed.varlink import VarlinkError

FAMILY = """
program app
main:
    bl walk
    bl step
    bl step
    svc #0
    b.eq main
walk:
    b.eq 1f
    bl step
    bl walk
    bl walk
 1: ret
step:
    nop
    b.eq step
    ret

events
    start main
    not-taken; not-taken; not-taken; taken; not-taken; time 2000; taken; taken; taken
    not-taken; not-taken; svc; fork 200; thread 101; switch 101; eret main
    taken; not-taken; time 9000; not-taken; svc; switch 200; eret; comm child; taken
    not-taken; taken; not-taken; taken; taken; not-taken; overflow; resume; not-taken; svc; eret
    not-taken
"""
TIME = {"time": True}
OWNERS = {
    "apart": lambda tree: (tree["pid"], tree["tid"], tree["cpu"], tree["comm"], tree["service"]),
    "by_service": lambda tree: (tree["comm"], tree["service"]),
    "by_comm": lambda tree: tree["comm"],
    "together": lambda tree: None,
}
filters = pytest.mark.parametrize("picked", [{}, {"symbols": ["step"]}], ids=["all", "filtered"])


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    return written(FAMILY, tmp_path_factory.mktemp("family"))


@pytest.fixture(scope="module")
def filled(auxtraced_path, auxtrace, family, tmp_path_factory):
    """A daemon with one program twice, and with another of the same path."""
    other = written(TREE, tmp_path_factory.mktemp("tree"))
    with Daemon(auxtraced_path) as daemon:
        for name, source in ("a", family), ("b", other), ("c", family):
            auxtrace.run("push", *source, "--socket", daemon.socket, "--capture", name)
        yield daemon


def profiles(daemon, **parameters):
    return daemon.call("GetProfile", **{"parts": TIME} | parameters)["profiles"]


def assert_no_path_repeats(profile, owner):
    paths = [path for tree in profile["threads"] for path in paths_of(profile, tree, owner(tree))]
    assert len(paths) == len(set(paths))


@filters
@pytest.mark.parametrize("sites", [True, False])
@pytest.mark.parametrize("threads", OWNERS)
def test_sum_over_threads(filled, threads, sites, picked):
    owner = OWNERS[threads]
    plain = profiles(filled, capture="a", filter=picked)
    assert len(plain[0]["threads"]) == 3 and any(tree["unrooted"] for tree in plain[0]["threads"])
    summed = profiles(filled, capture="a", filter=picked, sum={"threads": threads, "sites": sites})
    assert counts_by_path(summed, owner) == counts_by_path(plain, owner, sites)
    assert len(summed[0]["threads"]) == len(set(map(owner, plain[0]["threads"])))
    assert_no_path_repeats(summed[0], owner)
    assert all((tree["tid"] is None) == (threads != "apart") for tree in summed[0]["threads"])


def test_sum_over_captures(filled):
    owner = OWNERS["by_comm"]
    summed = profiles(filled, sum={"threads": "by_comm", "captures": True})
    assert [(p["capture"], len(p["threads"]), p["timed"]) for p in summed] == [
        ("a", 0, True),
        ("b", 0, True),
        ("c", 2, True),
    ]
    assert counts_by_path(summed, owner) == counts_by_path(profiles(filled), owner)


@filters
@pytest.mark.parametrize("weight", ["instructions", "time"])
@pytest.mark.parametrize("ppm", [1, 20_000, 100_000, 400_000, 1_000_000])
def test_pruning_keeps_totals_and_counts_what_it_hides(filled, ppm, weight, picked):
    owner, column = OWNERS["by_comm"], "nanoseconds" if weight == "time" else weight
    counts = counts_by_path(profiles(filled, filter=picked), owner, sites=False)
    totals = totals_by_path(counts)
    whole = sum(own[column] for own in counts.values())
    kept = {path for path in counts if totals[path][column] * 1_000_000 >= whole * ppm}
    hidden = defaultdict(Counter)
    for path in counts.keys() - kept:
        if len(path) == 2 or path[:-1] in kept:
            hidden[path[:-1]].update(totals[path])

    asked = {"threads": "by_comm", "captures": True, "min_ppm": ppm, "weight": weight}
    *_, pruned = profiles(filled, filter=picked, sum=asked)
    assert counts_by_path([pruned], owner) == {path: counts[path] for path in kept}
    assert hidden_by_path(pruned, owner) == hidden
    assert_no_path_repeats(pruned, owner)


@filters
def test_flat_counts_recursion_once(filled, picked):
    owner = OWNERS["together"]
    own, callees = defaultdict(Counter), defaultdict(Counter)
    for path, counts in counts_by_path(profiles(filled, filter=picked), owner, False).items():
        own[None, path[-1]].update(counts)
        for frame in set(path[1:]) - {path[-1]}:
            callees[None, frame].update({n: counts[n] for n in ("instructions", "nanoseconds")})
    asked = {"threads": "together", "captures": True, "flat": True}
    *_, flat = profiles(filled, filter=picked, sum=asked)
    assert counts_by_path([flat], owner) == own
    hidden = hidden_by_path(flat, owner)
    for counts in hidden.values():
        del counts["nodes"]
    assert hidden == callees


def by_block(profile, owner):
    counts = Counter()
    for tree in profile["threads"]:
        paths = paths_of(profile, tree, owner(tree))
        rows = zip(tree["block_nodes"], tree["block_locations"], tree["block_instructions"])
        for node, location, instructions in rows:
            counts[paths[node], place(profile, location)] += instructions
    return counts


def test_blocks_are_summed_too(filled):
    owner, asked = OWNERS["together"], {"capture": "a", "parts": {"blocks": True}}
    (plain,) = profiles(filled, **asked)
    (summed,) = profiles(filled, **asked, sum={"threads": "together"})
    assert by_block(summed, owner) == by_block(plain, owner)
    assert by_block(plain, owner).total() == filled.status("a")["instructions"]
    assert len(summed["threads"][0]["block_nodes"]) == len(by_block(plain, owner))


def test_code_with_no_lines_has_no_counts_by_line(filled):
    (profile,) = profiles(filled, capture="a", parts={"lines": True}, naming={"srcline": True})
    assert [tree["block_nodes"] for tree in profile["threads"]] == [[], [], []]


def test_a_plain_profile_has_none_of_it(filled):
    (profile,) = profiles(filled, capture="a", parts={})
    assert "timed" not in profile
    assert not {"nanoseconds", "hidden_parents", "block_nodes"} & set(profile["threads"][0])


def test_observe_sums_alike(daemon, auxtrace, family):
    asked = {"capture": "a", "parts": TIME, "sum": {"threads": "by_comm", "min_ppm": 50_000}}
    replies = daemon.connect().more("Observe", **asked, filter={"cpus": [0]})
    assert next(replies) == {}
    auxtrace.run("push", *family, "--socket", daemon.socket, "--capture", "a")
    assert [next(replies)["profile"]] == profiles(daemon, **asked)


@pytest.mark.parametrize(
    "field, asked, parts",
    [
        ("threads", {"threads": "by_pid"}, {}),
        ("captures", {"captures": True}, {}),
        ("captures", {"captures": True, "threads": "by_comm"}, {"edges": True}),
        ("min_ppm", {"min_ppm": 1_000_001}, {}),
        ("min_ppm", {"min_ppm": 1, "flat": True}, {}),
        ("min_ppm", {"min_ppm": 1, "sites": True}, {}),
        ("flat", {"flat": True}, {"lines": True}),
        ("weight", {"weight": "time"}, {}),
    ],
)
def test_refusals(filled, field, asked, parts):
    with pytest.raises(VarlinkError) as refusal:
        profiles(filled, sum=asked, parts=parts)
    assert refusal.value.parameters["field"] == f"sum.{field}"


@pytest.mark.slow
def test_replies_do_not_depend_on_the_workers(start_daemon, auxtrace, traces):
    source = traces / "emulated/threads/perf.data", "--symfs", traces / "emulated/symfs"
    questions = [
        {"parts": {"blocks": True, "time": True}},
        {"parts": {"lines": True}, "naming": {"inline": True}, "sum": {"threads": "by_comm"}},
        {"sum": {"threads": "by_comm", "min_ppm": 1000}},
        {"sum": {"flat": True}},
    ]
    answers = []
    for workers in 1, 4:
        daemon = start_daemon(flags=[f"--workers={workers}"])
        auxtrace.run("push", *source, "--socket", daemon.socket)
        answers.append([profiles(daemon, **question) for question in questions])
    assert answers[0] == answers[1]
