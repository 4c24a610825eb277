"""normalize: each frame's brightness gain and offset, its checksum and sketch, and whether it holds a picture."""

from embryoflow.shared.step import Component, Sharded

COMPONENT = Component(Sharded, revision=2)
