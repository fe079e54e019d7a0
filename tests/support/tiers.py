"""Puts some cases of a test in the slow tier."""

from typing import Any

import pytest


def slow(*cases: object) -> list[Any]:
    """Marks these cases, as in `parametrize("seed", [0, *slow(1, 2)])`.

    A tuple holds the values of several arguments.
    """
    rows = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*row, marks=pytest.mark.slow) for row in rows]
