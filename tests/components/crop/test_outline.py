import cv2
import numpy as np
import pandas as pd
import pytest

from embryoflow.components.crop.cropper import Cropper
from embryoflow.components.crop.outline import outline
from embryoflow.components.segment.spec import SHIPPED
from embryoflow.pipelines import api
from embryoflow.shared import imaging
from embryoflow.shared.drawing.embryo import Anatomy, Specimen
from embryoflow.shared.drawing.microscope import Scene, photograph
from embryoflow.shared.frames.reader import Frame
from embryoflow.shared.models.segmenter import Segmenter
from embryoflow.shared.settings import Cropping
from embryoflow.shared.storage.store import Store
from tests.support import box_iou, drawn, write


@pytest.fixture(scope="module")
def find():
    """A function from a grey picture to its status and box."""
    cropper = Cropper(Segmenter.load(SHIPPED), Cropping(), Store("/"))

    def status_and_box(grey):
        (found,) = cropper.outlines([Frame(imaging.OK, grey, *imaging.brightness(grey))])
        if found.contour is None:
            return found.status, None
        points = found.contour * grey.shape[::-1]
        return found.status, [*points.min(axis=0), *points.max(axis=0)]

    return status_and_box


def discs(*circles):
    probability = np.zeros((128, 128), np.float32)
    for x, y, radius in circles:
        cv2.circle(probability, (x, y), radius, 1, -1)
    return probability


def dish(*circles, side=400):
    """Drawn embryos, each given as x, y and radius, on one plain slide."""
    picture = np.full((side, side), 128, np.float32)
    for seed, (x, y, radius) in enumerate(circles):
        embryo, _ = drawn(seed, 4 * radius, 0.25, well=None, uneven=0, dirt=0, noise=0)
        shift = np.float32([[1, 0, x - 2 * radius], [0, 1, y - 2 * radius]])
        picture += cv2.warpAffine(embryo - np.float32(embryo[0, 0]), shift, (side, side))
    return (picture + np.random.default_rng(0).normal(0, 1.5, picture.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    "circles",
    [
        pytest.param([(30, 64, 25), (98, 64, 25)], id="apart"),
        pytest.param([(38, 64, 27), (90, 64, 27)], id="touching"),
        pytest.param([(45, 64, 35), (100, 64, 21)], id="unequal"),
        pytest.param([(24, 64, 20), (64, 64, 20), (104, 64, 20)], id="one in the middle of a row"),
        pytest.param([(42, 42, 23), (86, 42, 23), (42, 86, 23), (86, 86, 23)], id="around a hole"),
        pytest.param([(10, 64, 35), (118, 64, 35)], id="both cut"),
    ],
)
def test_embryos_with_equal_claims_are_several(circles):
    found = outline(discs(*circles))
    assert (found.status, found.contour) == ("several", None)


@pytest.mark.parametrize(
    "circles",
    [
        pytest.param([(64, 64, 32), (64, 2, 32)], id="cut and touching"),
        pytest.param([(64, 64, 32), (64, -4, 38), (126, 90, 36)], id="two larger, cut"),
        pytest.param([(64, 64, 16), (108, 108, 16)], id="far out"),
        pytest.param([(40, 80, 34), (126, 36, 34)], id="off centre beside half an embryo"),
        pytest.param([(50, 64, 34), (108, 30, 10)], id="debris"),
    ],
)
def test_the_subject_is_outlined_without_its_neighbours(circles):
    found, (x, y, radius) = outline(discs(*circles)), circles[0]
    assert found.status == "ok"
    assert cv2.boundingRect(found.contour) == pytest.approx((x - radius, y - radius, 2 * radius, 2 * radius), abs=4)


@pytest.mark.parametrize("lobe", [(96, 64, 12), (96, 64, 20), (90, 64, 30)])
def test_a_hatching_lobe_stays_in_the_outline(lobe):
    probability = discs((50, 64, 35), lobe)
    found = outline(probability)
    assert found.status == "ok"
    assert cv2.boundingRect(found.contour) == cv2.boundingRect(probability.astype(np.uint8))


@pytest.mark.parametrize("anatomy", [Anatomy(cells=2), Anatomy(cavity=1, zona=0.07, hatching=1), Anatomy(fragments=30)])
def test_one_drawn_embryo_among_debris_is_one(find, anatomy):
    random = np.random.default_rng(0)
    picture, tissue = photograph(Specimen(anatomy, 75, random), Scene(well=None, dirt=20), 300, random)
    x, y, width, height = cv2.boundingRect(tissue)
    status, box = find(picture)
    assert status == "ok"
    assert box_iou(box, [x, y, x + width, y + height]) > 0.8


def test_a_bubble_is_not_a_second_embryo(find):
    picture = dish((110, 200, 85))
    cv2.circle(picture, (300, 200), 70, 30, 14)
    status, box = find(picture)
    assert status == "ok"
    assert box_iou(box, [25, 115, 195, 285]) > 0.8


def test_small_embryos_in_a_large_dish_are_several(find):
    assert find(dish((400, 450, 50), (600, 400, 50), (550, 620, 50), side=1000))[0] == "several"


def test_several_embryos_get_a_status_and_no_crop(tmp_path):
    write(tmp_path / "images/two.png", imaging.png(dish((115, 200, 85), (285, 200, 85))))
    write(tmp_path / "images/one.png", imaging.png(dish((200, 200, 100), (395, 200, 100))))
    api.crop(tmp_path / "images", tmp_path / "out")
    found = pd.read_csv(tmp_path / "out/crops.csv", index_col="path")
    assert found["status"].to_dict() == {"one.png": "ok", "two.png": "several"}
    assert box_iou(found.loc["one.png", ["x0", "y0", "x1", "y1"]], [100, 100, 300, 300]) > 0.85
    assert [path.name for path in (tmp_path / "out/crops").iterdir()] == ["one.jpg"]


def pictures(folder):
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in {".jpg", ".jpeg", ".png", ".bmp"})
    return [imaging.decode(path.read_bytes()) for path in paths]


@pytest.mark.parametrize("folder", ["sfu/images", "nantes", "cornell_stills", "cornell_timelapse"])
def test_no_real_single_embryo_is_several(real_data, find, folder):
    assert {find(grey)[0] for grey in pictures(real_data / folder)} - {"empty"} == {"ok"}


@pytest.mark.parametrize("count", range(2, 7))
@pytest.mark.parametrize("folder", ["sfu/images", "cornell_stills"])
def test_real_stills_side_by_side_are_several(real_data, find, folder, count):
    stills = [imaging.resize(grey, 300, 300) for grey in pictures(real_data / folder)[::7]]
    assert find(np.hstack(stills[:count]))[0] == "several"


def test_mouse_embryos_are_boxed_without_their_neighbours(real_data, find):
    """Each embryo is round and clear of the edges of its 320 px frame; its neighbours are cut by them."""
    statuses, boxes = zip(*map(find, pictures(real_data / "mouse")), strict=True)
    assert set(statuses) == {"ok"}
    low, high = np.array(boxes)[:, :2], np.array(boxes)[:, 2:]
    clear = (low > 10).all(axis=1) & (high < 310).all(axis=1)
    square = np.ptp(high - low, axis=1) < 0.15 * (high - low).max(axis=1)
    assert (clear & square).mean() > 0.98
