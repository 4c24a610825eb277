"""Erlich et al.'s measures of a segmenter."""

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score


def measures(probabilities: np.ndarray, masks: np.ndarray) -> dict[str, float]:
    """Compares two (images, size, size) arrays. A cluster is a connected set of pixels called embryo."""
    detected, false_clusters, accuracies = [], 0, []
    for probability, mask in zip(probabilities, masks, strict=True):
        count, clusters = cv2.connectedComponents((probability > 0.5).astype(np.uint8))
        sizes, overlaps = (np.bincount(labels, minlength=count)[1:] for labels in (clusters.ravel(), clusters[mask]))
        ious = overlaps / (sizes + mask.sum() - overlaps)
        false_clusters += int((ious < 0.5).sum())
        if mask.any():
            x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
            detected.append((ious > 0.9).any())
            accuracies.append(((probability > 0.5) == mask)[y : y + height, x : x + width].mean())
    stride = max(1, masks.size // 2_000_000) | 1
    return {
        "detected": float(np.mean(detected)),
        "false_clusters": false_clusters / len(masks),
        "accuracy_in_box": float(np.mean(accuracies)),
        "auc": float(roc_auc_score(masks.ravel()[::stride], probabilities.ravel()[::stride])),
    }
