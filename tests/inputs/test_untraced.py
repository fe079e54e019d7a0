"""Whose trace it is, and what is left of a stack when its thread may have run untraced."""

import struct

import pytest

from spinning import SHORT, WHOLE, Spinning, story
from tracegen.frames import BARRIER
from tracegen.perfdata import AuxFlag

KEPT, CUT = [WHOLE, WHOLE], [WHOLE, "untraced", SHORT]
sinks = pytest.mark.parametrize("sink", ["trbe", "etr"])


@pytest.fixture(params=["file", "pipe"])
def tell(request, run):
    """Returns the stories of threads 100 and 200."""

    def tell(recording, itrace="i1g", decoder="auto"):
        content = recording.write()
        source, piped = ("-", content.as_pipe()) if request.param == "pipe" else ("perf.data", b"")
        arguments = "samples", "--json", f"--itrace={itrace}", "--symfs", "symfs", "-i", source
        lines = run(*arguments, "--decoder", decoder, piped=piped).stdout.splitlines()
        return story(lines, 100), story(lines, 200)

    return tell


def both_have_run(**options):
    """On CPU 0, first 200 and then 100, which is still there."""
    recording = Spinning(**options)
    recording.start(*range(options.get("cpus", 2)))
    for tid in 200, 100:
        recording.switch(0, tid)
        recording.run(0, enters=True)
    return recording


def both_run_again(recording):
    for tid in 100, 200:
        recording.switch(0, tid)
        recording.run(0)
    recording.drain(0)
    return recording


# Other CPUs.


@pytest.mark.parametrize("itrace", ["i1g", "i1gZ"])
def test_a_visit_to_an_untraced_cpu_cuts_only_that_threads_stack(tell, itrace):
    recording = both_have_run(cpus=1, online=2)
    recording.switch(0, 0)
    recording.switch(1, 100)
    recording.switch(1, 0)
    assert tell(both_run_again(recording), itrace) == (CUT, KEPT)


def test_that_visit_counts_after_later_turns_that_left_no_trace(tell):
    recording = both_have_run(cpus=1, online=2)
    for cpu, tid in (0, 0), (1, 100), (1, 0), (0, 100), (0, 200):
        recording.switch(cpu, tid)
    recording.run(0)
    recording.drain(0)
    recording.switch(0, 100)
    recording.run(0)
    recording.drain(0)
    recording.idle_rounds()
    assert tell(recording) == (CUT, KEPT)


def test_without_records_of_other_cpus_a_thread_that_left_may_have_been_there(tell):
    recording = both_have_run(cpus=1, online=2)
    recording.run(0)
    recording.switch(0, 200)
    recording.run(0)
    recording.drain(0)
    assert tell(recording) == (KEPT, CUT)


def test_where_every_cpu_is_traced_a_thread_that_left_was_asleep(tell):
    recording = both_have_run(cpus=1)
    recording.switch(0, 0)
    assert tell(both_run_again(recording)) == (KEPT, KEPT)


def test_a_child_forked_on_an_untraced_cpu_inherits_nothing(tell):
    recording = Spinning(cpus=1, online=2, threads=[100])
    recording.start(0)
    recording.switch(0, 100)
    recording.run(0, enters=True)
    recording.switch(0, 0)
    recording.switch(1, 100)
    recording.fork(1, 200)
    recording.switch(0, 200)
    recording.run(0)
    recording.drain(0)
    assert tell(recording) == ([WHOLE], [SHORT])


# Tracing is turned off and on.


@sinks
@pytest.mark.parametrize("off_for, expected", [(0.01, KEPT), (20, CUT)])
def test_a_thread_that_stays_on_its_cpu_through_a_stop(tell, sink, off_for, expected):
    recording = both_have_run(cpus=1, sink=sink)
    recording.drain(0)
    recording.wait(off_for)
    recording.start(0)
    assert tell(both_run_again(recording)) == (expected, KEPT)


@pytest.mark.parametrize("has_record, expected", [(True, KEPT), (False, CUT)])
def test_only_its_empty_record_shows_that_a_trbe_with_no_trace_was_on(tell, has_record, expected):
    recording = both_have_run(cpus=1)
    recording.drain(0)
    recording.start(0)
    recording.wait(20)
    if has_record:
        recording.drain(0)
    recording.start(0)
    assert tell(both_run_again(recording)) == (expected, KEPT)


@sinks
def test_a_thread_that_wakes_only_while_tracing_is_off(tell, sink):
    recording = both_have_run(sink=sink)
    recording.switch(0, 0)
    recording.drain(0)
    recording.wait(10)
    recording.switch(1, 200)
    recording.switch(1, 0)
    recording.wait(10)
    recording.start(1, 0)
    assert tell(both_run_again(recording)) == (KEPT, CUT)


def test_a_shared_sink_has_no_record_of_its_other_cpus_stopping(tell):
    recording = both_have_run(sink="etr")
    recording.drain(1)
    recording.wait(20)
    recording.start(0, 1)
    recording.run(0)
    recording.run(0)
    recording.drain(1)
    assert tell(recording)[0] == [*CUT, SHORT]


def test_a_trbe_that_reaches_its_watermark_goes_on(tell):
    recording = both_have_run()
    recording.drain(0)
    recording.wait(20)
    assert tell(both_run_again(recording)) == (KEPT, KEPT)


def test_a_full_etr_loses_trace_on_both_sides(tell):
    recording = both_have_run(cpus=1, sink="etr")
    recording.drain(0, AuxFlag.TRUNCATED, prefix=BARRIER)
    recording.wait(5)
    recording.start(0)
    recording.run(0)
    recording.drain(0)
    assert tell(recording)[0][-3:] == [WHOLE, "truncated", SHORT]


# perf follows a task.


def take_turn(recording, cpu, tid, enters=False, traced=True, has_id=True):
    recording.switch(cpu, tid, starts=traced)
    if traced:
        recording.run(cpu, enters, has_id=has_id)
    recording.wait(1)
    recording.switch(cpu, 0)
    if traced:
        recording.drain(cpu)
    recording.wait(1)


@sinks
@pytest.mark.parametrize("sample_cpu", [False, True])
@pytest.mark.parametrize("itrace", ["i1g", "i1gZ"])
def test_threads_are_told_apart_without_context_ids(tell, sink, sample_cpu, itrace):
    recording = Spinning(cpus=3, sink=sink, task=True, sample_cpu=sample_cpu, context_id=False)
    for cpu, tid, enters in (0, 100, True), (0, 200, True), (1, 200, False), (0, 100, False):
        take_turn(recording, cpu, tid, enters)
    assert tell(recording, itrace) == (KEPT, KEPT)


@sinks
@pytest.mark.parametrize("sample_cpu", [False, True])
def test_an_event_can_pass_from_thread_to_thread_within_one_record(tell, sink, sample_cpu):
    recording = Spinning(sink=sink, task=True, sample_cpu=sample_cpu, context_id=False)
    take_turn(recording, 1, 100, enters=True)
    recording.switch(0, 200, starts=True)
    recording.run(0, enters=True)
    for tid in 100, 200:
        recording.switch(0, tid)
        recording.run(0)
    recording.switch(0, 0)
    recording.drain(0)
    assert tell(recording) == (KEPT, KEPT)


@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
def test_a_child_in_a_pid_namespace_is_not_taken_for_its_parent(tell, decoder):
    recording = Spinning(cpus=1, task=True, sample_cpu=True)
    for tid, enters in (100, True), (200, True), (100, False), (200, False):
        take_turn(recording, 0, tid, enters, has_id=tid == 100)
    assert tell(recording, decoder=decoder) == (KEPT, KEPT)


@pytest.mark.parametrize("sample_cpu", [False, True])
def test_a_turn_in_which_the_event_did_not_start(tell, sample_cpu):
    recording = Spinning(task=True, sample_cpu=sample_cpu)
    for tid in 100, 200:
        take_turn(recording, 0, tid, enters=True)
    take_turn(recording, 0, 100, traced=False)
    for tid in 100, 200:
        take_turn(recording, 0, tid)
    assert tell(recording) == (CUT, KEPT)


def test_the_index_of_events_gives_the_cpu_that_a_switch_lacks(tell):
    recording = Spinning(cpus=1, task=True, context_id=False)
    recording.perf.record(69, struct.pack("<5Q", 1, 2, 0, 0, 100))
    recording.switch(0, 100, starts=True)
    recording.run(0, enters=True)
    for tid, enters in (200, True), (100, False), (200, False):
        recording.switch(0, tid)
        recording.run(0, enters)
    recording.drain(0)
    assert tell(recording) == (KEPT, KEPT)


def test_inside_a_pid_namespace_the_hosts_ids_are_not_used(tell):
    recording = Spinning(cpus=1)
    recording.start(0)
    recording.switch(0, 0)  # between two tasks that have no ID in the namespace
    for tid, enters in (100, True), (200, True), (100, False), (200, False):
        recording.switch(0, tid)
        recording.run(0, enters, named=5000 + tid)
    recording.drain(0)
    assert tell(recording) == (KEPT, KEPT)
