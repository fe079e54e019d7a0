"""Stacks and call graphs stay bounded, and say when a bound is reached."""

import pytest

from support.exports import read_folded, written

NEVER_RETURNS = """
program app
_start:
    bl task
task:
    b.eq done
    bl task
  done:
    b.eq done

events
    start _start
    repeat {calls}: not-taken
    taken; not-taken
"""


@pytest.mark.unsanitized
def test_calls_that_never_return(auxtrace, tmp_path):
    source = written(NEVER_RETURNS.format(calls=100_000), tmp_path)
    (status,) = auxtrace.json("status", "-i", *source)
    (stack,) = auxtrace.json("stacks", "-i", *source)
    assert status["limits"]["stack_depth"] >= 100_000 // 16384
    assert 8192 <= len(stack["callchain"]) <= 16385 and not stack["rooted"]
    assert {frame["sym"] for frame in stack["callchain"]} == {"task"}
    (row,) = (
        row for row in auxtrace.json("report", "--flat", "-i", *source) if row["sym"] == "task"
    )
    assert (row["calls"], row["self"]) == (100_001, status["instructions"] - 1)


def test_a_stack_within_the_bound_is_whole(auxtrace, tmp_path):
    source = written(NEVER_RETURNS.format(calls=3000), tmp_path)
    (status,) = auxtrace.json("status", "-i", *source)
    (stack,) = auxtrace.json("stacks", "-i", *source)
    assert (status["limits"], len(stack["callchain"]), stack["rooted"]) == ({}, 3002, True)


def test_an_interpreter_of_tail_calls_has_a_small_graph(auxtrace, tmp_path):
    handlers = [f"op{number}" for number in range(12)]
    order = (handlers[step * step * step % 97 % 12] for step in range(3000))
    text = "program app\n_start:\n    bl op0\n" + "".join(f"{op}:\n    br x1\n" for op in handlers)
    text += "events\n    start _start\n" + "".join(f"    indirect {op}\n" for op in order)
    result = auxtrace.run("export", "--format", "folded", "-i", *written(text, tmp_path))
    paths = read_folded(result.stdout)
    assert sum(paths.values()) == 3001 and len(paths) <= 2 * len(handlers) + 2


MANY_FIBERS = """
program app
_start:
    bl scheduler
scheduler:
    bl swap
    bl here
    b scheduler
{fibers}
yield:
    bl swap
    ret
swap:
    ldr x2, [x0]
    mov sp, x2
    br x16
  resumed:
    ret
here:
    ret

events
    start _start
{events}
"""


def test_more_fibers_than_can_be_parked_cost_the_scheduler_no_frame(auxtrace, tmp_path):
    fibers = [f"fiber{number}" for number in range(60)]
    code = "".join(f"{f}:\n    bl {f}_body\n{f}_body:\n    bl yield\n    bl here\n" for f in fibers)
    events = [f"    indirect {f}; indirect resumed; return scheduler+4" for f in fibers]
    events.append("    indirect resumed; return yield+4; return fiber0_body+4; return")
    source = written(MANY_FIBERS.format(fibers=code, events="\n".join(events)), tmp_path)
    samples = auxtrace.json("samples", "--itrace=i1g", "--symbols=here", "-i", *source)
    chains = [[frame["sym"] for frame in s["callchain"]] for s in samples if "callchain" in s]
    assert chains[:-1] == [["here", "scheduler", "_start"]] * len(fibers)
    assert chains[-1] in (["here", "fiber0_body"], ["here", "fiber0_body", "fiber0"])


LONGJMP_AMONG_FIBERS = """
program app
_start:
    bl scheduler
scheduler:
    bl setjmp
  again:
    bl here
  next:
    cbz x0, leave
    bl swap
  back:
    b next
  leave:
    bl longjmp
fiber:
    cbz x0, wait
    bl fiber
  wait:
    bl swap
    nop
swap:
    ldr x2, [x0]
    mov sp, x2
    br x16
  resumed:
    ret
setjmp:
    ret
longjmp:
    ldr x5, [x0]
    mov sp, x5
    br x30
here:
    ret

events
    start _start
"""


def test_more_fibers_than_can_be_parked_cost_a_longjmp_no_frame(auxtrace, tmp_path):
    text = LONGJMP_AMONG_FIBERS
    for depth in range(30):
        text += "    not-taken; indirect fiber;" + " not-taken;" * depth
        text += " taken; indirect resumed; return back\n"
    source = written(text + "    taken; indirect again; not-taken", tmp_path)
    samples = auxtrace.json("samples", "--itrace=i1g", "--symbols=here", "-i", *source)
    chains = [[frame["sym"] for frame in s["callchain"]] for s in samples if "callchain" in s]
    assert chains == [["here", "scheduler", "_start"]] * 2


@pytest.mark.parametrize("limit, is_whole", [("1G", True), ("24K", False)])
def test_parked_stacks_count_as_profile_bytes(start_daemon, auxtrace, tmp_path, limit, is_whole):
    """Every fiber is in the same recursion, so the call graph alone is small."""
    text = LONGJMP_AMONG_FIBERS
    for depth in range(10, 30):
        text += "    not-taken; indirect fiber;" + " not-taken;" * depth
        text += " taken; indirect resumed; return back\n"
    source = written(text + "    taken; indirect again; not-taken", tmp_path)
    daemon = start_daemon(f"[user]\nprofile_bytes = {limit}")
    samples = daemon.connect().subscribe(capture="a", itrace="i1g", filter={"symbols": ["here"]})
    auxtrace.run("push", *source, "--socket", daemon.socket, "--capture", "a")
    *_, last = ([frame["sym"] for frame in s["callchain"]] for s in samples if "callchain" in s)
    assert last == ["here", "scheduler", "_start"][: 3 if is_whole else 2]
    assert ("stack_depth" not in daemon.status("a")["limits"]) == is_whole
