"""`auxtrace top`, in tmux and printed."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support.exports import TREE, written
from support.feed import HOSTILE, Feed
from support.running import Running
from testbed.client import recording
from testbed.daemon import NO_SILENCE_TIMEOUT, wait_until
from testbed.process import resident_bytes
from tracegen.config import Config
from tracegen.random_execution import random_execution

ESCAPED = HOSTILE.replace("\x1b", "\\x1b")


class Terminal:
    """A tmux server of its own, whose one pane runs a command and then gives its exit status."""

    def __init__(self, directory, *command):
        self.socket = f"{directory}/tmux"
        line = f"{shlex.join(map(str, command))}; echo exit $?; stty -a; read line"
        self.tmux("new-session", "-d", "-x", 120, "-y", 30, "sh", "-c", line)
        self.tmux("set-option", "status", "off")

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *map(str, arguments)]
        environment = os.environ | {"LC_ALL": "C.UTF-8"}
        return subprocess.check_output(command, encoding="utf-8", env=environment)

    def expect(self, pattern):
        """Waits for the screen to match, and returns it."""
        try:
            found = wait_until(
                lambda: re.search(pattern, self.tmux("capture-pane", "-p"), re.M), pattern
            )
        except AssertionError:
            pytest.fail(f"no {pattern} in:\n{self.tmux('capture-pane', '-p')}")
        return found.string


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(NO_SILENCE_TIMEOUT)


@pytest.fixture
def top(auxtrace_path, daemon):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with tempfile.TemporaryDirectory() as directory:
        command = [auxtrace_path, "top", "--socket", daemon.socket, "--interval", 0.1]
        terminal = Terminal(directory, *command)
        try:
            terminal.expect("Waiting for a capture")
            yield terminal
            terminal.tmux("send-keys", "q")
            screen = terminal.expect(r"(?s)^exit 0$.*echoke")
            assert " icanon " in screen and "auxtrace top" not in screen
        finally:
            terminal.tmux("kill-server")


def test_through_a_resize_and_a_restart(top, daemon, start_daemon):
    feed = Feed(daemon, "first")
    feed.run(2, truncated=True)
    top.expect(r"^ *38\.5% +38\.5% +10 +2  app +leaf$")
    top.expect(r"^ *15\.4% +15\.4% +4 +2  app +" + re.escape(ESCAPED) + "$")
    top.expect(r"^100\.0% +26 +100 +100  app +first +main$")
    top.expect("^Losses: 1 truncated$")

    top.tmux("resize-window", "-x", 44, "-y", 12)
    screen = top.expect(r"(?s)CALLS  FUNCTION\n *38\.5% +38\.5% +10 +2  leaf$.*^q quit")
    assert len(screen.splitlines()) == 12 and screen.splitlines()[-1].startswith("q quit")
    top.tmux("resize-window", "-x", 2, "-y", 1)
    top.expect(r"\Aau$")
    top.tmux("resize-window", "-x", 110, "-y", 40)
    top.expect(r"\A(.*\n){39}q quit")

    daemon.stop()
    top.expect("^Retrying: cannot reach the daemon")
    second = start_daemon(NO_SILENCE_TIMEOUT)
    Feed(second, "first").run()
    daemon.socket.symlink_to(second.socket)
    screen = top.expect(r"(?s)^Losses: none$.*38\.5% +5 +1  app +leaf$")
    assert "Retrying" not in screen


def test_keys(top, daemon):
    first, second = Feed(daemon, "first"), Feed(daemon, "second")
    first.sideband("comm", 100, comm="日本語")
    first.run(1)
    second.run(2)
    top.expect(r"(?s)2 captures, 2 open.*Total: +39 instructions.*日本語 {12}first")
    top.tmux("send-keys", "c", "c", "s")
    top.expect(r"(?s)top: second \(open\).*Total: +26 .*>TOTAL[^\n]*\n[^\n]*100\.0%[^\n]*main$")

    top.tmux("send-keys", "r")
    top.expect("Nothing was decoded in the last interval")
    top.tmux("send-keys", "p")
    top.expect(r"\[paused\]")
    second.run(3)
    top.tmux("send-keys", "p", "r")
    top.expect(r"Total: +65 instructions")


def test_a_page_has_the_rate_and_what_is_recent(auxtrace, daemon):
    feed = Feed(daemon, "live")
    feed.run(2000)
    command = [auxtrace.program, "top", "--socket", daemon.socket, "--recent", "--interval", "0.5"]
    rounds = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as top:
        while top.poll() is None and rounds < 999:  # from 1,000 on, counts are shown rounded
            feed.run()
            rounds += 1
            time.sleep(0.02)
        page = top.stdout.read()
    assert top.returncode == 0
    assert re.search(r"^Rate: +[1-9][\d.]* k?B/s of trace, [1-9]", page, re.M), page
    calls = re.search(r" (\d+)  app +leaf$", page, re.M)
    assert calls and 0 < int(calls[1]) <= rounds and "\x1b" not in page, page


def test_an_input_and_a_filter(auxtrace, tmp_path):
    random_execution(1, Config()).write(tmp_path)
    (status,) = auxtrace.json("status", "-i", *recording(tmp_path))
    tid = status["threads"][-1]["tid"]
    page = auxtrace.run("top", "-i", *recording(tmp_path), "--tid", tid).stdout
    assert re.search(rf"NOW IN\n100\.0% .* {tid}  .*\n\n", page), page
    assert "[filtered]" in page


def test_time_is_weighed_as_in_a_report(auxtrace, tmp_path):
    source = ["-i", *written(TREE, tmp_path), "--weight", "time"]
    rows = auxtrace.json("report", "--flat", *source)
    whole = sum(row["self"] for row in rows)
    page = auxtrace.run("top", *source).stdout
    shown = re.findall(r"^ *([\d.]+)% +([\d.]+)% +[\d.]+ [nu]s .* (\w+)$", page, re.M)
    assert {name: shares for *shares, name in shown} == {
        row["sym"]: [f"{100 * row[key] / whole:.1f}" for key in ("self", "total")] for row in rows
    }
    threads = re.search(r"SHARE +TIME .*\n100\.0% +([\d.]+) ([nu])s +100 ", page)
    assert float(threads[1]) * {"n": 1, "u": 1000}[threads[2]] == pytest.approx(whole, rel=0.005)


def test_time_needs_timestamps(auxtrace, daemon):
    Feed(daemon, "live").run()
    options = ["--socket", daemon.socket, "--interval", 0.01, "--weight", "time"]
    assert "timestamps" in auxtrace.run("top", *options, status=1).stderr


def test_readings_add_up_with_or_without_a_bookmark(top, daemon):
    feed = Feed(daemon, "first")
    for count in 1, 2, 3:
        feed.run()
        top.expect(rf"^ *23\.1% +61\.5% +{3 * count} +{count}  app +work$")
    top.tmux("send-keys", "p")
    top.expect(r"\[paused\]")
    other = Feed(daemon, "second")
    while "bookmark" in daemon.connect().call("GetChanges", id=other.capture.id):
        pass
    top.tmux("send-keys", "p")
    for count in 4, 5, 6:
        other.run()
        top.expect(rf"^ *23\.1% +61\.5% +{3 * count} +{count}  app +work$")


def run_long_names(daemon, capture):
    """Runs a program with a megabyte of names that no other has, in a capture that then closes."""
    names = [f"{capture}_{n}_{'x' * 16_000}" for n in range(64)]
    calls = "".join(f"    bl {name}\n" for name in names)
    functions = "".join(f"{name}:\n    ret\n" for name in names)

    class LongFeed(Feed):
        _program = Feed._program.replace(
            "events\n", f"long:\n{calls}    b.eq long\n{functions}events\n"
        )

    feed = LongFeed(daemon, capture)
    feed._send("start long; not-taken", 2 * len(names) + 1, tid=100)
    feed.capture.close()


@pytest.mark.slow
@pytest.mark.unsanitized
def test_the_names_of_dropped_captures_are_not_kept(top, daemon):
    daemon.config.write_text(NO_SILENCE_TIMEOUT + "[user]\ncaptures = 1\n")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in daemon.log, "it has reloaded")
    shell = int(top.tmux("display-message", "-p", "#{pane_pid}"))
    pid = int(Path(f"/proc/{shell}/task/{shell}/children").read_text())
    sizes = []
    for count in range(16):
        run_long_names(daemon, f"job{count}")
        top.expect(f"job{count}_0_x")
        sizes.append(resident_bytes(pid))
    assert sizes[-1] - sizes[3] < 6 << 20


def test_of_many_threads_the_busiest_are_placed(auxtrace, daemon):
    feed = Feed(daemon, "live")
    for tid in range(101, 240):
        feed.sideband("comm", tid, comm="idler")
        feed.run(tid=tid)
    feed.run(2)
    feed.stop_in_leaf()
    page = auxtrace.run("top", "--socket", daemon.socket, "--interval", 0.01).stdout
    assert re.search(
        r"NOW IN\n.* 32 +100 +100  app +live +leaf\n.* 101  idler +live +main$", page, re.M
    )


def test_a_span_is_shown_when_the_capture_closes(auxtrace, daemon, tmp_path):
    source, span = written(TREE, tmp_path), ["--time", "0.0000025,"]
    rows = auxtrace.json("report", "--flat", "-i", *source, *span)
    command = [auxtrace.program, "top", "--socket", daemon.socket, "--capture", "x", *span]
    with Running(*command) as top:
        top.await_log("watching x")
        auxtrace.run("push", *source, "--socket", daemon.socket, "--capture", "x")
        page = top.finish()
    assert page == auxtrace.run("top", "-i", *source, "--capture", "x", *span).stdout
    shown = re.findall(r"^ *[\d.]+% +[\d.]+% +(\d+) .* (\w+)$", page, re.M)
    assert {name: int(count) for count, name in shown} == {r["sym"]: r["self"] for r in rows}
    assert re.search(rf"^100\.0% +{sum(row['self'] for row in rows)} +100 ", page, re.M)


def test_failures_are_told(auxtrace):
    assert "cannot reach the daemon" in auxtrace.run("top", "--once", status=1).stderr
    assert "--interval" in auxtrace.run("top", "--interval", "0", status=2).stderr
    assert "cannot reach the daemon" in auxtrace.run("top", "--cpu", "0", status=1).stderr


@pytest.mark.unsanitized
def test_other_commands_do_not_load_these_libraries(auxtrace_path):
    libraries = subprocess.check_output(["ldd", auxtrace_path], text=True)
    assert "libjansson" in libraries and not re.search("curl|libevent|curses", libraries)
