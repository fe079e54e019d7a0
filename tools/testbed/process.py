"""What /proc says of a process that a test has started."""

import os
import re
from pathlib import Path


def resident_bytes(pid: int, peak: bool = False) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    (kibibytes,) = re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", status)
    return int(kibibytes) << 10


def descriptor_count(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def _stat_fields(pid: int) -> list[str]:
    """The fields after the command's name, of which the first is the main thread's state."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_asleep(pid: int) -> bool:
    """Whether the main thread waits for something, which one that spins never does."""
    return _stat_fields(pid)[0] == "S"


def has_exited(pid: int) -> bool:
    """For a child that nobody has waited for yet."""
    return _stat_fields(pid)[0] == "Z"


def cpu_seconds(pid: int) -> float:
    fields = _stat_fields(pid)
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
