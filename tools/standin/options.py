"""Parses the command line of `perf record`."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from .errors import not_modelled, usage_error

PAGE_SIZE = 4096

# Every long option, after its letter. With `=` it needs a value, and with `?` it may have one.
_COMMON_OPTIONS = """
    a,all-cpus b,branch-any B,no-buildid c,count= C,cpu= d,data D,delay= e,event= F,freq=
    G,cgroup= I,intr-regs? i,no-inherit j,branch-filter= k,clockid= m,mmap-pages=
    N,no-buildid-cache n,no-samples o,output= P,period p,pid= q,quiet R,raw-samples r,realtime=
    S,snapshot? s,stat t,tid= T,timestamp u,uid= v,verbose W,weight z,compression-level?
    affinity= aio? all-cgroups all-kernel all-user aux-sample? buildid-all buildid-mmap
    call-graph= code-page-size control= data-page-size debuginfod? dry-run exclude-perf filter=
    kcore kernel-callchains max-size= mmap-flush= namespaces no-bpf-event no-buffering
    num-thread-synthesize= off-cpu overwrite per-thread phys-data proc-map-timeout= running-time
    sample-cpu sample-identifier strict-freq switch-events switch-max-files= switch-output?
    switch-output-event= synth= tail-synthesize threads? timestamp-boundary timestamp-filename
    transaction user-callchains user-regs? vmlinux=
"""
_OPTIONS_BY_VERSION = {
    "6.1": "clang-opt= clang-path= group",
    "7.2": "data-mmap latency off-cpu-thresh= sample-mem-info setup-filter=",
}
_SWITCHES = """
    all-cpus all-user buildid-mmap dry-run no-bpf-event no-buildid no-buildid-cache quiet
    sample-cpu sample-identifier strict-freq switch-events user-callchains
""".split()


@dataclass
class Options:
    switches: dict[str, bool] = field(default_factory=dict)
    """The options without a value that were given. One is false if it was negated."""
    events: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    output: str = "perf.data"
    cpus: list[int] | None = None
    pid: int | None = None
    control: str | None = None
    starts_disabled: bool = False
    callchains: bool = False
    frequency: int = 4000
    period: int | None = None
    data_size: int = 512 << 10
    aux_size: int = 4 << 20
    takes_snapshots: bool = False
    snapshots_at_exit: bool = False

    def has(self, switch: str, default: bool = False) -> bool:
        return self.switches.get(switch, default)

    @property
    def cpu_wide(self) -> bool:
        """Whether events belong to CPUs and not to threads, which is also the default."""
        return self.pid is None and (self.has("all-cpus") or bool(self.cpus) or not self.command)


def parse_options(arguments: list[str], version: str) -> Options:
    options = Options()
    for name, value in _Scanner(version).scan(arguments, options.command):
        _apply(options, name, value)
    if options.pid is not None and options.cpus:
        print("Warning:\nPID/TID switch overriding CPU", file=sys.stderr)
        options.cpus = None
    elif options.pid is not None and options.has("all-cpus"):
        print("Warning:\nPID/TID switch overriding SYSTEM", file=sys.stderr)
    if options.pid is not None and options.command:
        raise not_modelled("-p together with a command")
    return options


class _Scanner:
    def __init__(self, version: str) -> None:
        self._letters = {"g": "g"}
        self._values = {"g": ""}
        for entry in f"{_COMMON_OPTIONS} {_OPTIONS_BY_VERSION[version]}".split():
            letter, _, spelling = entry.rpartition(",")
            name = spelling.rstrip("=?")
            self._letters[letter] = name
            self._values[name] = spelling.removeprefix(name)

    def scan(self, arguments: list[str], rest: list[str]) -> Iterator[tuple[str, str | bool]]:
        """Each option's long name and value. They end at the first word that is not one."""
        rest += arguments
        while rest and rest[0].startswith("-") and rest[0] != "-":
            word = rest.pop(0)
            if word == "--":
                return
            if word.startswith("--"):
                yield self._long(word[2:], rest)
            else:
                yield from self._short(word[1:], rest)

    def _short(self, letters: str, rest: list[str]) -> Iterator[tuple[str, str | bool]]:
        for end, letter in enumerate(letters, 1):
            if letter not in self._letters:
                raise usage_error(f"  Error: unknown switch `{letter}'")
            name = self._letters[letter]
            if self._values[name]:
                yield name, letters[end:] or self._next_value(name, f"switch `{letter}'", rest)
                return
            yield name, True

    def _long(self, word: str, rest: list[str]) -> tuple[str, str | bool]:
        spelling, has_value, value = word.partition("=")
        name, is_set = self._resolve(spelling, word)
        takes_value = is_set and self._values[name]
        if has_value and not takes_value:
            raise usage_error(f" Error: option `{spelling}' takes no value")
        if not takes_value:
            return name, is_set
        return name, value if has_value else self._next_value(name, f"option `{name}'", rest)

    def _resolve(self, spelling: str, word: str) -> tuple[str, bool]:
        """Any option can be negated, and shortened while it stays unambiguous."""
        meanings: dict[str, tuple[str, bool]] = {}
        for name in self._values.keys() - {"g"}:
            opposite = name[3:] if name.startswith("no-") else f"no-{name}"
            meanings |= {name: (name, True), opposite: (name, False)}
        if spelling in meanings:
            return meanings[spelling]
        matches = sorted(name for name in meanings if name.startswith(spelling))
        if not matches:
            raise usage_error(f"  Error: unknown option `{word}'")
        if len(matches) > 1:
            either = f"--{matches[-2]} or --{matches[-1]}"
            raise usage_error(f" Error: Ambiguous option: {spelling} (could be {either})")
        return meanings[matches[0]]

    def _next_value(self, name: str, description: str, rest: list[str]) -> str:
        if self._values[name] == "?":
            return ""
        if not rest:
            raise usage_error(f" Error: {description} requires a value")
        return rest.pop(0)


def _apply(options: Options, name: str, value: str | bool) -> None:
    match name, value:
        case _, bool(is_set) if name in _SWITCHES:
            options.switches[name] = is_set
        case "timestamp", True:
            options.switches[name] = True
        case ("g", True) | ("call-graph", "fp"):
            options.callchains = True
        case "event", str(text):
            options.events.append(text)
        case "output", str(text):
            options.output = text
        case "control", str(text):
            if not re.fullmatch(r"fd:\d+(,\d+)?|fifo:[^,].*", text):
                raise usage_error("")
            options.control = text
        case "snapshot", "" | "e":
            options.takes_snapshots, options.snapshots_at_exit = True, value == "e"
        case "delay", "-1" | "0":
            options.starts_disabled = value == "-1"
        case "cpu", str(text) if re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", text):
            spans = [[int(end) for end in span.split("-")] for span in text.split(",")]
            options.cpus = sorted({cpu for ends in spans for cpu in range(ends[0], ends[-1] + 1)})
        case "pid", str(text) if text.isdigit():
            options.pid = int(text)
        case "freq", str(text) if text.isdigit():
            options.frequency = int(text)
        case "count", str(text) if text.isdigit():
            options.period = int(text)
        case "mmap-pages", str(text):
            data, has_aux, aux = text.partition(",")
            options.data_size = _ring_size(data) if data else options.data_size
            options.aux_size = _ring_size(aux) if has_aux else options.aux_size
        case _:
            raise not_modelled(f"--{name} as {value!r}")


def _ring_size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)([BKMG]?)", text)
    if not match:
        raise usage_error("Invalid argument for --mmap_pages/-m")
    unit = 1 << 10 * "BKMG".index(match[2]) if match[2] else PAGE_SIZE
    pages = -(-int(match[1]) * unit // PAGE_SIZE)
    rounded = 1 << (pages - 1).bit_length()
    if rounded != pages:
        size = f"{rounded // 256}M" if rounded >= 256 else f"{rounded * 4}K"
        print(f"rounding mmap pages size to {size} ({rounded} pages)", file=sys.stderr)
    return rounded * PAGE_SIZE
