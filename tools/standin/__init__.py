"""A stand-in for a machine with CoreSight: its sysfs, its programs and its `perf`.

    machine = Machine(tmp_path, cpus=8, sink="trbe", idle=[7])
    auxtrace.run("record", "-a", "--perf", machine.perf, env=os.environ | machine.environment)
    machine.truth().instructions

The `perf` is a Python script that simulates the kernel, the trace hardware and the traced threads,
in real time. It follows the source of perf and of the ETR and TRBE drivers in Linux 6.1 and 7.2.
If it is given an option that real perf accepts and it does not model, it ends with status 99.

From the outside in:

    perf, options, events, plan   the command line, and the events that it opens
    perf_record, control          perf's main loop, and the commands that an agent sends to it
    preamble, records             the bytes that perf and the kernel write
    kernel, cpu, ring             the perf core: scheduling, sideband and ring buffers
    driver, sinks, unit           the CoreSight drivers and hardware
    workload, program, paths      the threads, their code, and the trace of that code
    clock                         time, and the "laps" in which the simulation advances
    truth, stacks                 what really happened, for a test to compare with
"""

import pickle
from pathlib import Path
from typing import Any

from .clock import LAP_BITS, Clock
from .executable import write_executable
from .settings import Death, Settings
from .stacks import is_true_stack
from .sysfs import write_sysfs
from .truth import Truth
from .workload import PROGRAMS, Tasks

__all__ = ["Death", "Machine", "Settings", "Truth"]

_SCRIPT = """\
#!/usr/bin/python3 -IS
import pathlib, sys
sys.path.insert(0, {tools!r})
from standin.perf import main
main(pathlib.Path({directory!r}))
"""


class Machine:
    def __init__(self, directory: Path, **settings: Any) -> None:
        """The keywords are the fields of `Settings`."""
        self.settings = Settings(**settings)
        self.directory = directory = Path(directory).resolve()
        self.sysfs = directory / "sys"
        self.perf = directory / "perf"
        self.environment = {"SYSFS_PATH": str(self.sysfs)}
        self._clock = Clock(self.settings)
        self._tasks = Tasks(self.settings, self._clock)

        write_sysfs(self.sysfs, self.settings)
        (directory / "commands").touch()
        (directory / "bin").mkdir()
        for program in PROGRAMS:
            write_executable(directory / "bin" / program)
        (directory / "settings.pickle").write_bytes(pickle.dumps((self.settings, self._clock)))
        tools = Path(__file__).resolve().parent.parent
        self.perf.write_text(_SCRIPT.format(tools=str(tools), directory=str(directory)))
        self.perf.chmod(0o755)

    def truth(self) -> Truth:
        """Of the last `perf record` to have ended. One that was sent SIGKILL leaves none."""
        return Truth.load(self.directory / "truth.json")

    def commands(self) -> list[str]:
        """The control commands that the last `perf record` has carried out, even while it runs."""
        return (self.directory / "commands").read_text().splitlines()

    def now(self) -> int:
        """The time that a sample would have."""
        return self._clock.perf_time_now()

    def age(self, sample: dict[str, Any]) -> float:
        """The seconds that have passed since the sample's time."""
        return self._clock.age(sample["time"])

    def is_true_stack(self, sample: dict[str, Any], timed: bool | None = None) -> bool:
        """Whether the thread had this callchain. One that is not rooted may lack outer frames.

        If `timed`, it must also be what the thread was doing at the sample's time. That is the
        default unless perf is 6.1, whose metadata does not vouch for the trace's clock.
        """
        if not (self.settings.version != "6.1" if timed is None else timed):
            return is_true_stack(sample, None)
        lap = self._clock.tick_at(sample["time"]) >> LAP_BITS
        return is_true_stack(sample, {self._tasks.at(sample["tid"], lap + d) for d in (-1, 0, 1)})
