"""A finished run's report and metrics, in the form that Kubeflow's UI shows."""

import csv
import json
from pathlib import Path

from embryoflow.pipelines.engine.runs import Run


def write_outputs(run: Run, report: Path, executor_input: str) -> None:
    executor_output = Path(json.loads(executor_input)["outputs"]["outputFile"])
    rows = csv.DictReader(run.artifact(("evaluate",), "metrics").read().decode().splitlines())
    metrics = {
        " / ".join(row[key] for key in ("task", "model", "cohort", "metric")): float(row["value"])
        for row in rows
        if row["subgroup"] == "all" and row["value"]
    }
    outputs = {"artifacts": {"metrics": {"artifacts": [{"metadata": metrics}]}}}
    files = {report: run.artifact(("evaluate",), "report").read(), executor_output: json.dumps(outputs).encode()}
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
