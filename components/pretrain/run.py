"""Reads `crops`, `boxes` and `split`. Writes `encoder`, `history` and, where they apply, `huggingface` and
`reconstructions`."""

from collections import Counter

import pandas as pd
import torch

from embryoflow.components.pretrain import frames
from embryoflow.components.pretrain.checkpoint import Checkpoint
from embryoflow.components.pretrain.loop import Loop
from embryoflow.components.pretrain.objectives.ijepa import Ijepa
from embryoflow.components.pretrain.objectives.mae import MaskedAutoencoder
from embryoflow.components.pretrain.objectives.objective import CROP_DRAWS, Objective, random_resized_crop
from embryoflow.components.pretrain.objectives.simmim import SimMim
from embryoflow.components.pretrain.parallelize import joined
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.pretrain.stream import Stream
from embryoflow.components.pretrain.trainer import VALIDATION_EPOCH, Trainer
from embryoflow.shared import imaging
from embryoflow.shared.data import tables
from embryoflow.shared.frames.crops import Crops
from embryoflow.shared.patients.fingerprints import SEEN_FILE, patients_seen, seen_file
from embryoflow.shared.step import Step

OBJECTIVES = {"mae": MaskedAutoencoder, "simmim": SimMim, "ijepa": Ijepa}


def build(settings: PretrainSettings) -> Objective:
    torch.manual_seed(settings.seed)
    return OBJECTIVES[settings.objective](settings, settings.folder())


def open_stream(step: Step[PretrainSettings], role: str, embryos: pd.Index) -> Stream:
    boxes, settings = step.inputs["boxes"], step.settings
    names = {tables.part_number(name): name for name in boxes.names}
    sizes = {}
    for part, table in zip(names, boxes.parts(frames.COLUMNS), strict=True):
        rows = frames.wanted_rows(table, embryos, settings)
        sizes[part] = len(rows)
        step.counts.update({role: len(rows), "without hours": int(table["hours"].iloc[rows].isna().sum())})
    return Stream(
        Crops(step.inputs["crops"]),
        lambda part: frames.wanted_rows(boxes.part(names[part], frames.COLUMNS), embryos, settings),
        {part: size for part, size in sizes.items() if size},
        settings.seed,
    )


def train(step: Step[PretrainSettings], streams: dict[str, Stream]) -> tuple[Checkpoint, bool]:
    """The end state, and whether this is the rank that writes it."""
    with joined() as ranks:
        objective, resumed = build(step.settings), Checkpoint.load(step)
        if resumed.weights:
            objective.load_state_dict(resumed.weights)
            step.counts["resumed at step"] = resumed.position.steps
        trainer = Trainer(objective, step.settings, step.resources, ranks)
        trainer.restore_moments(resumed.moments)
        loop = Loop(step, trainer, resumed.position, resumed.best)
        del resumed
        loop.run(streams[frames.TRAIN], streams[frames.VALIDATION])
        return Checkpoint(loop.position, best=loop.best), ranks.rank == 0


@torch.no_grad()
def reconstructions(objective: Objective, validation: Stream) -> bytes | None:
    """Rows of validation frames: whole, as the network saw them, and as it painted them."""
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
    result, writes = train(step, streams)
    if not writes:
        return
    objective = build(step.settings)
    objective.load_state_dict(result.best)
    objective.save(step.scratch / "result")
    used = split["embryo"].isin(roles[frames.TRAIN].union(roles[frames.VALIDATION]))
    for folder in sorted((step.scratch / "result").iterdir()):
        (folder / SEEN_FILE).write_text(seen_file(split["patient"][used], patients_seen(step.settings.folder())))
        step.write_folder(folder.name, folder)
    step.write_table("history", pd.DataFrame(result.position.history), tables.HISTORY)
    step.counts["epochs"] = len(result.position.history)
    if picture := reconstructions(objective, streams[frames.VALIDATION]):
        step.write("reconstructions.jpg", picture)
