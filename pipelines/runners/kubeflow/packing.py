"""Which steps share a pod, and which pods wait for which, so that a run of any recipe fits in one Argo Workflow."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise
from math import ceil

from embryoflow.pipelines.graph import Node, component_of
from embryoflow.shared.errors import EmbryoflowError

# Argo ends a run whose Workflow passes 1 MiB with its status compressed. The rest is room for retries.
WORKFLOW_BYTES = 690_000
# What KFP 2.18 and Argo 4.1 write for a task, and how many times they write each name and setting.
TASK_BYTES, EDGE_BYTES, NAME_COPIES, SETTINGS_COPIES = 5_550, 30, 3, 2


@dataclass(frozen=True)
class Task:
    """A pod's steps. They are of one component, and none needs another."""

    nodes: tuple[Node, ...]
    after: tuple[str, ...]  # tasks, by name, without those that the others imply

    @property
    def name(self) -> str:
        return self.nodes[0].name

    @property
    def title(self) -> str:
        return self.name if len(self.nodes) == 1 else f"{self.name} and {len(self.nodes) - 1} more"


def _needs(nodes: Sequence[Node], on_nodes: bool) -> dict[str, set[str]]:
    """Lists what each step waits for. TrainJobs take turns, since two with half their nodes each never end."""
    names = {node.name for node in nodes}
    needs = {node.name: names.intersection(node.needs) for node in nodes}
    for first, second in pairwise(node for node in nodes if on_nodes and component_of(node).distributed):
        needs[second.name].add(first.name)
    return needs


def _siblings(
    nodes: Sequence[Node], needs: dict[str, set[str]], asks_for: Callable[[Node], Hashable]
) -> list[list[Node]]:
    """Sorts the steps into sets that could share a pod, in an order in which the sets can run."""
    depths: dict[str, int] = {}
    sets = defaultdict(list)
    for node in nodes:
        depths[node.name] = 1 + max((depths[name] for name in needs[node.name]), default=0)
        alone = node.name if component_of(node).distributed else None
        sets[depths[node.name], node.component, asks_for(node), alone].append(node)
    return sorted(sets.values(), key=lambda siblings: depths[siblings[0].name])


def _tasks(siblings: list[list[Node]], needs: dict[str, set[str]], width: int) -> list[Task]:
    """Deals each set of siblings to at most `width` pods."""
    groups = [group for nodes in siblings for group in batched(nodes, ceil(len(nodes) / width))]
    task_of = {node.name: group[0].name for group in groups for node in group}
    ancestors: dict[str, set[str]] = {}
    tasks = []
    for group in groups:
        parents = {task_of[name] for node in group for name in needs[node.name]}
        implied = set[str]().union(*(ancestors[name] for name in parents))
        ancestors[group[0].name] = parents | implied
        tasks.append(Task(group, tuple(sorted(parents - implied))))
    return tasks


def workflow_bytes(tasks: Sequence[Task], settings_bytes: int) -> int:
    """Estimates the size of the finished Workflow."""
    steps = [node.name for task in tasks for node in task.nodes]
    edges = [name for task in tasks for name in task.after]
    per_task = TASK_BYTES + SETTINGS_COPIES * settings_bytes
    return len(tasks) * per_task + len(edges) * EDGE_BYTES + NAME_COPIES * sum(map(len, steps + edges))


def pack(
    nodes: Sequence[Node], asks_for: Callable[[Node], Hashable], on_nodes: bool, settings_bytes: int
) -> list[Task]:
    """Gives each step a pod of its own if that fits, and else keeps as many pods side by side as do.

    A step that is not among the nodes is taken to be finished.
    """
    needs = _needs(nodes, on_nodes)
    siblings = _siblings(nodes, needs, asks_for)
    for width in range(min(max(map(len, siblings)), WORKFLOW_BYTES // TASK_BYTES), 0, -1):
        if workflow_bytes(tasks := _tasks(siblings, needs, width), settings_bytes) <= WORKFLOW_BYTES:
            return tasks
    raise EmbryoflowError(
        f"These {len(nodes):,} steps do not fit in one Kubeflow run, even in {len(siblings):,} pods. "
        "Submit some of the tasks first: finished steps are left out of the next run."
    )
