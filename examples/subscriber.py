#!/usr/bin/env python3
"""Counts the calls of each function in a capture, with only the standard library.

Usage: subscriber.py CAPTURE
"""

import json
import os
import socket
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any


def replies(connection: socket.socket) -> Iterator[dict[str, Any]]:
    """Varlink messages are JSON objects, each ended by a NUL."""
    rest = b""
    while data := connection.recv(1 << 20):
        *messages, rest = (rest + data).split(b"\0")
        yield from map(json.loads, messages)
    sys.exit("the daemon closed the connection")


def count_calls(capture: str) -> Counter[str]:
    calls: Counter[str] = Counter()
    with socket.socket(socket.AF_UNIX) as connection:
        path = os.environ.get("AUXTRACE_SOCKET") or "/run/auxtraced/socket"
        if failure := connection.connect_ex(path):
            sys.exit(f"cannot reach the daemon at {path}: {os.strerror(failure)}")
        parameters = {"capture": capture, "itrace": "c", "lossless": True}
        request = {"method": "org.auxtrace.Subscribe", "parameters": parameters, "more": True}
        connection.sendall(json.dumps(request).encode() + b"\0")
        for index, reply in enumerate(replies(connection)):
            if "error" in reply:
                sys.exit(json.dumps(reply))
            if index == 0:
                print("subscribed", file=sys.stderr)
            for sample in reply["parameters"]["samples"]:
                if "call" in sample.get("flags", []):
                    calls[sample["addr_sym"] or sample["addr"]] += 1
            if not reply.get("continues"):
                break
    return calls


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for function, count in count_calls(sys.argv[1]).most_common():
        print(count, json.dumps(function))  # a name from the traced system may hold anything
