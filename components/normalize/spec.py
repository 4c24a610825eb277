"""normalize: each frame's brightness gain and offset, its checksum, and whether it can be read at all."""

from embryoflow.shared.step import Component, Sharded

COMPONENT = Component(Sharded)
