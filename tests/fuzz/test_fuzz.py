"""Runs each fuzzing harness, without libFuzzer, on its seeds and on what it has found."""

import os
import subprocess

import pytest

from fuzz_seeds import HARNESSES, findings, write_seeds
from testbed.paths import BUILD

pytestmark = pytest.mark.product


@pytest.mark.parametrize("harness", HARNESSES)
def test_seeds_and_findings_pass(harness, tmp_path):
    inputs = [*write_seeds(harness, tmp_path), *findings(harness)]
    result = subprocess.run(
        [BUILD / f"tests/fuzz/fuzz_{harness}", *inputs],
        env=os.environ | {"AUXTRACE_FUZZ_SYMFS": str(tmp_path / "symfs")},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count("running ") == len(inputs) > 1
