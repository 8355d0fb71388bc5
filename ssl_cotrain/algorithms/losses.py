"""Loss terms: from a step's context to a scalar, summed over views and averaged over examples."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ssl_cotrain.algorithms.confidence_scores import LOG_EPSILON, compute_entropy
from ssl_cotrain.array_types import AnyArray, PyTree

# Without a floor, the view-difference term is unbounded below.
LOG_PROBABILITY_FLOOR = -6.907755  # log(0.001)
_MIN_COMPLEMENT = 1e-6  # Keeps log(1 - p) finite in float32.


class Forward(Protocol):
    """Runs one view in training mode on other inputs. It does not update batch statistics."""

    def __call__(
        self,
        view: int,
        inputs: Array,
        /,
        *,
        stochastic: bool = True,
        frozen: bool = False,
        pretext: bool = False,
    ) -> tuple[Array, Array]:
        """Returns `[num_examples, num_classes]` logits and `[num_examples, width]` features.

        Args:
            view: The view's index.
            inputs: `[num_examples, ...]`, on the scale of `BatchOutputs.inputs`.
            stochastic: Whether dropout and `model.noise` apply.
            frozen: Whether gradients reach only `inputs`, and not the view's parameters.
            pretext: Whether to run the view's pretext network instead of its classifier.
        """


class BatchOutputs(NamedTuple):
    """The labeled or the pool part of a batch, whole and unpadded on any number of devices.

    Attributes:
        inputs: `[batch_size, ...]`, as the student saw them.
        logits: `[num_views, batch_size, num_classes]`.
        targets: `[num_views, batch_size]` class indices.
        weights: `[num_views, batch_size]`; 0 where a view has no target.
        forward: Runs a view on other inputs.
        teacher: For the pool, `[num_views, num_passes, batch_size, num_classes]` probabilities on
            the teacher's augmentation, with no gradient.
        indices: `[batch_size]` example indices below `TermSetup.num_examples`. The pool's examples
            come first, so theirs are below `pool_size`.
        features: For each view, the student's `[batch_size, width]` penultimate layer.
        teacher_features: For the pool, the teacher's, with no gradient.
        teacher_inputs: For the pool, `[batch_size, ...]` as the teacher saw them.
    """

    inputs: Array
    logits: Array
    targets: Array
    weights: Array
    forward: Forward
    teacher: Array
    indices: Array
    features: tuple[Array, ...] = ()
    teacher_features: tuple[Array, ...] = ()
    teacher_inputs: Array | None = None

    def apply(self, view: int, inputs: Array) -> Array:
        """Returns the logits of `forward(view, inputs)`."""
        return self.forward(view, inputs)[0]


class Context(NamedTuple):
    """The argument of a loss term.

    Attributes:
        labelled: The examples with a target: a label, or an earlier round's pseudo-label.
        pool: Examples that this step pseudo-labeled. It has no rows if `train.pool_batch` is 0.
        progress: The fraction of the run that is done.
        key: A random key, equal on all devices.
        gate: The gate's state.
        pool_size: The number of examples in the whole pool, as a traced scalar.
        class_marginal: `[num_classes]`, the running mean of the teacher's probabilities.
        state: This term's state, if it defines `init_state`.
        params: This term's trainable parameters, if it defines `init_params`.
    """

    labelled: BatchOutputs
    pool: BatchOutputs
    progress: AnyArray
    key: Array
    gate: PyTree
    pool_size: "AnyArray | int" = 0
    class_marginal: Array | None = None
    state: PyTree = ()
    params: PyTree = ()


class TermSetup(NamedTuple):
    """The sizes from which a loss term initializes its state and its parameters.

    Attributes:
        num_views: The number of views.
        num_classes: The number of classes.
        pool_size: The number of unlabeled examples.
        num_examples: The number of unlabeled and labeled examples.
        input_shape: The shape of one row of `BatchOutputs.inputs`.
    """

    num_views: int
    num_classes: int
    pool_size: int
    num_examples: int
    input_shape: tuple[int, ...]


# A term maps a context to a scalar. A callable object may also define:
# - `init_state(setup)`. It then reads `context.state`, and returns `(loss, next_state)`.
# - `init_params(key, setup)`. It then reads `context.params`, which train on the total loss, with
#   the optax transformation in its `optimizer` attribute, or else with the run's optimizer.
LossTerm = Callable[[Context], Array | tuple[Array, PyTree]]


def compute_weighted_cross_entropy(batch: BatchOutputs) -> Array:
    """Returns the cross-entropy of a batch's logits against its weighted targets."""
    chex.assert_rank(batch.logits, 3)
    losses = optax.softmax_cross_entropy_with_integer_labels(batch.logits, batch.targets)
    return (batch.weights * losses).mean(-1).sum()


def sharpen_probabilities(probabilities: Array, temperature: float) -> Array:
    """Raises `[..., num_classes]` probabilities to the power `1 / temperature`, and normalizes."""
    return jax.nn.softmax(jnp.log(probabilities + LOG_EPSILON) / temperature)


def _sample_view_pairs(key: Array, num_views: int) -> tuple[Array, Array]:
    """Returns the lower and the higher index of random pairs. An odd view is left out."""
    pairs = jax.random.permutation(key, num_views)[: num_views // 2 * 2].reshape(-1, 2)
    return pairs.min(1), pairs.max(1)


def cross_entropy_loss(context: Context) -> Array:
    """Cross-entropy on the examples with a target."""
    return compute_weighted_cross_entropy(context.labelled)


def pseudo_label_loss(context: Context) -> Array:
    """Cross-entropy on the pool examples that this step accepts (Sohn et al., 2020, eq. 4)."""
    return compute_weighted_cross_entropy(context.pool)


def soft_label_loss(context: Context, temperature: float = 0.6) -> Array:
    """The same against the teacher's sharpened probabilities (UDA; Xie et al., 2020)."""
    pool = context.pool
    targets = sharpen_probabilities(pool.teacher.mean(1), temperature)
    return (pool.weights * optax.softmax_cross_entropy(pool.logits, targets)).mean(-1).sum()


@dataclasses.dataclass(frozen=True)
class NegativeEntropy:
    """A penalty on confidence under a positive weight λ (Bank et al., III), else a reward.

    Attributes:
        view_scales: Multiplies λ for each view.
    """

    view_scales: tuple[float, ...]

    def __call__(self, context: Context) -> Array:
        labeled = context.labelled
        entropy = (labeled.weights * compute_entropy(jax.nn.softmax(labeled.logits))).mean(-1)
        return -entropy @ jnp.array(self.view_scales)


def view_difference_loss(context: Context) -> Array:
    """Σ h₂ log h₁ with no gradient through h₂ (Díaz et al., eq. 2), for each pair of views."""
    logits = context.labelled.logits
    first, second = _sample_view_pairs(context.key, len(logits))
    log_h1 = jnp.maximum(jax.nn.log_softmax(logits[first]), LOG_PROBABILITY_FLOOR)
    return (lax.stop_gradient(jax.nn.softmax(logits[second])) * log_h1).sum(-1).mean(-1).sum()


def consistency_loss(context: Context) -> Array:
    """Mean Teacher's mean squared error between probabilities (Tarvainen and Valpola, 2017)."""
    difference = jax.nn.softmax(context.pool.logits) - context.pool.teacher.mean(1)
    return jnp.square(difference).mean((1, 2)).sum()


def fairness_loss(context: Context) -> Array:
    """FreeMatch's self-adaptive fairness (Wang et al., 2023, eq. 9 to 11).

    The sign is that of its authors' code: minus the cross-entropy, as in equation 11.
    """

    def normalize_by_histogram(probabilities: Array, histogram: Array) -> Array:
        ratio = jnp.where(histogram > 0, probabilities / jnp.maximum(histogram, LOG_EPSILON), 0)
        return ratio / (ratio.sum(-1, keepdims=True) + LOG_EPSILON)

    logits, weights = context.pool.logits, context.pool.weights[..., None]
    histogram = (weights * jax.nn.one_hot(logits.argmax(-1), logits.shape[-1])).sum(1)
    student = normalize_by_histogram((weights * jax.nn.softmax(logits)).sum(1), histogram)
    teacher = normalize_by_histogram(context.gate.mean_probabilities, context.gate.histogram)
    return jnp.where(histogram > 0, teacher * jnp.log(student + LOG_EPSILON), 0).sum()


def negative_learning_loss(
    context: Context, max_probability: float = 0.05, max_std: float = 0.005
) -> Array:
    """UPS's loss on negative labels (Rizve et al., 2021, eq. 3 and 5).

    Args:
        context: The loss applies to its pool examples that have no positive pseudo-label.
        max_probability: The highest mean probability of a negative label.
        max_std: The highest standard deviation of that probability over the MC passes.

    Returns:
        A scalar.
    """
    pool = context.pool
    mean = pool.teacher.mean(1)
    is_negative = (mean <= max_probability) & (pool.teacher.std(1) <= max_std)
    # With over 20 classes, even the top class can be below `max_probability`.
    is_negative &= mean < mean.max(-1, keepdims=True)
    log_complement = jnp.log(1 - jax.nn.softmax(pool.logits) + _MIN_COMPLEMENT)
    losses = -(is_negative * log_complement).sum(-1)
    return ((pool.weights == 0) * losses / jnp.maximum(is_negative.sum(-1), 1)).mean(-1).sum()


def view_agreement_loss(context: Context) -> Array:
    """The Jensen-Shannon divergence of paired views on the pool (Qiao et al., 2018, eq. 3)."""
    probabilities = jax.nn.softmax(context.pool.logits)
    p, q = (probabilities[views] for views in _sample_view_pairs(context.key, len(probabilities)))
    divergence = compute_entropy((p + q) / 2) - (compute_entropy(p) + compute_entropy(q)) / 2
    return divergence.mean(-1).sum()


def adversarial_difference_loss(context: Context, epsilon: float = 0.02) -> Array:
    """Each view must resist the next one's FGSM examples (Qiao et al., 2018, eq. 6)."""

    def sum_view_losses(batch: BatchOutputs, targets: Array, view: int) -> Array:
        def compute_attack_loss(inputs: Array) -> Array:
            logits = batch.apply(view, inputs)
            return optax.softmax_cross_entropy_with_integer_labels(logits, targets[view]).sum()

        gradient = jax.grad(compute_attack_loss)(batch.inputs)
        perturbation = lax.stop_gradient(epsilon * jnp.sign(gradient))
        logits = batch.apply((view - 1) % len(targets), batch.inputs + perturbation)
        clean_probabilities = lax.stop_gradient(jax.nn.softmax(batch.logits[view]))
        return optax.softmax_cross_entropy(logits, clean_probabilities).sum()

    labeled, pool = context.labelled, context.pool
    total = sum(
        sum_view_losses(labeled, labeled.targets, view)
        + sum_view_losses(pool, pool.logits.argmax(-1), view)
        for view in range(len(labeled.logits))
    )
    return jnp.asarray(total) / (len(labeled.inputs) + len(pool.inputs))
