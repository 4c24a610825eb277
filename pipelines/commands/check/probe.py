"""Builds networks as the steps do, and sends a batch through each. `networks` runs this module as its child process.

It reads probes from its standard input, and writes their problems to its standard output.
"""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

from embryoflow.components.pretrain.objectives import build_objective
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.segment.from_masks import SIZES
from embryoflow.components.segment.spec import SegmentSettings
from embryoflow.pipelines.commands.check.networks import PROBES, PROBLEMS, ModelUse, Probe
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models import descriptors, encoders, huggingface, segmentation
from embryoflow.shared.models.backbone import Backbone
from embryoflow.shared.models.heads import Encoder
from embryoflow.shared.models.segmenter import Segmenter, SegmenterConfig
from embryoflow.shared.models.weights import S3D, TENSORS, Model, Weights

BATCH, SIDE = 2, 32


def _start(probe: Probe, weights: Weights) -> Path | None:
    start = probe.folder_of(weights)
    if start and weights.args and encoders.read_config(start).get("model_type") in huggingface.MODEL_TYPES:
        raise EmbryoflowError("`args` does not apply to a Hugging Face checkpoint, whose config.json sets the network.")
    return start


def _like_pretrained(model: Model, pretraining: PretrainSettings, start: Path | None) -> Model:
    """Returns a model from nothing that has the architecture of the pretraining's result."""
    made = encoders.describe(pretraining, start)
    if model.args:
        changed = made.model_copy(update={"args": made.args | model.args})
        encoders.load_whole(changed.build(blank=True), made.build(blank=True).state_dict(), Path(model.backbone))
    like = {"backbone": made.name, "pretrained": False, "size": model.size or made.size, "args": made.args | model.args}
    return model.model_copy(update=like)


def _try_model(probe: Probe, use: ModelUse) -> None:
    model = use.model
    if use.pretraining:
        model = _like_pretrained(model, use.pretraining, probe.folder_of(use.pretraining))
    model = model.model_copy(update={"pretrained": False}) if model.backbone == S3D else model
    images = torch.rand(BATCH, use.frames, SIDE, SIDE)
    if model.head == segmentation.MEDSAM:
        with torch.device("cpu"):  # transformers chooses the device itself, and maps the file
            segmentation.load_encoder(model, probe.folder_of(model))
    elif use.by_auto:
        descriptors.load_encoder(model, _start(probe, model), views=1)
    elif use.task:
        encoder = Encoder(model, *use.task.load_encoder(model, _start(probe, model)), None)
        use.task.build(encoder, torch.zeros(())).train()(images, torch.zeros(BATCH, 0))
    else:
        backbone = Backbone(*encoders.load(model, _start(probe, model)), use.blocks, model.view)
        backbone.through(backbone.top.train(), backbone.frozen(images, pool=False))
        if probe.saliency and 1 in backbone.grid:
            raise EmbryoflowError(
                f'"{use.model.backbone}" ends in one vector at size {backbone.architecture.size}, and `saliency` '
                "needs a feature map. Set saliency = 0 in its tasks, or use another backbone."
            )


def _try_pretraining(probe: Probe, settings: PretrainSettings) -> None:
    objective = build_objective(settings, _start(probe, settings))
    size = objective.architecture.size
    objective(torch.rand(BATCH, size, size), torch.rand(BATCH, objective.draws))


def _try_segmenter(probe: Probe, settings: SegmentSettings) -> None:
    start = probe.folders.get(settings.start_name or "")
    if settings.method == "shipped":
        if start and "design" not in encoders.read_metadata(start / TENSORS):
            raise EmbryoflowError(f"{start / TENSORS} is not a segmenter. Give the `segmenter` folder of an export.")
        return
    if start:
        encoders.read_config(start)
    size = settings.size or SIZES[settings.method]
    Segmenter(SegmenterConfig(network=settings.method, size=size), start)(torch.rand(BATCH, 1, size, size))


def _attempt(probe: Probe) -> None:
    if probe.use:
        _try_model(probe, probe.use)
    elif probe.pretrain:
        _try_pretraining(probe, probe.pretrain)
    elif probe.segment:
        _try_segmenter(probe, probe.segment)


def _failure(probe: Probe, device: str = "meta") -> Exception | None:
    """Tries on the meta device, which holds shapes and no values. Only a network that needs values gets the CPU."""
    try:
        with torch.device(device):
            _attempt(probe)
    except Exception as error:  # a network can fail in any way
        needs_values = isinstance(error, NotImplementedError) or "meta" in str(error).lower()
        return _failure(probe, "cpu") if device == "meta" and needs_values else error
    return None


def _alternatives(probe: Probe) -> Iterator[tuple[str, Probe]]:
    """Yields remedies, each with the probe as it would then be."""

    def changed(update: dict[str, Any]) -> Probe:
        if probe.use:
            model = probe.use.model.model_copy(update=update)
            return probe.model_copy(update={"use": probe.use.model_copy(update={"model": model})})
        field = "pretrain" if probe.pretrain else "segment"
        return probe.model_copy(update={field: getattr(probe, field).model_copy(update=update)})

    settings = probe.use.model if probe.use else probe.pretrain or probe.segment
    if settings and settings.size:
        yield f"It cannot take size = {settings.size}. Remove `size` to use the network's own.", changed({"size": None})
    if isinstance(settings, Weights) and settings.args:
        yield "It works without `args`. Correct or remove them.", changed({"args": {}})
    if probe.use and probe.use.model.view == "clip":
        longer = probe.use.model_copy(update={"frames": 16})
        yield (
            "The clip is too short. Give its tasks a `length` of 16 or more.",
            probe.model_copy(update={"use": longer}),
        )


def _in_words(probe: Probe, error: Exception) -> list[str]:
    """Words a failure, with a remedy that was tried if there is one."""
    if isinstance(error, EmbryoflowError) and not isinstance(error.__cause__, RuntimeError | TypeError):
        return error.problems
    remedy = next((words for words, other in _alternatives(probe) if not _failure(other)), "")
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    if isinstance(error, EmbryoflowError):
        return [f"{cause}. {remedy}".strip()]
    weights = probe.use.model if probe.use else probe.pretrain
    name = f'"{weights.backbone}"' if weights else "The segmenter"
    use = f" in a {probe.use.task.kind} task" if probe.use and probe.use.task else ""
    return [f"{name} fails{use} ({type(error).__name__}: {cause}). {remedy or 'Use another network.'}"]


def problems_of(probe: Probe) -> list[str]:
    """Returns what stops a network, under each table that asks for it."""
    if (error := _failure(probe)) is None:
        return []
    if probe.use and probe.use.pretraining and _failure(Probe(pretrain=probe.use.pretraining, folders=probe.folders)):
        return []  # it is reported under the pretraining's own table
    causes = _in_words(probe, error)
    return [f"[{table}] {cause}" for table in probe.tables for cause in causes]


def main() -> None:
    with redirect_stdout(sys.stderr):
        problems = [
            problem for probe in PROBES.validate_json(sys.stdin.buffer.read()) for problem in problems_of(probe)
        ]
    sys.stdout.buffer.write(PROBLEMS.dump_json(problems))


if __name__ == "__main__":
    main()
