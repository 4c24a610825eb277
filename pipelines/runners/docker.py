"""Steps in Docker containers. Run as a module, it sees one container through.

kfp's own DockerRunner can report a failed container as a success, pulls any image that it lacks, and leaves
containers running when it is interrupted. So kfp starts this module, and this module starts the container.
"""

import os
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from docker.client import DockerClient
from docker.errors import APIError, DockerException, ImageNotFound
from docker.types import DeviceRequest, Mount

from embryoflow.pipelines.config.site import SECONDS_TO_STOP, Docker, Site
from embryoflow.pipelines.engine.execute import image_of
from embryoflow.pipelines.engine.runs import Run, step_arguments
from embryoflow.pipelines.graph import Node, component_of
from embryoflow.pipelines.runners import watchdog
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.artifact import Record
from embryoflow.shared.storage.store import CA_FILE, CREDENTIALS, S3, SESSION_TOKEN


class Container(Record):
    """It holds no credential: those go from this process's environment to the container's."""

    engine: Docker
    image: str
    command: list[str]
    gpus: bool
    reads: list[str]
    writes: list[str]


def _client(engine: Docker) -> DockerClient:
    try:
        return DockerClient(engine.host)
    except DockerException as error:
        raise EmbryoflowError(f"No Docker engine answers at {engine.host}. Is it running?\n{error}") from error


def require_images(engine: Docker, images: set[str]) -> None:
    with closing(_client(engine)) as client:
        for image in sorted(images):
            try:
                client.images.get(image)
            except ImageNotFound as error:
                raise EmbryoflowError(
                    f"The Docker engine has no image {image}. Build it with `make images`, or pull it."
                ) from error


def command(run: Run, node: Node, site: Site, paths: list[str]) -> list[str]:
    """Python's arguments for one step's container. The paths are mounted read-only, where they are here."""
    assert site.docker
    mounted = {path for path in (*paths, *site.docker.mounts, os.environ.get(CA_FILE)) if path and Path(path).exists()}
    container = Container(
        engine=site.docker,
        image=image_of(node, site),
        command=["embryoflow", *step_arguments(node.name, run.id, run.store)],
        gpus=site.docker.gpus and component_of(node).image == "torch",
        reads=sorted(str(Path(path).absolute()) for path in mounted),
        writes=[] if run.store.root.startswith(S3) else [run.store.root],
    )
    return ["-m", __name__, container.model_dump_json()]


def _stop(container: Any) -> None:
    """Again and again, since a container's first process ignores a signal until it has set a handler."""
    with suppress(APIError):  # which says that it is not running
        for _ in range(SECONDS_TO_STOP):
            container.kill("SIGTERM")
            time.sleep(1)


def see_through(wanted: Container) -> int:
    """Creates, starts, waits and removes, and returns the container's exit status."""
    engine, passed_on = wanted.engine, (*CREDENTIALS, SESSION_TOKEN, CA_FILE, "OMP_NUM_THREADS")
    container = _client(engine).containers.create(
        wanted.image,
        wanted.command,
        environment={name: os.environ[name] for name in passed_on if name in os.environ},
        mounts=[Mount(path, path, "bind", read_only=path in wanted.reads) for path in wanted.reads + wanted.writes],
        user=engine.user or f"{os.getuid()}:{os.getgid()}",
        group_add=[str(group) for group in os.getgroups()],
        device_requests=[DeviceRequest(count=-1, capabilities=[["gpu"]])] if wanted.gpus else None,
        shm_size=engine.shared_memory,
        network_mode=engine.network,
    )
    try:
        output = container.attach(stream=True, logs=True)
        container.start()
        for chunk in output:
            os.write(1, chunk)
        status = container.wait()["StatusCode"]
        container.reload()
        if status:
            memory = ", out of memory" if container.attrs["State"]["OOMKilled"] else ""
            print(f"The container ended with status {status}{memory}.")
        return status
    finally:
        _stop(container)
        container.remove(force=True)


if __name__ == "__main__":
    watchdog.attach()
    with suppress(KeyboardInterrupt):
        try:
            sys.exit(see_through(Container.model_validate_json(sys.argv[1])))
        except (DockerException, EmbryoflowError) as error:
            sys.exit(f"Docker could not run the step: {error}")
    sys.exit(130)
