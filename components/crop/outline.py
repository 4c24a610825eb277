"""From a segmenter's probabilities to the embryo's outline."""

from typing import NamedTuple

import cv2
import numpy as np

SEVERAL = "several"
MIN_AREA = 0.005  # of the picture
MIN_CERTAINTY = 0.5
MIN_RIVAL = 0.45  # of the largest embryo's radius; anything smaller is debris or a hatching lobe
MIN_ROUNDNESS = 0.8  # of a contour that needs no search for neighbours
FAINT = 0.2  # the network's probability fades where the picture's edge cuts an embryo
ALIKE = 0.75  # ratio of two radii
CENTRAL, PERIPHERAL, CORNER = 0.25, 0.7, 0.85  # see Disc.offset
MIN_CHORD = 1.0  # in radii, of an embryo that counts as cut by the edge
MIN_STUB = 0.3  # of the subject's radius: the length of edge along which a neighbour leaves the picture
BODY = 0.85  # of the subject's radius: what no disc so large can reach is a lobe
CLEAR = 0.15  # of the subject's radius: what lies nearer to its body is its own blurred rim
DOUBTFUL = 0.55  # mean probability of a patch
BUBBLE = 0.97  # radial share of the gradient's energy; a smooth zygote comes close


class Outline(NamedTuple):
    status: str
    certainty: float
    contour: np.ndarray | None = None


class Disc(NamedTuple):
    """The largest circle that fits in one embryo's part of a mask."""

    x: int
    y: int
    radius: float

    def spacing(self, other: "Disc") -> float:
        """Returns the distance between the centres over the sum of the radii: 1 where the discs just touch."""
        return float(np.hypot(self.x - other.x, self.y - other.y)) / (self.radius + other.radius)

    def is_lobe_of(self, larger: "Disc") -> bool:
        """Tells whether two discs overlap too far to be two embryos. A small one may be hatching, so must lie clear."""
        return self.spacing(larger) < (0.75 if self.radius > ALIKE * larger.radius else 0.92)

    def offset(self, shape: tuple[int, ...]) -> float:
        """Returns the distance from the picture's centre: 1 at the middle of its farther edges."""
        return float(np.hypot(self.x - shape[1] / 2, self.y - shape[0] / 2)) / (max(shape) / 2)


def roundness(contour: np.ndarray) -> float:
    """Returns the share of its enclosing circle that a contour fills."""
    return cv2.contourArea(contour) / (np.pi * cv2.minEnclosingCircle(contour)[1] ** 2)


def outline(probability: np.ndarray, thumbnail: np.ndarray | None = None, min_area: float = MIN_AREA) -> Outline:
    """Outlines the embryo that the picture is of, without its neighbours, or gives the status that says why not.

    The network takes air bubbles for embryos; `thumbnail`, the picture that it saw, tells them apart.
    """
    mask = (probability > 0.5).view(np.uint8)
    contours = _contours(mask)
    areas = [cv2.contourArea(contour) for contour in contours]
    if max(areas, default=0) < min_area * mask.size:
        return Outline("empty", 1 - float(probability.max()))
    plausible = [contour for contour, area in zip(contours, areas, strict=True) if area >= MIN_RIVAL**2 * max(areas)]
    if len(plausible) == 1 and roundness(plausible[0]) >= MIN_ROUNDNESS:
        return _rated(plausible[0], probability, embryos=1)
    mask = mask & _filled(plausible, mask)
    discs = _discs(mask)
    embryos = [disc for disc in discs if thumbnail is None or not _is_bubble(disc, thumbnail)] or discs
    subject = min(embryos, key=lambda disc: disc.offset(mask.shape))
    suspected = (probability > FAINT).view(np.uint8)
    if all(_is_bystander(other, subject, suspected) for other in embryos if other != subject):
        others = [disc for disc in discs if disc != subject]
        return _rated(_without_neighbours(subject, others, mask, probability), probability, len(discs))
    certainty = _soft_iou(mask, probability)
    return Outline(SEVERAL if certainty >= MIN_CERTAINTY else "uncertain", certainty)


def _rated(contour: np.ndarray, probability: np.ndarray, embryos: int) -> Outline:
    """Gives a contour its certainty and status. One of several embryos need explain only its share of the map."""
    certainty = _soft_iou(_filled([contour], probability), probability)
    return Outline("ok" if certainty >= MIN_CERTAINTY / embryos else "uncertain", certainty, contour)


def _soft_iou(inside: np.ndarray, probability: np.ndarray) -> float:
    """Compares a shape with everything that the network suspects."""
    return float((probability * inside).sum() / np.maximum(probability, inside).sum())


def _filled(contours: list[np.ndarray], like: np.ndarray) -> np.ndarray:
    return cv2.drawContours(np.zeros_like(like), contours, -1, (1,), cv2.FILLED)


def _contours(mask: np.ndarray) -> list[np.ndarray]:
    return list(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])


def _depth(mask: np.ndarray) -> np.ndarray:
    """Measures each pixel's distance from the background. The picture's edge does not count as background."""
    return cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def _discs(mask: np.ndarray) -> list[Disc]:
    """Finds a disc for each embryo, largest first: the peaks of the distance transform, less those that overlap."""
    depth = _depth(np.pad(mask, 1))[1:-1, 1:-1]
    peaks = (depth == cv2.dilate(depth, np.ones((3, 3)))) & (depth >= MIN_RIVAL * depth.max())
    candidates = [Disc(x, y, float(depth[y, x])) for y, x in np.argwhere(peaks).tolist()]
    discs: list[Disc] = []
    for disc in sorted(candidates, key=lambda disc: -disc.radius):
        if not any(disc.is_lobe_of(larger) for larger in discs):
            discs.append(disc)
    return discs


def _is_bubble(disc: Disc, thumbnail: np.ndarray) -> bool:
    """Tells whether a disc holds only concentric rings: cells give gradients in every direction."""
    rows, columns = np.mgrid[: thumbnail.shape[0], : thumbnail.shape[1]]
    inside = np.hypot(columns - disc.x, rows - disc.y) < 1.1 * disc.radius
    x, y = columns[inside], rows[inside]
    dx, dy = cv2.Sobel(thumbnail, -1, 1, 0)[inside], cv2.Sobel(thumbnail, -1, 0, 1)[inside]
    # The rings' centre is where the gradients' lines meet; the mask's may be some pixels off.
    centre_x, centre_y = np.linalg.lstsq(np.column_stack([dy, -dx]), x * dy - y * dx)[0]
    angle = np.arctan2(y - centre_y, x - centre_x)
    radial = dx * np.cos(angle) + dy * np.sin(angle)
    return bool((radial**2).sum() > BUBBLE * (dx**2 + dy**2).sum())


def _chord(disc: Disc, mask: np.ndarray) -> float:
    """Measures, in radii, the longest stretch over which an edge of the picture cuts an embryo."""
    height, width = mask.shape
    reach = round(1.5 * disc.radius)
    rows, columns = (slice(max(centre - reach, 0), centre + reach) for centre in (disc.y, disc.x))
    edges = [
        (disc.y, mask[0, columns]),
        (height - disc.y, mask[-1, columns]),
        (disc.x, mask[rows, 0]),
        (width - disc.x, mask[rows, -1]),
    ]
    return max((int(edge.sum()) for distance, edge in edges if distance < reach), default=0) / disc.radius


def _is_bystander(other: Disc, subject: Disc, suspected: np.ndarray) -> bool:
    """Tells whether an embryo is cut by the edge, or far out, beside one that the picture is plainly of."""
    chord = _chord(other, suspected)
    if subject.offset(suspected.shape) > CENTRAL:
        return chord > 2 * MIN_CHORD and other.radius < ALIKE * subject.radius
    offset, spacing = other.offset(suspected.shape), other.spacing(subject)
    far_out = (offset > PERIPHERAL and spacing > 2) or (offset > CORNER and spacing > 1.25)
    return far_out or chord - _chord(subject, suspected) > MIN_CHORD


def _without_neighbours(subject: Disc, others: list[Disc], mask: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """Outlines the subject, less each lobe that is a neighbour or a part of one. A hatching lobe stays."""
    radius = BODY * subject.radius
    _, cores = cv2.connectedComponents((_depth(mask) >= radius).view(np.uint8))
    beyond = _depth((cores != cores[subject.y, subject.x]).view(np.uint8)) - radius
    _, lobes = cv2.connectedComponents(mask & (beyond > 1))
    parts = _parts_of_neighbours(probability * (beyond > CLEAR * subject.radius), subject.radius)
    neighbours = [*np.unique(lobes[parts]), *(lobes[other.y, other.x] for other in others)]
    kept = _contours(mask & ((lobes == 0) | ~np.isin(lobes, neighbours)))
    return max(kept, key=lambda contour: cv2.pointPolygonTest(contour, (subject.x, subject.y), True))


def _parts_of_neighbours(around: np.ndarray, radius: float) -> np.ndarray:
    """Marks the patches of probability around the subject that run out of the picture, or fade at its edge."""
    count, labels = cv2.connectedComponents((around > FAINT).view(np.uint8))
    patches = labels.astype(np.int32, copy=False)
    edge = np.concatenate([patches[0], patches[-1], patches[:, 0], patches[:, -1]])
    runs_out = np.bincount(edge, minlength=count) > MIN_STUB * radius
    area = np.bincount(patches.ravel())
    near_edge = area > np.bincount(patches[4:-4, 4:-4].ravel(), minlength=count)
    doubtful = np.bincount(patches.ravel(), around.ravel()) < DOUBTFUL * area
    return np.isin(patches, np.flatnonzero(runs_out | (near_edge & doubtful))) & (patches > 0)


def spread_out(contour: np.ndarray) -> np.ndarray:
    """Moves a contour from the centres of the outermost pixels to their edges, as (points, 2)."""
    points = contour[:, 0]
    low, high = points.min(axis=0), points.max(axis=0)
    return low + (points - low) * (high + 1 - low) / (high - low)
