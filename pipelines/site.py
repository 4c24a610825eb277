"""A site says where to run."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from embryoflow.pipelines.files import anchored, read_toml, validated
from embryoflow.shared.settings import Resources, Settings
from embryoflow.shared.store import Store


class Images(Settings):
    light: str = "embryoflow:light"
    torch: str = "embryoflow:torch"


class Site(Settings):
    store: str = ".embryoflow"
    endpoint: Annotated[str, Field(pattern=r"^https?://[^/@]+/?$")] | None = None
    resources: Resources = Resources()
    images: Images = Images()

    def open_store(self) -> Store:
        return Store(anchored(self.store, Path.cwd()).rstrip("/"), self.endpoint)


def load_site(path: Path | None) -> Site:
    """A store that the file names is relative to the file; the default one is in the working folder."""
    if path is None:
        return Site()
    site = validated(Site, read_toml(path), path.name)
    return (
        site.model_copy(update={"store": anchored(site.store, path.parent)})
        if "store" in site.model_fields_set
        else site
    )
