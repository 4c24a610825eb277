"""One mask's file, as drawing tools save it: paint on black, white or nothing, a label image, or LabelMe's shapes."""

import base64
import io
import json
from fnmatch import fnmatchcase
from typing import Any

import cv2
import numpy as np
from PIL import Image

MAX_COLOURS = 16  # more levels than that are soft edges
MAX_LABELS = 100  # or, if all are lower than this, numbered cells
NEARLY_WHITE = 230


def _draw(mask: np.ndarray, shape: dict[str, Any]) -> None:
    kind, points = shape.get("shape_type") or "polygon", np.round(shape["points"]).astype(np.int32)
    first, last = points[0].tolist(), points[-1].tolist()
    if kind == "polygon":
        cv2.fillPoly(mask, [points], (1,))
    elif kind == "rectangle":
        cv2.rectangle(mask, points.min(axis=0).tolist(), points.max(axis=0).tolist(), (1,), cv2.FILLED)
    elif kind == "circle":
        cv2.circle(mask, first, round(float(np.hypot(*np.subtract(last, first)))), (1,), cv2.FILLED)
    elif kind == "mask":
        patch = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L")) > 0
        left, top = first
        mask[top : top + patch.shape[0], left : left + patch.shape[1]] |= patch
    else:
        raise ValueError(f"it has a {kind}, which has no area")


def from_labelme(data: bytes, label: str) -> tuple[np.ndarray, set[str]]:
    """Returns the shapes that have the label, as a mask, and all the labels in the file."""
    drawing = json.loads(data)
    mask = np.zeros((drawing["imageHeight"], drawing["imageWidth"]), np.uint8)
    for shape in drawing["shapes"]:
        if fnmatchcase(shape["label"].strip().casefold(), label.casefold()):
            _draw(mask, shape)
    return mask > 0, {shape["label"] for shape in drawing["shapes"]}


def from_labels(image: Image.Image, value: int) -> tuple[np.ndarray, set[str]]:
    """Returns the pixels of that value, or palette index, and all the values in the file."""
    if image.format == "JPEG":
        raise ValueError("a JPEG does not keep exact values. Save label images as PNG, or give no `value`")
    labels = np.atleast_3d(np.asarray(image))[..., 0]
    return labels == value, set(map(str, np.unique(labels)))


def _edge(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _is_ground(white: np.ndarray) -> bool:
    """Tells whether white is the ground: it lies all round the edge, or along most of it and less so inside."""
    edge = _edge(white).mean()
    return not white.all() and (edge > 0.9 or edge > max(0.5, white.mean()))


def _ink(image: Image.Image) -> np.ndarray:
    """Returns how far each pixel is from the ground, which is transparent, black or white."""
    if image.mode.startswith(("I", "F")):
        deep = np.asarray(image)
        return deep.max() - deep if deep.min() == 0 and _is_ground(deep == deep.max()) else deep
    if image.mode == "P" and np.median(_edge(np.asarray(image))) == 0:
        return np.asarray(image)  # index 0 is the ground, whatever colour shows it
    pixels = np.asarray(image.convert("RGBA"))
    colour, alpha = pixels[..., :3], pixels[..., 3]
    if np.median(_edge(alpha)) == 0:
        return alpha
    return 255 - colour.min(axis=2) if _is_ground(colour.min(axis=2) >= NEARLY_WHITE) else colour.max(axis=2)


def from_paint(image: Image.Image) -> np.ndarray:
    """Returns what is painted. A soft edge counts from half the strength of the paint beside it."""
    ink, lossy = _ink(image), image.format == "JPEG"
    numbered = ink.dtype.kind != "f" and ink.max() < MAX_LABELS
    if not lossy and (numbered or len(np.unique(ink)) <= MAX_COLOURS):
        return ink > 0
    strength = ink.astype(np.float32) / max(float(ink.max()), 64 if lossy else 0)
    beside, painted = cv2.dilate(strength, np.ones((9, 9), np.uint8)), strength > 0.15
    if painted.mean() > 0.9 or (painted & (strength < 0.85 * beside)).mean() > 0.25:
        raise ValueError("it has the many greys of a photograph. Save the drawing's layer alone")
    return painted & (strength > beside / 2)
