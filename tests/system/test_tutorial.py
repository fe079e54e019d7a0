"""Runs the commands of docs/tutorial.md as they stand, and the demo that the README quotes."""

import os
import re
import shutil
import subprocess

import pytest

from support.exports import read_timeline
from support.programs import output_of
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


def missing_lines(shown, said):
    assert shown
    return [line for line in without_numbers(shown) if line not in without_numbers(said)]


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
    assert missing_lines(blocks("Decode a first", "output"), said) == []
    assert re.search(r"% +1200  collatz_steps", said)
    assert "collatz_steps" in (tmp_path / "first.svg").read_text()


@pytest.mark.slow
def test_slow_call(follow):
    said = follow("Catch a slow call", [])
    assert missing_lines(blocks("Catch a slow call", "output"), said) == []
    assert said.count(", clip shop@") == 1
    assert "handle_request+0x0" in said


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
    assert "tree_height+0x" in follow("Explain a wait", ["sqlite3"])
    slices = sum(read_timeline((tmp_path / "slowest.json").read_text()).values(), [])
    assert sum(piece.path.endswith(";tree_height") for piece in slices) >= 2 * 512 + 1


@pytest.fixture
def demo_build(auxtrace_path, auxtraced_path, tmp_path):
    """A build directory of its own, since the demo leaves files there."""
    for program in auxtrace_path, auxtraced_path:
        (tmp_path / program.name).symlink_to(program)
    return os.environ | {"AUXTRACE_BUILD": str(tmp_path)}


@pytest.mark.slow
def test_the_readme_quotes_the_demo_which_always_says_the_same(demo_build):
    said = output_of(ROOT / "tools/demo", env=demo_build)
    (shown,) = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert missing_lines(shown, said) == []
    assert output_of(ROOT / "tools/demo", env=demo_build | {"ONE_MORE": "variable"}) == said


@pytest.mark.slow
@pytest.mark.parametrize(
    "trigger, message",
    [
        ("slow:handle_request:1s", "exactly once"),
        ("slow:handle_request:100ns", "exactly once"),
        ("slow:main:20us", "missed request"),
    ],
    ids=["none", "many", "another call"],
)
def test_the_demo_fails_unless_it_catches_just_the_slow_request(
    trigger, message, demo_build, auxtrace_path, tmp_path
):
    client = tmp_path / "auxtrace"
    client.unlink()
    client.write_text(f'#!/bin/bash\nexec "{auxtrace_path}" "${{@/#slow:*/{trigger}}}"\n')
    client.chmod(0o755)
    result = subprocess.run(
        [ROOT / "tools/demo"], env=demo_build, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 1
    assert message in result.stderr
