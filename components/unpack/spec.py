"""unpack: a source's videos as JPEG frames, apart from ingest so that editing the sheet does not repeat it."""

from embryoflow.shared.settings import Settings
from embryoflow.shared.step import Component


class UnpackSettings(Settings):
    videos: str


COMPONENT = Component(UnpackSettings, revision=2, fingerprint=lambda settings, store: store.stamp(settings.videos))
