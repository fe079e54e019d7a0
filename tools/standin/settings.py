"""What a test can choose about a machine."""

from collections.abc import Collection
from dataclasses import dataclass

VERSIONS = {"6.1": "6.1.187", "7.2": "7.2.13"}


@dataclass(frozen=True)
class Death:
    """perf ends by itself, without draining anything."""

    after: float
    """Seconds from the start of recording."""
    message: str = ""
    status: int = 255
    signal: int | None = None
    """If given, perf dies of this signal instead of exiting with `status`."""
    mid_record: bool = False
    """If true, perf lives until it next writes trace, and writes only half of that record."""


@dataclass(frozen=True)
class Settings:
    cpus: int = 4
    sink: str | None = "etr"
    """`etr` with ETMv4 units, `trbe` with ETE units, or None for no trace hardware."""
    etrs: int = 1
    """How many ETRs there are. The CPUs are divided equally among them, in order."""
    idle: Collection[int] = ()
    """CPUs that run nothing."""
    quiet: Collection[int] = ()
    """CPUs that run a thread of their own for about 250 bytes of trace, twice a second."""
    rate: int = 100_000
    """Bytes of trace a second from each of the other CPUs, which are busy."""
    largest_buffer: int | None = None
    """A power of two that limits `-m`, so that this slow machine can fill its trace buffers."""
    version: str = "7.2"
    """The version of perf, and of the kernel unless `kernel` is given."""
    kernel: str | None = None
    kernel_at_el2: bool = True
    """If true, the trace carries the thread's ID in the VMID."""
    context_ids: bool = True
    """If false, the driver leaves them out although perf asks, as in a PID namespace."""
    threads_per_process: int = 4
    switch_seconds: float | None = 0.1
    """The mean time slice on a busy CPU. With None, threads never switch."""
    migrate: bool = True
    callers_seconds: float = 0.25
    """How often each thread changes its callers."""
    takes_samples: bool = True
    """If false, the sampling event never fires."""
    jobs_per_second: float = 0
    """The rate of short processes, which fork, exec and exit. At most one starts at a switch."""
    permitted: bool = True
    death: Death | None = None

    def __post_init__(self) -> None:
        if self.sink not in ("etr", "trbe", None):
            raise ValueError(f"there is no sink {self.sink}")
        if not {self.version, self.kernel_version} <= VERSIONS.keys():
            raise ValueError(f"the versions are {' and '.join(VERSIONS)}")
        if self.sink == "etr" and self.kernel_version == "6.1" and self.cpus > 48:
            raise ValueError("Linux 6.1 has valid trace IDs for only 48 CPUs")

    @property
    def kernel_version(self) -> str:
        return self.kernel or self.version

    @property
    def busy(self) -> list[int]:
        return [cpu for cpu in range(self.cpus) if cpu not in self.idle and cpu not in self.quiet]

    def sink_of(self, cpu: int) -> str:
        """The only sink that this CPU's trace can reach."""
        return f"trbe{cpu}" if self.sink == "trbe" else f"tmc_etr{cpu * self.etrs // self.cpus}"
