"""Medians, ratios and verdicts."""

import operator
from statistics import median
from typing import NamedTuple, Self

from row import Check

# Each figure's values, one a round.
Samples = dict[str, list[float]]

RELATIONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


class Summary(NamedTuple):
    median: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: list[float]) -> Self:
        return cls(median(values), min(values), max(values))


def evaluate(check: Check, samples: Samples) -> Summary | None:
    """None if one of its contenders was not asked to run."""
    if check.label not in samples or (check.base and check.base not in samples):
        return None
    values = samples[check.label]
    if check.base:
        # Round by round, so that a slow spell of the machine hits both sides of a ratio.
        values = [a / b for a, b in zip(values, samples[check.base], strict=True)]
    return Summary.of(values)


def is_met(value: float, relation: str, limit: float) -> bool:
    return bool(RELATIONS[relation](value, limit))
