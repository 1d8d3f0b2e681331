"""Another build of the plugin, or other options, wherever ours runs."""

from dataclasses import dataclass, replace
from pathlib import Path

from rig import Figures, Rig, Run


@dataclass(frozen=True)
class Variant:
    plugin: Path | None = None
    # Each is NAME=VALUE for both ends, or has "client." or "server." in front.
    options: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ",".join([*([str(self.plugin)] if self.plugin else []), *self.options])


@dataclass(frozen=True)
class Varied:
    run: Run
    variant: Variant

    def measure(self, rig: Rig) -> Figures:
        plugin = self.variant.plugin or rig.plugin
        options = rig.options + self.variant.options
        return self.run.measure(replace(rig, plugin=plugin, options=options))
