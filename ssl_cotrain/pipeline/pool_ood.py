"""Scores the pool for out-of-distribution (OOD) images in a thread, while the model trains.

No round changes these scores, and tracing and compiling the step leave a core idle.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ssl_cotrain.evaluation.ood_detection import OodDetector, compute_ood_scores, fit_ood_detector
from ssl_cotrain.pipeline.trainer_setup import TrainerSetup

_EXAMPLES_PER_TASK = 8192  # An interrupted run waits for one task.


class PoolOod(NamedTuple):
    """The detector, and its `[pool_size]` scores."""

    detector: OodDetector
    scores: np.ndarray


@contextlib.contextmanager
def start_ood_detection(
    setup: TrainerSetup, *, seed: int, view_columns: tuple[tuple[int, int], ...]
) -> Iterator[Callable[[], PoolOod]]:
    """Starts to fit the detector and to score the pool. Leaving the context cancels the rest.

    Args:
        setup: Holds the inputs, the labels and any zero-shot predictions.
        seed: Seeds the detector's subsampling.
        view_columns: Each frozen backbone's `(start, stop)` in the vectors.

    Yields:
        A function that waits for the result.
    """
    data, values = setup.data, setup.data.inputs.main
    pool_indices, predicted_labels = setup.zero_shot or (data.pool_indices, None)
    executor = ThreadPoolExecutor(max_workers=1)
    try:
        detector = executor.submit(
            fit_ood_detector,
            values,
            data.labeled,
            pool_indices,
            predicted_labels,
            seed=seed,
            view_columns=view_columns,
        )

        def score_chunk(indices: np.ndarray) -> np.ndarray:
            return compute_ood_scores(detector.result(), values, indices)

        boundaries = range(_EXAMPLES_PER_TASK, len(data.pool_indices), _EXAMPLES_PER_TASK)
        chunks = [
            executor.submit(score_chunk, indices)
            for indices in np.split(data.pool_indices, boundaries)
        ]

        @functools.cache
        def wait_for_result() -> PoolOod:
            return PoolOod(detector.result(), np.concatenate([chunk.result() for chunk in chunks]))

        yield wait_for_result
    finally:
        executor.shutdown(cancel_futures=True)
