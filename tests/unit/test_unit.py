"""Runs the C unit tests of tests/unit, each case in a process of its own."""

import os
import subprocess

import pytest

from testbed.paths import BUILD, ROOT

SYSROOT = os.environ.get("AUXTRACE_SYSROOT")
"""The libraries of an AArch64 cross build."""
EMULATOR = ["qemu-aarch64", "-L", SYSROOT] if SYSROOT else []

pytestmark = [pytest.mark.product, pytest.mark.concurrent, pytest.mark.arm64]


def run(program, *arguments):
    command = [*EMULATOR, BUILD / "tests" / program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300)


def cases():
    for source in sorted(ROOT.glob("tests/unit/**/test_*.c")):
        built = (BUILD / "tests" / source.stem).exists()
        lines = run(source.stem, "-l").stdout.splitlines() if built else []
        paths = [line for line in lines if line.startswith("/")]
        for path in paths or [None]:
            yield pytest.param(source.stem, path, id=f"{source.stem}{path or ''}")


@pytest.mark.parametrize("program, path", cases())
def test_unit(program, path):
    assert path, f"{program} is not built, or lists no test: run ./dev build"
    result = run(program, "-p", path)
    if result.returncode != 0:
        pytest.fail(result.stdout + result.stderr, pytrace=False)
    (verdict,) = (line for line in result.stdout.splitlines() if line.startswith("ok 1 "))
    if "# SKIP" in verdict:
        pytest.skip(verdict.partition("# SKIP")[2].strip())
