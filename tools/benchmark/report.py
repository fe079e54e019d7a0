"""Prints results as Markdown, and keeps count of the targets that were missed."""

from collections.abc import Iterable, Sequence

MIB = 1 << 20


def _figure(value: float, unit: str) -> str:
    return f"{value:.{1 if value >= 10 else 2}f}{unit}"


class Report:
    def __init__(self) -> None:
        self.misses = 0

    def table(self, title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Prints each row as soon as it has been measured."""
        print(f"\n### {title}\n\n| {' | '.join(head)} |\n{'|---' * len(head)}|", flush=True)
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)

    def note(self, text: str) -> None:
        print(f"\n{text}", flush=True)

    def at_least(self, value: float, floor: float | None = None, goal: float | None = None) -> str:
        """Only the floor can be missed."""
        if floor is None:
            return _figure(value, "×")
        target = f"at least {floor:g}"
        if goal is not None:
            target += f", goal {goal:g}{' reached' * (value >= goal)}"
        return self._judge(_figure(value, "×"), value >= floor, target)

    def at_most(self, value: float, ceiling: float | None = None, unit: str = "×") -> str:
        if ceiling is None:
            return _figure(value, unit)
        return self._judge(_figure(value, unit), value <= ceiling, f"at most {ceiling:g}")

    def none(self, count: int) -> str:
        self.misses += count > 0
        return f"**{count:,} (missed: 0)**" if count else "0"

    def _judge(self, figure: str, met: bool, target: str) -> str:
        self.misses += not met
        return f"{figure} ({target})" if met else f"**{figure} (missed: {target})**"
