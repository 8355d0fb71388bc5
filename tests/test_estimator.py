import numpy as np
import pytest
from helpers import SMALL_OVERRIDES, make_stripes
from PIL import Image
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

from ssl_cotrain import CoTrainClassifier, UserError

X, Y = make_stripes(120)
FEW_LABELS = np.where(np.arange(120) % 10 == 0, Y, -1)
VECTORS = X.reshape(120, -1)


def test_images_and_a_second_fit():
    classifier = CoTrainClassifier(overrides=SMALL_OVERRIDES).fit(X, FEW_LABELS)
    assert (classifier.transduction_ == Y).all()
    renamed = np.array(["z", "y", "x", "-1"])
    assert classifier.fit(X, renamed[FEW_LABELS]).classes_.tolist() == ["x", "y", "z"]
    assert classifier.score(X, renamed[Y]) == 1


@pytest.mark.parametrize(
    ("names", "missing"), [([4, 5, 6], None), ([4.0, 5.0, 6.0], np.nan), (list("abc"), np.nan)]
)
def test_missing_values_are_unlabeled_in_a_list_of_images(names, missing, tmp_path):
    images = [Image.fromarray(image) for image in X]
    images[0].save(tmp_path / "0.png")
    images[0] = tmp_path / "0.png"
    y = np.array([*names, missing], object)[FEW_LABELS]
    classifier = CoTrainClassifier(overrides=SMALL_OVERRIDES).fit(images, y)
    assert classifier.classes_.tolist() == names
    assert classifier.predict(images[1]).tolist() == [names[1]]
    assert classifier.score(images, y) == 1


def test_vectors_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), CoTrainClassifier())
    search = GridSearchCV(
        pipeline, {"cotrainclassifier__budget": [0.03, 0.05]}, cv=[np.split(np.arange(120), [80])]
    ).fit(VECTORS, FEW_LABELS)
    assert search.best_score_ == search.score(VECTORS, Y) == 1


def test_pretext_tasks_reject_vectors():
    with pytest.raises(UserError, match="pixels"):
        CoTrainClassifier("dssco").fit(VECTORS, FEW_LABELS)


# Each new shape compiles anew, so the checks run on the lightest network.
LIGHT_CLASSIFIER = CoTrainClassifier(
    "supervised",
    0.05,
    {"train.optimizer": "sgd", "augment.labelled": "none", "train.fused_steps": 1},
)
CHECKS = [
    check
    for _, check in estimator_checks_generator(LIGHT_CLASSIFIER)
    if check.func.__name__ not in ("check_array_api_input", "check_classifiers_classes")
]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.func.__name__)
def test_scikit_learns_checks(check):
    """Left out: the array API, and the check that -1 can be a class."""
    check(LIGHT_CLASSIFIER)
