"""`auxtrace web` as an HTTP server: access, events, pprof and metrics."""

import gzip
import json
import re
import shutil
import socket
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from support.exports import TREE, TREE_FOLDED, read_folded, recursion, written
from support.feed import HOSTILE, ROUND_TOTAL, Feed, rounds
from support.pprof import Pprof
from support.running import Running, Web, events
from testbed.client import recording
from testbed.daemon import NO_SILENCE_TIMEOUT, wait_until
from testbed.paths import ROOT
from tracegen.config import Config
from tracegen.random_execution import random_execution

PRIVATE = ["/", "/api/settings", "/api/status", "/api/profile", "/api/stacks", "/api/pprof"]
PRIVATE += ["/events", "/pprof", "/metrics"]


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(NO_SILENCE_TIMEOUT + "[limits]\nbacklog = 64K\n")


def needs(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


def test_every_address_with_data_needs_the_token(web):
    wrong = web.token[:-1] + "x"
    for path in PRIVATE:
        for query in "", "?token=", f"?token={wrong}", f"?token={web.token}0":
            assert web.request(path + query).status == 401
        assert web.request(path, Authorization=f"Bearer {wrong}").status == 401
        assert web.request(path, Authorization=f"Bearer {web.token}").status == 200


def test_only_loopback_names_are_served(web):
    for host in "localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:80":
        assert web.request(f"/?token={web.token}", Host=host).status == 200
    for host in "example.test", "localhost.example.test", "127.0.0.1:80@example.test", "":
        for path in "/", "/assets/main.js":
            assert web.request(f"{path}?token={web.token}", Host=host).status == 403
    with open("/proc/net/tcp") as table:
        assert re.findall(rf": (\w+):{web.port:04X} 0+:0000 0A", table.read()) == ["0100007F"]


def test_every_asset_is_built_in(web):
    for path in (ROOT / "client/web/assets").iterdir():
        response = web.request(f"/assets/{path.name}")
        if path.suffix == ".ts":
            assert response.status == 404
        else:
            assert response.read() == path.read_bytes(), "list it in client/web/meson.build"
    assert "default-src 'self'" in web.open("/").headers["Content-Security-Policy"]


def test_bad_requests_are_told_why(web):
    assert "no capture named 'absent'" in web.text("/pprof", 404, capture="absent")
    assert "'x' is not a process ID" in web.text("/events", 400, pid="x")
    assert "no parameter 'pids'" in web.text("/events", 400, pids=1)
    assert "itrace" in web.text("/events", 400, itrace="?")
    assert "rate" in web.text("/events", 400, rate=0)
    assert "seconds" in web.text("/pprof", 400, seconds="nan")
    assert "START,STOP" in web.text("/pprof", 400, time="1")
    assert "/metrics" in web.text("/absent", 404)
    assert web.request("/assets/../main.c").status == 404
    assert web.request(f"/?token={web.token}&%ff").status == 400
    assert web.request(f"/?token={web.token}", "POST").status == 405


def test_the_token_is_new_each_time_unless_a_file_keeps_it(auxtrace, web, tmp_path):
    path = tmp_path / "token"
    with Web(auxtrace.program, "--token-file", path) as first:
        assert first.token == path.read_text() != web.token
    assert path.stat().st_mode & 0o777 == 0o600
    with Web(auxtrace.program, "--token-file", path) as second:
        assert second.token == first.token
    path.write_text("short")
    assert "does not hold a token" in auxtrace.run("web", "--token-file", path, status=1).stderr
    path.chmod(0o644)
    assert "open to all users" in auxtrace.run("web", "--token-file", path, status=1).stderr


def test_wrong_usage_and_a_busy_port(auxtrace, web):
    assert "--port" in auxtrace.run("web", "--port", 65536, status=2).stderr
    assert "--last" in auxtrace.run("web", "--last", "1", status=2).stderr
    assert "already in use" in auxtrace.run("web", "--port", web.port, status=1).stderr


def test_events_are_the_daemons_samples(web, daemon):
    filters = {"symbols": [HOSTILE, "leaf"]}
    direct = daemon.connect().subscribe(capture="a b&c", itrace="i1", filter=filters)
    stream = events(web.open("/events", capture="a b&c", itrace="i1", symbols=f"{HOSTILE},leaf"))
    assert next(stream) == ("subscribed", {})
    feed = Feed(daemon, "a b&c")
    feed.run(3)
    feed.capture.close()
    *samples, (last, status) = stream
    assert samples == [("message", sample) for sample in direct]
    assert sum(sample.get("sym") == HOSTILE for _, sample in samples) == 6
    assert (last, status["instructions"]) == ("closed", 3 * ROUND_TOTAL)


def test_pauses_can_be_left_out(web, daemon):
    streams = [events(web.open("/events", capture="x", pauses=pauses)) for pauses in (1, 0)]
    feed = Feed(daemon, "x")
    feed.run()
    feed.run(truncated=True)
    feed.capture.close()
    every, some = ([data for name, data in stream if name == "message"] for stream in streams)
    assert some == [sample for sample in every if sample.get("lost", True)] != every
    assert any(sample.get("lost") for sample in some)


def test_samples_beyond_the_rate_are_counted(web, daemon):
    stream = events(web.open("/events", capture="x", itrace="i1", rate=5))
    direct = daemon.connect().subscribe(capture="x", itrace="i1")
    feed = Feed(daemon, "x")
    feed.run(10)
    feed.capture.close()
    received = list(stream)
    sent = sum(name == "message" for name, _ in received)
    skipped = sum(data["samples"] for name, data in received if name == "skipped")
    assert sent >= 5 and skipped > 0 and sent + skipped == len(list(direct))


def test_a_reader_that_stalls_is_told_what_it_missed(web, daemon):
    stream = events(web.open("/events", capture="x", itrace="i1"))
    feed = Feed(daemon, "x", live=True)
    wait_until(
        lambda: daemon.status("x")["samples"]["dropped"],
        "samples are dropped",
        meanwhile=lambda: feed.run(2000),
    )
    assert "auxtrace_up 1" in web.text("/metrics")
    feed.capture.close()
    samples = [data for name, data in stream if name == "message"]
    missed = sum(data["samples"] for data in samples if data.get("reason") == "slow_subscriber")
    assert 0 < missed == daemon.status("x")["samples"]["dropped"]


def test_streams_are_bounded_and_end_with_their_readers(web):
    streams = [web.open("/events") for _ in range(64)]
    assert "too many" in web.text("/events", 503)
    for stream in streams:
        stream.close()
    target = f"/events?token={web.token}"
    wait_until(lambda: web.request(target).status == 200, "the streams have ended")


def test_clients_that_leave_before_the_answer_do_no_harm(web, daemon):
    Feed(daemon, "x").run()
    for target in "/events?", "/pprof?", "/pprof?seconds=0.01&", "/pprof?seconds=99&", "/metrics?":
        with socket.create_connection(("127.0.0.1", web.port)) as client:
            client.sendall(f"GET {target}token={web.token} HTTP/1.1\nHost: localhost\n\n".encode())
    stream = events(web.open("/events"))
    web.open("/pprof", seconds=0.05)
    web.stop()
    assert [name for name, _ in stream] == ["subscribed", "disconnected"]


def test_it_outlasts_the_daemon(web, daemon, start_daemon):
    stream = events(web.open("/events"))
    daemon.stop()
    assert [name for name, _ in stream][-1] == "disconnected"
    assert str(daemon.socket) in web.text("/api/status", 503)
    assert [name for name, _ in events(web.open("/events"))] == ["disconnected"]
    assert "auxtrace_up 0" in web.text("/metrics")
    web.open("/pprof", 503, seconds=1)
    daemon.socket.symlink_to(start_daemon().socket)
    assert "auxtrace_up 1" in web.text("/metrics")


def test_pprof_is_the_whole_profile_or_what_is_selected(web, daemon):
    first, second = Feed(daemon, "first"), Feed(daemon, "second")
    first.run(2)
    second.run(3)
    second.sideband("comm", 101, comm="helper")
    second.run(4, tid=101)
    for query, count in ({}, 9), ({"capture": "first"}, 2), ({"tid": 101}, 4):
        assert Pprof(web.open("/pprof", **query).read()).counts["instructions"] == rounds(count)


def test_pprof_with_seconds_has_only_what_ran_meanwhile(web, daemon):
    feed = Feed(daemon, "x")
    feed.run(2000)
    with ThreadPoolExecutor() as pool:
        scrape = pool.submit(lambda: web.open("/pprof", seconds=1).read())
        while not scrape.done():
            feed.run()
    pprof = Pprof(scrape.result())
    count = pprof.counts["instructions"].total() // ROUND_TOTAL
    assert 0 < count <= feed.instructions // ROUND_TOTAL - 2000
    assert pprof.counts["instructions"] == rounds(count)
    assert pprof.duration == 10**9


def test_pprof_with_seconds_needs_no_bookmark(web, daemon):
    feed = Feed(daemon, "x")
    feed.run(7)
    while "bookmark" in daemon.connect().call("GetChanges", id=feed.capture.id):
        pass
    assert Pprof(web.open("/pprof", seconds=0.01).read()).total == 0


def test_pprof_with_seconds_leaves_no_bookmark(web, daemon):
    feed = Feed(daemon, "x")
    feed.run(7)
    for _ in range(9):
        assert Pprof(web.open("/pprof", seconds=0.01).read()).total == 0
    assert "bookmark" in daemon.call("GetChanges", id=feed.capture.id)


def test_an_input_needs_no_daemon(auxtrace, tmp_path):
    random_execution(1, Config()).write(tmp_path)
    (status,) = auxtrace.json("status", "-i", *recording(tmp_path))
    with Web(auxtrace.program, "-i", *recording(tmp_path)) as web:
        pprof = Pprof(web.open("/pprof").read())
        assert pprof.counts["instructions"].total() == status["instructions"] > 0
        assert "running daemon" in web.text("/events", 400)


def test_it_goes_on_serving_while_it_encodes(auxtrace, tmp_path):
    with Web(auxtrace.program, "-i", *written(recursion(2000), tmp_path)) as web:
        tasks = Path(f"/proc/{web.process.pid}/task")

        def answers_while_a_thread_encodes():
            downloads = [pool.submit(lambda: web.open("/pprof").read()) for _ in range(3)]
            overlaps = False
            while not all(download.done() for download in downloads):
                before = set(tasks.iterdir())
                assert "auxtrace_up 1" in web.text("/metrics")
                overlaps = overlaps or any(is_encoder(task) for task in before)
            assert all(gzip.decompress(download.result()) for download in downloads)
            return overlaps

        def is_encoder(task):
            with suppress(OSError):
                return (task / "comm").read_text() == "pprof\n"

        with ThreadPoolExecutor() as pool:
            wait_until(answers_while_a_thread_encodes, "an answer comes during a download")


def folded_from_page_tree(tree):
    stacks = []
    for parent, function in zip(tree["parents"], tree["functions"]):
        stacks.append([*(stacks[parent] if parent >= 0 else []), tree["labels"][function]["name"]])
    assert len({tuple(stack) for stack in stacks}) == len(stacks), "the server merges equal paths"
    folded = Counter()
    for thread in tree["threads"]:
        for path, count in zip(thread["paths"], thread["instructions"]):
            folded[";".join([thread["comm"], *stacks[path]])] += count
    return dict(+folded)


class Page:
    """Asks for the call tree as the dashboard does."""

    def __init__(self, web):
        self.web, self.numbers = web, []

    def refresh(self, **query):
        """The captures that came whole, and the instructions."""
        after = {"after": self.numbers[-1]} if self.numbers else {}
        tree = json.load(self.web.open("/api/profile", **after, **query))
        self.numbers.append(tree["number"])
        return tree["whole"], sum(folded_from_page_tree(tree).values())

    def download(self, **query):
        return Pprof(self.web.open("/api/pprof", **query).read())


def test_each_page_gets_what_is_new_to_it(web, daemon):
    first, second, feed = Page(web), Page(web), Feed(daemon, "x")
    feed.run(3)
    assert first.refresh() == ([1], 3 * ROUND_TOTAL)
    feed.run(1)
    assert second.refresh() == ([1], 4 * ROUND_TOTAL)
    Feed(daemon, "y").run(2)
    assert first.refresh() == ([2], 3 * ROUND_TOTAL)
    assert first.refresh() == ([], 0)
    first.numbers.pop()  # as if that answer was lost
    assert first.refresh() == ([1, 2], 6 * ROUND_TOTAL)
    feed.run(1)
    feed.capture.close()
    assert second.refresh() == ([2], 3 * ROUND_TOTAL)
    assert second.refresh(whole=1, ids="#2") == ([2], 2 * ROUND_TOTAL)


def test_pages_that_have_gone_leave_bookmarks_for_others(web, daemon):
    feed = Feed(daemon, "x")
    feed.run()
    pages = [Page(web) for _ in range(10)]
    for page in pages:
        page.refresh()
    wait_until(lambda: "bookmark" in daemon.call("GetChanges", id=1), "there is one to spare")
    assert pages[0].refresh() == ([1], ROUND_TOTAL)


def test_a_download_is_of_what_the_page_was_given(web, daemon):
    page, feed = Page(web), Feed(daemon, "x")
    feed.sideband("comm", 101, comm="helper")
    for count, query in (1, {}), (2, {}), (4, {"whole": 1}), (8, {}):
        feed.run(count, tid=101 if count == 2 else 100)
        page.refresh(**query)
    feed.run(16)
    totals = dict(zip(page.numbers, [1, 3, 7, 15], strict=True))
    for until, total in totals.items():
        assert page.download(until=until).counts["instructions"] == rounds(total)
        for since in page.numbers[: page.numbers.index(until)]:
            counts = page.download(since=since, until=until).counts["instructions"]
            assert counts == rounds(total - totals[since])
    helper = page.download(until=page.numbers[1], thread='{"pid": 100, "tid": 101}')
    assert helper.by_label["comm"] == {"helper": 2 * ROUND_TOTAL}
    web.open("/api/pprof", 410, until=page.numbers[-1] + 1)


def test_a_span_of_merged_threads_lacks_what_they_ran_before(auxtrace, start_daemon):
    daemon = start_daemon(NO_SILENCE_TIMEOUT + "[limits]\nexited_threads = 1\n")
    with Web(auxtrace.program, "--socket", daemon.socket) as web:
        page, feed = Page(web), Feed(daemon, "x")
        for tid in 101, 102:
            feed.sideband("fork", tid, parent_pid=100, parent_tid=100)
            feed.run(4, tid=tid)
        page.refresh()
        feed.run(1, tid=101)
        feed.end_thread(101)
        feed.end_thread(102)
        feed.run(2)
        wait_until(lambda: daemon.status("x")["limits"], "one is merged", meanwhile=feed.run)
        page.refresh(whole=1)
        merged = json.dumps({"pid": None, "tid": None, "cpu": None, "comm": "app"})
        pprof = page.download(since=page.numbers[0], until=page.numbers[1], thread=merged)
    assert pprof.counts["instructions"] == rounds(1)


def test_a_span_of_an_input(auxtrace, tmp_path):
    source = ["-i", *written(TREE, tmp_path), "--time", ",0.0000025"]
    folded = read_folded(auxtrace.run("export", "--format", "folded", *source).stdout)
    assert 0 < sum(folded.values()) < sum(TREE_FOLDED.values())
    with Web(auxtrace.program, *source) as web:
        for query in {}, {"tid": 100}, {"comms": "other,app"}:
            counts = Pprof(web.open("/pprof", **query).read()).counts["instructions"]
            assert {";".join(["app", *stack]): n for stack, n in counts.items()} == folded
        assert not Pprof(web.open("/pprof", pid=7).read()).counts["instructions"]
        assert folded_from_page_tree(json.load(web.open("/api/profile"))) == folded
        of_leaf = Pprof(web.open("/pprof", symbols="leaf").read()).total
        assert of_leaf == sum(n for stack, n in folded.items() if stack.endswith(";leaf"))
        web.open("/pprof", 404, capture="other")
        web.open("/events", 400)


AWKWARD = 'a"b\\c\nd'


def feed_for_metrics(daemon):
    feed = Feed(daemon, AWKWARD, labels={"app.kind": AWKWARD, "app-kind": "second", "é": "1"})
    feed.run(2, truncated=True)
    feed.run_missing_code("/bin/gone")
    return feed


def test_metrics_are_the_status(web, daemon):
    feed_for_metrics(daemon)
    text = web.text("/metrics")
    labels = r'capture="a\"b\\c\nd",id="%d"' % daemon.status(AWKWARD)["id"]
    assert f"\nauxtrace_instructions_total{{{labels}}} {2 * ROUND_TOTAL}\n" in text
    assert f'\nauxtrace_gaps_total{{{labels},reason="truncated"}} 1\n' in text
    assert f"\nauxtrace_missing_images{{{labels}}} 1\n" in text
    check = subprocess.run([needs("promtool"), "check", "metrics"], input=text, text=True)
    assert check.returncode == 0


def test_labels_that_would_collide_are_kept_apart(web, daemon):
    Feed(daemon, "x", labels={"a.b": "1", "a-b": "2", "a_b": "3", "comm": "4"}).run()
    (line,) = (line for line in web.text("/metrics").splitlines() if "label_a_b=" in line)
    labels = dict(re.findall(r'label_(\w+)="(.)"', line))
    assert labels == {"a_b": "3", "a_b_2": "2", "a_b_3": "1", "comm": "4"}
    labels = Pprof(web.open("/pprof").read()).by_label
    assert [*labels["comm"], *labels["label_comm"], *labels["service_name"]] == ["app", "4", "app"]


@pytest.mark.slow
@pytest.mark.unsanitized
def test_prometheus_scrapes_it(auxtrace_path, daemon, tmp_path):
    program = needs("prometheus")
    feed_for_metrics(daemon)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = "127.0.0.1:%d" % unused.getsockname()[1]

    def query(expression):
        url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
        return json.load(build_opener(ProxyHandler({})).open(url))["data"]["result"]

    with Web(auxtrace_path, "--socket", daemon.socket, "--token-file", tmp_path / "token") as web:
        job = {"job_name": "auxtrace", "scrape_interval": "1s"}
        job["authorization"] = {"credentials_file": str(tmp_path / "token")}
        job["static_configs"] = [{"targets": [f"127.0.0.1:{web.port}"]}]
        (tmp_path / "config").write_text(json.dumps({"scrape_configs": [job]}))
        options = [f"--config.file={tmp_path}/config", f"--storage.tsdb.path={tmp_path}/data"]
        with Running(program, *options, f"--web.listen-address={address}") as prometheus:
            prometheus.await_log("Server is ready")
            (count,) = wait_until(lambda: query("auxtrace_instructions_total"), "it has scraped")
            (info,) = query("auxtrace_capture_info")
    assert (count["metric"]["capture"], count["value"][1]) == (AWKWARD, str(2 * ROUND_TOTAL))
    assert info["metric"]["label_app_kind"] in (AWKWARD, "second")
