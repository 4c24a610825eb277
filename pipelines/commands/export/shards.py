"""The output of a component that a run may have divided among several steps."""

from embryoflow.pipelines.engine.runs import Run
from embryoflow.shared.storage.artifact import Artifact


def of_all_shards(run: Run, component: str, output: str) -> Artifact:
    return run.artifact(tuple(node.name for node in run.plan.nodes if node.component == component), output)
