"""The little of pprof that tests read, with the checks that Parca makes of it."""

import gzip
from collections import Counter, defaultdict
from typing import Any

Stacks = Counter[tuple[str, ...]]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, at


def read_packed(field: list[bytes]) -> list[int]:
    data, at, values = b"".join(field), 0, []
    while at < len(data):
        value, at = _varint(data, at)
        values.append(value)
    return values


def read_message(data: bytes) -> dict[int, list[Any]]:
    fields: dict[int, list[Any]] = defaultdict(list)
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        value, at = _varint(data, at)
        number, wire_type = divmod(key, 8)
        assert wire_type in (0, 2)
        fields[number].append(data[at : at + value] if wire_type else value)
        at += value if wire_type else 0
    return fields


def _read_numbered(encoded: list[bytes], what: str) -> list[dict[int, list[Any]]]:
    entries = [read_message(entry) for entry in encoded]
    ids = [sum(entry[1]) for entry in entries]
    assert ids == list(range(1, len(ids) + 1)), f"Parca wants the IDs of {what} to be 1, 2, 3..."
    return entries


class Pprof:
    """Each sample type's counts by stack, outermost first; and instructions by each label."""

    def __init__(self, compressed: bytes) -> None:
        data = gzip.decompress(compressed)
        profile = read_message(data)
        strings = [text.decode() for text in profile[6]]
        assert strings[0] == ""
        types = [strings[read_message(entry)[1][0]] for entry in profile[1]]
        self.units = dict(zip(types, (strings[read_message(entry)[2][0]] for entry in profile[1])))
        self.default_type: str = strings[sum(profile[14])]
        mappings = _read_numbered(profile[3], "mappings")
        locations = _read_numbered(profile[4], "locations")
        functions = _read_numbered(profile[5], "functions")
        assert all(sum(location[2]) <= len(mappings) for location in locations)
        self.functions = [(strings[f[2][0]], strings[f[3][0]]) for f in functions]
        """Each function's name and system name."""
        frames = {
            location[1][0]: [
                self.functions[read_message(line)[1][0] - 1][0] for line in location[4]
            ]
            for location in locations
        }
        self.size = len(data)
        self.sample_count = len(profile[2])
        self.depth = 0
        """The most locations in one sample."""
        self.time: int = sum(profile[9])
        self.duration: int = sum(profile[10])
        self.counts: dict[str, Stacks] = {name: Counter() for name in types}
        self.by_label: dict[str, Counter[str]] = defaultdict(Counter)
        for sample in map(read_message, profile[2]):
            places = read_packed(sample[1])
            self.depth = max(self.depth, len(places))
            stack = tuple(name for place in places for name in frames[place])[::-1]
            values = dict(zip(types, read_packed(sample[2]), strict=True))
            assert all(value < 1 << 63 for value in values.values()), "a count is negative"
            for name, value in values.items():
                self.counts[name][stack] += value
            labels = [(strings[t[1][0]], strings[t[2][0]]) for t in map(read_message, sample[3])]
            assert len(dict(labels)) == len(labels), "Parca wants no label twice"
            for key, text in labels:
                self.by_label[key][text] += values["instructions"]

    @property
    def total(self) -> int:
        return self.counts["instructions"].total()
