"""A stand-in for Pyroscope's push API on loopback, and the little of pprof that it reads."""

import base64
import gzip
import json
import re
import ssl
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from time import monotonic
from typing import Any

Stacks = Counter[tuple[str, ...]]


def _varint(data: Iterator[int], first: int) -> int:
    return first if first < 0x80 else first & 0x7F | _varint(data, next(data)) << 7


def _packed(field: list[bytes]) -> list[int]:
    data = iter(b"".join(field))
    return [_varint(data, first) for first in data]


def _message(encoded: bytes) -> dict[int, list[Any]]:
    fields = defaultdict(list)
    data = iter(encoded)
    for first in data:
        number, wire_type = divmod(_varint(data, first), 8)
        value = _varint(data, next(data))
        assert wire_type in (0, 2)
        fields[number].append(bytes(next(data) for _ in range(value)) if wire_type else value)
    return fields


class Pprof:
    """Each sample type's counts by stack, outermost first; and instructions by thread name."""

    def __init__(self, compressed: bytes) -> None:
        profile = _message(gzip.decompress(compressed))
        strings = [text.decode() for text in profile[6]]
        types = [strings[_message(entry)[1][0]] for entry in profile[1]]
        names = {f[1][0]: strings[f[2][0]] for f in map(_message, profile[5])}
        frames = {
            location[1][0]: [names[_message(line)[1][0]] for line in location[4]]
            for location in map(_message, profile[4])
        }
        self.time: int = sum(profile[9])
        self.duration: int = sum(profile[10])
        self.counts: dict[str, Stacks] = {name: Counter() for name in types}
        self.by_comm: Counter[str | None] = Counter()
        for sample in map(_message, profile[2]):
            stack = tuple(name for place in _packed(sample[1]) for name in frames[place])[::-1]
            labels = {strings[tag[1][0]]: strings[tag[2][0]] for tag in map(_message, sample[3])}
            values = dict(zip(types, _packed(sample[2]), strict=True))
            assert all(value < 1 << 63 for value in values.values()), "a count is negative"
            for name, value in values.items():
                self.counts[name][stack] += value
            self.by_comm[labels.get("comm")] += values["instructions"]


@dataclass
class Push:
    id: str
    labels: dict[str, str]
    headers: dict[str, str]
    pprof: Pprof
    body: bytes
    arrival: float


class Pyroscope(ThreadingHTTPServer):
    """Each request takes the next of `answers`, or else `otherwise`.

    An answer is a status, "busy" (429 with Retry-After: 1), "hang up" or "silence". It keeps what
    it answers with 200, once for each ID, as a busy machine can make any request time out.
    """

    def __init__(self, certificate: Path | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        self.answers: list[int | str] = []
        self.otherwise: int | str = 200
        self.attempts: list[Push] = []
        self.kept: list[Push] = []
        self.faults: list[str] = []
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
        assert self.faults == []

    def total(self, kind: str = "instructions", **labels: str) -> Stacks:
        chosen = (push for push in list(self.kept) if labels.items() <= push.labels.items())
        return sum((push.pprof.counts[kind] for push in chosen), Counter())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Pyroscope

    def log_message(self, *_: Any) -> None:
        pass

    def _read_push(self) -> Push:
        assert self.path == "/push.v1.PusherService/Push"
        assert self.headers["Content-Type"] == "application/json"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        (series,) = json.loads(body)["series"]
        (sample,) = series["samples"]
        labels = {label["name"]: label["value"] for label in series["labels"]}
        assert len(labels) == len(series["labels"]), "a label is repeated"
        assert all(re.fullmatch(r"[A-Za-z_]\w*", name, re.A) for name in labels), labels
        assert labels["__name__"] and labels["service_name"]
        pprof = Pprof(base64.b64decode(sample["rawProfile"], validate=True))
        return Push(sample["ID"], labels, dict(self.headers), pprof, body, monotonic())

    def do_POST(self) -> None:
        server = self.server
        try:
            push = self._read_push()
        except Exception as error:
            server.faults.append(repr(error))
            raise
        answer = server.answers.pop(0) if server.answers else server.otherwise
        if answer == 200 and all(push.id != kept.id for kept in server.kept):
            server.kept.append(push)
        server.attempts.append(push)
        if answer == "silence":
            self.rfile.read()
        if answer in ("silence", "hang up"):
            self.close_connection = True
            return
        text = b"{}" if answer == 200 else b"not \x1b[2Jnow"
        self.send_response(429 if answer == "busy" else int(answer))
        if answer == "busy":
            self.send_header("Retry-After", "1")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)
