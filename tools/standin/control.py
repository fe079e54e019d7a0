"""The descriptors of `--control`."""

import os
import sys

from .errors import usage_error

_LONGEST_COMMAND = 63


def _open_fifo(path: str) -> int:
    """Opens it for writing too, so that a writer who leaves causes no end of file."""
    try:
        return os.open(path, os.O_RDWR | os.O_NONBLOCK)
    except OSError as error:
        raise usage_error(f"Failed to open '{path}': {error.strerror}") from None


class Control:
    def __init__(self, option: str) -> None:
        kind, _, ends = option.partition(":")
        descriptors = [int(e) if kind == "fd" else _open_fifo(e) for e in ends.split(",", 1) if e]
        self.descriptor = descriptors[0]
        self._ack = descriptors[1] if len(descriptors) > 1 else None

    def read_command(self) -> str:
        """Reads one byte at a time, so that the next command stays in the pipe."""
        command = b""
        try:
            while len(command) < _LONGEST_COMMAND:
                byte = os.read(self.descriptor, 1)
                if byte in (b"", b"\n", b"\0"):
                    break
                command += byte
        except BlockingIOError:
            pass
        return command.decode(errors="replace")

    def acknowledge(self) -> None:
        if self._ack is None:
            return
        try:
            os.write(self._ack, b"ack\n\0")
        except BrokenPipeError:
            raise
        except OSError as error:
            print(f"failed to write to ctl_ack_fd {self._ack}: {error.strerror}", file=sys.stderr)
