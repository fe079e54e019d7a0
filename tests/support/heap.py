"""Measures a daemon's heap exactly, for leaks that are too small to see in its resident size.

The resident size moves by a megabyte or so as malloc's arenas fill and are trimmed.
"""

import os
import socket
import sys
from pathlib import Path
from typing import Any

from support.programs import build_preload
from testbed.varlink import TIMEOUT


class HeapMeter:
    """Start one unsanitized daemon with `**options`, and then ask for `bytes_in_use()`."""

    def __init__(self, directory: Path) -> None:
        self._ours, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._ours.settimeout(TIMEOUT)
        variables = {
            "LD_PRELOAD": build_preload("heap_meter", directory),
            "HEAP_METER_FD": str(self._theirs.fileno()),
            # Freed blocks in a thread's cache would count as in use.
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
        }
        self.options: dict[str, Any] = {
            "env": os.environ | variables,
            "pass_fds": [self._theirs.fileno()],
        }

    def __enter__(self) -> "HeapMeter":
        return self

    def __exit__(self, *_: object) -> None:
        self._ours.close()
        self._theirs.close()

    def bytes_in_use(self) -> int:
        self._ours.send(b"?")
        return int.from_bytes(self._ours.recv(8), sys.byteorder)
