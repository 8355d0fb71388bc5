"""Content hashes for cache keys, checksums and run fingerprints."""

import hashlib

import numpy as np


def compute_digest(*parts: object) -> str:
    """A short hash of bytes, arrays and values with a stable `repr`."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(repr((part.shape, part.dtype.str)).encode() + part.tobytes())
        else:
            sha.update(part if isinstance(part, bytes) else repr(part).encode())
    return sha.hexdigest()[:20]
