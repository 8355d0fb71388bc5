import numpy as np
import pytest
from helpers import make_small_flags, make_stripes, read_csv_rows, read_result_json
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.evaluation.ood_detection import (
    OOD_THRESHOLD,
    OodDetector,
    compute_ood_scores,
    fit_ood_detector,
)


def make_clusters(sizes, seed=0, dim=32):
    rng, clusters = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    centers = 2 * rng.normal(size=(len(sizes), dim))
    return np.float32(centers[clusters] + rng.normal(size=(len(clusters), dim))), clusters


def fit_detector(values, clusters, num_classes, labels_per_class=10):
    """Labels the first `num_classes` clusters."""
    indices = np.concatenate(
        [np.flatnonzero(clusters == label)[:labels_per_class] for label in range(num_classes)]
    )
    pool_indices = np.setdiff1d(np.arange(len(clusters)), indices)
    labeled = LabeledSet(indices, clusters[indices])
    predicted_labels = None if labels_per_class else clusters[pool_indices] % num_classes
    return fit_ood_detector(values, labeled, pool_indices, predicted_labels, seed=0)


@pytest.mark.parametrize(
    ("sizes", "labels_per_class"),
    [([100] * 6, 10), ([900] * 3 + [2500], 10), ([200] * 3 + [30], 2), ([200] * 3 + [30], 0)],
)
def test_clusters_with_no_label_are_ood(sizes, labels_per_class):
    vectors, clusters = make_clusters(sizes)
    scores = compute_ood_scores(fit_detector(vectors, clusters, 3, labels_per_class), vectors)
    assert roc_auc_score(clusters >= 3, scores) > 0.99
    assert (scores[clusters >= 3] > OOD_THRESHOLD).mean() > 0.95
    assert (scores[clusters < 3] > OOD_THRESHOLD).mean() < 0.08


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sizes", [[100] * 5, [900] + [45] * 4, [20, 20, 21]])
def test_pool_of_known_classes_is_rarely_ood_at_any_imbalance(sizes, seed):
    vectors, clusters = make_clusters(sizes, seed)
    scores = compute_ood_scores(fit_detector(vectors, clusters, len(sizes)), vectors)
    assert (scores > OOD_THRESHOLD).mean() < 0.1


@pytest.mark.parametrize("dim", [2, 32])
def test_new_examples_are_scored_like_the_pool(dim):
    vectors, clusters = make_clusters([400] * 3, dim=dim)
    scores = compute_ood_scores(fit_detector(vectors[::2], clusters[::2], 3), vectors)
    assert np.median(scores[1::2]) == pytest.approx(np.median(scores[::2]), abs=0.02)


@pytest.mark.parametrize("num_scattered", [15, 150, 600])
def test_scattered_examples_are_ood_however_many(num_scattered):
    vectors, clusters = make_clusters([100] * 3)
    scattered = np.float32(np.random.default_rng(1).normal(size=(num_scattered, 32)))
    vectors, clusters = np.concatenate([vectors, scattered]), np.r_[clusters, [3] * num_scattered]
    is_ood = compute_ood_scores(fit_detector(vectors, clusters, 3), vectors) > OOD_THRESHOLD
    assert is_ood[clusters == 3].mean() > 0.95
    assert is_ood[clusters < 3].mean() < 0.08


def test_small_wide_class_is_not_ood():
    vectors, clusters = make_clusters([300, 300, 300, 50])
    vectors[clusters == 3] += np.random.default_rng(1).normal(0, 0.8, (50, 32))
    scores = compute_ood_scores(fit_detector(vectors, clusters, 4, labels_per_class=2), vectors)
    assert (scores[clusters == 3] > OOD_THRESHOLD).mean() < 0.15


def test_new_blank_image_is_ood():
    images, labels = make_stripes(120)
    images = images[..., None]
    detector = fit_detector(images, labels, labels.max() + 1)
    assert compute_ood_scores(detector, np.zeros_like(images[:1])) > OOD_THRESHOLD


def test_stored_detector_scores_one_example_as_in_a_batch():
    vectors, clusters = make_clusters([50] * 4)
    detector = fit_detector(vectors, clusters, 2)
    restored = OodDetector.from_arrays(detector.to_arrays())
    expected = compute_ood_scores(detector, vectors)[-1:]
    assert_allclose(compute_ood_scores(restored, vectors[-1:]), expected, atol=1e-4)


@pytest.mark.parametrize("count", [2, 40])
def test_identical_examples_are_not_ood(count):
    vectors = np.ones((count, 32), np.float32)
    detector = fit_detector(vectors, np.arange(count) % 2, 2, labels_per_class=1)
    assert (compute_ood_scores(detector, vectors) < OOD_THRESHOLD).all()


def test_default_accepts_no_ood_image_and_suggests_labeling_them(run_cli, tmp_path):
    images, true_labels = make_stripes(240, classes=4)
    ood_images = make_stripes(400, seed=1, classes=4)[0][3::4]
    labels = np.where((true_labels < 3) & (np.arange(240) < 48), true_labels, -1)
    np.savez(
        tmp_path / "data.npz",
        x_train=np.concatenate([images, ood_images]),
        y_train=np.pad(labels, (0, 100), constant_values=-1),
    )
    flags = make_small_flags(train__steps=200)
    run_cli("train", tmp_path / "data.npz", f"--workdir={tmp_path}/run", *flags)

    def compute_ood_fraction(rows):
        return np.mean([int(row["id"]) >= 240 or true_labels[int(row["id"])] == 3 for row in rows])

    accepted_rows = [
        row for row in read_csv_rows(tmp_path / "run/labels.csv") if row["accepted"] == "true"
    ]
    assert len(accepted_rows) > 100
    assert compute_ood_fraction(accepted_rows) < 0.05
    assert compute_ood_fraction(read_csv_rows(tmp_path / "run/suggestions.csv")) > 0.8
    assert "no class" in " ".join(read_result_json(tmp_path / "run")["warnings"])
