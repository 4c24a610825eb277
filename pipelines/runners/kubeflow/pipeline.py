"""The graph as a Kubeflow pipeline of container components."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kfp import compiler, dsl, kubernetes

from embryoflow.pipelines.engine.runs import step_arguments
from embryoflow.pipelines.graph import Node, component_of
from embryoflow.pipelines.runners.kubeflow import trainjob
from embryoflow.pipelines.runners.kubeflow.settings import Cluster, Pod
from embryoflow.pipelines.runners.runner import SiteSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.common import CA_FILE, CREDENTIALS
from embryoflow.shared.storage.store import Store


def _literal(json: str) -> str:
    """Kubernetes would expand $(NAME) in an argument, and KFP its {{$...}}."""
    return json.replace("$", "\\u0024")


def _container(node: Node, image: str, store: Store, run_id: str, options: list[str]) -> dsl.PipelineTask:
    """Makes a step's task. The run's id is a parameter, since KFP fills in its job's id only there."""

    def step(run: str) -> dsl.ContainerSpec:
        return dsl.ContainerSpec(image, ["embryoflow"], [*step_arguments(node.name, run, store), *options])

    def with_results(run: str, report: dsl.Output[dsl.HTML], metrics: dsl.Output[dsl.Metrics]) -> dsl.ContainerSpec:
        outputs = ["--kfp-outputs", report.path, dsl.PIPELINE_TASK_EXECUTOR_INPUT_PLACEHOLDER]
        return dsl.ContainerSpec(image, ["embryoflow"], [*step_arguments(node.name, run, store), *options, *outputs])

    function: Any = with_results if node.component == "evaluate" else step
    function.__name__ = node.name
    return dsl.container_component(function)(run=run_id)


def _connect(task: dsl.PipelineTask, cluster: Cluster) -> None:
    if cluster.credentials:
        kubernetes.use_secret_as_env(task, cluster.credentials, {name: name for name in CREDENTIALS})
    if cluster.ca:
        kubernetes.use_config_map_as_volume(task, cluster.ca, str(trainjob.CA.parent))
        task.set_env_variable(CA_FILE, str(trainjob.CA))
    if cluster.pull_secrets:
        kubernetes.set_image_pull_secrets(task, list(cluster.pull_secrets))
    for claim, mount in cluster.volumes.items():
        kubernetes.mount_pvc(task, claim, mount)
    if cluster.retries:
        task.set_retry(cluster.retries, backoff_duration="30s")


def _place(task: dsl.PipelineTask, pod: Pod) -> None:
    if pod.cpus:
        task.set_cpu_request(f"{pod.cpus:g}")
    if pod.memory:
        task.set_memory_request(pod.memory)
    if pod.gpus:
        task.set_accelerator_type(trainjob.GPU).set_accelerator_limit(pod.gpus)
        kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory")
    for label, value in pod.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in pod.tolerations:
        kubernetes.add_toleration(task, toleration.key, toleration.operator, toleration.value, toleration.effect)


def _task(node: Node, cluster: Cluster | None, site: SiteSettings, run_id: str, options: list[str]) -> dsl.PipelineTask:
    if not cluster:
        return _container(node, site.images.of(node), site.located_store, run_id, options)
    pod, image = cluster.pod(node.name), site.images.of(node)
    if component_of(node).distributed:
        if pod.gpus not in (0, site.resources.processes):
            raise EmbryoflowError(f"{node.name} asks for {pod.gpus} GPUs a node: set `resources.processes` to that.")
        if site.resources.nodes > 1:  # this pod only follows the job, so it holds no GPU
            options = [*options, "--trainjob", _literal(trainjob.template(cluster, site, pod).model_dump_json())]
            pod, image = cluster.pod(None), site.images.light
    task = _container(node, image, cluster.store_for_pods(site), run_id, options)
    _connect(task, cluster)
    _place(task, pod)
    return task


def compile_pipeline(
    nodes: Sequence[Node],
    cluster: Cluster | None,
    site: SiteSettings,
    output: Path,
    title: str,
    run_id: str | None = None,
    order: str | None = None,
) -> None:
    """Writes the pipeline of a run that is in the store, or with the `order` from which its first steps make one.

    A step that is not among the nodes is taken to be finished.
    """

    def pipeline() -> None:
        tasks: dict[str, dsl.PipelineTask] = {}
        for node in nodes:
            ordering = ["--order", _literal(order)] if order and not node.needs else []
            task = _task(node, cluster, site, run_id or dsl.PIPELINE_JOB_ID_PLACEHOLDER, ordering)
            before = [tasks[step] for step in node.needs if step in tasks]
            tasks[node.name] = task.set_display_name(node.name).set_caching_options(False).after(*before)

    with ThreadPoolExecutor(1) as shallow:  # kfp reads the whole call stack for each setting, which can take minutes
        built = shallow.submit(dsl.pipeline(name="embryoflow", display_name=title), pipeline).result()
    output.parent.mkdir(parents=True, exist_ok=True)
    compiler.Compiler().compile(built, str(output))
