"""smooth: rounds B, D and F of Erlich et al., which integrate an embryo's frame scores over time."""

from embryoflow.shared.settings import Settings, Share
from embryoflow.shared.step import Component


class SmoothSettings(Settings):
    task_name: str
    frame_model: str | None = None  # what the predictions call the round before this one
    model_name: str
    alpha: Share | None = None  # by default it is chosen on validation
    hours: tuple[float, float] = (30, 120)
    test_hours: float = 114
    covariates: tuple[str, ...] = ()


COMPONENT = Component(SmoothSettings, revision=2)
