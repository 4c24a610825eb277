"""One Docker container, from its creation to its removal.

kfp's own DockerRunner can report a failed container as a success, pulls any image that it lacks, and leaves
containers running when it is interrupted, so it is not used.
"""

import os
import sys
import time
from contextlib import closing, suppress
from typing import Any

from docker.client import DockerClient
from docker.errors import APIError, DockerException, ImageNotFound
from docker.types import DeviceRequest, Mount

from embryoflow.pipelines.runners.runner import SECONDS_TO_STOP
from embryoflow.shared.certificates import CA_FILE
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.settings import GPUS_GIVEN
from embryoflow.shared.storage.artifact import Record
from embryoflow.shared.storage.common import CREDENTIALS, SESSION_TOKEN


class Container(Record):
    """A container to run. It holds no credential: those go from this process's environment to its own."""

    host: str
    user: str | None
    shared_memory: str
    network: str
    image: str
    command: list[str]
    gpus: bool
    reads: list[str]
    writes: list[str]


def _client(host: str) -> DockerClient:
    try:
        return DockerClient(host)
    except DockerException as error:
        raise EmbryoflowError(f"No Docker engine answers at {host}. Is it running?\n{error}") from error


def require_images(host: str, images: set[str]) -> None:
    with closing(_client(host)) as client:
        for image in sorted(images):
            try:
                client.images.get(image)
            except ImageNotFound as error:
                raise EmbryoflowError(
                    f"The Docker engine has no image {image}. Build it with `make images`, or pull it."
                ) from error


def _stop(container: Any) -> None:
    """Sends SIGTERM again and again, since a container's first process ignores a signal until it has set a handler."""
    with suppress(APIError):  # which says that it is not running
        for _ in range(SECONDS_TO_STOP):
            container.kill("SIGTERM")
            time.sleep(1)


def run_container(wanted: Container) -> int:
    """Creates, starts, awaits and removes the container, and returns its exit status."""
    passed_on = (*CREDENTIALS, SESSION_TOKEN, CA_FILE, "OMP_NUM_THREADS")
    environment = {name: os.environ[name] for name in passed_on if name in os.environ}
    container = _client(wanted.host).containers.create(
        wanted.image,
        wanted.command,
        environment=environment | ({GPUS_GIVEN: "1"} if wanted.gpus else {}),
        mounts=[Mount(path, path, "bind", read_only=path in wanted.reads) for path in wanted.reads + wanted.writes],
        user=wanted.user or f"{os.getuid()}:{os.getgid()}",
        group_add=[str(group) for group in os.getgroups()],
        device_requests=[DeviceRequest(count=-1, capabilities=[["gpu"]])] if wanted.gpus else None,
        shm_size=wanted.shared_memory,
        network_mode=wanted.network,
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


def main(container: str) -> None:
    with suppress(KeyboardInterrupt):
        try:
            sys.exit(run_container(Container.model_validate_json(container)))
        except (DockerException, EmbryoflowError) as error:
            sys.exit(f"Docker could not run the step: {error}")
    sys.exit(130)
