"""Handing a run to a Kubeflow Pipelines server, and following it there."""

import io
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime, timedelta
from pathlib import Path

from kfp import Client
from kfp_server_api import ApiException, V2beta1Run
from urllib3.exceptions import HTTPError

from embryoflow.pipelines.engine.console import RunConsole
from embryoflow.pipelines.engine.runs import Run, Submission
from embryoflow.pipelines.runners.kubeflow.pipeline import compile_pipeline
from embryoflow.pipelines.runners.kubeflow.settings import Cluster
from embryoflow.pipelines.runners.runner import SiteSettings
from embryoflow.shared.certificates import trusted_authorities
from embryoflow.shared.errors import EmbryoflowError

TOKEN = "KFP_TOKEN"
ENDS = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
SECONDS_BETWEEN_LOOKS = 5
LONG_PENDING = timedelta(minutes=3)


@contextmanager
def connected(cluster: Cluster) -> Iterator[Client]:
    """Yields a client that prints nothing, and puts its errors in the user's words."""
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning), redirect_stdout(io.StringIO()):
            token, ca = os.environ.get(TOKEN), trusted_authorities()
            yield Client(cluster.host, namespace=cluster.namespace, existing_token=token, ssl_ca_cert=ca)
    except ApiException as error:
        remedy = f" Set {TOKEN} to a token for the namespace {cluster.namespace}." if error.status in (401, 403) else ""
        if "unknown field" in str(error.body):
            remedy = " It must be Kubeflow Pipelines 2.18 or later."
        raise EmbryoflowError(f"{cluster.host} answered {error.status} {error.reason}.{remedy}\n{error.body}") from None
    except (HTTPError, TimeoutError) as error:
        raise EmbryoflowError(f"Kubeflow Pipelines did not answer at {cluster.host}: {error}") from None


def submit(run: Run, cluster: Cluster, site: SiteSettings, name: str | None) -> Submission:
    with tempfile.TemporaryDirectory(prefix="embryoflow-") as folder, connected(cluster) as client:
        compile_pipeline(
            run.pending(), cluster, site, package := Path(folder, "pipeline.yaml"), run.title, run_id=run.id
        )
        experiment = client.create_experiment(cluster.experiment, namespace=cluster.namespace)
        started = client.run_pipeline(
            experiment.experiment_id,
            name or f"{run.title} {run.id}",
            str(package),
            service_account=cluster.service_account,
        )
    return Submission(id=started.run_id, url=f"{cluster.host.rstrip('/')}/#/runs/details/{started.run_id}")


def pods_command(submission: Submission, cluster: Cluster, verb: str) -> str:
    return f"kubectl -n {cluster.namespace} {verb} -l pipeline/runid={submission.id}"


def _is_stuck(run: V2beta1Run) -> bool:
    """Tells whether a pod has long been pending. KFP does not pass on why."""
    tasks = (run.run_details and run.run_details.task_details) or ()
    return any(it.state == "PENDING" and datetime.now(UTC) - it.start_time > LONG_PENDING for it in tasks)


def wait(submission: Submission, cluster: Cluster, console: RunConsole) -> str:
    """Polls the run until it ends, and returns its last state."""
    warned = False
    while True:
        with connected(cluster) as client:
            run = client.get_run(submission.id)
        console.refresh()
        if run.state in ENDS:
            return run.state
        if not warned and (warned := _is_stuck(run)):
            console.say(
                "A pod has not started after some minutes. It may wait for a node, or lack its image, Secret or claim: "
                + pods_command(submission, cluster, "describe pods")
            )
        time.sleep(SECONDS_BETWEEN_LOOKS)
