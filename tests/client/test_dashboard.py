"""The dashboard's page, in headless Chromium."""

import shutil
import signal
from urllib.parse import urlsplit

import pytest

from support.browser import Browser
from support.exports import TREE, written
from support.feed import HOSTILE, TREE_TOTAL, Feed, TreeFeed
from support.pprof import Pprof
from support.running import Web
from testbed.client import recording
from testbed.daemon import NO_SILENCE_TIMEOUT, wait_until
from tracegen.scenario import Scenario

# test_web.py runs the server's code under the sanitizers.
pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def browser():
    browser = Browser(shutil.which("chromium") or pytest.skip("needs chromium"))
    yield browser
    browser.close()


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(NO_SILENCE_TIMEOUT)


@pytest.fixture
def page(browser, web, tmp_path):
    browser.complaints.clear()
    browser.visit(web.url)
    browser.await_text("#welcome", "Waiting for trace")
    yield browser
    browser.screenshot(tmp_path / "page.png")
    browser.visit("about:blank")
    assert browser.complaints == []


WHOLE_FETCHES = "performance.getEntries().filter(({name}) => name.includes('whole=1')).length"


def widths(page):
    """Each frame's share of the graph's width."""
    share = "e.getBoundingClientRect().width / e.parentNode.getBoundingClientRect().width"
    return dict(page.each(".frame:not(.group)", f"[e.textContent, {share}]"))


def downloaded(page, web):
    """How many instructions the download has."""
    link = urlsplit(page.each("#download", "e.href")[0])
    return Pprof(web.request(f"{link.path}?{link.query}").read()).total


def shares(whole, **parts):
    parts = {HOSTILE if name == "hostile" else name: part for name, part in parts.items()}
    return pytest.approx({name: part / whole for name, part in parts.items()}, abs=0.002)


def test_the_flame_graph_grows_zooms_and_is_searched(page, daemon):
    page.await_text("#welcome", f"auxtrace push perf.data --socket {daemon.socket}")
    feed = Feed(daemon, "live")
    page.await_text("#flame-empty", "Nothing has been decoded yet")
    feed.run()
    page.await_text(".frame", "all: 13 instructions")
    assert widths(page) == shares(13, main=13, work=8, leaf=5, hostile=2)
    feed.run()
    page.await_text(".frame", "all: 26 instructions")

    page.click(".frame", "work")
    assert widths(page) == shares(8, main=8, work=8, leaf=5)
    feed.stop_in_leaf()
    page.await_text(".frame", "all: 32 instructions")
    assert widths(page) == shares(21, main=21, work=21, leaf=14)
    page.point(".frame", "leaf")
    page.await_text("#tooltip", "14 of its own, 3 calls")
    page.click("#reset-zoom")
    assert widths(page) == shares(32, main=32, work=21, leaf=14, hostile=4)

    page.press("/", *"LEA")
    assert page.each(".frame.match") == ["leaf"]
    assert page.each("#matches") == ["1 function found: 43.8% of all instructions"]
    page.press("Escape", "/", "a")
    assert page.each("#matches") == ["3 functions found: 100.0% of all instructions"]
    page.press("Escape")
    assert page.each(".frame.match") == []


@pytest.mark.slow
def test_a_deep_stack_is_reached_by_zooming(page, auxtrace, daemon, tmp_path):
    program = "program app\ndive:\n b.eq bottom\n bl dive\nbottom:\n b.eq bottom\n"
    events = "events\n start dive\n repeat 200: not-taken\n repeat 99: taken\n not-taken\n"
    Scenario(program + events).write("ete", tmp_path)
    auxtrace.run("push", *recording(tmp_path), "--socket", daemon.socket)
    page.await_text(".frame.deeper", "dive")
    assert "bottom" not in page.each(".frame")
    page.each(".frame.deeper", "e.scrollIntoView()")
    page.click(".frame.deeper")
    page.await_text(".frame", "bottom")
    assert len(page.each(".frame.ancestor")) == 32 and page.each(".frame.deeper") == []


@pytest.mark.slow
def test_a_thread_is_opened_and_captures_are_chosen(page, web, daemon):
    feed = Feed(daemon, "first")
    feed.run(2)
    feed.sideband("comm", 101, comm="helper")
    feed.run(tid=101)
    Feed(daemon, "second").run(10)
    page.await_text(".frame", "all: 169 instructions")
    page.click(".capture", "first")
    page.await_text(".frame", "all: 39 instructions")
    page.click("#by-thread")
    assert set(page.each(".frame.group")[1:]) == {"app 100", "helper 101"}

    page.click("#thread-list tr", "helper 101")
    page.await_text(".frame", "all: 13 instructions")
    assert downloaded(page, web) == 13
    feed.stop_in_leaf(tid=101)
    page.await_text("#stack", "leaf")
    assert page.each("#stack li > :first-child") == ["leaf+0xc", "work+0x4", "main+0x4"]

    page.click("#thread-chip")
    page.await_text(".frame", "all: 45 instructions")
    feed.capture.close()
    Feed(daemon, "first").run(100)
    wait_until(lambda: len(page.each(".capture")) == 4, "the namesake is listed")
    assert "all: 45 instructions" in page.each(".frame")


def keep_one_exited_thread(daemon):
    daemon.config.write_text(NO_SILENCE_TIMEOUT + "[limits]\nexited_threads = 1\n")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in daemon.log, "it has reloaded")


@pytest.mark.slow
def test_merged_threads_have_what_the_page_saw_them_run(page, web, daemon):
    keep_one_exited_thread(daemon)
    feed = Feed(daemon, "live")
    for tid, count in (101, 4), (102, 2):
        feed.sideband("fork", tid, parent_pid=100, parent_tid=100)
        feed.sideband("comm", tid, comm=f"worker{tid}")
        feed.run(count, tid=tid)
        page.await_text(".frame", f"all: {feed.instructions} instructions")
        feed.end_thread(tid)
    feed.run()
    wait_until(lambda: daemon.status("live")["limits"], "a thread is merged", meanwhile=feed.run)
    page.await_text(".frame", f"all: {feed.instructions} instructions")
    wait_until(lambda: "worker101 101" not in "".join(page.each("#thread-list tr")), "it is listed")
    page.click("#thread-list tr", "worker101")
    page.await_text(".frame", "all: 52 instructions")
    assert downloaded(page, web) == 52
    page.click("#thread-chip")
    page.await_text(".frame", f"all: {feed.instructions} instructions")


@pytest.mark.slow
def test_counts_that_the_daemon_has_only_moved_are_not_recent(page, web, daemon):
    keep_one_exited_thread(daemon)
    feed = TreeFeed(daemon, "live")
    feed.run_tree(100)
    for tid in 101, 102:
        feed.sideband("fork", tid, parent_pid=100, parent_tid=100)
        feed.sideband("comm", tid, comm=f"worker{tid}")
        feed.run(4, tid=tid)
    page.await_text("#thread-list tr", "worker101 101")
    page.await_text(".frame", f"all: {TREE_TOTAL + 104:,} instructions")
    page.select("#window", "60")
    page.evaluate(
        "{const now = performance.now.bind(performance); performance.now = () => now() + 7e4}"
    )
    page.await_text("#flame-empty", "last")
    feed.run(1, tid=101)
    feed.end_thread(101)
    feed.end_thread(102)
    feed.run(2)
    feed.merge_cold_contexts()
    wait_until(lambda: "worker101 101" not in "".join(page.each("#thread-list tr")), "it is merged")
    page.await_text(".frame", "all: 39 instructions")

    page.click("#thread-list tr", "worker101")  # which fetches the whole profile
    page.await_text("#thread-chip", "worker101")
    feed.run(1)
    wait_until(lambda: page.evaluate(WHOLE_FETCHES) > 1, "it has the whole profile again")
    page.click("#thread-chip")
    page.await_text(".frame", "all: 52 instructions")
    page.click("#by-thread")
    page.await_text(".frame", "all: 52 instructions")
    assert downloaded(page, web) == 52


@pytest.mark.slow
def test_namesakes_are_told_apart(page, web, daemon):
    older = Feed(daemon, "boot")
    older.sideband("comm", 100, comm="older")
    older.run(2)
    older.capture.close()
    newer = Feed(daemon, "boot")
    newer.run(5)
    page.await_text(".frame", "all: 91 instructions")
    assert downloaded(page, web) == 91
    page.click("#thread-list tr", "older 100")
    page.await_text(".frame", "all: 26 instructions")
    assert downloaded(page, web) == 26
    page.click("[role=tab]", "Samples")
    page.select("[name=itrace]", "b")
    page.await_text("#sample-state", "closed")
    newer.run()
    page.await_text(".capture", "78 instructions")
    assert page.each("#sample-list tbody tr") == []


IDLE_CPUS = """options cpus=0,1
program app
main:
    nop
kernel
idle:
    b.eq idle
events
    switch 0; start idle; repeat 2: taken
    cpu 1; start idle; repeat 7: taken
"""


@pytest.mark.slow
def test_one_cpus_idle_task_is_downloaded_alone(page, web, auxtrace, daemon, tmp_path):
    auxtrace.run("push", *written(IDLE_CPUS, tmp_path), "--socket", daemon.socket)
    page.await_text(".frame", "all: 9 instructions")
    page.click("#thread-list tr", "CPU 0")
    page.await_text(".frame", "all: 2 instructions")
    assert page.each(".frame:not(.group)") == ["[unknown callers]", "idle"]
    assert downloaded(page, web) == 2


@pytest.mark.slow
def test_a_thread_is_not_chosen_again_by_itself(page, daemon, start_daemon):
    Feed(daemon, "first").run(2)
    page.click("#thread-list tr", "app 100")
    page.await_text("#thread-chip", "app 100")
    daemon.stop()
    second = start_daemon(NO_SILENCE_TIMEOUT)
    Feed(second, "other").run()
    daemon.socket.symlink_to(second.socket)
    page.await_text(".frame", "all: 13 instructions")
    assert page.each("#thread-chip") == []


@pytest.mark.slow
def test_a_daemon_that_is_stopped_is_not_called_live(page, daemon):
    Feed(daemon, "live").run()
    page.await_text(".frame", "all: 13 instructions")
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        page.await_text("#trouble", "It may be stopped")
        assert page.each("#connection") == ["disconnected"]
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    page.await_text("#connection", "live")


def test_names_stay_text_in_every_panel(page, daemon):
    feed = Feed(daemon, HOSTILE, labels={HOSTILE: HOSTILE})
    feed.sideband("comm", 100, comm=HOSTILE)
    feed.run(truncated=True)
    feed.run_missing_code(f"/bin/{HOSTILE}")

    def expect_text_in(*selectors):
        for selector in selectors:
            page.await_text(selector, HOSTILE)
        assert page.each("img", "e.getAttribute('src')") == ["assets/icon.svg"]

    page.point(".frame", HOSTILE)
    expect_text_in("#tooltip", ".capture strong", ".capture .tag")
    page.click("#thread-list tr", HOSTILE)
    expect_text_in("#stack", "#thread-chip")
    page.click("[role=tab]", "Functions")
    page.click("#functions tr", HOSTILE)
    expect_text_in(".frame.match")
    page.click("[role=tab]", "Gaps")
    expect_text_in("#health td.code")
    page.await_text("#health", "truncated")
    page.await_text(".capture", "1 missing image")
    page.click("[role=tab]", "Samples")
    page.select("[name=itrace]", "c")
    wait_until(lambda: feed.run() or HOSTILE in page.each("#sample-list")[0], "a call is listed")
    expect_text_in("#sample-list td.code")


def test_samples_are_filtered(page, daemon):
    feed = Feed(daemon, "live")
    page.click("[role=tab]", "Samples")
    page.select("[name=itrace]", "b")
    page.click("[name=symbols]")
    page.press(*"leaf", "Enter")
    wait_until(lambda: feed.run() or page.each("#sample-list tbody tr"), "a sample is listed")
    page.await_text("#sample-list", "→")
    assert {row for row in page.each("#sample-list td.code") if "→" in row} == {
        "leaf+0x10 → work+0x4"
    }
    page.select("[name=symbols]", "leaf,")
    page.await_text("#sample-state", "is not a name")


@pytest.mark.slow
def test_a_recent_span_and_a_pause(page, web, daemon):
    feed = Feed(daemon, "live")
    feed.run(10)
    page.await_text(".frame", "all: 130 instructions")
    page.select("#window", "10")
    page.await_text(".frame", "all: 130 instructions")
    page.evaluate(
        "{const now = performance.now.bind(performance); performance.now = () => now() + 2e4}"
    )
    page.await_text("#flame-empty", "last 10 seconds")
    feed.run()
    page.await_text(".frame", "all: 13 instructions")
    page.press("p")
    page.await_text("#connection", "paused")
    feed.run()
    assert downloaded(page, web) == 13
    page.click("#pause", "Resume")
    page.await_text(".frame", "all: 26 instructions")


@pytest.mark.slow
def test_captures_share_one_row_of_a_narrow_window(page, daemon):
    for name in "abc":
        Feed(daemon, name).run()
    page.await_text(".frame", "all: 39 instructions")
    page.resize(420, 800)
    try:
        assert len(set(page.each(".capture", "e.getBoundingClientRect().top"))) == 1
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    finally:
        page.resize(1280, 800)


@pytest.mark.slow
def test_the_status_stays_fresh_after_a_slow_profile(page, daemon):
    # By the page's clock, each profile now takes an hour.
    page.evaluate(
        """{
        const [now, get] = [performance.now.bind(performance), fetch];
        let skipped = 0;
        performance.now = () => now() + skipped;
        window.fetch = (url) => ((skipped += url.includes("profile") ? 36e5 : 0), get(url));
        }"""
    )
    page.press("p")
    feed = Feed(daemon, "live")
    feed.run()
    page.press("p")
    page.await_text(".frame", "all: 13 instructions")
    feed.run()
    page.await_text(".capture", "26 instructions")
    assert "all: 13 instructions" in page.each(".frame")
    daemon.stop()
    page.await_text("#connection", "disconnected")


@pytest.mark.slow
def test_a_recording_is_not_called_live(page, auxtrace_path, tmp_path):
    with Web(auxtrace_path, "-i", *written(TREE, tmp_path), "--cpu", 0) as web:
        page.visit(web.url)
        page.await_text(".frame", "all: 30 instructions")
        assert page.each("#connection") == ["recording"]


@pytest.mark.slow
def test_it_says_what_is_wrong_and_recovers(page, web, daemon, start_daemon):
    Feed(daemon, "live").run(2)
    page.await_text(".frame", "all: 26 instructions")
    daemon.stop()
    page.await_text("#trouble", "The daemon is not answering")
    assert "all: 26 instructions" in page.each(".frame")
    second = start_daemon(NO_SILENCE_TIMEOUT)
    Feed(second, "live").run()
    daemon.socket.symlink_to(second.socket)
    page.await_text(".frame", "all: 13 instructions")
    assert page.each("#trouble") == []
    web.stop()
    page.await_text("#trouble", "server has stopped")
