"""A file whose file system has stopped answering. As a program, this is that FUSE file system."""

import ctypes
import os
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

LOOKUP, OPEN, INIT = 1, 14, 26
MNT_DETACH = 2
LIFETIME = 120
"""Seconds after which the file system ends by itself, so that nothing waits for ever."""


@contextmanager
def silent_file() -> Iterator[int | None]:
    """A descriptor on which stat, read and close wait until the block ends; None without FUSE.

    Start no process inside the block, as it would close its copy.
    """
    with tempfile.TemporaryDirectory() as directory:
        fd = None
        with subprocess.Popen([sys.executable, __file__, directory], stdout=subprocess.PIPE) as fs:
            try:
                if fs.stdout and fs.stdout.readline():
                    fd = os.open(f"{directory}/file", os.O_RDONLY)
                    ctypes.CDLL(None).umount2(directory.encode(), MNT_DETACH)
                yield fd
            finally:
                fs.kill()
        if fd is not None:
            ctypes.CDLL(None).close(fd)  # which fails, as the file system has gone


def _serve(directory: str) -> None:
    signal.alarm(LIFETIME)
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
    if ctypes.CDLL(None).mount(b"silent", directory.encode(), b"fuse", 0, options.encode()) != 0:
        return
    print("mounted", flush=True)
    attributes = struct.pack("<6Q10I", 2, 1 << 20, 0, 0, 0, 0, 0, 0, 0, 0o100444, 1, *[0] * 5)
    answers = {
        INIT: struct.pack("<4I2HI", 7, 22, 0, 0, 0, 0, 4096),
        LOOKUP: struct.pack("<4Q2I", 2, 0, 0, 0, 0, 0) + attributes,
        OPEN: bytes(16),
    }
    while True:
        _, opcode, unique = struct.unpack_from("<IIQ", os.read(device, 1 << 17))
        if answer := answers.get(opcode):
            os.write(device, struct.pack("<IiQ", 16 + len(answer), 0, unique) + answer)


if __name__ == "__main__":
    _serve(sys.argv[1])
