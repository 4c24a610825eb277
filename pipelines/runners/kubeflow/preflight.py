"""What a cluster's pods can see of a site and a recipe."""

from pathlib import Path
from urllib.parse import urlsplit

from embryoflow.pipelines.config.site import Kubeflow, Site
from embryoflow.shared.errors import Problems
from embryoflow.shared.storage.store import CREDENTIALS, S3, Store

LOOPBACK = ("localhost", "127.", "::1")


def store_for_pods(site: Site) -> Store:
    return Store(site.located_store.root, (site.kubeflow and site.kubeflow.endpoint) or site.endpoint)


def _mount_of(path: str, cluster: Kubeflow) -> str | None:
    return next((mount for mount in cluster.volumes.values() if Path(path).is_relative_to(mount)), None)


def seen_from_here(paths: list[str], site: Site) -> bool:
    """False if some lie on a volume that is not mounted on this machine."""
    mounts = [_mount_of(path, site.kubeflow) for path in paths] if site.kubeflow else []
    return all(Path(mount).exists() for mount in mounts if mount)


def require_visible(paths: list[str], site: Site) -> None:
    """Refuses what the site's cluster, if it has one, cannot see."""
    if not site.kubeflow:
        return
    store, problems = store_for_pods(site), Problems()
    for path in (store.root, *paths):
        if not path.startswith(S3) and not _mount_of(path, site.kubeflow):
            problems.append(
                f"The cluster cannot see {path}. Use an s3:// location, or a folder on a claim in `kubeflow.volumes`."
            )
    if any(path.startswith(S3) for path in (store.root, *paths)):
        if not store.endpoint or str(urlsplit(store.endpoint).hostname).startswith(LOOPBACK):
            problems.append(
                f"Pods cannot reach the S3 server at {store.endpoint or 'no address'}. "
                "Set `kubeflow.endpoint` to its address inside the cluster."
            )
        if not site.kubeflow.credentials:
            problems.append(f"Set `kubeflow.credentials` to the Secret that holds {' and '.join(CREDENTIALS)}.")
    problems.raise_any()
