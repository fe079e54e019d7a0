"""The lint of includes, on a small checkout that each test spoils in one way."""

import subprocess

import pytest

from testbed.paths import ROOT

FOLDERS = "proto daemon/base daemon/arch/arm daemon/pass client/base".split()
FILES = {
    "proto/wire.h": "",
    "daemon/base/lock.h": '#include "proto/wire.h"\n#include <glib.h>\n',
    "daemon/arch/arm/opcode.h": '#include "daemon/base/lock.h"\n#include <opencsd/c_api.h>\n',
    "daemon/pass/pass.h": '#include "daemon/base/lock.h"\n',
    "daemon/pass/pass.c": '#include "daemon/pass/pass.h"\n#include "daemon/pass/jobs.h"\n',
    "daemon/pass/jobs.h": "",
    "client/base/output.h": '#include "proto/wire.h"\n',
    "tests/unit/arm/test_opcode.c": '#include "daemon/arch/arm/opcode.h"\n',
}


def check(root, changes=None, folders=FOLDERS):
    page = "".join(f"| `{folder}` | Its job |\n" for folder in folders)
    for name, text in (FILES | {"docs/internals.md": page} | (changes or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    result = subprocess.run([ROOT / "tools/check-includes", root], capture_output=True, text=True)
    assert result.returncode == bool(result.stderr)
    return result.stderr


def test_includes_that_keep_the_order_pass(tmp_path):
    assert check(tmp_path) == ""


@pytest.mark.parametrize(
    "file, header, fault",
    [
        ("daemon/base/new.c", '"daemon/pass/pass.h"', "daemon/pass comes after daemon/base"),
        ("daemon/base/new.c", "<daemon/pass/pass.h>", "daemon/pass comes after daemon/base"),
        ("daemon/base/new.c", '"../pass/pass.h"', "daemon/pass comes after daemon/base"),
        ("client/base/new.c", '"daemon/base/lock.h"', "is not part of client"),
        ("proto/new.c", '"client/base/output.h"', "is not part of proto"),
        ("daemon/pass/new.c", '"daemon/arch/arm/opcode.h"', "only Arm's own folders"),
        ("daemon/pass/new.c", "<opencsd/c_api.h>", "only Arm's own folders"),
        ("tests/unit/test_new.c", '"daemon/arch/arm/opcode.h"', "only Arm's own folders"),
    ],
)
def test_an_include_against_the_rules_fails(tmp_path, file, header, fault):
    (line,) = check(tmp_path, {file: f"\n#include {header}\n"}).splitlines()
    assert line.startswith(f"{file}:2: ") and fault in line


def test_the_order_is_the_pages(tmp_path):
    faults = check(tmp_path, folders=["proto", *reversed(FOLDERS[1:])])
    assert "daemon/base comes after daemon/pass" in faults


def test_the_page_must_list_exactly_the_folders(tmp_path):
    faults = check(tmp_path, {"daemon/new/new.c": ""}, [*FOLDERS, "client/gone"])
    assert "daemon/new is not in the order" in faults and "client/gone has no C files" in faults


def test_modules_of_one_folder_may_not_include_each_other(tmp_path):
    faults = check(tmp_path, {"daemon/pass/jobs.c": '#include "daemon/pass/pass.h"\n'})
    assert "in a circle" in faults and "daemon/pass/jobs" in faults
