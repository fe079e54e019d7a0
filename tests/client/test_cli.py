"""The auxtrace command: usage, output, filters, and how it meets and loses its daemon."""

import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support.exports import written
from testbed.varlink import TIMEOUT
from tracegen.perfdata import Origin
from tracegen.scenario import Scenario

COMMANDS = [
    "push",
    "samples",
    "stacks",
    "report",
    "status",
    "record",
    "watch",
    "clip",
    "save",
    "drop",
    "calls",
    "trace",
    "export",
    "top",
    "web",
    "forward",
]

ONE_CALL = """
program app
main:
    nop
    bl work
    b.eq main
work:
    svc #0
    ret

events
    time 12000345678
    start main
    svc; eret
    not-taken
"""

TWO_PROCESSES = """
options cpus=0,5 attached

program app
main:
    bl helper
    b.eq main
helper:
    ret

program tool later
tool_main:
    nop
    b.eq tool_main
_start:
    b tool_main

events
    process 200 tool
    time 1000000000
    start main; not-taken
    buffer
    time 3000000000
    cpu 5; switch 200; start tool_main; not-taken
"""

LONG_LOOP = """
program app
main:
    b.eq main

events
    start main
    repeat 20000: taken
"""


@pytest.fixture(scope="module")
def one_call(tmp_path_factory):
    return written(ONE_CALL, tmp_path_factory.mktemp("input") / "demo")


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    return written(TWO_PROCESSES, tmp_path_factory.mktemp("input"))


@pytest.fixture(scope="module")
def long_loop(tmp_path_factory):
    return written(LONG_LOOP, tmp_path_factory.mktemp("input"))


@pytest.fixture
def run(auxtrace_path, tmp_path, monkeypatch):
    """Runs auxtrace, which must exit with `status`. No test can reach the system's daemon."""
    monkeypatch.setenv("AUXTRACE_SOCKET", str(tmp_path / "absent"))
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(*arguments, status=0, program=auxtrace_path, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        result = subprocess.run([program, *arguments], encoding="utf-8", timeout=TIMEOUT, **options)
        assert result.returncode == status, result.stderr
        return result

    return run


def objects(result):
    return [json.loads(line) for line in result.stdout.split("\n") if line]


def words(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def start_subscriber(auxtrace_path, daemon, *arguments):
    command = [auxtrace_path, "samples", "--socket", daemon.socket, *arguments]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert "subscribed" in child.stderr.readline()
    return child


# Usage.


def test_the_overview_lists_every_command(run):
    listed = re.findall(r"^  (\w+)  ", run("--help").stdout, re.M)
    assert listed == COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_that_are_right_usage(run, command, tmp_path):
    text = run(command, "--help").stdout
    assert text.startswith(f"Usage: auxtrace {command} ")
    assert max(map(len, text.splitlines())) <= 80
    examples = text.partition("Example:\n")[2].splitlines()
    assert examples
    for example in examples:
        assert example.split()[:2] == ["auxtrace", command]
        # There is no such input, daemon or hardware, so each fails, but not as wrong usage.
        environment = os.environ | {"SYSFS_PATH": str(tmp_path)}
        run(*example.split()[1:], status=1, cwd=tmp_path, env=environment)


@pytest.mark.parametrize("arguments", [["--version"], ["push", "--version"]])
def test_version(run, arguments):
    assert re.fullmatch(r"auxtrace \d+\.\d+\.\d+\n", run(*arguments).stdout)


@pytest.mark.parametrize(
    "arguments, named",
    [
        ("", "name a command"),
        ("sample", "'sample'"),
        ("--json status", "follow the command"),
        ("status --frobnicate", "--frobnicate"),
        ("status --itrace=b", "--itrace"),
        ("status perf.data", "-i"),
        ("status -i", "-i"),
        ("status --symfs .", "--symfs needs -i"),
        ("stacks --workers 2", "--workers needs -i"),
        ("status -i x --socket y", "--socket"),
        ("status -i x --workers 0", "--workers"),
        ("status -i x --decoder fast", "'fast'"),
        ("status --capture=", "--capture"),
        ("push", "name the input"),
        ("push a b", "'b'"),
        ("push a --label plain", "KEY=VALUE"),
        ("push a --pid 1", "--pid"),
        ("samples --itrace=x", "'x'"),
        ("samples --itrace=g5000", "4096"),
        ("help colour", "no command 'colour'"),
        ("samples -F ip,colour", "'colour'"),
        ("samples -F ip,+sym", "every field"),
        ("samples --fields=", "no field"),
        ("samples --pid 1,two", "'two'"),
        ("samples --tid=-4", "'-4'"),
        ("samples --cpu 3-1", "'3-1'"),
        ("samples --comms a,,b", "--comms"),
        ("samples --time 5", "START,STOP"),
        ("samples --time 1s,2s", "START,STOP"),
        ("samples --time 1.0000000001,", "START,STOP"),
        ("samples --time 2,1", "stops before"),
    ],
)
def test_wrong_usage_names_the_fault(run, arguments, named):
    result = run(*arguments.split(), status=2)
    assert named in result.stderr
    assert result.stdout == ""


# What is printed.


def test_branches_have_the_layout_of_perf_script(run, one_call):
    lines = run("samples", "-i", *one_call).stdout.splitlines()
    assert lines[1] == (
        "             app     100 [000]    12.000345:          1 branches: "
        "           400004 main+0x4 (/bin/app) =>           40000c work+0x0 (/bin/app)"
    )
    assert "branches:                 0 [unknown] ([unknown]) => " in lines[0]
    assert lines[-1].split()[4:] == ["gap:", "stopped", "(paused)"]


def test_flags_have_perfs_names(run, one_call):
    assert words(run("samples", "-i", *one_call, "-F", "flags,ip,addr,sym"))[:-1] == [
        "tr strt jmp 0 [unknown] => 400000 main",
        "call 400004 main => 40000c work",
        "syscall 40000c work => ffff800080000004 svc_vector",
        "sysret ffff80008000000c svc_vector => 400010 work",
        "return 400010 work => 400008 main",
        "tr end jmp 400008 main => 0 [unknown]",
    ]


def test_a_callchain_has_a_line_for_each_frame(run, one_call):
    text = run("samples", "-i", *one_call, "--itrace=i3g", "-F", "-time").stdout
    assert text.startswith(
        "app     100 [000]          3 instructions: \n"
        "\t          40000c work+0x0 (/bin/app)\n"
        "\t          400008 main+0x8 (/bin/app)\n\n"
    )


def test_last_branches(run, one_call):
    lines = words(run("samples", "-i", *one_call, "--itrace=i4l2", "-F", "brstack"))
    assert [entry.split("/")[:2] for entry in lines[0].split()] == [
        ["0x40000c", "0xffff800080000004"],
        ["0x400004", "0x40000c"],
    ]


@pytest.mark.parametrize(
    "fields, line",
    [
        ("sym,ip,tid", "100 400004 main"),
        ("capture,pid,tid,event", "demo 100/100 branches:"),
        ("tid,sym,dso", "100 main (/bin/app)"),
        ("addr,dso", "=> 40000c (/bin/app)"),
        ("+flags,-addr,-time,-dso,-period", "app 100 [000] branches: call 400004 main+0x4"),
    ],
)
def test_fields_of_text(run, one_call, fields, line):
    assert words(run("samples", "-i", *one_call, "-F", fields))[1] == line


def test_fields_pick_json_keys(run, one_call):
    whole = objects(run("samples", "-i", *one_call, "--json", "--itrace=bg"))
    picked = objects(run("samples", "-i", *one_call, "--json", "-F", "addr,sym"))
    assert picked[1] == {"type": "branch", "sym": "main", "addr": "0x40000c", "addr_sym": "work"}
    assert picked[-1] == {"type": "gap", "reason": "stopped", "lost": False}
    fewer = objects(run("samples", "-i", *one_call, "--json", "--itrace=bg", "-F", "-comm"))
    assert fewer == [{k: v for k, v in sample.items() if k != "comm"} for sample in whole]


def test_stacks_for_people(run, tmp_path):
    source = written(ONE_CALL.replace("eret\n    not-taken", "step 2"), tmp_path)
    assert words(run("stacks", "-i", *source))[:4] == [
        "app 100/100 [000] 12.000345:",
        "ffff800080000008 svc_vector+0x4 ([kernel.kallsyms])",
        "400010 work+0x4 (/bin/app)",
        "400008 main+0x8 (/bin/app)",
    ]


def test_a_stack_says_when_it_is_short(run, two_processes):
    lines = words(run("stacks", "-i", *two_processes, "--pid", "200"))
    assert lines[1:] == ["400004 tool_main+0x4 (/bin/tool)", "... (callers not traced)", ""]


def test_status_for_people(run, one_call):
    result = run("status", "-i", one_call[0], "-k", one_call[2] / "vmlinux", "--label", "a=b=c")
    lines = words(result)
    assert lines[:2] == ["Capture demo (id 1, closed)", "Label: a=b=c"]
    assert any(line.startswith("aux 0x10 0 etm4 native 3 ") for line in lines)
    assert "100 100 - 3 app" in lines
    assert re.fullmatch(r"[1-9]\d* \d+ /bin/app", lines[-3])
    assert re.fullmatch("build ID [0-9a-f]{40}", lines[-2])
    assert lines[-1] == "supply it with --symfs, --buildid-dir or --debuginfod"
    assert re.search(r"gaps in demo: .*\d missing_image", result.stderr)
    assert re.search(r"missing image /bin/app cost \d+ gaps .* with --symfs", result.stderr)


@pytest.fixture
def hostile_name(tmp_path):
    walker = Scenario(ONE_CALL.replace("events", "options attached\nevents")).run("etm4")
    walker.recording.perf.comm(Origin(100, 100), b'\x1b[2J"\\\n\xc2\x9b\x7f\xc3\xa9')
    walker.write(tmp_path)
    return ["-i", tmp_path / "perf.data", "--symfs", tmp_path / "symfs"]


@pytest.mark.parametrize("command", ["samples", "stacks", "status"])
def test_control_characters_in_names_are_escaped(run, hostile_name, command):
    text = run(command, *hostile_name).stdout
    assert r'\x1b[2J"\\x0a\xc2\x9b\x7fé' in text
    assert text.replace("\n", "").replace("\t", "").isprintable()


@pytest.mark.parametrize("command", ["samples", "stacks"])
def test_json_on_a_terminal_has_no_control_characters(run, hostile_name, command):
    screen, terminal = pty.openpty()
    run(command, *hostile_name, "--json", stdout=terminal)
    os.close(terminal)
    with open(screen, encoding="utf-8") as lines:
        line = lines.readline().rstrip("\n")
    assert line.isprintable()
    assert json.loads(line)["comm"] == '\x1b[2J"\\\n\x9b\x7fé'


# Filters.

APP, TOOL = ["main", "helper", "main"], ["tool_main", "tool_main"]


@pytest.mark.parametrize(
    "arguments, symbols",
    [
        ("--pid 200", TOOL),
        ("--pid 7,100", APP),
        ("--tid 100 --tid 200", APP + TOOL),
        ("--cpu 3-6", TOOL),
        ("-C 0,2-4", APP),
        ("--comms tool,other", TOOL),
        ("--dsos app", APP),
        ("--dsos /bin/tool", TOOL),
        ("--symbols helper,tool_main", ["helper"] + TOOL),
        ("--time 0.9,1.1", APP),
        ("--time ,2", APP),
        ("--time 2.999999,", TOOL),
        ("--pid 100 --cpu 5", []),
    ],
)
def test_filters(run, two_processes, arguments, symbols):
    result = run("samples", "-i", *two_processes, "--itrace=i1", "--json", *arguments.split())
    samples = sorted((s for s in objects(result) if s["type"] != "gap"), key=lambda s: s["tid"])
    assert [sample["sym"] for sample in samples] == symbols


def test_filters_apply_to_status(run, two_processes):
    (status,) = objects(run("status", "-i", *two_processes, "--json", "--comms", "tool"))
    assert [thread["tid"] for thread in status["threads"]] == [200]
    assert status["instructions"] == len(APP + TOOL)


# With a running daemon.


def test_push_then_ask(run, daemon, one_call, monkeypatch):
    pushed = run("push", *one_call, "--socket", daemon.socket, "--label", "host=n1")
    assert pushed.stdout.startswith("demo: decoded 8 instructions")
    monkeypatch.setenv("AUXTRACE_SOCKET", str(daemon.socket))
    (other,) = objects(run("push", *one_call, "--capture", "other", "--json"))
    assert objects(run("status", "--json", "--capture", "other")) == [other]
    labels = {status["capture"]: status["labels"] for status in objects(run("status", "--json"))}
    assert labels == {"demo": {"host": "n1"}, "other": {}}
    (stack,) = objects(run("stacks", "--json", "--capture", "demo"))
    assert stack["callchain"][0]["sym"] == "main"


def test_a_refusal_shows_the_daemons_message(run, daemon):
    result = run("stacks", "--socket", daemon.socket, "--capture", "nonesuch", status=1)
    assert "nonesuch" in result.stderr


def test_a_subscriber_sees_what_a_private_daemon_gives(run, auxtrace_path, daemon, long_loop):
    options = ["--capture", "loop", "--json"]
    subscriber = start_subscriber(auxtrace_path, daemon, *options, "--lossless")
    push = [auxtrace_path, "push", *long_loop, *options, "--socket", daemon.socket]
    with subprocess.Popen(push, stdout=subprocess.DEVNULL) as pusher:
        output, errors = subscriber.communicate(timeout=TIMEOUT)
    assert (subscriber.returncode, pusher.returncode) == (0, 0)
    assert len(output.splitlines()) > 20000
    assert output == run("samples", "-i", *long_loop, *options).stdout
    assert "gaps in loop: 1 stopped (pauses, which lose nothing)" in errors


def test_a_missing_daemon_gets_advice(run, tmp_path):
    message = run("status", status=1).stderr
    assert str(tmp_path / "absent") in message
    assert "Start auxtraced" in message and "-i INPUT" in message


@pytest.mark.parametrize(
    "answer, cause", [(b"", "closed the connection"), (b"SSH-2.0\0", "not Varlink")]
)
def test_a_peer_that_is_no_daemon(auxtrace_path, tmp_path, answer, cause):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "socket"))
        listener.listen()
        command = [auxtrace_path, "status", "--socket", tmp_path / "socket"]
        child = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        with listener.accept()[0] as peer:
            peer.sendall(answer)
    assert cause in child.communicate(timeout=TIMEOUT)[1]
    assert child.returncode == 1


# When the output or the private daemon fails.


def start_long_output(auxtrace_path, long_loop):
    command = [auxtrace_path, "samples", "-i", *long_loop, "--itrace=bl1024", "--json"]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert child.stdout.readline()
    return child, int(Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text())


def test_quiet_exit_when_the_reader_leaves(auxtrace_path, long_loop):
    child, daemon_pid = start_long_output(auxtrace_path, long_loop)
    child.stdout.close()
    assert child.wait(TIMEOUT) == 0
    assert child.stderr.read() == ""
    assert not Path(f"/proc/{daemon_pid}").exists()


def test_an_idle_subscriber_notices_its_reader_leave(auxtrace_path, daemon):
    subscriber = start_subscriber(auxtrace_path, daemon)
    subscriber.stdout.close()
    assert subscriber.wait(TIMEOUT) == 0


@pytest.mark.parametrize("command", ["samples", "status"])
def test_a_full_output_is_an_error(run, long_loop, command):
    with open("/dev/full", "w") as full:
        result = run(command, "-i", *long_loop, stdout=full, status=1)
    assert "cannot write the output: No space left" in result.stderr


def test_the_death_of_the_private_daemon_is_reported(auxtrace_path, long_loop):
    child, daemon_pid = start_long_output(auxtrace_path, long_loop)
    os.kill(daemon_pid, signal.SIGKILL)
    assert "auxtraced died of signal 9" in child.communicate(timeout=TIMEOUT)[1]
    assert child.returncode == 1


def test_the_private_daemon_is_found_on_the_path(run, auxtrace_path, one_call, tmp_path):
    alone = shutil.copy(auxtrace_path, tmp_path)
    arguments = ["status", "-i", *one_call]
    result = run(*arguments, program=alone, env=os.environ | {"PATH": str(tmp_path)}, status=1)
    assert "needs the program auxtraced" in result.stderr
    run(*arguments, program=alone, env=os.environ | {"PATH": str(auxtrace_path.resolve().parent)})


def test_the_decoder_option_reaches_the_private_daemon(run, one_call):
    result = run("status", "-i", *one_call, "--json", "--decoder", "opencsd", "--workers", "1")
    assert [stream["decoder"] for stream in objects(result)[0]["streams"]] == ["opencsd"]
