"""How a recording is set up, and the trace unit registers that follow from that."""

from dataclasses import dataclass

PROTOCOLS = ("etm4", "ete")
PERF_VERSIONS = ("7.2", "6.1")


@dataclass(frozen=True)
class Config:
    protocol: str = "etm4"
    """`etm4` is framed and `ete` is raw, as with an ETR and a TRBE sink."""
    core_kind: str = "a"
    """`a`, `r` or `m`. The module `cortex_m` uses `m`, and also takes the protocol `etm3`."""
    timestamps: bool = True
    context_id: bool = True
    vmid: bool = False
    """The kernel runs at EL2, and the thread travels in the VMID."""
    blank_ids: bool = False
    """The kernel never writes the thread to the register that is traced."""
    return_stack: bool = False
    merged_targets: bool = False
    """An exception at an indirect branch's target is the only record of that target."""
    branch_broadcast: bool = False
    speculation: int = 0
    """How many elements may be uncommitted."""
    mispredicts: bool = False
    cycle_counts: bool = False
    """Writes cycle counts and event packets. With speculation, cycle counts carry the commits."""
    sync_period: int = 4096
    user_only: bool = False
    per_thread: bool = False
    sideband_times: bool = True
    shared_sink: bool = True
    """Framed trace of all CPUs goes to one buffer."""
    timestamp_period: int = 10
    """Nanoseconds until a waypoint gets a timestamp. With 0, only other events get one."""
    task: bool = False
    """perf follows a command with a buffer for each CPU. Otherwise it is `perf record -a`."""
    sample_cpu: bool = False
    """`--sample-cpu`: sideband has its CPU although perf follows tasks."""
    perf_version: str = "7.2"

    @property
    def follows_tasks(self) -> bool:
        return self.task or self.per_thread

    @property
    def sideband_has_cpu(self) -> bool:
        return self.sample_cpu or not self.follows_tasks

    @property
    def aux_has_cpu(self) -> bool:
        """Whether the trace event's own records name their CPU."""
        return self.sideband_has_cpu or not self.per_thread or self.perf_version != "6.1"

    @property
    def buildid_mmap(self) -> bool:
        """Build IDs are in MMAP2 records, and the header has no table of them."""
        return self.perf_version != "6.1"

    @property
    def framed(self) -> bool:
        return self.protocol != "ete"

    def registers(self, cpu: int) -> dict[str, int]:
        """The unit's registers, in the order of perf's metadata block."""
        if self.protocol == "etm3":
            identity = {"ETMIDR": 0x4114F250, "ETMCCER": 0x18541800}
            return {"ETMCR": 0x800, "ETMTRACEIDR": trace_id(cpu), **identity}
        configr = (
            1
            | self.branch_broadcast << 3
            | self.cycle_counts << 4
            | (self.context_id and not self.vmid) << 6
            | self.vmid << 7
            | self.timestamps << 11
            | self.return_stack << 12
            | self.vmid << 15
        )
        commits_apart = not (self.speculation and self.cycle_counts)
        registers = {
            "TRCCONFIGR": configr,
            "TRCTRACEIDR": trace_id(cpu),
            "TRCIDR0": 0x08000EA1 | commits_apart << 29,  # has a return stack and 64-bit times
            "TRCIDR1": 0x4100F443 if self.protocol == "etm4" else 0x4100FFF0,
            "TRCIDR2": 0x20001088,  # 32-bit context ID and VMID; WFI is no waypoint
            "TRCIDR8": self.speculation,
            "TRCAUTHSTATUS": 0xCC,
        }
        if self.protocol == "ete":
            registers["TRCDEVARCH"] = 0x47715A13
        return registers


def trace_id(cpu: int) -> int:
    return 0x10 + 2 * cpu


MAX_CPUS = 48
"""Beyond this, `trace_id` leaves the valid range."""
