"""Writes CoreSight trace with known answers, for the tests and for tools/record.

docs/development.md describes the language of scenarios. The modules, from the top down:

    scenario, events        `Scenario(text).write(protocol, directory)`, which returns the walker
    expectations            compares auxtrace's output with what a scenario expects
    random_execution        `random_execution(seed, random_config(seed, protocol))`
    record_command, tracer  tools/record, which traces a real program from QEMU's log
    cortex_m, etm3          a Cortex-M core that knows its true stacks, and ETMv3 packets
    walker, truth           runs assembled code, and notes the ranges and branches that ran
    images, instructions    assembles code, and learns what each instruction does
    recording, perfdata     sinks and AUX records, and a perf.data record by record
    unit, packets, frames   a trace unit, single packets, and the CoreSight formatter
    speculation             packets of speculation and cycle counts, which no scenario has
    snapshot, lister        Arm snapshot directories, and their decoding by OpenCSD
    readback                reads a perf.data that was written here

What each instruction is comes from objdump's text, so no opcode table is shared with a decoder.
"""
