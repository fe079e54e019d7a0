"""Replays a recorded conversation with the daemon.

    NAME > JSON      the connection NAME sends this message
    NAME < JSON      and receives this one
    NAME + BASE64    its next message carries a descriptor with these bytes

Indented lines continue the one before, and a line that starts with # is a comment. As for any
client, a reply may have more fields than are written, and may batch samples in another way.
"""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from testbed.daemon import Daemon
from testbed.varlink import Connection, Json, memory_file


class Step(NamedTuple):
    name: str
    direction: str
    text: str


def steps(conversation: str) -> Iterator[Step]:
    for entry in re.split(r"\n(?=\S)", conversation.strip()):
        if not entry.startswith("#"):
            yield Step(*entry.split(None, 2))


def known_part(actual: Any, expected: Any) -> Any:
    """What a client that knows only the expected fields sees."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: known_part(actual[key], expected[key]) for key in expected if key in actual}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(known_part, actual, expected))
    return actual


class Speaker:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.fds: list[int] = []
        self._samples: list[Json] = []

    def send(self, text: str) -> None:
        self.connection.send_bytes(text.encode() + b"\0", self.fds)
        self.fds = []

    def receive(self, sample_count: int) -> Json:
        """The next reply or, for a count above 0, one made of that many samples."""
        while len(self._samples) < max(sample_count, 1):
            message = self.connection.receive()
            samples = message.get("parameters", {}).get("samples")
            if not (sample_count and samples and message.get("continues")):
                return message
            self._samples += samples
        count = sample_count or len(self._samples)
        samples, self._samples = self._samples[:count], self._samples[count:]
        return {"continues": True, "parameters": {"samples": samples}}


def replay(conversation: str, daemon: Daemon) -> None:
    speakers: dict[str, Speaker] = defaultdict(lambda: Speaker(daemon.connect()))
    with ExitStack() as files:
        for name, direction, text in steps(conversation):
            if direction == "+":
                speakers[name].fds.append(files.enter_context(memory_file(base64.b64decode(text))))
            elif direction == ">":
                speakers[name].send(text)
            else:
                expected = json.loads(text)
                actual = speakers[name].receive(len(expected["parameters"].get("samples", [])))
                for key in "error", "continues":
                    assert actual.get(key) == expected.get(key), json.dumps(actual)
                # Compared as text, because in Python True equals 1.
                seen = json.dumps(known_part(actual, expected))
                assert seen == json.dumps(expected), f"{name} received {json.dumps(actual)}"
