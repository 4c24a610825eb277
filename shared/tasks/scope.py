"""Which embryos a task or rounds take, and the subgroups that their results are divided into.

These keys are not those of a `Task`, so they reach no model's settings, and `score` needs none of their columns.
"""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, Discriminator, Tag

from embryoflow.shared.data.sheets import text_of
from embryoflow.shared.linear.covariates import Covariates
from embryoflow.shared.settings import OneOrMore, Settings, refuse_unknown_keys

Range = dict[str, float]  # `from` and `to`, which are both included


def limits(span: Range) -> tuple[float, float]:
    return span.get("from", -math.inf), span.get("to", math.inf)


def _checked(span: Range) -> Range:
    refuse_unknown_keys(span, ("from", "to"))
    least, most = limits(span)
    if not span or least > most:
        raise ValueError("A range has `from`, `to` or both, and `from` is the lower.")
    return span


def _form(condition: object) -> Literal["[range]", "[values]"]:
    """Tells the two apart, so that an error is only of the one that was meant. Errors omit a name in brackets."""
    return "[range]" if isinstance(condition, dict) else "[values]"


Condition = Annotated[
    Annotated[OneOrMore[str], Tag("[values]")] | Annotated[Range, AfterValidator(_checked), Tag("[range]")],
    Discriminator(_form),
]


def in_words(condition: Condition) -> str:
    """Returns "5 or 6", "30 to 37", "30 or more" or "37 or less"."""
    if not isinstance(condition, dict):
        return " or ".join(condition)
    least, most = map(text_of, limits(condition))
    if "to" not in condition:
        return f"{least} or more"
    return f"{least} to {most}" if "from" in condition else f"{most} or less"


class Scope(Settings):
    subgroups: Covariates = ()
    where: dict[str, Condition] = {}

    @property
    def scope_names(self) -> list[str]:
        return [*self.subgroups, *self.where]

    @property
    def where_in_words(self) -> str:
        """Such as: "Day" is 5 or 6, and "oocyte age" is 30 to 37."""
        return ", and ".join(f'"{name}" is {in_words(condition)}' for name, condition in self.where.items())
