"""A row: contenders that run in turn, and the checks made on their figures."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Self

from rig import Run
from variant import Variant, Varied

OURS = "ours"
# The group whose rows need a disk.
DISKS = "disks"


@dataclass(frozen=True)
class Check:
    """The figure `label`, divided by the figure `base` if there is one."""

    label: str
    base: str | None = None
    target: float | None = None
    aim: float | None = None
    relation: str = "≥"


@dataclass(frozen=True)
class Row:
    name: str  # starts with its transport
    group: str
    title: str
    runs: dict[str, Run]  # by label, whose first word names the contender
    checks: list[Check]
    unit: str = "IOPS"
    most_rounds: int | None = None
    kernel: str = "6.12"  # the guest's, for which its goals are set

    @property
    def on_rdma(self) -> bool:
        return self.name.startswith("rdma-")

    def rounds(self, wanted: int) -> int:
        return min(wanted, self.most_rounds or wanted)

    def contenders(self) -> list[str]:
        return list(dict.fromkeys(label.split()[0] for label in self.runs))

    def only(self, contenders: list[str]) -> Self:
        runs = {
            label: run
            for label, run in self.runs.items()
            if matches(label.split()[0], contenders)
        }
        return replace(self, runs=runs)

    def with_variant(self, name: str, variant: Variant) -> Self:
        """Add a variant wherever ours runs, and compare the two. One named "ours" replaces it."""

        def twin(label: str) -> str:
            return name + label.removeprefix(OURS) if label.startswith(OURS) else label

        labels = [label for label in self.runs if label.startswith(OURS)]
        runs = {twin(label): Varied(self.runs[label], variant) for label in labels}
        if name == OURS:
            return replace(self, runs={**self.runs, **runs})
        checks = [
            replace(
                check, label=twin(check.label), base=check.base and twin(check.base)
            )
            for check in self.checks
            if check.label.startswith(OURS)
        ]
        checks += [Check(twin(label), label) for label in labels]
        return replace(self, runs={**self.runs, **runs}, checks=self.checks + checks)


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
