"""A scikit-learn classifier over the same loop."""

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from ssl_cotrain.array_types import ConfigValue
from ssl_cotrain.configuration.loader import get_config, override_config
from ssl_cotrain.data.class_names import ClassIndex, parse_classes
from ssl_cotrain.data.image_io import ImageArray, ImageList
from ssl_cotrain.data.inputs import ImagesLike, list_separate_images
from ssl_cotrain.data.layout import TRAIN
from ssl_cotrain.data.listing import UNLABELED, Listing, list_rows, parse_label_array
from ssl_cotrain.errors import UserError, format_truncated_list
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.stages import train_model


def _split_labels(y: ArrayLike, classes: ClassIndex) -> tuple[np.ndarray, np.ndarray]:
    """Returns the labels without the missing values, and `[num_examples]` booleans that mark them."""
    labels = column_or_1d(np.asarray(y), warn=True)
    if labels.dtype.kind == "u" and len(labels):
        parse_label_array(labels, len(labels), "y")  # Rejects a -1 that has wrapped around.
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise UserError("y contains infinity.")
    texts, positions = np.unique(labels.astype(str), return_inverse=True)
    is_labeled = np.array([classes.resolve_label(text) is not None for text in texts], bool)[
        positions
    ]
    names = labels[is_labeled]
    # Integers that had None among them are integers again.
    has_numbers = labels.dtype == object and not all(isinstance(name, str) for name in names)
    return np.array(names.tolist()) if has_numbers else names, is_labeled


class CoTrainClassifier(ClassifierMixin, BaseEstimator):
    """Learns from images (N×H×W or N×H×W×C) or vectors (N×D), where the label -1 means unlabelled.

    Args:
        config: A config's name or path, or the config itself.
        budget: Multiplies the config's `train.budget`.
        overrides: Other settings by their dotted keys.
        random_state: The seed, in place of the config's.

    Attributes:
        classes_: The class names, sorted.
        transduction_: For each training row, its label or else its prediction.
        confidence_: For each training row, the probability that this is correct; 1 for a label.
        model_: The trained model, as `ssl_cotrain.load` returns one.
    """

    def __init__(
        self,
        config: str | ConfigDict = "default",
        budget: float = 1.0,
        overrides: dict[str, ConfigValue] | None = None,
        random_state: int | None = None,
    ) -> None:
        self.config = config
        self.budget = budget
        self.overrides = overrides
        self.random_state = random_state

    def _list_training_images(self, X: ImagesLike, labels: np.ndarray) -> Listing:
        if (images := list_separate_images(X)) is None:
            return list_rows(ImageArray(validate_data(self, X, allow_nd=True), "X"), labels)
        check_consistent_length(images, labels)
        return list_rows(ImageList(images), labels)

    def _build_config(self) -> ConfigDict:
        config = self.config if isinstance(self.config, ConfigDict) else get_config(self.config)
        config = override_config(
            config, {"data.num_labels": 0, "data.limit": 0, **(self.overrides or {})}
        )
        seed = config.seed if self.random_state is None else self.random_state
        return override_config(
            config, {"seed": seed, "train.budget": config.train.budget * self.budget}
        )

    def fit(self, X: ImagesLike, y: ArrayLike) -> "CoTrainClassifier":
        """Trains from scratch.

        Args:
            X: An array of images or vectors, or a sequence of image files, PIL images or arrays.
            y: `[num_examples]` labels. -1, None, NaN and strings such as `NA` mean unlabelled.

        Returns:
            This classifier.
        """
        if y is None:
            raise UserError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        config = self._build_config()
        declared_classes = parse_classes(config.data.classes)
        names, is_labeled = _split_labels(y, ClassIndex(declared_classes))
        labels = np.full(len(is_labeled), UNLABELED)
        classes, labels[is_labeled] = np.unique(names, return_inverse=True)
        listing = self._list_training_images(X, labels)
        if not (is_labeled.any() or declared_classes):
            raise UserError("Every label is -1 or NaN. At least two classes need a labelled row.")
        check_classification_targets(names)
        if declared_classes:  # The pipeline then needs the names, and not their indices.
            listing.class_names[is_labeled] = list(map(str, names))

        plan = plan_run(config, source={TRAIN: listing})
        if plan.dataset.skipped_ids:
            raise UserError(
                f"Cannot read the images at {format_truncated_list(plan.dataset.skipped_ids)} of X."
            )
        output = train_model(plan)
        self.model_, dataset = output.model, plan.dataset
        self.classes_ = (
            np.array(dataset.classes) if declared_classes else classes[np.array(dataset.classes)]
        )
        if declared_classes:
            labels = dataset.encode_labels(dataset.train.class_names)
        self.transduction_ = (self.classes_ if declared_classes else classes)[labels]
        self.transduction_[dataset.pool_indices] = self.classes_[
            output.selection.predictions.labels
        ]
        self.confidence_ = np.ones(len(labels))
        self.confidence_[dataset.pool_indices] = output.selection.predictions.confidence
        return self

    def predict_proba(self, X: ImagesLike) -> np.ndarray:
        """Returns `[num_examples, num_classes]` probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        # Images may have another size than in `fit`; vectors may not.
        if len(self.model_.encoder.shape) == 1:
            X = validate_data(self, X, reset=False)
        probabilities = self.model_.predict_proba(X).astype(float)
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: ImagesLike) -> np.ndarray:
        """Returns `[num_examples]` class names."""
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]

    def score(self, X: ImagesLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Measures accuracy on the rows that have a label, so that cross-validation ignores the pool.

        Args:
            X: As for `fit`.
            y: As for `fit`.
            sample_weight: `[num_examples]` weights; by default equal.

        Returns:
            The accuracy, or NaN if no row has a label.
        """
        predictions = self.predict(X)
        names, is_labeled = _split_labels(np.asarray(y).ravel(), ClassIndex(self.classes_.tolist()))
        weights = np.ones(len(is_labeled)) if sample_weight is None else np.asarray(sample_weight)
        if not weights[is_labeled].any():
            return np.nan
        return float(np.average(predictions[is_labeled] == names, weights=weights[is_labeled]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
