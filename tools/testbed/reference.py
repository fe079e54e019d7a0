"""The reference traces and programs, which live outside the repository."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from .paths import ROOT, SHARED


def unpacked_traces() -> Path | None:
    """$AUXTRACE_TRACES, or else the shared archives, unpacked once; None if there is neither."""
    if named := os.environ.get("AUXTRACE_TRACES"):
        return Path(named).resolve()
    unpacker = SHARED / "tools/unpack-traces"
    if not unpacker.exists():
        return None
    directory = ROOT / "build-cache/traces"
    directory.mkdir(parents=True, exist_ok=True)
    archives = sorted((SHARED / "traces").glob("*.tar.*"))
    version = "".join(f"{path.name} {path.stat().st_size}\n" for path in archives)
    with open(directory / "unpacked", "a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)  # tests run in several processes
        stamp.seek(0)
        if stamp.read() != version:
            subprocess.run(["sh", unpacker, directory], check=True)
            stamp.truncate(0)
            stamp.write(version)
    return directory


def peer(name: str) -> Path | None:
    """The newest packaged perf or varlinkctl: from $AUXTRACE_PEERS, or else fetched once."""
    directory = Path(os.environ.get("AUXTRACE_PEERS", ROOT / "build-cache/peers"))
    fetcher, program = SHARED / "tools/get-peers", directory / "bin" / name
    if not program.exists() and fetcher.exists():
        subprocess.run(["sh", fetcher, directory], stdout=sys.stderr, check=False)
    return program if program.exists() else None
