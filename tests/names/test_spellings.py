"""Any alias or spelling finds a function, in Debian's own glibc and libstdc++ among others."""

import subprocess
from collections import Counter
from functools import cache

import pytest

from support.exports import read_folded
from support.pprof import Pprof
from support.probe import BASE, PID, Probe
from support.programs import build
from support.tiers import slow
from testbed.client import recording
from testbed.paths import ROOT

SOURCE = """#include <cstdlib>
#include <cstring>
#include <string>
#include <sys/mman.h>
#define APART __attribute__((noipa))
volatile int v;
APART int get(int x) { return v = x; }
APART int get(const char *text) { return get(strtol(text, 0, 10)) + 1; }
APART int get(const std::string &text, size_t at) { return get(text.c_str() + at) + 1; }
inline void put(int x) { v = x; }
inline void put(long x) { v = x; v = v * v; }
APART void copy(char *to, const char *from, size_t size) { memcpy(to, from, size); v = 0; }
int main()
{
    for (int i = 0; i < 100; i++) {
        char *bytes = (char *)malloc(4000);
        copy(bytes, bytes + 2000, 2000);
        free(bytes);
        std::string text;
        text.append(40, '0');
        get(text, 38);
        get(i);
        put(i);
        put((long)i);
    }
    return mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}
"""


@pytest.fixture(scope="module", params=["-pie", *slow("-fno-plt", "-static")])
def program(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("spellings")
    compiler = f"aarch64-linux-gnu-g++ -O2 -g {request.param}"
    build(directory, f"{compiler} a.cc -o app && {ROOT}/tools/record -o . -- ./app", a_cc=SOURCE)
    return ["-i", *recording(directory)]


def by_function(rows, count):
    return {(row["dso"], row["start"]): row[count] for row in rows if row[count]}


@cache
def flat_totals(auxtrace, *program):
    return by_function(auxtrace.json("report", *program, "--flat"), "total")


def found(auxtrace, program, name):
    """The roots of --callers, which every other way to ask must agree with."""
    roots = auxtrace.json("report", *program, "--callers", name, "--max-depth", 0)
    filtered = auxtrace.json("report", *program, "--flat", "--symbols", name)
    assert by_function(roots, "self") == by_function(filtered, "self")
    assert by_function(roots, "total").items() <= flat_totals(auxtrace, *program).items()
    samples = auxtrace.json("samples", *program, "--itrace=i1", "-F", "ip", "--symbols", name)
    assert sum(sample["type"] != "gap" for sample in samples) == sum(row["self"] for row in roots)
    return roots


@pytest.mark.parametrize(
    "shown, aliases",
    [("free", "__libc_free free@GLIBC_2.17"), ("strtol", "strtoimax strtoq"), ("mmap", "mmap64")],
)
def test_aliases_find_the_public_name(auxtrace, program, shown, aliases):
    (root,) = found(auxtrace, program, shown)
    assert root["sym"] == shown and root["calls"] > 0
    for alias in aliases.split():
        assert found(auxtrace, program, alias) == [root]


def test_an_ifunc_finds_the_code_that_ran(auxtrace, program):
    rows = auxtrace.json("report", *program)
    (ran,) = [row for row in rows if row["sym"] == "copy"]
    while ran["self"] < ran["total"] / 2:
        ran = next(row for row in rows if row["parent"] == ran["id"])
    hottest = found(auxtrace, program, "memcpy")[0]
    assert hottest["start"] == ran["start"] and hottest["self"] >= ran["self"] > 100 * 100
    assert ran["start"] not in [row["start"] for row in found(auxtrace, program, "memset")]
    if ran["sym"] is None:
        assert ran["implements"] == "memcpy"
        text = auxtrace.run("report", *program, "--flat").stdout
        assert f"  memcpy  (libc.so.6+{ran['start']})\n" in text


@pytest.mark.parametrize(
    "spellings, calls",
    [
        (["get(int)", "_Z3geti", "int get(int x)"], [200]),
        (["get(const char *)", "get(char const*)"], [100]),
        (["get(const std::string&,size_t)"], [100]),
        (["get"], [100, 100, 200]),
        (["get()", "get(char *)"], []),
        (["operator new(size_t)", "_Znwm"], [100]),
        (["std::string::_M_replace_aux"], [100]),
    ],
)
def test_cxx_names(auxtrace, program, spellings, calls):
    for name in spellings:
        assert [row["calls"] for row in found(auxtrace, program, name)] == calls


def test_names_are_found_without_demangling(auxtrace, program):
    (root,) = found(auxtrace, [*program, "--no-demangle"], "get(int)")
    assert root["sym"] == "_Z3geti"


def test_pprof_keeps_overloads_apart(auxtrace, program, tmp_path):
    auxtrace.run("export", "--format", "pprof", *program, "-o", tmp_path / "pprof")
    functions = Pprof((tmp_path / "pprof").read_bytes()).functions
    assert {mangled for name, mangled in functions if name == "get"} > {"_Z3geti", "_Z3getPKc"}


def test_overloads_are_told_apart(auxtrace, program):
    text = auxtrace.run("report", *program, "--flat", "--inline", "--percent-limit", 0).stdout
    for line in "get(int)  (app)", "get(char const*)  (app)", "put(long)  (inlined)", "copy  (app)":
        assert f"  {line}\n" in text
    rows = auxtrace.json("report", *program, "--flat", "--inline")
    puts = {row["signature"]: row["self"] for row in rows if row["sym"] == "put"}
    assert puts.keys() == {"put(int)", "put(long)"} and puts["put(int)"] < puts["put(long)"]
    for name in "put(long)", "_Z3putl":
        root = auxtrace.json("report", *program, "--inline", "--callers", name)[0]
        assert root["self"] == puts["put(long)"]
    stacks = read_folded(auxtrace.run("export", "--format", "folded", *program).stdout)
    assert any(stack.endswith(";main;get;get;get") for stack in stacks)


LIBRARY = """
static int slow(int x) { return x + 1; }
static int fast(int x) { return x * x; }
int other(int x) { return x - 1; }
static void *pick(unsigned long abilities) { return abilities & 4096 ? fast : slow; }
int work(int) __attribute__((ifunc("pick")));
int release(int x) { return x ^ 5; }
__asm__(".symver release, crel@OLD; .symver release, release@@NEW, remove");
int __kernel_gettimeofday(void) { return 0; }
"""
VERSIONS = "OLD { global: crel; }; NEW { global: *; } OLD;"


def functions(file):
    text = subprocess.check_output(["readelf", "-sW", file], text=True)
    rows = (line.split() for line in text.splitlines())
    return {r[7].split("@")[0]: int(r[1], 16) for r in rows if len(r) == 8 and "FUNC" in r[3]}


def taken(daemon, file, addresses, name):
    probe = Probe(daemon, filter={"symbols": [name]})
    probe.load(file)
    probe.visit(BASE + address for address in addresses.values())
    ips = {int(sample["ip"], 16) - BASE: sample["sym"] for sample in probe.samples()}
    return {key: ips[address & ~1] for key, address in addresses.items() if address & ~1 in ips}


@pytest.mark.parametrize(
    "compiler",
    [
        "aarch64-linux-gnu-gcc -O2 -fPIC -shared",
        "aarch64-linux-gnu-gcc -O0 -fPIC -shared",
        "aarch64-linux-gnu-gcc -O2 -fPIC -shared -mcmodel=tiny",
        "arm-linux-gnueabihf-gcc -O2 -fPIC -shared -marm",
        "arm-linux-gnueabihf-gcc -O2 -fPIC -shared -mthumb",
        "arm-linux-gnueabihf-gcc -O2 -fno-PIC -static -e other -marm",
        "arm-linux-gnueabihf-gcc -O2 -fno-PIC -static -e other -mthumb",
    ],
)
def test_resolvers_of_each_instruction_set(daemon, tmp_path, compiler):
    build(tmp_path, f"{compiler} -nostdlib a.c -o lib.so", a_c=LIBRARY.partition("int release")[0])
    file = tmp_path / "lib.so"
    addresses = {name: at for name, at in functions(file).items() if name != "pick"}
    assert taken(daemon, file, addresses, "work").keys() == {"work", "slow", "fast"}
    assert taken(daemon, file, addresses, "pick").keys() == {"work"}


@pytest.mark.parametrize("file", ["lib.so", "stripped.so"])
def test_the_default_version_is_shown(daemon, tmp_path, file):
    command = "aarch64-linux-gnu-gcc -O2 -fPIC -shared -nostdlib -Wl,--version-script=a.map a.c"
    command += " -o lib.so && llvm-objcopy -S lib.so stripped.so"
    build(tmp_path, command, a_c=LIBRARY, a_map=VERSIONS)
    names = "release", "other", "__kernel_gettimeofday"
    addresses = {name: functions(tmp_path / "lib.so")[name] for name in names}
    assert taken(daemon, tmp_path / file, addresses, "crel") == {"release": "release"}
    assert taken(daemon, tmp_path / file, addresses, "gettimeofday") == {names[2]: names[2]}


def test_images_with_other_aliases_are_not_shared(daemon):
    for alias in "first", "second":
        probe = Probe(daemon, filter={"symbols": [alias]})
        probe.map("jit", BASE, 4, pid=PID)
        symbols = [{"name": name, "offset": 0} for name in ("own", alias)]
        probe.send("AddImage", bytes.fromhex("c0035fd6"), path="jit", format="raw", symbols=symbols)
        assert probe.at([0])[0]["sym"] == "own"


def test_the_reference_traces(auxtrace, traces):
    symfs = traces / "emulated/symfs"
    source = ["-i", traces / "emulated/calls-user/perf.data", "--symfs", symfs]
    rows = auxtrace.json("report", *source, "--flat", "--dsos", "libc.so.6")
    names = Counter(row["sym"] for row in rows)
    assert names["free"] and names["strchr"] and not names["cfree"] and not names["index"]
    assert [row["sym"] for row in found(auxtrace, source, "cfree")] == ["free"]
