import json
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch

from embryoflow.components.crop.outline import outline
from embryoflow.components.segment import from_masks
from embryoflow.components.segment.measures import measures
from embryoflow.components.segment.spec import SHIPPED
from embryoflow.components.segment.train import weighted_soft_hinge
from embryoflow.pipelines import api
from embryoflow.pipelines.config.site import Site
from embryoflow.shared import imaging
from embryoflow.shared.drawing.embryo import Anatomy, Specimen
from embryoflow.shared.drawing.microscope import Scene, photograph
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.models.segmenter import SegmenterConfig
from embryoflow.shared.models.weights import TENSORS
from tests.support import box_iou, command, drawn, drawn_jpeg, run_in, run_in_process, table, write, write_sheet

BOX = ["x0", "y0", "x1", "y1"]
CHANGES = {
    "as it is": (1, lambda image: image),
    "smaller": (0.4, lambda image: cv2.resize(image, None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA)),
    "larger": (2, lambda image: cv2.resize(image, None, fx=2, fy=2)),
    "darker": (1, lambda image: image // 4),
    "recoloured": (1, lambda image: (image[..., None] * [0.4, 0.8, 1] + [30, 20, 0]).astype(np.uint8)),
}


def real_boxes(data, folder, change):
    """Each outlined embryo's box IoU, and the status of each empty well."""
    outlines, (scale, changed) = pd.read_csv(data / "outlines.csv"), CHANGES[change]
    for index, path in outlines["path"].items():
        write(folder / f"images/{index:02}.png", imaging.png(changed(imaging.decode((data / path).read_bytes()))))
    found, embryos = cropped(folder), (outlines["status"] == "ok").to_numpy()
    return box_iou(found[BOX], outlines[BOX] * scale)[embryos], found["status"][~embryos].tolist()


def cropped(folder):
    api.crop(folder / "images", folder / "out")
    return pd.read_csv(folder / "out/crops.csv", index_col="path")


@pytest.mark.parametrize("change", CHANGES)
def test_real_embryos_are_found_with_no_masks(real_data, tmp_path, change):
    ious, statuses_of_empty = real_boxes(real_data, tmp_path, change)
    assert (ious >= 0.8).mean() >= 0.95
    assert np.median(ious) >= 0.9
    assert statuses_of_empty == ["empty"]


@pytest.mark.parametrize(
    ("radius", "scene"), [(0.27, {}), (0.25, {"place": 0.17j}), (0.1, {"well": None}), (0.48, {"well": None})]
)
def test_drawn_embryos_are_found_at_any_size(tmp_path, radius, scene):
    picture, box = drawn(side=500, radius=radius, **scene)
    write(tmp_path / "images/a.png", imaging.png(picture))
    assert box_iou(cropped(tmp_path)[BOX], box) > 0.85


def test_the_shipped_weights_are_small():
    assert SHIPPED.stat().st_size < 2_000_000


def test_each_bad_file_gets_a_status_and_the_rest_are_cropped(tmp_path):
    bad = {
        "truncated": drawn_jpeg()[:3000],
        "unreadable": b"",
        "blank": imaging.jpeg(np.zeros((99, 99), np.uint8)),
        "oversized": imaging.png(np.zeros((8000, 8000), np.uint8)),
        "empty": drawn_jpeg(radius=0),
    }
    for name, data in [*bad.items(), *((f"deep/good{seed}", drawn_jpeg(seed)) for seed in range(6))]:
        write(tmp_path / f"images/{name}.jpg", data)
    assert command("crop", "images", "-o", "out", cwd=tmp_path).returncode == 0
    statuses = pd.read_csv(tmp_path / "out/crops.csv", index_col="path")["status"]
    assert [statuses[f"{name}.jpg"] for name in bad] == list(bad)
    crops = (tmp_path / "out/crops").rglob("*.jpg")
    assert [imaging.decode_stored(path.read_bytes()).shape for path in crops] == [(224, 224)] * 6
    assert {path.name for path in (tmp_path / "out").glob("*.jpg")} == {"random.jpg", "least_certain.jpg"}


def test_a_folder_of_mostly_failures_stops_and_says_why(tmp_path):
    for index, data in enumerate([b"", b"", drawn_jpeg()]):
        write(tmp_path / f"images/{index}.jpg", data)
    with pytest.raises(EmbryoflowError, match="2 of 3 frames cannot be used: 2 unreadable"):
        cropped(tmp_path)


def test_planes_of_a_stack_share_the_central_ones_box(tmp_path):
    for focal in (-15, 0, 15):
        write(tmp_path / f"images/e_{focal}_3AA.jpg", drawn_jpeg(place=focal / 150))
    boxes = cropped(tmp_path)[BOX].drop_duplicates()
    assert len(boxes) == 1
    assert box_iou(boxes, drawn()[1]) > 0.85


def test_a_speck_does_not_win_by_being_rounder():
    probability = np.zeros((128, 128), np.float32)
    cv2.ellipse(probability, (60, 60), (40, 25), 0, 0, 360, 1, -1)
    cv2.circle(probability, (115, 115), 8, 1, -1)
    assert cv2.boundingRect(outline(probability).contour) == (20, 35, 81, 51)


def test_the_crops_do_not_depend_on_the_number_of_shards(study):
    whole = run_in_process("study.toml", until="pretrain")
    sharded = run_in_process("study.toml", Site(resources={"shards": 2}), until="pretrain")
    assert len(whole.artifact(("crop",), "crops").names) > 2
    assert sharded.artifact(("crop-0", "crop-1"), "crops").digest == whole.artifact(("crop",), "crops").digest
    assert sharded.status("pretrain-mae").status == "cached"


def test_the_command_and_a_run_find_the_same_boxes(study, tmp_path):
    run = run_in_process("study.toml", until="crop")
    api.crop(study / "north/images", tmp_path, pattern="{embryo}/{frame}_{hours}h_{focal}")
    alone = pd.read_csv(tmp_path / "crops.csv", index_col="path")
    paths = [str(Path(path).relative_to(study / "north/images")) for path in table(run, "ingest", "frames")["path"]]
    np.testing.assert_array_equal(alone.loc[paths, BOX], table(run, "crop", "boxes")[BOX])


def test_the_weighted_hinge_matches_a_hand_worked_case():
    # Inside, scores 0 and ln 3 get weights 3/4 and 1/4. The one outside pixel weighs 1.
    score, mask = torch.tensor([[0.0, np.log(3), 2.0]]), torch.tensor([[1.0, 1.0, 0.0]])
    expected = 0.75 * np.log(1 + np.e) + 0.25 * np.log(1 + np.e / 3) + np.log(1 + np.e**3)
    assert weighted_soft_hinge(score, mask).item() == pytest.approx(expected)


def test_erlichs_measures_match_a_hand_worked_case():
    masks = np.zeros((2, 20, 20), bool)
    masks[:, :10, :10] = True
    found = masks.astype(float)
    found[0, 15:17, 15:17] = 1  # a false cluster
    found[1, 7:10] = 0  # an IoU of 0.7
    expected = {
        "detected": 0.5,
        "false_clusters": 0.5,
        "accuracy_in_box": 0.85,
        "auc": (170 / 200 + 596 / 600) / 2,
    }
    assert measures(found, masks) == pytest.approx(expected)


def masked_study(folder, parts, misplaced=()):
    """Draws a masked embryo for each of the parts. The masks of the `misplaced` parts are beside their embryos."""
    for seed, part in enumerate(parts):
        random = np.random.default_rng(seed)
        scene = Scene(place=complex(*random.uniform(-0.12, 0.12, 2)))
        picture, tissue = photograph(Specimen(Anatomy(cells=4), 24, random), scene, 96, random)
        mask = np.roll(tissue > 0, 24 if part in misplaced else 0, axis=1)
        write(folder / f"a/e{seed}.png", imaging.png(picture))
        write(folder / f"masks/e{seed}.png", imaging.png(mask.astype(np.uint8) * 255))
    write_sheet(folder / "split.csv", "embryo,part", [(f"e{seed}", part) for seed, part in enumerate(parts)])
    return folder


def trained_segmenter(folder, method, size, epochs):
    """Returns the segmenter's files and its measures."""
    segment = f"[segment]\nmethod = '{method}'\nsize = {size}\nepochs = {epochs}\nbatch = 4\npretrained = false\n"
    rest = segment + "[split]\nfolds = 2\nfile = 'split.csv'\n"
    run = run_in(folder, "masks.embryo = 'masks/{embryo}.png'", rest=rest, until="segment")
    return run.artifact(("segment",), "segmenter"), json.loads(run.artifact(("segment",), "measures").read())


@pytest.mark.parametrize(
    ("method", "size", "losses"), [("femi", 96, ["bce"]), ("erlich", 16, ["weighted_hinge", "hinge"])]
)
def test_each_papers_segmenter_learns_from_masks(tmp_path, method, size, losses):
    _, measured = trained_segmenter(masked_study(tmp_path, ["fold0", "fold1", "test"] * 7), method, size, epochs=6)
    assert list(measured) == losses
    assert all(figures["auc"] > 0.9 for figures in measured.values())


def test_the_segmenter_is_measured_only_on_masks_that_had_no_say_in_it(tmp_path, monkeypatch):
    monkeypatch.setattr(
        from_masks, "SegmenterConfig", lambda network, size: SegmenterConfig(network="small", size=size)
    )
    training, tested = ["fold0", "fold1"] * 3, ["test", "test", "external"]
    studies = [
        masked_study(tmp_path / "true", training + tested),
        masked_study(tmp_path / "misplaced", training + tested, misplaced=tested),
        masked_study(tmp_path / "untested", training),
    ]
    segmenters, (true, misplaced, untested) = zip(
        *(trained_segmenter(it, "femi", 64, 2) for it in studies), strict=True
    )
    assert len({it.read(f"segmenter/{TENSORS}") for it in segmenters}) == 1
    assert true["bce"]["auc"] != pytest.approx(misplaced["bce"]["auc"], abs=0.01)
    assert (true["bce"]["masks"], true["bce"]["patients"]) == (3, 3)
    assert untested == {}
