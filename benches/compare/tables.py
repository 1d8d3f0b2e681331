"""Results as Markdown."""

from collections.abc import Iterable, Iterator

import counts
from row import Row
from stats import Samples, Summary, evaluate, is_met

# None marks a row in which a run failed.
Results = list[tuple[Row, Samples | None]]


def number(value: float, unit: str = "") -> str:
    if unit == counts.UNIT:
        # Four places show one event in a counted run, and a sixteenth in full.
        return f"{value:z.4f}".rstrip("0").rstrip(".")
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


def cells(summary: Summary, unit: str) -> list[str]:
    spread = f"{number(summary.lowest, unit)} to {number(summary.highest, unit)}"
    return [f"{number(summary.median, unit)} {unit}", spread]


def verdict(value: float, relation: str, limit: float | None) -> str:
    if limit is None:
        return ""
    outcome = "met" if is_met(value, relation, limit) else "**missed**"
    return f"{relation} {limit:g}: {outcome}"


def figure_lines(results: Results) -> Iterator[list[str]]:
    for row, samples in results:
        if samples is None:
            yield [row.title, "**a run failed**", "", "", ""]
            continue
        if row.unit == counts.UNIT:
            continue
        for index, (label, values) in enumerate(samples.items()):
            summary = cells(Summary.of(values), row.unit)
            yield ["" if index else row.title, label, *summary, str(len(values))]


def count_lines(results: Results) -> Iterator[list[str]]:
    for row, samples in results:
        if samples is None or row.unit != counts.UNIT:
            continue
        title = row.title
        for label in row.runs:
            for end in counts.ENDS:
                found = (
                    samples.get(f"{label} {end} {name}") for name in counts.COLUMNS
                )
                shown = (
                    number(it[0], row.unit) if it else "not counted" for it in found
                )
                yield [title, label, end, *shown]
                title = ""


def check_lines(results: Results) -> Iterator[list[str]]:
    for row, samples in results:
        title = row.title
        for check in row.checks:
            if summary := evaluate(check, samples or {}):
                yield [
                    title,
                    f"{check.label} / {check.base}" if check.base else check.label,
                    *cells(summary, "×" if check.base else row.unit),
                    verdict(summary.median, check.relation, check.target),
                    verdict(
                        summary.median, check.relation.replace("<", "≤"), check.aim
                    ),
                ]
                title = ""


def table(heading: list[str], lines: Iterable[list[str]]) -> str:
    if not (body := list(lines)):
        return ""
    widths = [max(map(len, column)) for column in zip(heading, *body, strict=True)]
    rule = ["-" * width for width in widths]
    padded = (map(str.ljust, line, widths) for line in [heading, rule, *body])
    return "".join(f"| {' | '.join(line)} |\n" for line in padded)


def section(title: str, about: str, results: Results) -> str:
    figures = table(
        ["Work", "Contender", "Median", "Spread", "Rounds"], figure_lines(results)
    )
    counted = table(
        ["Work", "Contender", "End", *counts.COLUMNS.values()], count_lines(results)
    )
    checks = table(
        ["Work", "Figure", "Median", "Spread", "Reach", "Aim"], check_lines(results)
    )
    return "\n".join(
        filter(None, [f"## {title}\n", f"{about}\n", figures, counted, checks])
    )
