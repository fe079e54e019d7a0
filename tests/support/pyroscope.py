"""A stand-in for Pyroscope's push API on loopback, with its limits and checks."""

import base64
import gzip
import json
import re
import ssl
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from time import monotonic, time
from typing import Any

from .pprof import Pprof, Stacks

Answer = int | str


@dataclass
class Limits:
    """The defaults of Pyroscope's pkg/validation/limits.go. Sizes are uncompressed."""

    rate: float = 4 << 20
    burst: int = 2 << 20
    size: int = 4 << 20
    samples: int = 16_000
    depth: int = 1000
    labels: int = 30
    value_bytes: int = 2048
    age: float = 3600
    ahead: float = 600


@dataclass
class Push:
    id: str
    labels: dict[str, str]
    headers: dict[str, str]
    profile: bytes
    request: int
    """The index of the request that carried this profile."""
    arrival: float

    @cached_property
    def pprof(self) -> Pprof:
        return Pprof(self.profile)


class Pyroscope(ThreadingHTTPServer):
    """Each request takes the next of `answers`, or else `otherwise`, which may judge each profile.

    An answer is a status, "busy" (429 with Retry-After: 1), "hang up", "silence" or "keep and hang
    up". With 200, each profile is still subject to `limits`. Like Pyroscope, it keeps a request's
    good profiles and names the others, and counts only the first profile of a series in any
    millisecond, whatever its ID.
    """

    def __init__(self, certificate: Path | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        self.limits = Limits()
        self.answers: list[Answer] = []
        self.otherwise: Answer | Callable[[Push], Answer] = 200
        self.names_failures = True
        self.requests = 0
        self.attempts: list[Push] = []
        self.kept: list[Push] = []
        self.refusals: Counter[str] = Counter()
        self.faults: list[str] = []
        self._lock = threading.Lock()
        self._tokens, self._filled = float("inf"), monotonic()
        self._times: set[tuple[Any, ...]] = set()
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
        counts: Stacks = Counter()
        for push in list(self.kept):
            if labels.items() <= push.labels.items():
                counts.update(push.pprof.counts.get(kind, {}))
        return +counts

    def _is_within_rate(self, push: Push) -> bool:
        size = len(gzip.decompress(push.profile))
        earned = (push.arrival - self._filled) * self.limits.rate
        self._tokens, self._filled = min(self._tokens + earned, self.limits.burst), push.arrival
        if size > self._tokens:
            return False
        self._tokens -= size
        return True

    def _find_excess(self, push: Push) -> str | None:
        limits, pprof = self.limits, push.pprof
        age = time() - pprof.time / 1e9
        excesses = {
            "age": not -limits.ahead < age < limits.age,
            "size": pprof.size > limits.size,
            "samples": pprof.sample_count > limits.samples,
            "labels": len(push.labels | pprof.by_label) > limits.labels,
            "value": any(len(text.encode()) > limits.value_bytes for text in push.labels.values()),
        }
        return next((name for name, is_exceeded in excesses.items() if is_exceeded), None)

    def _keep(self, push: Push) -> None:
        assert push.pprof.depth <= self.limits.depth, "Pyroscope would cut off the leaves"
        key = (push.pprof.time // 1_000_000, *sorted(push.labels.items()))
        if key not in self._times:
            self._times.add(key)
            self.kept.append(push)

    def _judge(self, push: Push, answer: Answer) -> Answer:
        if answer not in (200, "keep and hang up"):
            return answer
        excess = self._find_excess(push) if self._is_within_rate(push) else "rate"
        if not excess:
            self._keep(push)
            return answer
        self.refusals[excess] += 1
        return 429 if excess == "rate" else 400

    def answer(self, pushes: list[Push]) -> tuple[Answer, list[str]]:
        """Also gives the IDs that the answer names."""
        with self._lock:
            self.requests += 1
            given = self.answers.pop(0) if self.answers else self.otherwise
            verdicts = [self._judge(p, given(p) if callable(given) else given) for p in pushes]
            self.attempts += pushes
        failed = [
            (p, verdict) for p, verdict in zip(pushes, verdicts, strict=True) if verdict != 200
        ]
        names = [
            p.id for p, _ in failed if self.names_failures and p.pprof.size <= self.limits.size
        ]
        return (failed[0][1] if failed else 200), names


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Pyroscope

    def log_message(self, *_: Any) -> None:
        pass

    def _read_push(self, series: Any) -> Push:
        (sample,) = series["samples"]
        labels = {label["name"]: label["value"] for label in series["labels"]}
        assert len(labels) == len(series["labels"]), "a label is repeated"
        assert all(re.fullmatch(r"[A-Za-z_]\w*", name, re.A) for name in labels), labels
        assert labels["__name__"] and labels["service_name"]
        profile = base64.b64decode(sample["rawProfile"], validate=True)
        return Push(
            sample["ID"], labels, dict(self.headers), profile, self.server.requests, monotonic()
        )

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:  # the client was killed
            self.close_connection = True
            return
        try:
            assert self.path == "/push.v1.PusherService/Push"
            assert self.headers["Content-Type"] == "application/json"
            answer, names = self.server.answer([*map(self._read_push, json.loads(body)["series"])])
        except Exception as error:
            self.server.faults.append(repr(error))
            raise
        if answer == "silence":
            self.rfile.read()
        if answer in ("silence", "hang up", "keep and hang up"):
            self.close_connection = True
            return
        text = b"{}" if answer == 200 else " ".join(["not \x1b[2Jnow", *names]).encode()
        self.send_response(429 if answer == "busy" else int(answer))
        if answer == "busy":
            self.send_header("Retry-After", "1")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)
