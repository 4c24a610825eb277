"""A step on several nodes: what the launcher's pod does, and what each node's does."""

import os
import signal
import subprocess
from functools import lru_cache

from embryoflow.pipelines.engine.cache import KeyedStep, reuse
from embryoflow.pipelines.engine.execute import record_status
from embryoflow.pipelines.engine.runs import Run, StepStatus, step_arguments
from embryoflow.pipelines.runners.kubeflow.job_template import JobTemplate
from embryoflow.pipelines.runners.kubeflow.settings import POD_NAME
from embryoflow.pipelines.runners.kubeflow.trainjob import JobFailed, TrainJob
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.progress import Progress
from embryoflow.shared.storage.artifact import digest


def _with_cause(run: Run, step: str, failure: JobFailed) -> EmbryoflowError:
    """Keeps the pods' logs, and records the first rank's own error with what Kubernetes saw."""
    print(failure.log, flush=True)
    run.store.write(log := f"runs/{run.id}/logs/{os.environ[POD_NAME]}.txt", failure.log.encode())
    status = run.status(step)
    own = [status.error] if status and status.error else []
    error = EmbryoflowError(*own, *failure.problems, f"Its pods' logs are in {run.store.locate(log)}")
    if not (status and status.manifest):
        run.record(step, StepStatus(status="failed", error=str(error)))
    return error


def run_on_nodes(run: Run, keyed: KeyedStep, template_json: str) -> None:
    step, template = keyed.node.name, JobTemplate.model_validate_json(template_json)
    # Named for the work and not for the run, so that two jobs never write one checkpoint.
    job = TrainJob(template.namespace, f"embryoflow-{digest([run.store.root, keyed.key])[:16]}")
    arguments = [*step_arguments(step, run.id, run.store), "--node-of", job.namespace, job.name]

    @lru_cache(maxsize=1)  # so that it never says one thing twice in a row
    def tell(note: str) -> None:
        print(note, flush=True)
        run.report_progress(step, Progress(label=step, note=note))

    def is_done() -> bool:
        return bool(run.manifest(step) or reuse(run, keyed))

    with record_status(run, keyed.node):
        try:
            job.run(template, arguments, os.environ[POD_NAME], tell, is_done)
        except JobFailed as failure:
            raise _with_cause(run, step, failure) from None
        if not run.manifest(step):
            raise EmbryoflowError("The TrainJob ended well, but wrote no result. Does it use the same store?")


def run_node(namespace: str, job: str, torchrun: list[str]) -> int:
    """Runs torchrun, and watches the launcher meanwhile: ranks start only once every node is there."""
    TrainJob(namespace, job).end_with_launcher()
    with subprocess.Popen(torchrun) as process:
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        return process.wait()
