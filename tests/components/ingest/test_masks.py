import base64
import io
import json

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from embryoflow.shared import imaging
from embryoflow.shared.errors import EmbryoflowError
from tests.support import blastocyst, run_in, table, write

DISC = cv2.circle(np.zeros((60, 80), np.uint8), (25, 20), 12, 1, -1) > 0
PICTURE = blastocyst(0)[:60, :80]


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def painted(ink, ground):
    return Image.fromarray(np.where(DISC[..., None], ink, ground).astype(np.uint8).squeeze())


def in_palette(*colours):
    image = painted(1, 0).convert("P")
    image.putpalette([value for colour in colours for value in colour])
    return image


def read(folder, masks, keys="'m/{embryo}'", picture=None):
    """The stored masks, of embryos e0, e1..."""
    for number, data in enumerate(masks):
        write(folder / f"a/e{number}.jpg", picture or imaging.jpeg(PICTURE))
        write(folder / f"m/e{number}.{'json' if 'json' in keys else 'png'}", data)
    run = run_in(folder, f"masks.ICM = {keys}", until="ingest")
    return [imaging.decode_stored(png) > 0 for png in table(run, "ingest", "masks").sort_values("embryo")["png"]]


def iou(mask):
    return (mask & DISC).sum() / (mask | DISC).sum()


FORMS = {
    "ones": saved(painted(1, 0)),
    "one bit": saved(painted(255, 0).convert("1")),
    "16 bits": saved(Image.fromarray(DISC.astype(np.uint16))),
    "dark blue": saved(painted((0, 0, 4), (0, 0, 0))),
    "black on white": saved(painted(0, 255)),
    "red on white": saved(painted((255, 0, 0), (255, 255, 255))),
    "black on nothing": saved(painted((0, 0, 0, 255), (0, 0, 0, 0))),
    "on nothing that hides white": saved(painted((0, 200, 0, 90), (255, 255, 255, 0))),
    "opaque": saved(painted((200, 0, 0, 255), (0, 0, 0, 255))),
    "a palette with a purple ground": saved(in_palette((68, 1, 84), (253, 231, 37))),
    "soft edges": saved(Image.fromarray(cv2.GaussianBlur(np.asarray(painted(255, 0)), (0, 0), 1.5))),
    "numbered cells": saved(Image.fromarray((DISC * (1 + np.arange(80) % 20)).astype(np.uint8))),
    "16 bits, on white": saved(Image.fromarray(np.where(DISC, 0, 65535).astype(np.uint16))),
    "JPEG": saved(painted(255, 0), "JPEG", quality=60),
    "dark red JPEG": saved(painted((128, 0, 0), (0, 0, 0)), "JPEG"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_reads_the_same_however_it_was_saved(tmp_path, form):
    assert iou(read(tmp_path, [FORMS[form]])[0]) > 0.93


def test_paint_on_white_may_reach_the_edge(tmp_path):
    cut = cv2.circle(np.zeros(DISC.shape, np.uint8), (5, 30), 28, 1, -1) > 0
    assert np.array_equal(read(tmp_path, [saved(Image.fromarray(~cut))])[0], cut)


def labelme(shape, size=DISC.shape):
    return json.dumps({"imageHeight": size[0], "imageWidth": size[1], "shapes": [{"label": "ICM "} | shape]})


@pytest.mark.parametrize(
    "shape",
    [
        {"shape_type": "circle", "points": [[25, 20], [37, 20]]},
        {
            "shape_type": "mask",
            "points": [[13, 8], [37, 32]],
            "mask": base64.b64encode(saved(Image.fromarray(DISC[8:33, 13:38]))).decode(),
        },
    ],
)
def test_labelmes_other_shapes_are_filled(tmp_path, shape):
    assert iou(read(tmp_path, [labelme(shape)], "{ path = 'm/{embryo}.json', label = 'icm' }")[0]) == 1


def with_orientation(image, orientation, format):
    tag = Image.Exif()
    tag[274] = orientation
    return saved(image, format, exif=tag)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_what_is_drawn_on_a_turned_picture_lands_on_the_same_pixels_or_is_refused(tmp_path, orientation):
    picture = with_orientation(Image.fromarray(PICTURE), orientation, "JPEG")
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(with_orientation(painted(255, 0), orientation, "PNG"))))
    points = cv2.findContours(np.asarray(shown), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0][:, 0].tolist()
    drawing = labelme({"points": points}, shown.size[::-1])
    assert iou(read(tmp_path, [drawing], "'m/{embryo}.json'", picture)[0]) == 1
    brushed = saved(Image.fromarray(np.asarray(shown)))
    if orientation > 4:  # the sides are swapped, which tells
        assert iou(read(tmp_path, [brushed], picture=picture)[0]) == 1
    else:
        with pytest.raises(EmbryoflowError, match="as shown or as stored"):
            read(tmp_path, [brushed], picture=picture)


@pytest.mark.parametrize(
    ("mask", "keys", "cause"),
    [
        (saved(painted(255, 0)), "{ path = 'm/{embryo}', value = 1 }", "read with value = 1, and hold 0, 255"),
        (saved(painted(0, 0)), "'m/{embryo}'", "is empty or full"),
        (saved(painted(255, 255)), "'m/{embryo}'", "is empty or full"),
        (saved(painted(2, 1)), "'m/{embryo}'", "is empty or full"),
        (labelme({"points": [[0, 0], [9, 0], [9, 9]]}), "{ path = 'm/{embryo}.json', label = 'TE' }", "and hold ICM"),
        (
            saved(Image.fromarray(np.random.default_rng(0).integers(0, 255, DISC.shape, np.uint8))),
            "'m/{embryo}'",
            "photograph",
        ),
        (saved(painted(3, 0)), "'m/{embryo}'\nmasks.TE = 'm/{embryo}'", "ICM and TE of a are the same"),
        (b"", "{ path = 'm/{embryo}', label = 'TE' }", "`label` is for LabelMe"),
    ],
)
def test_masks_that_show_nothing_are_refused(tmp_path, mask, keys, cause):
    with pytest.raises(EmbryoflowError, match=cause):
        read(tmp_path, [mask, mask], keys)


def test_one_empty_mask_is_kept_and_one_full_mask_is_not(tmp_path):
    masks = read(tmp_path, [saved(painted(255, 0)), saved(painted(0, 0)), saved(painted(255, 255))])
    assert [mask.sum() for mask in masks] == [DISC.sum(), 0]
