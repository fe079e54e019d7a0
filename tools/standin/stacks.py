"""Tells a callchain that a thread really had from a false or stale one."""

from collections.abc import Collection
from typing import Any

from .program import CODE, TASKS, callers, load_address, return_offset, root_function

# These run while a thread changes task, so the time does not tell which task is on its stack.
_RUN_UNDER_AN_OLD_TASK = ("serve", "task_")


def is_true_stack(sample: dict[str, Any], tasks_by_time: Collection[int] | None) -> bool:
    base = load_address(sample["pid"])
    innermost, *returns = [int(frame["ip"], 16) - base for frame in sample["callchain"]]
    if innermost not in CODE:
        return False
    function = CODE[innermost].function
    root = root_function(sample["pid"], sample["tid"])
    if tasks_by_time is None or function.startswith(_RUN_UNDER_AN_OLD_TASK):
        tasks_by_time = range(TASKS)
    for task in tasks_by_time:
        try:
            true_returns = [return_offset(caller) for caller in callers(function, task, root)]
        except ValueError:
            continue
        if returns == (true_returns if sample["rooted"] else true_returns[: len(returns)]):
            return True
    return False
