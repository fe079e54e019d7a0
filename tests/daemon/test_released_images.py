"""Binaries that nothing needs any more give way to new ones, and what was counted stays."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from support.build_host import LIBRARY, SECOND, Host, Job, counted, counts_of
from support.pprof import Pprof
from testbed.agent import mmap
from testbed.daemon import NO_HISTORY, NO_TIMEOUTS, wait_until
from testbed.varlink import VarlinkError

SMALL = NO_TIMEOUTS + "[user]\nimage_bytes = 2M\n"
"""Room for 19 of the usual jobs."""
FORGETFUL = SMALL + NO_HISTORY
"""History keeps the images of its trace until their room is needed."""
JOBS = [Job(number) for number in range(60)]
agents = pytest.mark.parametrize("renews", [True, False], ids=["renews", "sends-once"])
no_room = pytest.raises(VarlinkError, match=r"LimitExceeded.*image_bytes")


def run_all(host, jobs, **options):
    for job in jobs:
        host.run(job, **options)
        host.settle()


def assert_exact(host, jobs):
    status = host.settle()
    assert set(status["gaps"]) == {"stopped"} and not status["missing_images"]
    assert set(status["limits"]) <= {"exited_threads"}
    assert counted(host.daemon, host.name) == counts_of(jobs)
    return status


@agents
@pytest.mark.parametrize("scope", ["user", "overall"])
@pytest.mark.parametrize("limit", ["image_bytes = 2M", "block_bytes = 256K"])
def test_new_binaries_are_always_decoded(start_daemon, scope, limit, renews):
    host = Host(start_daemon(f"[{scope}]\n{limit}"), renews=renews)
    jobs = [Job(number, steps=30) for number in range(50)]
    run_all(host, jobs)
    assert assert_exact(host, jobs)["released_images"] > 20
    assert host.daemon.log.count("is releasing binaries") == 1


@pytest.mark.parametrize("live", [True, False])
def test_an_image_waits_for_the_trace_that_keeps_others(start_daemon, live):
    host = Host(start_daemon(SMALL, flags=["--workers", 1]), live=live)
    jobs = [Job(number, padding=600_000) for number in range(8)]
    for job in jobs:
        pid = host.start(job)
        host.add_trace(job.trace(pid) * 5000)
        host.record("exit", pid)
        host.pass_time()
    host.settle()
    assert counted(host.daemon, "host") == counts_of(jobs * 5000)


def test_nothing_goes_while_there_is_room(daemon):
    host = Host(daemon)
    run_all(host, JOBS)
    assert assert_exact(host, JOBS)["released_images"] == 0
    assert all(map(host.has, JOBS))


def test_an_agent_that_sends_once_keeps_its_images_up_to_the_limit(start_daemon):
    host = Host(start_daemon(SMALL), renews=False)
    run_all(host, JOBS[:17] * 2)
    assert assert_exact(host, JOBS[:17] * 2)["released_images"] == 0


def test_an_agent_that_sends_once_is_told_what_to_send_again(start_daemon):
    host = Host(start_daemon(SMALL), renews=False)
    run_all(host, [*JOBS[:30], JOBS[0]])
    assert [image["path"] for image in host.settle()["missing_images"]] == [JOBS[0].path]
    before = counted(host.daemon, "host")
    host.upload(JOBS[0])
    run_all(host, JOBS[:1])
    assert counted(host.daemon, "host") - before == JOBS[0].counts


def test_the_oldest_and_largest_go_first(start_daemon):
    host = Host(start_daemon(FORGETFUL))
    small, large = Job(100, padding=0), Job(101, padding=300_000)
    run_all(host, [small, JOBS[0], large, *JOBS[1:8]])
    wait_until(lambda: host.settle()["released_images"] > 0, "some are released")
    assert [host.has(job) for job in (small, large, JOBS[7])] == [True, False, True]


class Answers:
    """What queries say of one process."""

    def __init__(self, auxtrace, daemon, pid, directory):
        options = "--socket", daemon.socket, "--pid", pid
        self.report = auxtrace.json("report", *options)
        self.by_alias = auxtrace.json("report", *options, "--flat", "--symbols", "copy")
        self.stacks = auxtrace.json("stacks", *options)
        auxtrace.run("export", *options, "--format", "pprof", "-o", directory / "profile")
        self.pprof_total = Pprof((directory / "profile").read_bytes()).total


def edges_and_lines(daemon, path, capture="host"):
    asked = {"parts": {"edges": True, "blocks": True}, "naming": {"srcline": True}}
    (profile,) = daemon.call("GetProfile", capture=capture, **asked)["profiles"]
    (image,) = [n for n, image in enumerate(profile["images"]) if image["path"] == path]
    edges = next((edges for edges in profile["edges"] if edges["image"] == image), None)
    lines = {place.get("srcline") for place in profile["locations"] if place["image"] == image}
    return edges, {line.rpartition("/")[2] for line in lines - {None}}


def test_a_released_binary_keeps_its_counts_names_and_stack(start_daemon, auxtrace, tmp_path):
    daemon = start_daemon(SMALL)
    host = Host(daemon)
    pid = host.run(JOBS[0])
    host.settle()
    before = Answers(auxtrace, daemon, pid, tmp_path)
    assert [row["sym"] for row in before.by_alias if row["self"]] == ["fast_copy"]
    assert [frame["sym"] for frame in before.stacks[0]["callchain"]] == ["finish", "main"]
    assert before.pprof_total == JOBS[0].counts.total()
    edges, lines = edges_and_lines(daemon, JOBS[0].path)
    assert edges and "job.c:20" in lines

    run_all(host, JOBS[1:30])
    assert not host.has(JOBS[0])
    assert vars(Answers(auxtrace, daemon, pid, tmp_path)) == vars(before)
    assert edges_and_lines(daemon, JOBS[0].path) == (None, set())
    newest_edges, newest_lines = edges_and_lines(daemon, JOBS[29].path)
    assert (newest_edges | {"image": edges["image"]}, newest_lines) == (edges, lines)
    assert "Released: " in auxtrace.run("status", "--socket", daemon.socket).stdout


def test_a_library_keeps_the_edges_that_it_had_with_released_binaries(start_daemon):
    host = Host(start_daemon(SMALL + "[limits]\nexited_threads = 4"))
    run_all(host, JOBS)
    edges, _ = edges_and_lines(host.daemon, LIBRARY)
    assert [(r["first"], r["count"], r["taken"]) for r in edges["ranges"]] == [("0x0", 60, 60)]
    assert [(b["from"], b["to"], b["count"]) for b in edges["branches"]] == [("0x4", None, 60)]


def test_a_binary_that_comes_back_is_the_same_one(start_daemon):
    host = Host(start_daemon(SMALL))
    run_all(host, JOBS[:25] * 3)
    assert_exact(host, JOBS[:25] * 3)
    assert host.uploads[JOBS[0]] == 3
    (profile,) = host.daemon.call("GetProfile")["profiles"]
    assert len(profile["images"]) == 26
    assert "job.c:20" in edges_and_lines(host.daemon, JOBS[24].path)[1]


def test_a_binary_that_comes_back_with_other_names_leaves_the_old_counts_theirs(start_daemon):
    host = Host(start_daemon(SMALL))
    run_all(host, JOBS[:25])
    assert not host.has(JOBS[0])
    host.upload(JOBS[0], JOBS[0].content.replace(b"step1", b"other"))
    run_all(host, [JOBS[0], *JOBS[25:50]])
    counts = counted(host.daemon, "host")
    assert [counts[JOBS[0].path, name] for name in ("step0", "step1", "other")] == [4, 2, 2]


@agents
def test_what_a_live_process_maps_stays(start_daemon, renews):
    host = Host(start_daemon(SMALL), renews=renews)
    parent = host.start(JOBS[0])
    host.record("fork", 50, parent_pid=parent, parent_tid=parent)
    host.record("exit", parent)
    run_all(host, JOBS[1:])
    host.add_trace(JOBS[0].trace(50))
    assert_exact(host, JOBS)
    with no_room:
        for job in JOBS[1:]:
            host.upload(job)
            host.start(job)
            host.pass_time()
    host.add_trace(JOBS[0].trace(50))
    assert_exact(host, [JOBS[0], *JOBS])


def test_a_process_that_replaces_its_code_lets_the_old_go(start_daemon):
    host = Host(start_daemon(SMALL))
    pid = host.start(JOBS[0])
    for job in JOBS * 2:
        host.map(job, pid)
        host.pass_time()
        host.add_trace(job.trace(pid))
        host.pass_time()
    assert assert_exact(host, JOBS * 2)["released_images"] > 90


def test_what_awaited_trace_may_need_stays(start_daemon):
    host = Host(start_daemon(SMALL), cpus=2)
    pid = host.start(JOBS[0])
    ran_at = host.position + 5
    host.record("exit", pid)
    with no_room:
        for job in JOBS[1:]:
            host.run(job, traced=False)
    assert host.daemon.status("host")["released_images"] == 0
    host.add_trace(JOBS[0].trace(pid), cpu=1, position=ran_at)
    host.close()
    assert counted(host.daemon, "host") == JOBS[0].counts


def test_what_waits_to_be_replayed_stays(start_daemon):
    daemon = start_daemon(FORGETFUL + "backlog = 64K")
    asked = {"itrace": "i1", "lossless": True, "naming": {"insn": True}}
    samples = daemon.connect().subscribe(capture="host", **asked)
    host = Host(daemon)
    pid = host.start(JOBS[0])
    host.add_trace(JOBS[0].trace(pid) * 3000)
    host.record("exit", pid)
    for job in JOBS[1:15]:
        host.run(job, traced=False)
    wait_until(lambda: daemon.status("host")["released_images"] > 0, "some are released")
    assert daemon.status("host")["bytes"]["queued"] > 0
    host.connection.close()
    ran = [sample for sample in samples if sample["type"] == "instruction"]
    assert Counter((s["dso"], s["sym"]) for s in ran) == counts_of(JOBS[:1] * 3000)
    assert all(sample["insn"] for sample in ran)


def test_an_image_stays_until_the_watermark_after_its_renewal(start_daemon):
    host = Host(start_daemon(SMALL))
    run_all(host, JOBS[:5])
    assert host.has(JOBS[0])
    with no_room:
        for job in JOBS[5:]:
            host.upload(job)
    assert [host.has(job) for job in JOBS[:3]] == [True, False, False]


def test_a_quiet_capture_makes_room_for_another(start_daemon):
    daemon = start_daemon(SMALL)
    quiet, busy = Host(daemon, "quiet", renews=False), Host(daemon, "busy")
    run_all(quiet, JOBS[:17])
    large = Job(100, padding=1_000_000)
    run_all(busy, [large])
    assert_exact(busy, [large])
    assert assert_exact(quiet, JOBS[:17])["released_images"] > 0


def test_a_capture_keeps_what_another_releases(start_daemon):
    daemon = start_daemon(SMALL)
    keeper, other = Host(daemon, "keeper"), Host(daemon, "other")
    pid = keeper.start(JOBS[0])
    run_all(other, JOBS[:30] * 2)
    keeper.add_trace(JOBS[0].trace(pid))
    assert_exact(keeper, JOBS[:1])
    assert_exact(other, JOBS[:30] * 2)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be a second user")
def test_a_user_cannot_take_away_anothers_images(start_daemon):
    daemon = start_daemon(SMALL + "[overall]\nimage_bytes = 2M")
    daemon.directory.chmod(0o755)
    os.seteuid(65534)
    try:
        connection = daemon.connect()
    finally:
        os.seteuid(0)
    first, second = Host(daemon, "first"), Host(daemon, "second", connection=connection)
    run_all(first, JOBS[:8])
    run_all(second, JOBS)
    with no_room:
        second.upload(Job(100, padding=1_500_000))
    assert_exact(second, JOBS)
    assert assert_exact(first, JOBS[:8])["released_images"] == 0
    assert "job.c:20" in edges_and_lines(daemon, JOBS[0].path, "first")[1]


def test_the_blocks_of_cached_images_give_way(start_daemon):
    daemon = start_daemon("[user]\ncaptures = 1\nblock_bytes = 256K")
    for job in (Job(number, steps=30) for number in range(30)):
        host = Host(daemon)
        host.run(job)
        assert_exact(host, [job])
        host.close()


def test_cached_images_push_out_no_closed_capture(start_daemon):
    daemon = start_daemon(SMALL + "captures = 3")
    for number, job in enumerate(JOBS[:25]):
        host = Host(daemon, str(number))
        host.run(job)
        host.close()
    assert [s["capture"] for s in daemon.call("GetStatus")["captures"]] == ["22", "23", "24"]


def test_the_pokes_of_released_code_go_with_it(start_daemon):
    host = Host(start_daemon(SMALL))
    for number in range(100):
        path, address = f"bpf_prog_{number}", 0xFFFF800000000000
        host.send("AddImage", b"%064d" % number, path=path, format="raw")
        pokes = [{"type": "poke", "address": hex(address + n), "data": "AAAA"} for n in range(20)]
        records = [mmap(path, address, 64, 0), *pokes]
        host.position += SECOND
        host.call("AddSideband", records=[r | {"position": host.position} for r in records])
        host.run(JOBS[0])
        host.settle()
    assert assert_exact(host, JOBS[:1] * 100)["released_images"] > 70


def ask_until(daemon, is_done, method, **parameters):
    with daemon.connect() as connection:
        while not is_done.is_set():
            connection.call(method, **parameters)


def test_queries_and_samples_go_on_meanwhile(start_daemon):
    daemon = start_daemon(SMALL + "[limits]\nexited_threads = 8", flags=["--workers", 4])
    naming = {"srcline": True, "insn": True}
    asked = {"itrace": "i1g", "lossless": True, "naming": naming, "filter": {"symbols": ["copy"]}}
    samples = daemon.connect().subscribe(capture="a", **asked)
    hosts, jobs, is_done = [Host(daemon, name) for name in "ab"], JOBS[:30] * 2, Event()
    with ThreadPoolExecutor(8) as threads:
        read = threads.submit(list, samples)
        tasks = [
            threads.submit(ask_until, daemon, is_done, "GetProfile", parts={"edges": True}),
            threads.submit(ask_until, daemon, is_done, "GetStacks"),
        ]
        try:
            list(threads.map(lambda host: [host.run(job) for job in jobs], hosts))
        finally:
            is_done.set()
            hosts[0].close()
        assert [task.result() for task in tasks] == [None, None]
    assert all(assert_exact(host, jobs)["released_images"] > 30 for host in hosts)
    ran = [sample for sample in read.result() if sample["type"] == "instruction"]
    lines = Counter((s["dso"], s["srcline"].rpartition("/")[2]) for s in ran)
    assert lines == Counter((job.path, "job.c:30") for job in jobs)


def growth(heap, start_daemon, jobs, **options):
    """The bytes that each job adds. The least of many readings leaves out what has yet to go."""
    host, sizes = Host(start_daemon(SMALL + "[limits]\nexited_threads = 4", **heap.options)), []
    for job in jobs:
        run_all(host, [job], **options)
        sizes.append(heap.bytes_in_use())
    third = len(jobs) // 3
    return (min(sizes[-third:]) - min(sizes[third:][:third])) / third


@pytest.mark.slow
@pytest.mark.unsanitized
def test_binaries_that_never_ran_leave_nothing(heap, start_daemon):
    assert growth(heap, start_daemon, [Job(n) for n in range(1200)], traced=False) < 100


@pytest.mark.slow
@pytest.mark.unsanitized
def test_binaries_that_come_back_add_nothing(heap, start_daemon):
    assert growth(heap, start_daemon, [Job(n, steps=30) for n in range(25)] * 12) < 500


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("steps", [2, 200])
def test_a_binary_that_ran_leaves_only_its_profile(heap, start_daemon, steps):
    jobs = [Job(number, steps, unused=400, padding=0) for number in range(300)]
    assert growth(heap, start_daemon, jobs) < 7000 + 750 * steps
