"""From a segmenter's probabilities to the embryo's outline."""

from typing import NamedTuple

import cv2
import numpy as np

MIN_AREA = 0.005  # of the picture
MIN_RIVAL = 0.5  # of the largest contour's area
MIN_CERTAINTY = 0.5


class Outline(NamedTuple):
    status: str
    certainty: float
    contour: np.ndarray | None = None


def circularity(contour: np.ndarray) -> float:
    return 4 * np.pi * cv2.contourArea(contour) / cv2.arcLength(contour, True) ** 2


def outline(probability: np.ndarray) -> Outline:
    """FEMI's most circular contour, but of a plausible size: a speck is rounder than a hatching blastocyst."""
    contours, _ = cv2.findContours((probability > 0.5).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas = [cv2.contourArea(contour) for contour in contours]
    floor = max(MIN_AREA * probability.size, MIN_RIVAL * max(areas, default=0))
    plausible = [contour for contour, area in zip(contours, areas, strict=True) if area >= floor]
    if not plausible:
        return Outline("empty", 1 - float(probability.max()))
    contour = max(plausible, key=circularity)
    inside = cv2.drawContours(np.zeros_like(probability), [contour], 0, (1,), cv2.FILLED)
    # The soft IoU of the chosen shape with everything that the network suspects.
    certainty = float((probability * inside).sum() / np.maximum(probability, inside).sum())
    return Outline("ok" if certainty >= MIN_CERTAINTY / len(plausible) else "uncertain", certainty, contour)


def spread_out(contour: np.ndarray) -> np.ndarray:
    """OpenCV's contour runs through the centres of the outermost pixels; this one, (points, 2), along their edges."""
    points = contour[:, 0]
    low, high = points.min(axis=0), points.max(axis=0)
    return low + (points - low) * (high + 1 - low) / (high - low)
