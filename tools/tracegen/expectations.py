"""Compares auxtrace's output with the lines that a scenario expects."""

import difflib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .errors import WriterError
from .events import parse_number
from .images import Image, describe, resolve
from .walker import FIRST_TID

Json = dict[str, Any]
ANY_LINES = "..."
_FLAGS = "call return conditional indirect syscall interrupt async trace_begin trace_end".split()
_WORDS = {"true": True, "false": False, "null": None}


def _field(sample: Json, key: str) -> Any:
    """A sample's field in the form that `_Pattern` keeps. `a.b` looks inside `a`."""
    value: Any = sample
    for part in key.split("."):
        if not isinstance(value, dict) or part not in value:
            return "(absent)"
        value = value[part]
    if value is None:
        return None
    if key in ("ip", "addr"):
        return int(value, 16)
    if key == "flags":
        return sorted(value)
    if key == "callchain":
        return [int(frame["ip"], 16) for frame in value]
    if key == "branches" and isinstance(value, list):
        return [(int(edge["from"], 16), int(edge["to"], 16)) for edge in value]
    if key == "missing_images":
        return [image["path"] for image in value]
    return value


def _symbolised_frames(sample: Json) -> list[str]:
    return [f"{frame['sym']}+{frame['symoff']}" for frame in sample.get("callchain", [])]


@dataclass
class _Pattern:
    """One expected line. Fields that it does not state are not compared."""

    text: str
    fields: Json

    def matches(self, sample: Json) -> bool:
        for key, expected in self.fields.items():
            actual = _symbolised_frames(sample) if key == "frames" else _field(sample, key)
            if isinstance(expected, range):
                if not isinstance(actual, int) or actual not in expected:
                    return False
            elif type(actual) is not type(expected) or actual != expected:
                return False
        return True


def _all_match(patterns: Sequence[_Pattern], samples: Sequence[Json]) -> bool:
    reached = {0}
    for pattern in patterns:
        if pattern.text == ANY_LINES:
            reached = set(range(min(reached), len(samples) + 1))
        else:
            reached = {i + 1 for i in reached if i < len(samples) and pattern.matches(samples[i])}
        if not reached:
            return False
    return len(samples) in reached


def _diff(expected: Sequence[str], actual: Sequence[str], subject: str) -> str:
    names = f"expected {subject}", f"actual {subject}"
    return "\n".join(difflib.unified_diff(expected, actual, *names, n=1000, lineterm="")) + "\n"


class TextExpectation:
    """A command's plain output, line by line."""

    def __init__(self, arguments: Sequence[str], lines: Sequence[str]) -> None:
        self.arguments = list(arguments)
        self._lines = list(lines)

    def differences(self, output: str) -> str:
        """A diff, or nothing if the output is as expected. Blank lines do not count."""
        actual = [line.rstrip() for line in output.splitlines() if line.strip()]
        return "" if actual == self._lines else _diff(self._lines, actual, "output")


class JsonExpectation:
    """A command's JSON objects, in order within each thread."""

    def __init__(self, arguments: Sequence[str], images: Sequence[Image]) -> None:
        self.arguments = [*arguments, "--json"]
        self._images = images
        self._thread = f"thread {FIRST_TID}"
        self._patterns: dict[str, list[_Pattern]] = defaultdict(list)

    def add_line(self, line: str) -> None:
        words = line.split()
        if words[0] == "thread":
            self._thread = " ".join(words)
            return
        fields = self._parse_head([word for word in words if "=" not in word])
        for key, _, text in (word.partition("=") for word in words if "=" in word):
            fields[key] = self._parse_value(key, text)
        group = "status" if words[0] == "status" else self._thread
        self._patterns[group].append(_Pattern(" ".join(words), fields))

    def differences(self, output: str) -> str:
        """A diff for each thread that differs, or nothing if the output is as expected."""
        samples: dict[str, list[Json]] = defaultdict(list)
        for line in output.splitlines():
            sample = json.loads(line)
            samples[self._group_of(sample)].append(sample)
        report = ""
        for group in sorted({*self._patterns, *samples}):
            patterns = self._patterns.get(group, [])
            if not _all_match(patterns, samples[group]):
                expected = [pattern.text for pattern in patterns]
                actual = [self._render(sample, patterns) for sample in samples[group]]
                report += _diff(expected, actual, group)
        return report

    def _group_of(self, sample: Json) -> str:
        if self.arguments[0] == "status":
            return "status"
        if sample["tid"] == 0:
            return f"thread 0 cpu {sample['cpu']}"
        return f"thread {json.dumps(sample['tid'])}"

    def _parse_head(self, words: list[str]) -> Json:
        match words:
            case [source, "->", target, *flags]:
                if unknown := set(flags).difference(_FLAGS):
                    raise WriterError(f"there is no flag '{unknown.pop()}'")
                ends = {"ip": resolve(self._images, source), "addr": resolve(self._images, target)}
                return {"type": "branch", **ends, "flags": sorted(flags)}
            case ["instruction", address]:
                return {"type": "instruction", "ip": resolve(self._images, address)}
            case ["gap", reason]:
                return {"type": "gap", "reason": reason}
            case ["stack"] | ["status"] | ["..."]:
                return {}
            case ["sample", kind]:
                return {"type": kind}
        raise WriterError(f"cannot read the expectation '{' '.join(words)}'")

    def _parse_value(self, key: str, text: str) -> Any:
        items = text.split(",") if text else []
        if key == "ip":
            return resolve(self._images, text)
        if key == "callchain":
            return [resolve(self._images, item) for item in items]
        if key == "branches" and not text.isdigit():
            return [tuple(resolve(self._images, end) for end in i.split(">")) for i in items]
        if key == "frames":
            frames = (item.partition("+") for item in items)
            return [f"{name}+{parse_number(offset or '0')}" for name, _, offset in frames]
        if key == "missing_images":
            return items
        if text in _WORDS:
            return _WORDS[text]
        low, dots, high = text.partition("..")
        if dots and low.isdigit() and high.isdigit():
            return range(int(low), int(high) + 1)
        return int(text) if text.isdigit() else text

    def _render(self, sample: Json, patterns: Sequence[_Pattern]) -> str:
        """The sample in the scenario's words: those of a line that it matches, if any."""
        for pattern in patterns:
            if pattern.text != ANY_LINES and pattern.matches(sample):
                return pattern.text
        kind = sample.get("type")
        if kind == "branch":
            words = [self._show(sample, "ip"), "->", self._show(sample, "addr"), *sample["flags"]]
        elif kind == "instruction":
            words = [kind, self._show(sample, "ip")]
        elif kind == "gap":
            words = [kind, sample["reason"]]
        elif self.arguments[0] in ("stacks", "status"):
            words = ["stack" if self.arguments[0] == "stacks" else "status"]
        else:
            words = ["sample", str(kind)]
        alike = (p for p in patterns if p.fields.get("type", kind) == kind)
        for key in dict.fromkeys(key for pattern in alike for key in pattern.fields):
            if key not in ("type", "ip", "addr", "flags", "reason"):
                words.append(f"{key}={self._show(sample, key)}")
        return " ".join(words)

    def _show(self, sample: Json, key: str) -> str:
        def show(value: Any) -> str:
            if isinstance(value, list):
                return ",".join(map(show, value))
            if isinstance(value, tuple):
                return ">".join(describe(self._images, end) for end in value)
            if isinstance(value, int) and key in ("ip", "addr", "callchain"):
                return describe(self._images, value)
            return value if isinstance(value, str) else json.dumps(value)

        return show(_symbolised_frames(sample) if key == "frames" else _field(sample, key))


Expectation = TextExpectation | JsonExpectation
