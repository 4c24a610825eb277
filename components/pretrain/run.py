"""Reads `crops`, `boxes`, `split` and perhaps `encoder`. Writes `encoder`, `history` and, where they apply,
`huggingface` and `reconstructions`."""

from collections import Counter
from pathlib import Path

import pandas as pd
import torch

from embryoflow.components.pretrain import frames
from embryoflow.components.pretrain.checkpoint import Checkpoint
from embryoflow.components.pretrain.loop import Loop
from embryoflow.components.pretrain.objectives import build_objective
from embryoflow.components.pretrain.objectives.objective import CROP_DRAWS, Objective, random_resized_crop
from embryoflow.components.pretrain.parallelize import init_distributed
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.pretrain.stream import FrameStream
from embryoflow.components.pretrain.trainer import VALIDATION_EPOCH, Trainer
from embryoflow.shared import imaging
from embryoflow.shared.data import tables
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.patients.fingerprints import SEEN_FILE, patients_seen, seen_file
from embryoflow.shared.step import Step


def open_stream(step: Step[PretrainSettings], role: str, embryos: pd.Index) -> FrameStream:
    boxes, settings = step.inputs["boxes"], step.settings
    names = {tables.part_number(name): name for name in boxes.names}
    sizes = {}
    for part, table in zip(names, boxes.parts(frames.COLUMNS), strict=True):
        rows = frames.wanted_rows(table, embryos, settings)
        sizes[part] = len(rows)
        step.counts.update({role: len(rows), "without hours": int(table["hours"].iloc[rows].isna().sum())})
    return FrameStream(
        Crops(step.inputs["crops"]),
        lambda part: frames.wanted_rows(boxes.part(names[part], frames.COLUMNS), embryos, settings),
        {part: size for part, size in sizes.items() if size},
        settings.seed,
    )


def train(step: Step[PretrainSettings], streams: dict[str, FrameStream], start: Path | None) -> tuple[Checkpoint, bool]:
    """Returns the end state, and whether this is the rank that writes it."""
    with init_distributed() as ranks:
        objective, resumed = build_objective(step.settings, start), Checkpoint.load(step, ranks)
        if resumed.weights:
            objective.load_state_dict(resumed.weights)
            step.counts["resumed at step"] = resumed.position.steps
        trainer = Trainer(objective, step.settings, step.resources, ranks)
        if resumed.optimizer_state:
            trainer.restore_optimizer(resumed.optimizer_state)
        loop = Loop(step, trainer, resumed.position, resumed.best)
        del resumed
        loop.run(streams[frames.TRAIN], streams[frames.VALIDATION])
        return Checkpoint(loop.position, best=loop.best), ranks.rank == 0


@torch.no_grad()
def reconstructions(objective: Objective, validation: FrameStream) -> bytes | None:
    """Draws rows of validation frames: whole, as the network saw them, and as it painted them."""
    count = min(8, len(validation))
    draws = torch.rand(count, CROP_DRAWS + objective.draws, generator=torch.Generator().manual_seed(0))
    places = [index * len(validation) // count for index in range(count)]
    crops = torch.cat([validation.read(VALIDATION_EPOCH, place, place + 1) for place in places])
    images = random_resized_crop(crops, draws, (1, 1), objective.architecture.size)
    painted = objective.reconstruct(images, draws[:, CROP_DRAWS:])
    if painted is None:
        return None
    return imaging.contact_sheet(list((torch.cat([images, *painted]) * 255).clamp(0, 255).byte().numpy()), count)


def run(step: Step[PretrainSettings]) -> None:
    split = step.inputs["split"].table()
    roles = frames.embryo_roles(split, step.settings)
    streams = {role: open_stream(step, role, embryos) for role, embryos in roles.items()}
    frames.require_enough(Counter({role: len(stream) for role, stream in streams.items()}), step.settings, step.name)
    start = step.local_folder("encoder")
    result, writes = train(step, streams, start)
    if not writes:
        return
    objective = build_objective(step.settings, start)
    objective.load_state_dict(result.best)
    objective.save(step.scratch / "result")
    used = split["embryo"].isin(roles[frames.TRAIN].union(roles[frames.VALIDATION]))
    for folder in sorted((step.scratch / "result").iterdir()):
        (folder / SEEN_FILE).write_text(seen_file(split["patient"][used], patients_seen(start)))
        step.write_folder(folder.name, folder)
    step.write_table("history", pd.DataFrame(result.position.history), tables.HISTORY)
    step.counts["epochs"] = len(result.position.history)
    if picture := reconstructions(objective, streams[frames.VALIDATION]):
        step.write("reconstructions.jpg", picture)
