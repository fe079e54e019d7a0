"""The machine's threads, which CPU runs each, and what each is doing at any time."""

import random
from collections import deque
from dataclasses import dataclass, field
from itertools import count

from .clock import BLOCK_LAPS, NEVER, Clock
from .program import TASKS
from .settings import Settings

PROGRAMS = ("server", "ticker", "job")
_QUIET_LAPS, _QUIET_SECONDS = 4, 0.5
_JOB_SECONDS = 0.02


@dataclass(eq=False, slots=True)
class Thread:
    pid: int
    tid: int
    program: str
    task: int | None = None
    """Which `task_N` is on its stack. None until it has run."""
    followed: int | None = None
    """If perf follows it, the index of its ancestor among the threads that have events."""
    must_exec: bool = False
    must_exit: bool = False
    """Whether it exits when its time slice ends."""
    threads_to_create: list["Thread"] = field(default_factory=list)
    """The threads that it creates once it has run its exec."""


class Tasks:
    """The task that a thread works on is a function of its ID and the time."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._blocks = max(1, clock.laps(settings.callers_seconds) // BLOCK_LAPS)

    def at(self, tid: int, lap: int) -> int:
        turn = (lap // BLOCK_LAPS + tid) // self._blocks
        # The second term keeps bursts at a fixed interval from always meeting the same task.
        return (tid + turn + turn // TASKS) % TASKS


class Workload:
    def __init__(self, settings: Settings, clock: Clock, target: int | None, is_new: bool) -> None:
        """The first process gets the ID `target`. If it `is_new`, it has yet to exec."""
        self._settings, self._clock = settings, clock
        self._random = random.Random(0)
        self._ids = count(1_000_000 if target and target < 500_000 else 2000)
        self._next_job = 0
        busy = settings.busy
        spare = max(1, len(busy) // 2) if settings.migrate else len(busy)
        servers = self._servers(len(busy) + (spare if settings.switch_seconds else 0), target)
        self.targets = [thread for thread in servers if thread.pid == target]
        for index, thread in enumerate(self.targets):
            thread.followed = 0 if is_new else index
        if is_new and self.targets:
            first, *others = self.targets
            first.must_exec, first.threads_to_create = True, others
            servers = [thread for thread in servers if thread not in others]
        self._tickers = {cpu: self._process("ticker") for cpu in settings.quiet}

        self.existing = [*servers, *self._tickers.values()]
        for thread in self.existing:
            thread.task = None if thread.must_exec else 0
        shared: deque[Thread] = deque()
        self._queues = {cpu: shared if settings.migrate else deque() for cpu in busy}
        for index, thread in enumerate(servers if busy else ()):
            self._queues[busy[index % len(busy)]].append(thread)

    def _process(self, program: str) -> Thread:
        pid = next(self._ids)
        return Thread(pid, pid, program)

    def _servers(self, number: int, target: int | None) -> list[Thread]:
        size = self._settings.threads_per_process
        tids = [target + i if target and i < size else next(self._ids) for i in range(number)]
        return [Thread(tids[i - i % size], tid, "server") for i, tid in enumerate(tids)]

    def pick(self, cpu: int, leaving: Thread | None, lap: int) -> tuple[Thread | None, int]:
        """What this CPU runs next, and the lap at which to ask again."""
        if cpu in self._tickers:
            if leaving:
                return None, lap + self._about(_QUIET_SECONDS)
            return self._tickers[cpu], lap + _QUIET_LAPS
        if cpu not in self._queues:
            return None, NEVER
        queue = self._queues[cpu]
        if leaving and not leaving.must_exit:
            queue.append(leaving)
            if self._settings.jobs_per_second and lap >= self._next_job:
                return self._job(leaving, lap), lap + self._about(_JOB_SECONDS)
        seconds = self._settings.switch_seconds
        return queue.popleft() if queue else None, lap + self._about(seconds) if seconds else NEVER

    def wake(self, cpu: int, thread: Thread) -> None:
        self._queues[cpu].append(thread)

    def remove_waiting(self, pid: int) -> list[Thread]:
        removed = []
        for queue in self._queues.values():
            for thread in [thread for thread in queue if thread.pid == pid]:
                queue.remove(thread)
                removed.append(thread)
        return removed

    def _job(self, parent: Thread, lap: int) -> Thread:
        self._next_job = lap + self._clock.laps(1 / self._settings.jobs_per_second)
        job = self._process("job")
        job.followed, job.must_exec, job.must_exit = parent.followed, True, True
        return job

    def _about(self, seconds: float) -> int:
        return self._clock.laps(seconds * self._random.uniform(0.5, 1.5))
