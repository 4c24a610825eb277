import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from embryoflow.shared import imaging
from tests.support import drawn


def test_brightness_stretches_all_but_each_tenth():
    grey = np.random.default_rng(0).integers(40, 160, (200, 200), np.uint8)
    gain, offset = imaging.brightness(grey)
    assert np.percentile(grey, [10, 90]) * gain + offset == pytest.approx([0, 255], abs=3)


def test_a_jpeg_that_lacks_only_its_end_marker_is_whole():
    data = imaging.jpeg(drawn()[0])
    assert np.array_equal(imaging.decode(data[:-2]), imaging.decode(data))
    with pytest.raises(imaging.BadFrame, match="truncated"):
        imaging.decode(data[: len(data) // 2])


@pytest.mark.parametrize(("suffix", "factor"), [(".png", 257), (".tif", 257), (".png", 16)])
def test_deep_images_read_as_their_8_bit_form(suffix, factor):
    grey = drawn()[0]
    deep = cv2.imencode(suffix, grey.astype(np.uint16) * factor)[1].tobytes()
    assert np.abs(imaging.decode(deep).astype(int) - grey).max() <= 1


def test_a_crop_at_the_edge_is_square_and_keeps_the_aspect():
    picture = np.zeros((100, 200), np.uint8)
    picture[10:30, 5:85] = 255
    rows, columns = np.nonzero(imaging.square_crop(picture, (5, 10, 85, 30), 40, margin=0) > 127)
    assert (np.ptp(columns) + 1, np.ptp(rows) + 1) == (40, 10)


def test_a_deep_tiff_in_which_0_is_white_is_not_inverted():
    grey, file = drawn()[0], io.BytesIO()
    Image.fromarray(~(grey.astype(np.uint16) * 257)).save(file, "TIFF")
    black_is_zero = struct.pack("<HHIH", imaging.PHOTOMETRIC, 3, 1, 1)
    data = file.getvalue().replace(black_is_zero, black_is_zero[:-2] + bytes(2))
    assert np.abs(imaging.decode(data).astype(int) - grey).max() <= 1
