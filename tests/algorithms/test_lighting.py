import numpy as np
import pytest

from ssl_cotrain.algorithms.lighting import compute_lighting_dependence

LABELS = np.arange(400) % 200  # With two labels a class, the unadjusted R² of noise is 0.5.


def make_images(brightness, contrast):
    pattern = np.random.default_rng(0).uniform(-1, 1, (len(LABELS), 8, 8, 3))
    return np.uint8(
        np.reshape(brightness, (-1, 1, 1, 1)) + np.reshape(contrast, (-1, 1, 1, 1)) * pattern
    )


def test_lighting_that_is_independent_of_the_class_scores_about_zero():
    brightness, contrast = np.random.default_rng(1).uniform([[60], [5]], [[190], [60]], (2, 400))
    actual = compute_lighting_dependence(make_images(brightness, contrast), LABELS)
    assert actual == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize(("brightness", "contrast"), [(40 + LABELS, 10), (128, 5 + LABELS / 2)])
def test_lighting_that_the_class_determines_scores_about_one(brightness, contrast):
    assert compute_lighting_dependence(make_images(brightness, contrast), LABELS) > 0.9


def test_one_label_per_class_counts_as_dependence():
    assert compute_lighting_dependence(make_images(128, 10), np.arange(400)) == 1


def test_identical_images_score_zero():
    assert compute_lighting_dependence(make_images(128, 0), LABELS) == 0
