"""Finds the networks of a graph that cannot be built or trained as asked, without importing torch in this process."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from embryoflow.components.embed.spec import EmbedSettings
from embryoflow.components.finetune.spec import FinetuneSettings
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.rank.spec import RankSettings
from embryoflow.components.segment.spec import SegmentSettings
from embryoflow.pipelines.graph import Node
from embryoflow.shared.models import auto
from embryoflow.shared.models.weights import AGE, AUTO, PRETRAINED_HERE, Model, Weights
from embryoflow.shared.settings import Blocks
from embryoflow.shared.storage.artifact import Record
from embryoflow.shared.tasks.frames import PLANES
from embryoflow.shared.tasks.kinds import AnyTask

PROBE = "embryoflow.pipelines.commands.check.probe"


class ModelUse(Record):
    """A model as embed, finetune or rank builds it."""

    model: Model
    blocks: Blocks
    task: AnyTask | None = None  # that takes the network whole, and builds on it in a way of its own
    by_auto: bool = False  # which takes its inner layers
    frames: int = 1  # that the network sees at once
    pretraining: PretrainSettings | None = None  # that makes its encoder


class Probe(Record):
    """One use of a network: by a model, a pretraining or the segmenter."""

    use: ModelUse | None = None
    pretrain: PretrainSettings | None = None
    segment: SegmentSettings | None = None
    tables: tuple[str, ...] = ()  # of the recipe, that ask for it
    saliency: bool = False
    folders: dict[str, Path] = {}  # of its starting weights, by name

    def folder_of(self, network: Weights) -> Path | None:
        return self.folders[network.backbone] if network.from_outside else None

    @property
    def starts(self) -> list[str]:
        """The names of the weights that it takes from outside the run."""
        networks = [self.use.model, self.use.pretraining] if self.use else [self.pretrain]
        names = [network.backbone for network in networks if network and network.from_outside]
        return [self.segment.start_name] if self.segment and self.segment.start_name else names


PROBES, PROBLEMS = TypeAdapter(list[Probe]), TypeAdapter(list[str])


def _model_uses(node: Node) -> tuple[str, list[ModelUse]]:
    """Returns the name of a step's model, and each way in which the step uses it."""
    words = node.name.split("-")
    if node.component in ("embed", "finetune") and node.settings["model"]["backbone"] == AUTO:
        starts = Model.model_validate(node.settings["model"]).starts if node.component == "embed" else ()
        untried = [Model.model_validate(it.model_dump()) for it in starts if it not in auto.ENCODERS]
        return words[1], [ModelUse(model=model, blocks=0, by_auto=True) for model in untried]
    if node.component == "finetune":
        settings = node.settings_as(FinetuneSettings)
        model, task = settings.model, settings.task if settings.task.whole_network else None
        frames = {"frames": 1, "planes": len(PLANES), "clip": settings.task.clip_length or 1}[model.view]
        return words[2], [ModelUse(model=model, blocks=cut, task=task, frames=frames) for cut in settings.cuts]
    if node.component == "embed":
        embed = node.settings_as(EmbedSettings)
        return words[1], [ModelUse(model=embed.model, blocks=embed.blocks)]
    if node.component == "rank":
        rank = node.settings_as(RankSettings)
        return words[2], [ModelUse(model=rank.model, blocks=rank.blocks)]
    return "", []


def _asked(node: Node, pretrainings: Mapping[str, PretrainSettings]) -> Iterator[tuple[str, Probe]]:
    """Yields each network of a step, with the recipe's table that describes it."""
    if node.component == "pretrain":
        yield _table(node), Probe(pretrain=pretrainings[_table(node)])
    if node.component == "segment":
        settings = node.settings_as(SegmentSettings)
        if settings.method != "shipped" or settings.start_name:
            yield "segment", Probe(segment=settings)
    name, uses = _model_uses(node)
    for use in uses:
        backbone = use.model.backbone
        if backbone in pretrainings or not (backbone == AGE or backbone.startswith(PRETRAINED_HERE)):
            yield f"models.{name}", Probe(use=use.model_copy(update={"pretraining": pretrainings.get(backbone)}))


def _table(pretraining: Node) -> str:
    return PRETRAINED_HERE + pretraining.name.partition("-")[2]


def _draws_saliency(node: Node) -> bool:
    return node.component == "finetune" and node.settings_as(FinetuneSettings).draws_saliency


def _distinct_probes(nodes: Sequence[Node], graph: Sequence[Node]) -> list[Probe]:
    pretrainings = {_table(node): node.settings_as(PretrainSettings) for node in graph if node.component == "pretrain"}
    probes: dict[str, Probe] = {}
    for node in nodes:
        for table, probe in _asked(node, pretrainings):
            known = probes.get(key := probe.model_dump_json(), probe)
            saliency = known.saliency or _draws_saliency(node)
            tables = tuple(dict.fromkeys([*known.tables, table]))
            probes[key] = known.model_copy(update={"tables": tables, "saliency": saliency})
    return list(probes.values())


def _try_in_child(probes: list[Probe]) -> list[str]:
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    child = subprocess.run(
        [sys.executable, "-m", PROBE], input=PROBES.dump_json(probes), capture_output=True, env=environment
    )
    if child.returncode:
        last = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return [f"The process that tries the networks ended with status {child.returncode}. {last}".strip()]
    return PROBLEMS.validate_json(child.stdout)


def network_problems(nodes: Sequence[Node], graph: Sequence[Node], folders: Mapping[str, str]) -> list[str]:
    """Builds the networks of the steps in `nodes` in one child process, and returns what stops each.

    `graph` is the whole graph, and `folders` has the starting weights. A network whose weights it lacks is not tried.
    """
    probes = [
        probe.model_copy(update={"folders": {name: Path(folders[name]) for name in probe.starts}})
        for probe in _distinct_probes(nodes, graph)
        if folders.keys() >= set(probe.starts)
    ]
    return list(dict.fromkeys(_try_in_child(probes))) if probes else []
