import numpy as np
import pytest
from helpers import make_stripes, read_csv_rows
from hypothesis import given
from hypothesis import strategies as st

import ssl_cotrain

IMAGES, LABELS = make_stripes(120)


@pytest.fixture(scope="module")
def model(trained_workdir):
    return ssl_cotrain.load(trained_workdir)


def test_prediction_does_not_depend_on_its_batch(model):
    expected = model.predict_proba(IMAGES)

    @given(st.lists(st.integers(0, 59), min_size=1, max_size=9))
    def check_subset(indices):
        np.testing.assert_allclose(
            model.predict_proba(IMAGES[indices]), expected[indices], atol=1e-6
        )

    check_subset()


def test_label_agrees_with_labels_csv_on_the_pool(model, trained_workdir):
    expected = read_csv_rows(trained_workdir / "labels.csv")
    predictions = model.label(IMAGES[12:])
    assert list(map(str, predictions.labels)) == [row["label"] for row in expected]
    ood_scores = [float(row["ood_score"]) for row in expected]
    np.testing.assert_allclose(predictions.ood_score, ood_scores, atol=1e-3)
    assert predictions.accepted.tolist() == [row["accepted"] == "true" for row in expected]


def test_top_k_lists_classes_by_probability_as_a_dataframe(model):
    frame = model.label(IMAGES[:5], top_k=2).to_dataframe()
    assert list(frame) == [
        "id",
        "label",
        "confidence",
        "accepted",
        "ood_score",
        "label_2",
        "confidence_2",
    ]
    expected = np.sort(model.predict_proba(IMAGES[:5]), axis=1)[:, :-3:-1]
    np.testing.assert_allclose(frame[["confidence", "confidence_2"]], expected)


def test_embeddings_are_nearest_within_a_class(model):
    embeddings = model.embed(IMAGES[:30])
    distances = np.linalg.norm(embeddings[:, None] - embeddings, axis=-1) + np.diag([np.inf] * 30)
    assert (LABELS[distances.argmin(1)] == LABELS[:30]).all()


def test_repr_is_short(model):
    assert repr(model) == "Model(backbone='cnn', input_shape=(8, 8, 1), classes=[0, 1, 2])"
