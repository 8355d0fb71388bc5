"""Frozen features, cached by each image's content, so that no image is encoded twice."""

from collections.abc import Callable

import numpy as np
from jax.experimental import multihost_utils
from tqdm import tqdm

from ssl_cotrain.storage import cache
from ssl_cotrain.storage.hashing import compute_digest

_PROGRESS_DELAY_SECONDS = 2


def load_or_compute_features(
    cache_key: str,
    digests: np.ndarray,
    width: int,
    encode_rows: Callable[[np.ndarray], np.ndarray],
    shard_size: int,
    description: str = "Encoding",
) -> np.ndarray:
    """Reads features from the cache, and computes and stores those that it lacks.

    Args:
        cache_key: Identifies the network and its preprocessing.
        digests: `[num_images]` uint64 hashes of the images' content.
        width: The number of features.
        encode_rows: Maps `[num_rows]` indices into `digests` to `[num_rows, width]` features.
        shard_size: The rows in one cache entry, which is the most that a killed run loses.
        description: The label of the progress bar.

    Returns:
        `[num_images, width]` float32 features.
    """
    record_dtype = np.dtype([("digest", "<u8"), ("features", np.float32, (width,))])
    unique_digests, first_rows, inverse = np.unique(digests, return_index=True, return_inverse=True)
    features = np.zeros((len(unique_digests), width), np.float32)
    is_missing = np.ones(len(unique_digests), bool)

    def copy_matches(records: np.ndarray) -> None:
        indices = np.searchsorted(unique_digests, records["digest"]).clip(max=len(features) - 1)
        is_match = unique_digests[indices] == records["digest"]
        features[indices[is_match]] = records["features"][is_match]
        is_missing[indices[is_match]] = False

    for path in sorted(cache.get_entry_path("").glob(f"features-{cache_key}-*.npy")):
        if (records := cache.read_entry(path)) is not None:
            copy_matches(records)

    # Hosts encode together, so they must agree on what is left.
    missing_indices = np.flatnonzero(multihost_utils.process_allgather(is_missing).any(0))
    with tqdm(
        desc=description,
        total=len(missing_indices),
        delay=_PROGRESS_DELAY_SECONDS,
        leave=False,
        disable=None,
    ) as progress_bar:
        for start in range(0, len(missing_indices), shard_size):
            shard = missing_indices[start : start + shard_size]
            records = np.empty(len(shard), record_dtype)
            records["digest"] = unique_digests[shard]
            records["features"] = encode_rows(first_rows[shard])
            entry_name = f"features-{cache_key}-{compute_digest(unique_digests[shard])}"
            copy_matches(cache.load_or_create_array(entry_name, len(shard), [records].copy))
            progress_bar.update(len(shard))
    return features[inverse]
