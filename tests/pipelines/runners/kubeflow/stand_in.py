"""A stand-in for Kubeflow Pipelines. It runs a pipeline's commands, under the rules of KFP 2.18 and Argo 4.1."""

import json
import os
import re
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
LARGEST_WORKFLOW, LONGEST_ARGUMENT = 2**20, 2**17
WEEK = 7 * 24 * 3600


class Task(NamedTuple):
    container: dict
    kubernetes: dict
    needs: set
    retry: dict
    run: str

    @property
    def steps(self):
        return self.container["args"][1 : self.container["args"].index("--run-id")]

    @property
    def attempts(self):
        """After a command fails. KFP's own policy retries only a lost pod, and a step is taken to last for days."""
        in_time = int(self.retry.get("backoffMaxDuration", "3600s").removesuffix("s")) > WEEK
        return 1 + self.retry.get("maxRetryCount", 0) * (in_time and self.retry.get("policy") == "POLICY_ALWAYS")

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


def size(value):
    return len(json.dumps(value, separators=(",", ":")))


def workflow_size(spec, platform):
    """Of the finished Workflow with its status compressed, from what KFP's compiler puts in it as quoted JSON."""
    tasks = spec["root"]["dag"]["tasks"]
    quoted = [spec["root"], tasks, spec["deploymentSpec"], platform or {}]
    edges = [name for task in tasks.values() for name in task.get("dependentTasks", ())]
    written = sum(size(json.dumps(part, separators=(",", ":"))) for part in quoted)
    return 12_000 + written + sum(len(name) + 14 for name in edges) + 3_700 * len(tasks)


def tasks_of(spec, platform=None):
    """By their names in the UI."""
    ParseDict(spec, PipelineSpec())
    ParseDict(platform or {}, PlatformSpec())
    assert workflow_size(spec, platform) < LARGEST_WORKFLOW, "workflow is longer than maximum allowed size"
    assert size(spec["root"]) < LONGEST_ARGUMENT, "argument list too long"
    settings = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"] if platform else {}
    found, tasks = {}, spec["root"]["dag"]["tasks"]
    for task in tasks.values():
        assert not task["cachingOptions"]
        label = spec["components"][task["componentRef"]["name"]]["executorLabel"]
        pod = ParseDict(settings.get(label, {}), KubernetesExecutorConfig())
        volumes = [it.pvc_name_parameter for it in pod.pvc_mount]
        volumes += [it.config_map_name_parameter for it in pod.config_map_as_volume]
        assert all(re.fullmatch("[-a-z0-9]{1,63}", it.runtime_value.constant.string_value) for it in volumes)
        found[task["taskInfo"]["name"]] = Task(
            spec["deploymentSpec"]["executors"][label]["container"],
            settings.get(label, {}),
            {tasks[name]["taskInfo"]["name"] for name in task.get("dependentTasks", ())},
            task.get("retryPolicy", {}),
            task["inputs"]["parameters"]["run"]["runtimeValue"]["constant"],
        )
    return found


def compiled(path):
    return tasks_of(*yaml.load_all(path.read_text(), yaml.CSafeLoader))


def in_process(task, folder, endpoint=INSIDE):
    """With only the credentials that it asks for, and with no model hub. True if it ended well."""
    arguments = [argument.replace(INSIDE, endpoint) for argument in task.arguments("job-1", folder)]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
    environment |= {it["name"]: it["value"] for it in task.container.get("env", ())}
    for secret in task.kubernetes.get("secretAsEnv", ()):
        held = SECRETS[secret["secretName"]]
        keys = [it for it in secret["keyToEnv"] if it["secretKey"] in held or not secret.get("optional")]
        environment |= {it["envVar"]: held[it["secretKey"]] for it in keys}
    environment |= {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run([*EMBRYOFLOW, *arguments], cwd=folder, env=environment).returncode == 0


def run_tasks(tasks, attempt):
    """True if all ended well."""
    order = TopologicalSorter({name: task.needs for name, task in tasks.items()}).static_order()
    return all(any(attempt(tasks[name]) for _ in range(tasks[name].attempts)) for name in order)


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
            case "GET", ["runs", number] if server.first_answers:
                return self.answer({"run_id": number} | server.first_answers.pop(0))
            case "GET", ["runs", number]:
                succeeded = run_tasks(server.runs[int(number)]["tasks"], server.attempt)
                return self.answer({"run_id": number, "state": "SUCCEEDED" if succeeded else "FAILED"})
        return self.answer({}, 404)

    do_GET = do_POST = handle_call

    def log_message(self, *_):
        pass


@contextmanager
def pipelines_server(attempt):
    """A run's tasks are run when its state is asked for. `attempt` runs one, and tells whether it ended well."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.experiments, server.runs, server.first_answers, server.attempt = [], [], [], attempt
        server.host = f"http://127.0.0.1:{server.server_port}/pipeline"
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
