"""What a trace says was executed, in the terms of a decoder's output."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Range(NamedTuple):
    """Instructions executed in a row, up to a waypoint or an exception."""

    tid: int | None
    isa: str
    start: int
    end: int
    instructions: int
    last_size: int
    ends_in_taken_branch: bool


class ExceptionEntry(NamedTuple):
    tid: int | None
    number: int
    preferred_return: int


class Break(NamedTuple):
    """What follows does not continue what came before."""


Element = Range | ExceptionEntry | Break


class Branch(NamedTuple):
    tid: int | None
    source: int
    target: int
    """0 if the trace ends first."""


def instruction_count(elements: Iterable[Element]) -> int:
    return sum(element.instructions for element in elements if isinstance(element, Range))


def taken_branches(elements: Iterable[Element]) -> Iterator[Branch]:
    """The taken branches of one CPU, without exception entries."""
    previous: Element = Break()
    for element in (*elements, Break()):
        if isinstance(previous, Range) and previous.ends_in_taken_branch:
            target = 0
            if isinstance(element, Range):
                target = element.start
            elif isinstance(element, ExceptionEntry):
                target = element.preferred_return
            yield Branch(previous.tid, previous.end - previous.last_size, target)
        previous = element
