"""The stand-in `perf` command."""

import gc
import os
import pickle
import signal
import sys
from pathlib import Path
from typing import NoReturn

from .clock import Clock
from .errors import Refusal, not_modelled
from .options import parse_options
from .perf_record import PerfRecord
from .plan import Plan
from .settings import VERSIONS, Settings
from .truth import Truth


def main(directory: Path) -> NoReturn:
    settings, clock = pickle.loads((directory / "settings.pickle").read_bytes())
    if sys.argv[1:] in (["version"], ["--version"], ["-v"]):
        print(f"perf version {VERSIONS[settings.version]}")
        sys.exit(0)
    truth = Truth(sys.argv)
    try:
        status = _record(settings, clock, directory, truth)
    except Refusal as refusal:
        if str(refusal):
            print(refusal, file=sys.stderr)
        status = refusal.status
    except BrokenPipeError:
        status = -signal.SIGPIPE
    truth.save(directory / "truth.json")
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _record(settings: Settings, clock: Clock, directory: Path, truth: Truth) -> int:
    if sys.argv[1:2] != ["record"]:
        raise not_modelled("any command but version and record")
    options = parse_options(sys.argv[2:], settings.version)
    plan = Plan(options, settings, directory)
    if options.has("dry-run"):
        return 0
    if options.output != "-":
        raise not_modelled("any output but -o -")
    record = PerfRecord(plan, clock, truth)
    gc.freeze()  # a long collection would disturb the timing
    return record.run()
