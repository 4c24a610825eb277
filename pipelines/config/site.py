"""A site says where to run."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from embryoflow.pipelines.config.toml import read_toml, resolve_path, validate
from embryoflow.pipelines.runners.docker import Docker
from embryoflow.pipelines.runners.kubeflow.runner import Kubeflow
from embryoflow.pipelines.runners.local import Local
from embryoflow.pipelines.runners.runner import Runner, SiteSettings


class Site(SiteSettings):
    """A site's settings, and the table of at most one runner. With none, steps run in processes on this machine."""

    docker: Docker | None = None
    kubeflow: Kubeflow | None = None

    @property
    def runner(self) -> Runner:
        return next((table for _, table in self if isinstance(table, Runner)), Local())

    @model_validator(mode="after")
    def _has_one_runner(self) -> Self:
        if len(tables := [f"[{name}]" for name, table in self if isinstance(table, Runner)]) > 1:
            raise ValueError(f"A site has {' or '.join(tables)}, not both.")
        if self.resources.nodes > 1 and not self.runner.spans_nodes:
            raise ValueError("`resources.nodes` above 1 needs a [kubeflow] table.")
        return self


def load_site(path: Path | None) -> Site:
    """Reads a site. A store that the file names is relative to the file, and the default to the working folder."""
    if path is None:
        return Site()
    site = validate(Site, read_toml(path), path.name)
    if "store" in site.model_fields_set:
        return site.model_copy(update={"store": resolve_path(site.store, path.parent)})
    return site
