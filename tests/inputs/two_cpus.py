"""Recordings on two CPUs with sparse numbers, for tests to put in other forms."""

from pathlib import Path

from forms import PerfFile
from tracegen.scenario import Scenario

CPUS = 2, 5
TWO_CPUS = """
options cpus=2,5 {options}

program app
main:
    bl work
    b.eq main
work:
    svc #0
    ret

program tool later
tool_main:
    bl helper
    b.eq tool_main
helper:
    ret

events
    process 200 tool
    start main
    cpu 5; switch 200; start tool_main
    repeat 4: cpu 2; svc; eret; taken; cpu 5; taken; taken; cpu 2; svc; eret; taken; buffer; drain
"""
MIGRATING = (
    TWO_CPUS.partition("events")[0]
    + """events
    start main; svc; eret; taken
    migrate 5; svc; eret; taken
"""
)


def write(options="", protocol="etm4", text=TWO_CPUS):
    Scenario(text.format(options=options)).write(protocol, Path())
    return PerfFile(Path("perf.data").read_bytes())
