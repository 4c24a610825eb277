"""The operations that need no store: starting a recipe, cropping, scoring and comparing."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    pass


def _stated(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, (), [])}
