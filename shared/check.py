"""The contract of a component's `check.py`: what it can tell before the run, quickly and without writing anything."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from embryoflow.shared.data.text import strip_prefix
from embryoflow.shared.errors import Problems
from embryoflow.shared.settings import Settings
from embryoflow.shared.storage.artifact import Artifact
from embryoflow.shared.storage.store import Store

Outputs = dict[str, pd.DataFrame]  # as much of a step's own outputs as later checks need


class NotKnownYet(Exception):
    """A check needs an input that only the run will make, or whose own check has failed."""


@dataclass
class Findings:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    left_out: list[tuple[str, str, int, str]] = field(default_factory=list)  # what, why, how many, and examples
    problems: Problems = field(default_factory=Problems)
    evidence: list[str] = field(default_factory=list)  # of who is who
    steps: dict[str, bool] = field(default_factory=dict)  # whether each is cached

    def leave_out(self, table: pd.DataFrame) -> None:
        """Counts rows of `subject`, `reason` and `item`."""
        for (subject, reason), items in table.groupby(["subject", "reason"])["item"]:
            self.left_out.append((subject, reason, len(items), "; ".join(items[:2])))


@dataclass(frozen=True)
class Check[S: Settings]:
    """A step before it runs. Its inputs are what earlier checks returned, or else finished outputs and weights."""

    name: str
    settings: S
    inputs: Mapping[str, pd.DataFrame | Artifact | None]
    store: Store
    findings: Findings
    reads_pictures: bool  # whether a small study's pictures are worth the wait
    secret: str | None

    def table(self, alias: str) -> pd.DataFrame:
        if not isinstance(table := self.inputs[alias], pd.DataFrame):
            raise NotKnownYet(alias)
        return table

    def artifact(self, alias: str) -> Artifact:
        if not isinstance(artifact := self.inputs[alias], Artifact):
            raise NotKnownYet(alias)
        return artifact

    def named(self, prefix: str) -> dict[str, str]:
        """Returns the aliases of the inputs called `prefix/NAME`, by NAME."""
        return strip_prefix(f"{prefix}/", {alias: alias for alias in self.inputs})
