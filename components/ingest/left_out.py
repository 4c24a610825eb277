"""The list of files, rows and embryos that are not used, and why."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd


@dataclass
class LeftOut:
    rows: list[tuple[str, str, str]] = field(default_factory=list)

    def add(self, subject: str, reason: str, items: Iterable[str]) -> None:
        self.rows += [(subject, reason, item) for item in items]

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=["subject", "reason", "item"], dtype="str")
