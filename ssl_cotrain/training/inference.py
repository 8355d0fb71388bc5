"""Runs networks over any number of examples, in chunks of one size and in bounded memory."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import flax.jax_utils
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ssl_cotrain.algorithms.confidence_scores import Evidence
from ssl_cotrain.algorithms.criteria import Criterion
from ssl_cotrain.algorithms.gates import Scored
from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.array_types import AnyArray, PyTree
from ssl_cotrain.models.classifier import Inputs, Variables, View
from ssl_cotrain.models.dropout import get_dropout_input_sizes
from ssl_cotrain.models.layers import DEVICE_AXIS
from ssl_cotrain.training import sharding
from ssl_cotrain.training.evidence import apply_criterion, compute_evidence
from ssl_cotrain.training.rng import RngStream, derive_key
from ssl_cotrain.training.state import take_rows

# Limits on one CPU device's chunk: its rows, its pixels, and the activations of its MC passes.
_MAX_CHUNK_ROWS = 512
_MAX_CHUNK_PIXELS = 2**17
_MAX_CHUNK_ACTIVATIONS = 2**24
_ACCELERATOR_CHUNK_FACTOR = 8
# The layers after an early dropout layer run in every MC pass, and may be wider than its input.
_ACTIVATIONS_PER_DROPOUT_INPUT = 8

# From arguments that all devices share and a chunk of inputs to arrays with one row an example.
ChunkFunction = Callable[[PyTree, Inputs], PyTree]


def compute_chunk_size(shape: tuple[int, ...], activation_count: int = 1) -> int:
    """Returns one device's row count for examples of `shape`, with `activation_count` each."""
    row_count = min(
        _MAX_CHUNK_PIXELS // math.prod(shape[:-1]),
        _MAX_CHUNK_ACTIVATIONS // activation_count,
        _MAX_CHUNK_ROWS,
    )
    return max(row_count, 1) * (1 if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK_FACTOR)


def map_over_devices(function: ChunkFunction) -> ChunkFunction:
    """Maps `function` over the devices' shards. Every device receives all the results."""

    def apply_and_gather(shared: PyTree, inputs: Inputs) -> PyTree:
        return sharding.gather_rows(function(shared, inputs), len(inputs.main) * jax.device_count())

    return jax.pmap(apply_and_gather, DEVICE_AXIS)


def apply_in_chunks(
    mapped: ChunkFunction, shared: PyTree, inputs: Inputs, rows: np.ndarray, shard_size: int
) -> Iterator[PyTree]:
    """Applies a function to rows of the inputs, one chunk at a time.

    Args:
        mapped: A result of `map_over_devices`.
        shared: Its first argument, on the host.
        inputs: On the host.
        rows: The `[num_examples]` rows to read.
        shard_size: The number of rows that one device takes at once.

    Yields:
        Each chunk's result on the host, in order. Empty `rows` give one empty result.
    """
    shared = flax.jax_utils.replicate(shared)
    chunk_size = shard_size * jax.device_count()
    # One CPU device runs two chunks at once, as XLA leaves a core idle for much of each. Several
    # devices take theirs in order, or their collectives would interleave.
    thread_count = 2 if jax.device_count() == 1 and jax.default_backend() == "cpu" else 1

    def dispatch_chunk(start: int) -> tuple[PyTree, int]:
        chunk = rows[start : start + chunk_size]
        padded = sharding.shard_rows(np.resize(chunk, chunk_size))
        result = mapped(shared, take_rows(inputs, padded))
        return jax.block_until_ready(result) if thread_count > 1 else result, len(chunk)

    def fetch_result(result: PyTree, row_count: int) -> PyTree:
        return jax.tree.map(lambda x: x[:row_count], sharding.unreplicate(result))

    yield fetch_result(*dispatch_chunk(0))  # Before the threads start, so that it compiles once.
    with ThreadPoolExecutor(thread_count) as executor:
        pending: collections.deque[Future[tuple[PyTree, int]]] = collections.deque()
        for start in range(chunk_size, len(rows), chunk_size):
            pending.append(executor.submit(dispatch_chunk, start))
            if len(pending) > thread_count:  # The next chunk is read while this one runs.
                yield fetch_result(*pending.popleft().result())
        yield from (fetch_result(*future.result()) for future in pending)


def concatenate_chunks(results: Iterator[PyTree]) -> PyTree:
    """Concatenates trees of equal structure along the first axis of their arrays."""
    return jax.tree.map(lambda *chunks: np.concatenate(chunks), *results)


class ScoredPredictions(NamedTuple):
    """A model's predictions, and the scores that criteria give them.

    Attributes:
        labels: `[num_examples]` predicted class indices.
        confidence: `[num_examples]` probabilities of those classes.
        views_disagree: `[num_examples]`, whether the views' predictions without dropout differ.
        scored: For each criterion, its `[num_examples, num_views]` labels and scores.
        probabilities: `[num_examples, num_classes]`, if `extras` names it, and otherwise None.
        features: For each view `[num_examples, width]`, if `extras` names it, and otherwise None.
    """

    labels: np.ndarray
    confidence: np.ndarray
    views_disagree: np.ndarray
    scored: tuple[tuple[np.ndarray, np.ndarray], ...]
    probabilities: PyTree = None
    features: PyTree = None

    def get_scored(self, criterion_index: int) -> Scored:
        """Returns one criterion's result as a gate takes it, for a pool of just these examples."""
        labels, scores = self.scored[criterion_index]
        return Scored(
            jnp.asarray(labels.T),
            jnp.asarray(scores.T),
            indices=jnp.asarray(np.arange(len(labels), dtype=np.int32)),
            pool_size=jnp.int32(len(labels)),
            features=jax.tree.map(jnp.asarray, self.features),
        )


@dataclasses.dataclass(frozen=True)
class Predictor:
    """How the views make one prediction.

    Attributes:
        views: The networks.
        view: The index of the view that predicts; None averages them all.
        passes: The number of MC-dropout passes to average; 0 predicts without dropout.
        flip: Whether each view averages its probabilities for an image and its mirror image.
    """

    views: tuple[View, ...]
    view: int | None = None
    passes: int = 0
    flip: bool = False

    def compute_evidence(
        self,
        variables: tuple[Variables, ...],
        inputs: Inputs,
        key: Array,
        passes: int,
        temperature: ArrayLike,
    ) -> Evidence:
        """Applies `evidence.compute_evidence`, with the test-time augmentation if there is one."""
        apply = functools.partial(
            compute_evidence, self.views, variables, key=key, passes=passes, temperature=temperature
        )
        evidence = apply(inputs)
        if not self.flip or inputs.main.ndim == 2:
            return evidence
        mirrored = apply(inputs._replace(main=inputs.main[:, :, ::-1]))
        return evidence._replace(
            probabilities=(evidence.probabilities + mirrored.probabilities) / 2,
            plain=(evidence.plain + mirrored.plain) / 2,
        )

    def compute_prediction_evidence(
        self, variables: tuple[Variables, ...], inputs: Inputs, temperature: ArrayLike
    ) -> Evidence:
        """Returns the evidence behind a prediction, whose dropout masks are always the same."""
        return self.compute_evidence(variables, inputs, jax.random.key(0), self.passes, temperature)

    def combine_views(self, evidence: Evidence) -> Array:
        """Reduces the evidence to the model's `[num_examples, num_classes]` probabilities."""
        by_view = evidence.probabilities.mean(1)
        return by_view.mean(0) if self.view is None else by_view[self.view]

    def compute_probabilities(
        self, variables: tuple[Variables, ...], inputs: Inputs, temperature: ArrayLike = 1.0
    ) -> Array:
        """Returns the model's `[num_examples, num_classes]` probabilities, as a pure function."""
        return self.combine_views(self.compute_prediction_evidence(variables, inputs, temperature))


class _ScoringArguments(NamedTuple):
    """The arguments of the compiled scoring function that all devices share."""

    variables: tuple[Variables, ...]
    temperature: AnyArray
    seed: AnyArray
    round_index: AnyArray
    labeled_features: tuple[Array, ...] | None
    labels: Array | None


def _count_passes(predictor: Predictor, criteria: tuple[Criterion, ...]) -> int:
    return max([predictor.passes, *(criterion.passes for criterion in criteria)])


@functools.lru_cache(maxsize=32)
def _compile_scoring(
    predictor: Predictor, criteria: tuple[Criterion, ...], with_features: bool
) -> ChunkFunction:
    def score_chunk(shared: _ScoringArguments, inputs: Inputs) -> PyTree:
        variables, temperature = shared.variables, shared.temperature
        key = derive_key(shared.seed, RngStream.SCORING, shared.round_index)
        passes = _count_passes(predictor, criteria)
        # XLA computes what these two calls share once: all that precedes the first dropout layer.
        evidence = predictor.compute_evidence(variables, inputs, key, passes, temperature)
        prediction = predictor.compute_prediction_evidence(variables, inputs, temperature)
        probabilities = predictor.combine_views(prediction)
        view_labels = prediction.plain.argmax(-1)

        def score_by(criterion: Criterion) -> PyTree:
            sampled = evidence.probabilities[:, : criterion.passes]
            criterion_evidence = evidence._replace(
                probabilities=sampled if criterion.passes else evidence.plain[:, None],
                labelled_features=shared.labeled_features,
                labels=shared.labels,
            )
            labels, scores = apply_criterion(criterion, criterion_evidence)
            return labels.T, scores.T

        return ScoredPredictions(
            labels=jnp.int32(probabilities.argmax(-1)),
            confidence=probabilities.max(-1),  # type: ignore[arg-type]
            views_disagree=(view_labels != view_labels[0]).any(0),  # type: ignore[arg-type]
            scored=tuple(map(score_by, criteria)),
            probabilities=probabilities,
            features=prediction.features if with_features else None,
        )

    return map_over_devices(score_chunk)


@functools.lru_cache(maxsize=32)
def _estimate_pass_activations(views: tuple[View, ...], example_spec: Inputs) -> int:
    """Returns an upper bound on the activations that one example adds to one MC pass."""
    example = jax.tree.map(lambda spec: np.zeros(spec.shape, spec.dtype), example_spec)
    backbone_dropout_inputs = sum(
        size
        for view in views
        for path, size in get_dropout_input_sizes(view, example).items()
        if path != "head_dropout"
    )
    logit_count = sum(view.num_classes for view in views)
    return logit_count + _ACTIVATIONS_PER_DROPOUT_INPUT * backbone_dropout_inputs


def predict_and_score(
    predictor: Predictor,
    variables: tuple[Variables, ...],
    inputs: Inputs,
    rows: np.ndarray | None = None,
    criteria: tuple[Criterion, ...] = (),
    *,
    temperature: float = 1.0,
    seed: int = 0,
    round_index: int = 0,
    labeled_set: LabeledSet | None = None,
    extras: frozenset[str] = frozenset(),
) -> ScoredPredictions:
    """Predicts rows of the inputs, and scores them by each criterion.

    Args:
        predictor: The networks, and how they predict.
        variables: One tree for each view, on the host.
        inputs: On the host.
        rows: The `[num_examples]` rows to predict; all by default.
        criteria: They share the dropout masks.
        temperature: Divides the logits.
        seed: With `round_index`, it determines those masks.
        round_index: See `seed`.
        labeled_set: Labeled rows of `inputs`, for the criteria that need them.
        extras: Which of `probabilities` and `features` to return. They take memory for each row.

    Returns:
        The predictions for `rows`, on the host.
    """
    rows = np.arange(len(inputs.main)) if rows is None else rows
    labeled_features = labels = None
    if labeled_set is not None and any(criterion.needs_labelled for criterion in criteria):
        labeled_features = predict_and_score(
            predictor, variables, inputs, labeled_set.indices, extras=frozenset({"features"})
        ).features
        labels = jnp.int32(labeled_set.labels)
    shared = _ScoringArguments(
        variables,
        np.array(temperature, np.float32),
        np.array(seed, np.uint32),
        np.array(round_index, np.int32),
        labeled_features,
        labels,
    )
    activation_count = 1
    if passes := _count_passes(predictor, criteria):
        spec = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype), inputs)
        activation_count = passes * _estimate_pass_activations(predictor.views, spec)
    shard_size = compute_chunk_size(inputs.main.shape[1:], activation_count)
    mapped = _compile_scoring(predictor, criteria, "features" in extras)
    chunks = apply_in_chunks(mapped, shared, inputs, rows, shard_size)
    if "probabilities" not in extras:  # Dropping them on the host saves compiling a second program.
        chunks = (chunk._replace(probabilities=None) for chunk in chunks)
    return concatenate_chunks(chunks)
