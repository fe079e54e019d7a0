"""The recordings that several tests sweep over."""

import os

from testbed.paths import ROOT
from tracegen.scenario import Scenario

SCENARIOS = [Scenario.load(path) for path in sorted(ROOT.glob("tests/scenarios/**/*.scenario"))]

SHORT_EMULATED = """calls calls-attach calls-lossy calls-perthread calls-trbe calls-user
compat32 compat32-retstack threads threads-trbe threads-user
unwind unwind-perthread unwind-retstack""".split()
EMULATED = ["bench", "bench-etr", *SHORT_EMULATED]
"""The folders of emulated/ among the reference traces."""

SERVER = "bench-dense bench-retstack go python shell untraced-cpu untraced-cpu-blind".split()
RECORDINGS = [f"emulated/{name}" for name in EMULATED] + [f"server/{name}" for name in SERVER]
"""Those, and the folders of server/, by their paths."""

EXHAUSTIVE = bool(os.environ.get("AUXTRACE_EXHAUSTIVE"))
"""Whether to try every combination, where even the slow tier takes a selection."""
