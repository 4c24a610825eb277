"""A stand-in for a Kubeflow Pipelines server. It holds each pipeline to KFP's protos, and runs its commands."""

import json
import os
import subprocess
from contextlib import contextmanager
from graphlib import TopologicalSorter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple
from urllib.parse import urlsplit

import yaml
from google.protobuf.json_format import ParseDict
from kfp import dsl
from kfp.kubernetes.kubernetes_executor_config_pb2 import KubernetesExecutorConfig
from kfp.pipeline_spec.pipeline_spec_pb2 import ExecutorOutput, PipelineSpec, PlatformSpec

from tests.servers import CREDENTIALS
from tests.support import EMBRYOFLOW

TOKEN = "a-token-for-tests"
SECRETS = {"embryoflow-s3": CREDENTIALS}
INSIDE = "http://minio.storage.invalid:9000"  # the pods' name for the store; the stand-in puts the real one


class Task(NamedTuple):
    container: dict
    kubernetes: dict
    needs: set
    retries: int
    run: str

    def arguments(self, job, folder):
        """As KFP's backend has them: it knows few placeholders, and its job's id only as a whole parameter."""
        placeholders = {
            "{{$.inputs.parameters['run']}}": job if self.run == dsl.PIPELINE_JOB_ID_PLACEHOLDER else self.run,
            "{{$.outputs.artifacts['report'].path}}": str(folder / "outputs/report"),
            "{{$}}": json.dumps({"outputs": {"outputFile": str(folder / "outputs/executor.json")}}),
        }
        filled = [placeholders.get(argument, argument) for argument in self.container["args"]]
        assert not any("$" in argument for argument in filled)
        return filled


def tasks_of(spec, platform=None):
    ParseDict(spec, PipelineSpec())
    ParseDict(platform or {}, PlatformSpec())
    settings = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"] if platform else {}
    found, tasks = {}, spec["root"]["dag"]["tasks"]
    for task in tasks.values():
        assert not task["cachingOptions"]
        label = spec["components"][task["componentRef"]["name"]]["executorLabel"]
        ParseDict(settings.get(label, {}), KubernetesExecutorConfig())
        found[task["taskInfo"]["name"]] = Task(
            spec["deploymentSpec"]["executors"][label]["container"],
            settings.get(label, {}),
            {tasks[name]["taskInfo"]["name"] for name in task.get("dependentTasks", ())},
            task.get("retryPolicy", {}).get("maxRetryCount", 0),
            task["inputs"]["parameters"]["run"]["runtimeValue"]["constant"],
        )
    return found


def compiled(path):
    return tasks_of(*yaml.safe_load_all(path.read_text()))


def run_tasks(tasks, folder, endpoint=INSIDE):
    """Each with only the credentials that it asks for, and with no model hub. True if all ended well."""
    for name in TopologicalSorter({name: task.needs for name, task in tasks.items()}).static_order():
        arguments = [argument.replace(INSIDE, endpoint) for argument in tasks[name].arguments("job-1", folder)]
        environment = {key: value for key, value in os.environ.items() if key not in CREDENTIALS}
        for secret in tasks[name].kubernetes.get("secretAsEnv", ()):
            environment |= {it["envVar"]: SECRETS[secret["secretName"]][it["secretKey"]] for it in secret["keyToEnv"]}
        if subprocess.run([*EMBRYOFLOW, *arguments], cwd=folder, env=environment | {"HF_HUB_OFFLINE": "1"}).returncode:
            return False
    return True


def metrics_shown(folder):
    output = ParseDict(json.loads((folder / "outputs/executor.json").read_text()), ExecutorOutput())
    return dict(output.artifacts["metrics"].artifacts[0].metadata)


class Handler(BaseHTTPRequestHandler):
    def answer(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def handle_call(self):
        server, path = self.server, urlsplit(self.path).path.removeprefix("/pipeline/apis/v2beta1/")
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer({"message": "who are you?"}, 401)
        match self.command, path.split("/"):
            case "GET", ["healthz"]:
                return self.answer({"multi_user": True})
            case "GET", ["experiments"]:
                return self.answer({"experiments": server.experiments})
            case "POST", ["experiments"]:
                server.experiments.append(body | {"experiment_id": "experiment-1"})
                return self.answer(server.experiments[-1])
            case "POST", ["runs"]:
                spec = body["pipeline_spec"]
                server.runs.append(body | {"tasks": tasks_of(spec["pipeline_spec"], spec["platform_spec"])})
                return self.answer({"run_id": str(len(server.runs) - 1), "state": "PENDING"})
            case "GET", ["runs", number]:
                succeeded = run_tasks(server.runs[int(number)]["tasks"], server.folder, server.endpoint)
                return self.answer({"run_id": number, "state": "SUCCEEDED" if succeeded else "FAILED"})
        return self.answer({}, 404)

    do_GET = do_POST = handle_call

    def log_message(self, *_):
        pass


@contextmanager
def pipelines_server(folder, endpoint):
    """A run's tasks are run when its state is asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.experiments, server.runs, server.folder, server.endpoint = [], [], folder, endpoint
        server.host = f"http://127.0.0.1:{server.server_port}/pipeline"
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
