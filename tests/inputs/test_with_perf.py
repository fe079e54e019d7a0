"""What Linux perf itself writes, and how it reads the forms that the other tests write."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from two_cpus import SYMFS, write
from writer.perfdata import Record


@pytest.mark.parametrize("options", [[], ["--build-ids"], ["--buildid-all"]])
def test_what_perf_inject_writes_gives_the_plain_samples(samples, perf, options):
    write()
    plain = samples("perf.data", *SYMFS)
    command = [perf, "inject", *options, "-i", "perf.data", "-o"]
    subprocess.run([*command, "other.data"], check=True)
    assert samples("other.data", *SYMFS) == plain
    assert samples("-", *SYMFS, piped=subprocess.check_output([*command, "-"])) == plain


@pytest.mark.parametrize("options", [[], ["--buildid-mmap"], ["--buildid-mmap", "-z"]])
def test_every_mapping_of_code_that_perf_records_is_sent(run, relay, perf, options):
    command = [perf, "record", "-N", "-e", "cpu-clock", *options, "-o", "-", "true"]
    recorded = subprocess.run(command, capture_output=True)
    if recorded.returncode != 0:
        pytest.skip("needs the right to run perf record")
    command = [perf, "script", "--show-mmap-events", "-i", "-"]
    listing = subprocess.run(command, input=recorded.stdout, capture_output=True).stdout.decode()
    expected = set(re.findall(r"PERF_RECORD_MMAP2? \S+ \[(0x\w+)\(", listing))
    content = write()
    metadata = content.records[content.index(Record.AUXTRACE_INFO)]
    with relay:
        piped = recorded.stdout[:16] + metadata + recorded.stdout[16:]
        run("push", "-", *SYMFS, "--socket", relay.path, "--base64", piped=piped)
    sent = [record for call in relay.parameters("AddSideband") for record in call["records"]]
    assert {record.get("address") for record in sent} >= expected != set()


@pytest.mark.parametrize("form", ["pipe", "zstd"])
def test_perf_reads_our_forms_as_it_does_the_plain_one(run, perf, form):
    def sideband(data):
        Path("other.data").write_bytes(data)
        command = [perf, "script", "-i", "other.data", "--show-mmap-events", "--show-task-events"]
        return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout

    content = write()
    for kind in Record.AUXTRACE_INFO, Record.AUXTRACE:
        content = content.mapped(kind, lambda _: [])
    plain = sideband(content.as_file())
    assert b"/bin/tool" in plain
    compressed = content.compressed(81, piece_size=4096)
    assert sideband(content.as_pipe() if form == "pipe" else compressed.as_file()) == plain


def test_every_record_that_perf_compresses_is_read(run, perf):
    command = [perf, "record", "-z", "-N", "-e", "cpu-clock:u", "-F", "9000", "-m", "2"]
    command += ["-o", "perf.data"]
    workload = sys.executable, "-c", "sum(range(3_000_000))"
    if subprocess.run([*command, *workload], capture_output=True).returncode != 0:
        pytest.skip("needs the right to run perf record")
    count = subprocess.run(
        [perf, "script", "-i", "perf.data", "-F", "ip"], capture_output=True
    ).stdout.count(b"\n")
    assert count > 0
    assert f"but {count} samples of cpu-clock" in run("status", "-i", "perf.data", status=1).stderr
