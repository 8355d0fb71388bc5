"""Resolves the config keys that adapt to the data's shape and size, from `presets`."""

import math

import numpy as np
from ml_collections import ConfigDict

from ssl_cotrain.algorithms.descriptors import is_flip_invariant
from ssl_cotrain.algorithms.lighting import compute_lighting_dependence
from ssl_cotrain.algorithms.pose_variation import compute_rotation_sensitivity
from ssl_cotrain.array_types import ConfigValue
from ssl_cotrain.builders import presets
from ssl_cotrain.builders.method_builder import uses_unlabeled_batch
from ssl_cotrain.builders.model_builder import VECTOR_BACKBONE, is_frozen, is_pretrained
from ssl_cotrain.configuration.loader import flatten_config, override_config
from ssl_cotrain.data.dataset import Dataset
from ssl_cotrain.data.image_io import Shape
from ssl_cotrain.errors import UserError

_MAX_INVARIANCE_TEST_EXAMPLES = 2000
_MAX_POSE_TEST_EXAMPLES = 600
_RGB_CHANNELS = 3


def adapt_to_shape(config: ConfigDict, native_shape: Shape) -> tuple[ConfigDict, Shape]:
    """Resolves `model.backbone` and `data.image_size`.

    Args:
        config: The config as the user gave it.
        native_shape: `(height, width, channels)` of the source's images, or `(features,)`.

    Returns:
        The config with both keys resolved, and the shape in which to store an example.
    """
    backbone = config.model.backbone
    if len(native_shape) == 1:
        if config.pretext.tasks:
            raise UserError("pretext.tasks need pixels, but the data holds ready-made vectors.")
        if is_pretrained(backbone):
            raise UserError(f"{backbone} needs pixels, but the data holds ready-made vectors.")
        backbone = VECTOR_BACKBONE if isinstance(backbone, str) else backbone
        return override_config(config, {"model.backbone": backbone}), native_shape

    height, width, channels = native_shape
    longer_side = max(height, width)
    is_small = min(height, width) <= presets.MAX_SCRATCH_IMAGE_SIZE
    if backbone == "auto":
        # Pretrained backbones take only grayscale and RGB images.
        can_be_pretrained = not is_small and channels in (1, _RGB_CHANNELS)
        backbone = (
            _choose_pretrained_backbone(config) if can_be_pretrained else config.model.scratch
        )
    if is_pretrained(backbone):
        image_size = config.data.image_size or presets.PRETRAINED_IMAGE_SIZE
        # Small images are enlarged on the device.
        stored_size, channels = min(image_size, longer_side), _RGB_CHANNELS
    else:
        default_size = (
            max(longer_side, presets.MIN_SCRATCH_IMAGE_SIZE)
            if is_small
            else presets.MAX_SCRATCH_IMAGE_SIZE
        )
        stored_size = image_size = config.data.image_size or default_size
    sides = (max(round(side * stored_size / longer_side), 1) for side in (height, width))
    config = override_config(config, {"model.backbone": backbone, "data.image_size": image_size})
    return config, (*sides, channels)


def _choose_pretrained_backbone(config: ConfigDict) -> str:
    can_cotrain = config.train.solver != "gradient" and not config.model.finetune
    return presets.COTRAINING_BACKBONES if can_cotrain else presets.DEFAULT_PRETRAINED_BACKBONE


def adapt_to_data(config: ConfigDict, dataset: Dataset, backend: str) -> ConfigDict:
    """Resolves the network's size, the run's length and learning rate, and the augmentation.

    Args:
        config: The result of `adapt_to_shape`.
        dataset: The data after splitting. Hidden labels are not read.
        backend: The JAX platform that will train: `cpu`, `gpu` or `tpu`.

    Returns:
        The config with a value for every adaptive key that the user left unset.
    """
    shape = dataset.train.values.shape[1:]
    on_vectors = len(shape) == 1 or is_frozen(config)
    is_large = _is_large(config, shape, backend)
    if is_large:
        preset = presets.LARGE_SCALE
    elif not on_vectors and shape[2] > 1:
        preset = presets.SMALL_COLOR_SCALE
    else:
        preset = presets.SMALL_SCALE

    values = _choose_network_sizes(config, shape, is_large)
    is_coarse = preset is not presets.SMALL_SCALE and _has_few_labels(dataset)
    values["model.max_cells"] = presets.COARSE_MAP_CELLS if is_coarse else presets.FINE_MAP_CELLS
    values |= _choose_training_values(config, dataset, preset, on_vectors)
    values |= _choose_invariances(config, dataset, on_vectors)
    current = flatten_config(config)
    unset = {key: value for key, value in values.items() if current[key] in (None, "auto")}
    return override_config(config, unset)


def _has_few_labels(dataset: Dataset) -> bool:
    return len(dataset.labeled_indices) <= presets.MAX_FEW_LABELS_PER_CLASS * len(dataset.classes)


def _is_large(config: ConfigDict, shape: Shape, backend: str) -> bool:
    if config.train.scale != "auto":
        return config.train.scale == "large"
    return config.model.backbone == "cnn" and shape[2] > 1 and backend != "cpu"


def _choose_cnn_preset(shape: Shape, is_large: bool) -> presets.CnnPreset:
    height, width, channels = shape
    side = math.sqrt(height * width)
    can_fold = side >= presets.MIN_SIDE_FOR_FOLDING
    has_four_stages = side > presets.MAX_SIDE_FOR_THREE_STAGES
    if is_large:
        preset = presets.FOUR_STAGE_LARGE_CNN if has_four_stages else presets.LARGE_CNN
        return preset._replace(fold=can_fold)
    if not can_fold:
        return presets.TINY_IMAGE_CNN
    if channels > 1:
        return presets.FOUR_STAGE_COLOR_CNN if has_four_stages else presets.COLOR_CNN
    return presets.FOUR_STAGE_GRAYSCALE_CNN if has_four_stages else presets.GRAYSCALE_CNN


def _choose_network_sizes(
    config: ConfigDict, shape: Shape, is_large: bool
) -> dict[str, ConfigValue]:
    match config.model.backbone:
        case "cnn":
            preset = _choose_cnn_preset(shape, is_large)
            if config.model.widths is not None:
                preset = preset._replace(depths=(0,) * len(config.model.widths))
            return {f"model.{name}": value for name, value in preset._asdict().items()}
        case "bank_cnn":
            return dict(presets.BANK_CNN_SIZES)
        case "wide_resnet":
            return dict(presets.WIDE_RESNET_SIZES)
    return dict(presets.PERCEPTRON_SIZES)


def _choose_training_values(
    config: ConfigDict, dataset: Dataset, preset: presets.ScalePreset, on_vectors: bool
) -> dict[str, ConfigValue]:
    num_labels = len(dataset.labeled_indices)
    has_unlabeled_batch = uses_unlabeled_batch(config)
    uses_pool = has_unlabeled_batch and len(dataset.pool_indices) > 0
    max_steps = presets.MAX_STEPS_ON_VECTORS if on_vectors else presets.MAX_STEPS_ON_IMAGES
    if uses_pool:
        step_count = presets.compute_step_count(
            preset.steps_per_sqrt_example, len(dataset.train_indices), max_steps
        )
    else:
        step_count = presets.compute_step_count(
            presets.SUPERVISED_STEPS_PER_SQRT_LABEL, num_labels, max_steps
        )
    optimizer = config.train.optimizer
    # A user's optimizer has its own learning rate.
    learning_rate = presets.LEARNING_RATES[optimizer] if isinstance(optimizer, str) else 1.0
    if is_pretrained(config.model.backbone) and config.model.finetune:
        learning_rate /= presets.FINETUNE_LEARNING_RATE_DIVISOR
    can_underfit = uses_pool and not _has_few_labels(dataset)
    strength = preset.augmentation_strength if can_underfit else 1.0
    is_registered = not on_vectors and _is_registered(config, dataset)
    has_many_labels = num_labels >= presets.MIN_LABELS_FOR_LARGE_BATCH
    return {
        "train.scale": preset.scale,
        "train.steps": step_count,
        "train.batch": presets.LARGE_BATCH_SIZE if has_many_labels else presets.SMALL_BATCH_SIZE,
        "train.pool_batch": preset.unlabeled_batch_size if has_unlabeled_batch else 0,
        "train.learning_rate": learning_rate,
        "augment.student": preset.student_augmentation,
        "augment.strength": strength * (presets.REGISTERED_STRENGTH if is_registered else 1),
        "augment.geometry": presets.REGISTERED_GEOMETRY if is_registered else 1.0,
        "guesses.until": 1.0 if on_vectors else _choose_propagated_fraction(config, step_count),
    }


def _choose_propagated_fraction(config: ConfigDict, default_step_count: int) -> float:
    step_count = (config.train.steps or default_step_count) * config.train.budget
    fraction = round(presets.PROPAGATED_LABEL_STEPS / step_count, 1)
    return min(max(fraction, presets.MIN_PROPAGATED_FRACTION), presets.MAX_PROPAGATED_FRACTION)


def _choose_invariances(
    config: ConfigDict, dataset: Dataset, on_vectors: bool
) -> dict[str, ConfigValue]:
    """Decides from the labeled images whether flips and lighting carry no class information."""
    flip, is_color_cnn, standardize = config.augment.flip, False, False
    if not on_vectors and len(dataset.labeled_indices):
        shuffled = np.random.default_rng(0).permutation(dataset.labeled_indices)
        indices = np.sort(shuffled[:_MAX_INVARIANCE_TEST_EXAMPLES])
        images = dataset.train.values[indices]
        labels = dataset.encode_labels(dataset.train.class_names[indices])
        if flip is None:
            flip = is_flip_invariant(images, labels)
        is_color_cnn = config.model.backbone == "cnn" and images.shape[-1] == _RGB_CHANNELS
        standardize = (
            is_color_cnn
            and compute_lighting_dependence(images, labels) < presets.MAX_LIGHTING_DEPENDENCE
        )
    keeps_sharpness = is_color_cnn and not _has_few_labels(dataset)
    return {
        "augment.flip": bool(flip),
        "predict.flip": bool(flip) and not is_pretrained(config.model.backbone),
        "model.standardize": standardize,
        "model.whiten": is_color_cnn,
        "augment.interpolation": "nearest" if keeps_sharpness else "bilinear",
    }


def _is_registered(config: ConfigDict, dataset: Dataset) -> bool:
    """Returns whether geometric distortions would make the images unlike any in the data."""
    if is_pretrained(config.model.backbone):
        return False
    indices = np.random.default_rng(0).permutation(dataset.train_indices)[:_MAX_POSE_TEST_EXAMPLES]
    sensitivity = compute_rotation_sensitivity(dataset.train.values[indices])
    return sensitivity > presets.MIN_REGISTERED_SENSITIVITY
