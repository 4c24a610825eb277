"""Docker's images in a node's containerd, as hard links. `docker save` would copy 8 GB three times, for minutes."""

import hashlib
import json
import re
import shutil
from functools import partial

from tests.support import write

OCI = "application/vnd.oci.image"


def digest(text):
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def add_blob(layout, kind, content):
    """Writes JSON into an OCI layout, and returns its descriptor."""
    text = json.dumps(content)
    write(layout / "blobs" / digest(text).replace(":", "/"), text)
    return {"mediaType": f"{OCI}.{kind}.v1+json", "digest": digest(text), "size": len(text)}


def add_manifest(layout, image):
    """It lists no layer to fetch: containerd finds unpacked layers by the digests in the configuration."""
    rootfs = {"type": "layers", "diff_ids": image["RootFS"]["Layers"]}
    platform = {"architecture": image["Architecture"], "os": image["Os"]}
    config = add_blob(layout, "config", platform | {"config": image["Config"], "rootfs": rootfs})
    manifest = add_blob(layout, "manifest", {"schemaVersion": 2, "config": config, "layers": []})
    return manifest | {"annotations": {"io.containerd.image.name": f"docker.io/library/{image['RepoTags'][0]}"}}


def layers_of(image):
    """Yields each layer's chain id, that of the layer below it, and its folder, from the lowest up."""
    overlay = image["GraphDriver"]["Data"]
    folders = [overlay["UpperDir"], *filter(None, overlay.get("LowerDir", "").split(":"))]
    below = ""
    for layer, folder in zip(image["RootFS"]["Layers"], reversed(folders), strict=True):
        chain = digest(f"{below} {layer}") if below else layer
        yield chain, below, folder
        below = chain


def link_images(engine, node, names):
    """`node` is the folder of `tests/one-node`."""
    ctr = partial(engine, "ctr", "--address", node / "containerd.sock", "--namespace", "k8s.io")
    images = json.loads(engine("docker", "image", "inspect", *names))
    for chain, below, folder in dict.fromkeys(layer for image in images for layer in layers_of(image)):
        ctr("snapshots", "prepare", "linking", below)
        mounts = ctr("snapshots", "mounts", "/unused", "linking")
        snapshot = re.search(r"(?:upperdir=|-t bind )([^ ,]+)", mounts)[1]
        engine("cp", "--archive", "--link", f"{folder}/.", snapshot)
        ctr("snapshots", "commit", chain, "linking")
    layout = node / "images"
    manifests = [add_manifest(layout, image) for image in images]
    write(layout / "index.json", json.dumps({"schemaVersion": 2, "manifests": manifests}))
    write(layout / "oci-layout", json.dumps({"imageLayoutVersion": "1.0.0"}))
    ctr("images", "import", "--no-unpack", shutil.make_archive(layout, "tar", layout))
