"""What the launcher's pod records of a step on several nodes."""

import os

from embryoflow.pipelines.engine.cache import KeyedStep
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
    arguments = [*step_arguments(step, run.id, run.store), "--rank-of", job.namespace, job.name]

    def tell(note: str) -> None:
        print(note, flush=True)
        run.report_progress(step, Progress(label=step, note=note))

    with record_status(run, keyed.node):
        try:
            job.run(template, arguments, os.environ[POD_NAME], tell)
        except JobFailed as failure:
            raise _with_cause(run, step, failure) from None
        if not run.manifest(step):
            raise EmbryoflowError("The TrainJob ended well, but wrote no result. Does it use the same store?")
