"""Grey pictures: decoding what clinics bring, brightness, resizing and contact sheets."""

import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

OK = "ok"
MAX_PIXELS = 50_000_000
MAX_BYTES = 300_000_000
MIN_SIDE = 16
DIM_BITS = 2  # that a dim frame may leave unused
PHOTOMETRIC = 262  # the TIFF tag
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"

Image.MAX_IMAGE_PIXELS = None  # Pillow only reads headers here, and MAX_PIXELS is the limit
cv2.setNumThreads(1)  # pictures are small; callers spread them over threads


class BadFrame(Exception):
    """A file that holds no usable picture. Its text is the frame's status."""


def _check_header(data: bytes) -> None:
    try:
        width, height = Image.open(io.BytesIO(data)).size
    except (OSError, ValueError) as error:
        raise BadFrame("unreadable") from error
    if width * height > MAX_PIXELS:
        raise BadFrame("oversized")
    if min(width, height) < MIN_SIDE:
        raise BadFrame("undersized")


def decode_deep(data: bytes, checked: bool = False, page: int | None = None) -> np.ndarray:
    """Decodes any supported file as grey, at its own depth and in its stored orientation.

    `checked` says that it was decoded before.
    """
    if not (checked and data):
        _check_header(data)
    # Some incubators omit the end marker of a whole JPEG. Where data is missing too, libjpeg paints mid-grey.
    unended = data.startswith(JPEG_START) and not data.endswith(JPEG_END)
    buffer = np.frombuffer(data + JPEG_END if unended else data, np.uint8)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    if page is None:
        grey = cv2.imdecode(buffer, flags)
    else:
        grey = next(iter(cv2.imdecodemulti(buffer, flags, range=(page, page + 1))[1]), None)
    if grey is None or (unended and (grey[-2:, -8:] == 128).all()):
        raise BadFrame("truncated")
    return grey


def bits_used(deep: np.ndarray) -> int:
    """Returns how many bits the picture needs, but for hot pixels, and text or bars far brighter than the rest."""
    stride = max(1, min(deep.shape) // 100)
    smooth = cv2.medianBlur(np.nan_to_num(deep[::stride, ::stride].astype(np.float32)), 5)
    lit = smooth[smooth > 0]
    if not lit.size:
        return 0
    return int(np.ceil(np.log2(max(float(lit[lit <= 4 * np.quantile(lit, 0.8)].max()), 1.0))))


def decode(data: bytes, checked: bool = False, page: int | None = None, bits: int = 0) -> np.ndarray:
    """Decodes any supported file as 8-bit grey. `bits` is how many its camera fills of a deeper file."""
    grey = decode_deep(data, checked, page)
    if grey.dtype == np.uint8:
        return grey
    if grey.dtype.kind == "i" and (darkest := np.quantile(grey, 0.01)) < 0:
        grey = (grey - darkest).clip(0)
    elif getattr(Image.open(io.BytesIO(data)), "tag_v2", {}).get(PHOTOMETRIC) == 0 and grey.dtype == np.uint16:
        grey = ~grey  # 0 is white, which OpenCV heeds in 8 bits only
    used = bits_used(grey)
    if not bits - DIM_BITS <= used <= bits:  # it is another camera's
        bits = used
    return cv2.convertScaleAbs(grey, alpha=255 / 2**bits)


def is_flat(grey: np.ndarray) -> bool:
    """Tells whether nearly all of the picture is one grey, as in a drawn notice and in no camera's frame."""
    counts = cv2.calcHist([grey[:: len(grey) // MIN_SIDE]], [0], None, [256], [0, 256])
    return bool(counts.max() > 0.8 * counts.sum())


def brightness(grey: np.ndarray, tail: float = 0.1) -> tuple[float, float]:
    """Returns FEMI's alpha and beta: the gain and offset that stretch all but the histogram's tails to 0-255."""
    sample = grey[:: max(1, len(grey) // 120)]  # so many rows fix the percentiles
    counts = cv2.calcHist([sample], [0], None, [256], [0, 256]).ravel().cumsum(dtype=np.float64)
    darkest, low, high, brightest = np.searchsorted(counts, counts[-1] * np.array([1e-3, tail, 1 - tail, 0.999]))
    if brightest - darkest <= 2:
        raise BadFrame("blank")
    # A small embryo on a plain ground lies wholly in the tails, and the rest has no range to stretch.
    span = max(high - low, (brightest - darkest) / 4)
    gain = 255 / span
    return float(gain), float(-gain * ((low + high) / 2 - span / 2))


def stretch(grey: np.ndarray, gain: float, offset: float) -> np.ndarray:
    return cv2.addWeighted(grey, gain, grey, 0, offset)


def resize(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    """Halves until one linear step is left, which is as smooth as an area filter and several times faster."""
    while picture.shape[1] > 2 * width and picture.shape[0] > 2 * height:
        picture = cv2.resize(picture, (picture.shape[1] // 2, picture.shape[0] // 2))
    return cv2.resize(picture, (width, height))


def jpeg(picture: np.ndarray, quality: int = 95) -> bytes:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def png(picture: np.ndarray) -> bytes:
    return cv2.imencode(".png", picture)[1].tobytes()


def decode_stored(data: bytes | memoryview) -> np.ndarray:
    """Decodes a crop or a mask that embryoflow wrote."""
    grey = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert grey is not None
    return grey


def square_crop(picture: np.ndarray, box: Sequence[int], size: int, margin: float, fill: bool = True) -> np.ndarray:
    """Cuts the square around a box. Past the picture's edge it repeats the edge, or is 0 without `fill`."""
    x0, y0, x1, y1 = box
    side = round(max(x1 - x0, y1 - y0) * (1 + 2 * margin))
    left, top = (x0 + x1 - side) // 2, (y0 + y1 - side) // 2
    height, width = picture.shape
    inside = picture[max(top, 0) : top + side, max(left, 0) : left + side]
    beyond = (max(-top, 0), max(top + side - height, 0), max(-left, 0), max(left + side - width, 0))
    if any(beyond):
        inside = cv2.copyMakeBorder(inside, *beyond, cv2.BORDER_REPLICATE if fill else cv2.BORDER_CONSTANT)
    return resize(inside, size, size)


def tile(image: np.ndarray, side: int = 144) -> np.ndarray:
    """Turns a square image in [0, 1] into a BGR tile of a contact sheet."""
    return cv2.cvtColor(resize((image * 255).astype(np.uint8), side, side), cv2.COLOR_GRAY2BGR)


def contact_sheet(tiles: Sequence[np.ndarray], columns: int = 8, side: int = 144) -> bytes:
    """Lays out square grey or BGR tiles as one JPEG."""
    columns = min(columns, len(tiles))
    step = side + 2
    sheet = np.full((-(-len(tiles) // columns) * step, columns * step, 3), 255, np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // columns * step + 1, index % columns * step + 1
        sheet[top : top + side, left : left + side] = np.atleast_3d(resize(tile, side, side))
    return jpeg(sheet, 85)
