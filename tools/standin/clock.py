"""The machine's time, in ticks of the counter that stamps its trace.

The simulation advances in laps. A lap is the time in which a running thread goes once round the
loop of `serve` (see program.py), and a thread is interrupted only between laps.

A block is BLOCK_LAPS laps. A short timestamp packet replaces the low 21 bits of the counter, and a
block lasts exactly 2**21 ticks. So the trace of a block is the same whenever it runs, and can be
built once. In return the counter's frequency is not free: it follows from the rate of trace.
"""

import time

from .settings import Settings

LAP_BYTES = 63
LAP_BITS = 15
BLOCK_LAPS = 64
NEVER = 1 << 62

# When the kernel takes a sample, switches threads and resumes user code, in ticks into a lap.
SAMPLE_TICK, SWITCH_OUT_TICK, SWITCH_IN_TICK, RESUME_TICK = 16, 32, 48, 64

# perf's clock is neither the counter nor CLOCK_MONOTONIC, so that a mix-up shows.
_TIME_ZERO = 7_000_000_123
_UPTIME = 1000 * 10**9


class Clock:
    def __init__(self, settings: Settings) -> None:
        self._lap_nanoseconds = LAP_BYTES * 10**9 // settings.rate
        self._offset = _UPTIME - time.monotonic_ns()

    @property
    def conversion(self) -> tuple[int, ...]:
        """TIME_CONV's shift, multiplier, zero, cycles and mask."""
        return LAP_BITS, self._lap_nanoseconds, _TIME_ZERO, self.tick_at(_UPTIME), (1 << 56) - 1

    def now(self) -> int:
        return self.tick_at(self.perf_time_now())

    def perf_time_now(self) -> int:
        return time.monotonic_ns() + self._offset

    def tick_at(self, perf_time: int) -> int:
        return (perf_time - _TIME_ZERO << LAP_BITS) // self._lap_nanoseconds

    def perf_time(self, tick: int) -> int:
        return _TIME_ZERO + (tick * self._lap_nanoseconds >> LAP_BITS)

    def ticks(self, seconds: float) -> int:
        return round(seconds * 1e9 * (1 << LAP_BITS) / self._lap_nanoseconds)

    def laps(self, seconds: float) -> int:
        return max(1, self.ticks(seconds) >> LAP_BITS)

    def seconds(self, ticks: float) -> float:
        return ticks * self._lap_nanoseconds / (1 << LAP_BITS) / 1e9

    def age(self, perf_time: int) -> float:
        return (self.perf_time_now() - perf_time) / 1e9

    def sleep_until(self, tick: int) -> None:
        time.sleep(max(0, self.seconds(tick - self.now())))
