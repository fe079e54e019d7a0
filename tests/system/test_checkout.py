"""The shape of the checkout: its top level, and the packages that ./dev installs."""

import re
import subprocess
from email import message_from_string

from testbed.paths import ROOT

PRODUCT = {"meson.build", "README.md", "daemon", "client", "proto", "conf", "tests", "systemd"}
OTHERS = {"CHANGELOG.md", "debian", "dev", "docs", "examples", "tools"}


def tracked_files():
    return subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")[:-1]


def test_the_top_level_has_only_the_agreed_entries():
    entries = {path.partition("/")[0] for path in tracked_files()}
    assert {entry for entry in entries if not entry.startswith(".")} == PRODUCT | OTHERS


def test_every_test_is_in_a_folder():
    assert [path.name for path in ROOT.glob("tests/*.py")] == ["conftest.py"]


def test_building_installs_every_build_dependency():
    """tools/list-packages has no real parser, and needs each dependency on a line of its own."""
    field = message_from_string((ROOT / "debian/control").read_text())["Build-Depends"]
    declared = set(re.findall(r"(?:^|,)\s*([^\s,]+)", field))
    listed = subprocess.check_output([ROOT / "tools/list-packages", "build"], text=True).split()
    assert declared - set(listed) == {"debhelper-compat"}
