"""Opens the exports in the programs that people read them with. Each skips without its program."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.browser import Browser
from support.exports import RETPOLINE, TREE, TREE_FOLDED, recursion, with_leaf_named, written
from support.pprof import Pprof
from support.programs import record_under_qemu
from testbed.client import recording
from testbed.daemon import wait_until
from testbed.paths import ROOT

VIEWER = Path("/usr/lib/perf-core/scripts/python/exported-sql-viewer.py")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    program = tmp_path_factory.mktemp("demo") / "workload"
    source = ROOT / "examples/programs/workload.c"
    compiler = ["aarch64-linux-gnu-gcc", "-O2", "-g", "-pthread", "-Wl,--build-id=0xfeedf00d"]
    subprocess.run([*compiler, source, "-o", program], check=True)
    record_under_qemu(program, 1, 2)
    return program.parent


@pytest.fixture
def go_pprof(export):
    go = shutil.which("go") or pytest.skip("needs go")

    def go_pprof(source, *options):
        command = [go, "tool", "pprof", *options, export("pprof", "-i", *source)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return go_pprof


@pytest.fixture
def browser():
    with closing(Browser(shutil.which("chromium") or pytest.skip("needs chromium"))) as browser:
        yield browser
        assert browser.complaints == []


def test_pprof_has_the_stacks_of_the_folded_export(export, tmp_path):
    counts = Pprof(export("pprof", "-i", *written(TREE, tmp_path)).read_bytes()).counts
    assert {";".join(["app", *s]): n for s, n in counts["instructions"].items()} == TREE_FOLDED
    assert counts["calls"]["main", "right", "leaf"] == 2
    deep = Pprof(export("pprof", "-i", *written(recursion(300), tmp_path)).read_bytes())
    assert deep.counts["calls"][("main", *["down"] * 300)] == 1


def test_go_pprof_shows_lines_inlining_mappings_and_labels(go_pprof, demo):
    source = [*recording(demo), "--label", "host=n1", "--capture", "one"]
    truth = json.loads((demo / "truth.json").read_text())
    top = go_pprof(source, "-top", "-lines", "-symbolize=none")
    assert f"of {truth['instructions']} total" in top
    assert "File: workload\nBuild ID: feedf00d\nType: instructions" in top
    assert re.search(r"insert_node \S*workload.c:6\d", top)
    assert re.search(r"next_random \S*workload.c:3\d \(inline\)", top)
    assert re.search(
        r"\n +2 .* grow_tree\n", go_pprof(source, "-top", "-sample_index=calls", "-nodefraction=0")
    )
    tags = go_pprof(source, "-tags")
    assert all(f"%): {text}\n" in tags for text in ("n1", "one", "workload", "1000", "1001"))
    for thread in truth["threads"]:
        assert re.search(rf"\b{thread['instructions']}(\.0)? \(.*%\): {thread['tid']}\n", tags)


def test_top_counts_an_inlined_functions_own_instructions(auxtrace, demo):
    page = auxtrace.run("top", "-i", *recording(demo), "--inline").stdout
    assert re.search(r"^ *(?!0\.0%)[\d.]+% .* next_random$", page, re.M), page


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["compat32", "threads-user"])
def test_go_pprof_totals_the_reference_traces(go_pprof, traces, name):
    directory = traces / "emulated" / name
    total = json.loads((directory / "manifest.json").read_text())["totals"]["instructions"]
    source = [directory / "perf.data", "--symfs", traces / "emulated/symfs"]
    assert f"of {total} total" in go_pprof(source, "-top")


@pytest.mark.unsanitized
def test_flamegraph_zooms_and_searches(export, browser, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    source = with_leaf_named(name, tmp_path)
    svg = export("flamegraph", "-i", *source).rename(tmp_path / "graph.svg")
    browser.visit(svg.as_uri())

    def widths():
        box = "Math.round(e.getBoundingClientRect().width / innerWidth * 30)"
        return browser.each(".frame:not(.hidden) rect", f"[e.nextSibling.textContent, {box}]")

    wait_until(lambda: browser.evaluate("document.readyState") == "complete" and widths(), "drawn")
    whole = widths()
    assert whole[3:6] == [["left", 6], [name, 2], ["right", 20]]
    box = browser.each(".frame rect", "e.getBoundingClientRect().toJSON()")[5]
    for action in "mousePressed", "mouseReleased":
        place = {"x": box["x"] + 5, "y": box["y"] + 5}
        browser.call("Input.dispatchMouseEvent", type=action, button="left", clickCount=1, **place)
    assert widths()[2:] == [["main", 30], ["right", 30], [name, 6], ["svc_vector", 9]]
    browser.press("Escape")
    assert widths() == whole
    browser.press(*"/img|^left")
    assert browser.each(".match text", "e.textContent") == ["left", name, name]
    assert browser.each("#status", "e.textContent") == ["Matched: 10 instructions (33.33%)"]
    assert browser.each("img", "1") == []


@pytest.mark.slow
@pytest.mark.unsanitized
def test_speedscope_opens_the_timeline(export, browser, demo, tmp_path):
    page = ROOT / "tools/js/node_modules/speedscope/dist/release/index.html"
    if not page.exists():
        pytest.skip("needs npm's speedscope package, which ./dev lint installs")
    text = export("timeline", "-i", *recording(demo)).read_text()
    # As its own command does: a script that hands over the file. It warns of calls that overlap.
    script = tmp_path / "load.js"
    script.write_text(
        "window.warnings = []; console.warn = text => warnings.push(text);"
        f"speedscope.loadFileFromBase64('timeline.json', btoa({json.dumps(text)}))"
    )
    browser.visit(f"{page.as_uri()}#localProfilePath={script}")
    wait_until(lambda: "(1/2)" in browser.evaluate("document.body?.innerText ?? ''"), "it is open")
    browser.press("3")
    browser.await_text("td", "insert_node")
    assert browser.evaluate("warnings") == []


WALK_THE_VIEWER = """
import runpy, sys, types
viewer = types.SimpleNamespace(**runpy.run_path(sys.argv[1]))
reference = viewer.DBRef(True, sys.argv[2])
shared = viewer.Glb(reference, *reference.Open("main"))
shared.app = viewer.QApplication([])
window = shared.mainwindow = viewer.MainWindow(shared)
window.show()
window.NewCallGraph()
window.NewCallTree()
for subwindow in window.mdi_area.subWindowList():
    item = subwindow.model.root
    while item.childCount() > 0:
        item = item.getChildItem(0)
        print(item.getData(0), end=";")
    print()
"""


@pytest.mark.unsanitized
def test_perfs_viewer_shows_the_call_graph(export, tmp_path):
    qt = subprocess.run([sys.executable, "-c", "import PySide2.QtSql"], capture_output=True)
    if qt.returncode != 0 or not VIEWER.exists():
        pytest.skip("needs linux-perf's exported-sql-viewer.py, and PySide2")
    database = export("sqlite", "-i", *written(RETPOLINE, tmp_path))
    command = [sys.executable, "-B", "-c", WALK_THE_VIEWER, VIEWER, database]
    environment = os.environ | {
        "QT_QPA_PLATFORM": "offscreen",
        "XDG_RUNTIME_DIR": str(tmp_path),
        "PYTHONPATH": str(VIEWER.parent),
    }
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.stdout == "app;100:100;main;thunk;thunk;foo;bar;\n" * 2, result.stderr
