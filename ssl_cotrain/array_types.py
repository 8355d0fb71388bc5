"""Type aliases that the whole package shares. Importing them does not import JAX."""

import os
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

if TYPE_CHECKING:
    import jax

# An array on the host or on a device.
AnyArray: TypeAlias = Union[np.ndarray, "jax.Array"]
# Nested containers of arrays, whose structure no static type can express.
PyTree: TypeAlias = Any
# What `json.loads` returns, and what `json.dumps` accepts.
Json: TypeAlias = Any
# The value of a config key: a number, a string, a tuple or a user's object.
ConfigValue: TypeAlias = Any
# A class as the data names it.
ClassName: TypeAlias = str | int
PathLike: TypeAlias = str | os.PathLike[str]
