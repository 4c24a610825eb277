"""`embryoflow crop`: crops a folder tree, with no recipe and no store."""

from collections import Counter
from pathlib import Path

import pandas as pd

from embryoflow.components.segment.spec import SHIPPED
from embryoflow.pipelines.commands import outputs
from embryoflow.pipelines.engine.console import progress_shown
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models.weights import TENSORS, find
from embryoflow.shared.settings import Cropping
from embryoflow.shared.storage.listing import list_files
from embryoflow.shared.storage.store import Store


def frames_to_crop(files: pd.DataFrame, images: Path, pattern: str | None, store: Store) -> pd.DataFrame:
    """Lists the images. Each is a z-stack of its own, unless its name fits `pattern` or a known layout."""
    from embryoflow.components.ingest.files import paths, tiffs
    from embryoflow.components.ingest.files.frames import camera_bits
    from embryoflow.components.ingest.left_out import LeftOut

    frames = paths.images_among(files, str(images)).assign(path=lambda it: f"{images}/" + it["name"])
    placed, _ = paths.parse_names(frames["name"], paths.recognise(frames["name"]), pattern)
    if placed.empty:
        raise EmbryoflowError(f'No image in {images} fits "{pattern}". They are named like {frames["name"].iloc[0]}.')
    placed = placed[~placed.duplicated(["embryo", "moment", "focal"], keep=False)].reindex(frames.index)
    frames = frames.assign(
        embryo=placed["embryo"].fillna("/" + frames["name"]),
        moment=placed["moment"].fillna(0),
        hours=placed["hours"],
        focal=placed["focal"].fillna(0),
        bits=camera_bits(frames, store) or 0,
    )
    return tiffs.as_stacks(frames, store, LeftOut())


def crop(
    images: Path,
    output: Path,
    cropping: Cropping | None = None,
    pattern: str | None = None,
    segmenter: Path | None = None,
) -> Counter[str]:
    """Writes crops/, crops.csv and contact sheets, and returns how many frames got each status.

    The planes of a z-stack share a box where the names fit `pattern` or a known layout.
    """
    images, output, store = Path(images).resolve(), Path(output).resolve(), Store("/")
    if images.is_relative_to(output / "crops") or images == output:
        raise EmbryoflowError(f"The crops would be written among the images. Choose another folder than {output}.")
    files = list_files(store, str(images))
    if output.is_relative_to(images):
        files = files[~files["name"].str.startswith(f"{output.relative_to(images).as_posix()}/")]
    outputs.refuse_foreign(output, "crop", {"crops.csv", "random.jpg", "least_certain.jpg"})
    frames = frames_to_crop(files, images, pattern, store)
    from embryoflow.components.crop.cropper import Cropper
    from embryoflow.components.crop.folder import NOT_READ, crop_folder
    from embryoflow.shared.models.segmenter import Segmenter

    weights = find(str(Path(segmenter).resolve())) / TENSORS if segmenter else SHIPPED
    cropper, unread = Cropper(Segmenter.load(weights), cropping or Cropping(), store), files["name"]
    with outputs.replacing(output, "crop") as staged, progress_shown():
        review = crop_folder(frames, unread[~unread.isin(frames["name"])], cropper, staged)
    review.require_mostly_usable()
    return review.statuses + Counter({NOT_READ: len(files) - frames["name"].nunique()})
