"""A rough estimate of a run's duration on two CPU cores, made before anything is downloaded."""

import math

from ml_collections import ConfigDict

from ssl_cotrain.array_types import ConfigValue
from ssl_cotrain.builders import presets
from ssl_cotrain.builders.model_builder import is_frozen, is_pretrained

# Training throughput for one view in images a second, and the input size at which it holds.
_TRAINING_RATES = {
    "bank_cnn": (9000, 28 * 28),
    "cnn": (3000, 28 * 28),
    "wide_resnet": (60, 32 * 32 * 3),
    "resnet50": (8, 32 * 32 * 3),
}
_VECTOR_TRAINING_RATE = 50_000
# Inference throughput at 224 pixels, by a part of the backbone's name.
_ENCODING_RATES = {"resnet18": 50, "resnet": 22, "small": 16, "large": 1.5}
_BASE_VIT_ENCODING_RATE = 5
_STARTUP_SECONDS = 10


def _get_encoding_rate(name: str) -> float:
    rates = (rate for part, rate in _ENCODING_RATES.items() if part in name)
    return next(rates, _BASE_VIT_ENCODING_RATE)


def _get_training_rate(config: ConfigDict, shape: tuple[int, ...] | None) -> float:
    backbone: ConfigValue = config.model.backbone
    if is_frozen(config) or (shape and len(shape) == 1):
        return _VECTOR_TRAINING_RATE
    if is_pretrained(backbone):
        return _get_encoding_rate(backbone) / 3  # The backward pass costs two forward passes.
    name = config.model.scratch if backbone == "auto" else backbone
    rate, input_size = _TRAINING_RATES[name if isinstance(name, str) else "cnn"]
    return rate * input_size / math.prod(shape) if shape else rate


def _count_training_examples(config: ConfigDict, num_images: int) -> float:
    """Assumes that every round accepts the whole pool."""
    train = config.train
    if train.schedule == "growing":
        return train.epochs * max(train.rounds - 1, 1) * num_images
    if train.schedule == "alternating":
        return train.rounds * (config.data.limit or num_images)
    num_labels = config.data.num_labels or num_images
    steps = train.steps or presets.SUPERVISED_STEPS_PER_SQRT_LABEL * math.sqrt(num_labels)
    return steps * ((train.batch or presets.LARGE_BATCH_SIZE) + (train.pool_batch or 0))


def estimate_seconds(
    config: ConfigDict, num_images: int, shape: tuple[int, ...] | None = None
) -> float:
    """Estimates a run's duration on two CPU cores, with nothing cached.

    Args:
        config: The run's config, resolved or not.
        num_images: The number of training images.
        shape: Of one stored image or vector; by default the usual one for the network.

    Returns:
        Seconds, without any download.
    """
    num_examples = _count_training_examples(config, num_images) * config.train.budget
    seconds = num_examples * config.model.views / _get_training_rate(config, shape)
    if is_frozen(config):
        names = config.model.backbone.split("+")
        seconds += sum(num_images / _get_encoding_rate(name) for name in names)
    return _STARTUP_SECONDS + seconds


def format_duration(seconds: float) -> str:
    """Returns a duration in whole minutes, or in hours if it is longer than one."""
    minutes = math.ceil(seconds / 60)
    if minutes > 60:
        return f"{minutes / 60:,.1f} hours"
    return "1 minute" if minutes == 1 else f"{minutes} minutes"
