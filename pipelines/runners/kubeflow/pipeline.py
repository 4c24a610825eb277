"""The graph as a Kubeflow pipeline of container components."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kfp import compiler, dsl, kubernetes

from embryoflow.pipelines.engine.runs import run_arguments
from embryoflow.pipelines.graph import Node, component_of
from embryoflow.pipelines.runners.kubeflow.job_template import job_template
from embryoflow.pipelines.runners.kubeflow.packing import Task, pack
from embryoflow.pipelines.runners.kubeflow.settings import CA, POD_NAME, SCRATCH, Cluster, Pod
from embryoflow.pipelines.runners.runner import SiteSettings
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.storage.store import Store

LONGEST_ARGUMENT = 100_000  # Linux takes 131,072 bytes


def _literal(json: str) -> str:
    """Kubernetes would expand $(NAME) in an argument, and KFP its {{$...}}."""
    return json.replace("$", "\\u0024")


def _container(task: Task, image: str, store: Store, run_id: str, options: list[str]) -> dsl.PipelineTask:
    """Makes a pod's component. The run's id is a parameter, since KFP fills in its job's id only there."""

    def steps(run: str) -> dsl.ContainerSpec:
        names = [node.name for node in task.nodes]
        return dsl.ContainerSpec(image, ["embryoflow"], ["step", *names, *run_arguments(run, store), *options])

    def with_results(run: str, report: dsl.Output[dsl.HTML], metrics: dsl.Output[dsl.Metrics]) -> dsl.ContainerSpec:
        outputs = ["--kfp-outputs", report.path, dsl.PIPELINE_TASK_EXECUTOR_INPUT_PLACEHOLDER]
        return dsl.ContainerSpec(image, ["embryoflow"], [*steps(run).args, *outputs])

    function: Any = with_results if task.nodes[0].component == "evaluate" else steps
    function.__name__ = task.name
    return dsl.container_component(function)(run=run_id)


def _connect(task: dsl.PipelineTask, cluster: Cluster, pod: Pod) -> None:
    for key, optional in cluster.secret_keys.items():
        kubernetes.use_secret_as_env(task, cluster.credentials, {key: key}, optional)
    for name, value in cluster.environment(pod).items():
        task.set_env_variable(name, value)
    if cluster.ca:
        kubernetes.use_config_map_as_volume(task, cluster.ca, str(CA.parent))
    if cluster.pull_secrets:
        kubernetes.set_image_pull_secrets(task, list(cluster.pull_secrets))
    for claim, mount in cluster.volumes.items():
        kubernetes.mount_pvc(task, claim, mount)
    # Left to its defaults, KFP retries only a lost pod, and kills a retry an hour after the first attempt began.
    task.set_retry(cluster.retries, backoff_duration="30s", backoff_max_duration="8760h", policy="Always")


def _place(task: dsl.PipelineTask, step: str, pod: Pod, image: str) -> None:
    if pod.cpus:
        task.set_cpu_request(f"{pod.cpus:g}")
    if pod.memory:
        task.set_memory_request(pod.memory)
    if pod.scratch:  # KFP lets only an init container ask for disk, and a pod is given the most that any container asks
        kubernetes.add_init_container(task, "scratch", image, ["true"], resource_requests={SCRATCH: pod.scratch})
    if len(pod.devices) > 1:
        raise EmbryoflowError(
            f"{step} asks for {' and '.join(pod.devices)}, and Kubeflow Pipelines gives a pod one kind of device. "
            "Only pretraining on several nodes can have more."
        )
    for kind, count in pod.devices.items():
        task.set_accelerator_type(kind).set_accelerator_limit(count)
    kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory")
    for label, value in pod.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in pod.tolerations:
        kubernetes.add_toleration(task, toleration.key, toleration.operator, toleration.value, toleration.effect)


def _component(
    task: Task, cluster: Cluster | None, site: SiteSettings, run_id: str, options: list[str]
) -> dsl.PipelineTask:
    node = task.nodes[0]
    if not cluster:
        return _container(task, site.images.of(node), site.located_store, run_id, options)
    pod, image, distributed = cluster.pod(node.name), site.images.of(node), component_of(node).distributed
    if distributed and pod.gpus not in (0, site.resources.processes):
        raise EmbryoflowError(f"{node.name} asks for {pod.gpus} GPUs a node: set `resources.processes` to that.")
    if launches := distributed and site.resources.nodes > 1:  # this pod only follows the job, so it holds no GPU
        options = [*options, "--trainjob", _literal(job_template(cluster, site, pod).model_dump_json())]
        pod, image = cluster.pod(None).for_launcher(), site.images.named("light")
    component = _container(task, image, cluster.store_for_pods(site), run_id, options)
    _connect(component, cluster, pod)
    _place(component, node.name, pod, image)
    if launches:
        kubernetes.use_field_path_as_env(component, POD_NAME, "metadata.name")
    return component


def _tasks(nodes: Sequence[Node], cluster: Cluster | None, site: SiteSettings) -> list[Task]:
    def asks_for(node: Node) -> str:
        return cluster.pod(node.name).model_dump_json() if cluster else ""

    shared = cluster.model_dump_json(exclude={"pods"}) if cluster else ""
    settings_bytes = len(shared) + max(len(asks_for(node)) for node in nodes) + len(site.images.torch + site.store)
    return pack(nodes, asks_for, site.resources.nodes > 1, settings_bytes)


def compile_pipeline(
    nodes: Sequence[Node],
    cluster: Cluster | None,
    site: SiteSettings,
    output: Path,
    title: str,
    run_id: str | None = None,
    order: str = "",
) -> None:
    """Writes the pipeline of a run that is in the store, or with the `order` from which its first steps make one."""
    if len(order) > LONGEST_ARGUMENT:
        raise EmbryoflowError(f"A pipeline can carry a recipe of {LONGEST_ARGUMENT:,} characters. Use `submit`.")
    tasks = _tasks(nodes, cluster, site)

    def pipeline() -> None:
        made: dict[str, dsl.PipelineTask] = {}
        for task in tasks:
            ordering = ["--order", _literal(order)] if order and not task.after else []
            component = _component(task, cluster, site, run_id or dsl.PIPELINE_JOB_ID_PLACEHOLDER, ordering)
            component.set_display_name(task.title).set_caching_options(False)
            made[task.name] = component.after(*(made[name] for name in task.after))

    with ThreadPoolExecutor(1) as shallow:  # kfp reads the whole call stack for each setting, which can take minutes
        built = shallow.submit(dsl.pipeline(name="embryoflow", display_name=title), pipeline).result()
    output.parent.mkdir(parents=True, exist_ok=True)
    compiler.Compiler().compile(built, str(output))
