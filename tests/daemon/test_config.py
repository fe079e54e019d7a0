"""Reading the configuration, and --check-config."""

import re
import subprocess

import pytest

from testbed.paths import ROOT

SHIPPED = (ROOT / "conf/auxtraced.conf").read_text()


@pytest.fixture
def check(auxtraced_path, tmp_path):
    def run(config, *flags):
        path = tmp_path / "c"
        path.write_bytes(config if isinstance(config, bytes) else config.encode())
        command = [auxtraced_path, "--check-config", "--show-config", "--config", path, *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return run


def test_the_shipped_file_shows_every_key_with_its_default(check):
    defaults = check("")
    assert (defaults.returncode, defaults.stderr) == (0, "")
    assert check(SHIPPED).stdout == defaults.stdout
    uncommented = re.sub(r"^#(\w+ =)", r"\1", SHIPPED, flags=re.M)
    assert check(uncommented).stdout == defaults.stdout
    keys = re.compile(r"^(\w+) =", re.M)
    assert sorted(keys.findall(uncommented)) == sorted(keys.findall(defaults.stdout))


def test_the_manual_explains_every_key(check):
    manual = (ROOT / "docs/operations.md").read_text()
    assert {
        k for k in re.findall(r"^(\w+) =", check("").stdout, re.M) if f"`{k}`" not in manual
    } == set()


def test_what_it_prints_reads_back_the_same(check):
    shown = check("[times]\nstall = 1500ms\n[user]\nstreams = 3k", "--workers", "3").stdout
    assert {"stall = 1500ms", "streams = 3K", "workers = 3"} <= set(shown.splitlines())
    assert check(shown).stdout == shown


@pytest.mark.parametrize(
    "line, complaint",
    [
        ("bakclog = 1M", "bakclog: is not a key of the section [limits]"),
        ("stall = 1s", "stall: belongs in the section [times]"),
        ("captures = 1", "captures: belongs in the section [user] or [overall]"),
        ("backlog = 1.5M", "backlog: '1.5M' is not a number"),
        ("backlog = -1", "backlog: '-1' is not a number"),
        ("backlog =", "backlog: '' is not a number"),
        ("backlog = 99999999999G", "backlog: '99999999999G' is not from 1024 to"),
        ("message_depth = 2", "message_depth: '2' is not from 8 to 1024"),
        ("queue_limit = 1M", "queue_limit: queue_mark (2097152) is above queue_limit (1048576)"),
        ("backlog", "not a [section], a key = value or a comment"),
        ("[user", "not a [section], a key = value or a comment"),
    ],
)
def test_a_fault_is_named_with_its_line(check, tmp_path, line, complaint):
    result = check(f"# A comment.\n[limits]\nqueue_mark = 2M\n\n{line}\nbacklog = also wrong\n")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{tmp_path}/c:5: {complaint}" in result.stderr


@pytest.mark.parametrize(
    "line",
    ["group = no-such-group", "decoder = fast", "socket_mode = 999", "socket = " + "x" * 200],
)
def test_a_bad_value_for_the_daemon(check, line):
    assert f":2: {line.split()[0]}: " in check(f"[daemon]\n{line}").stderr


@pytest.mark.parametrize(
    "spelling",
    [
        b"\xef\xbb\xbf[user]\r\ncaptures = 1K\r\n",
        b"[user]\ncaptures = 1K # 1\xc2\xa0024, caf\xe9\n",
        b"  [ User ]  \n\tCaptures=1 KiB ; plenty",
        b'[user]\ncaptures: "1024" # plenty\n',
    ],
)
def test_ordinary_spellings_mean_the_same(check, spelling):
    assert check(spelling).stdout == check("[user]\ncaptures = 1024").stdout != check("").stdout


@pytest.mark.parametrize(
    "text, line, cause",
    [
        ("[user]\n".encode("utf-16"), 1, "UTF-16"),
        ("# A comment.\r[user]\rcaptures = 1K\r", 1, "carriage return"),
        ("[user]\ncaptures =\u00a01K\n", 2, "no-break space"),
        ("[user]\ncaptures\u00a0= 1K\n", 2, "no-break space"),
        ("[daemon]\nsocket = /run/a\u00a0b\n", 2, "no-break space"),
    ],
)
def test_other_text_is_refused_with_its_cause(check, tmp_path, text, line, cause):
    result = check(text)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{tmp_path}/c:{line}: " in result.stderr and cause in result.stderr


def test_a_bad_flag_is_wrong_usage(check):
    result = check("", "--workers", "many")
    assert result.returncode == 2 and "--workers: 'many'" in result.stderr
