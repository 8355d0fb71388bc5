"""Applies the confidence threshold that `audit --precision` stored in a workdir."""

from pathlib import Path

import numpy as np

from ssl_cotrain.storage.atomic import read_json
from ssl_cotrain.storage.workdir import AUDIT_FILE, check_version


def read_certified_threshold(workdir: Path) -> float | None:
    """Returns the threshold in the workdir's `audit.json`, or None if nothing is certified."""
    path = workdir / AUDIT_FILE
    if not path.exists():
        return None
    report = read_json(path)
    check_version(report.get("format_version"), path)
    certified = report.get("certified")
    return certified["threshold"] if certified else None


def accept_predictions(
    confidence: np.ndarray, ood_scores: np.ndarray, threshold: float, max_ood_score: float | None
) -> np.ndarray:
    """Applies a confidence threshold and the out-of-distribution veto.

    Args:
        confidence: `[num_images]`, compared as the tables round them, which is how they were certified.
        ood_scores: `[num_images]`, NaN where unknown, which vetoes nothing.
        threshold: The lowest accepted confidence.
        max_ood_score: The highest accepted score; None for no veto.

    Returns:
        `[num_images]` booleans.
    """
    is_confident = np.char.mod("%.6g", np.asarray(confidence, float)).astype(float) >= threshold
    return is_confident if max_ood_score is None else is_confident & ~(ood_scores > max_ood_score)


def apply_certified_threshold(
    workdir: Path, confidence: np.ndarray, accepted: np.ndarray, ood_scores: np.ndarray
) -> np.ndarray:
    """Decides which predictions are accepted.

    Args:
        workdir: A finished run.
        confidence: `[num_images]` confidences of its model.
        accepted: `[num_images]` booleans, which apply if nothing is certified.
        ood_scores: `[num_images]`, NaN where unknown. They veto as they did in the audit.

    Returns:
        `[num_images]` booleans.
    """
    threshold = read_certified_threshold(workdir)
    if threshold is None:
        return accepted
    max_ood_score = read_json(workdir / AUDIT_FILE).get("max_ood_score")
    return accept_predictions(confidence, ood_scores, threshold, max_ood_score)
