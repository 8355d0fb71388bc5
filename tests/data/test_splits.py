import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssl_cotrain.data.dataset import Dataset, ImageSet
from ssl_cotrain.data.splits import BenchmarkSplit, apply_benchmark_split

INDICES = np.arange(1000)
IMAGES = ImageSet(INDICES[:, None], INDICES, (INDICES % 10).astype(object), INDICES)
DATASET = Dataset(IMAGES, INDICES, INDICES[:0], test=IMAGES)


def split_dataset(dataset=DATASET, **options):
    return apply_benchmark_split(dataset, BenchmarkSplit(**options))


def count_classes(dataset, indices):
    return np.bincount(dataset.train.class_names[indices].astype(int))


@given(
    st.integers(0, 1000), st.integers(10, 200), st.integers(0, 300), st.booleans(), st.floats(1, 20)
)
def test_splits_never_overlap(seed, num_labels, validation_size, balanced, imbalance):
    dataset = split_dataset(
        seed=seed,
        num_labels=num_labels,
        validation_size=validation_size,
        balanced=balanced,
        pool_imbalance=imbalance,
    )
    validation_ids = dataset.validation.ids if validation_size else []
    parts = [dataset.labeled_indices, dataset.pool_indices, validation_ids]
    assert len(set(np.concatenate(parts))) == sum(map(len, parts))
    counts = count_classes(dataset, dataset.labeled_indices)
    assert (counts.sum(), len(validation_ids)) == (num_labels, validation_size)
    assert np.ptp(counts) <= 1 if balanced else counts.min() >= 1


def test_pool_imbalance_is_the_ratio_of_the_class_sizes():
    dataset = split_dataset(num_labels=30, pool_imbalance=20.0)
    sizes = count_classes(dataset, dataset.pool_indices)
    assert sizes.max() / sizes.min() == pytest.approx(20, rel=0.15)


def test_other_options_do_not_change_the_drawn_labels():
    actual = split_dataset(num_labels=30, pool_imbalance=20.0, label_noise=0.5).labeled_indices
    np.testing.assert_array_equal(actual, split_dataset(num_labels=30).labeled_indices)


def test_unequal_draw_is_reported(caplog):
    split_dataset(num_labels=33)
    assert "as balanced as possible" in caplog.text


def test_unlabeled_classes_stay_only_in_the_pool():
    dataset = split_dataset(num_labels=30, num_labeled_classes=5)
    assert dataset.classes == sorted(set(dataset.test.class_names)) == [0, 1, 2, 3, 4]
    assert count_classes(dataset, dataset.pool_indices).all()


def test_paper_label_count_hides_no_label_of_data_with_a_pool():
    dataset = dataclasses.replace(
        DATASET, labeled_indices=INDICES[:120], pool_indices=INDICES[120:]
    )
    assert len(split_dataset(dataset, num_labels=100, paper_labels=100).labeled_indices) == 120


@pytest.mark.parametrize(("fraction", "expected_count"), [(0.25, 5), (1.0, 20)])
def test_label_noise_replaces_only_drawn_labels(fraction, expected_count):
    dataset = split_dataset(num_labels=20, label_noise=fraction)
    changed = np.flatnonzero(dataset.train.class_names != IMAGES.class_names)
    assert len(np.intersect1d(changed, dataset.labeled_indices)) == len(changed) == expected_count
    assert dataset.uncorrupted_labels == {index: index % 10 for index in changed}
    assert dataset.classes == list(range(10))


def test_label_noise_is_the_same_in_a_later_run(load_roles):
    expected = load_roles("digits", label_noise=0.2, workdir="first")
    assert load_roles("digits", start_from="first") == expected != load_roles("digits")
