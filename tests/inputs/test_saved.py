"""Saved captures: `auxtrace save`, and its files as inputs."""

import gzip
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from common import SYMFS, patched, thread_samples
from forms import PerfFile, sample_record, zstd
from support.corpus import EXHAUSTIVE
from testbed import saved
from testbed.client import recording as recording_in
from testbed.daemon import NO_HISTORY, wait_until
from testbed.paths import ROOT
from testbed.saved import SavedFile
from tracegen.images import resolve
from tracegen.perfdata import Origin, Record
from tracegen.scenario import Scenario

VERSION_1 = Path(__file__).parent / "saved/version-1.auxtrace"
SCENARIO = VERSION_1.with_suffix(".scenario").read_text()
THEN = 1_700_000_000 * 10**9
NEVER = 2**63 - 1
CALLCHAIN, USER = 1 << 5, 2**64 - 512


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(saved.CONFIG)


@pytest.fixture
def answers(auxtrace):
    """What an input or a capture gives, in a form that can be compared; None if nothing ran."""

    def answers(*source):
        samples = thread_samples(auxtrace.json("samples", "--itrace=bi1g", "--calls", *source))
        # With no span, a file also lists the threads that slept through it.
        stacks = thread_samples(stack | {"id": 0} for stack in auxtrace.json("stacks", *source))
        ran = {key for key, own in samples.items() if any(s["type"] == "instruction" for s in own)}
        if not ran:
            return None
        folded = auxtrace.run("export", "--format", "folded", *source).stdout
        (status,) = auxtrace.json("status", *source)
        counts = {key: status[key] for key in ("instructions", "branches", "gaps")}
        return samples, {key: stacks[key] for key in ran}, sorted(folded.splitlines()), counts

    return answers


@pytest.fixture
def fresh(auxtrace, daemon, tmp_path):
    """A file made now as VERSION_1 was, and its span. The daemon has its capture."""
    directory = tmp_path / "fresh"
    span = saved.write_with_checkpoint(SCENARIO, "etm4", directory)
    content = PerfFile((directory / "perf.data").read_bytes())
    attribute, ids = content.events[1]
    (fields,) = struct.unpack_from("<Q", attribute, 24)
    content.events[1] = patched(attribute, 24, "<Q", fields | CALLCHAIN), ids
    chain = [resolve(Scenario(SCENARIO).images, name) for name in ("here", "work+4", "worker+4")]
    sample = sample_record(Origin(100, 102, 12001, 1), struct.pack("<5Q", 4, USER, *chain))
    content.records.insert(content.index(Record.AUX), sample)
    (directory / "perf.data").write_bytes(content.as_file())
    os.utime(directory / "perf.data", ns=(THEN, THEN))
    return saved.save_span(auxtrace, daemon, directory, span, "--label", "host=board"), span


def differences(run, path, *options, without=None):
    return "".join(
        expectation.differences(run(*expectation.arguments, "-i", path, *options).stdout)
        for expectation in Scenario(SCENARIO).expectations()
        if without not in expectation.arguments
    )


@pytest.mark.parametrize("decoder", ["auto", pytest.param("opencsd", marks=pytest.mark.slow)])
def test_version_1_opens_whole(run, decoder):
    assert differences(run, VERSION_1, "--decoder", decoder) == ""


@pytest.mark.arm64
def test_version_1_is_read_and_written_on_any_processor(run):
    # Source lines need a helper process, which a daemon under qemu-user cannot start.
    run("save", "-i", VERSION_1, "-o", "again")
    assert differences(run, VERSION_1, without="+srcline") == ""
    assert differences(run, "again", without="+srcline") == ""


def test_version_1_keeps_its_wall_clock(decode):
    status = decode(VERSION_1)
    assert THEN - 10**7 < status["traced_at"]["from"] < status["traced_at"]["to"] <= THEN


def test_a_new_file_gives_what_its_recording_does(run, answers, decode, fresh):
    path, span = fresh
    assert differences(run, path) == ""
    source = [*recording_in(path.parent), "--time", span]
    assert answers("-i", path) == answers("-i", *source) is not None
    whole = decode(*recording_in(path.parent))
    assert decode(path)["traced_at"]["to"] == whole["traced_at"]["to"]


def test_a_span_saved_twice_decodes_alike(run, answers, daemon, fresh):
    path, span = fresh
    run("save", "--socket", daemon.socket, "--capture", "fresh", "--time", span, "-o", "again")
    assert answers("-i", "again") == answers("-i", path) is not None


def test_a_saved_file_can_be_saved(run, answers, decode):
    run("save", "-i", VERSION_1, "-o", "again")
    assert differences(run, "again") == ""
    assert decode("again")["traced_at"] == decode(VERSION_1)["traced_at"]
    run("save", "-i", VERSION_1, "--time", "0.000012,0.000013", "-o", "part")
    expected = answers("-i", VERSION_1, "--time", "0.000012,0.000013")
    assert expected and answers("-i", "part") == expected


def test_a_clip_can_be_saved(run, daemon, fresh):
    socket = "--socket", daemon.socket
    run("clip", *socket, "--capture", "fresh", "--time", fresh[1], "--name", "cut")
    run("drop", *socket, "--capture", "fresh")
    run("save", *socket, "--capture", "cut", "-o", "clip")
    assert differences(run, "clip") == ""


def test_a_pushed_file_answers_for_a_span(run, daemon):
    capture = "--socket", daemon.socket, "--capture", "old"
    run("push", VERSION_1, *capture, "--label", "seen=yes")
    assert daemon.status("old")["labels"] == {"host": "board", "seen": "yes"}
    span = "--time", "0.00001,0.000011"
    report = run("report", *capture, *span).stdout
    assert report == run("report", "-i", VERSION_1, "--capture", "old", *span).stdout
    assert "guarded" in report and "spawn" in report
    assert report != run("report", *capture).stdout


def test_a_daemon_with_a_lower_limit_cuts_the_stacks(run, start_daemon):
    deep = "program app\n_start:\n bl down\ndown:\n cbz x0, out\n bl down\n out:\n ret\n"
    events = f" start _start\n repeat 40: not-taken\n {saved.CHECKPOINT}\n time 9000\n taken\n"
    events += " repeat 38: return\n"
    span = saved.write_with_checkpoint(f"{deep}events\n{events}", "ete", Path("deep").absolute())
    socket = "--socket", start_daemon(saved.CONFIG).socket
    run("push", *recording_in(Path("deep")), *socket)
    run("save", *socket, "--capture", "deep", "--time", span, "-o", "saved")
    assert len(SavedFile(Path("saved").read_bytes()).rows("contexts")) > 40

    shallow = start_daemon("[limits]\nstack_depth = 8\n")
    run("push", "saved", "--socket", shallow.socket)
    assert shallow.status("saved")["limits"]["stack_depth"] > 0
    lines = run("export", "--format", "folded", "--socket", shallow.socket).stdout.splitlines()
    assert 0 < max(line.count("down") for line in lines) <= 16


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("source", ["packed", "-"])
def test_it_may_be_piped_or_compressed(decode, pack, source):
    content = pack(VERSION_1.read_bytes())
    Path("packed").write_bytes(content)
    assert decode(source, piped=content)["instructions"] == decode(VERSION_1)["instructions"] > 0


def test_it_can_be_written_to_a_pipe(auxtrace_path, decode, recording):
    command = [auxtrace_path, "save", "-i", recording, *SYMFS, "-o", "-"]
    content = subprocess.run(command, capture_output=True, check=True).stdout
    assert decode("-", piped=content)["instructions"] == decode(recording, *SYMFS)["instructions"]


def test_it_holds_no_code_that_was_not_reached():
    content = SavedFile(VERSION_1.read_bytes())
    app, library, kernel = Scenario(SCENARIO).images
    assert library.path in content.part("files").fields["texts"]
    addresses = [row["address"] % 2**64 for row in content.rows("segments")]
    assert addresses == [app.pages.start, kernel.pages.start]


def test_a_sleeping_thread_keeps_its_names_but_not_its_code(run, answers, auxtrace, daemon):
    text = f"""
program app
main:
    b.eq main
program other later at=0x500000
_start:
    bl sleep
sleep:
    svc #0
unused:
    ret
events
    process 200 other; start main; irq; switch 200; eret other:_start; svc; switch 100; eret
    taken; {saved.CHECKPOINT}
    time 9000; taken; not-taken
"""
    directory = Path("two").absolute()
    span = saved.write_with_checkpoint(text, "ete", directory)
    path = saved.save_span(auxtrace, daemon, directory, span)
    content = SavedFile(path.read_bytes())
    assert [row["address"] for row in content.rows("segments")] == [0x400000]
    assert "unused" not in content.part("symbols").fields["texts"]
    (stack,) = auxtrace.json("stacks", "-i", path, "--at", "0.000009", "--tid", "200")
    assert [frame["sym"] for frame in stack["callchain"]][-2:] == ["sleep", "_start"]


def test_inlined_functions_and_lines_need_no_other_file(run, samples, tmp_path):
    source = """
        static inline __attribute__((always_inline)) void touch(volatile int *n) { *n = 1; }
        void _start(volatile int *n) { do touch(n); while (*n); }
    """
    command = ["aarch64-linux-gnu-gcc", "-g", "-O1", "-S", "-o-", "-xc", "-"]
    listing = subprocess.run(command, input=source, capture_output=True, text=True, check=True)
    # The scenario declares the function itself.
    code = re.sub(r"^\s*\.(size|arch)\b.*\n", "", listing.stdout, flags=re.M)
    code = re.sub(r"^(?=\.L)", " ", code, flags=re.M).replace("\t", " ")
    code = re.sub(r"^ (\.L\w+):", r" \1 = .", code, flags=re.M)
    Scenario(f"program app\n{code} .text\nevents\n start _start; taken; not-taken\n").write(
        "ete", tmp_path
    )
    options = "--inline", "-F", "+srcline"
    expected = samples("perf.data", *SYMFS, *options, itrace="i1g")
    run("save", "-i", "perf.data", *SYMFS, "-o", "saved")
    shutil.rmtree("symfs")
    assert samples("saved", *options, itrace="i1g") == expected
    (thread,) = expected.values()
    inlined = [one for sample in thread for one in sample.get("inlined", [])]
    assert {(one["sym"], Path(one["srcline"]).name) for one in inlined} == {("touch", "<stdin>:2")}


def test_code_that_packs_very_well_is_padded(run, decode, tmp_path):
    filler = "program app\nmain:\n b.eq main\n .fill 100000, 4, 0\nevents\n start main; not-taken\n"
    Scenario(filler).write("ete", tmp_path)
    run("save", "-i", "perf.data", *SYMFS, "-o", "saved")
    assert 4000 < Path("saved").stat().st_size < 10000
    assert decode("saved")["instructions"] == 1


@pytest.mark.parametrize("source", [("-i", "absent"), ("-i", VERSION_1, "--time", ",0.000001")])
def test_a_failed_save_leaves_the_old_file(run, source):
    Path("out").mkdir()
    Path("out/old").write_text("old")
    run("save", *source, "-o", "out/old", status=1)
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]


# Files that must be refused.


@pytest.fixture
def refusal(run, daemon):
    """What `push` says of a file. The daemon is checked afterwards."""

    def refusal(content):
        Path("bad").write_bytes(bytes(content))
        message = run("push", "bad", "--socket", daemon.socket, status=1).stderr
        assert message.startswith("auxtrace: bad: ") and message.count("\n") == 1
        return message

    return refusal


@pytest.mark.parametrize("size", [8, 12, 30, 5000, -12, -1])
def test_a_file_that_is_cut_short(refusal, size):
    assert "the saved capture is cut short" in refusal(VERSION_1.read_bytes()[:size])


def test_a_file_with_a_changed_or_added_byte(refusal):
    content = VERSION_1.read_bytes()
    changed = [patched(content, at, "B", content[at] ^ 1) for at in (8, 12, 60, len(content) - 20)]
    for damaged in *changed, content + b"\0":
        assert "the saved capture is damaged near byte" in refusal(damaged)


def test_a_newer_version(refusal):
    message = refusal(patched(VERSION_1.read_bytes(), 8, "<I", 2))
    assert "has format version 2, and this auxtrace reads only up to 1" in message


def test_a_record_that_unpacks_to_too_much(refusal):
    packed = zstd(b"{}" + bytes(1 << 20))
    bomb = struct.pack("<III", 2, 1 << 20, len(packed)) + packed
    content = VERSION_1.read_bytes()[:-12]
    assert f"damaged near byte {len(content)}" in refusal(content + bomb + bytes(12))


@pytest.mark.parametrize("change", [{"labels": {"a": 1}}, {"timed": 1}, {"wall_clock": {}}])
def test_a_wrong_head(refusal, change):
    content = SavedFile(VERSION_1.read_bytes())
    content.head.fields |= change
    assert "damaged near byte 8" in refusal(content)


@pytest.mark.parametrize(
    "table, row, cells, reason",
    [
        ("frames", 0, {"kind": 10}, "frames is damaged: row 1 has a wrong kind"),
        ("frames", 0, {"resume_file": 99}, "wrong resume_file"),
        ("frames", 0, {"kind": 0}, "not one that it could have had"),
        ("frames", 0, {"resume_file": 1}, "not one that it could have had"),
        ("contexts", 0, {"parent": 2}, "not one that it could have had"),
        ("open_calls", 0, {"first_instruction": 2**40}, "not one that it could have had"),
        (
            "replays",
            0,
            {"clock_time": 9, "clock_span": NEVER - 1},
            "not one that it could have had",
        ),
        ("replays", 0, {"instructions": NEVER}, "wrong instructions"),
        ("replays", 0, {"frames": 2**40}, "frames is damaged: it has too few rows"),
        ("threads", 0, {"parent": 2}, "machine is damaged"),
        ("threads", 0, {"process": 0, "exit_position": 5}, "machine is damaged"),
        ("chunks", 0, {"bytes": 2**31}, "a row has a wrong text or size"),
        ("chunks", 0, {"stream": 3}, "a chunk does not fit its stream"),
        ("symbols", 1, {"name": 1}, "a row has a wrong text or size"),
        ("functions", 0, {"size": 2**20}, "the parts of an image do not fit together"),
        ("images", 0, {"catch_ranges": 0}, "catch_ranges is damaged: it has rows that nothing"),
    ],
)
def test_a_wrong_cell(refusal, table, row, cells, reason):
    content = SavedFile(VERSION_1.read_bytes())
    content.set(table, row, **cells)
    assert reason in refusal(content)


def test_a_thread_that_is_not_in_its_context(refusal):
    content = SavedFile(VERSION_1.read_bytes())
    content.set(
        "replays", [row["phase"] for row in content.rows("replays")].index(1), branch_bias=4
    )
    assert "not one that it could have had" in refusal(content)


@pytest.mark.parametrize(
    "table, index, text, reason",
    [
        ("files", 1, "../../etc", "a build ID is not hexadecimal"),
        ("thread_names", 0, "x" * 257, "wrong comm"),
        ("streams", 1, "etm9", "a trace unit that this version does not know"),
    ],
    ids=range(3),
)
def test_a_wrong_text(refusal, table, index, text, reason):
    content = SavedFile(VERSION_1.read_bytes())
    content.part(table).fields["texts"][index] = text
    assert reason in refusal(content)


def test_a_file_over_the_users_budget(run, start_daemon):
    daemon = start_daemon("[user]\nclip_bytes = 32K\n")
    assert "clip_bytes" in run("push", VERSION_1, "--socket", daemon.socket, status=1).stderr


def test_a_pushed_file_is_kept_and_counted_as_a_clip_is(run, start_daemon):
    daemon = start_daemon(NO_HISTORY + "[user]\nhistory_bytes = 1\n")
    run("push", VERSION_1, "--socket", daemon.socket)
    assert run("calls", "--socket", daemon.socket).stdout == run("calls", "-i", VERSION_1).stdout


def test_a_damaged_file_hides_no_capture(run, daemon, tmp_path):
    where, content = ["--socket", daemon.socket, "--capture", "x"], VERSION_1.read_bytes()
    run("push", VERSION_1, *where)
    good = daemon.status("x")["id"]
    (tmp_path / "bad").write_bytes(patched(content, len(content) - 20, "<I", 0))
    assert "damaged" in run("push", tmp_path / "bad", *where, status=1).stderr
    wait_until(lambda: daemon.status("x")["id"] == good, "the empty capture has gone")


# The specification.


def specified_tables():
    """For each table, the type of each column."""
    sections = {}

    def expand(name, kind):
        prefix, brace, group = name.partition("{")
        if not brace:
            return {name: kind}
        return {prefix + own: kind for own, kind in sections[brace + group].items()}

    text = (ROOT / "proto/saved-format.md").read_text()
    for title, body in re.findall(r"^### (\S+)\n(.*?)(?=^#|\Z)", text, re.M | re.S):
        sections[title] = {}
        for names, kind in re.findall(r"^\| (`.*?) \|(.*?)\|", body, re.M):
            for name in re.findall(r"`(.*?)`", names):
                sections[title] |= expand(name, kind.strip())
    return {title: columns for title, columns in sections.items() if title[0] != "{"}


def test_the_specification_has_the_daemons_tables(fresh):
    tables = specified_tables()
    source = (ROOT / "daemon/saved/tables.c").read_text()
    assert list(tables) == re.findall(r"\] = TABLE\((\w+),", source)
    content = SavedFile(fresh[0].read_bytes())
    assert content.columns() == {table: list(columns) for table, columns in tables.items()}

    def cells(table, kind):
        rows, columns = content.rows(table), tables[table]
        return [cell for row in rows for name, cell in row.items() if columns[name] == kind]

    for table in tables:
        assert set(cells(table, "flag")) <= {0, 1}
        assert sum(map(bool, cells(table, "text"))) == len(content.part(table).fields["texts"])
        listed = sum(sum(cells(other, f"list of {table}")) for other in tables)
        assert listed in (0, len(content.rows(table))), table
    in_bytes = sum(len(part.data) for part in content.parts if not part.fields)
    assert sum(sum(cells(table, "bytes")) for table in tables) == in_bytes


def test_a_frames_filter_is_as_specified(fresh):
    """No assertion in the daemon can pin a hash."""
    address = resolve(Scenario(SCENARIO).images, "_start+4")
    roots = [row for row in SavedFile(fresh[0].read_bytes()).rows("frames") if row["kind"] == 7]
    assert 1 << (address >> 2 ^ address >> 8) % 64 in [row["returned"] for row in roots]


# Every rule for stacks must survive a checkpoint, and pass the checks on the way back in.

STACK_SCENARIOS = sorted((ROOT / "tests/scenarios/stacks").glob("*.scenario"))


@pytest.mark.slow
@pytest.mark.parametrize("path", STACK_SCENARIOS, ids=lambda path: path.stem)
def test_a_file_may_begin_anywhere(auxtrace, answers, daemon, path, tmp_path):
    text = path.read_text()
    events = saved.events_of(text)
    for index in range(1, len(events)) if EXHAUSTIVE else [len(events) // 2]:
        changed = saved.with_events(text, [*events[:index], saved.CHECKPOINT, *events[index:]])
        directory = tmp_path / str(index)
        span = saved.write_with_checkpoint(changed, Scenario(text).protocols[-1], directory)
        expected = answers("-i", *recording_in(directory), "--time", span)
        (status,) = auxtrace.json("status", "-i", *recording_in(directory))
        if round(float(span.rstrip(",")) * 1e9) > status["decoded_span"]["to"]:
            assert expected is None, index  # `save` refuses a span that is after all the trace
        else:
            assert (
                answers("-i", saved.save_span(auxtrace, daemon, directory, span)) == expected
            ), index
