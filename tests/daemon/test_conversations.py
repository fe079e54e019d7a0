"""Replays recorded conversations, so that a change which would break an old client fails.

The files in tests/conversations are promises: add to them, and never edit what is there.
"""

import json
import os
import re
import subprocess
import sys

import pytest

from support.conversation import replay, steps
from testbed.paths import ROOT

RECORDED = {path.stem: path.read_text() for path in sorted(ROOT.glob("tests/conversations/*.txt"))}
MANUAL = (ROOT / "docs/protocol.md").read_text()
WORKED = "".join(re.findall(r"^```conversation\n(.*?)^```", MANUAL, re.M | re.S))


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_conversation(daemon, name):
    replay(RECORDED[name], daemon)


def test_the_manuals_conversation(daemon):
    assert "CloseCapture" in WORKED
    replay(WORKED, daemon)


def test_the_manuals_agent_passes_a_descriptor(daemon):
    (program,) = re.findall(r"^```python\n(.*?)^```", MANUAL, re.M | re.S)
    assert '"fd": 0' in program
    environment = os.environ | {"AUXTRACE_SOCKET": str(daemon.socket)}
    said = subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=60)
    assert said == b"4 instructions\n"
    assert daemon.status("board")["bytes"]["decoded"] == 30


@pytest.mark.parametrize("old, new", [('"0x400008"', '"0x400004"'), ('"ip"', '"pc"')])
def test_a_changed_reply_is_noticed(daemon, old, new):
    with pytest.raises(AssertionError, match="subscriber received"):
        replay(WORKED.replace(old, new), daemon)


def test_every_method_has_a_recorded_conversation():
    interface = (ROOT / "proto/org.auxtrace.varlink").read_text()
    sent = (step for text in RECORDED.values() for step in steps(text) if step.direction == ">")
    recorded = {json.loads(step.text)["method"] for step in sent}
    methods = {f"org.auxtrace.{name}" for name in re.findall(r"^method (\w+)", interface, re.M)}
    assert methods and methods - recorded == set()
