"""crop: a square grey JPEG around the embryo in every frame."""

from embryoflow.shared.settings import Cropping
from embryoflow.shared.step import Component, Sharded


class CropSettings(Cropping, Sharded):
    pass


COMPONENT = Component(CropSettings, image="torch", revision=2)
