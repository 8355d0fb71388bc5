"""A trained classifier and its predictions."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from ssl_cotrain.array_types import ClassName
from ssl_cotrain.builders.cotraining_builder import build_cotraining_views
from ssl_cotrain.builders.model_builder import build_predictor, combine_views, is_pretrained
from ssl_cotrain.data.dataset import ImageSet, read_images
from ssl_cotrain.data.image_io import Shape
from ssl_cotrain.data.inputs import ImagesLike, list_inputs
from ssl_cotrain.data.pixel_range import PixelRange
from ssl_cotrain.errors import UserError, format_truncated_list
from ssl_cotrain.evaluation.certified_threshold import accept_predictions
from ssl_cotrain.evaluation.ood_detection import OOD_THRESHOLD, OodDetector, compute_ood_scores
from ssl_cotrain.features.encoder import Encoder, load_encoder
from ssl_cotrain.models.classifier import Variables
from ssl_cotrain.models.dropout import get_dropout_input_sizes
from ssl_cotrain.pipeline.predictions import Predictions
from ssl_cotrain.training.inference import (
    Predictor,
    ScoredPredictions,
    concatenate_chunks,
    predict_and_score,
)


class _ImageOutputs(NamedTuple):
    """Arrays with one row for each readable image; None where they were not requested."""

    ids: np.ndarray
    scored: ScoredPredictions
    ood_scores: np.ndarray
    frozen_features: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Model:
    """A classifier of images or vectors, given as arrays or as paths.

    Attributes:
        config: The run's resolved config.
        classes: The class names, in the order of the probabilities.
        encoder: The frozen networks in front of the views.
        variables: Each view's variables.
        temperature: Divides the logits.
        acceptance_threshold: The confidence from which a prediction is accepted.
        pixel_range: The input values that mean black and white, as fitted to the training images.
        ood_detector: Gives `ood_score`. A model of format version 1 has none.
    """

    config: ConfigDict
    classes: list[ClassName]
    encoder: Encoder
    variables: tuple[Variables, ...] = ()
    temperature: float = 1.0
    acceptance_threshold: float = 1.0
    pixel_range: PixelRange | None = None
    ood_detector: OodDetector | None = None

    def __repr__(self) -> str:
        backbone = self.config.model.backbone
        name = backbone if isinstance(backbone, str) else type(backbone).__name__
        classes = format_truncated_list(map(repr, self.classes))
        return f"Model(backbone={name!r}, input_shape={self.encoder.shape}, classes=[{classes}])"

    @functools.cached_property
    def predictor(self) -> Predictor:
        """The views, and how their outputs are combined."""
        config, encoder = self.config, self.encoder
        if config.train.solver == "cotraining":
            views = build_cotraining_views(config, len(self.classes), get_view_columns(encoder))
            return combine_views(config, views)
        pretrained = encoder.finetuned.module if encoder.finetuned else None
        return build_predictor(config, len(self.classes), encoder.shape, encoder.blocks, pretrained)

    def check_dropout(self, key: str, num_passes: int) -> None:
        """Raises a `UserError` if the config's `key` asks for MC-dropout passes without dropout."""
        example = self.encoder.make_example_inputs()
        views = self.predictor.views
        if num_passes and not all(get_dropout_input_sizes(view, example) for view in views):
            raise UserError(
                f"{key} makes {num_passes} MC-dropout passes, but the network has no dropout, so "
                "they would all be equal. Train with model.dropout above 0."
            )

    def _read_images(self, images: ImagesLike | ImageSet) -> Iterator[tuple[ImageSet, np.ndarray]]:
        if isinstance(images, ImageSet):  # Already decoded for this model.
            yield images, np.ones(len(images.ids), bool)
            return
        for listing in list_inputs(images, self.encoder.shape):
            yield read_images(listing, self.encoder.shape, self.pixel_range)

    def _score_images(
        self, images: ImagesLike, extras: Sequence[str] = (), skip_unreadable: bool = False
    ) -> _ImageOutputs:
        results = []
        for image_set, is_readable in self._read_images(images):
            # Without ids, the results would no longer line up with the images.
            if not (skip_unreadable or is_readable.all()):
                raise UserError(
                    f"Cannot read {format_truncated_list(image_set.ids[~is_readable])}."
                )
            digests = image_set.digests if self.encoder.frozen else None
            inputs, indices = (
                self.encoder.encode(image_set.values, digests),
                np.flatnonzero(is_readable),
            )
            scored = predict_and_score(
                self.predictor,
                self.variables,
                inputs,
                indices,
                temperature=self.temperature,
                extras=frozenset(extras) - {"ood_scores"},
            )
            ood_scores = np.full(len(indices), np.nan, np.float32)
            if self.ood_detector and "ood_scores" in extras:
                ood_scores = compute_ood_scores(self.ood_detector, inputs.main, indices)
            features = inputs.main[indices] if self.encoder.frozen else None
            results.append(
                _ImageOutputs(image_set.ids[indices].astype(object), scored, ood_scores, features)
            )
        outputs = concatenate_chunks(iter(results))
        if not len(outputs.ids):
            raise UserError("None of the images could be read.")
        return outputs

    def label(self, images: ImagesLike, top_k: int = 1) -> Predictions:
        """Labels images. An unreadable file is left out, with a warning.

        Args:
            images: Paths of files or directories, arrays or PIL images; one or many.
            top_k: How many classes to return for each image, at most all.

        Returns:
            Each image's id, classes, confidence, acceptance and out-of-distribution score.
        """
        if top_k < 1:
            raise UserError(f"top_k must be at least 1, got {top_k}.")
        extras = ["ood_scores", "probabilities"] if top_k > 1 else ["ood_scores"]
        outputs = self._score_images(images, extras, skip_unreadable=True)
        scored = outputs.scored
        top_classes, top_confidence = scored.labels[:, None], scored.confidence[:, None]
        if top_k > 1:
            top_classes = np.argsort(-scored.probabilities, axis=1, kind="stable")[:, :top_k]
            top_confidence = np.take_along_axis(scored.probabilities, top_classes, axis=1)
        max_ood_score = OOD_THRESHOLD if self.config.select.reject_strays else None
        accepted = accept_predictions(
            scored.confidence, outputs.ood_scores, self.acceptance_threshold, max_ood_score
        )
        top_labels = np.array(self.classes)[top_classes]
        return Predictions(outputs.ids, top_labels, top_confidence, accepted, outputs.ood_scores)

    def predict(self, images: ImagesLike) -> np.ndarray:
        """Returns `[num_images]` class names."""
        return np.array(self.classes)[self._score_images(images).scored.labels]

    def predict_proba(self, images: ImagesLike) -> np.ndarray:
        """Returns `[num_images, num_classes]` probabilities, in the order of `classes`."""
        return self._score_images(images, ["probabilities"]).scored.probabilities

    def embed(self, images: ImagesLike) -> np.ndarray:
        """Returns `[num_images, width]` features: the frozen backbones', or else the views' last."""
        if self.encoder.frozen:
            return np.asarray(self._score_images(images).frozen_features)
        return np.concatenate(self._score_images(images, ["features"]).scored.features, axis=1)


def build_encoder(config: ConfigDict, shape: Shape, stored_digests: Sequence[str] = ()) -> Encoder:
    """Loads the pretrained backbones that `config` names.

    Args:
        config: A resolved config.
        shape: Of one stored image.
        stored_digests: Those of a stored run's backbones, whose preprocessing is then reproduced.

    Returns:
        The encoder, without pretext networks.
    """
    backbone = config.model.backbone
    return load_encoder(
        shape,
        backbone_names=backbone.split("+") if is_pretrained(backbone) else (),
        image_size=config.data.image_size,
        finetune=config.model.finetune,
        precision=config.model.precision,
        stored_digests=stored_digests,
    )


def get_view_columns(encoder: Encoder) -> tuple[tuple[int, int], ...]:
    """Returns each frozen backbone's `(start, stop)` columns; ready-made vectors are one view."""
    return encoder.view_columns or ((0, encoder.shape[0]),)


def get_final_threshold(config: ConfigDict) -> float:
    """Returns the value of `select.threshold` in the last round."""
    final_threshold = config.select.final_threshold
    return float(config.select.threshold if final_threshold is None else final_threshold)
