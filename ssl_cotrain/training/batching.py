"""Batches as a pure function of the seed, the round, the step and the pseudo-label table."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.array_types import AnyArray
from ssl_cotrain.models.classifier import Inputs
from ssl_cotrain.training import sharding
from ssl_cotrain.training.method import Method, Phase
from ssl_cotrain.training.rng import RngStream
from ssl_cotrain.training.state import PseudoLabelTable, TrainingData, take_rows


class Examples(NamedTuple):
    """Examples with a target for each view.

    Attributes:
        rows: `[num_examples]` rows of the inputs.
        targets: `[num_examples, num_views]` class indices.
        weights: `[num_examples, num_views]` weights in [0, 1].
    """

    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class BatchPart(NamedTuple):
    """One device's shard of the labeled or of the pool examples in a step.

    Attributes:
        rows: `[shard_size]` rows of the training inputs.
        indices: `[shard_size]` example indices, as `BatchOutputs.indices` defines them.
        inputs: Those rows, or None if the devices hold the inputs and read the rows themselves.
    """

    rows: AnyArray
    indices: AnyArray
    inputs: Inputs | None


class Batch(NamedTuple):
    """One device's arguments for a step. What differs between runs is here, and is not compiled.

    Attributes:
        labeled: The examples with targets.
        targets: Their `[shard_size, num_views]` class indices.
        weights: Their `[shard_size, num_views]` weights.
        pool: The pool examples.
        pool_size: The number of examples in the whole pool.
        progress: The fraction of the run that is done.
        learning_rate: The scheduled rate.
        term_weights: `[num_terms]` scheduled weights.
        seed: The run's seed.
        is_active: False for a step that only pads a dispatch.
    """

    labeled: BatchPart
    targets: AnyArray
    weights: AnyArray
    pool: BatchPart
    pool_size: AnyArray
    progress: AnyArray
    learning_rate: AnyArray
    term_weights: AnyArray
    seed: AnyArray
    is_active: AnyArray


class Dispatch(NamedTuple):
    """The steps of one call of the compiled function.

    Attributes:
        batch: Its arrays have the leading axes `[devices, steps_per_dispatch]`.
        step_in_round: The number of the round's steps that are done after this dispatch.
        round_fraction: The same as a fraction of the round.
    """

    batch: Batch
    step_in_round: int
    round_fraction: float


def collect_examples(phase: Phase, data: TrainingData, table: PseudoLabelTable) -> Examples:
    """Concatenates the sources of a phase.

    Args:
        phase: Names the sources.
        data: Holds the user's labels and the propagated ones.
        table: Holds the accepted pseudo-labels.

    Returns:
        The examples that the phase samples from.
    """

    def repeat_for_views(labeled: LabeledSet) -> Examples:
        targets = np.repeat(labeled.labels.astype(np.int32)[:, None], len(table.labels), axis=1)
        return Examples(labeled.indices, targets, np.ones(targets.shape, np.float32))

    labeled = data.labeled
    if phase.excludes_calibration_set:
        labeled = labeled.take(~np.isin(labeled.indices, data.calibration_set.indices))
    is_accepted = table.weights.any(0)
    sources = {
        "labels": repeat_for_views(labeled),
        "propagated": repeat_for_views(data.propagated),
        "accepted": Examples(
            data.pool_indices[is_accepted],
            table.labels[:, is_accepted].clip(0).T,
            table.weights[:, is_accepted].T,
        ),
    }
    columns = zip(*(sources[name] for name in phase.sources), strict=True)
    return Examples(*map(np.concatenate, columns))


def _sample_balanced_epoch(rng: np.random.Generator, labels: np.ndarray) -> np.ndarray:
    """Returns about `len(labels)` indices, with the same number from each class."""
    shuffled = rng.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, class_starts = np.unique(labels[by_class], return_index=True)
    groups = np.split(by_class, class_starts[1:])
    count_per_class = -(-len(labels) // len(groups))
    return rng.permutation(np.concatenate([np.resize(group, count_per_class) for group in groups]))


def sample_batches(
    entropy: list[int], example_count: int, batch_size: int, labels: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """Samples full batches without end. A batch may span the boundary between two epochs.

    Args:
        entropy: Seeds the generator.
        example_count: The number of examples.
        batch_size: The number of indices in a batch.
        labels: `[example_count]` class indices to balance each epoch by; None for no balancing.

    Yields:
        `[batch_size]` indices below `example_count`.
    """
    rng = np.random.default_rng(entropy)
    queue = np.zeros(0, np.int64)
    while True:
        while len(queue) < batch_size:
            if labels is None:
                epoch = rng.permutation(example_count)
            else:
                epoch = _sample_balanced_epoch(rng, labels)
            queue = np.concatenate([queue, epoch])
        yield queue[:batch_size]
        queue = queue[batch_size:]


def _sample_phase(
    phase: Phase, examples: Examples, batch_size: int, entropy: list[int]
) -> Iterator[Examples]:
    """Yields the examples with targets of each of a phase's steps."""
    heaviest_view = examples.weights.argmax(1)[:, None]
    labels = np.take_along_axis(examples.targets, heaviest_view, 1)[:, 0]
    batches = sample_batches(entropy, len(labels), batch_size, labels if phase.balanced else None)
    for indices in itertools.islice(batches, phase.count_steps(len(labels), batch_size)):
        yield Examples(*(column[indices] for column in examples))


def _get_example_indices(data: TrainingData) -> np.ndarray:
    """Returns each row's example index: the pool comes first, and the labeled examples follow."""
    rows = np.concatenate([data.pool_indices, data.labeled.indices])
    indices = np.zeros(len(data.inputs.main), np.int32)
    indices[rows] = np.arange(len(rows))
    return indices


def _shard_steps(steps: tuple[np.ndarray, ...]) -> np.ndarray:
    """Maps a `[batch_size, ...]` array for each step to `[devices, steps, shard_size, ...]`."""
    return np.ascontiguousarray(sharding.shard_rows(np.stack(steps, axis=1)).swapaxes(1, 2))


def iterate_dispatches(
    method: Method,
    data: TrainingData,
    table: PseudoLabelTable,
    seed: int,
    round_index: int,
    start_step: int,
) -> Iterator[Dispatch]:
    """Loads the rest of a round.

    Args:
        method: Gives the phases, the batch sizes and the schedules.
        data: The inputs and their labels.
        table: The pseudo-labels from the previous round.
        seed: The run's seed.
        round_index: The round to load.
        start_step: The number of its steps to skip.

    Yields:
        The dispatches in order. The last is padded with inactive steps.
    """
    spec, phases = method.step, method.rounds[round_index]
    phase_examples = [(phase, collect_examples(phase, data, table)) for phase in phases]
    step_count = sum(
        phase.count_steps(len(examples.rows), spec.batch_size) for phase, examples in phase_examples
    )
    labeled_batches = itertools.chain.from_iterable(
        _sample_phase(phase, examples, spec.batch_size, [seed, RngStream.ORDER, round_index, index])
        for index, (phase, examples) in enumerate(phase_examples)
    )
    pool_batches = sample_batches(
        [seed, RngStream.POOL_ORDER, round_index], len(data.pool_indices), spec.unlabeled_batch_size
    )
    example_indices = _get_example_indices(data)

    def load_part(rows: np.ndarray) -> BatchPart:
        inputs = take_rows(data.inputs, rows) if data.device_inputs is None else None
        return BatchPart(rows.astype(np.int32), example_indices[rows], inputs)

    def load_batch(samples: list[tuple[int, Examples, np.ndarray]]) -> Batch:
        is_active = np.arange(spec.steps_per_dispatch) < len(samples)
        padding = samples[:1] * (spec.steps_per_dispatch - len(samples))
        steps, labeled, pool = zip(*samples, *padding, strict=True)
        rows, targets, weights = map(_shard_steps, zip(*labeled, strict=True))
        round_fractions = [step / step_count for step in steps]
        progress = [(round_index + fraction) / len(method.rounds) for fraction in round_fractions]
        cycle_progress = round_fractions if method.cycle_per_round else progress
        schedules = method.term_weights.values()
        replicated = {
            "pool_size": np.full(len(steps), len(data.pool_indices), np.int32),
            "progress": np.array(progress, np.float32),
            "learning_rate": np.array(list(map(method.learning_rate, cycle_progress)), np.float32),
            "term_weights": np.array([[s(p) for s in schedules] for p in progress], np.float32),
            "seed": np.full(len(steps), seed, np.uint32),
            "is_active": is_active,
        }
        return Batch(
            labeled=load_part(rows),
            targets=targets,
            weights=weights,
            pool=load_part(data.pool_indices[_shard_steps(pool)]),
            **{name: sharding.replicate_on_host(value) for name, value in replicated.items()},
        )

    all_samples = zip(range(step_count), labeled_batches, pool_batches, strict=False)
    remaining = itertools.islice(all_samples, start_step, None)
    steps_done = start_step
    while samples := list(itertools.islice(remaining, spec.steps_per_dispatch)):
        steps_done += len(samples)
        yield Dispatch(load_batch(samples), steps_done, steps_done / step_count)
