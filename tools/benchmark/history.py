"""The flight recorder: what history and triggers cost, and how soon they answer."""

import json
import os
import select
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random
from statistics import median, quantiles
from typing import NamedTuple

from testbed.client import Client, seconds
from testbed.daemon import NO_HISTORY, Daemon
from testbed.paths import PROGRAMS
from testbed.varlink import Json

from .live import Program
from .recordings import Recording
from .repeats import Repeats, pipe_to
from .report import MIB, Report
from .usage import family_cpu_seconds

_SMALL_HISTORY = "[limits]\nhistory = 4M\n"
"""This is soon full, and then uses its memory again, as in a daemon that has run for a while."""
_WATCHED_FUNCTIONS = 10
_SPAN_BYTES = 1_000_000
_SPANS = 20
_BISECTIONS = 8
_QUIET_SECONDS = 0.03


@contextmanager
def _watch(client: Client, daemon: Daemon, triggers: Sequence[str]) -> Iterator[int]:
    """Yields the descriptor of its output, once it is watching."""
    command = [client.program, "watch", "--socket", daemon.socket, "--count=0", "--json"]
    words = [*map(str, command), *(f"--on={trigger}" for trigger in triggers)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        try:
            assert watch.stdout and watch.stderr
            if b"watching" not in (line := watch.stderr.readline()):
                raise RuntimeError(f"watch said: {line.decode(errors='replace')}")
            yield watch.stdout.fileno()
        finally:
            watch.kill()


def _cpu_seconds(client: Client, daemon: Daemon, *arguments: object) -> float:
    """What the daemon spends on a command."""
    start = family_cpu_seconds(daemon.process.pid)
    client.run(*arguments, "--socket", daemon.socket)
    return family_cpu_seconds(daemon.process.pid) - start


def _busiest_functions(client: Client, recording: Recording) -> list[str]:
    instructions: Counter[str] = Counter()
    for node in client.json("report", *recording.arguments):
        if node["sym"]:
            instructions[node["sym"]] += node["self"]
    return [name for name, _ in instructions.most_common(_WATCHED_FUNCTIONS)]


class _Costs(NamedTuple):
    """CPU seconds. All but the last two are for a push."""

    decoding_alone: float
    with_history: float
    with_full_history: float
    watched: float
    keep_only: float
    keep_only_when_full: float
    plain_report: float
    span_report: float


def _costs(client: Client, recording: Recording, triggers: Sequence[str]) -> _Costs:
    program, push = PROGRAMS / "auxtraced", ["push", *recording.arguments[1:]]
    with Daemon(program, NO_HISTORY) as daemon:
        alone = _cpu_seconds(client, daemon, *push)
    with Daemon(program) as daemon:
        with_history = _cpu_seconds(client, daemon, *push)
        plain = _cpu_seconds(client, daemon, "report")
        span = _cpu_seconds(client, daemon, "report", "--time=0,")
    with Daemon(program, _SMALL_HISTORY) as daemon:
        with_full = _cpu_seconds(client, daemon, *push)
    with Daemon(program) as daemon, _watch(client, daemon, triggers):
        watched = _cpu_seconds(client, daemon, *push)
    with Daemon(program) as daemon:
        keep_only = _cpu_seconds(client, daemon, *push, "--keep-only")
    with Daemon(program, _SMALL_HISTORY) as daemon:
        keep_full = _cpu_seconds(client, daemon, *push, "--keep-only")
    return _Costs(alone, with_history, with_full, watched, keep_only, keep_full, plain, span)


def costs(report: Report, client: Client, recordings: Sequence[Recording], runs: int) -> None:
    def row(recording: Recording) -> list[str]:
        # No call takes an hour, so this is the cost of watching without that of clips.
        triggers = [f"slow:{name}:3600s" for name in _busiest_functions(client, recording)]
        turns = [_costs(client, recording, triggers) for _ in range(runs)]
        cost = _Costs._make(median(column) for column in zip(*turns))
        return [
            recording.name,
            f"{cost.decoding_alone:.3f}",
            report.at_most(cost.with_history / cost.decoding_alone, 1.1),
            report.at_most(cost.with_full_history / cost.decoding_alone, 1.1),
            report.at_most(cost.watched / cost.with_history, 1.1),
            report.at_most(cost.span_report / (cost.decoding_alone + cost.plain_report), 1.5),
            report.at_least(cost.decoding_alone / cost.keep_only, 10),
            report.at_least(cost.decoding_alone / cost.keep_only_when_full, 10),
        ]

    head = ["Recording", "`push` with no history, s", "With history", "When full"]
    head += ["Watched, to unwatched", "`report --time`, to `push` and `report`"]
    head += ["Intake of `--keep-only`", "When full"]
    report.table("The daemon's CPU time", head, map(row, recordings))


def _instructions_in(daemon: Daemon, start: int, end: int) -> int:
    span = {"time_from": start, "time_to": end, "comms": ["none"]}
    (status,) = daemon.call("GetStatus", filter=span)["captures"]
    return int(status["instructions"])


def _random_spans(daemon: Daemon, once: Json, starts: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Each has the instructions of an average megabyte. `starts` are the times of the repeats."""
    random, length = Random(1), once["decoded_span"]["to"] - once["decoded_span"]["from"]
    share = min(_SPAN_BYTES / once["bytes"]["decoded"], 0.1)
    for _ in range(_SPANS):
        start = int(random.uniform(0, 0.8) * length) + starts[int(random.random() * len(starts))]
        short, long = 0, int(4 * share * length)
        for _ in range(_BISECTIONS):
            middle = (short + long) // 2
            if _instructions_in(daemon, start, start + middle) < share * once["instructions"]:
                short = middle
            else:
                long = middle
        yield start, start + long


def _milliseconds(client: Client, daemon: Daemon, *arguments: object) -> float:
    start = time.perf_counter()
    client.run(*arguments, "--socket", daemon.socket)
    return 1000 * (time.perf_counter() - start)


def _threads_at(client: Client, daemon: Daemon, moment: int) -> int:
    return len(client.json("stacks", f"--at={seconds(moment)}", "--socket", daemon.socket))


def _query_times(client: Client, daemon: Daemon, span: tuple[int, int]) -> tuple[float, float]:
    start, end = map(seconds, span)
    profile = _milliseconds(client, daemon, "report", f"--time={start},{end}")
    return profile, _milliseconds(client, daemon, "stacks", f"--at={end}")


def queries(report: Report, client: Client, recordings: Sequence[Recording], held: int) -> None:
    """Compares a history that has one run of the recording with a full one of `held` bytes."""

    limit = held * 5 // 4  # checkpoints and sideband count towards it too

    def rows(recording: Recording) -> Iterator[list[str]]:
        once, repeats = recording.status(client), Repeats(recording.data)
        length = once["decoded_span"]["to"] - once["decoded_span"]["from"]
        daemon = Daemon(PROGRAMS / "auxtraced", f"[limits]\nhistory = {limit}\n")
        with daemon, pipe_to(daemon, client, recording) as pipe:
            starts: list[int] = []
            for count in 1, limit // once["bytes"]["received"] + 2:
                while len(starts) < count:
                    pipe.write(repeats.whole())
                    status = pipe.await_decoded((len(starts) + 1) * once["instructions"])
                    starts.append(status["decoded_span"]["to"] - length)
                history = status["history"]
                whole = [start for start in starts if count == 1 or start >= history["from"]]
                if not whole:
                    raise SystemExit(f"--held is too small for one run of {recording.name}")
                spans = [*_random_spans(daemon, once, whole)]
                cells = [recording.name, f"{history['bytes'] / MIB:.0f}"]
                for times in zip(*(_query_times(client, daemon, span) for span in spans)):
                    cells += [f"{median(times):.1f} ms", report.at_most(max(times), 100, " ms")]
                listed = median(_threads_at(client, daemon, end) for _, end in spans)
                yield [*cells, f"{listed:.0f}"]

    head = ["Recording", "Held, MiB", "`report --time`, median", "Worst"]
    head += ["`stacks --at`, median", "Worst", "Threads listed"]
    table = (row for recording in recordings for row in rows(recording))
    report.table(f"Clock time of a command about 1 MB of history, for {_SPANS} spans", head, table)


def _last_output(descriptor: int) -> tuple[float, bytes]:
    """Reads until the output falls quiet. Returns when the last of it came, and all of it."""
    moment, output = 0.0, b""
    while select.select([descriptor], [], [], _QUIET_SECONDS * (1 if output else 5))[0]:
        if not (piece := os.read(descriptor, MIB)):
            raise RuntimeError("watch has ended")
        moment, output = time.perf_counter(), output + piece
    return moment, output


def firings(report: Report, client: Client, program: Program) -> None:
    delays = []
    with Daemon(PROGRAMS / "auxtraced") as daemon:
        with _watch(client, daemon, ["enter:sort_keys"]) as output:
            for position, released in program.release_buffers(daemon):
                moment, lines = _last_output(output)
                for firing in map(json.loads, lines.splitlines()):
                    if firing["time"] != position or not firing["clip"]:
                        raise RuntimeError(f"after the buffer at {position} came {firing}")
                delays += [1000 * (moment - released)] * bool(lines)
    if len(delays) < 2:
        raise RuntimeError("the trigger did not fire")
    row = [str(len(delays)), f"{median(delays):.2f} ms"]
    row += [f"{quantiles(delays, n=100, method='inclusive')[-1]:.2f} ms"]
    row += [report.at_most(max(delays), 20, " ms")]
    title = "From a 64 KiB buffer's watermark until `watch` prints its firing, with a clip"
    report.table(title, ["Buffers", "Median", "99th percentile", "Worst"], [row])
