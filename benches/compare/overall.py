"""Each transport's rows together, beside the last release."""

from collections.abc import Iterator
from statistics import geometric_mean

from catalogue import RELEASE, RELEASE_GOAL
from row import OURS, Check, Row
from stats import Samples, evaluate
from tables import Results, table, verdict

ABOUT = f"""\
Each ratio is turned so that above 1 is better than {RELEASE}, and a row with several counts once, as their geometric
mean. The counts, the groups `disks`, `scale` and `breakdown`, and the row of idle connections have no such ratio. A verdict needs every row of its transport."""


def release_checks(row: Row) -> list[Check]:
    return [
        check
        for check in row.checks
        if check.label.split()[0] == OURS and (check.base or "").startswith(RELEASE)
    ]


def gain(row: Row, samples: Samples) -> float | None:
    """None unless the row has all its ratios to the release, and each is positive."""
    checks = release_checks(row)
    found = (evaluate(check, samples) for check in checks)
    ratios = [it.median for it in found if it and it.median > 0]
    if not checks or len(ratios) < len(checks):
        return None
    mean = geometric_mean(ratios)
    return mean if row.unit == "IOPS" else 1 / mean


def mean_lines(results: Results, catalogue: list[Row]) -> Iterator[list[str]]:
    for transport in ("shm", "rdma"):
        wanted = {
            row.name
            for row in catalogue
            if row.name.startswith(transport) and release_checks(row)
        }
        gains = [
            (row.name, value)
            for row, samples in results
            if row.name in wanted and (value := gain(row, samples or {}))
        ]
        if not gains:
            continue
        mean = geometric_mean(value for _, value in gains)
        measured = {name for name, _ in gains}
        outcome = verdict(mean, "≥", RELEASE_GOAL)
        yield [
            transport,
            f"{len(measured)} of {len(wanted)}",
            f"{mean:.3f} ×",
            outcome if measured == wanted else f"≥ {RELEASE_GOAL:g}: no verdict",
        ]


def overall(results: Results, catalogue: list[Row]) -> str:
    """Empty if no row has a ratio to the release."""
    heading = ["Transport", "Rows", "Geometric mean", "Reach"]
    means = table(heading, mean_lines(results, catalogue))
    return means and f"## All rows beside {RELEASE}\n\n{ABOUT}\n\n{means}"
