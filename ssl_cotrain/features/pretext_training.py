"""Trains DSSCo-Training's self-supervised pretext networks, and computes their features."""

import contextlib
from pathlib import Path

import jax
import numpy as np
from jax import Array

from ssl_cotrain.algorithms import losses
from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.algorithms.optimizers import Optimizer
from ssl_cotrain.algorithms.pretext_tasks import NUM_CLASSES, TASKS, PretextTargets, PretextTask
from ssl_cotrain.algorithms.schedules import constant_schedule, cosine_schedule
from ssl_cotrain.builders.user_part import UserPart
from ssl_cotrain.data.dataset import ImageSet
from ssl_cotrain.data.image_io import resize_images
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.classifier import Classifier, Inputs, Variables, apply_deterministic
from ssl_cotrain.models.cnn import SmallCNN
from ssl_cotrain.models.pretext import PretextCNN
from ssl_cotrain.storage import cache
from ssl_cotrain.storage.checkpoint import load_arrays, save_arrays
from ssl_cotrain.storage.hashing import compute_digest
from ssl_cotrain.training.gradient_trainer import GradientTrainer
from ssl_cotrain.training.method import Method, Phase, StepSpec
from ssl_cotrain.training.state import TrainingData
from ssl_cotrain.training.trainer import run_rounds, save_checkpoint

_HIDDEN_WIDTH = 64
# The networks, by the value of `pretext.features`.
_CLASSIFIERS = {
    "hidden": Classifier(SmallCNN((16, 32, 64), hidden=_HIDDEN_WIDTH), NUM_CLASSES),
    "flattened": Classifier(PretextCNN(), NUM_CLASSES),
}
_MAX_IMAGE_SIZE = 48
_BATCH_SIZE = 128
_PEAK_LEARNING_RATE = 3e-3


def resize_to_squares(values: np.ndarray) -> np.ndarray:
    """Maps `[num_images, height, width, channels]` to the squares that pretext networks read."""
    size = min(max(values.shape[1:3]), _MAX_IMAGE_SIZE)
    return resize_images(values, (size, size, values.shape[3]))


def get_pretext_feature_width(variables: Variables) -> int:
    """Returns the feature width of a pretext network. `{}` stands for one that is not trained."""
    return len(variables["params"]["classifier_kernel"]) if variables else _HIDDEN_WIDTH


def compute_pretext_features(variables: Variables, inputs: Inputs) -> Array:
    """Returns a pretext network's `[num_images, width]` features of square images."""
    feature_layer = "hidden" if "Dense_0" in variables["params"]["backbone"] else "flattened"
    return apply_deterministic(_CLASSIFIERS[feature_layer], variables, inputs)[1]


def _build_pretext_method(
    classifier: Classifier, task: PretextTask, epochs: float, steps_per_dispatch: int
) -> Method:
    step = StepSpec(
        views=(classifier,),
        terms=(losses.cross_entropy_loss,),
        optimizer=Optimizer("adam"),
        batch_size=_BATCH_SIZE,
        target_rule=PretextTargets(task),
        steps_per_dispatch=steps_per_dispatch,
    )
    return Method(
        step=step,
        rounds=((Phase(("labels",), epochs=epochs),),),
        learning_rate=lambda progress: _PEAK_LEARNING_RATE * cosine_schedule(progress),
        term_weights={"cross_entropy": constant_schedule(1)},
    )


def _load_or_train(
    trainer: GradientTrainer, name: str, workdir: Path | None, cache_path: Path | None
) -> Variables:
    checkpoint_path = workdir / f"pretext-{name}.safetensors" if workdir else None
    # The workdir's own checkpoint takes precedence: the run may have started on other hardware.
    has_checkpoint = checkpoint_path is not None and checkpoint_path.exists()
    if cache_path and not has_checkpoint and jax.process_count() == 1:
        with contextlib.suppress(UserError):  # The entry is missing or corrupt.
            arrays, metadata = load_arrays(cache_path)
            if checkpoint_path:
                save_arrays(checkpoint_path, arrays, metadata)
            return arrays["learner"]["views"]["0"]["average"]
    progress = run_rounds(trainer, checkpoint_path=checkpoint_path, description=f"Pretext ({name})")
    if cache_path:
        save_checkpoint(cache_path, trainer, progress)
    return trainer.get_variables(progress.state)[0]


def train_pretext_models(
    images: ImageSet,
    indices: np.ndarray,
    workdir: Path | None,
    *,
    tasks: tuple[str | PretextTask, ...],
    epochs: float,
    seed: int,
    steps_per_dispatch: int,
    feature_layer: str = "hidden",
) -> tuple[Variables, ...]:
    """Trains one network for each task. A shipped task's is cached, so a grid trains it once a seed.

    Args:
        images: The training images.
        indices: The `[num_examples]` rows of `images` to train on.
        workdir: Receives the checkpoints, if it is not None.
        tasks: Shipped tasks' names, or a user's functions.
        epochs: The number of passes over the images.
        seed: The run's seed.
        steps_per_dispatch: The number of steps in one call of the compiled function.
        feature_layer: `hidden` or `flattened`, the kind of penultimate layer.

    Returns:
        The variables of each task's network.
    """
    if not tasks:
        return ()
    classifier = _CLASSIFIERS[feature_layer]
    data = TrainingData(
        inputs=Inputs(resize_to_squares(images.values)),
        labeled=LabeledSet(indices, np.zeros_like(indices)),  # The task replaces these targets.
        pool_indices=indices[:0],
    )

    def train_task(number: int, task: str | PretextTask) -> Variables:
        function: PretextTask
        if isinstance(task, str):
            key = compute_digest(task, seed, epochs, images.digests[indices], repr(classifier))
            name, function = task, TASKS[task]
            cache_path = cache.get_entry_path(f"pretext-{key}.safetensors")
        else:
            name, function, cache_path = f"task-{number}", UserPart(task), None
        method = _build_pretext_method(classifier, function, epochs, steps_per_dispatch)
        return _load_or_train(GradientTrainer(method, data, seed), name, workdir, cache_path)

    return tuple(train_task(number, task) for number, task in enumerate(tasks, 1))
