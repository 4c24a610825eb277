"""Handing a run to a Kubeflow Pipelines server, and following it there."""

import io
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from kfp import Client
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from embryoflow.pipelines.engine.runs import Run, Submission
from embryoflow.pipelines.runners.kubeflow.pipeline import compile_pipeline
from embryoflow.pipelines.runners.kubeflow.settings import Cluster
from embryoflow.pipelines.runners.runner import SiteSettings
from embryoflow.shared.certificates import trusted_authorities
from embryoflow.shared.errors import EmbryoflowError

TOKEN = "KFP_TOKEN"
ENDS = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
SECONDS_BETWEEN_LOOKS = 5


@contextmanager
def connected(cluster: Cluster) -> Iterator[Client]:
    """Yields a client that prints nothing, and puts its errors in the user's words."""
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning), redirect_stdout(io.StringIO()):
            token, ca = os.environ.get(TOKEN), trusted_authorities()
            yield Client(cluster.host, namespace=cluster.namespace, existing_token=token, ssl_ca_cert=ca)
    except ApiException as error:
        remedy = f" Set {TOKEN} to a token for the namespace {cluster.namespace}." if error.status in (401, 403) else ""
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


def wait(submission: Submission, cluster: Cluster, after_each_look: Callable[[], None]) -> str:
    """Polls the run until it ends, and returns its last state."""
    while True:
        with connected(cluster) as client:
            state = client.get_run(submission.id).state
        after_each_look()
        if state in ENDS:
            return state
        time.sleep(SECONDS_BETWEEN_LOOKS)
