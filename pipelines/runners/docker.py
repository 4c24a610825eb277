"""Steps in Docker containers on this machine."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from embryoflow.pipelines.engine.console import RunConsole
from embryoflow.pipelines.engine.planning import recipe_of
from embryoflow.pipelines.engine.runs import Plan, Run, step_arguments
from embryoflow.pipelines.graph import Node, component_of
from embryoflow.pipelines.runners.launcher import Call
from embryoflow.pipelines.runners.local import run_in_order
from embryoflow.pipelines.runners.runner import AbsolutePath, Runner, SiteSettings
from embryoflow.shared.certificates import CA_FILE
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.common import S3
from embryoflow.shared.storage.store import Store


class Docker(Runner):
    host: Annotated[str, Field(pattern=r"^unix://")]  # of this machine, since its folders are mounted
    gpus: bool = False
    shared_memory: Annotated[str, Field(pattern=r"^\d+[kmg]$")] = "8g"
    network: str = "host"
    user: str | None = None  # by default whoever runs the command
    mounts: tuple[AbsolutePath, ...] = ()  # besides the recipe's own paths, such as where its links lead

    def prepare(self, plan: Plan, pending: Sequence[Node], site: SiteSettings, store: Store) -> Plan:
        from embryoflow.pipelines.runners.container import require_images

        if site.s3.profile:
            raise EmbryoflowError(
                "A container cannot read `s3.profile`. Give it keys: `aws configure export-credentials --format env`."
            )
        require_images(self.host, {site.images.of(node) for node in pending})
        return plan.with_stored_weights(store)

    def execute(self, run: Run, site: SiteSettings, console: RunConsole) -> str:
        from embryoflow.pipelines.runners import container

        paths = (*recipe_of(run).outside_paths, *self.mounts, os.environ.get(CA_FILE))
        mounted = sorted({str(Path(path).absolute()) for path in paths if path and Path(path).exists()})
        calls = []
        for node in run.pending():
            wanted = container.Container(
                **self.model_dump(include={"host", "user", "shared_memory", "network"}),
                image=site.images.of(node),
                command=["embryoflow", *step_arguments(node.name, run.id, run.store)],
                gpus=self.gpus and component_of(node).image == "torch",
                reads=mounted,
                writes=[] if run.store.root.startswith(S3) else [run.store.root],
            )
            calls.append(Call(function=f"{container.__name__}:main", arguments=[wanted.model_dump_json()]))
        return run_in_order(calls, console)
