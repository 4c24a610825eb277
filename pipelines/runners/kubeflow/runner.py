"""Steps as pods on a Kubeflow cluster."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from embryoflow.pipelines.engine.console import RunConsole
from embryoflow.pipelines.engine.runs import Plan, Run, Submission
from embryoflow.pipelines.graph import Node
from embryoflow.pipelines.runners.kubeflow.settings import Cluster
from embryoflow.pipelines.runners.runner import Runner, SiteSettings
from embryoflow.shared.errors import Detached, EmbryoflowError, Problems
from embryoflow.shared.storage.common import CREDENTIALS, S3
from embryoflow.shared.storage.store import Store

LOOPBACK = ("localhost", "127.", "::1")


class Kubeflow(Cluster, Runner):
    spans_nodes = True

    def _mount_of(self, path: str) -> str | None:
        return next((mount for mount in self.volumes.values() if Path(path).is_relative_to(mount)), None)

    def require_visible(self, paths: Sequence[str], site: SiteSettings) -> None:
        store, problems = self.store_for_pods(site), Problems()
        for path in (store.root, *paths):
            if not path.startswith(S3) and not self._mount_of(path):
                problems.append(
                    f"The cluster cannot see {path}. "
                    "Use an s3:// location, or a folder on a claim in `kubeflow.volumes`."
                )
        if any(path.startswith(S3) for path in (store.root, *paths)):
            if not store.endpoint or str(urlsplit(store.endpoint).hostname).startswith(LOOPBACK):
                problems.append(
                    f"Pods cannot reach the S3 server at {store.endpoint or 'no address'}. "
                    "Set `kubeflow.endpoint` to its address inside the cluster."
                )
            if not (self.credentials or site.s3.role):
                problems.append(
                    f"Set `kubeflow.credentials` to the Secret that holds {' and '.join(CREDENTIALS)}, "
                    "or `s3.role = true` if the pods' service account has a role."
                )
        problems.raise_any()

    def is_visible_here(self, paths: Sequence[str]) -> bool:
        return all(Path(mount).exists() for mount in map(self._mount_of, paths) if mount)

    def prepare(self, plan: Plan, pending: Sequence[Node], site: SiteSettings, store: Store) -> Plan:
        return plan.with_stored_weights(store)

    def submit(self, run: Run, site: SiteSettings, console: RunConsole, name: str | None = None) -> Submission:
        """Hands the pending steps to the cluster. `name` is for Kubeflow's UI."""
        from embryoflow.pipelines.runners.kubeflow import client

        try:
            submission = client.submit(run, self, site, name)
        except EmbryoflowError as error:
            run.end(str(error))
            raise
        run.submitted(submission)
        console.say(f"Run {run.id} is at {submission.url}")
        return submission

    def execute(self, run: Run, site: SiteSettings, console: RunConsole) -> str:
        from embryoflow.pipelines.runners.kubeflow import client

        submission = run.submission() or self.submit(run, site, console)
        try:
            state = client.wait(submission, self, console)
        except (EmbryoflowError, KeyboardInterrupt) as error:
            going_on = (
                f"Run {run.id} goes on without this command: `embryoflow show` follows it, and Kubeflow stops it."
            )
            raise Detached(*error.args, going_on) from None
        failed = client.pods_command(submission, self, "get pods --field-selector status.phase=Failed")
        return f"Kubeflow says {state}: {submission.url}\nRead the logs of: {failed}"
