"""The soak in short. Its bounds on latency and memory are left to the full run."""

import subprocess

import pytest

from testbed.paths import ROOT


@pytest.mark.slow
def test_clients_killed_at_random_leave_nothing_behind(auxtrace_path, auxtraced_path):
    options = "--seconds 3 --agents 4 --subscribers 8 --rate 20 --latency 0 --growth 0".split()
    result = subprocess.run([ROOT / "tools/soak", *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith("passed\n")
