"""smooth: rounds B, D and F of Erlich et al., which integrate an embryo's frame scores over time."""

from typing import Annotated

from pydantic import Field

from embryoflow.shared.settings import Settings
from embryoflow.shared.step import Component

Alpha = Annotated[float, Field(gt=0, le=1)]


class SmoothSettings(Settings):
    task_name: str
    frame_model: str  # what the predictions call the round before this one
    model_name: str
    alpha: Alpha = 0.05
    hours: tuple[float, float] = (30, 120)
    test_hours: float = 114
    covariates: tuple[str, ...] = ()


COMPONENT = Component(SmoothSettings)
