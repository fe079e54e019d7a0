"""Runs the commands of docs/tutorial.md, as they stand."""

import os
import re
import shutil
import subprocess

import pytest

from support.exports import read_timeline
from support.pyroscope import Pyroscope
from testbed.paths import ROOT

pytestmark = pytest.mark.unsanitized


def blocks(heading, language):
    """The text of a section's fenced blocks in that language."""
    page = (ROOT / "docs/tutorial.md").read_text()
    (section,) = [text for text in page.split("\n## ") if text.startswith(heading)]
    return "".join(re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL))


def without_numbers(text):
    """Its lines, less the counts and addresses, which vary with the compiler and the run."""
    return [re.sub(r"\b\d[\da-fx.]*", "N", line).split() for line in text.splitlines()]


@pytest.fixture
def follow(auxtrace_path, tmp_path):
    def follow(heading, needs, **variables):
        for program in needs:
            shutil.which(program) or pytest.skip(f"needs {program}")
        commands = blocks(heading, "sh")
        for name in "examples", "tools":
            (tmp_path / name).symlink_to(ROOT / name)
        script = f"trap 'jobs -rp | xargs -r kill || true; wait' EXIT\n{commands}"
        path = f"{auxtrace_path.parent}:{os.environ['PATH']}"
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        print(result.stdout)
        assert result.returncode == 0
        return result.stdout

    return follow


def test_first_recording(follow, tmp_path):
    said = follow("Decode a first", [])
    shown = without_numbers(blocks("Decode a first", "output"))
    assert shown and [line for line in shown if line not in without_numbers(said)] == []
    assert re.search(r"% +1200  collatz_steps", said)
    assert "collatz_steps" in (tmp_path / "first.svg").read_text()


@pytest.mark.slow
def test_fleet(follow, tmp_path):
    with Pyroscope() as store:
        said = follow("Flame graphs", ["go"], PYROSCOPE=store.url, no_proxy="127.0.0.1")
        total = store.total(capture="checkout", version="1.4", region="eu").total()
    assert total > 0 and f"of {total} total" in said
    assert f"checkout: {total} instructions" in (tmp_path / "checkout.svg").read_text()


def test_compiler(follow, tmp_path):
    said = follow("Feedback", ["clang-22", "llvm-profgen-22", "perf2bolt-22"])
    checksums = re.findall(r"^checksum \w+$", said, re.MULTILINE)
    assert len(checksums) == 3 and len(set(checksums)) == 1
    assert "traces mismatching disassembled function contents: 0" in said
    assert (tmp_path / "app.pgo").read_bytes() != (tmp_path / "app").read_bytes()


@pytest.mark.slow
def test_latency(follow, tmp_path):
    assert "tree_height+0x" in follow("Explain one slow call", ["sqlite3"])
    slices = sum(read_timeline((tmp_path / "slowest.json").read_text()).values(), [])
    assert sum(piece.path.endswith(";tree_height") for piece in slices) >= 2 * 512 + 1
