"""A report that the daemon has summed is the one that the whole profile gives."""

import pytest

from support.exports import TREE, written
from support.tiers import slow

WHOLE = "--cpu", "0-63"
"""It picks everything, but a report that needs history is made from the whole profile."""

NAMESAKES = """
program app
main:
    bl _Z3geti
    bl _Z3getc
    bl other
    b.eq main
_Z3geti:
    b.eq _Z3geti
    ret
_Z3getc:
    ret
other:
    ret

events
    start main
    repeat 50: taken
    not-taken; not-taken
"""

TIES = """
program app
main:
    bl outer
    bl outer
    b.eq main
outer:
    b.eq 1f
    bl late
    ret
 1: bl early
    ret
early:
    ret
late:
    ret

events
    start main
    not-taken; taken; not-taken
"""


def test_a_hidden_overload_still_gives_the_shown_one_its_parameters(auxtrace, tmp_path):
    text = auxtrace.run("report", "-i", *written(NAMESAKES, tmp_path), "--percent-limit=5").stdout
    assert text.endswith(" get(int)  (app)\n# 2 more under 5%: see --percent-limit\n")


def test_rows_that_tie_are_in_the_order_of_their_call_sites(auxtrace, tmp_path):
    text = auxtrace.run("report", "-i", *written(TIES, tmp_path), "--flat").stdout
    assert [line.split()[3] for line in text.splitlines()[-2:]] == ["late", "early"]


def test_a_row_on_the_limit_is_shown(auxtrace, tmp_path):
    text = auxtrace.run("report", "-i", *written(TREE, tmp_path), "--percent-limit=20").stdout
    assert "svc_vector" in text and " left " in text and "leaf" not in text


def test_a_limit_is_a_share_of_all_captures(auxtrace, daemon, tmp_path):
    socket = "--socket", daemon.socket
    source = written(TREE, tmp_path)
    for name in "abc":
        auxtrace.run("push", *source, *socket, "--capture", name)
    together = auxtrace.run("report", *socket, "--percent-limit=15").stdout
    assert "  20.00%   20.00%           6        svc_vector" in together
    assert together.endswith("# 2 more under 15%: see --percent-limit\n")
    apart = auxtrace.run("report", *socket, "--percent-limit=15", "--per-thread").stdout
    assert apart.count(" right ") == 3 and apart.endswith(
        "# 12 more under 15%: see --percent-limit\n"
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "--percent-limit=0.05",
        *slow(
            "--percent-limit=100",
            "--per-thread --max-depth=5",
            "--weight=time --dsos=libc.so.6",
            "--flat",
            "--flat --per-thread --weight=time",
            "--flat --json --percent-limit=1",
            "--callers=memcpy",
            "--inline",
        ),
    ],
)
def test_reference_recording(auxtrace, traces, arguments):
    source = "-i", traces / "emulated/threads/perf.data", "--symfs", traces / "emulated/symfs"
    summed = auxtrace.run("report", *source, *arguments.split()).stdout
    assert summed and summed == auxtrace.run("report", *source, *arguments.split(), *WHOLE).stdout
