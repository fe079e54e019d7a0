"""`auxtrace forward`, against a stand-in for Pyroscope."""

import base64
import json
import os
import random
import re
import socket
import subprocess
import time
from collections import Counter

import pytest

from support.feed import ROUND_TOTAL, Feed, rounds
from support.pprof import Pprof
from support.pyroscope import Pyroscope
from support.running import LOOPBACK_ONLY, Running, Web
from support.tiers import slow
from testbed.client import recording
from testbed.daemon import NO_SILENCE_TIMEOUT, wait_until
from testbed.paths import BUILD
from tracegen.config import Config
from tracegen.random_execution import random_execution

UNIT = BUILD / "systemd/auxtrace-forward.service"


def run_and_await_push(feed, server, *arguments, **options):
    feed.run(*arguments, **options)
    wait_until(lambda: server.total().total() == feed.instructions, "it is pushed")


@pytest.mark.parametrize("options", [[], *slow(["--lines"])])
def test_the_intervals_add_up_whatever_the_server_does(forward, daemon, server, options):
    server.answers = [429, 500, 200, "silence", 200, "hang up", "keep and hang up", 200, 503, 401]
    first, second = Feed(daemon, "first"), Feed(daemon, "second")
    first.run(3)
    running = forward("--timeout", 2, *options)
    chance = random.Random(1)
    wait_until(
        lambda: not server.answers,
        "the server has given every answer",
        meanwhile=lambda: chance.choice([first, second]).run(chance.randint(1, 3)),
    )
    second.run()
    accounts = json.loads(running.stop())

    for feed in first, second:
        count = feed.instructions // ROUND_TOTAL
        assert server.total(capture=feed.name) == rounds(count)
        assert server.total("calls", capture=feed.name)["main", "work", "leaf"] == count
    sent = {"profiles": len(server.kept), "instructions": first.instructions + second.instructions}
    assert accounts["sent"] == sent and accounts["dropped"]["profiles"] == 0
    assert accounts["retries"] >= 5 and len(server.kept) > 3
    # libcurl itself sends again when a connection that it has used before is hung up on.
    assert server.requests <= len(server.kept) + accounts["retries"] + 2
    assert len({(push.id, push.profile) for push in server.attempts}) == len(server.kept)
    assert all(push.pprof.duration for push in server.kept)
    assert "HTTP 500 not \\x1b[2Jnow" in running.log


def test_random_executions_add_up_to_the_whole_profile(forward, auxtrace, daemon, server, tmp_path):
    running = forward("--interval", 0.01, "--lines")
    for seed in range(3):
        random_execution(seed, Config()).write(tmp_path / str(seed))
        source = recording(tmp_path / str(seed))
        auxtrace.run("push", *source, "--socket", daemon.socket, "--capture", "same")
    running.stop()
    with Web(auxtrace.program, "--socket", daemon.socket) as web:
        whole = Pprof(web.open("/pprof").read())
    captures = daemon.call("GetStatus")["captures"]
    assert server.total().total() == sum(status["instructions"] for status in captures)
    for kind in "instructions", "calls":
        assert server.total(kind) == +whole.counts[kind]


@pytest.mark.parametrize("options", [[], ["--lines"]])
def test_time_is_sent_where_there_are_timestamps(
    forward, auxtrace, daemon, server, tmp_path, options
):
    server.limits.samples = 20  # so that profiles are cut
    running = forward("--interval", 0.01, *options)
    Feed(daemon, "untimed").run()
    random_execution(1, Config(), steps=500).write(tmp_path)
    auxtrace.run("push", *recording(tmp_path), "--socket", daemon.socket, "--capture", "timed")
    running.stop()
    with Web(auxtrace.program, "--socket", daemon.socket) as web:
        whole = Pprof(web.open("/pprof", capture="timed").read())
    for push in server.kept:
        assert [*push.pprof.counts][:2] == ["calls", "instructions"]
        assert push.labels["capture"] == "timed" or "cpu" not in push.pprof.counts
    assert server.total("cpu", capture="timed") == +whole.counts["cpu"] != {}


def test_threads_that_are_renamed_or_merged_are_not_sent_again(forward, daemon, server):
    feed = Feed(daemon, "live")
    forward()
    for tid in range(101, 107):
        feed.sideband("fork", tid, parent_pid=100, parent_tid=100)
        run_and_await_push(feed, server, tid=tid)
        feed.sideband("comm", tid, comm="worker")
        run_and_await_push(feed, server, tid=tid)
        feed.sideband("comm", tid, comm=f"last{tid % 2}")
        feed.end_thread(tid)
    run_and_await_push(feed, server)
    assert server.total() == rounds(13) and daemon.status("live")["limits"]["exited_threads"]
    by_comm = sum((push.pprof.by_label["comm"] for push in server.kept), Counter())
    assert by_comm["worker"] == 6 * ROUND_TOTAL


def test_a_new_daemons_captures_are_new(forward, daemon, server, start_daemon):
    running = forward()
    run_and_await_push(Feed(daemon, "same"), server, 2)
    daemon.stop()
    running.await_log("waiting: cannot reach the daemon")
    second = start_daemon(NO_SILENCE_TIMEOUT)
    Feed(second, "same").run(3)
    daemon.socket.symlink_to(second.socket)
    running.stop()
    assert server.total() == rounds(5)


def test_a_daemon_that_stops_gives_up_its_last_counts(forward, daemon, server):
    feed = Feed(daemon, "live")
    running = forward("--interval", 1000)
    feed.run(3)
    daemon.process.terminate()
    assert daemon.process.wait() == 0
    assert json.loads(running.stop())["dropped"]["profiles"] == 0
    assert server.total() == rounds(3)


def test_the_end_of_a_capture_is_not_lost_to_its_namesake(forward, daemon, server):
    feed = Feed(daemon, "same")
    feed.run(10)
    running = forward("--interval", 1000, "--capture", "same", "--skip-existing")
    feed.run(2)
    feed.capture.close()
    Feed(daemon, "same").run(3)
    Feed(daemon, "other").run(1)
    running.stop()
    assert [+push.pprof.counts["instructions"] for push in server.kept] == [rounds(2), rounds(3)]


def test_a_full_queue_drops_the_oldest_and_counts_them(forward, daemon, server):
    server.otherwise = 503
    feed = Feed(daemon, "live")
    running = forward("--queue", 2)
    wait_until(
        lambda: running.log.count("the queue is full") >= 3, "three are dropped", meanwhile=feed.run
    )
    server.otherwise = 200
    feed.run(2000)
    accounts = json.loads(running.stop())
    assert accounts["sent"]["instructions"] == server.total().total() >= 2000 * ROUND_TOTAL
    assert accounts["dropped"]["profiles"] == running.log.count("the queue is full")
    assert accounts["dropped"]["instructions"] == feed.instructions - server.total().total()
    assert sum(len(push.profile) for push in server.kept) < 4096


def test_it_backs_off_and_obeys_retry_after(once, daemon, server):
    Feed(daemon, "live").run()
    server.answers = [500] * 4 + ["busy"]
    log = once(server.url, "--interval", 0.02).stderr
    delays = [float(delay) for delay in re.findall(r"try again in ([\d.]+) s", log)]
    assert delays[0] <= 0.02 and 0.08 <= delays[3] <= 0.16 and delays[4] == 1
    assert server.attempts[5].arrival - server.attempts[4].arrival > 0.95


def test_what_is_refused_is_dropped(once, daemon, server):
    Feed(daemon, "first").run(1)
    Feed(daemon, "second").run(2)
    server.otherwise = lambda push: 400 if push.labels["capture"] == "first" else 200
    result = once(server.url, status=1)
    assert "profiles: 1 sent, 1 dropped; instructions: 26 sent, 13 dropped" in result.stderr
    assert server.total() == rounds(2)


def test_what_is_left_of_an_input_at_the_end_is_dropped(auxtrace, call_tree):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = "http://127.0.0.1:%d" % deaf.getsockname()[1]
        options = ["--url", url, "--drain", 0.1, "--json", "-i", *call_tree(1, 1)]
        result = auxtrace.run("forward", *options, status=1, env=os.environ | LOOPBACK_ONLY)
    assert json.loads(result.stdout)["dropped"] == {"profiles": 1, "instructions": 3}


def test_each_process_has_its_service_or_else_its_name(once, daemon, server):
    feed = Feed(daemon, "live")
    feed.sideband("comm", 101, comm="worker")
    feed.run(1, tid=101)
    feed.sideband("fork", 200, pid=200, parent_pid=100, parent_tid=100)
    feed.sideband("service", 200, pid=200, service="shop.service")
    feed.sideband("fork", 300, pid=300, parent_pid=200, parent_tid=200)
    feed.run(2, tid=200)
    feed.run(4, tid=300)
    for pid in 200, 300:
        feed.end_thread(pid, pid)
    feed.run(8)
    once(server.url)
    assert server.total(service_name="app") == rounds(1 + 8)
    assert server.total(service_name="shop.service") == rounds(2 + 4)


def test_a_profile_has_the_time_at_which_it_was_traced(once, daemon, server):
    then = time.time_ns() - 1800 * 10**9
    feed = Feed(daemon, "dated")
    feed.capture.call("SetWallClock", position=feed.position, time=then)
    feed.run()
    once(server.url)
    (push,) = server.kept
    assert 0 <= push.pprof.time - then < 1000


def test_labels_are_made_fit(once, daemon, server):
    labels = {"k8s.pod": 'a"\n', "9": "x", "__name__": "y", "zone": "own", "empty": ""}
    Feed(daemon, "plain").run()
    Feed(daemon, "rich", labels=labels | {"service_name": "shop"}).run()
    once(server.url + "/", "--tag", "zone=a=b", "--tag", "hostname=n1")
    shared = {"__name__": "auxtrace", "zone": "a=b", "hostname": "n1"}
    own = {"k8s_pod": 'a"\n', "label_9": "x", "label___name__": "y"}
    assert [push.labels for push in server.kept] == [
        shared | {"capture": "plain", "service_name": "app"},
        shared | {"capture": "rich", "service_name": "shop"} | own,
    ]


def test_credentials_are_read_for_each_request(forward, daemon, server, tmp_path):
    def replace(text):
        (tmp_path / "new").write_text(text)
        (tmp_path / "new").rename(tmp_path / "credentials")

    replace("# for Pyroscope\nusername = me\npassword=se=cret\r\ntenant=team\n")
    feed = Feed(daemon, "live")
    running = forward("--credentials", tmp_path / "credentials")
    run_and_await_push(feed, server)
    replace("se=cret")
    feed.run()
    running.await_log("line 1 is not")
    replace("token=abc")
    wait_until(lambda: len(server.kept) == 2, "it is pushed")
    first, second = (push.headers for push in server.kept)
    assert first["Authorization"] == "Basic " + base64.b64encode(b"me:se=cret").decode()
    assert (first["X-Scope-OrgID"], second["Authorization"]) == ("team", "Bearer abc")
    assert "X-Scope-OrgID" not in second and "cret" not in running.log


@pytest.mark.parametrize(
    "text", ["token=a\rb", "token=a\ntoken=b", "username=me", "token=", "token=a\nusername=b"]
)
def test_bad_credentials_stop_it_at_the_start(auxtrace, server, tmp_path, text):
    (tmp_path / "file").write_text(text)
    options = ["--url", server.url, "--credentials", tmp_path / "file"]
    assert f"{tmp_path}/file: " in auxtrace.run("forward", *options, status=1).stderr


def test_credentials_may_be_saved_on_windows(once, daemon, server, tmp_path):
    Feed(daemon, "live").run()
    (tmp_path / "file").write_bytes(b'\xef\xbb\xbftenant = "a:b" ;c #d\r\n\r\n# A comment.\r\n')
    once(server.url, "--credentials", tmp_path / "file")
    assert [push.headers["X-Scope-OrgID"] for push in server.kept] == ['"a:b" ;c #d']


def test_https_checks_the_certificate(once, auxtrace_path, daemon, tmp_path):
    Feed(daemon, "live").run()
    pem = tmp_path / "pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout - -subj /CN=stand-in -addext"
    command += " subjectAltName=IP:127.0.0.1"
    pem.write_bytes(subprocess.check_output(command.split(), stderr=subprocess.DEVNULL))
    with Pyroscope(pem) as server:
        command = ["--url", server.url, "--socket", daemon.socket, "--drain", 0.01]
        with Running(auxtrace_path, "forward", *command) as running:
            running.await_log("certificate")
        assert server.attempts == []
        once(server.url, "--ca-file", pem)
        assert server.total() == rounds(1)


def test_an_input_is_pushed_once(auxtrace, server, tmp_path):
    random_execution(1, Config()).write(tmp_path)
    (status,) = auxtrace.json("status", "-i", *recording(tmp_path))
    options = ["--url", server.url, "-i", *recording(tmp_path), "--label", "run=7"]
    auxtrace.run("forward", *options, env=os.environ | LOOPBACK_ONLY)
    assert server.total(run="7").total() == status["instructions"] > 0


def test_the_cpus_of_an_input_add_up(auxtrace, server, tmp_path):
    random_execution(1, Config()).write(tmp_path)
    (status,) = auxtrace.json("status", "-i", *recording(tmp_path))
    for stream in status["streams"]:
        cpu = stream["cpu"]
        options = ["-i", *recording(tmp_path), "--cpu", cpu, "--tag", f"cpu={cpu}"]
        auxtrace.run("forward", "--url", server.url, *options, env=os.environ | LOOPBACK_ONLY)
        assert server.total(cpu=str(cpu)).total() == stream["instructions"]
    assert len(status["streams"]) > 1 and server.total().total() == status["instructions"]


def test_wrong_usage(auxtrace, server):
    assert "--url" in auxtrace.run("forward", status=2).stderr
    for options in (
        ["--url", server.url.replace("http", "ftp")],
        ["--url", server.url.replace("//", "//me:secret@")],
        ["--url", server.url + "?query"],
        ["--tag", "bare"],
        ["--interval", "-1"],
        ["--queue", "0"],
        ["--time", "1,2", "--state", "directory"],
        ["--skip-existing", "--once"],
    ):
        message = auxtrace.run("forward", "--url", server.url, *options, status=2).stderr
        assert options[0] in message and "secret" not in message
    result = auxtrace.run("forward", "--url", server.url, "--once", status=1)
    assert "cannot reach the daemon" in result.stderr


@pytest.mark.unsanitized
def test_the_unit_is_hardened_and_its_command_works(auxtrace_path, daemon, server, tmp_path):
    (line,) = re.findall(r"^ExecStart=(.*)", UNIT.read_text(), re.M)
    program, *arguments = line.split()
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace(f"={program} ", f"={auxtrace_path} "))
    verdict = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True)
    assert verdict.returncode == 0 and UNIT.name.encode() not in verdict.stderr, verdict.stderr
    subprocess.check_output(
        ["systemd-analyze", "security", "--offline=true", "--threshold=20", unit]
    )

    (tmp_path / "pyroscope").write_text("\n")
    values = {"${URL}": server.url, "$OPTIONS": f"--socket={daemon.socket}"}
    arguments = [values.get(word, word).replace("%d", str(tmp_path)) for word in arguments]
    with Running(auxtrace_path, *arguments) as running:
        running.await_log("forwarding")
        Feed(daemon, "live").run()
    assert server.total() == rounds(1)
