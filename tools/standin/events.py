"""Parses an event, as `-e` gives it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from .errors import Refusal, not_modelled, usage_error
from .options import Options

SOFTWARE_EVENTS = {"cpu-clock": 0, "task-clock": 1, "dummy": 9}
_OTHER_REAL_EVENTS = ("cycles", "cpu-cycles", "instructions", "cs", "context-switches", "faults")
_OTHER_REAL_TERMS = """
    name call-graph config config1 config2 branch_type time stack-size no-inherit inherit
    max-stack nr no-overwrite overwrite driver-config percore aux-output aux-sample-size metric-id
""".split()
_NEWER_REAL_TERMS = ("config3", "config4", "aux-action", "cpu", "ratio-to-prev")
_MODELLED_FORMATS = ("timestamp", "contextid", "contextid1", "contextid2", "sinkid")


@dataclass(eq=False)
class Event:
    source: str
    """`cs_etm`, or a software event."""
    name: str
    user_only: bool = False
    callchains: bool = False
    frequency: int | None = None
    period: int = 1
    sink: str | None = None
    terms: dict[str, int] = field(default_factory=dict)
    """The value of each term that was given, by its name in the PMU's format/ folder."""
    has_cpu: bool = False
    """Whether its records say which CPU they are from."""
    cpus: list[int] = field(default_factory=list)
    ids: dict[int, range] = field(default_factory=dict)
    """For each CPU, the event's IDs: one for each thread that it was opened on."""
    enable_on_exec: bool = False
    immediate: bool = False
    """Whether it is opened enabled, and disabled after the others."""
    disabled: bool = False
    """What perf believes. The kernel can disable an event without telling it."""


def read_formats(pmu: Path) -> dict[str, tuple[str, int, int]]:
    """Each term's attribute field, lowest bit and width."""
    formats = {}
    for path in pmu.glob("format/*"):
        word, low, *high = re.split("[:-]", path.read_text().strip())
        formats[path.name] = word, int(low), int(high[0]) - int(low) + 1 if high else 1
    return formats


def parse_events(options: Options, pmu: Path, version: str) -> list[Event]:
    events = []
    for text in options.events:
        if "{" in text:
            raise not_modelled("event groups")
        for one in re.findall(r"(?:[^,/]|/[^/]*/?)+", text):
            events.append(_parse_event(one, options, pmu, version))
    if not events:
        raise not_modelled("the default event")
    return events


def _syntax_error(text: str, reason: str) -> Refusal:
    hint = "Run 'perf list' for a list of valid events"
    return usage_error(f"event syntax error: '{text}'\n{' ' * 21}\\___ {reason}\n{hint}")


def _parse_event(text: str, options: Options, pmu: Path, version: str) -> Event:
    match = re.fullmatch(r"([\w-]+)(?:/([^/]*)/|:|$)([ukhIGHpPSDWeb]*)", text)
    if not match:
        raise _syntax_error(text, "parser error")
    source, terms, modifiers = match.groups()
    if source in _OTHER_REAL_EVENTS or modifiers not in ("", "u", "uk", "ku"):
        raise not_modelled(f"the event {text}")
    is_trace = source == "cs_etm" and terms is not None and pmu.exists()
    if not is_trace and source not in SOFTWARE_EVENTS:
        raise _syntax_error(text, _why_unknown(source, terms is not None, version))

    event = Event(source, text, modifiers == "u" or options.has("all-user"), options.callchains)
    if not is_trace:
        event.frequency = None if options.period else options.frequency
        event.period = options.period or 1
    formats = read_formats(pmu) if is_trace else {}
    for term in terms.split(",") if terms else ():
        key, has_value, value = term.partition("=")
        if key.startswith("@"):
            event.sink = key[1:]
        elif key == "name" and re.fullmatch(r"[A-Za-z_][\w.:-]*", value):
            event.name = value
        elif key == "call-graph" and value in ("fp", "no"):
            event.callchains = value == "fp"
        elif key in formats or key in ("freq", "period"):
            if has_value and not re.fullmatch(r"\d+|0x[\da-fA-F]+", value):
                raise _syntax_error(text, "expected numeric value")
            number = int(value, 16 if "x" in value else 10) if has_value else 1
            if key in formats and number > (maximum := (1 << formats[key][2]) - 1):
                raise _syntax_error(text, f"value too big for format, maximum is {maximum}")
            _set_number(event, key, number)
        elif key in _OTHER_REAL_TERMS or version != "6.1" and key in _NEWER_REAL_TERMS:
            raise not_modelled(f"the term {term}")
        elif version == "6.1" and not is_trace:
            raise _syntax_error(text, "unknown term")
        else:
            owner = source if is_trace else "software"
            raise _syntax_error(text, f"unknown term '{key}' for pmu '{owner}'")
    return event


def _set_number(event: Event, key: str, number: int) -> None:
    if key == "freq" and number:
        event.frequency = number
    elif key == "period" and number:
        event.frequency, event.period = None, number
    elif key in _MODELLED_FORMATS:
        event.terms[key] = number
    elif number or key in ("freq", "period"):
        raise not_modelled(f"the term {key}={number}")


def _why_unknown(source: str, is_pmu: bool, version: str) -> str:
    if version == "6.1":
        return f"Cannot find PMU `{source}'. Missing kernel support?" if is_pmu else "parser error"
    if is_pmu:
        return f"Bad event or PMU\n\nUnable to find PMU or event on a PMU of '{source}'"
    return f"Bad event name\n\nUnable to find event on a PMU of '{source}'"
