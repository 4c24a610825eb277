"""The two container images, which are tagged with the version of the code in them."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

from embryoflow import components, pipelines, shared
from embryoflow.pipelines.graph import Node, component_of
from embryoflow.shared.settings import Settings

SOURCE_SUFFIXES = (".py", ".html", ".safetensors")


@cache
def code_version() -> str:
    """Returns the release and a digest of the source, so that no node takes an image that it holds for a newer one."""
    source = hashlib.sha256()
    for package in (components, pipelines, shared):
        for path in sorted(Path(package.__path__[0]).rglob("*")):
            if path.suffix in SOURCE_SUFFIXES:
                source.update(path.read_bytes())
    return f"{metadata.version('embryoflow')}-{source.hexdigest()[:8]}"


class Images(Settings):
    """The keys of a site's [images] table."""

    light: str = "embryoflow:{version}-light"
    torch: str = "embryoflow:{version}-torch"

    def named(self, kind: str) -> str:
        return getattr(self, kind).replace("{version}", code_version())

    def of(self, node: Node) -> str:
        return self.named(component_of(node).image)
